package eventlog_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/events/keyring"
	"writ/events/logentry"
	"writ/simulation/testutil"
)

func requireCorruption(t *testing.T, err error, wantSeq uint64) {
	t.Helper()
	if corruption, ok := errors.AsType[*eventlog.CorruptionError](err); !ok || corruption.Seq != wantSeq {
		t.Fatalf("got %v, want corruption at entry %d", err, wantSeq)
	}
}

func buildFirstBlockPath(dir string) string {
	return filepath.Join(dir, datadir.LogDir, "jetstream", "WRIT", "streams", streamName, "msgs", "1.blk")
}

// appendAndClose starts a bus on dir, appends count entries and closes the bus.
func appendAndClose(t *testing.T, dir string, count int) {
	storage := bustest.StartStorage(t, bus.Options{Dir: dir})
	log := storage.OpenLog(t)
	head, err := log.ReadHead(t.Context())
	testutil.RequireNoError(t, err)
	bustest.AppendEntries(t, log, head, count)
	testutil.RequireNoError(t, storage.Close())
}

// openAndRead opens and reads the log in dir, and returns its heads and the first error.
func openAndRead(t *testing.T, dir string) ([]logentry.Head, error) {
	storage := bustest.StartStorage(t, bus.Options{Dir: dir})
	defer func() { testutil.RequireNoError(t, storage.Close()) }()
	log, err := storage.Logs.Open(t.Context(), 0)
	if err != nil {
		return nil, err
	}
	return bustest.ReadHeads(t, log, logentry.Head{}, eventlog.End)
}

func requireCorruptDir(t *testing.T, dir string, wantSeq uint64) {
	t.Helper()
	_, err := openAndRead(t, dir)
	requireCorruption(t, err, wantSeq)
}

func replaceDir(t *testing.T, target, source string) {
	testutil.RequireNoError(t, os.RemoveAll(target))
	testutil.RequireNoError(t, os.CopyFS(target, os.DirFS(source)))
}

func TestReadersRejectInvalidEntry(t *testing.T) {
	keys := keyring.New()
	encodeEntry := func(keys *keyring.Keyring, partition int, prev logentry.Head) []byte {
		raw, _, err := logentry.Encode(keys.DeriveMACKey(), partition, prev, logentry.CommitID{}, bustest.NewFrames("invalid"))
		testutil.RequireNoError(t, err)
		return raw
	}
	for name, buildEntry := range map[string]func(heads []logentry.Head) []byte{
		"malformed":           func([]logentry.Head) []byte { return []byte("malformed") },
		"wrong MAC key":       func(heads []logentry.Head) []byte { return encodeEntry(keyring.New(), 0, heads[3]) },
		"wrong partition":     func(heads []logentry.Head) []byte { return encodeEntry(keys, 1, heads[3]) },
		"wrong sequence":      func(heads []logentry.Head) []byte { return encodeEntry(keys, 0, heads[1]) },
		"wrong previous hash": func([]logentry.Head) []byte { return encodeEntry(keys, 0, logentry.Head{Seq: 3}) },
	} {
		t.Run(name, func(t *testing.T) {
			storage := bustest.StartStorage(t, bus.Options{Keyring: keys})
			log := storage.OpenLog(t)
			heads := bustest.AppendEntries(t, log, logentry.Head{}, 3)
			entries, result := startFollower(t, log, heads[2])
			bustest.Receive(t, entries)
			_, err := storage.Streams().JetStream().Publish(t.Context(), "writ.log.0", buildEntry(heads))
			testutil.RequireNoError(t, err)
			requireCorruption(t, bustest.Receive(t, result), 4)
			got, err := bustest.ReadHeads(t, log, logentry.Head{}, eventlog.End)
			requireCorruption(t, err, 4)
			if len(got) != 3 {
				t.Fatalf("got %d entries before the corruption, want 3", len(got))
			}
		})
	}
}

func TestModifiedBlockFileIsCorruption(t *testing.T) {
	for name, tc := range map[string]struct {
		modify  func(block []byte) []byte
		wantSeq uint64
	}{
		"changed byte": {wantSeq: 4, modify: func(b []byte) []byte { return bytes.Replace(b, []byte("record-0004"), []byte("record-0005"), 1) }},
		"truncation":   {wantSeq: 6, modify: func(b []byte) []byte { return b[:bytes.Index(b, []byte("record-0006"))] }},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			appendAndClose(t, dir, 8)
			block, err := os.ReadFile(buildFirstBlockPath(dir))
			testutil.RequireNoError(t, err)
			testutil.RequireNoError(t, os.WriteFile(buildFirstBlockPath(dir), tc.modify(block), 0o600))
			requireCorruptDir(t, dir, tc.wantSeq)
			// The first start must not have made the corruption undetectable.
			requireCorruptDir(t, dir, tc.wantSeq)
		})
	}
}

func TestOpenChecksHighWaterMark(t *testing.T) {
	dir, earlierDir, forkDir := t.TempDir(), t.TempDir(), t.TempDir()
	requireOpenFails := func(wantSeq uint64) {
		t.Helper()
		storage := bustest.StartStorage(t, bus.Options{Dir: dir})
		_, err := storage.Logs.Open(t.Context(), 0)
		requireCorruption(t, err, wantSeq)
		testutil.RequireNoError(t, storage.Close())
	}
	appendAndClose(t, dir, 3)
	replaceDir(t, earlierDir, dir)
	replaceDir(t, forkDir, dir)
	appendAndClose(t, dir, 2)
	appendAndClose(t, forkDir, 4)

	logDir := filepath.Join(dir, datadir.LogDir)
	replaceDir(t, logDir, filepath.Join(earlierDir, datadir.LogDir))
	requireOpenFails(4)
	replaceDir(t, logDir, filepath.Join(forkDir, datadir.LogDir))
	requireOpenFails(5)
	testutil.RequireNoError(t, os.RemoveAll(logDir))
	requireOpenFails(1)
	// A copy of the whole directory is consistent.
	_, err := openAndRead(t, earlierDir)
	testutil.RequireNoError(t, err)
}

func TestHeadOfAnotherChainIsCorruption(t *testing.T) {
	log := openEmptyLog(t)
	bustest.AppendEntries(t, log, logentry.Head{}, 3)
	for headSeq, wantSeq := range map[uint64]uint64{2: 3, 3: 3, 9: 4} {
		_, result := startFollower(t, log, logentry.Head{Seq: headSeq})
		requireCorruption(t, bustest.Receive(t, result), wantSeq)
	}
	for headSeq, wantSeq := range map[uint64]uint64{3: 3, 9: 4} {
		_, err := log.Append(t.Context(), logentry.Head{Seq: headSeq}, nil)
		requireCorruption(t, err, wantSeq)
	}
}

func TestOpenRejectsLossyStreamSettings(t *testing.T) {
	opts := bus.Options{Dir: t.TempDir()}
	storage := bustest.StartStorage(t, opts)
	log := storage.OpenLog(t)
	bustest.AppendEntries(t, log, logentry.Head{}, 5)
	setMessageLimit := func(maxMessages int64, discard jetstream.DiscardPolicy) {
		config := storage.LookupStream(t, streamName).CachedInfo().Config
		config.MaxMsgs, config.Discard = maxMessages, discard
		_, err := storage.Streams().JetStream().UpdateStream(t.Context(), config)
		testutil.RequireNoError(t, err)
	}
	setMessageLimit(3, jetstream.DiscardOld)
	_, err := bustest.ReadHeads(t, log, logentry.Head{}, eventlog.End)
	requireCorruption(t, err, 1)
	_, err = log.Get(t.Context(), 2)
	requireCorruption(t, err, 2)
	testutil.RequireNoError(t, storage.Close())

	storage = bustest.StartStorage(t, opts)
	_, err = storage.Logs.Open(t.Context(), 0)
	bustest.RequireErrorContains(t, err, "max_msgs")
	setMessageLimit(-1, jetstream.DiscardNew)
	_, err = storage.Logs.Open(t.Context(), 0)
	requireCorruption(t, err, 1)
}

func TestDeletedStreamIsCorruption(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{})
	log := storage.OpenLog(t)
	head := bustest.AppendEntries(t, log, logentry.Head{}, 2)[2]
	testutil.RequireNoError(t, storage.Streams().Delete(t.Context(), streamName))
	_, err := bustest.ReadHeads(t, log, logentry.Head{}, eventlog.End)
	requireCorruption(t, err, 1)
	_, err = log.Append(t.Context(), head, nil)
	requireCorruption(t, err, 1)
}
