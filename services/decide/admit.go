package decide

import (
	"fmt"

	"writ/events"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

// admitCall decides a new call. The checks run in the order of this function and then of runChecks, and the first failure
// determines the reason.
func (d *decisionBuilder) admitCall() {
	req := d.cmd.Call
	d.Tenant = d.cmd.ResolveCaller().Tenant
	if op := d.State.FindOp(d.cmd.ID); op != nil { // The command is a redelivery.
		d.deliverOp(op, true, false)
		return
	}
	if req.CatalogVersion != d.tools.Version {
		d.Response.CatalogStale = true
		return
	}
	if d.Response.Refusal = d.checkPlanAssignment(req.GetOptions()); d.Response.Refusal != nil {
		return
	}
	c := d.newCallEvaluation(d.cmd.ID, d.cmd.ResolveCaller(), req)
	if parsed, ok := req.ParsedArgs.(*expr.Doc); ok {
		c.vars.Args = parsed
	}
	d.recordRootGrant(c.principal)
	// An edited call is sent by the approver, not by its caller, and continues the admitted call that it replaces.
	if c.isCallerWaiting = req.GetOptions().EditsOpID == ""; !c.isCallerWaiting {
		c.principal = WaiveTokenExpiry(c.principal)
	}

	accepted := events.Event{Kind: events.CallAccepted, IsEffect: c.isEffect(), Target: c.computeTarget()}
	if c.tool != nil {
		accepted.Upstream, accepted.Revision = c.tool.Upstream, c.tool.Revision
	} else if c.isPlan() {
		accepted.Upstream = events.PlanUpstream
	}
	keyedOp := c.findKeyedOp()
	accepted = accepted.WithBindsKey(!req.KeyHash.IsZero() && keyedOp == nil)

	refusal := findFirstRefusal(c.checkIdentity, c.checkCompleteness, c.checkAuthorization, c.checkPauses)
	if refusal != nil && (refusal.Code == events.Paused || refusal.Code == events.InsufficientScope) && keyedOp != nil && c.isSameRequest(keyedOp) &&
		!c.principal.HasRole(events.RoleAuditor) {
		refusal = nil // Return the state of the keyed operation, so that the caller does not repeat the effect.
	}
	if refusal != nil && refusal.Code == events.Paused && req.GetOptions().PlanID != "" {
		d.Events, d.Response.Refusal = nil, refusal // Without a record the step's key stays unused, and the planner retries.
		return
	}
	if refusal == nil {
		var predecessor *events.Op
		if predecessor, refusal = c.resolvePredecessor(keyedOp); predecessor != nil {
			accepted = accepted.WithRelatedOpID(predecessor.ID)
			accepted.RepeatsCommitted = c.repeatsCommitted
		}
		if c.inheritedApproval != nil { // An edited call inherits the editing approver's vote.
			if r := d.checkToolUnchanged(predecessor); r != nil {
				d.refuseAction(r)
			}
		}
	} else if keyedOp != nil && keyedOp.GrantID == c.principal.GrantID && c.isSameRequest(keyedOp) && keyedOp.State != events.NotStarted {
		// The refusal of a retry must not imply that the first attempt was refused.
		accepted = accepted.WithRelatedOpID(keyedOp.ID)
		refusal = newRefusal(refusal.Code, refusal.Detail+"; but operation "+keyedOp.ID+" was accepted earlier under this key, and may have run")
	}
	// Do not create an operation if the checks attached the call to an existing one, or refused the command without one.
	if d.OpID != "" || d.Response.Refusal != nil {
		return
	}
	if refusal == nil && c.refuseIfOverOpenLimit() {
		return
	}
	accepted.Approval = c.inheritedApproval
	if refusal == nil {
		accepted.RunScopes = c.listRunScopes(false)
	}
	d.OpID = c.opID
	c.emitEvent(accepted)
	if refusal != nil {
		c.refuseCall(refusal.Code, refusal.Detail)
		return
	}
	c.runChecks()
	if editedOpID := req.GetOptions().EditsOpID; editedOpID != "" && !d.Refused && d.OpID != "" {
		d.emitEvent(events.Event{
			Kind: events.OpSettled, OpID: editedOpID, State: events.NotStarted, Reason: events.ApprovalEdited,
			Detail: "an approver edited the arguments, and operation " + c.opID + " replaces this one",
		}.WithRelatedOpID(c.opID))
	}
}

// findFirstRefusal runs checks in order and returns the first refusal, or nil.
func findFirstRefusal(checks ...func() *events.Refusal) *events.Refusal {
	for _, check := range checks {
		if r := check(); r != nil {
			return r
		}
	}
	return nil
}

func (c *callEvaluation) checkIdentity() *events.Refusal {
	if c.principal.Subject == "" {
		return newRefusal(events.IdentityRequired, "the token has no subject")
	}
	if c.principal.GrantID == "" {
		return newRefusal(events.IdentityRequired, "the token has no grant ID")
	}
	return nil
}

func (c *callEvaluation) checkCompleteness() *events.Refusal {
	opts := c.req.GetOptions()
	isDerived := opts.RepeatsOpID != "" || opts.CompensatesOpID != "" || opts.EditsOpID != ""
	switch {
	case opts.ClosesOpID != "": // A close call claims no object, and a refusal here would be retried forever.
		return nil
	case c.req.ValidationError == events.RequestIncomplete:
		// The detail is recorded, so it omits the arguments.
		return newRefusal(events.RequestIncomplete, "the arguments do not identify the call's object")
	case c.req.Key != "" || isDerived:
		return nil
	case c.isEffect() && c.req.Protocol != events.ProtocolMCP:
		return newRefusal(events.RequestIncomplete, "an intent for an effect needs an idempotency key, but the key field is empty")
	case c.isEffect() && c.req.Run != nil:
		return newRefusal(events.RequestIncomplete, "an effect in a run needs an idempotency key, which distinguishes a retry from a second call of the same turn")
	case c.tool != nil && c.tool.Settings.Key == "required":
		return newRefusal(events.RequestIncomplete, c.req.Tool+" needs an idempotency key")
	}
	return nil
}

// refuseIfOverOpenLimit refuses the call as overloaded if its subject or tenant has reached the limit of unfinished operations,
// and reports whether it did.
func (c *callEvaluation) refuseIfOverOpenLimit() bool {
	limits := ResolveLimits(c.tools.Policy)
	switch subjectCount, tenantCount := c.State.CountRunningOps(c.principal.Tenant, c.principal.Subject); {
	case subjectCount >= limits.MaxOpenPerSubject:
		c.refuseOverloaded(fmt.Sprintf("the subject has too many unfinished operations: %d (limits.open_per_subject is %d)", subjectCount, limits.MaxOpenPerSubject))
	case tenantCount >= limits.MaxOpenPerTenant:
		// The detail omits tenantCount, which includes the operations of other subjects.
		c.refuseOverloaded(fmt.Sprintf("the tenant has too many unfinished operations (limits.open_per_tenant is %d)", limits.MaxOpenPerTenant))
	default:
		return false
	}
	return true
}

// runChecks takes a call from the contract check until it starts, waits or is refused. All checks run again after every wait.
func (c *callEvaluation) runChecks() {
	if c.isPlan() {
		c.startPlan()
		return
	}
	if c.req.GetOptions().ClosesOpID != "" {
		c.startCloseCall()
		return
	}
	// Each check returns true if it has decided the call, which skips the rest.
	_ = c.checkPlanStep() || c.checkContract() || c.checkAccounts() || c.checkHandle() || c.checkRedactedWrite() || c.ensureFreshFacts() || c.checkOwnership() || c.checkOnceKey() ||
		c.waitIfObjectBusy() || c.checkObjectState() || c.applyPolicy()
}

// checkContract refuses the call if its tool has changed or cannot be served, or if its arguments are invalid. It reports whether
// it refused.
func (c *callEvaluation) checkContract() bool {
	switch {
	case c.tool.Changed:
		return c.refuseCall(events.ContractChanged, "the server's definition of "+c.req.Tool+" differs from the pinned contract, revision "+c.tool.Revision)
	case c.op != nil && c.op.Revision != c.tool.Revision:
		return c.refuseCall(events.ContractChanged, fmt.Sprintf("another contract was pinned for %s while the call waited: the revision is %s, expected %s", c.req.Tool, c.tool.Revision, c.op.Revision))
	case c.isRedirected():
		return c.refuseCall(events.ContractChanged, c.req.Tool+" was moved to another server while the call waited")
	case c.tool.Fault != "":
		return c.refuseCall(events.ToolUnavailable, c.tool.Fault)
	case c.req.ValidationError != "":
		return c.refuseCall(c.req.ValidationError, invalidArgumentsDetail)
	case c.tool.Unlisted:
		return c.refuseCall(events.PolicyDenied, "the upstream allows only the tools that the configuration lists, and "+c.req.Tool+" is not listed")
	}
	return false
}

const invalidArgumentsDetail = "the arguments are not valid for the tool"

// checkRedactedWrite refuses a write that contains redaction markers, unless the caller could read the file that their values are
// restored from. It reports whether it refused.
func (c *callEvaluation) checkRedactedWrite() bool {
	if !c.req.GetOptions().RestoresRedacted {
		return false
	}
	args := c.openPayload(c.req.Args)
	if reader := c.tool.FindRestoreReader(args); reader != nil && !HasLookup(reader) && c.canRead(reader, catalog.BuildReadArguments(args)) {
		return false
	}
	return c.refuseCall(events.InvalidArguments, "an argument "+events.RedactionAdvice+". writ restores a value only from a file that the caller may read without approval")
}
