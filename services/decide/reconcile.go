package decide

import (
	"slices"

	"writ/events"
	"writ/events/credential"
	"writ/services/decide/catalog"
)

func isUntrusted(tool *catalog.Tool) bool {
	return tool.UpstreamPolicy.Untrusted || tool.Settings.Untrusted
}

func isReconcilable(tool *catalog.Tool) bool {
	return tool != nil && (tool.Reconcile != nil || tool.UpstreamPolicy.OwnerKit)
}

// startReconcile assigns a reconciliation attempt for op if one is due. It never sends the effect again.
func (d *decisionBuilder) startReconcile(op *events.Op) {
	tool := d.tools.FindToolInNamespace(op.Upstream, op.Tool)
	if d.now < op.DueAt || !isReconcilable(tool) {
		return
	}
	c := d.loadRecordedCall(op)
	if c.tool == nil || c.isRedirected() || c.PayloadErased {
		return // Only a manual resolution can settle op.
	}
	if workerID, _ := c.selectWorker(true); workerID != "" {
		c.emitEvent(c.buildAssignment(events.WorkAssigned, events.JobReconcile, workerID, min(tool.Timeout, lookupTimeout)))
	}
}

// finishReconcile settles op if the report proves the outcome, and otherwise schedules another reconciliation attempt.
func (d *decisionBuilder) finishReconcile(op *events.Op, r *events.Report) {
	c := d.loadRecordedCall(op)
	nextAttemptAt := d.now.Add(computeBackoff(firstReconcileDelay, op.GetDetails().ReconcileAttempts+1, maxReconcileDelay))
	e := events.Event{WorkID: r.WorkID, Reason: events.Reconciled}.WithResult(!r.RecoveredResult.IsZero())
	switch {
	case r.Outcome != events.Succeeded || c.tool == nil:
	case op.Work.CatalogVersion != d.tools.Version: // The reconcile settings may have changed since the call was assigned.
	case c.tool.Reconcile == nil:
		state, _ := d.newPayloadDoc(r.Result).FindField("state").FormatID()
		e.State = statesByOwnerKitStatus[state]
	default:
		c.vars.Result = d.newPayloadDoc(r.Result)
		isCommitted, err := c.tool.Reconcile.Committed.EvalBool(&c.vars)
		switch settlesAt := c.computeSettleTime(); {
		case err != nil || c.PayloadErased:
		case isCommitted:
			e.State = events.Committed
		case settlesAt == 0:
		case op.Work.StartDeadline.Add(-StartTimeout) >= settlesAt: // The attempt must have been assigned after that time.
			e = e.WithResult(false)
			e.State = events.NotStarted
		default:
			nextAttemptAt = min(nextAttemptAt, max(settlesAt, d.now))
		}
	}
	if e.State == "" {
		ended := events.Event{Kind: events.WorkEnded, WorkID: r.WorkID, DueAt: nextAttemptAt}
		if isAccountFailure(r) {
			ended.Detail = r.Detail
		}
		c.emitEvent(ended)
		return
	}
	if e.State == events.Committed && !e.HasResult() {
		e.State, e.Detail = events.ResponseLost, "the owning service confirms that the effect happened"
	} else if e.State == events.NotStarted {
		e.Detail = "the owning service confirms that the effect did not happen"
	}
	c.applyReleaseCondition(&e, r.RecoveredResult)
	d.settleOp(op, e)
	c.recordResultEffects(&e, op.Work.WorkerID)
}

// statesByOwnerKitStatus maps the owner kit's statuses to operation states. The kit fences an operation that it reports as absent,
// so that status is proof.
var statesByOwnerKitStatus = map[string]events.State{
	credential.Committed: events.Committed, credential.Failed: events.Failed, credential.Absent: events.NotStarted,
}

// computeSettleTime returns the time from which a negative reconciliation result proves that the effect never happened, or zero if
// it never does.
func (c *callEvaluation) computeSettleTime() events.Time {
	stoppedAt, settleDelay := c.op.GetDetails().StoppedAt, c.tool.Reconcile.SettleAfter
	if stoppedAt == 0 || settleDelay == 0 || slices.ContainsFunc(c.op.UnreportedAttempts, func(w events.Work) bool { return w.EndDeadline == 0 }) {
		return 0
	}
	return stoppedAt.Add(settleDelay)
}

// CanResolve reports whether principal, who may view op, may resolve it or clear its alarm.
func CanResolve(op *events.Op, principal *events.Principal) bool {
	details := op.GetDetails()
	hasRuleApprovers := details.Approval != nil && slices.ContainsFunc(details.Approval.Quorums, hasExplicitApprovers)
	// Resolving as not started frees a once key, a budget and a quota, which the subject must not be able to do alone.
	return principal.IsOperator() || IsApprover(op, principal) && (!details.IsConsumable() || hasRuleApprovers)
}

// resolveOp records a user's manual resolution of an unknown outcome, or clears an alarm.
func (d *decisionBuilder) resolveOp(op *events.Op, resolvedState events.State) *events.Refusal {
	principal, details := d.cmd.Principal, op.GetDetails()
	switch {
	case !CanResolve(op, principal):
		return newRefusal(events.NotPermitted, "only the operator, or an approver that the operation's rule names, can resolve operation "+op.ID)
	case resolvedState != events.Committed && resolvedState != events.NotStarted:
		// resolvedState is omitted because it is caller-supplied text, and refusals are recorded.
		return newRefusal(events.InvalidRequest, "the resolved state must be committed or not_started for operation "+op.ID)
	case op.State == events.OutcomeUnknown && resolvedState == events.NotStarted && op.Work != nil && op.Work.Job == events.JobCall:
		return newRefusal(events.InvalidState, "writ is sending operation "+op.ID+" again, because its tool deduplicates: cancel the operation to stop further attempts, and resolve it when this one has ended")
	case op.IsUnsettled():
		if r := d.checkResolver(op, resolvedState); r != nil {
			return r
		}
		d.settleOp(op, events.Event{State: resolvedState, Reason: events.Resolved, Detail: principal.Subject + " resolved the operation"})
	case details.HasAlarm && (resolvedState == events.NotStarted) == (op.State == events.NotStarted):
		d.emitEvent(events.Event{Kind: events.AlarmCleared, OpID: op.ID})
	case op.State.IsRunning():
		return newRefusal(events.InvalidState, "operation "+op.ID+" has not ended: its state is "+string(op.State))
	default:
		return newRefusal(events.InvalidState, "the operation's outcome is known: its state is "+string(op.State)+", so operation "+op.ID+" cannot be resolved")
	}
	return nil
}
