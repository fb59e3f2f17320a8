package executor

import (
	"context"

	"writ/services/decide"
)

// semaphoreCapacity is the size of a server's semaphore. Each job acquires semaphoreCapacity divided by the concurrency limit, so
// the limit can change while jobs run.
const semaphoreCapacity = 1 << 48

// acquireConcurrency acquires the job's weight of its server's semaphore, and reports whether it did so before the start deadline.
// One partition never exceeds the limit, but partitions do not see each other's jobs.
func (r *jobRun) acquireConcurrency() (weight int64, isAcquired bool) {
	weight = semaphoreCapacity / int64(decide.ResolveConcurrency(r.tool.UpstreamPolicy))
	if r.server.concurrencyLimit.TryAcquire(weight) {
		return weight, true
	}
	ctx, cancel := context.WithDeadline(r.callsCtx, r.job.StartDeadline.Time())
	defer cancel()
	if r.server.concurrencyLimit.Acquire(ctx, weight) != nil {
		return 0, false
	}
	r.restartTimeout()
	return weight, true
}
