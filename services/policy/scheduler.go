package policy

import (
	"math"
	"slices"
	"time"

	"writ/bus/transport"
	"writ/events"
)

const (
	// TickInterval is the interval between calls of Tick while a deadline is near or a long poll is open. Otherwise
	// idleTickInterval applies.
	TickInterval     = 50 * time.Millisecond
	idleTickInterval = transport.HeartbeatInterval / 2
	// heartbeatTimeout is the time without a heartbeat after which a worker is removed.
	heartbeatTimeout = 5 * transport.HeartbeatInterval
	// fullScanInterval is the interval at which Tick retries the operations that are overdue or whose Advance command failed.
	fullScanInterval = time.Second
)

// scheduler tracks which operations need an Advance command, and when. It is not persisted: a new leader reevaluates every live
// operation.
type scheduler struct {
	// changedOpIDs holds the operations that need an Advance command. reevaluateAll requests one for every live operation, and
	// queuesChanged for the head of each queue.
	changedOpIDs                 []string
	reevaluateAll, queuesChanged bool
	// revokedGrantIDs holds the grants whose operations need an Advance command.
	revokedGrantIDs []string
	// advanceFailed reports that an Advance command returned an error, so the next full scan reevaluates every live operation.
	advanceFailed bool
	// earliestDueAt is the earliest DueAt of any operation that is not overdue. Until then, Tick examines no operations, except in
	// a full scan while hasOverdueOps is set.
	earliestDueAt              events.Time
	hasOverdueOps              bool
	lastHeartbeatByWorker      map[string]events.Time
	lastTickAt, lastFullScanAt events.Time
	queueRotation              int
}

// trackDueTime lowers earliestDueAt to op.DueAt, if that is set.
func (s *scheduler) trackDueTime(op *events.Op) {
	if op.DueAt != 0 {
		s.earliestDueAt = min(s.earliestDueAt, op.DueAt)
	}
}

// advanceOp decides an Advance command for op, and reports whether it produced any event.
func (c *Core) advanceOp(now events.Time, op *events.Op) bool {
	d := c.decideCommand(now, &events.Command{Advance: &events.Advance{OpID: op.ID, CallerWaiting: c.isCallerWaiting(op)}})
	return d != nil && len(d.Events) > 0
}

// processChanged advances each changed operation and wakes its waiters, until no decision changes another operation.
func (c *Core) processChanged(now events.Time) {
	for len(c.changedOpIDs) > 0 || len(c.revokedGrantIDs) > 0 || c.reevaluateAll {
		for i := 0; i < len(c.changedOpIDs); i++ { // advanceOp may append to the slice
			op := c.state.FindOp(c.changedOpIDs[i])
			if op == nil {
				continue
			}
			isIdle := op.Work == nil && op.State != events.AwaitingApproval && op.GetDetails().Queue == ""
			if !op.IsLive() || !isIdle || !c.advanceOp(now, op) {
				c.wakeWaiters(now, op)
			}
		}
		c.changedOpIDs = c.changedOpIDs[:0]
		for ; len(c.revokedGrantIDs) > 0; c.revokedGrantIDs = c.revokedGrantIDs[1:] {
			c.advanceOps(now, c.state.ListLiveOpsForGrant(c.revokedGrantIDs[0], c.decider.NewAdvanceFilter(now)))
		}
		if c.reevaluateAll {
			c.reevaluateAll = false
			c.advanceOps(now, c.state.ListLiveOps(c.decider.NewAdvanceFilter(now)))
		}
	}
}

func (c *Core) advanceOps(now events.Time, ops []*events.Op) {
	for _, op := range ops {
		c.advanceOp(now, op)
	}
}

// advanceQueues advances the heads of the queues in round-robin order until none can proceed, so that no tenant's queue starves
// another.
func (c *Core) advanceQueues(now events.Time) {
	if !c.queuesChanged {
		return
	}
	queueNames := slices.Sorted(c.state.ListQueueNames())
	if c.queueRotation++; len(queueNames) > 1 {
		firstIndex := c.queueRotation % len(queueNames)
		queueNames = slices.Concat(queueNames[firstIndex:], queueNames[:firstIndex])
	}
	for len(queueNames) > 0 {
		queueNames = slices.DeleteFunc(queueNames, func(name string) bool {
			queued := c.state.ListQueuedOps(name)
			return len(queued) == 0 || c.decider.IsBlocked(queued[0]) || !c.advanceOp(now, queued[0])
		})
		c.processChanged(now)
	}
	c.queuesChanged = false
}

// ComputeTickDelay returns the maximum delay from now until the next call of Tick.
func (c *Core) ComputeTickDelay(now events.Time) time.Duration {
	if len(c.waitersByOpID) > 0 || c.earliestDueAt <= now.Add(idleTickInterval) {
		return TickInterval
	}
	return idleTickInterval
}

// Tick handles the passage of time: operation deadlines, heartbeat timeouts and long-poll timeouts.
func (c *Core) Tick(now events.Time) {
	now = c.syncClock(now)
	// If the leader itself was suspended, as on a sleeping laptop, missing heartbeats are no evidence about the workers.
	if now.Sub(c.lastTickAt).Abs() > transport.HeartbeatInterval {
		clear(c.lastHeartbeatByWorker)
	}
	c.lastTickAt = now
	for _, w := range slices.Clone(c.state.Meta().Workers) {
		if lastHeartbeat, ok := c.lastHeartbeatByWorker[w.ID]; !ok {
			c.lastHeartbeatByWorker[w.ID] = now
		} else if now.Sub(lastHeartbeat) > heartbeatTimeout {
			delete(c.lastHeartbeatByWorker, w.ID)
			c.decideCommand(now, &events.Command{System: &events.System{DepartedWorkerID: w.ID}})
		}
	}
	// An operation that is overdue by fullScanInterval is blocked on something other than time, so only a full scan advances it.
	isFullScan := now.Sub(c.lastFullScanAt) >= fullScanInterval
	if isFullScan {
		c.lastFullScanAt, c.advanceFailed, c.reevaluateAll = now, false, c.reevaluateAll || c.advanceFailed
	}
	if c.earliestDueAt <= now || isFullScan && c.hasOverdueOps {
		c.earliestDueAt, c.hasOverdueOps = math.MaxInt64, false
		c.advanceOps(now, c.state.ListLiveOps(func(op *events.Op) bool {
			if op.DueAt != 0 && now.Sub(op.DueAt) >= fullScanInterval {
				c.hasOverdueOps = true
				return isFullScan
			}
			c.trackDueTime(op)
			return op.DueAt != 0 && op.DueAt <= now
		}))
	}
	c.queuesChanged = c.queuesChanged || isFullScan
	c.processChanged(now)
	c.expireWaiters(now)
}
