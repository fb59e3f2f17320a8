package policy

import (
	"maps"
	"slices"
	"time"

	"writ/events"
)

// abandonmentDelay is how long an operation must have no waiter to count as abandoned. It covers the interval between two long polls.
const abandonmentDelay = 3 * time.Second

// isCallerWaiting reports whether the caller of op has an open long poll for it.
func (c *Core) isCallerWaiting(op *events.Op) bool {
	return slices.ContainsFunc(c.waitersByOpID[op.ID], func(w waiter) bool { return w.actor == op.Actor })
}

// recordPollEnd records that a long poll of w has ended, if it is the caller's poll for an approval.
func (c *Core) recordPollEnd(now events.Time, op *events.Op, w *waiter) {
	if op != nil && op.State == events.AwaitingApproval && w.actor == op.Actor {
		c.pollEndTimesByOpID[op.ID] = now
	}
}

func (c *Core) expirePollEnds(now events.Time) {
	maps.DeleteFunc(c.pollEndTimesByOpID, func(_ string, endTime events.Time) bool { return now.Sub(endTime) >= abandonmentDelay })
}

// listAbandonedOps sets result.AbandonedOpIDs from result.Ops and opID, which may be empty. It considers only MCP calls without a
// key, because a caller with a key collects the outcome later.
func (c *Core) listAbandonedOps(now events.Time, opID string, result *events.QueryResult) {
	for _, op := range append(slices.Clip(result.Ops), c.state.FindOp(opID)) {
		if op != nil && op.State == events.AwaitingApproval && op.GetDetails().ConfirmsDelivery && !c.isCallerWaiting(op) &&
			now.Sub(max(op.Created, c.pollEndTimesByOpID[op.ID])) >= abandonmentDelay {
			result.AbandonedOpIDs = append(result.AbandonedOpIDs, op.ID)
		}
	}
}
