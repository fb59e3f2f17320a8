package eventlog_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/eventlog"
	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/simulation/testutil"
)

const streamName = eventlog.StreamPrefix + "0"

func openEmptyLog(t testing.TB) *eventlog.Log {
	t.Helper()
	return bustest.StartStorage(t, bus.Options{}).OpenLog(t)
}

// startFollower runs Follow until the test ends. Follow blocks on each entry until the test receives it.
func startFollower(t *testing.T, log *eventlog.Log, after logentry.Head) (<-chan *logentry.Entry, <-chan error) {
	entries, result := make(chan *logentry.Entry), make(chan error, 1)
	go func() {
		result <- log.Follow(t.Context(), after, eventlog.BatchedDelivery, func(e *logentry.Entry) error {
			select {
			case entries <- e:
			case <-t.Context().Done():
			}
			return nil
		})
	}()
	return entries, result
}

func requireEntries(t *testing.T, entries <-chan *logentry.Entry, wantHeads []logentry.Head) {
	t.Helper()
	for _, want := range wantHeads {
		if got := bustest.Receive(t, entries).Head; got != want {
			t.Fatalf("got entry %d, want %d", got.Seq, want.Seq)
		}
	}
}

func TestLogSurvivesRestart(t *testing.T) {
	opts := bus.Options{Dir: t.TempDir()}
	storage := bustest.StartStorage(t, opts)
	log := storage.OpenLog(t)
	if head, err := log.ReadHead(t.Context()); err != nil || head != (logentry.Head{}) {
		t.Fatalf("ReadHead of an empty log: got %v, %v; want the zero head", head, err)
	}
	heads := bustest.AppendEntries(t, log, logentry.Head{}, 10)
	testutil.RequireNoError(t, storage.Close())
	if _, err := log.Append(t.Context(), heads[10], nil); !errors.Is(err, bus.ErrClosed) {
		t.Fatalf("Append after Close: got %v, want %v", err, bus.ErrClosed)
	}

	log = bustest.StartStorage(t, opts).OpenLog(t)
	if head, err := log.ReadHead(t.Context()); err != nil || head != heads[10] {
		t.Fatalf("ReadHead: got %v, %v; want %v", head, err, heads[10])
	}
	for _, tc := range []struct{ afterSeq, untilSeq, wantLastSeq uint64 }{
		{0, eventlog.End, 10}, {0, 0, 10}, {3, 7, 7}, {10, eventlog.End, 10}, {8, 99, 10},
	} {
		got, err := bustest.ReadHeads(t, log, heads[tc.afterSeq], tc.untilSeq)
		if want := heads[tc.afterSeq+1 : tc.wantLastSeq+1]; err != nil || !slices.Equal(got, want) {
			t.Errorf("%+v: got %d entries, %v; want %d", tc, len(got), err, len(want))
		}
	}
	if e, err := log.Get(t.Context(), 4); err != nil || string(e.Frames[0].Data) != "record-0004" {
		t.Errorf("Get(4): got %v, %v; want record-0004", e, err)
	}
	if _, err := log.Get(t.Context(), 11); !errors.Is(err, eventlog.ErrNoEntry) {
		t.Errorf("Get(11): got %v, want %v", err, eventlog.ErrNoEntry)
	}
}

func TestAppendEnforcesEntrySizeLimit(t *testing.T) {
	log := openEmptyLog(t)
	var head logentry.Head
	for range 3 {
		var err error
		head, err = log.Append(t.Context(), head, []logentry.Frame{{Data: make([]byte, 4<<20)}})
		testutil.RequireNoError(t, err)
	}
	if _, err := log.Append(t.Context(), head, []logentry.Frame{{Data: make([]byte, logentry.MaxEntrySize)}}); !errors.Is(err, logentry.ErrEntryTooLarge) {
		t.Fatalf("Append of an oversized entry: got %v, want %v", err, logentry.ErrEntryTooLarge)
	}
	if got, err := bustest.ReadHeads(t, log, logentry.Head{}, eventlog.End); err != nil || len(got) != 3 || got[2] != head {
		t.Fatalf("Read: got %d entries, %v; want 3", len(got), err)
	}
}

func TestConcurrentAppendsFormOneChain(t *testing.T) {
	log := openEmptyLog(t)
	var head logentry.Head
	var got, want []string
	for round := range 50 {
		var heads [2]logentry.Head
		var errs [2]error
		var group sync.WaitGroup
		for i := range 2 {
			group.Go(func() { heads[i], errs[i] = log.Append(t.Context(), head, bustest.NewFrames(fmt.Sprint(round, i))) })
		}
		group.Wait()
		successIndex := slices.Index(errs[:], nil)
		if successIndex < 0 || !errors.Is(errs[1-successIndex], eventlog.ErrConflict) {
			t.Fatalf("round %d: got %v, want one success and one conflict", round, errs)
		}
		head, want = heads[successIndex], append(want, fmt.Sprint(round, successIndex))
	}
	testutil.RequireNoError(t, log.Read(t.Context(), logentry.Head{}, eventlog.End, func(e *logentry.Entry) error {
		got = append(got, string(e.Frames[0].Data))
		return nil
	}))
	if !slices.Equal(got, want) {
		t.Fatalf("got entries %q, want %q", got, want)
	}
}

func TestFollowDeliversEachEntryOnce(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{})
	log := storage.OpenLog(t)
	heads := bustest.AppendEntries(t, log, logentry.Head{}, 5)
	entries, result := startFollower(t, log, heads[2])
	requireEntries(t, entries, heads[3:])
	heads = bustest.AppendEntries(t, log, heads[5], 3)
	requireEntries(t, entries, heads[1:])
	// The follower is blocked during these appends, so its queue overflows.
	heads = bustest.AppendEntries(t, log, heads[3], 300)
	requireEntries(t, entries, heads[1:])
	// An invalid message on the live subject is not corruption.
	testutil.RequireNoError(t, storage.Conn().Publish("writ.live.0", []byte("invalid")))
	requireEntries(t, entries, bustest.AppendEntries(t, log, heads[300], 2)[1:])
	testutil.RequireNoError(t, storage.Close())
	if err := bustest.Receive(t, result); !errors.Is(err, bus.ErrClosed) {
		t.Fatalf("Follow: got %v, want %v", err, bus.ErrClosed)
	}
}

func TestFollowReturnsCallbackError(t *testing.T) {
	log := openEmptyLog(t)
	bustest.AppendEntries(t, log, logentry.Head{}, 1)
	// The callback's timeout must not be retried as a transient error of the bus.
	err := log.Follow(t.Context(), logentry.Head{}, eventlog.BatchedDelivery, func(*logentry.Entry) error { return context.DeadlineExceeded })
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want %v", err, context.DeadlineExceeded)
	}
}

func TestFollowSurvivesReconnectionAndLostEntries(t *testing.T) {
	t.Parallel()
	storage := bustest.StartStorage(t, bus.Options{})
	log := storage.OpenLog(t)
	entries, _ := startFollower(t, log, logentry.Head{})
	var head logentry.Head
	for _, injectFault := range []func() error{func() error { return nil }, storage.Logs.ForceReconnect, log.DropLiveEntries} {
		testutil.RequireNoError(t, injectFault())
		head = bustest.AppendEntries(t, log, head, 1)[1]
		requireEntries(t, entries, []logentry.Head{head})
	}
}

func TestRecordReaderCoalescesRequests(t *testing.T) {
	storage := bustest.StartStorage(t, bus.Options{})
	log := storage.OpenLog(t)
	requests := storage.ObserveRequests(t, "$JS.API.STREAM.MSG.GET."+streamName)
	frames := slices.Repeat([]logentry.Frame{{Data: codec.Encode(&events.Record{Tenant: "acme"})}}, 200)
	head, err := log.Append(t.Context(), logentry.Head{}, frames)
	testutil.RequireNoError(t, err)
	readAllRecords := func(wantRequestCount int) {
		t.Helper()
		reader := eventlog.NewRecordReader(log)
		var group sync.WaitGroup
		for i := range frames {
			group.Go(func() {
				if record, err := reader.Get(t.Context(), events.NewRef(1, i)); err != nil || record.Tenant != "acme" {
					t.Errorf("got %v, %v; want a record of tenant acme", record, err)
				}
			})
		}
		group.Wait()
		if got := storage.CountRequests(t, requests); got != wantRequestCount {
			t.Errorf("got %d requests, want %d", got, wantRequestCount)
		}
	}
	readAllRecords(0)
	for range 17 { // 17 MiB evicts entry 1 from the entry cache
		head, err = log.Append(t.Context(), head, bustest.NewFrames(strings.Repeat("x", 1<<20)))
		testutil.RequireNoError(t, err)
	}
	readAllRecords(1)
}

func BenchmarkAppend(b *testing.B) {
	for _, recordCount := range []int{1, 32} {
		b.Run(strconv.Itoa(recordCount), func(b *testing.B) {
			log := openEmptyLog(b)
			frames := slices.Repeat([]logentry.Frame{{WorkerIDs: []string{"worker"}, Data: make([]byte, 400)}}, recordCount)
			var head logentry.Head
			b.ReportAllocs()
			for b.Loop() {
				var err error
				head, err = log.Append(b.Context(), head, frames)
				testutil.RequireNoError(b, err)
			}
		})
	}
}

func BenchmarkRead(b *testing.B) {
	const entryCount = 5000
	log := openEmptyLog(b)
	bustest.AppendEntries(b, log, logentry.Head{}, entryCount)
	for b.Loop() {
		testutil.RequireNoError(b, log.Read(b.Context(), logentry.Head{}, eventlog.End, func(*logentry.Entry) error { return nil }))
	}
	b.ReportMetric(float64(entryCount*b.N)/b.Elapsed().Seconds(), "entries/s")
}
