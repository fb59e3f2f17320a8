package decide

import (
	"slices"
	"strings"

	"writ/events"
)

// The predicates in this file let the leader skip an Advance command, which may read the log, when the state alone shows that it
// would change nothing.

// NewAdvanceFilter returns a predicate that is false only for an operation awaiting approval that Advance would leave unchanged.
// The predicate is valid until the state changes.
func (de *Decider) NewAdvanceFilter(now events.Time) func(*events.Op) bool {
	d, isInvalidByGrantID := &decisionBuilder{Decider: de, now: now, tools: de.Catalog()}, map[string]bool{}
	return func(op *events.Op) bool {
		details := op.GetDetails()
		if op.State != events.AwaitingApproval || op.Work != nil || details.PlanID != "" || op.Created < de.State.Meta().RestoredAt || now >= details.Approval.Expires {
			return true
		}
		isInvalid, isCached := isInvalidByGrantID[op.GrantID]
		if !isCached {
			isInvalid = d.checkGrantChain(de.State.ListGrantChain(op.GrantID)) != nil
			isInvalidByGrantID[op.GrantID] = isInvalid
		}
		return isInvalid || d.hasNewerStandingApproval(op) || d.hasInvalidVote(op)
	}
}

// IsBlocked reports whether the object or the executor capacity that the queued op waits for is certainly still unavailable. It
// ignores the deadline and the grants of op, which must be enforced regardless of the queue.
func (de *Decider) IsBlocked(op *events.Op) bool {
	details := op.GetDetails()
	if strings.HasPrefix(details.Queue, objectQueuePrefix) {
		return slices.ContainsFunc(de.State.FindObject(details.Object).HolderOpIDs, func(id string) bool {
			holder := de.State.FindOp(id)
			return holder != nil && holder.State == events.Started
		})
	}
	if !strings.HasPrefix(details.Queue, upstreamQueuePrefix) {
		return false
	}
	tool := de.Catalog().FindToolInNamespace(op.Upstream, op.Tool)
	return tool != nil && !slices.ContainsFunc(de.State.Meta().Workers, func(w events.Worker) bool {
		return slices.Contains(w.Upstreams, op.Upstream) && de.State.CountWorkerLoad(w.ID, op.Upstream) < ResolveConcurrency(tool.UpstreamPolicy)
	})
}
