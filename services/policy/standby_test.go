package policy

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
)

func TestClassifyPing(t *testing.T) {
	const ownPartitionCount = 1
	for _, test := range []struct {
		name, body string
		err        error
		want       leaderStatus
	}{
		{"no subscriber", "", nats.ErrNoResponders, leaderAbsent},
		{"timeout", "", context.DeadlineExceeded, leaderUnresponsive},
		{"one more partition", "2", nil, leaderAlive},
		{"two more partitions", "3", nil, leaderOverloaded},
		{"no partition count", "", nil, leaderAlive},
	} {
		if got := classifyPing(&nats.Msg{Data: []byte(test.body)}, test.err, ownPartitionCount); got != test.want {
			t.Errorf("%s: classifyPing() = %d, want %d", test.name, got, test.want)
		}
	}
}

func TestWaitForTakeover(t *testing.T) {
	const contextTimeout = time.Hour
	for _, test := range []struct {
		name string
		// statuses are the results of the pings, repeated cyclically.
		statuses               []leaderStatus
		minElapsed, maxElapsed time.Duration
	}{
		{"absent", []leaderStatus{leaderAbsent}, 0, 0},
		{"alive and then absent", []leaderStatus{leaderAlive, leaderAbsent}, pingInterval, 2 * pingInterval},
		{"unresponsive", []leaderStatus{leaderUnresponsive}, leaderTimeout, leaderTimeout + 2*pingInterval},
		{"overloaded", []leaderStatus{leaderOverloaded}, 0, contextTimeout / 2},
		{"alive", []leaderStatus{leaderAlive}, contextTimeout, contextTimeout},
		{"every second ping lost", []leaderStatus{leaderAlive, leaderUnresponsive}, contextTimeout, contextTimeout},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), contextTimeout)
				defer cancel()
				start, pingCount := time.Now(), 0
				waitForTakeover(ctx, func(context.Context) leaderStatus {
					pingCount++
					return test.statuses[(pingCount-1)%len(test.statuses)]
				})
				if elapsed := time.Since(start); elapsed < test.minElapsed || elapsed > test.maxElapsed {
					t.Errorf("waitForTakeover returned after %s, want between %s and %s", elapsed, test.minElapsed, test.maxElapsed)
				}
			})
		})
	}
}
