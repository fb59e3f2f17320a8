package decide

import (
	"cmp"
	"slices"

	"writ/events"
	"writ/services/decide/expr"
)

// applyReport records a worker's report. A duplicate report changes nothing.
func (d *decisionBuilder) applyReport(r *events.Report) {
	op := d.State.FindOp(r.OpID)
	if op == nil {
		return
	}
	d.Tenant = op.Tenant
	isCurrent := op.Work != nil && op.Work.ID == r.WorkID
	switch {
	case r.Outcome == events.NeedsInput:
		if isCurrent && r.InputRound > op.GetDetails().InputRound {
			d.emitEvent(events.Event{Kind: events.InputRequested, OpID: op.ID})
			d.loadRecordedCall(op).taintSubject()
		}
	case r.Outcome == events.ResultPending:
		if dueAt := d.now.Add(ResultPendingTimeout); isCurrent && dueAt > op.DueAt {
			d.emitEvent(events.Event{Kind: events.WorkExtended, OpID: op.ID, DueAt: dueAt})
		}
	case isCurrent:
		d.finishWork(op, r)
	case slices.ContainsFunc(op.UnreportedAttempts, func(w events.Work) bool { return w.ID == r.WorkID && (w.EndDeadline == 0 || !r.MayCompleteLate) }):
		d.applyLateReport(op, r)
	}
}

// finishWork ends the current work of op with the report r.
func (d *decisionBuilder) finishWork(op *events.Op, r *events.Report) {
	switch job := op.Work.Job; {
	case op.Upstream == events.PlanUpstream:
		d.applyPlanReport(op, r)
	case job == events.JobLookup:
		d.finishLookup(op, r)
	case job == events.JobReconcile:
		d.finishReconcile(op, r)
	case job == events.JobClose:
		d.endCloseJob(op, r)
	case r.Outcome == events.Succeeded || r.Outcome == events.Errored:
		d.settleWithResult(op, r, op.Work.WorkerID)
	default:
		d.handleMissingResult(op, d.applyCleanError(op, r))
	}
}

func (d *decisionBuilder) finishLookup(op *events.Op, r *events.Report) {
	switch {
	case r.Outcome == events.Succeeded:
		d.emitEvent(events.Event{Kind: events.FactsFound, OpID: op.ID, WorkID: r.WorkID})
	case r.Outcome == events.NotSent && r.Reason == events.InvalidArguments: // The redacted values cannot be restored.
		d.settleOp(op, events.Event{State: events.NotStarted, Reason: r.Reason, Detail: r.Detail})
	case d.deferFailedLookup(op, r):
	case isAccountFailure(r):
		d.settleOp(op, events.Event{State: events.NotStarted, Reason: r.Reason, Detail: r.Detail})
	case r.Outcome == events.Errored:
		d.settleOp(op, events.Event{State: events.NotStarted, Reason: events.ObjectNotAuthorized, Detail: objectNotAuthorizedDetail})
	default:
		d.settleOp(op, events.Event{State: events.NotStarted, Reason: events.LookupFailed, Detail: "the lookup failed: " + r.Detail})
	}
}

// settleOp records the outcome in e for op.
func (d *decisionBuilder) settleOp(op *events.Op, e events.Event) {
	e.Kind, e.OpID = events.OpSettled, op.ID
	if e.State == events.OutcomeUnknown {
		if e.DueAt = d.now.Add(firstReconcileDelay); d.mayResend(op) {
			e.Detail += "; the tool deduplicates, so writ may send the call again until " + d.computeResendDeadline(op).String()
		}
	}
	d.emitEvent(e)
	if e.State.HasTakenEffect() && !op.State.HasTakenEffect() {
		d.transitionHandle(op)
	}
}

// settleWithResult settles op with the result or error result that its tool returned.
func (d *decisionBuilder) settleWithResult(op *events.Op, r *events.Report, workerID string) {
	e := events.Event{State: events.Committed, WorkID: r.WorkID, Reason: r.Reason, Detail: r.Detail}.WithResult(!r.Result.IsZero())
	if r.Outcome == events.Errored {
		e.State, e.Reason = events.Failed, cmp.Or(r.Reason, events.ToolError)
	}
	details := op.GetDetails()
	isInDoubt := e.State == events.Failed && op.IsEffect && details.IsConsumable()
	tool := d.tools.FindToolInNamespace(op.Upstream, op.Tool)
	if tool != nil && !isInDoubt && tool.Release == nil && tool.CreatedHandleID == nil && !isUntrusted(tool) {
		d.settleOp(op, e) // No check depends on the payloads.
		return
	}
	c := d.loadRecordedCall(op)
	c.applyReleaseCondition(&e, r.Result)
	if isInDoubt = isInDoubt && !c.isCleanFailure(r.WorkID); isInDoubt {
		e.DueAt = d.now.Add(firstReconcileDelay)
	}
	d.settleOp(op, e)
	if isInDoubt {
		c.emitEvent(events.Event{Kind: events.OpMarkedInDoubt})
	}
	c.recordResultEffects(&e, workerID)
}

// applyReleaseCondition makes result available to expressions, and marks e as withheld unless the tool's release condition is
// true.
func (c *callEvaluation) applyReleaseCondition(e *events.Event, result events.Sealed) {
	if !e.HasResult() {
		return
	}
	if c.tool != nil && (c.tool.Release != nil || c.tool.CreatedHandleID != nil || c.tool.CleanFailure != nil) {
		c.vars.Result = expr.NewResultDoc(c.openPayload(result))
	}
	isReleased := c.tool != nil
	if isReleased && c.tool.Release != nil {
		isReleased = c.satisfiesCondition(c.tool.Release) && e.State == events.Committed
	}
	if isReleased {
		return
	}
	*e = e.WithResult(false)
	e.Reason, e.Detail = events.ResultWithheld, "the result is withheld from this caller"
	if !c.op.IsEffect {
		e.State = events.Failed // A missing object and another subject's object must look the same.
	}
}

// recordResultEffects records the taint and the new handle that follow from a result that the caller will receive.
func (c *callEvaluation) recordResultEffects(e *events.Event, workerID string) {
	if !e.HasResult() {
		return
	}
	c.taintSubject()
	if e.State == events.Committed && c.tool.CreatedHandleID != nil {
		c.createHandle(workerID)
	}
}

func (c *callEvaluation) taintSubject() {
	if c.tool != nil && isUntrusted(c.tool) {
		c.emitEvent(events.Event{Kind: events.SubjectTainted})
	}
}

// isCleanFailure reports whether the error result of the attempt workID proves that the call had no effect.
func (c *callEvaluation) isCleanFailure(workID events.Ref) bool {
	if c.tool == nil || c.tool.UpstreamPolicy.OwnerKit || c.tool.CleanFailure == nil {
		return c.tool != nil && c.tool.UpstreamPolicy.OwnerKit // The owner kit rolls back a failed call.
	}
	isClean, _ := c.tool.CleanFailure.EvalBool(&c.vars)
	return isClean && (c.op.AttemptCount == 1 || !mayHaveReachedTool(c.op, workID)) // The error proves nothing about other attempts.
}

// handleMissingResult defers, retries or settles op after an attempt that got no result from its tool.
func (d *decisionBuilder) handleMissingResult(op *events.Op, r *events.Report) {
	mayHaveRun := r.Outcome == events.Indeterminate || mayHaveReachedTool(op, r.WorkID)
	// Only a connection failure is retried, because a rejection or a timeout would recur.
	isTransient := r.Outcome == events.NotSent && !isAccountFailure(r) || r.Outcome == events.Indeterminate && (op.IsEffect || !r.IsRPCError && r.Reason != events.DeadlinePassed)
	switch {
	case op.State == events.OutcomeUnknown && mayHaveRun: // The attempt was a resend.
		d.emitEvent(d.buildAttemptEnded(op, r, d.computeDeferralTime(op)))
		return
	case op.State == events.OutcomeUnknown:
	case r.Outcome == events.NotSent && !mayHaveRun && d.deferOp(op, r, cmp.Or(r.Reason, events.UpstreamUnavailable), "the call was not sent, and waits for its server"):
		return
	case isTransient && d.canRetry(op, mayHaveRun):
		d.emitEvent(d.buildAttemptEnded(op, r, d.computeRetryTime(op)))
		return
	}
	e := events.Event{State: events.NotStarted, WorkID: r.WorkID, Reason: r.Reason, Detail: r.Detail}.WithResult(r.IsRPCError && !r.Result.IsZero())
	switch {
	case mayHaveRun && op.IsEffect:
		if e.State = events.OutcomeUnknown; r.IsRPCError && d.tools.Format >= events.Format2 {
			e.Detail += cleanErrorAdvice
		}
	case mayHaveRun:
		e.State = events.Failed
	}
	if op.GetDetails().Cancelled && !op.IsEffect {
		e.Reason, e.Detail = events.Cancelled, "the caller cancelled the operation"
	}
	if !e.HasResult() {
		d.settleOp(op, e)
		return
	}
	// A JSON-RPC error from the server is subject to the same checks as a result.
	c, state := d.loadRecordedCall(op), e.State
	c.applyReleaseCondition(&e, r.Result)
	if op.IsEffect {
		e.State = state
	}
	d.settleOp(op, e)
	c.recordResultEffects(&e, "")
}

// buildAttemptEnded returns the event that ends an attempt without settling its operation.
func (d *decisionBuilder) buildAttemptEnded(op *events.Op, r *events.Report, dueAt events.Time) events.Event {
	e := events.Event{Kind: events.WorkEnded, OpID: op.ID, WorkID: r.WorkID, DueAt: dueAt, Detail: r.Detail}.WithWorkerStopped()
	if r.Outcome != events.NotSent && r.Outcome != events.Rejected {
		e.Reason = cmp.Or(r.Reason, events.NoAnswer)
	}
	return e
}

// applyLateReport records the report of an attempt that had been abandoned. The report overrides an earlier resolution, and raises
// an alarm if it contradicts one.
func (d *decisionBuilder) applyLateReport(op *events.Op, r *events.Report) {
	isOpen := op.State == events.Started || op.State == events.OutcomeUnknown
	hasTakenEffect := op.State.HasTakenEffect() || op.State == events.Compensated
	attempt := op.UnreportedAttempts[slices.IndexFunc(op.UnreportedAttempts, func(w events.Work) bool { return w.ID == r.WorkID })]
	hasOtherAttempts := slices.ContainsFunc(op.UnreportedAttempts, func(w events.Work) bool { return w.ID != r.WorkID })
	neverRan := (r.Outcome == events.NotSent || r.Outcome == events.Rejected) && !hasOtherAttempts &&
		(op.AttemptCount == 1 || op.State == events.OutcomeUnknown && !mayHaveReachedTool(op, r.WorkID))
	contradictsResolution := false
	switch {
	case r.Outcome == events.Succeeded && op.State != events.Compensated && (!hasTakenEffect || op.ResultRef == 0):
		contradictsResolution = !isOpen && !hasTakenEffect
		d.settleWithResult(op, r, attempt.WorkerID)
	case r.Outcome == events.Errored && op.State == events.OutcomeUnknown:
		d.settleWithResult(op, r, attempt.WorkerID)
	case neverRan && op.State != events.NotStarted && op.State != events.Started:
		contradictsResolution = hasTakenEffect
		d.settleOp(op, events.Event{State: events.NotStarted, WorkID: r.WorkID, Reason: r.Reason, Detail: r.Detail})
	default:
		d.emitEvent(d.buildAttemptEnded(op, r, op.DueAt))
	}
	if contradictsResolution {
		d.emitEvent(events.Event{Kind: events.AlarmRaised, OpID: op.ID, Detail: "the executor's late report contradicts the resolved state " + string(op.State)})
	}
}
