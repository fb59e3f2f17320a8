package decide

import (
	"writ/events"
)

// fetchOp responds to a request for an operation of the sender's subject.
func (d *decisionBuilder) fetchOp(f *events.Fetch) {
	principal := d.cmd.Principal
	op := d.State.FindOp(f.OpID)
	if f.OpID == "" {
		op = d.State.FindOpByKey(f.KeyHash)
	}
	if op == nil || op.Tenant != principal.Tenant || op.Subject != principal.Subject {
		d.Response.Refusal = newOpNotFoundRefusal()
		return
	}
	if r := d.checkFetch(op, f); r != nil {
		d.refuseAction(r)
		return
	}
	if f.Peek {
		d.OpID, d.Response.Withheld = op.ID, true
		return
	}
	d.deliverOp(op, f.IsOriginalCall && op.GrantID == principal.GrantID, f.ForStep)
}

// checkFetch returns why the sender may not learn even the state of op, or nil. The grant that made op always may.
func (d *decisionBuilder) checkFetch(op *events.Op, f *events.Fetch) *events.Refusal {
	principal := d.cmd.Principal
	if op.GrantID == principal.GrantID {
		return nil
	}
	if principal.HasRole(events.RoleAuditor) {
		return newAuditorRefusal(events.InsufficientScope)
	}
	if f.ReusesArgs {
		return d.newHandoverEvaluation(op, principal).checkAccess()
	}
	return d.checkCredential(principal, d.State.ListGrantChain(principal.GrantID))
}

// deliverOp responds with op, and records the handover of its outcome or the refusal of that handover. No extra record is needed
// for the response to the call that made op (isOrigin), or for a later step of the same plan (isForStep), because the outcome's own
// record covers both.
func (d *decisionBuilder) deliverOp(op *events.Op, isOrigin, isForStep bool) {
	withheld := d.handOverResult(op, isOrigin)
	if op.State.IsRunning() {
		return
	}
	isFirstDelivery := isUndelivered(op) && !d.Response.FromOtherAgent
	d.Response.Replayed = !isOrigin && !isFirstDelivery
	switch {
	case withheld != nil && isOrigin:
	case withheld != nil:
		d.emitEvent(events.Event{Kind: events.ActionRefused, Reason: withheld.Code, Detail: "the result of operation " + op.ID + " was withheld: " + withheld.Detail})
		d.Refused = true
	case isFirstDelivery && !op.Details.ConfirmsDelivery, op.ResultRef != 0 && !isOrigin && !isForStep:
		d.emitEvent(events.Event{Kind: events.OutcomeFetched, OpID: op.ID})
	}
}

// canAccessOp reports whether the sender may view op, including its arguments, and act on it.
func (d *decisionBuilder) canAccessOp(op *events.Op) bool {
	switch principal := d.cmd.Principal; {
	case principal.IsOperator():
		return true
	case principal.Tenant != op.Tenant || principal.HasRole(events.RoleAuditor):
		return false
	case principal.IsUser:
		return principal.Subject == op.Subject || d.isSenderApprover(op) || d.findSenderVote(op) != nil
	default:
		return principal.Subject == op.Subject && (d.controlsGrant(principal, op.GrantID) || !principal.Delegated && principal.Actor == op.Actor && len(d.State.ListGrantChain(op.GrantID)) == 1)
	}
}
