package projections_test

import (
	"errors"
	"slices"
	"testing"

	"writ/events"
	"writ/events/logentry"
	"writ/projections"
	"writ/simulation/testutil"
)

var (
	keyHash, fingerprint, onceKey, objectHash = events.Hash{1}, events.Hash{2}, events.Hash{3}, events.Hash{4}

	agent = &events.Principal{Tenant: "acme", Subject: "dana", Actor: "clerk", GrantID: "child"}
	claim = &events.Claim{OnceKey: onceKey, Object: objectHash, Cost: []events.Amount{{Budget: "usd", Value: "1.25"}}}

	acceptedEvent = events.Event{Kind: events.CallAccepted, OpID: "op", Upstream: "shop", IsEffect: true}.WithBindsKey(true)
	queuedEvent   = events.Event{Kind: events.OpQueued, OpID: "op", Queue: "shop"}
	approvalEvent = events.Event{Kind: events.ApprovalRequested, OpID: "op", Approval: &events.Approval{Expires: 99}}
	startedEvent  = events.Event{Kind: events.OpStarted, OpID: "op", Claim: claim, Work: &events.Work{Job: events.JobCall, WorkerID: "worker"}}
	inDoubtEvent  = events.Event{Kind: events.OpMarkedInDoubt, OpID: "op"}
)

func newSettledEvent(state events.State) events.Event {
	return events.Event{Kind: events.OpSettled, OpID: "op", State: state}
}

// stateFixture applies one record per entry to a state on a MemoryStore.
type stateFixture struct {
	*projections.State
	t     *testing.T
	store projections.MemoryStore
	head  logentry.Head
}

func newStateFixture(t *testing.T) *stateFixture {
	store := projections.MemoryStore{}
	return &stateFixture{State: testutil.Must(projections.Open(store)), t: t, store: store}
}

func (f *stateFixture) applyEvent(cmd events.Command, event events.Event) {
	f.t.Helper()
	f.head.Seq++
	if err := f.ApplyRecords(f.head.Seq, []*events.Record{{Time: events.Time(f.head.Seq), Command: cmd, Events: []events.Event{event}}}); err != nil {
		f.t.Fatal(err)
	}
}

// issueGrant issues a grant of agent's tenant.
func (f *stateFixture) issueGrant(id, parentID, subject string) {
	f.applyEvent(events.Command{}, events.Event{Kind: events.GrantIssued, Grant: &events.Grant{ID: id, ParentID: parentID, Tenant: agent.Tenant, Subject: subject}})
}

// saveAndReopen replaces the state with one that is loaded from the store.
func (f *stateFixture) saveAndReopen() {
	testutil.Must(0, f.Save(f.head))
	f.State = testutil.Must(projections.Open(f.store))
}

// opSummary is the effect of one operation on the indexes and on its root grant.
type opSummary struct {
	isLive, isQueued, bindsKey, holdsOnceKey, holdsObject, isLastCommitted bool
	runningCount, assignedCount                                            int
	callCount                                                              int64
	spent                                                                  string
}

func (f *stateFixture) summarizeOp() opSummary {
	root := f.FindGrant("root")
	summary := opSummary{
		isLive: len(f.ListLiveOps((*events.Op).IsLive)) == 1, isQueued: f.HasQueuedOps(), bindsKey: f.FindOpByKey(keyHash) != nil,
		holdsOnceKey: f.FindOnceHolder(onceKey) != nil, holdsObject: len(f.FindObject(objectHash).HolderOpIDs) == 1,
		isLastCommitted: f.FindLastCommitted(fingerprint) != nil, assignedCount: f.CountAssignedOps(), callCount: root.CallCount,
	}
	summary.runningCount, _ = f.CountRunningOps(agent.Tenant, agent.Subject)
	if len(root.Spent) > 0 {
		summary.spent = root.Spent[0].Value
	}
	return summary
}

func TestApplyUpdatesIndexesAndClaims(t *testing.T) {
	committed := opSummary{bindsKey: true, holdsOnceKey: true, isLastCommitted: true, callCount: 1, spent: "1.25"}
	for _, test := range []struct {
		name string
		// events follow acceptedEvent.
		events []events.Event
		want   opSummary
	}{
		{"accepted", nil, opSummary{isLive: true, bindsKey: true, runningCount: 1}},
		{"queued", []events.Event{queuedEvent}, opSummary{isLive: true, isQueued: true, bindsKey: true, runningCount: 1}},
		{"refused", []events.Event{newSettledEvent(events.NotStarted)}, opSummary{}},
		{"refused after an approval request", []events.Event{approvalEvent, newSettledEvent(events.NotStarted)}, opSummary{bindsKey: true}},
		{"started from a queue", []events.Event{queuedEvent, startedEvent},
			opSummary{isLive: true, bindsKey: true, holdsOnceKey: true, holdsObject: true, runningCount: 1, assignedCount: 1, callCount: 1, spent: "1.25"}},
		{"committed", []events.Event{startedEvent, newSettledEvent(events.Committed)}, committed},
		{"failed", []events.Event{startedEvent, newSettledEvent(events.Failed)}, opSummary{bindsKey: true, callCount: 1, spent: "0.00"}},
		{"failed in doubt", []events.Event{startedEvent, newSettledEvent(events.Failed), inDoubtEvent},
			opSummary{isLive: true, bindsKey: true, holdsOnceKey: true, callCount: 1, spent: "1.25"}},
		{"outcome unknown", []events.Event{startedEvent, newSettledEvent(events.OutcomeUnknown)},
			opSummary{isLive: true, bindsKey: true, holdsOnceKey: true, holdsObject: true, callCount: 1, spent: "1.25"}},
		{"resolved as not started", []events.Event{startedEvent, newSettledEvent(events.NotStarted)}, opSummary{bindsKey: true, spent: "0.00"}},
		{"resolution reversed by a late outcome", []events.Event{startedEvent, newSettledEvent(events.NotStarted), newSettledEvent(events.Committed)}, committed},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newStateFixture(t)
			f.issueGrant("root", "", agent.Subject)
			f.issueGrant(agent.GrantID, "root", agent.Subject)
			f.applyEvent(events.Command{Principal: agent, Call: &events.Call{Tool: "pay", KeyHash: keyHash, Fingerprint: fingerprint}}, acceptedEvent)
			for _, event := range test.events {
				f.applyEvent(events.Command{}, event)
			}
			if got := f.summarizeOp(); got != test.want {
				t.Errorf("before saving: got %+v, want %+v", got, test.want)
			}
			f.saveAndReopen()
			if got := f.summarizeOp(); got != test.want {
				t.Errorf("after reopening: got %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestGrantScansMergeSavedAndUnsavedRows(t *testing.T) {
	f := newStateFixture(t)
	f.issueGrant("b", "", "dana")
	f.issueGrant("d", "b", "dana")
	f.saveAndReopen()
	f.issueGrant("a", "", "lee")
	f.TakeSnapshot() // taken, and not yet written
	f.issueGrant("c", "d", "dana")
	f.applyEvent(events.Command{}, events.Event{Kind: events.GrantRevoked}.WithGrantID("d")) // a saved row that is also dirty
	for _, test := range []struct {
		name   string
		grants []*events.Grant
		want   []string
	}{
		{"all", slices.Collect(f.ScanGrants("")), []string{"a", "b", "c", "d"}},
		{"after an ID", slices.Collect(f.ScanGrants("b")), []string{"c", "d"}},
		{"by subject", slices.Collect(f.ScanGrantsBySubject("acme", "dana", "")), []string{"b", "c", "d"}},
		{"by a prefix of a subject", slices.Collect(f.ScanGrantsBySubject("acme", "dan", "")), nil},
		{"subtree", slices.Collect(f.ScanGrantSubtree("d", "")), []string{"c", "d"}},
		{"chain", f.ListGrantChain("c"), []string{"c", "d", "b"}},
	} {
		var got []string
		for _, grant := range test.grants {
			got = append(got, grant.ID)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got grants %v, want %v", test.name, got, test.want)
		}
	}
}

func TestApplyTracksDepartedWorkers(t *testing.T) {
	joined, left := events.Event{Kind: events.WorkerJoined}, events.Event{Kind: events.WorkerLeft}.WithWorkerID("worker")
	for _, test := range []struct {
		name   string
		events []events.Event
		// wantCounts are the numbers of active, absent and dead workers.
		wantCounts [3]int
	}{
		{"joined twice", []events.Event{joined, joined}, [3]int{1, 0, 0}},
		{"heartbeat timeout", []events.Event{joined, left}, [3]int{0, 1, 0}},
		{"rejoined", []events.Event{joined, left, joined}, [3]int{1, 0, 0}},
		{"absent and then dead", []events.Event{joined, left, left.WithWorkerDead()}, [3]int{0, 0, 1}},
		{"log restored", []events.Event{joined, {Kind: events.LogRestored}}, [3]int{0, 0, 0}},
	} {
		f := newStateFixture(t)
		for _, event := range test.events {
			f.applyEvent(events.Command{System: &events.System{Worker: &events.Worker{ID: "worker"}}}, event)
		}
		meta := f.Meta()
		if got := [3]int{len(meta.Workers), len(meta.AbsentWorkers), len(meta.DeadWorkerIDs)}; got != test.wantCounts {
			t.Errorf("%s: got active, absent and dead counts %v, want %v", test.name, got, test.wantCounts)
		}
	}
}

func TestOpenRejectsDifferentLayoutVersion(t *testing.T) {
	store := projections.MemoryStore{"@": []byte("\x81\xa1l\x01")} // a cursor with layout version 1
	if _, err := projections.Open(store); !errors.Is(err, projections.ErrLayoutMismatch) {
		t.Errorf("Open returned %v, want ErrLayoutMismatch", err)
	}
}

func TestAddDecimalsIsExact(t *testing.T) {
	for _, test := range []struct {
		x, y     string
		subtract bool
		want     string
	}{
		{"0.1", "0.2", false, "0.3"},
		{"9007199254740993", "0.000000001", false, "9007199254740993.000000001"},
		{"1", "1.25", true, "-0.25"},
	} {
		if got, err := projections.AddDecimals(test.x, test.y, test.subtract); err != nil || got.Text('f') != test.want {
			t.Errorf("AddDecimals(%s, %s, %v) = %v, %v; want %s", test.x, test.y, test.subtract, got, err, test.want)
		}
	}
}
