// Package testutil holds the helpers that tests and benchmarks share: waiting for a condition, finding and building
// programs, and measuring disk usage. It imports no other package of writ, so any package's tests can use it.
package testutil

import (
	"context"
	"testing"
	"time"
)

// WaitTimeout limits how long a test waits for an expected condition. Only a failing test waits that long.
const WaitTimeout = 90 * time.Second

const (
	minPollInterval = 2 * time.Millisecond
	maxPollInterval = 200 * time.Millisecond
)

// WaitUntil polls condition until it returns true. After WaitTimeout it fails the test, quoting description.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	// t.Context is already cancelled when cleanup functions run, and they may wait too.
	ctx, cancel := context.WithTimeout(context.Background(), WaitTimeout)
	defer cancel()
	if !PollUntil(ctx, condition) {
		t.Fatalf("timed out after %s waiting for %s", WaitTimeout, description)
	}
}

// PollUntil calls condition until it returns true or ctx is done, and returns its last result.
// The interval is a twentieth of the elapsed time, within limits, so callers can also use it to measure a delay.
func PollUntil(ctx context.Context, condition func() bool) bool {
	for start := time.Now(); !condition(); {
		if ctx.Err() != nil {
			return false
		}
		time.Sleep(min(max(time.Since(start)/20, minPollInterval), maxPollInterval))
	}
	return true
}

// NewTimeoutContext returns a context that expires after WaitTimeout, so that a call that hangs fails only its own test.
func NewTimeoutContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), WaitTimeout)
	t.Cleanup(cancel)
	return ctx
}
