package backup_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"writ/bus"
	"writ/bus/backup"
	"writ/bus/bustest"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/bus/vault"
	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/simulation/testutil"
)

func encodeCallFrames(args events.Sealed) []logentry.Frame {
	return []logentry.Frame{{Data: codec.Encode(&events.Record{Command: events.Command{Call: &events.Call{Args: args}}})}}
}

func newSource(storage *bustest.Storage) backup.Source {
	return backup.Source{DataDir: storage.DataDir(), Logs: storage.Logs, Vault: storage.Vault, Keyring: storage.Keyring}
}

// writeAndOpen writes a backup of source to a temporary file, and returns the result of opening it.
func writeAndOpen(t *testing.T, source backup.Source, opts backup.Options) (*backup.Backup, error) {
	t.Helper()
	var content bytes.Buffer
	testutil.RequireNoError(t, backup.Write(t.Context(), &content, source, opts))
	path := filepath.Join(t.TempDir(), "backup")
	testutil.RequireNoError(t, os.WriteFile(path, content.Bytes(), 0o600))
	opened, err := backup.Open(t.Context(), path, source.Keyring)
	if err == nil {
		t.Cleanup(func() { testutil.RequireNoError(t, opened.Close()) })
	}
	return opened, err
}

func createBackup(t *testing.T, source backup.Source, opts backup.Options) *backup.Backup {
	t.Helper()
	opened, err := writeAndOpen(t, source, opts)
	testutil.RequireNoError(t, err)
	return opened
}

func restoreIntoEmptyDir(t *testing.T, source *backup.Backup) *backup.Restoration {
	t.Helper()
	restoration, err := backup.Restore(t.Context(), bus.Options{Dir: t.TempDir()}, source, false)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, restoration.Close()) })
	return restoration
}

func TestBackupUnderLoadContainsEveryReferencedPayload(t *testing.T) {
	const minEntryCount = 11
	storage := bustest.StartStorageInFormat(t, t.TempDir(), events.Format2)
	log, plaintext := storage.OpenLog(t), make([]byte, vault.MaxInlinePayload+1)
	writerCtx, stopWriter := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for head := (logentry.Head{}); writerCtx.Err() == nil; {
			sealed, err := storage.Vault.Seal("default", events.NewID(), "op", plaintext)
			if err == nil {
				head, err = log.Append(t.Context(), head, encodeCallFrames(sealed))
			}
			if err != nil {
				t.Error(err)
			}
		}
	})
	testutil.WaitUntil(t, "the writer to append entries", func() bool { head, _ := log.ReadHead(t.Context()); return head.Seq >= minEntryCount })
	taken := createBackup(t, newSource(storage), backup.Options{})
	stopWriter()
	writer.Wait()

	restoration := restoreIntoEmptyDir(t, taken)
	restoredLog, err := restoration.Logs.Open(t.Context(), 0)
	testutil.RequireNoError(t, err)
	entryCount := 0
	testutil.RequireNoError(t, restoredLog.Read(t.Context(), logentry.Head{}, eventlog.End, func(e *logentry.Entry) error {
		record, err := e.Frames[0].DecodeRecord()
		if err == nil {
			_, err = restoration.Vault.Open(record.Command.Call.Args)
		}
		entryCount++
		return err
	}))
	if entryCount < minEntryCount {
		t.Fatalf("got %d restored entries, want at least %d", entryCount, minEntryCount)
	}
}

func TestInterruptedRestoreBlocksLog(t *testing.T) {
	opts := bus.Options{Dir: t.TempDir()}
	storage := bustest.StartStorage(t, opts)
	heads := bustest.AppendEntries(t, storage.OpenLog(t), logentry.Head{}, 300)
	taken := createBackup(t, newSource(storage), backup.Options{})
	testutil.RequireNoError(t, storage.Close())

	opts.Keyring = taken.Keyring
	restoration, err := backup.Restore(t.Context(), opts, taken, true)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, restoration.Close())
	if _, err := bus.Start(t.Context(), opts); !errors.Is(err, datadir.ErrRestoreIncomplete) {
		t.Fatalf("Start: got %v, want %v", err, datadir.ErrRestoreIncomplete)
	}
	// The other nodes of a cluster have no marker file, and rely on the marker stream.
	testutil.RequireNoError(t, os.Remove(filepath.Join(opts.Dir, datadir.RestoreMarkerFile)))
	storage = bustest.StartStorage(t, opts)
	if _, err := storage.Logs.Open(t.Context(), 0); !errors.Is(err, datadir.ErrRestoreIncomplete) {
		t.Fatalf("Open: got %v, want %v", err, datadir.ErrRestoreIncomplete)
	}
	testutil.RequireNoError(t, storage.Close())

	restoration, err = backup.Restore(t.Context(), opts, taken, true)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, errors.Join(restoration.Finish(t.Context()), restoration.Close()))
	if got, err := bustest.ReadHeads(t, bustest.StartStorage(t, opts).OpenLog(t), logentry.Head{}, eventlog.End); err != nil || !slices.Equal(got, heads[1:]) {
		t.Fatalf("got %d restored entries, %v; want the original 300", len(got), err)
	}
}

func TestSalvageRecoversLostPayloadsFromBaseBackup(t *testing.T) {
	storage := bustest.StartStorageInFormat(t, t.TempDir(), events.Format1)
	log, head, plaintext := storage.OpenLog(t), logentry.Head{}, bustest.GenerateRandomBytes(3<<20)
	appendPayload := func() events.Sealed {
		sealed := bustest.SealPayload(t, storage.Vault, "acme", "dana", plaintext)
		var err error
		head, err = log.Append(t.Context(), head, encodeCallFrames(sealed))
		testutil.RequireNoError(t, err)
		return sealed
	}
	requireOneLostPayload := func(b *backup.Backup) {
		t.Helper()
		if b.PayloadCount != 2 || b.UnreadableCount != 1 {
			t.Fatalf("got %d payloads and %d unreadable, want 2 and 1", b.PayloadCount, b.UnreadableCount)
		}
	}
	format1Payload := appendPayload()
	storage.DataDir().SetFormat(events.Format2)
	format2Payload := appendPayload()
	base := createBackup(t, newSource(storage), backup.Options{})
	appendPayload()
	testutil.RequireNoError(t, storage.LookupStream(t, "WRIT_PAYLOADS").Purge(t.Context()))
	testutil.RequireNoError(t, storage.LookupStream(t, "OBJ_WRIT_BLOBS").Purge(t.Context()))

	_, err := writeAndOpen(t, newSource(storage), backup.Options{})
	bustest.RequireErrorContains(t, err, "use --salvage")
	salvage := createBackup(t, newSource(storage), backup.Options{Salvage: true, BaseBackup: base})
	requireOneLostPayload(salvage)

	restoration := restoreIntoEmptyDir(t, salvage)
	bustest.RequireOpenResult(t, restoration.Vault, format1Payload, plaintext, nil)
	bustest.RequireOpenResult(t, restoration.Vault, format2Payload, plaintext, nil)
	restoredSource := backup.Source{DataDir: restoration.DataDir(), Logs: restoration.Logs, Vault: restoration.Vault, Keyring: storage.Keyring}
	requireOneLostPayload(createBackup(t, restoredSource, backup.Options{}))
}
