package eventlog_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/simulation/testutil"
)

// appendTimedEntries appends count entries after the last of heads, and returns heads extended with theirs.
// Each entry's decision time equals its sequence. The entries are large, so that an archive has several chunks.
func appendTimedEntries(t *testing.T, log *eventlog.Log, heads []logentry.Head, count int) []logentry.Head {
	t.Helper()
	for range count {
		prev := heads[len(heads)-1]
		record := &events.Record{Tenant: string(bustest.GenerateRandomBytes(20 << 10)), Time: events.Time(prev.Seq + 1)}
		head, err := log.Append(t.Context(), prev, []logentry.Frame{{Data: codec.Encode(record)}})
		testutil.RequireNoError(t, err)
		heads = append(heads, head)
	}
	return heads
}

func requireArchivedRange(t *testing.T, log *eventlog.Log, cutoff events.Time, wantFirstSeq, wantLastSeq uint64) {
	t.Helper()
	if firstSeq, lastSeq, err := log.Archive(t.Context(), cutoff); err != nil || firstSeq != wantFirstSeq || lastSeq != wantLastSeq {
		t.Fatalf("Archive: got entries %d to %d, %v; want %d to %d", firstSeq, lastSeq, err, wantFirstSeq, wantLastSeq)
	}
}

func TestReadIncludesArchivedEntries(t *testing.T) {
	opts := bus.Options{Dir: t.TempDir()}
	storage := bustest.StartStorage(t, opts)
	log := storage.OpenLog(t)
	heads := appendTimedEntries(t, log, []logentry.Head{{}}, 40)

	// The entries are archived while a read is in progress.
	var got []logentry.Head
	testutil.RequireNoError(t, log.Read(t.Context(), logentry.Head{}, eventlog.End, func(e *logentry.Entry) error {
		if got = append(got, e.Head); e.Head.Seq == 2 {
			requireArchivedRange(t, log, 18, 1, 17)
			requireArchivedRange(t, log, 18, 18, 17)
			requireArchivedRange(t, log, 99, 18, 39)
		}
		return nil
	}))
	if messageCount := storage.LookupStream(t, streamName).CachedInfo().State.Msgs; messageCount != 1 || !slices.Equal(got, heads[1:]) {
		t.Fatalf("got %d entries in the stream and %d read, want 1 and 40", messageCount, len(got))
	}
	heads = appendTimedEntries(t, log, heads, 2)
	testutil.RequireNoError(t, storage.Close())

	log = bustest.StartStorage(t, opts).OpenLog(t)
	for seq := 1; seq < len(heads); seq++ {
		e, err := log.Get(t.Context(), uint64(seq))
		testutil.RequireNoError(t, err)
		untilSeq := min(seq+8, len(heads)-1)
		got, err := bustest.ReadHeads(t, log, heads[seq-1], uint64(untilSeq))
		testutil.RequireNoError(t, err)
		if want := heads[seq : untilSeq+1]; e.Head != want[0] || !slices.Equal(got, want) {
			t.Fatalf("entry %d: got %v from Get and %v from Read, want %v", seq, e.Head, got, want)
		}
	}
}

func TestPurgeWithoutArchiveIsCorruption(t *testing.T) {
	dir := t.TempDir()
	storage := bustest.StartStorage(t, bus.Options{Dir: dir})
	log := storage.OpenLog(t)
	appendTimedEntries(t, log, []logentry.Head{{}}, 9)
	requireArchivedRange(t, log, 4, 1, 3)
	testutil.RequireNoError(t, storage.LookupStream(t, streamName).Purge(t.Context(), jetstream.WithPurgeSequence(6)))
	_, err := bustest.ReadHeads(t, log, logentry.Head{}, eventlog.End)
	requireCorruption(t, err, 4)
	_, _, err = log.Archive(t.Context(), 99)
	requireCorruption(t, err, 5)
	testutil.RequireNoError(t, storage.Close())
	requireCorruptDir(t, dir, 4)
}

func TestOpenRejectsStreamThatDoesNotContinueArchives(t *testing.T) {
	dir, forkDir := t.TempDir(), t.TempDir()
	_, err := datadir.OpenKeyring(dir, true)
	testutil.RequireNoError(t, err)
	replaceDir(t, forkDir, dir)
	for _, path := range []string{dir, forkDir} {
		storage := bustest.StartStorage(t, bus.Options{Dir: path})
		log := storage.OpenLog(t)
		appendTimedEntries(t, log, []logentry.Head{{}}, 5)
		requireArchivedRange(t, log, 4, 1, 3)
		testutil.RequireNoError(t, storage.Close())
	}
	replaceDir(t, filepath.Join(forkDir, datadir.ArchiveDir), filepath.Join(dir, datadir.ArchiveDir))
	requireCorruptDir(t, forkDir, 3)

	// Even without a high-water mark, the archives show that an empty stream is not a new log.
	testutil.RequireNoError(t, os.RemoveAll(filepath.Join(dir, datadir.LogDir)))
	testutil.RequireNoError(t, os.RemoveAll(filepath.Join(dir, datadir.HeadsDir)))
	requireCorruptDir(t, dir, 4)
}
