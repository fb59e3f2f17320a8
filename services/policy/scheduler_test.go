package policy

import (
	"testing"
	"time"

	"writ/events"
)

func TestTickRemovesWorkerAfterHeartbeatTimeout(t *testing.T) {
	for _, test := range []struct {
		name            string
		suspension      time.Duration
		duration        time.Duration
		sendsHeartbeats bool
		wantWorker      bool
	}{
		{"heartbeats continue", 0, 2 * heartbeatTimeout, true, true},
		{"no heartbeat within the timeout", 0, heartbeatTimeout, false, true},
		{"no heartbeat beyond the timeout", 0, heartbeatTimeout + 2*TickInterval, false, false},
		{"leader was suspended", 10 * heartbeatTimeout, 2 * TickInterval, false, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newCoreFixture(t)
			f.runTicks(TickInterval, true)
			f.now = f.now.Add(test.suspension)
			f.runTicks(test.duration, test.sendsHeartbeats)
			if got := f.state.Meta().FindWorker(testWorkerID) != nil; got != test.wantWorker {
				t.Errorf("worker is present = %v, want %v", got, test.wantWorker)
			}
		})
	}
}

func TestTickAdvancesOperationAtItsDueTime(t *testing.T) {
	f := newCoreFixture(t)
	opID, _ := f.sendCall("refund", false)
	f.runTicks(f.state.FindOp(opID).DueAt.Sub(f.now)-TickInterval, true)
	f.assertOpState(opID, events.AwaitingApproval)
	f.runTicks(TickInterval, true)
	f.assertOpState(opID, events.NotStarted)
}

func TestRevocationAdvancesOperationsOfGrant(t *testing.T) {
	f := newCoreFixture(t)
	opID, _ := f.sendCall("refund", false)
	f.sendCommand(&events.Command{Principal: testAgent, Action: &events.Action{Verb: events.Revoke}})
	f.assertOpState(opID, events.NotStarted)
}

func TestTakeBatchStartsQueuedOperationsInArrivalOrder(t *testing.T) {
	f := newCoreFixture(t)
	startedOpID, _ := f.sendCall("pay", false)
	var firstQueuedOpID string
	for !f.state.HasQueuedOps() { // fill the upstream's concurrency limit
		firstQueuedOpID, _ = f.sendCall("pay", false)
	}
	secondQueuedOpID, _ := f.sendCall("pay", false)
	f.reportSuccess(startedOpID)
	f.flushBatches()
	f.assertOpState(firstQueuedOpID, events.Started)
	f.assertOpState(secondQueuedOpID, events.Pending)
}

func TestComputeTickDelay(t *testing.T) {
	f := newCoreFixture(t)
	opID, _ := f.sendCall("refund", false)
	f.runTicks(TickInterval, true)
	dueAt := f.state.FindOp(opID).DueAt
	for now, want := range map[events.Time]time.Duration{f.now: idleTickInterval, dueAt.Add(-idleTickInterval): TickInterval} {
		if got := f.ComputeTickDelay(now); got != want {
			t.Errorf("ComputeTickDelay() = %s at %s before the deadline, want %s", got, dueAt.Sub(now), want)
		}
	}
	f.sendCall("pay", true)
	if got := f.ComputeTickDelay(f.now); got != TickInterval {
		t.Errorf("ComputeTickDelay() = %s with an open long poll, want %s", got, TickInterval)
	}
}

func TestSyncClock(t *testing.T) {
	for _, test := range []struct {
		name      string
		now, want events.Time
	}{
		{"clock ahead of the log", testStartTime + 1, testStartTime + 1},
		{"lag within the tolerance", testStartTime.Add(-ClockTolerance), testStartTime},
		{"lag beyond the tolerance", testStartTime.Add(-time.Hour), testStartTime.Add(-time.Hour)},
		{"unset clock", earliestValidTime - 1, testStartTime},
	} {
		if got := newCoreFixture(t).syncClock(test.now); got != test.want {
			t.Errorf("%s: syncClock(%s) = %s, want %s", test.name, test.now, got, test.want)
		}
	}
}
