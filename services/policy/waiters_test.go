package policy

import (
	"testing"

	"writ/bus/transport"
	"writ/events"
)

// assertResponseState flushes the pending batches, and checks the operation state in the response to requestID.
// An empty want means that there must be no response.
func (f *coreFixture) assertResponseState(requestID uint64, want events.State) {
	f.t.Helper()
	f.flushBatches()
	var got events.State
	if response := f.responsesByID[requestID]; response != nil {
		got = response.Op.State
	}
	if got != want {
		f.t.Errorf("the response to request %d has state %q, want %q", requestID, got, want)
	}
}

func TestCallResponseIsDelayedOnlyForRunningLongPoll(t *testing.T) {
	for _, test := range []struct {
		name, tool string
		wait       bool
		want       events.State
	}{
		{"started without wait", "pay", false, events.Started},
		{"started with wait", "pay", true, ""},
		{"awaiting approval with wait", "refund", true, events.AwaitingApproval},
		{"denied with wait", "erase", true, events.NotStarted},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newCoreFixture(t)
			_, requestID := f.sendCall(test.tool, test.wait)
			f.assertResponseState(requestID, test.want)
		})
	}
}

func TestOutcomeReleasesWaiterWithResult(t *testing.T) {
	f := newCoreFixture(t)
	opID, requestID := f.sendCall("pay", true)
	f.reportSuccess(opID)
	f.assertResponseState(requestID, events.Committed)
	if response := f.responsesByID[requestID]; response.Result.IsZero() || response.Replayed || len(f.waitersByOpID) != 0 {
		t.Errorf("got response %+v and %d waiters, want a result that is not replayed and no waiter", response, len(f.waitersByOpID))
	}
}

func TestWaiterExpiresAtLongPollTimeout(t *testing.T) {
	f := newCoreFixture(t)
	_, requestID := f.sendCall("pay", true)
	f.runTicks(transport.LongPollTimeout-TickInterval, true)
	f.assertResponseState(requestID, "")
	f.runTicks(TickInterval, true)
	f.assertResponseState(requestID, events.Started)
}

func TestPeekWaitsForOperationChange(t *testing.T) {
	f := newCoreFixture(t)
	opID, _ := f.sendCall("refund", false)
	sendPeek := func(lastSeenRef events.Ref) uint64 {
		return f.sendCommand(&events.Command{Principal: testAgent, Wait: true, Fetch: &events.Fetch{OpID: opID, Peek: true, LastSeenRef: lastSeenRef}})
	}
	staleRequestID, currentRequestID := sendPeek(0), sendPeek(f.state.FindOp(opID).LastRef)
	f.assertResponseState(staleRequestID, events.AwaitingApproval)
	f.assertResponseState(currentRequestID, "")
	f.sendCommand(&events.Command{Principal: testUser, Action: &events.Action{Verb: events.Deny, Target: opID}})
	f.assertResponseState(currentRequestID, events.NotStarted)
}
