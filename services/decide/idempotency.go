package decide

import (
	"writ/events"
)

// resolvePredecessor relates a new call to earlier operations. It attaches the call to one of them, refuses it, or lets it
// continue. It returns the operation that the call conflicts with, repeats, compensates or replaces. keyedOp is the operation that
// has the call's key, or nil.
func (c *callEvaluation) resolvePredecessor(keyedOp *events.Op) (*events.Op, *events.Refusal) {
	if c.req.KeyHash.IsZero() {
		if ref := c.State.FindAttachment(c.opID); ref != 0 {
			return nil, c.replayAttachment(c.readRecord(ref))
		}
	}
	opts := c.req.GetOptions()
	switch {
	case keyedOp != nil && !c.isSameRequest(keyedOp):
		return keyedOp, newRefusal(events.IdempotencyConflict, "the key belongs to operation "+keyedOp.ID+", which is a different request")
	case keyedOp != nil:
		return nil, c.attachTo(keyedOp)
	case opts.EditsOpID != "":
		return c.admitEdit(c.State.FindOp(opts.EditsOpID))
	case opts.ClosesOpID != "":
		return c.admitClose(c.State.FindOp(opts.ClosesOpID))
	case opts.CompensatesOpID != "":
		return c.admitCompensation(c.State.FindOp(opts.CompensatesOpID))
	case opts.RepeatsOpID != "":
		return c.admitRepeat(c.State.FindOp(opts.RepeatsOpID))
	}
	if predecessor, r, isDecided := c.applyRunRule(); isDecided {
		return predecessor, r
	}
	if duplicate := c.findAttachableDuplicate(); duplicate != nil && opts.PlanID != "" {
		// A step never attaches to another operation, because its plan would then count and compensate an effect that it did not
		// cause.
		return duplicate, newUnsettledDuplicateRefusal(duplicate)
	} else if duplicate != nil {
		return nil, c.attachTo(duplicate)
	}
	if c.req.Key == "" && c.tool != nil {
		return c.guardRepeat()
	}
	return nil, nil
}

func newUnsettledDuplicateRefusal(duplicate *events.Op) *events.Refusal {
	return newRefusal(events.OnceHeld, "an identical effect may have happened, and is not settled: operation "+duplicate.ID)
}

// findAttachableDuplicate returns the identical unfinished operation that the call attaches to, or nil.
func (c *callEvaluation) findAttachableDuplicate() *events.Op {
	allowsRepeats := c.tool != nil && c.tool.Settings.Repeat == "run"
	for _, op := range c.findOpenDuplicates() {
		switch planID := op.GetDetails().PlanID; {
		case planID != "" && planID == c.req.GetOptions().PlanID: // Identical steps of one plan are deliberate.
		case op.State == events.OutcomeUnknown:
			if !allowsRepeats {
				return op
			}
		case c.req.Key != "":
		case !allowsRepeats || op.GetDetails().Undelivered:
			return op
		}
	}
	return nil
}

// attachTo responds to the call with op, which is an identical request.
func (c *callEvaluation) attachTo(op *events.Op) *events.Refusal {
	if approvalID := c.req.GetOptions().ApprovalID; approvalID != "" {
		if mismatch := c.findOpApprovalMismatch(op, approvalID); mismatch != "" {
			return newInvalidApprovalRefusal(approvalID, mismatch)
		}
	}
	bindsKey := !c.req.KeyHash.IsZero() && c.findKeyedOp() == nil
	c.decisionBuilder.emitEvent(events.Event{Kind: events.CallAttached, OpID: op.ID}.WithBindsKey(bindsKey))
	eventIndex := len(c.Events) - 1
	if c.Response.Replayed = true; c.handOverResult(op, false) != nil {
		c.Events[eventIndex].Reason, c.Refused = events.ResultWithheld, true
	}
	return nil
}

// replayAttachment responds to a redelivered command with the operation that record attached it to. If it were decided again, the
// call could run although its sender was told that it did not.
func (c *callEvaluation) replayAttachment(record *events.Record) *events.Refusal {
	for _, e := range record.Events {
		if e.Kind == events.CallAttached && e.Reason == events.AlreadyDone {
			return c.attachAsRepeat(c.State.FindOp(e.OpID))
		} else if e.Kind == events.CallAttached {
			return c.attachTo(c.State.FindOp(e.OpID))
		}
	}
	return newOpNotFoundRefusal() // The record could not be read, so the decision is discarded.
}

func (c *callEvaluation) ownsOp(op *events.Op) bool {
	return op != nil && op.Tenant == c.principal.Tenant && op.Subject == c.principal.Subject
}

func newOpNotFoundRefusal() *events.Refusal {
	// The detail is constant, so that another subject's operation is indistinguishable from a missing one.
	return newRefusal(events.NotFound, "there is no such operation")
}
