package executor

import (
	"context"
	"sync/atomic"
	"time"

	"writ/events"
	"writ/services/decide"
)

// extensionInterval is how often a job that is past its timeout reports that its result is still pending.
const extensionInterval = decide.ResultPendingTimeout / 6

// jobContext is a context with a timeout that does not expire while the job's result waits for memory or for the payload store.
type jobContext struct {
	context.Context
	cancel   context.CancelFunc
	timer    *time.Timer
	timedOut atomic.Bool
	// expiresAt is the time at which timer first fires.
	expiresAt time.Time
}

// Err implements context.Context.
func (c *jobContext) Err() error {
	err := c.Context.Err()
	if err != nil && c.timedOut.Load() {
		return context.DeadlineExceeded
	}
	return err
}

// startTimeout gives the job a new context with the tool's full timeout. The caller holds Executor.mu.
func (r *jobRun) startTimeout() {
	c := &jobContext{expiresAt: time.Now().Add(r.getTimeout())}
	c.Context, c.cancel = context.WithCancel(r.callsCtx)
	c.timer = time.AfterFunc(r.getTimeout(), func() { r.expireOrExtend(c) })
	r.ctx = c
}

// restartTimeout restarts the timeout, so that a wait inside the executor does not count against it.
func (r *jobRun) restartTimeout() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != context.Canceled { //nolint:errorlint // a context returns it unwrapped
		r.cancelJob()
		r.startTimeout()
	}
}

func (r *jobRun) getTimeout() time.Duration { return r.job.EndDeadline.Sub(r.job.StartDeadline) }

// cancelJob cancels the job's context and stops its timer.
func (r *jobRun) cancelJob() {
	r.ctx.timer.Stop()
	r.ctx.cancel()
}

// expireOrExtend cancels c, unless writ itself causes the delay. A result that waits for memory on a stdio link delays every later
// response, so such a wait extends the timeout of all jobs.
func (r *jobRun) expireOrExtend(c *jobContext) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case c.Err() != nil:
	case r.hasResult.Load() || r.pendingSealCount.Load() > 0 || r.budget.HasBlockedResults(r.getTimeout()):
		c.timer.Reset(extensionInterval)
		if r.Formats.Format() >= events.Format2 {
			r.job.Report(events.Report{Outcome: events.ResultPending})
		}
	default:
		c.timedOut.Store(true)
		c.cancel()
	}
}
