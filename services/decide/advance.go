package decide

import (
	"cmp"
	"fmt"
	"slices"

	"writ/events"
)

// advanceOp performs the next transition of an operation, if one is due. It depends only on the state and not on what changed, so
// redundant Advance commands are harmless, and a new leader can send one for every live operation.
func (d *decisionBuilder) advanceOp(a *events.Advance) {
	op := d.State.FindOp(a.OpID)
	if op == nil {
		return
	}
	d.Tenant = op.Tenant
	switch {
	case d.settleIfLostInRestore(op):
	case op.State.IsUnstarted() && d.settleIfExpired(op):
	case op.State.IsUnstarted() && d.voidInvalidVotes(op):
	case op.Work != nil:
		d.expireLostWork(op)
	case op.State == events.AwaitingApproval && !d.hasNewerStandingApproval(op):
	case op.State == events.Pending && d.isInBackoff(op):
	case op.State.IsUnstarted():
		c := d.loadRecordedCall(op)
		c.isCallerWaiting = a.CallerWaiting
		c.recheckCall()
	case d.endDeadWorkerAttempt(op):
	case op.State == events.Started:
		d.retryCall(op)
	case d.resendCall(op):
	case op.IsUnsettled():
		d.startReconcile(op)
	case !op.GetDetails().CreatedHandle.IsZero():
		d.expireHandle(op)
	}
}

// settleIfExpired settles op as not started if its grant, approval or plan ended, or the effect that it compensates was disproved, while it waited, and reports whether it did.
func (d *decisionBuilder) settleIfExpired(op *events.Op) bool {
	details := op.GetDetails()
	if details.ClosesHandle {
		return false
	}
	r := d.checkGrantChain(d.State.ListGrantChain(op.GrantID))
	if plan := d.State.FindOp(details.PlanID); r == nil && plan != nil {
		r = d.checkPlanActive(plan, details.Compensates)
	}
	if r == nil {
		r = d.checkOriginalCommitted(op)
	}
	if r == nil && details.Approval != nil && d.now >= details.Approval.Expires {
		r = newRefusal(events.ApprovalExpired, "the call was not approved before the approval request expired at "+details.Approval.Expires.String())
		if op.State == events.Pending {
			r.Detail = "the call was approved, but could not start before the approval expired at " + details.Approval.Expires.String()
			if details.DeferredRef != 0 && op.Reason != "" {
				r.Detail += ": its last reason for waiting was " + string(op.Reason)
			}
		}
	}
	if r != nil {
		d.settleOp(op, events.Event{State: events.NotStarted, Reason: r.Code, Detail: r.Detail})
	}
	return r != nil
}

// hasNewerStandingApproval reports whether a standing approval issued after the last record of op could cover op.
func (d *decisionBuilder) hasNewerStandingApproval(op *events.Op) bool {
	return slices.ContainsFunc(d.State.ListStandingApprovals(), func(s events.StandingApproval) bool {
		return s.Record > op.LastRef && d.appliesToOp(s, op)
	})
}

// recheckCall runs every check again, with the recorded principal and fresh facts.
func (c *callEvaluation) recheckCall() {
	if r := c.checkAuthorization(); r != nil {
		c.refuseCall(r.Code, r.Detail)
		return
	}
	switch r := c.checkPauses(); {
	case r == nil && c.awaitsCaller() && c.op.State == events.Pending && c.op.Reason == events.ApprovalRequired:
		// The call is parked. Facts fetched now would be stale when its caller returns.
	case r == nil:
		c.runChecks()
	case c.computeWaitDeadline() == 0:
		c.refuseCall(r.Code, r.Detail)
	case c.op.State == events.Pending:
		c.parkCall(r.Code, r.Detail)
	}
}

// expireLostWork ends the current work of op if its worker is lost or its report is overdue.
func (d *decisionBuilder) expireLostWork(op *events.Op) {
	work := op.Work
	isOverdue := op.DueAt != 0 && d.now >= op.DueAt
	if d.State.Meta().FindWorker(work.WorkerID) != nil && !isOverdue {
		return
	}
	lostReport := events.Report{OpID: op.ID, WorkID: work.ID, Outcome: events.Indeterminate, Reason: events.ExecutorLost, Detail: "the executor was lost before it reported an outcome"}
	if isOverdue {
		lostReport.Reason, lostReport.Detail = events.NoAnswer, "the executor did not report an outcome before the deadline"
	}
	switch {
	case op.Upstream == events.PlanUpstream || work.Job == events.JobLookup && (op.GetDetails().Approval != nil || d.now < op.Created.Add(queueTimeout)):
		d.emitEvent(events.Event{Kind: events.WorkEnded, OpID: op.ID, WorkID: work.ID, DueAt: d.now})
	case work.Job == events.JobCall && op.State == events.OutcomeUnknown:
		d.emitEvent(events.Event{Kind: events.WorkEnded, OpID: op.ID, WorkID: work.ID, DueAt: d.computeDeferralTime(op)})
	case work.Job == events.JobCall && op.IsEffect:
		// The worker may only be suspended, so the attempt stays open for a late report.
		d.emitEvent(events.Event{Kind: events.WorkEnded, OpID: op.ID, WorkID: work.ID, DueAt: d.computeRetryTime(op)})
		if !d.canRetry(op, true) {
			d.settleOp(op, events.Event{State: events.OutcomeUnknown, Reason: lostReport.Reason, Detail: lostReport.Detail})
		}
	default:
		d.finishWork(op, &lostReport)
	}
}

// endDeadWorkerAttempt records the end of one unreported attempt whose worker is known to be dead, and reports whether it found
// one.
func (d *decisionBuilder) endDeadWorkerAttempt(op *events.Op) bool {
	for _, attempt := range op.UnreportedAttempts {
		if attempt.EndDeadline == 0 && slices.Contains(d.State.Meta().DeadWorkerIDs, attempt.WorkerID) {
			d.emitEvent(events.Event{Kind: events.WorkEnded, OpID: op.ID, WorkID: attempt.ID, Reason: events.ExecutorLost, DueAt: op.DueAt}.WithWorkerStopped())
			return true
		}
	}
	return false
}

// mayHaveReachedTool reports whether an attempt other than excludedWorkID may have reached the tool.
func mayHaveReachedTool(op *events.Op, excludedWorkID events.Ref) bool {
	return op.GetDetails().StoppedAt != 0 || slices.ContainsFunc(op.UnreportedAttempts, func(w events.Work) bool { return w.ID != excludedWorkID })
}

// canRetry reports whether op may have another attempt. If mayHaveRun is set, the tool must deduplicate, or be a read that the
// operator or idempotentHint declares safe. readOnlyHint alone is only the server's claim.
func (d *decisionBuilder) canRetry(op *events.Op, mayHaveRun bool) bool {
	if op.AttemptCount >= maxAttempts || op.GetDetails().Cancelled {
		return false
	}
	if !mayHaveRun || d.tools.FindMethod(op.Upstream, op.Tool) != nil {
		return true
	}
	tool := d.tools.FindToolInNamespace(op.Upstream, op.Tool)
	return tool != nil && (tool.Settings.Deduplicate != nil || !op.IsEffect && (tool.Idempotent || tool.Settings.Kind == "read"))
}

func (d *decisionBuilder) computeRetryTime(op *events.Op) events.Time {
	return d.now.Add(computeBackoff(firstRetryDelay, 2*(op.AttemptCount-1), queueTimeout))
}

// retryCall starts another attempt of op if one is due and the caller is still authorized, or settles op if no attempt is
// possible.
func (d *decisionBuilder) retryCall(op *events.Op) {
	if d.now < op.DueAt {
		return
	}
	c := d.loadRecordedCall(op)
	c.claim = op.GetDetails().Claim
	var r *events.Refusal
	if !c.isPlan() { // A plan always resumes, because each of its steps is checked separately.
		r = findFirstRefusal(c.checkAuthorization, c.checkPauses, c.checkSameContract, c.checkRetry)
	}
	if r == nil {
		workerID, _ := c.selectWorker(false)
		if workerID != "" {
			c.assignRetry(workerID)
			return
		}
		if c.isPlan() || d.now < op.Updated.Add(queueTimeout) {
			return
		}
		r = newRefusal(events.UpstreamUnavailable, noExecutorDetail)
	}
	state := events.NotStarted
	if mayHaveReachedTool(op, 0) {
		state = events.OutcomeUnknown
	}
	d.settleOp(op, events.Event{State: state, Reason: r.Code, Detail: r.Detail})
}

// assignRetry assigns another attempt of the started call to workerID.
func (c *callEvaluation) assignRetry(workerID string) {
	e, details := c.buildCallAssignment(workerID), c.getDetails()
	e.Work.ObjectVersion, e.Work.Fence = max(details.ObjectVersion, 1)-1, details.Fence
	if details.Approval != nil {
		e.Work.ApprovalID = details.Approval.ConsumedApprovalID
	}
	if c.isPlan() { // A reassignment is not a start: it may follow a revocation, which a start must not.
		e.Kind = events.WorkAssigned
	}
	if c.op.State == events.OutcomeUnknown {
		e.State = events.OutcomeUnknown
	}
	c.emitEvent(e)
}

// checkSameContract returns a refusal unless another attempt would be the same call as the first.
func (c *callEvaluation) checkSameContract() *events.Refusal {
	switch {
	case c.tool.Changed:
		return newRefusal(events.ContractChanged, fmt.Sprintf("the contract of %s changed between two attempts: the server's definition differs from pinned revision %s", c.op.Tool, c.tool.Revision))
	case c.tool.Revision != c.op.Revision:
		return newRefusal(events.ContractChanged, fmt.Sprintf("the contract of %s changed between two attempts: the revision is %s, expected %s", c.op.Tool, c.tool.Revision, c.op.Revision))
	case c.tool.Fault != "":
		return newRefusal(events.ContractChanged, "tool "+c.op.Tool+" became unavailable between two attempts: "+c.tool.Fault)
	case c.isRedirected():
		return newRefusal(events.ContractChanged, "tool "+c.op.Tool+" was moved to another server between two attempts")
	}
	return nil
}

// checkRetry returns a refusal unless the started call may have another attempt.
func (c *callEvaluation) checkRetry() *events.Refusal {
	switch {
	case c.op.GetDetails().Cancelled:
		return newRefusal(events.Cancelled, "operation "+c.op.ID+" was cancelled between two attempts")
	case c.op.AttemptCount >= maxAttempts:
		return newRefusal(events.NoAnswer, fmt.Sprintf("operation %s has had %d attempts, and the limit is %d", c.op.ID, c.op.AttemptCount, maxAttempts))
	case !c.canRetry(c.op, mayHaveReachedTool(c.op, 0)):
		return newRefusal(events.NoAnswer, "an earlier attempt may have run, and tool "+c.op.Tool+" is no longer declared to deduplicate or to be an idempotent read")
	}
	return cmp.Or(c.checkDeduplicationWindow(c.op), c.checkOriginalCommitted(c.op))
}
