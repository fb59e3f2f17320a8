package decide

import (
	"slices"

	"writ/events"
)

// admitRepeat admits the call as a deliberate repetition of op, which has ended.
func (c *callEvaluation) admitRepeat(op *events.Op) (*events.Op, *events.Refusal) {
	if !c.ownsOp(op) || !c.isSameRequest(op) {
		return nil, newOpNotFoundRefusal()
	}
	// An operation is repeated at most once, so that a retry of the repeat request has no further effect.
	for _, earlier := range slices.Concat(c.findOpenDuplicates(), []*events.Op{c.State.FindOp(op.GetDetails().SuccessorID)}) {
		if earlier != nil && (earlier.State.IsRunning() || earlier.GetDetails().PredecessorID == op.ID && earlier.State != events.NotStarted && earlier.State != events.Failed) {
			return nil, c.attachTo(earlier)
		}
	}
	return op, nil
}

// repeatsUnknownOutcome reports whether the call deliberately repeats an operation whose outcome is unknown. That may duplicate
// the effect, so it needs approval.
func (c *callEvaluation) repeatsUnknownOutcome() bool {
	return c.req.GetOptions().RepeatsOpID != "" &&
		slices.ContainsFunc(c.findOpenDuplicates(), func(op *events.Op) bool { return op.State == events.OutcomeUnknown })
}

// admitCompensation admits the call as the compensation of op, which must be known to have taken effect.
func (c *callEvaluation) admitCompensation(op *events.Op) (*events.Op, *events.Refusal) {
	if !c.ownsOp(op) {
		return nil, newOpNotFoundRefusal()
	}
	if lastCompensation := c.State.FindOp(op.GetDetails().CompensationID); lastCompensation != nil && lastCompensation.State != events.NotStarted && (lastCompensation.State != events.Failed || lastCompensation.IsUnsettled()) {
		return nil, c.attachTo(lastCompensation)
	}
	originalTool := c.tools.FindToolInNamespace(op.Upstream, op.Tool)
	switch {
	case originalTool == nil || originalTool.Compensate == nil || originalTool.Compensate.Tool.Name != c.req.Tool:
		return nil, newRefusal(events.InvalidRequest, op.Tool+" has no compensation declared that uses the requested tool, or is no longer in the catalog")
	case !op.State.HasTakenEffect():
		return nil, checkCompensable(op)
	}
	if originalCall := c.loadRecordedCall(op); originalCall.tool == nil || originalCall.isRedirected() {
		return nil, newRefusal(events.ContractChanged, op.Tool+" has moved to another server or is no longer available, so operation "+op.ID+" cannot be compensated on the server that ran it")
	}
	return op, nil
}

// checkCompensable refuses the compensation of original unless its effect is known to have happened. It applies before every attempt,
// because a late executor report can override a manual resolution while the compensation waits.
func checkCompensable(original *events.Op) *events.Refusal {
	if original.State.HasTakenEffect() {
		return nil
	}
	return newRefusal(events.InvalidState, "only an effect that is known to have happened can be compensated, and the operation's state is "+string(original.State))
}

// checkOriginalCommitted applies checkCompensable to the operation that op compensates, if any.
func (d *decisionBuilder) checkOriginalCommitted(op *events.Op) *events.Refusal {
	if !op.GetDetails().Compensates {
		return nil
	}
	return checkCompensable(d.State.FindOp(op.Details.PredecessorID))
}
