package pebblestore

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"testing"

	"writ/projections"
	"writ/simulation/testutil"
)

func TestBatchedAndIngestedWritesMatchMapModel(t *testing.T) {
	dir, random, want := t.TempDir(), rand.New(rand.NewPCG(1, 2)), map[string]string{}
	store, err := Open(dir, slog.Default())
	testutil.RequireNoError(t, err)
	// Keys repeat within a write, and the keys of one table share a 16-byte prefix.
	generateKey := func() string {
		return fmt.Sprint([]string{"d", "k", "o-of-one-moment-"}[random.IntN(3)], random.IntN(minIngestRows))
	}
	for _, size := range []int{100, 2 * minIngestRows, 100, 3 * minIngestRows} {
		rows := make([]projections.Row, size)
		for i := range rows {
			rows[i].Key = generateKey()
			if delete(want, rows[i].Key); random.IntN(4) > 0 {
				want[rows[i].Key] = fmt.Sprintf("%0100d", random.Int())
				rows[i].Value = []byte(want[rows[i].Key])
			}
		}
		testutil.RequireNoError(t, store.Write(rows))
		for _, row := range rows[:100] {
			got, err := store.Get(row.Key)
			if testutil.RequireNoError(t, err); string(got) != want[row.Key] {
				t.Fatalf("Get(%s) = %q, want %q", row.Key, got, want[row.Key])
			}
		}
	}
	testutil.RequireNoError(t, store.Close())
	store, err = Open(dir, slog.Default())
	testutil.RequireNoError(t, err)
	defer store.Close()
	got := map[string]string{}
	testutil.RequireNoError(t, store.Scan("", "\xff", func(key string, value []byte) bool { got[key] = string(value); return true }))
	if !maps.Equal(got, want) {
		t.Errorf("Scan returned %d rows that differ from the %d rows written", len(got), len(want))
	}
}
