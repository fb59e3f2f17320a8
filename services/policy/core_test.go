package policy

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/events/sealing"
	"writ/projections"
	"writ/services/config"
	"writ/services/decide/policytest"
	"writ/simulation/testutil"
)

const (
	testStartTime = events.Time(1_800_000_000_000_000)
	testWorkerID  = "worker"
	// The policy allows the tool pay, requires approval for refund, and denies erase.
	testConfig = `upstreams:
  shop: {url: http://shop.invalid}
limits: {refusals_per_second: 1}
rules:
  - {name: payments, tools: [pay], then: allow}
  - {name: refunds, tools: [refund], then: approve}
  - {name: erasures, tools: [erase], then: deny}
`
)

var (
	testAgent = &events.Principal{Tenant: events.DefaultTenant, Subject: "dana", Actor: "clerk", GrantID: "agent-grant"}
	testUser  = &events.Principal{Tenant: events.DefaultTenant, Subject: "dana", IsUser: true, GrantID: "user-grant"}
)

// coreFixture drives a Core as the service does, with a fake clock and an in-memory log.
type coreFixture struct {
	*Core
	t       *testing.T
	now     events.Time
	entries [][]*events.Record
	// responsesByID holds the responses that flushBatches has released.
	responsesByID map[uint64]*events.Response
	lastRequestID uint64
}

// newCoreFixture returns a fixture with testConfig applied, one worker, and no pending batch.
func newCoreFixture(t *testing.T) *coreFixture {
	t.Helper()
	file, err := config.Parse("writ.yaml", []byte(testConfig))
	testutil.RequireNoError(t, err)
	tools := policytest.Tools{"shop": {jsontext.Value(`{"name":"pay"}`), jsontext.Value(`{"name":"refund"}`), jsontext.Value(`{"name":"erase"}`)}}
	source, err := tools.BuildCatalogSource(file)
	testutil.RequireNoError(t, err)
	state, err := projections.Open(projections.MemoryStore{})
	testutil.RequireNoError(t, err)

	f := &coreFixture{t: t, now: testStartTime, responsesByID: map[uint64]*events.Response{}}
	f.Core = NewCore(state, 0, sealing.NewMemoryVault(1), func(ref events.Ref) (*events.Record, error) {
		return f.entries[ref.Seq()-1][ref.Index()], nil
	})
	f.OnError = func(err error) { t.Errorf("a command failed: %v", err) }
	f.sendSystem(events.System{Format: events.Format2})
	f.sendSystem(events.System{Configure: &events.Configure{Policy: source.Policy}, ToolListings: []events.ToolListing{source.Upstreams["shop"].ToolListing}})
	f.sendHeartbeat()
	f.flushBatches()
	return f
}

// sendCommand handles cmd, and returns the request ID under which its response arrives.
func (f *coreFixture) sendCommand(cmd *events.Command) uint64 {
	f.lastRequestID++
	if cmd.ID == "" {
		cmd.ID = fmt.Sprintf("c%06d", f.lastRequestID)
	}
	f.HandleCommand(f.now, cmd, Address{Inbox: "inbox", RequestID: f.lastRequestID})
	return f.lastRequestID
}

func (f *coreFixture) sendSystem(system events.System) {
	f.HandleCommand(f.now, &events.Command{System: &system}, Address{})
}

func (f *coreFixture) sendHeartbeat() {
	f.sendSystem(events.System{Worker: &events.Worker{ID: testWorkerID, Upstreams: []string{"shop"}}})
}

// sendCall sends a call of tool with a new key, and returns its operation ID and its request ID.
func (f *coreFixture) sendCall(tool string, wait bool) (opID string, requestID uint64) {
	f.t.Helper()
	partition := policytest.Partition{Decider: f.decider}
	call, _, err := partition.PrepareCall(testAgent, tool, "", fmt.Appendf(nil, `{"n":%d}`, f.lastRequestID), fmt.Sprint("key-", f.lastRequestID))
	testutil.RequireNoError(f.t, err)
	cmd := &events.Command{Principal: testAgent, Call: call, Wait: wait}
	requestID = f.sendCommand(cmd)
	return cmd.ID, requestID
}

func (f *coreFixture) sendCalls(tool string, count int) (opIDs []string) {
	for range count {
		opID, _ := f.sendCall(tool, false)
		opIDs = append(opIDs, opID)
	}
	return opIDs
}

// reportSuccess reports that the work of the operation opID succeeded.
func (f *coreFixture) reportSuccess(opID string) {
	f.t.Helper()
	op := f.state.FindOp(opID)
	result, err := f.decider.Vault.Seal(op.Tenant, op.Subject, opID, []byte(`{"content":[]}`))
	testutil.RequireNoError(f.t, err)
	f.sendCommand(&events.Command{ID: opID, Report: &events.Report{OpID: opID, WorkID: op.Work.ID, Outcome: events.Succeeded, Result: result}})
}

// flushBatches appends every pending batch, releases its responses and writes its snapshot. It returns the batches.
func (f *coreFixture) flushBatches() (batches []*Batch) {
	f.t.Helper()
	for batch := f.TakeBatch(f.now); batch != nil; batch = f.TakeBatch(f.now) {
		batches = append(batches, batch)
		if len(batch.Frames) > 0 {
			f.entries = append(f.entries, batch.records)
		}
		for _, reply := range batch.Replies {
			response, err := codec.Decode[events.Response](reply.Body)
			testutil.RequireNoError(f.t, err)
			f.responsesByID[reply.Address.RequestID] = response
		}
		if batch.Snapshot != nil {
			testutil.RequireNoError(f.t, batch.Snapshot.Write(logentry.Head{Seq: uint64(len(f.entries))}))
			f.MarkSaved()
		}
	}
	return batches
}

// runTicks advances the fake clock by duration, in steps of TickInterval.
func (f *coreFixture) runTicks(duration time.Duration, sendsHeartbeats bool) {
	for end := f.now.Add(duration); f.now < end; {
		f.now = f.now.Add(TickInterval)
		if sendsHeartbeats {
			f.sendHeartbeat()
		}
		f.Tick(f.now)
	}
	f.flushBatches()
}

func (f *coreFixture) assertOpState(opID string, want events.State) {
	f.t.Helper()
	if op := f.state.FindOp(opID); op.State != want {
		f.t.Errorf("operation %s has state %s (%s), want %s", opID, op.State, op.Reason, want)
	}
}

func TestCoreSplitsRecordsIntoBatches(t *testing.T) {
	for _, test := range []struct {
		recordCount     int
		wantFull        bool
		wantFrameCounts []int
	}{
		{0, false, nil},
		{1, false, []int{1}},
		{maxBatchRecords - 1, false, []int{maxBatchRecords - 1}},
		{maxBatchRecords, true, []int{maxBatchRecords}},
		{maxBatchRecords + 1, true, []int{maxBatchRecords, 1}},
	} {
		f := newCoreFixture(t)
		for i := range test.recordCount {
			f.sendSystem(events.System{AssignTenant: fmt.Sprint("tenant-", i)})
		}
		isFull := f.HasFullBatch()
		var frameCounts []int
		for i, batch := range f.flushBatches() {
			frameCounts = append(frameCounts, len(batch.Frames))
			if wantSeq := uint64(i + 2); batch.seq != wantSeq {
				t.Errorf("%d records: batch %d has sequence %d, want %d", test.recordCount, i, batch.seq, wantSeq)
			}
		}
		if isFull != test.wantFull || !slices.Equal(frameCounts, test.wantFrameCounts) {
			t.Errorf("%d records: got full = %v and frame counts %v, want %v and %v", test.recordCount, isFull, frameCounts, test.wantFull, test.wantFrameCounts)
		}
	}
}

func TestCoreQueuesResponseAfterAllEarlierRecords(t *testing.T) {
	f := newCoreFixture(t)
	for i := range maxBatchRecords + 1 {
		f.sendSystem(events.System{AssignTenant: fmt.Sprint("tenant-", i)})
	}
	f.sendCommand(&events.Command{Query: &events.Query{Topic: events.TopicCatalogSource}})
	batches := f.flushBatches()
	if len(batches) != 2 || len(batches[0].Replies) != 0 || len(batches[1].Replies) != 1 {
		t.Errorf("got %d batches with %d replies in the first, want the only reply in the second of two", len(batches), len(batches[0].Replies))
	}
}

func TestBatchReportsItsChanges(t *testing.T) {
	for _, test := range []struct {
		name                   string
		send                   func(*coreFixture)
		wantFrameCount         int
		wantCatalog, wantInbox bool
	}{
		{"query", func(f *coreFixture) {
			f.sendCommand(&events.Command{Query: &events.Query{Topic: events.TopicCatalogSource}})
		}, 0, false, false},
		{"allowed call", func(f *coreFixture) { f.sendCall("pay", false) }, 1, false, false},
		{"call that awaits approval", func(f *coreFixture) { f.sendCall("refund", false) }, 1, false, true},
		{"changed tool listing", func(f *coreFixture) {
			listing := f.state.CatalogSource().Upstreams["shop"].ToolListing
			listing.Tools = listing.Tools[:1]
			f.sendSystem(events.System{ToolListings: []events.ToolListing{listing}})
		}, 1, true, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newCoreFixture(t)
			test.send(f)
			batch := f.TakeBatch(f.now)
			if len(batch.Frames) != test.wantFrameCount || batch.CatalogChanged != test.wantCatalog || batch.InboxChanged != test.wantInbox {
				t.Errorf("got %d frames, CatalogChanged = %v, InboxChanged = %v; want %d, %v, %v",
					len(batch.Frames), batch.CatalogChanged, batch.InboxChanged, test.wantFrameCount, test.wantCatalog, test.wantInbox)
			}
		})
	}
}

func TestComputeAppendDelay(t *testing.T) {
	for _, test := range []struct {
		name string
		// The calls of appendedCounts are appended in one entry each. pendingCount calls are then left in the open batch.
		appendedCounts []int
		pendingCount   int
		want           time.Duration
	}{
		{"below the threshold", []int{batchDelayThreshold - 2}, 1, 0},
		{"at the threshold", []int{batchDelayThreshold - 1}, 1, batchDelayThreshold * appendDelayPerCall},
		{"capped at the maximum", []int{60}, 1, maxAppendDelay},
		{"no pending batch", []int{batchDelayThreshold}, 0, 0},
		{"pending batch has a quarter of the calls", []int{15}, 5, 0},
		{"previous entry has one record", []int{batchDelayThreshold, 1}, 1, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newCoreFixture(t)
			for _, count := range test.appendedCounts {
				f.sendCalls("pay", count)
				f.flushBatches()
			}
			f.sendCalls("pay", test.pendingCount)
			if got := f.ComputeAppendDelay(); got != test.want {
				t.Errorf("ComputeAppendDelay() = %s with %d assigned operations, want %s", got, f.state.CountAssignedOps(), test.want)
			}
		})
	}
}

func TestTakeBatchSnapshotsOncePerSaveInterval(t *testing.T) {
	f := newCoreFixture(t)
	for i, step := range []struct {
		elapsed                  time.Duration
		marksSaved, wantSnapshot bool
	}{
		{saveInterval / 2, false, false},
		{saveInterval / 2, false, true},
		{saveInterval, false, false}, // the previous snapshot is still being written
		{0, true, true},
	} {
		if f.now = f.now.Add(step.elapsed); step.marksSaved {
			f.MarkSaved()
		}
		f.sendSystem(events.System{AssignTenant: fmt.Sprint("tenant-", i)})
		if got := f.TakeBatch(f.now).Snapshot != nil; got != step.wantSnapshot {
			t.Errorf("step %d: batch has a snapshot = %v, want %v", i, got, step.wantSnapshot)
		}
	}
}

func TestCoreDoesNotRecordRefusalsAboveRateLimit(t *testing.T) {
	f := newCoreFixture(t)
	f.sendCalls("erase", burstSeconds)
	for _, step := range []struct {
		elapsed      time.Duration
		wantRecorded bool
	}{{0, false}, {time.Second, true}, {0, false}} {
		f.now = f.now.Add(step.elapsed)
		opID, requestID := f.sendCall("erase", false)
		f.flushBatches()
		refusal := f.responsesByID[requestID].Refusal
		isRecorded, isOverloaded := f.state.FindOp(opID) != nil, refusal != nil && refusal.Code == events.Overloaded
		if isRecorded != step.wantRecorded || isOverloaded == step.wantRecorded {
			t.Errorf("%+v: got recorded = %v and refusal %v, want overloaded exactly when not recorded", step, isRecorded, refusal)
		}
	}
}

func TestCoreRefusesOversizedRecord(t *testing.T) {
	f := newCoreFixture(t)
	requestID := f.sendCommand(&events.Command{System: &events.System{LeaderID: strings.Repeat("x", maxRecordBytes)}})
	f.flushBatches()
	if refusal := f.responsesByID[requestID].Refusal; refusal == nil || refusal.Code != events.InvalidRequest || len(f.entries) != 1 {
		t.Errorf("got refusal %v and %d entries, want invalid_request and no new entry", refusal, len(f.entries))
	}
}

// failingStore is a projections.Store whose Get returns err, once that is set.
type failingStore struct {
	projections.MemoryStore
	err error
}

func (s *failingStore) Get(string) ([]byte, error) { return nil, s.err }

func TestCoreReturnsNoBatchAfterStoreError(t *testing.T) {
	store := &failingStore{MemoryStore: projections.MemoryStore{}}
	state, err := projections.Open(store)
	testutil.RequireNoError(t, err)
	core := NewCore(state, 0, sealing.NewMemoryVault(1), nil)
	core.HandleCommand(testStartTime, &events.Command{System: &events.System{LeaderID: "leader"}}, Address{})
	store.err = errors.New("injected read error")
	core.HandleCommand(testStartTime, &events.Command{System: &events.System{AssignTenant: "acme"}}, Address{})
	if batch := core.TakeBatch(testStartTime); batch != nil || !errors.Is(core.Err(), store.err) {
		t.Errorf("got batch %v and Err() = %v, want no batch and the injected error", batch, core.Err())
	}
}
