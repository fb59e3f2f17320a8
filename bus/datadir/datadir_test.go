package datadir_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"writ/bus/bustest"
	"writ/bus/datadir"
	"writ/events"
	"writ/events/fileformat"
	"writ/events/keyring"
	"writ/simulation/testutil"
)

func openDir(t *testing.T, path string, mode datadir.Mode) *datadir.Dir {
	t.Helper()
	dir, err := datadir.Open(datadir.Options{Path: path, Mode: mode})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, dir.Close()) })
	return dir
}

func TestOpenChecksDirectoryState(t *testing.T) {
	initializeAs := func(mode datadir.Mode) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			dir := openDir(t, path, mode)
			testutil.RequireNoError(t, errors.Join(dir.Initialize(), dir.Close()))
		}
	}
	writeFile := func(name, content string) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			testutil.RequireNoError(t, os.WriteFile(filepath.Join(path, name), []byte(content), 0o600))
		}
	}
	for _, tc := range []struct {
		name      string
		prepare   func(t *testing.T, path string)
		restoring bool
		wantErr   string
	}{
		{name: "empty", prepare: func(*testing.T, string) {}},
		{name: "same mode", prepare: initializeAs(datadir.ModeSingleNode)},
		{name: "other mode", prepare: initializeAs(datadir.ModeClusterMember), wantErr: "belongs to a member of a cluster"},
		{name: "other mode without Initialize", prepare: func(t *testing.T, path string) {
			testutil.RequireNoError(t, openDir(t, path, datadir.ModeClusterMember).Close())
		}},
		{name: "locked", prepare: func(t *testing.T, path string) { openDir(t, path, datadir.ModeSingleNode) }, wantErr: datadir.ErrLocked.Error()},
		{name: "restore marker", prepare: writeFile(datadir.RestoreMarkerFile, ""), wantErr: datadir.ErrRestoreIncomplete.Error()},
		{name: "restore marker while restoring", prepare: writeFile(datadir.RestoreMarkerFile, ""), restoring: true},
		{name: "newer format", prepare: writeFile("format", "writ data directory 99\n"), wantErr: fileformat.ErrNewerFormat.Error()},
	} {
		t.Run(tc.name, func(t *testing.T) {
			path := t.TempDir()
			tc.prepare(t, path)
			dir, err := datadir.Open(datadir.Options{Path: path, Mode: datadir.ModeSingleNode, Restoring: tc.restoring})
			if tc.wantErr != "" {
				bustest.RequireErrorContains(t, err, tc.wantErr)
				return
			}
			testutil.RequireNoError(t, err)
			testutil.RequireNoError(t, dir.Close())
		})
	}
}

func TestIsClusterNodeReadsMode(t *testing.T) {
	for mode, want := range map[datadir.Mode]bool{datadir.ModeSingleNode: false, datadir.ModeClusterMember: true, datadir.ModeExternalCluster: true} {
		dir := openDir(t, t.TempDir(), mode)
		testutil.RequireNoError(t, dir.Initialize())
		if got := datadir.IsClusterNode(dir.Path()); got != want {
			t.Errorf("mode %q: got %v, want %v", mode, got, want)
		}
	}
}

func TestSetFormatNeverDecreasesVersion(t *testing.T) {
	dir := openDir(t, t.TempDir(), datadir.ModeSingleNode)
	testutil.RequireNoError(t, dir.Initialize())
	for _, tc := range []struct{ format, want int }{{0, 1}, {1, 1}, {2, 2}, {1, 2}} {
		dir.SetFormat(tc.format)
		header, err := os.ReadFile(dir.Join("format"))
		testutil.RequireNoError(t, err)
		if dir.Format() != tc.want || string(header) != fmt.Sprintf("writ data directory %d\n", tc.want) {
			t.Errorf("SetFormat(%d): got format %d and file %q, want version %d", tc.format, dir.Format(), header, tc.want)
		}
	}
}

func TestFileErrorIsClearedPerPath(t *testing.T) {
	dir, errWrite := openDir(t, t.TempDir(), datadir.ModeSingleNode), errors.New("write failed")
	for _, tc := range []struct {
		path         string
		err, wantErr error
	}{{"a", errWrite, errWrite}, {"b", nil, errWrite}, {"a", nil, nil}} {
		dir.SetFileError(tc.path, tc.err)
		if got := dir.FindFileError(); !errors.Is(got, tc.wantErr) {
			t.Errorf("after SetFileError(%q, %v): got %v, want %v", tc.path, tc.err, got, tc.wantErr)
		}
	}
}

func TestCheckWritableRequiresFreeSpace(t *testing.T) {
	dir := openDir(t, t.TempDir(), datadir.ModeSingleNode)
	testutil.RequireNoError(t, dir.CheckWritable(1))
	bustest.RequireErrorContains(t, dir.CheckWritable(math.MaxUint64), "free, expected at least")
}

func TestPendingFileExistsOnlyAfterCommit(t *testing.T) {
	for _, shouldCommit := range []bool{true, false} {
		dir := t.TempDir()
		file, err := datadir.NewPendingFile(dir)
		testutil.RequireNoError(t, err)
		_, err = io.WriteString(file, "content")
		testutil.RequireNoError(t, err)
		var want []string
		if shouldCommit {
			testutil.RequireNoError(t, file.Commit(filepath.Join(dir, "final")))
			want = []string{"final"}
		}
		file.Discard()
		if got := bustest.FindFilesContaining(t, dir, []byte("content")); !slices.Equal(got, want) {
			t.Errorf("commit %v: got files %q, want %q", shouldCommit, got, want)
		}
	}
}

func TestConcurrentOpenKeyringCreatesOneKeyring(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state", "writ")
	if _, err := datadir.OpenKeyring(dir, false); !errors.Is(err, datadir.ErrNoKeyring) {
		t.Fatalf("got %v, want %v", err, datadir.ErrNoKeyring)
	}
	macKeys := make([][]byte, 8)
	var group sync.WaitGroup
	for i := range macKeys {
		group.Go(func() {
			if keys, err := datadir.OpenKeyring(dir, true); err != nil {
				t.Error(err)
			} else {
				macKeys[i] = keys.DeriveMACKey()
			}
		})
	}
	group.Wait()
	if got := len(slices.CompactFunc(macKeys, bytes.Equal)); got != 1 {
		t.Fatalf("got at least %d keyrings, want 1", got)
	}
	for _, path := range []string{dir, datadir.KeyringPath(dir)} {
		info, err := os.Stat(path)
		testutil.RequireNoError(t, err)
		if runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: got mode %v, want access by the owner only", path, info.Mode())
		}
	}
}

func TestOpenKeyringRejectsLogWithoutKeyring(t *testing.T) {
	_, err := datadir.OpenKeyring(openDir(t, t.TempDir(), datadir.ModeSingleNode).Path(), true)
	bustest.RequireErrorContains(t, err, "keys are missing")
}

func TestErasureListSurvivesTornWrite(t *testing.T) {
	path, keys := datadir.ErasuresPath(t.TempDir()), keyring.New()
	ann, bob := &events.Erasure{Subject: "ann", KeyIDs: []string{"A"}}, &events.Erasure{Subject: "bob", KeyIDs: []string{"B"}}
	testutil.RequireNoError(t, datadir.NewErasureList(path, keys).Add(ann, ann, bob))
	info, err := os.Stat(path)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.Truncate(path, info.Size()-5))

	testutil.RequireNoError(t, datadir.NewErasureList(path, keys).Add(ann, bob))
	if got, err := datadir.ReadErasures(path, keys); err != nil || len(got.Erasures) != 2 || got.Erasures[1].Subject != "bob" {
		t.Fatalf("got %v, %v; want the erasures of ann and bob", got, err)
	}
	_, err = datadir.ReadErasures(path, keyring.New())
	bustest.RequireErrorContains(t, err, "MAC mismatch")
}
