package decide

import (
	"cmp"
	"fmt"
	"slices"

	"writ/events"
)

// decideAction decides an action that a user or an agent requested. Refusals are recorded too.
func (d *decisionBuilder) decideAction(a *events.Action) {
	if ref := d.State.FindAction(d.cmd.ID); ref != 0 && d.replayAction(a, d.readRecord(ref)) {
		return
	}
	principal := d.cmd.Principal
	r := d.checkCredential(principal, d.State.ListGrantChain(principal.GrantID))
	switch {
	case a.Verb == events.Revoke && a.Target == "": // Revoking one's own grant is always allowed.
		r = d.revokeGrant("")
	case r != nil:
	case principal.HasRole(events.RoleAuditor):
		r = newAuditorRefusal(events.NotPermitted)
	default:
		r = d.dispatchAction(a)
	}
	if r != nil {
		d.refuseAction(r)
	}
}

// replayAction builds the response to a redelivered action from its first record, and reports whether it did. Deciding the action
// again could restore a vote, a standing approval or a pause that has since been removed.
func (d *decisionBuilder) replayAction(a *events.Action, firstRecord *events.Record) bool {
	for _, e := range firstRecord.Events {
		switch {
		case e.Kind == events.ActionRefused:
			d.Response.Refusal = newRefusal(e.Reason, e.Detail)
		case a.Verb == events.Delegate || a.Verb == events.Revoke:
			return false // Both are irreversible, and their responses are built from the state.
		case e.Kind == events.SubjectRevoked:
			d.describeSubjectRevocation(firstRecord.Tenant, a.Subject, d.State.FindSubjectRevocation(firstRecord.Tenant, a.Subject))
		case e.StandingApproval != nil:
			d.Response.QueryResult = &events.QueryResult{StandingApprovals: []events.StandingApproval{*e.StandingApproval}}
		case e.Passkey != nil && a.Passkey != nil:
			d.Response.QueryResult = &events.QueryResult{Passkeys: []events.Passkey{*e.Passkey}}
		case e.OpID != "":
			d.OpID, d.Response.Withheld = e.OpID, true
		}
	}
	return true
}

func (d *decisionBuilder) refuseAction(r *events.Refusal) {
	d.Events = []events.Event{{Kind: events.ActionRefused, Reason: r.Code, Detail: r.Detail}}
	d.Response.Refusal, d.Refused, d.OpID, d.Tenant = r, true, "", ""
	if d.cmd.Principal != nil {
		d.assignRefusalTenant()
	}
}

func (d *decisionBuilder) dispatchAction(a *events.Action) *events.Refusal {
	switch {
	case a.Verb == events.Delegate && a.Terms != nil:
		return d.delegateGrant(a.Terms)
	case a.Verb == events.Revoke:
		return d.revokeGrant(a.Target)
	case a.Verb == events.RevokeSubject || a.Verb == events.DisableSubject || a.Verb == events.EnableSubject:
		return d.revokeSubject(a)
	case a.Verb == events.CreateStandingApproval && a.StandingApproval != nil:
		return d.createStandingApproval(*a.StandingApproval)
	case a.Verb == events.RevokeStandingApproval:
		return d.revokeStandingApproval(a.Target)
	case a.Passkey != nil && (a.Verb == events.EnrollPasskey || a.Verb == events.ConfirmPasskey || a.Verb == events.RemovePasskey):
		return d.changePasskey(a)
	case (a.Verb == events.PauseCalls || a.Verb == events.ResumeCalls || a.Verb == events.Pin) && !d.cmd.Principal.IsOperator():
		return newRefusal(events.NotPermitted, "the action "+string(a.Verb)+" requires an operator token")
	case a.Verb == events.Pin:
		if r := d.checkOutsideUpstreamHosts(a.Target); r != nil {
			return r
		}
		return d.pinContracts(a)
	case a.Pause != nil:
		return d.setPause(*a.Pause, a.Verb == events.PauseCalls)
	}
	op := d.State.FindOp(a.Target)
	if op == nil || !d.canAccessOp(op) {
		return newOpNotFoundRefusal()
	}
	d.OpID, d.Tenant, d.Response.Withheld = op.ID, op.Tenant, true
	switch a.Verb {
	case events.Approve:
		return d.approveOp(op)
	case events.Deny:
		return d.denyOp(op)
	case events.Withdraw:
		return d.withdrawVote(op)
	case events.Resolve:
		if r := d.checkOutsideCallerHost(op, a.Verb); r != nil {
			return r
		}
		return d.resolveOp(op, a.ResolvedState)
	case events.ReadOriginal:
		return d.readOriginal(op)
	case events.Cancel:
		return d.cancelOp(op)
	case events.Release:
		return d.releaseLease(op)
	case events.Reply:
		return d.provideInput(op, a.InputRound)
	}
	// The detail omits a.Verb, which is free text from the caller here.
	return newRefusal(events.InvalidRequest, "this version of writ does not support the action requested for operation "+op.ID)
}

func (d *decisionBuilder) setPause(p events.Pause, enable bool) *events.Refusal {
	d.Tenant = p.Tenant
	switch paused := slices.Contains(d.State.Meta().Pauses, p); {
	case p.Subject != "" && d.tools.Format < events.Format2:
		return d.checkFormat2("pausing a subject")
	case enable && !paused:
		d.emitEvent(events.Event{Kind: events.CallsPaused})
	case !enable && paused:
		d.emitEvent(events.Event{Kind: events.CallsResumed})
	case !enable:
		// The detail omits the fields of p, which are free text from the caller.
		return newRefusal(events.NotFound, "no such pause exists; run writ status to list the pauses")
	}
	d.AffectsAllOperations = true
	return nil
}

// cancelOp cancels op as far as possible. An attempt that has started continues, and its outcome is recorded.
func (d *decisionBuilder) cancelOp(op *events.Op) *events.Refusal {
	switch details := op.GetDetails(); {
	case op.State.IsUnstarted():
		d.settleOp(op, events.Event{State: events.NotStarted, Reason: events.Cancelled, Detail: "the operation was cancelled before it started"})
	case details.Cancelled || op.State != events.Started && details.CreatedHandle.IsZero() && (op.State != events.OutcomeUnknown || !d.mayResend(op)):
	default:
		e := events.Event{Kind: events.OpCancelled, OpID: op.ID}
		d.AffectsAllOperations = op.Upstream == events.PlanUpstream
		if op.Work != nil && (d.AffectsAllOperations || !op.IsEffect) {
			e.Work = &events.Work{Job: events.JobCancel, WorkerID: op.Work.WorkerID}
		}
		d.emitEvent(e)
	}
	return nil
}

// provideInput forwards the caller's input for the given round to the server that requested it.
func (d *decisionBuilder) provideInput(op *events.Op, round int) *events.Refusal {
	switch details := op.GetDetails(); {
	case d.cmd.Principal.Subject != op.Subject || d.cmd.Principal.Actor != op.Actor:
		return newRefusal(events.NotPermitted, "only the subject and actor that submitted operation "+op.ID+" can provide the input that the server requested")
	case round < 1 || round > details.InputRound:
		return newRefusal(events.InvalidState, fmt.Sprintf("operation %s has not requested input round %d: it has requested %d rounds, numbered from 1", op.ID, round, details.InputRound))
	case round == details.InputRound && details.InputRef != 0 && op.Work != nil:
		d.emitEvent(events.Event{Kind: events.InputProvided, OpID: op.ID, Work: &events.Work{Job: events.JobInput, WorkerID: op.Work.WorkerID}})
	}
	return nil
}

// hiddenTarget replaces an Action.Target in the record of a refusal if the target does not belong to the record's tenant.
const hiddenTarget = "(unknown id)"

// assignRefusalTenant sets the tenant of a refusal's record: for the operator the tenant of the command's target, and for any
// other sender its own tenant. A missing target and a target in another tenant are hidden in the same way.
func (d *decisionBuilder) assignRefusalTenant() {
	d.Tenant = d.cmd.ResolveCaller().Tenant
	action := d.cmd.Action
	if action == nil || action.Verb == events.Pin {
		return
	}
	targetTenant := d.findActionTenant(action)
	if d.cmd.Principal.IsOperator() {
		d.Tenant = cmp.Or(targetTenant, d.Tenant)
	}
	d.hidesTarget = action.Target != "" && targetTenant != d.Tenant
}

// findActionTenant returns the tenant of the target of action, or "" if the target does not exist.
func (d *decisionBuilder) findActionTenant(action *events.Action) string {
	switch {
	case action.StandingApproval != nil:
		return action.StandingApproval.Tenant
	case action.Pause != nil:
		return action.Pause.Tenant
	case action.Passkey != nil:
		return cmp.Or(action.Passkey.Tenant, d.cmd.Principal.Tenant)
	case action.Subject != "":
		return action.Tenant
	}
	if op := d.State.FindOp(action.Target); op != nil {
		return op.Tenant
	}
	if grant := d.State.FindGrant(action.Target); grant != nil {
		return grant.Tenant
	}
	for _, standingApproval := range d.State.ListStandingApprovals() {
		if standingApproval.ID == action.Target {
			return standingApproval.Tenant
		}
	}
	return ""
}

// buildRecordedCommand returns the copy of c that is written to the log.
func (d *Decision) buildRecordedCommand(c *events.Command) events.Command {
	recorded := *c
	if d.hidesTarget {
		recorded.Action = new(*c.Action)
		recorded.Action.Target = hiddenTarget
	}
	if c.System != nil && c.System.IsErasureReapplied && d.RulesVersion < events.Rules2 { // Format 1 has neither this field nor legal holds.
		recorded.System = &events.System{Erasure: c.System.Erasure}
	}
	if c.Call != nil && c.Call.Run != nil {
		recorded.Call = new(*c.Call)
		recorded.Call.Run = d.buildRecordedRun(c.Call.Run)
	}
	return recorded
}
