package audit

import (
	"context"
	"errors"
	"testing"
	"time"

	"writ/events"
	"writ/simulation/testutil"
)

const day = 24 * time.Hour

type fixedRetention struct {
	*fixture
	retention time.Duration
}

func (r fixedRetention) GetRetention(context.Context) (time.Duration, error) { return r.retention, nil }

func (r fixedRetention) ListLiveOperations(context.Context) ([]*events.Op, error) {
	return r.decider.State.ListLiveOps((*events.Op).IsLive), nil
}

func (f *fixture) isErased(opID string) bool {
	_, err := f.vault.Open(f.recordsByRef[f.decider.State.FindOp(opID).CallRef].Command.Call.Args)
	return errors.Is(err, events.ErrErased)
}

func TestRetentionSweep(t *testing.T) {
	f := newFixture(t)
	finishedOpID, openOpID := f.reportSuccess(f.callRefund(newAgent("acme", "dana"), "a", 5), emptyResult), f.callRefund(newAgent("acme", "bob"), "b", 5)
	startTime := events.Now()
	runSweep := func(step string, retention, elapsed time.Duration, isClockSteady, expectErased bool) {
		t.Helper()
		f.service.opts.Retention, f.clock = fixedRetention{f, retention}, startTime.Add(elapsed)
		f.executeCommand(&events.Command{System: &events.System{LeaderID: step}})
		testutil.Must(0, f.service.sweepExpired(t.Context(), f.clock, isClockSteady))
		if f.isErased(finishedOpID) != expectErased || f.isErased(openOpID) {
			t.Fatalf("%s: got erased = %t for the finished operation and %t for the open one, want %t and false", step, f.isErased(finishedOpID), f.isErased(openOpID), expectErased)
		}
	}
	runSweep("before the retention ends", 90*day, 90*day-time.Minute, true, false)
	runSweep("a start with the clock far ahead", 90*day, 400*day, false, false)
	runSweep("second start with the clock ahead", 90*day, 400*day+time.Hour, false, false)
	runSweep("clock corrected", 90*day, 100*day, false, false)
	runSweep("an unknown retention", 0, 100*day+time.Hour, true, false)
	runSweep("a longer retention", 2555*day, 100*day+2*time.Hour, true, false)
	runSweep("a start one day later", 90*day, 101*day+time.Hour, false, true)

	f.reportSuccess(openOpID, emptyResult)
	if testutil.Must(0, f.service.sweepExpired(t.Context(), f.clock, true)); !f.isErased(openOpID) {
		t.Error("payloads are readable after the operation ended, want erased")
	}
}

func TestClockMonitorRequiresConfirmationPeriodAfterJump(t *testing.T) {
	var monitor clockMonitor
	startTime := events.Now()
	for _, reading := range []struct {
		wall, uptime time.Duration
		expected     bool
	}{{0, 0, false}, {day, day, true}, {300 * day, day + time.Hour, false}, {301 * day, 2*day + time.Hour, true}} {
		if steady := monitor.isSteady(startTime.Add(reading.wall), reading.uptime); steady != reading.expected {
			t.Errorf("%+v: got %t", reading, steady)
		}
	}
}
