package retry_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"writ/bus/retry"
)

var (
	errTransient = errors.New("transient error")
	errPermanent = errors.New("permanent error")
	policy       = retry.Policy{InitialDelay: time.Minute, MaxDelay: 5 * time.Minute}
)

func isTransient(err error) bool { return errors.Is(err, errTransient) }

func TestDoRetriesTransientErrors(t *testing.T) {
	for _, test := range []struct {
		name           string
		transientCount int
		finalErr       error
		timeout        time.Duration
		wantMinutes    []int // start time of each attempt
		wantErrs       []error
	}{
		{"immediate success", 0, nil, time.Hour, []int{0}, nil},
		{"immediate permanent error", 0, errPermanent, time.Hour, []int{0}, []error{errPermanent}},
		{"permanent error on retry", 2, errPermanent, time.Hour, []int{0, 1, 3}, []error{errPermanent}},
		{"capped delay and no elapsed time limit", 6, nil, time.Hour, []int{0, 1, 3, 7, 12, 17, 22}, nil},
		{"deadline during delay", 9, nil, 2 * time.Minute, []int{0, 1}, []error{context.DeadlineExceeded, errTransient}},
		{"expired context", 9, nil, 0, []int{0}, []error{context.DeadlineExceeded, errTransient}},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), test.timeout)
				defer cancel()
				start := time.Now()
				var gotMinutes []int
				err := policy.Do(ctx, isTransient, func() error {
					gotMinutes = append(gotMinutes, int(time.Since(start).Minutes()))
					if len(gotMinutes) <= test.transientCount {
						return errTransient
					}
					return test.finalErr
				})
				if !slices.Equal(gotMinutes, test.wantMinutes) {
					t.Errorf("attempts at minutes %v, want %v", gotMinutes, test.wantMinutes)
				}
				if test.wantErrs == nil && err != nil {
					t.Errorf("Do() = %v, want nil", err)
				}
				for _, want := range test.wantErrs {
					if !errors.Is(err, want) {
						t.Errorf("Do() = %v, want an error that wraps %v", err, want)
					}
				}
			})
		})
	}
}

func TestDoDoesNotAllocateOnSuccess(t *testing.T) {
	ctx := t.Context()
	got := testing.AllocsPerRun(10, func() {
		attemptCount := 0
		_ = policy.Do(ctx, isTransient, func() error { attemptCount++; return nil })
	})
	if got != 0 {
		t.Errorf("got %v allocations, want 0", got)
	}
}

func TestBackoffResetRestartsSequence(t *testing.T) {
	delays := policy.NewBackoff()
	got := []time.Duration{delays.NextDelay(), delays.NextDelay()}
	delays.Reset()
	got = append(got, delays.NextDelay())
	if want := []time.Duration{time.Minute, 2 * time.Minute, time.Minute}; !slices.Equal(got, want) {
		t.Errorf("delays = %v, want %v", got, want)
	}
}

func TestBackoffJitterStaysInRange(t *testing.T) {
	delays := retry.Policy{InitialDelay: 10 * time.Second, MaxDelay: 10 * time.Second, Jitter: 0.2}.NewBackoff()
	distinctDelays := map[time.Duration]bool{}
	for range 100 {
		got := delays.NextDelay()
		if got < 8*time.Second || got > 12*time.Second {
			t.Fatalf("NextDelay() = %v, want 8s to 12s", got)
		}
		distinctDelays[got] = true
	}
	if len(distinctDelays) < 2 {
		t.Errorf("got %d distinct delays, want at least 2", len(distinctDelays))
	}
}
