package pebblestore

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"writ/projections"
)

func TestCorruptStoreRejectsWritesAndReopening(t *testing.T) {
	dir := t.TempDir()
	openStore := func() (*Store, error) { return Open(dir, slog.New(slog.DiscardHandler)) }
	var rows []projections.Row
	for i := range 500 {
		rows = append(rows, projections.Row{Key: fmt.Sprint(i), Value: []byte(rand.Text())})
	}
	store, err := openStore()
	if err != nil || store.Write(rows) != nil || store.Close() != nil {
		t.Fatal("create, write and close the store:", err)
	}
	tablePaths, _ := filepath.Glob(filepath.Join(dir, "*.sst")) // the pattern is well formed
	tableData, err := os.ReadFile(tablePaths[0])
	if err != nil {
		t.Fatal(err)
	}
	tableData[100] ^= 1
	if err := os.WriteFile(tablePaths[0], tableData, 0o600); err != nil {
		t.Fatal(err)
	}

	if store, err = openStore(); err != nil {
		t.Fatal(err)
	}
	if value, err := store.Get("0"); err == nil {
		t.Errorf("Get from a corrupt block = %q, want an error", value)
	}
	if err := store.Write(rows); !errors.Is(err, errCorrupt) || store.Close() != nil {
		t.Errorf("Write returned %v, want errCorrupt and a successful Close", err)
	}
	if _, err := openStore(); err == nil {
		t.Error("Open of a corrupt store succeeded, want an error")
	}
}
