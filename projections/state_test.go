package projections_test

import (
	"errors"
	"log/slog"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/projections"
	"writ/projections/pebblestore"
	"writ/simulation/sim"
	"writ/simulation/testutil"
)

// dumpState returns, as lines of text, everything that a decision can read from s about the items in log.
func dumpState(s *projections.State, log []*logentry.Entry) (lines []string) {
	addLine := func(name string, encoded []byte) { lines = append(lines, name+" "+string(encoded)) }
	addOpIDs := func(name string, ops ...*events.Op) {
		for _, op := range ops {
			if op != nil {
				name += " " + op.ID
			}
		}
		addLine(name, nil)
	}
	addLine("meta", codec.Encode(s.Meta()))
	addLine("catalog source", codec.Encode(&events.CatalogSource{Version: s.CatalogSource().Version, Policy: s.CatalogSource().Policy}))
	addLine("standing approvals", codec.Encode(new(s.ListStandingApprovals())))
	for g := range s.ScanGrants("") {
		addLine("grant", codec.Encode(g))
		addOpIDs("live ops for grant", s.ListLiveOpsForGrant(g.ID, func(*events.Op) bool { return true })...)
		for _, indexed := range slices.AppendSeq(slices.Collect(s.ScanGrantSubtree(g.ID, "")), s.ScanGrantsBySubject(g.Tenant, g.Subject, "")) {
			addLine("indexed grant "+indexed.ID, nil)
		}
	}
	addOpIDs("live", s.ListLiveOps(func(*events.Op) bool { return true })...)
	for _, name := range slices.Sorted(s.ListQueueNames()) {
		addOpIDs("queue "+name, s.ListQueuedOps(name)...)
	}
	for _, entry := range log {
		for _, frame := range entry.Frames {
			id := testutil.Must(codec.Decode[events.Record](frame.Data)).Command.ID
			addLine("action "+id, codec.Encode(new(s.FindAction(id))))
			op := s.FindOp(id)
			if op == nil {
				continue
			}
			details := op.GetDetails()
			addLine("op", codec.Encode(op))
			addOpIDs("indexes", s.FindOpByKey(op.KeyHash), s.FindOnceHolder(details.OnceKey), s.FindLastCommitted(op.Fingerprint), s.FindUndelivered(op.Fingerprint))
			addOpIDs("duplicates", s.ListDuplicates(op.Fingerprint)...)
			addLine("object", codec.Encode(new(s.FindObject(details.Object))))
			addLine("recent effects", codec.Encode(new(s.ListRecentEffects(op))))
			if handle := s.FindHandle(details.CreatedHandle); handle != nil {
				addLine("handle", codec.Encode(handle))
			}
			subjectCount, tenantCount := s.CountRunningOps(op.Tenant, op.Subject)
			counts := []int{subjectCount, tenantCount, int(s.FindTaintTime(op.Tenant, op.Subject))}
			for _, w := range s.Meta().Workers {
				counts = append(counts, s.CountWorkerLoad(w.ID, op.Upstream))
			}
			addLine("counts", codec.Encode(&counts))
		}
	}
	return lines
}

func checkDumpsEqual(t *rapid.T, name string, got, want []string) {
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			t.Fatalf("%s state differs from the rebuilt state at line %d:\ngot  %q\nwant %q", name, i, got[min(i, len(got)-1)], want[min(i, len(want)-1)])
		}
	}
}

// The simulator's logs are truncated at a random entry, so that they end with operations in every intermediate state.
func TestLeaderRestartedAndRebuiltStatesAreEqual(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		var log []*logentry.Entry
		if err := sim.Run(rapid.Uint64Range(1, 499).Draw(rt, "seed"), sim.Options{OnAppend: func(e *logentry.Entry) {
			if e.Partition == 0 {
				log = append(log, e)
			}
		}}); err != nil {
			rt.Fatal(err)
		}
		log = log[:len(log)*rapid.SampledFrom([]int{2, 3, 4, 5, 6, 7, 8}).Draw(rt, "eighths")/8]

		var store projections.Store = projections.MemoryStore{}
		if rapid.IntRange(0, 9).Draw(rt, "store") == 9 {
			diskStore := testutil.Must(pebblestore.Open(t.TempDir(), slog.New(slog.DiscardHandler)))
			defer func() { testutil.Must(0, diskStore.Close()) }()
			store = diskStore
		}
		rebuilt, live := testutil.Must(projections.Open(projections.MemoryStore{})), testutil.Must(projections.Open(store))
		// As on a leader, a snapshot is written several entries after it is taken.
		var writeSnapshot func() error
		for _, entry := range log {
			testutil.Must(0, rebuilt.ApplyEntry(entry))
			for i, record := range testutil.Must(entry.DecodeRecords()) {
				live.Apply(events.NewRef(entry.Head.Seq, i), record)
			}
			switch isDue := rapid.IntRange(0, 7).Draw(rt, "step") == 0; {
			case isDue && writeSnapshot == nil:
				snapshot := live.TakeSnapshot()
				writeSnapshot = func() error { defer live.MarkSaved(); return snapshot.Write(entry.Head) }
			case isDue:
				testutil.Must(0, writeSnapshot())
				writeSnapshot = nil
			}
		}
		restarted := testutil.Must(projections.Open(store))
		for _, entry := range log[restarted.Head().Seq:] {
			testutil.Must(0, restarted.ApplyEntry(entry))
		}
		want := dumpState(rebuilt, log)
		checkDumpsEqual(rt, "live", dumpState(live, log), want)
		checkDumpsEqual(rt, "restarted", dumpState(restarted, log), want)
		testutil.Must(0, errors.Join(rebuilt.Err(), live.Err(), restarted.Err()))
	})
}

func TestUnknownEventKindFailsApplyAndSave(t *testing.T) {
	s := testutil.Must(projections.Open(projections.MemoryStore{}))
	record := &events.Record{Events: []events.Event{{Kind: "invented_later"}}}
	if err := s.ApplyEntry(&logentry.Entry{Head: logentry.Head{Seq: 1}, Frames: []logentry.Frame{{Data: codec.Encode(record)}}}); err == nil {
		t.Error("ApplyEntry succeeded, want an error")
	}
	if err := s.Save(logentry.Head{Seq: 1}); err == nil {
		t.Error("Save succeeded after a failed ApplyEntry, want an error")
	}
}

type failingStore struct {
	projections.MemoryStore
	err error
}

func (f *failingStore) Get(key string) ([]byte, error) {
	if f.err != nil {
		return nil, f.err
	}
	return f.MemoryStore.Get(key)
}

func TestStoreReadErrorSetsErr(t *testing.T) {
	store := &failingStore{MemoryStore: projections.MemoryStore{}}
	s := testutil.Must(projections.Open(store))
	store.err = errors.New("injected read error")
	if s.FindOpByKey(events.Hash{1}); !errors.Is(s.Err(), store.err) {
		t.Errorf("Err() = %v, want the injected read error", s.Err())
	}
}
