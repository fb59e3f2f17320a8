package decide_test

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"writ/events"
	"writ/events/codec"
	"writ/projections"
	"writ/services/decide"
	"writ/simulation/testutil"
)

const allowAllConfig = "timeout: 1s\nrules: [{then: allow}]"

// buildRunCommand returns a call of pay with the argument n, as the only call of the turn opID.
func (p testPartition) buildRunCommand(opID string, n int, seenOpIDs []string) *events.Command {
	principal := &events.Principal{Tenant: events.DefaultTenant, Subject: "alice", Actor: "clerk", GrantID: "clerk"}
	call, _, err := p.PrepareCall(principal, "pay", "", fmt.Appendf(nil, `{"n":%d}`, n), opID)
	if err != nil {
		p.t.Fatal(err)
	}
	call.Run = decide.BuildRun(p.Vault, principal, "run", opID, seenOpIDs)
	return &events.Command{ID: opID, Principal: principal, Call: call}
}

// commitRunEffects commits effectCount effects in consecutive turns of one run, and returns their IDs.
func (p testPartition) commitRunEffects(effectCount int) (opIDs []string) {
	for n := range effectCount {
		opID := fmt.Sprintf("%026d", n)
		p.sendCommand(p.buildRunCommand(opID, n, opIDs))
		p.commitOperation(opID, `{"content":[]}`)
		opIDs = append(opIDs, opID)
	}
	return opIDs
}

func TestLongRunHasBoundedRecordsThatReplay(t *testing.T) {
	const effectCount = 1000
	p := openTestPartition(t, allowAllConfig)
	opIDs := p.commitRunEffects(effectCount)
	first, last := p.State.FindOp(opIDs[1]), p.State.FindOp(opIDs[effectCount-1])
	firstBytes, lastBytes := len(codec.Encode(testutil.Must(p.ReadRecord(first.CallRef)))), len(codec.Encode(testutil.Must(p.ReadRecord(last.CallRef))))
	if lastBytes > firstBytes+16 {
		t.Errorf("the last call's record has %d bytes, expected about the %d of the first", lastBytes, firstBytes)
	}
	if op := p.sendCommand(p.buildRunCommand("identical", effectCount-1, nil)).Op; op.ID != last.ID {
		t.Errorf("an identical call got operation %s, expected %s", op.ID, last.ID)
	}
	unseenOpIDs := p.sendCommand(p.buildRunCommand("reworded", -1, opIDs[:100])).Op.Details.Run.UnseenOpIDs
	if expected := opIDs[100 : 100+decide.MaxUnseenEffects]; !reflect.DeepEqual(unseenOpIDs, expected) {
		t.Errorf("a reworded call was blocked by %v, expected %v", unseenOpIDs, expected)
	}

	replayer := decide.Decider{State: testutil.Must(projections.Open(projections.MemoryStore{})), Vault: p.Vault, ReadRecord: p.ReadRecord}
	for i, record := range p.Records {
		if decision := testutil.Must(replayer.Decide(&record.Command, record.Time)); !reflect.DeepEqual(decision.Events, record.Events) {
			t.Fatalf("record %d replays as %+v, expected %+v", i, decision.Events, record.Events)
		}
		replayer.State.Apply(events.NewRef(uint64(i+1), 0), record)
	}
}

func TestRunEffectLimitRefusesCall(t *testing.T) {
	p := openTestPartition(t, allowAllConfig)
	turn := p.buildRunCommand("turn", 0, nil).Call.Run
	var op *events.Op
	for n := range decide.MaxRunEffects + 1 {
		command := p.buildRunCommand(fmt.Sprint("op", n), n, nil)
		command.Call.Run = turn
		if op = p.sendCommand(command).Op; n < decide.MaxRunEffects {
			p.commitOperation(op.ID, `{"content":[]}`)
		}
	}
	if op.State != events.NotStarted || op.Reason != events.InvalidRequest {
		t.Errorf("the call beyond MaxRunEffects is %s %s, expected not_started invalid_request", op.State, op.Reason)
	}
}

func TestDryRunPredictsQuotaRetryTime(t *testing.T) {
	p := openTestPartition(t, allowAllConfig+"\nquotas: [{name: hourly, max: 1, window: 1h}]")
	command := p.buildRunCommand("dry", 1, p.commitRunEffects(1))
	command.Call.DryRun = true
	if retryAt, expected := decide.FindQuotaRetryTime(p.sendCommand(command).PredictedOp), startTime.Add(time.Hour); retryAt != expected {
		t.Errorf("got the retry time %s, expected %s", retryAt, expected)
	}
}

func BenchmarkDecideCallInRun(b *testing.B) {
	for _, effectCount := range []int{10, 1000, 5000} {
		b.Run(fmt.Sprint(effectCount), func(b *testing.B) {
			p := openTestPartition(b, allowAllConfig)
			command := p.buildRunCommand("next", -1, p.commitRunEffects(effectCount))
			for b.Loop() {
				testutil.Must(p.Decide(command, p.Now))
			}
		})
	}
}
