package policy

import (
	"time"

	"writ/events"
)

// ClockTolerance is the maximum amount by which the leader's clock may lag the log's time without a correction. Within it, as
// after a leader change, the log's time stays constant until the clock reaches it.
const ClockTolerance = 30 * time.Second

// earliestValidTime precedes writ's first release. A clock with an earlier time has not been set, and never causes a correction.
var earliestValidTime = events.FromTime(time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC))

// syncClock returns the decision time for the clock reading now. If the log's time is more than ClockTolerance ahead, it first
// records a correction. A correction never goes back before the last restore, which invalidates tokens by issue time.
func (c *Core) syncClock(now events.Time) events.Time {
	meta := c.state.Meta()
	logTime, corrected := meta.Clock, max(now, meta.RestoredAt)
	if logTime.Sub(corrected) > ClockTolerance && now >= earliestValidTime {
		c.decideCommand(corrected, &events.Command{System: &events.System{PreviousClock: logTime}})
	}
	if meta.Clock < logTime {
		c.resetTimers(logTime.Sub(meta.Clock))
	}
	return max(now, meta.Clock)
}

// resetTimers adjusts the leader's in-memory times after the log's time has gone back by offset.
func (c *Core) resetTimers(offset time.Duration) {
	clear(c.lastHeartbeatByWorker)
	c.earliestDueAt, c.lastFullScanAt, c.refusalLimiter = 0, 0, refusalLimiter{}
	for _, waiters := range c.waitersByOpID {
		for i := range waiters {
			waiters[i].deadline = waiters[i].deadline.Add(-offset)
		}
	}
}
