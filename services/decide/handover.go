package decide

import (
	"errors"
	"slices"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

// handOverResult responds to the sender with op. Every recorded result is returned through this function, whether it was requested
// by key, by ID, by an identical call or by a plan. If the sender may not receive the result, the response has only the state of
// op and the refusal, which is also returned.
//
// isOrigin is true if the sender is the call that created op and is still waiting for it. That call has just passed every check,
// and its response does not depend on the expiry of its token.
func (d *decisionBuilder) handOverResult(op *events.Op, isOrigin bool) (withheld *events.Refusal) {
	principal, details := d.cmd.ResolveCaller(), op.GetDetails()
	isConflict := details.FactsRef != 0 && (op.Reason == events.InvalidState || op.Reason == events.VersionConflict)
	hasPayload := op.ResultRef != 0 || details.InputRef != 0
	if d.OpID = op.ID; isOrigin && d.tools.Format >= events.Format2 && principal.Expires != 0 && d.now >= principal.Expires {
		principal = WaiveTokenExpiry(principal)
	}
	withheld = d.checkCredential(principal, d.State.ListGrantChain(principal.GrantID))
	if withheld == nil && (op.GrantID != principal.GrantID || hasPayload && !isOrigin || isConflict) {
		c := d.newHandoverEvaluation(op, principal)
		d.Response.FromOtherAgent = !c.isSameAgent()
		if hasPayload || op.State.IsRunning() { // The progress messages of a running call are part of its result.
			withheld = c.checkHandover(d.Response.FromOtherAgent)
		}
		if withheld == nil && hasPayload {
			c.taintSubject()
		}
		d.Response.ShowObject = isConflict && c.canReadObject()
	}
	d.Response.Withheld, d.Response.WithheldBy = withheld != nil, withheld
	d.Response.ConfirmDelivery = withheld == nil && !d.Response.FromOtherAgent && details.ConfirmsDelivery && isUndelivered(op)
	return withheld
}

// isUndelivered reports whether op has a known outcome that its caller has not received.
func isUndelivered(op *events.Op) bool {
	details := op.GetDetails()
	return details.Undelivered && !op.State.IsRunning() && op.State != events.OutcomeUnknown && (op.State != events.NotStarted || details.Approval != nil)
}

// newHandoverEvaluation returns an evaluation of the call of op as if principal made it now. It reads the record of op only if an
// expression needs the arguments.
func (d *decisionBuilder) newHandoverEvaluation(op *events.Op, principal *events.Principal) *callEvaluation {
	req := &events.Call{Tool: op.Tool}
	if op.Upstream == events.PlanUpstream {
		req = d.readRecord(op.CallRef).Command.Call
	} else if d.tools.FindMethod(op.Upstream, op.Tool) != nil {
		req.Upstream = op.Upstream
	}
	c := d.newCallEvaluation(op.ID, principal, req)
	c.vars.Args = expr.NewLazyDoc(func() []byte { return d.openPayload(d.readRecord(op.CallRef).Command.Call.Args) })
	c.op = op
	c.loadFacts(op)
	return c
}

// isSameAgent reports whether c.principal has the same workload and delegation chain as the caller of c.op, or delegated to that
// caller. The actor's name alone proves nothing, because a grant holder chooses the names of its sub-agents.
func (c *callEvaluation) isSameAgent() bool {
	if c.controlsGrant(c.principal, c.op.GrantID) {
		return true
	}
	if c.op.Actor != c.principal.Actor {
		return false
	}
	originalCaller := c.readRecord(c.op.CallRef).Command.ResolveCaller()
	return originalCaller.Workload == c.principal.Workload && slices.Equal(originalCaller.Delegators, c.principal.Delegators)
}

// checkHandover returns why c.principal could not get the result of c.op by making the same call now, or nil.
func (c *callEvaluation) checkHandover(isOtherAgent bool) *events.Refusal {
	r := findFirstRefusal(c.checkAccess, c.checkPauses)
	if r == nil && c.tool != nil && isOtherAgent {
		r = c.checkOtherAgent()
	}
	if r == nil && c.tool != nil {
		r = c.checkRelease()
	}
	if r != nil && c.PayloadErased {
		return newRefusal(events.Erased, "the operation's payloads have been erased, so access to the result of "+c.op.Tool+" cannot be checked")
	}
	return r
}

// checkAccess applies the caller's grants and the deny rules to the call of c.op.
func (c *callEvaluation) checkAccess() *events.Refusal {
	if !c.isPlan() && (c.tool == nil || !c.isAtUpstreamOfOp()) {
		return newRefusal(events.UnknownTool, "the operation called "+c.op.Tool+" at server "+c.op.Upstream+", which this caller cannot use")
	}
	if r := c.checkAuthorization(); r != nil || c.isPlan() {
		return r
	}
	if c.tool.Unlisted {
		return newRefusal(events.PolicyDenied, "the configuration no longer lists "+c.op.Tool)
	}
	if verdict := c.evaluateRules(); verdict.Decision == config.Deny && !c.tools.Policy.Observe {
		return newRefusal(events.PolicyDenied, "the rule "+verdict.Rule+" denies this call to this caller")
	}
	return nil
}

// isAtUpstreamOfOp reports whether the caller's tool belongs to the upstream that c.op called, under its current or a former name.
func (c *callEvaluation) isAtUpstreamOfOp() bool {
	return c.tool.Upstream == c.op.Upstream || !c.tool.UpstreamPolicy.Isolated && slices.Contains(c.tool.UpstreamPolicy.RenamedFrom, c.op.Upstream) ||
		slices.ContainsFunc(c.tool.Identity.Format1Scopes, func(s catalog.HashScope) bool { return s.Upstream == c.op.Upstream })
}

// checkOtherAgent runs the checks whose results are specific to the agent that made c.op.
func (c *callEvaluation) checkOtherAgent() *events.Refusal {
	if !c.tools.Policy.Observe && c.evaluateRules().Decision == config.Approve {
		return newRefusal(events.ApprovalRequired, "the call to "+c.op.Tool+" needs approval, and the existing operation belongs to another agent")
	}
	for _, hash := range [...]events.Hash{c.op.GetDetails().Handle, c.op.GetDetails().CreatedHandle} {
		if h := c.State.FindHandle(hash); h != nil && (h.Workload != c.principal.Workload || h.Purpose != c.vars.Purpose) {
			// The handle's workload and purpose are omitted because they belong to another agent.
			return newRefusal(events.HandleInvalid, "the operation's handle belongs to another workload or purpose")
		}
	}
	if object := c.tool.Object; object != nil && object.Precondition != nil && !c.satisfiesCondition(object.Precondition) {
		return newRefusal(events.InvalidState, "for this caller the object does not meet "+object.Precondition.Source())
	}
	return nil
}

// checkRelease evaluates the tool's release condition on the recorded result.
func (c *callEvaluation) checkRelease() *events.Refusal {
	if c.tool.Release == nil || c.op.ResultRef == 0 {
		return nil
	}
	c.vars.Result = expr.NewResultDoc(c.openPayload(c.op.ExtractResult(c.readRecord(c.op.ResultRef))))
	if !c.satisfiesCondition(c.tool.Release) {
		return newRefusal(events.ResultWithheld, "the result does not meet the tool's release condition for this caller (tool "+c.op.Tool+")")
	}
	return nil
}

// canReadObject reports whether the caller could call the lookup tool for the object that c.op conflicted with, without approval
// and without becoming tainted.
func (c *callEvaluation) canReadObject() bool {
	if c.tool == nil || c.tool.Object == nil || c.tool.Object.Lookup == nil {
		return false
	}
	lookup := c.tool.Object.Lookup
	args, err := lookup.BuildArgs(&c.vars)
	return err == nil && c.canRead(lookup.Tool, args)
}

// canRead reports whether the caller could call reader with args, without approval and without becoming tainted.
func (c *callEvaluation) canRead(reader *catalog.Tool, args []byte) bool {
	readCall := c.newCallEvaluation("", c.principal, &events.Call{Tool: reader.Name})
	readCall.vars.Args, readCall.vars.Object = expr.NewDoc(args), c.vars.Object
	tool := readCall.tool
	if tool != reader || tool.Changed || tool.Unlisted || tool.Fault != "" || tool.Release != nil || isUntrusted(tool) {
		return false
	}
	return findFirstRefusal(readCall.checkAuthorization, readCall.checkPauses) == nil && readCall.evaluateRules().Decision == config.Allow
}

// confirmDelivery records that the outcome of the operation opID has reached its caller.
func (d *decisionBuilder) confirmDelivery(opID string) {
	if op := d.State.FindOp(opID); op != nil && isUndelivered(op) {
		d.Tenant = op.Tenant
		d.emitEvent(events.Event{Kind: events.OutcomeDelivered, OpID: opID})
	}
}

// withholdArchivedResult responds with only the state of an earlier operation if its handover checks could not read an archived
// record. It records nothing, because a replay that has the archive file would decide differently. A call that would bind a new
// key must be recorded, so its decision still fails.
func (d *decisionBuilder) withholdArchivedResult() {
	if !errors.Is(d.readErr, events.ErrArchiveUnavailable) || d.cmd.Call == nil && d.cmd.Fetch == nil || d.State.FindOp(d.OpID) == nil {
		return
	}
	if slices.ContainsFunc(d.Events, func(e events.Event) bool { return e.Kind == events.CallAttached && e.BindsKey() }) {
		return
	}
	d.readErr, d.Events, d.Refused = nil, nil, false
	d.Response = events.Response{
		Replayed: true, Repeated: d.Response.Repeated, LaterEffects: d.Response.LaterEffects,
		Withheld: true, WithheldBy: newRefusal(events.ResultWithheld, events.ErrArchiveUnavailable.Error()),
	}
}
