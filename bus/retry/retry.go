// Package retry provides exponential backoff. [Policy.Do] retries one operation.
// [Backoff] supplies the delays for a loop that has its own control flow, such
// as a reconnection loop.
package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Policy describes a sequence of delays that starts at InitialDelay and doubles
// up to MaxDelay. Both must be positive. The number of attempts and the elapsed
// time are unlimited: bound them with a context.
type Policy struct {
	InitialDelay time.Duration
	MaxDelay     time.Duration
	// Jitter, from 0 to 1, randomizes each delay d within d ± Jitter*d. It is applied after MaxDelay.
	Jitter float64
}

// Do calls attempt until it returns nil or an error for which isTransient is
// false, and returns that result unchanged. It makes the first attempt even if
// ctx is done, and does not allocate if that attempt succeeds. If ctx is done
// before a retry, the returned error wraps both ctx.Err() and the last attempt's error.
func (p Policy) Do(ctx context.Context, isTransient func(error) bool, attempt func() error) error {
	err := attempt()
	if err == nil || !isTransient(err) {
		return err
	}
	// backoff.Retry allocates, so it starts only now. Its first call replays err.
	delays, isReplay := p.NewBackoff(), true
	_, stopErr := backoff.Retry(ctx, func() (struct{}, error) {
		if isReplay {
			isReplay = false
		} else if err = attempt(); err == nil || !isTransient(err) {
			return struct{}{}, nil
		}
		return struct{}{}, errTransient
	}, backoff.WithBackOff(&delays.exponential), backoff.WithMaxElapsedTime(0))
	if stopErr != nil {
		return fmt.Errorf("%w (last attempt: %w)", ctx.Err(), err)
	}
	return err
}

// errTransient requests another attempt from backoff.Retry, which never sees the caller's errors.
var errTransient = errors.New("transient error")

// Backoff is a position in a Policy's sequence of delays. It is a plain value
// that can be copied, and it is not safe for concurrent use.
type Backoff struct {
	exponential backoff.ExponentialBackOff
}

// NewBackoff returns a Backoff whose next delay is p.InitialDelay. It does not allocate.
func (p Policy) NewBackoff() Backoff {
	return Backoff{backoff.ExponentialBackOff{
		InitialInterval: p.InitialDelay, MaxInterval: p.MaxDelay, RandomizationFactor: p.Jitter, Multiplier: 2,
	}}
}

// NextDelay returns the delay before the next attempt and advances the sequence.
func (b *Backoff) NextDelay() time.Duration { return b.exponential.NextBackOff() }

// Reset restarts the sequence at the policy's InitialDelay.
func (b *Backoff) Reset() { b.exponential.Reset() }
