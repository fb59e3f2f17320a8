package policy

import (
	"slices"
	"testing"

	"writ/bus/transport"
	"writ/events"
	"writ/services/decide/policytest"
	"writ/simulation/testutil"
)

func TestOperationIsAbandonedOnlyAfterLastPoll(t *testing.T) {
	f := newCoreFixture(t)
	call, _, err := (&policytest.Partition{Decider: f.decider}).PrepareCall(testAgent, "refund", "", []byte(`{}`), "")
	testutil.RequireNoError(t, err)
	call.Protocol = events.ProtocolMCP
	const opID = "keyless"
	f.sendCommand(&events.Command{ID: opID, Principal: testAgent, Call: call})
	f.sendCall("refund", false) // A call with a key is never abandoned.
	assertAbandoned := func(stage string, expected ...string) {
		t.Helper()
		requestID := f.sendCommand(&events.Command{Principal: testUser, Query: &events.Query{Topic: events.TopicApprovals}})
		f.flushBatches()
		if got := f.responsesByID[requestID].QueryResult.AbandonedOpIDs; !slices.Equal(got, expected) {
			t.Errorf("%s: got %q, expected %q", stage, got, expected)
		}
	}
	assertAbandoned("before the first poll")
	for range 2 {
		f.sendCommand(&events.Command{ID: opID, Principal: testAgent, Wait: true, Fetch: &events.Fetch{OpID: opID, Peek: true, LastSeenRef: f.state.FindOp(opID).LastRef}})
		assertAbandoned("during a poll")
		f.runTicks(transport.LongPollTimeout+abandonmentDelay/2, true)
		assertAbandoned("between polls")
		f.runTicks(abandonmentDelay, true)
		assertAbandoned("after the last poll", opID)
	}
	if len(f.pollEndTimesByOpID) > 0 {
		t.Errorf("got the poll end times %v, expected none", f.pollEndTimesByOpID)
	}
}
