package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"writ/events"
)

// The delay before a deferred call or a resend doubles after every second failure, from firstDeferralDelay to maxDeferralDelay.
// The longer delays apply while no executor can reach the server, because its recovery ends the delay.
const (
	firstDeferralDelay    = 250 * time.Millisecond
	maxDeferralDelay      = 10 * time.Minute
	firstUnreachableDelay = time.Minute
	maxUnreachableDelay   = time.Hour
)

// permanentFailureReasons lists the reasons of a worker's report that would recur in every later attempt.
var permanentFailureReasons = []events.Reason{events.InvalidArguments, events.RequestIncomplete, events.Erased, events.AccountChanged}

// computeWaitDeadline returns the time until which an approved call or a plan's step waits for its server, its lookup or its object.
// It returns zero for any other call, whose caller loses nothing by making it again.
func (c *callEvaluation) computeWaitDeadline() events.Time {
	if approval := c.getApproval(); approval != nil && approval.Expires != 0 {
		return approval.Expires
	}
	plan := c.State.FindOp(c.req.GetOptions().PlanID)
	if plan == nil || c.tools.Format < events.Format2 {
		return 0
	}
	deadline := plan.GetDetails().Deadline
	if c.req.Options.CompensatesOpID != "" { // A compensation may follow the plan's deadline.
		deadline = c.getCreationTime().Add(max(c.getApprovalTTL(), queueTimeout))
	}
	return min(deadline, cmp.Or(c.computeAuthorityExpiry(), deadline))
}

func (c *callEvaluation) getCreationTime() events.Time {
	if c.op == nil {
		return c.now
	}
	return c.op.Created
}

// deferOp returns op to waiting after the failure of its current work in r, and reports whether it did. The caller must have
// established that no attempt of op has reached its tool. reason and cause describe what op waits for.
func (d *decisionBuilder) deferOp(op *events.Op, r *events.Report, reason events.Reason, cause string) bool {
	details := op.GetDetails()
	if d.tools.Format < events.Format2 || details.Approval == nil && details.PlanID == "" || details.Cancelled || slices.Contains(permanentFailureReasons, r.Reason) {
		return false
	}
	deadline := d.loadRecordedCall(op).computeWaitDeadline()
	if d.now >= deadline {
		return false
	}
	if r.Detail != "" {
		cause += " (" + r.Detail + ")"
	}
	dueAt := min(d.computeDeferralTime(op), deadline)
	detail := fmt.Sprintf("%s; writ tries again by %s, and waits until %s", cause, dueAt.RoundUpToSecond(), deadline)
	d.emitEvent(events.Event{Kind: events.OpDeferred, OpID: op.ID, WorkID: r.WorkID, Reason: reason, Detail: detail, DueAt: dueAt})
	return true
}

// deferFailedLookup is deferOp for the lookup that failed with r. An error result normally means that the object does not exist.
// It counts as a failure only if an earlier lookup found the object, so that waiting reveals nothing about another subject's object.
func (d *decisionBuilder) deferFailedLookup(op *events.Op, r *events.Report) bool {
	if r.Outcome != events.Errored {
		return d.deferOp(op, r, events.LookupFailed, "the call waits for its lookup, which failed")
	}
	details := op.GetDetails()
	return details.Approval != nil && details.FactsRef != 0 && d.deferOp(op, r, events.LookupFailed, "the call waits for its lookup, which returned an error")
}

// computeDeferralTime returns the time of the next attempt of op, after the failure of its current work.
func (d *decisionBuilder) computeDeferralTime(op *events.Op) events.Time {
	firstDelay, maxDelay := firstDeferralDelay, maxDeferralDelay
	if !d.State.IsUpstreamAvailable(op.Upstream) {
		firstDelay, maxDelay = firstUnreachableDelay, maxUnreachableDelay
	}
	failureCount := op.GetDetails().DeferralCount
	if op.State == events.OutcomeUnknown {
		failureCount = op.GetDetails().ResendCount
	}
	return d.now.Add(computeBackoff(firstDelay, failureCount/2, maxDelay))
}

// isInBackoff reports whether op was deferred by its last record, and its next attempt is not due.
func (d *decisionBuilder) isInBackoff(op *events.Op) bool {
	return op.GetDetails().DeferredRef == op.LastRef && d.now < op.DueAt && !d.hasServerRecovered(op)
}

// hasServerRecovered reports whether the upstream of op has become available at an executor since the last record of op.
func (d *decisionBuilder) hasServerRecovered(op *events.Op) bool {
	return d.State.FindUpstreamRecovery(op.Upstream) > op.LastRef
}
