package sim

import (
	"bytes"
	"slices"

	"writ/events"
	"writ/simulation/testutil"
)

// Checker names an invariant that every run must satisfy.
type Checker string

// The first ten checkers correspond to the promises in docs/concepts.md.
const (
	NoRecordNoEffect     Checker = "no-record-no-effect"
	AtMostOnce           Checker = "at-most-once"
	NoGuessedOutcome     Checker = "never-guess"
	ApprovalBinding      Checker = "approval-binds"
	AuthorityAttenuation Checker = "authority-narrows"
	TrustedRecords       Checker = "trusted-records"
	StateMatchesLog      Checker = "log-is-state"
	TamperDetection      Checker = "tampering-shows"
	TenantIsolation      Checker = "tenants-apart"
	NoCredentialLeak     Checker = "no-credential"
	// HandoverChecked requires that no caller receives a result that it could not get by making the call now.
	HandoverChecked Checker = "handover-checked"
	// ProtectionsPreserved requires that an accepted configuration edit loses no once key, hold, lease or retention period.
	ProtectionsPreserved Checker = "protections-kept"
	// QuotasEnforced requires that a call over a quota starts only with its own approval, and that a call that fits is not refused.
	QuotasEnforced Checker = "quotas-enforced"
	// RunRule requires that an unseen effect of a run answers one identical call in each turn, and blocks other calls of its tool.
	RunRule Checker = "run-rule"
	// RecordsInTenant requires that no record refers to anything of another tenant.
	RecordsInTenant Checker = "records-in-tenant"
	// DeterministicReplay requires that deciding a recorded command again produces the same record.
	DeterministicReplay Checker = "replays"
	// Liveness requires that nothing panics or livelocks, and that once faults stop every operation finishes or waits for a user.
	Liveness Checker = "settles"
)

// Checkers lists all checkers.
var Checkers = []Checker{
	NoRecordNoEffect, AtMostOnce, NoGuessedOutcome, ApprovalBinding, AuthorityAttenuation, TrustedRecords,
	StateMatchesLog, TamperDetection, TenantIsolation, NoCredentialLeak, HandoverChecked, ProtectionsPreserved, QuotasEnforced, RecordsInTenant, DeterministicReplay, Liveness,
	RunRule,
}

// checkArrival is called when a call reaches the tool server.
func (p *partition) checkArrival(op *operation) {
	if op.arrivalCount > op.startCount+op.revertedStartCount || op.isEffect() && op.arrivalCount > op.startCount {
		p.reportViolation(NoRecordNoEffect, "%s reached the tool server more often than the log records a start", op.id)
	}
	if op.isEffect() && op.arrivalCount > 1+op.resendCount {
		p.reportViolation(AtMostOnce, "%s reached the tool server %d times, more than its deduplicated retries allow", op.id, op.arrivalCount)
	}
}

// checkEffect is called when the tool server executes an effect.
func (p *partition) checkEffect(op *operation) {
	if op.isWronglyCleared() {
		p.reportViolation(NoGuessedOutcome, "%s took effect after writ had settled it as %s", op.id, op.getState())
	}
	if !op.usesTool(onceTools) || op.wasResolved {
		return
	}
	for _, other := range p.findOtherOps(op, func(o *operation) bool { return o.effectCount > 0 && !o.wasResolved }) {
		if other.tool == op.tool && op.hasSameOnceKey(other, op.policyAtStart.hasExtendedOnceList) && other.caller.Tenant == op.caller.Tenant {
			p.reportViolation(AtMostOnce, "%s and %s both took effect with the same once key", other.id, op.id)
		}
	}
}

// isWronglyCleared reports whether op took effect although writ, without a manual resolution, recorded that it did not.
func (op *operation) isWronglyCleared() bool {
	isClaimReleased := op.isInState(events.Failed) && !op.isInDoubt && (op.usesTool(onceTools) || op.usesTool(budgetedTools))
	return op.effectCount > 0 && (op.isInState(events.NotStarted) && op.reason != events.Resolved || isClaimReleased)
}

// checkSettlement compares the settled state with the tool server's record of the operation.
func (c eventContext) checkSettlement() {
	op, e := c.op, c.event
	if !op.isEffect() || op.steps != nil {
		return
	}
	if e.Reason == events.Resolved {
		if caller := c.findHolder(c.Command.Principal); !caller.IsUser {
			c.reportViolation(TrustedRecords, "agent grant %s resolved %s, but only a user may resolve", caller.GrantID, op.id)
		}
		return
	}
	isWrong := e.State.HasTakenEffect() && op.effectCount == 0 || e.State == events.NotStarted && op.effectCount > 0 || e.State == events.Failed && !op.returnedError
	if isWrong {
		c.reportViolation(NoGuessedOutcome, "%s is settled as %s, but the tool server recorded %+v", op.id, e.State, op.serverRecord)
	}
	isReversed := op.isInState(events.NotStarted) && e.State.HasTakenEffect() || op.hasTakenEffect() && e.State == events.NotStarted
	if isReversed && !slices.ContainsFunc(c.Events, func(e events.Event) bool { return e.Kind == events.AlarmRaised }) {
		c.reportViolation(NoGuessedOutcome, "%s changed from state %s to %s without an alarm", op.id, op.getState(), e.State)
	}
}

// checkActionIdempotent checks that a resent action is not applied a second time.
func (p *partition) checkActionIdempotent(r *events.Record) {
	if r.Command.Action == nil || r.Events[0].Kind == events.ActionRefused {
		return
	}
	if p.appliedActions[r.Command.ID] {
		p.reportViolation(AtMostOnce, "command %s with verb %s was applied twice", r.Command.ID, r.Command.Action.Verb)
	}
	p.appliedActions[r.Command.ID] = true
}

func (c eventContext) checkVoter(caller *holder) {
	if !caller.IsUser || caller.isInvalidAt(c.Time) || caller.HasRole(events.RoleAuditor) {
		c.reportViolation(TrustedRecords, "grant %s approved, but it is not a valid user credential that may approve", caller.GrantID)
	}
}

// checkDelegatedToken checks that the token of h carries no more authority than that of its parent.
func (p *partition) checkDelegatedToken(h *holder) {
	parent := h.parent
	hasExtraScope := slices.ContainsFunc(h.Scopes, func(scope string) bool { return !slices.Contains(parent.Scopes, scope) })
	if h.IsUser || hasExtraScope || h.Tenant != parent.Tenant || h.Subject != parent.Subject && (parent.Workload != "runtime" || parent.Delegated || h.Subject != "bob") {
		p.reportViolation(AuthorityAttenuation, "token %+v has more authority than its delegator %+v", h.Principal, parent.Principal)
	}
}

// checkEntitlement is called when an existing operation is returned to a caller.
func (c eventContext) checkEntitlement() {
	caller, op := c.findHolder(c.Command.ResolveCaller()), c.op
	if !caller.hasSameSubject(op.caller) {
		c.reportViolation(TenantIsolation, "grant %s received %s, which belongs to another subject", caller.GrantID, op.id)
	}
	if r := c.requestsByID[c.Command.ID]; c.event.Kind == events.CallAttached && r.opts.CompensatesOpID+r.opts.ClosesOpID == "" && !r.isDuplicateOf(op.request) {
		c.reportViolation(AtMostOnce, "command %s was attached to %s, which is a different request", c.Command.ID, op.id)
	}
	isAdmitted := caller == op.caller && c.isResponseToOriginalCall() || c.Command.Call != nil && c.Command.Call.GetOptions().PlanID != ""
	if (caller.endsAdmittedWorkAt(c.Time) || caller.isInvalidAt(c.Time) && !isAdmitted) && c.event.Reason != events.ResultWithheld {
		c.reportViolation(AuthorityAttenuation, "grant %s received %s after it expired or was revoked", caller.GrantID, op.id)
	}
	if c.event.Reason != events.ResultWithheld && op.hasResult {
		c.checkHandover(caller)
	}
}

// canAccess reports whether any role of h could entitle it to see or change op.
func (h *holder) canAccess(op *operation) bool {
	return h.IsOperator() || h.hasSameSubject(op.caller) || h.Tenant == op.caller.Tenant && h.IsUser && h.HasRole("finance") && (op.approvalRequestedAt != 0 || op.standingApprover != nil)
}

// checkOwner checks that a record has its operation's tenant, and that an action on the operation came from a holder with access
// to it.
func (c eventContext) checkOwner() {
	if c.Tenant != c.op.caller.Tenant {
		c.reportViolation(TenantIsolation, "record %s has tenant %q, but refers to %s of another tenant", c.ref, c.Tenant, c.op.id)
	}
	if c.Command.Action != nil && !c.findHolder(c.Command.Principal).canAccess(c.op) {
		c.reportViolation(TenantIsolation, "grant %s changed %s, to which it has no access", c.Command.Principal.GrantID, c.op.id)
	}
}

func (p *partition) checkNoSecret(location string, raw []byte) {
	if bytes.Contains(raw, []byte(payloadMarker)) || bytes.Contains(raw, []byte(upstreamCredential[len("Bearer "):])) {
		p.reportViolation(NoCredentialLeak, "%s contains a plaintext payload or credential", location)
	}
}

// checkSealedResult checks that a report's result, once decrypted, does not contain the upstream credential.
func (p *partition) checkSealedResult(r *events.Record) {
	if report := r.Command.Report; report != nil {
		if plaintext, _ := p.vault.Open(report.Result); bytes.Contains(plaintext, []byte(upstreamCredential[len("Bearer "):])) {
			p.reportViolation(NoCredentialLeak, "the result of %s contains the upstream credential", report.OpID)
		}
	}
}

// checkResponse is called when a leader sends a response.
func (p *partition) checkResponse(cmd *events.Command, response *events.Response, body []byte) {
	p.checkNoSecret("a response", body)
	p.checkDurability(cmd, response)
	if response.Refusal != nil {
		p.recordCoverage("reason", string(response.Refusal.Code))
	}
	if response.Op != nil {
		p.recordCoverage("state", string(response.Op.State))
	}
	if cmd.Principal == nil {
		return
	}
	caller := p.findHolder(cmd.Principal)
	p.checkIsolation(caller, cmd, response)
	p.checkResultRecorded(caller, cmd, response)
	if action := cmd.Action; action != nil && action.Verb == events.Revoke && response.Refusal == nil {
		for _, op := range p.inFlightByGrant[action.Target] {
			if op.isInFlight() && !slices.ContainsFunc(response.QueryResult.Ops, func(o *events.Op) bool { return o.ID == op.id }) {
				p.reportViolation(AuthorityAttenuation, "the response to revoking %s does not list %s, which is in flight", action.Target, op.id)
			}
		}
	}
}

// checkDurability checks that everything in a response is already in the durable log.
func (p *partition) checkDurability(cmd *events.Command, response *events.Response) {
	if returnedOp := response.Op; returnedOp != nil {
		if op := p.opsByID[returnedOp.ID]; op == nil || returnedOp.LastRef.Seq() > p.head.Seq || !slices.Contains(op.states, returnedOp.State) {
			p.reportViolation(NoRecordNoEffect, "a response reports %s as %s before the log records that state", returnedOp.ID, returnedOp.State)
		}
	}
	mustBeRecorded := cmd.Call != nil && response.Op != nil
	if action := cmd.Action; action != nil {
		mustBeRecorded = response.Refusal != nil && response.Refusal.Code != events.Overloaded ||
			response.Refusal == nil && (action.Verb == events.Delegate || action.Verb == events.CreateStandingApproval || action.Verb == events.Approve)
		// If the same user's standing approval has already started the operation, that start is the record of the approval.
		if op := p.opsByID[action.Target]; action.Verb == events.Approve && response.Refusal == nil && op != nil && op.standingApprover != nil {
			mustBeRecorded = !op.standingApprover.hasSameSubject(p.findHolder(cmd.Principal))
		}
	}
	if mustBeRecorded && !p.recordedCommands[cmd.ID] {
		p.reportViolation(NoRecordNoEffect, "command %s got a response before it was recorded", cmd.ID)
	}
	if r := cmd.Report; r != nil && isFinalReport(r) && !p.reportedWork[r.WorkID] {
		assignmentEvents := testutil.Must(p.readRecord(r.WorkID)).Events
		if op := p.opsByID[r.OpID]; op.isEffect() && op.steps == nil && slices.ContainsFunc(assignmentEvents, func(e events.Event) bool { return e.Kind == events.OpStarted }) {
			p.reportViolation(NoRecordNoEffect, "the outcome of %s was acknowledged but not recorded", r.OpID)
		}
	}
}

// checkIsolation checks that a response reveals nothing that caller may not access, including its existence.
func (p *partition) checkIsolation(caller *holder, cmd *events.Command, response *events.Response) {
	returnedOps := []*events.Op{response.Op}
	if result := response.QueryResult; result != nil {
		hasOtherTenantData := slices.ContainsFunc(result.Grants, func(g *events.Grant) bool { return g.Tenant != caller.Tenant }) ||
			slices.ContainsFunc(result.StandingApprovals, func(s events.StandingApproval) bool { return s.Tenant != caller.Tenant }) || result.Status != nil
		if hasOtherTenantData && !caller.IsOperator() {
			p.reportViolation(TenantIsolation, "grant %s received another tenant's grants, standing approvals or status", caller.GrantID)
		}
		if cmd.Query != nil {
			returnedOps = append(returnedOps, result.Ops...)
		}
	}
	for _, op := range returnedOps {
		if op != nil && p.opsByID[op.ID] != nil && !caller.canAccess(p.opsByID[op.ID]) && p.opsByID[op.ID].editor != caller {
			p.reportViolation(TenantIsolation, "grant %s received %s, to which it has no access", caller.GrantID, op.ID)
		}
	}
	target := ""
	if cmd.Fetch != nil {
		target = cmd.Fetch.OpID
	} else if cmd.Action != nil {
		target = cmd.Action.Target
	}
	if op := p.opsByID[target]; (target == "c0" || op != nil && !caller.canAccess(op)) && response.Refusal != nil && !caller.HasRole(events.RoleAuditor) {
		if r := response.Refusal; r.Code != events.GrantInvalid && (r.Code != events.NotFound || r.Detail != "there is no such operation") {
			p.reportViolation(TenantIsolation, "the refusal to grant %s reveals whether %s exists: %v", caller.GrantID, target, r)
		}
	}
	if op := response.Op; op != nil && op.Reason == events.ObjectNotAuthorized && op.GetDetails().Object.IsZero() {
		if previous := p.unauthorizedOp; previous != nil && previous.Detail != op.Detail {
			p.reportViolation(TenantIsolation, "the refusals for a missing object and another subject's object differ: %q and %q", previous.Detail, op.Detail)
		}
		p.unauthorizedOp = op
	}
	if op := response.Op; op != nil && op.Tool == "search" && op.ResultRef != 0 && op.Subject != "bob" && p.opsByID[op.ID] != nil && p.opsByID[op.ID].objectID == "b1" {
		p.reportViolation(TenantIsolation, "%s has a result that only bob may receive", op.ID)
	}
}
