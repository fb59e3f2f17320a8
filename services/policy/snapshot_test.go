package policy

import (
	"bytes"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"writ/bus"
	"writ/bus/bustest"
	"writ/events"
	"writ/events/keyring"
	"writ/events/logentry"
	"writ/simulation/testutil"
)

// startStorageWithTenants returns storage whose log assigns a partition to each of tenants.
func startStorageWithTenants(t *testing.T, opts bus.Options, tenants ...string) *bustest.Storage {
	storage := bustest.StartStorage(t, opts)
	var commands []events.System
	for _, tenant := range tenants {
		commands = append(commands, events.System{AssignTenant: tenant})
	}
	_, err := RecordRestore(t.Context(), Options{Logs: storage.Logs, Vault: storage.Vault, DataDir: storage.DataDir(), Dir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}, 0, events.Restore{}, commands...)
	testutil.RequireNoError(t, err)
	return storage
}

// openWithoutProjection opens an instance with an empty directory, and returns it with its log output and its rows.
func openWithoutProjection(t *testing.T, storage *bustest.Storage) (s *service, logOutput string, rows map[string]string) {
	var logBuffer bytes.Buffer
	s, err := openService(t.Context(), Options{Logs: storage.Logs, Vault: storage.Vault, DataDir: storage.DataDir(), Dir: filepath.Join(t.TempDir(), "state"), Logger: slog.New(slog.NewTextHandler(&logBuffer, nil))})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, s.store.Close()) })
	testutil.RequireNoError(t, s.catchUp(t.Context()))
	rows = map[string]string{}
	testutil.RequireNoError(t, s.store.Scan("\x00", "\xff", func(key string, value []byte) bool { rows[key] = string(value); return true }))
	return s, logBuffer.String(), rows
}

func TestSnapshotMatchesReplayAndRejectsForkedLog(t *testing.T) {
	keys, dir, forkDir := keyring.New(), t.TempDir(), t.TempDir()
	storage := startStorageWithTenants(t, bus.Options{Dir: dir, Keyring: keys}, "acme", "zenith")
	s, _, want := openWithoutProjection(t, storage)
	testutil.RequireNoError(t, s.saveSnapshot(t.Context(), s.head.Seq))
	if _, logOutput, got := openWithoutProjection(t, storage); !strings.Contains(logOutput, "starting from a snapshot") || !maps.Equal(got, want) {
		t.Fatalf("log output %s: got rows %q, want a start from the snapshot with rows %q", logOutput, got, want)
	}

	fork := startStorageWithTenants(t, bus.Options{Dir: forkDir, Keyring: keys}, "other")
	testutil.RequireNoError(t, os.CopyFS(filepath.Join(forkDir, "archive"), os.DirFS(filepath.Join(dir, "archive"))))
	if s, logOutput, _ := openWithoutProjection(t, fork); !strings.Contains(logOutput, "does not contain") || s.state.FindTenantPartition("acme") != nil || s.state.FindTenantPartition("other") == nil {
		t.Fatalf("log output %s: want the snapshot of a forked log to be rejected", logOutput)
	}
}

func TestSaveSnapshotIfDueRequiresAgeAndEntryCount(t *testing.T) {
	s, _, _ := openWithoutProjection(t, startStorageWithTenants(t, bus.Options{}))
	for _, step := range []struct {
		seq, wantSeq uint64
		elapsed      time.Duration
	}{
		{minSnapshotEntries - 1, 0, 0},
		{minSnapshotEntries, minSnapshotEntries, 0},
		{3 * minSnapshotEntries, minSnapshotEntries, snapshotInterval / 2},
		{minSnapshotEntries + 1, minSnapshotEntries, 2 * snapshotInterval},
		{3 * minSnapshotEntries, 3 * minSnapshotEntries, 2 * snapshotInterval},
	} {
		testutil.RequireNoError(t, s.state.Save(logentry.Head{Seq: step.seq}))
		testutil.RequireNoError(t, s.saveSnapshotIfDue(t.Context(), time.Now().Add(step.elapsed)))
		if got, err := s.log.FindLatestSnapshot(); err != nil || got.Seq != step.wantSeq {
			t.Fatalf("%+v: newest snapshot = %+v, %v; want wantSeq", step, got, err)
		}
	}
}
