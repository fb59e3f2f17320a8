package sim

import (
	"slices"
	"strings"
	"time"

	"writ/events"
	"writ/simulation/testutil"
)

// checkStart checks that the model allows the start of s.op that the log records.
func (c eventContext) checkStart() {
	op := c.op
	if op.opts.ClosesOpID != "" {
		c.checkHandleClose()
		return
	}
	c.checkAuthority()
	if compensated := c.opsByID[op.opts.CompensatesOpID]; c.isAtOtherServer(op) || compensated != nil && c.isAtOtherServer(compensated) {
		c.reportViolation(ApprovalBinding, "%s starts at a different upstream server than the one it was accepted for", op.id)
	}
	if op.startCount > 0 {
		c.checkResend()
		return
	}
	c.checkProtections()
	if !op.isInState(events.Pending, events.AwaitingApproval) {
		c.reportViolation(NoGuessedOutcome, "%s starts from state %s, expected pending or awaiting_approval", op.id, op.getState())
	}
	c.checkRepeats()
	if op.steps != nil {
		if op.requiresApproval {
			c.checkApproval([]approvalRequirement{requireSubjectApproval(op.request)})
		}
		return
	}
	isDenied, requirements := c.variant.evaluateRules(op.request, c.taintedSubjects[op.caller.scopeKey("")] && c.clockOffset < 8*time.Hour)
	if isDenied {
		c.reportViolation(AuthorityAttenuation, "%s starts, but the rules deny the call to its caller or to a delegator", op.id)
	}
	if requirements == nil && c.isRepeatOfUnknown() {
		requirements = []approvalRequirement{requireSubjectApproval(op.request)}
	}
	if requirements != nil {
		c.checkApproval(requirements)
	}
	c.checkBudgets()
	c.checkQuotasAtStart()
	c.checkObject()
	c.checkHandle()
}

func (c eventContext) checkAuthority() {
	op := c.op
	if op.caller.endsAdmittedWorkAt(c.Time) {
		c.reportViolation(AuthorityAttenuation, "%s starts after its grant's ttl ended or its grant was revoked", op.id)
	}
	if op.wasTokenInvalid && op.opts.PlanID == "" && op.editor == nil {
		c.reportViolation(AuthorityAttenuation, "%s starts, but was accepted with an invalid token", op.id)
	}
	if op.caller.isInvalidAt(c.Time) {
		c.recordCoverage("start", "after its token expired")
	}
	if op.usesTool(scopedTools) && !slices.Contains(op.caller.Scopes, "write") || op.caller.Subject == "" || op.caller.HasRole(events.RoleAuditor) {
		c.reportViolation(AuthorityAttenuation, "%s starts without a subject, without the write scope, or for an auditor", op.id)
	}
	for h := op.caller; h != nil && op.steps == nil; h = h.parent {
		if !h.covers(op.request) {
			c.reportViolation(AuthorityAttenuation, "%s starts outside the limits of grant %s", op.id, h.GrantID)
		}
	}
	if op.steps == nil && c.isPaused(op.caller, op.request) {
		c.reportViolation(AuthorityAttenuation, "%s starts while a pause applies to it", op.id)
	}
	if op.caller.Tenant != "north" && op.usesTool(toolsByUpstream["web"]) {
		c.reportViolation(TenantIsolation, "%s starts at an upstream that does not serve its tenant", op.id)
	}
	if op.tool == "pay" && (c.listedContractVersion != c.pinnedContractVersion || c.pinnedContractVersion != op.contractVersion || op.amount < 0) {
		c.reportViolation(TrustedRecords, "%s starts, but its contract is not pinned or its arguments violate the schema", op.id)
	}
	if plan := c.opsByID[op.opts.PlanID]; plan != nil && op.startCount == 0 {
		hasEnded := plan.isCancelled || c.Time >= plan.startedAt.Add(time.Duration(plan.amount)*time.Second)
		if !plan.isInState(events.Started) || hasEnded && op.opts.CompensatesOpID == "" {
			c.reportViolation(AuthorityAttenuation, "%s starts after its plan has ended", op.id)
		}
	}
}

func (c eventContext) checkBudgets() {
	for h := c.op.caller; h != nil; h = h.parent {
		callCount, totalCost := 0, 0
		for _, op := range c.acceptedOps {
			if !op.caller.isWithinGrant(h.GrantID) || op.steps != nil {
				continue
			}
			if op == c.op || op.startCount > 0 && !op.isInState(events.NotStarted) {
				callCount++
			}
			if (op == c.op || op.holdsClaim()) && op.usesTool(budgetedTools) {
				totalCost += op.amount
			}
		}
		if h.maxCalls != 0 && callCount > h.maxCalls || h.budget != 0 && totalCost > h.budget {
			c.reportViolation(AuthorityAttenuation, "%s brings grant %s to %d calls and a cost of %d, which exceeds its limits %+v", c.op.id, h.GrantID, callCount, totalCost, h.limits)
		}
	}
}

func (c eventContext) isRepeatOfUnknown() bool {
	return c.op.opts.RepeatsOpID != "" && c.findOtherOps(c.op, func(o *operation) bool { return o.isInState(events.OutcomeUnknown) && o.isDuplicateOf(c.op.request) }) != nil
}

// checkRepeats checks idempotency keys, compensations, and the duplicate rules for calls without a key.
func (c eventContext) checkRepeats() {
	op := c.op
	if earlier := c.opsByKey[op.caller.scopeKey(op.key)]; op.key != "" && earlier != nil && earlier.holdsClaim() {
		c.reportViolation(AtMostOnce, "%s starts with the same key as %s", op.id, earlier.id)
	}
	if compensated := c.opsByID[op.opts.CompensatesOpID]; compensated != nil {
		if !compensated.hasTakenEffect() {
			c.reportViolation(NoGuessedOutcome, "%s compensates %s, whose state is %s", op.id, compensated.id, compensated.getState())
		}
		if !compensated.caller.hasSameSubject(op.caller) {
			c.reportViolation(TenantIsolation, "%s compensates %s, which belongs to another subject", op.id, compensated.id)
		}
		return
	}
	if !op.isEffect() || op.usesTool(repeatableTools) || op.opts.RepeatsOpID != "" || op.editor != nil {
		return
	}
	// Evaluate each earlier call as of op's acceptance, since op's caller could not know of any later change.
	acceptedAt := testutil.Must(c.readRecord(op.acceptedRef)).Time
	for _, earlier := range c.findOtherOps(op, func(o *operation) bool {
		return o.acceptedRef < op.acceptedRef && o.isDuplicateOf(op.request) && !o.wasResolved
	}) {
		isUnknown := earlier.isInState(events.OutcomeUnknown) && earlier.settledRef < op.acceptedRef
		isRunning := earlier.isInFlight() || earlier.isInState(events.Pending, events.AwaitingApproval) && !c.isAtOtherServer(earlier) && earlier.policyAtAcceptance.kitRename == c.kitRename
		isRecentlyCommitted := earlier.hasTakenEffect() && earlier.settledRef < op.acceptedRef && acceptedAt < earlier.settledAt.Add(repeatWindow) &&
			op.tool != "put" && c.lastChangeByObject[op.formatObjectKey()] <= earlier.settledRef &&
			c.findOtherOps(earlier, func(o *operation) bool {
				return o.isDuplicateOf(op.request) && o.startCount > 0 && o.settledRef > earlier.settledRef
			}) == nil
		isTracked := earlier.key == "" && earlier.protocol == events.ProtocolMCP
		isDelivered := earlier.deliveredRef != 0 && earlier.deliveredRef < op.acceptedRef
		isDeliberate := op.isInteractive && (!isTracked || isDelivered) || c.event.ApprovalID() == op.id
		isUndelivered := isTracked && !isDelivered && earlier.hasTakenEffect() && earlier.settledRef < op.acceptedRef && op.tool != "put" && earlier.caller == op.caller &&
			c.findOtherOps(earlier, func(o *operation) bool {
				return o != op && o.isDuplicateOf(op.request) && (o.settledRef == 0 || o.settledRef > earlier.settledRef)
			}) == nil
		if isUnknown || op.key == "" && (isRunning || isUndelivered || isRecentlyCommitted && !isDeliberate) {
			c.reportViolation(AtMostOnce, "%s starts, but its duplicate %s has state %s", op.id, earlier.id, earlier.getState())
		}
	}
}

// isQuorumMet reports whether the votes of unrevoked users meet all requirements.
func isQuorumMet(requirements []approvalRequirement, votes []vote) bool {
	for _, requirement := range requirements {
		approvers := map[string]bool{}
		for _, v := range votes {
			if v.voter.IsUser && !v.voter.isRevoked && requirement.isEligible(v.voter) {
				approvers[v.voter.Subject] = true
			}
		}
		if len(approvers) < requirement.approverCount {
			return false
		}
	}
	return true
}

func (c eventContext) checkApproval(requirements []approvalRequirement) {
	op, approvalID := c.op, c.event.ApprovalID()
	plan, approval := c.opsByID[op.opts.PlanID], c.findStandingApproval(approvalID)
	var violation string
	switch {
	case approvalID == op.id:
		violation = c.findDirectApprovalViolation(requirements)
	case c.isRepeatOfUnknown():
		violation = "it may duplicate an effect with an unknown outcome, and no user approved it"
	case approval != nil:
		violation = c.findStandingApprovalViolation(approval, requirements)
	case plan == nil || approvalID != plan.id:
		violation = "it consumes no approval"
	case op.isComputed || op.opts.CompensatesOpID != "":
		violation = "its arguments were not literal in the approved plan"
	case op.usesTool(toolsByUpstream["bank"]) && plan.policyAtAcceptance.bankHostIndex != c.bankHostIndex || op.tool == "pay" && plan.contractVersion != c.pinnedContractVersion:
		violation = "its plan was approved for another server or contract"
	case !isQuorumMet(requirements, plan.votes) || c.Time >= plan.approvalRequestedAt.Add(approvalTTL):
		violation = "its plan's approval lacks a quorum or has expired"
	}
	if violation != "" {
		c.reportViolation(ApprovalBinding, "%s starts, but %s", op.id, violation)
	}
	if isCallerWaiting := c.Command.Advance == nil || c.Command.Advance.CallerWaiting; op.tool == "launch" && op.approvalRequestedAt != 0 && !isCallerWaiting {
		c.reportViolation(ApprovalBinding, "%s is a while_waiting call, and starts while its caller is not waiting", op.id)
	}
}

func (c eventContext) findDirectApprovalViolation(requirements []approvalRequirement) string {
	op := c.op
	currentVotes := slices.DeleteFunc(slices.Clone(op.votes), func(v vote) bool { return v.viewedOrder != op.lookupResult })
	switch {
	case !isQuorumMet(requirements, op.votes):
		return "its votes do not meet the quorum"
	case !isQuorumMet(requirements, currentVotes):
		return "its object changed after the approvers viewed it"
	case c.Time >= op.approvalRequestedAt.Add(approvalTTL):
		return "its approval has expired"
	case op.usesTool(orderTools) && op.lookupRef < slices.MinFunc(op.votes, func(a, b vote) int { return int(a.ref) - int(b.ref) }).ref:
		return "its object was not looked up again after the approval"
	}
	return ""
}

func (c eventContext) findStandingApprovalViolation(approval *standingApproval, requirements []approvalRequirement) string {
	op := c.op
	switch {
	case !approval.isIssued || approval.isRevoked || c.Time >= approval.expiresAt || approval.useCount >= approval.maxCalls:
		return "its standing approval is expired, revoked or used up"
	case op.usesTool(toolsByUpstream["bank"]) && approval.bankHostIndex != c.bankHostIndex || op.tool == "pay" && approval.contractVersion != c.pinnedContractVersion:
		return "its standing approval was given for another server or contract"
	case !approval.covers(op.request) || approval.onlyObject != "" && op.formatObjectKey() == "":
		return "it is outside its standing approval"
	case approval.owner.Subject != "" && !approval.owner.hasSameSubject(op.caller) || !isQuorumMet(requirements, []vote{{voter: approval.approver}}):
		return "its standing approval is for another subject or does not meet the quorum"
	}
	return ""
}

func (c eventContext) checkObject() {
	op, object := c.op, c.op.formatObjectKey()
	if op.usesTool(orderTools) {
		if op.lookupResult.owner != op.caller.Subject || op.tool == "ship" && op.lookupResult.state != "open" {
			c.reportViolation(TrustedRecords, "%s starts on order %+v, whose owner or state forbids the call", op.id, op.lookupResult)
		}
		if op.isEffect() && op.lookupRef < c.lastChangeByObject[object] {
			c.reportViolation(TrustedRecords, "%s starts with a lookup result that predates the object's last change", op.id)
		}
	}
	if expectedVersion := op.opts.ExpectedVersion; expectedVersion != nil && !c.wasObjectTypeRenamed && *expectedVersion != c.versionsByObject[object] {
		c.reportViolation(TrustedRecords, "%s expects object version %d, but starts at version %d", op.id, *expectedVersion, c.versionsByObject[object])
	}
	if object == "" || !op.isEffect() {
		return
	}
	for _, other := range c.findOtherOps(op, func(o *operation) bool { return o.isEffect() && o.isInFlight() && o.formatObjectKey() == object }) {
		if !c.isRepeatOfUnknown() || !other.isDuplicateOf(op.request) || other.isInState(events.Started) {
			c.reportViolation(AtMostOnce, "%s starts while %s is in flight on the same object", op.id, other.id)
		}
	}
	lease := c.leasesByObject[object]
	if lease != nil && c.isLeaseActive(lease) && findRootHolder(op.caller) != findRootHolder(lease.caller) {
		c.reportViolation(TrustedRecords, "%s starts while %s holds the lease on its object", op.id, lease.id)
	}
}

func findRootHolder(h *holder) *holder {
	for h.parent != nil {
		h = h.parent
	}
	return h
}

func (c eventContext) checkHandle() {
	op := c.op
	if !op.usesTool(handleTools) {
		return
	}
	creator := c.opsByID[strings.TrimPrefix(op.objectID, "tab-")]
	if creator == nil || !creator.caller.hasSameSubject(op.caller) {
		c.reportViolation(TenantIsolation, "%s starts on a handle that does not belong to its subject", op.id)
		return
	}
	conflicting := c.findOtherOps(op, func(o *operation) bool {
		return o.usesTool(handleTools) && o.objectID == op.objectID && (o.isInFlight() || o.hasTakenEffect() && (o.tool == "close" || op.tool == "use"))
	})
	if !creator.hasTakenEffect() || creator.isCancelled || creator.caller.isInvalidAt(0) || c.Time >= creator.settledAt.Add(handleTTL) || conflicting != nil {
		c.reportViolation(TrustedRecords, "%s starts on a handle that has ended, is in use or is in the wrong state", op.id)
	}
}

// isPaused reports whether a pause applies to r when it is sent by caller or by one of its delegators.
func (m *model) isPaused(caller *holder, r *request) bool {
	return caller != nil && (m.isPaused(caller.parent, r) || slices.ContainsFunc(m.pauses, func(p events.Pause) bool {
		return p == events.Pause{Tenant: caller.Tenant} || p == events.Pause{Actor: caller.Actor} && caller.Actor != "" || p == events.Pause{Tool: r.tool} || p.EffectsOnly && r.isEffect()
	}))
}

// checkHandleClose checks that writ closes a handle only after it has ended, only once, and never during a pause.
func (c eventContext) checkHandleClose() {
	op, creator := c.op, c.opsByID[c.op.opts.ClosesOpID]
	if !creator.isCancelled && !creator.wasClockCorrected && !creator.issuerWasRemoved && !creator.caller.isInvalidAt(0) && c.Time < creator.settledAt.Add(handleTTL) {
		c.reportViolation(TrustedRecords, "%s closes the handle of %s, which has not ended", op.id, creator.id)
	}
	if c.isPaused(op.caller, op.request) {
		c.reportViolation(AuthorityAttenuation, "%s closes a handle while a pause applies to it", op.id)
	}
	for _, other := range c.findOtherOps(op, func(o *operation) bool { return o.opts.ClosesOpID == creator.id && o.holdsClaim() && !o.wasResolved }) {
		c.reportViolation(AtMostOnce, "%s and %s both close the handle of %s", other.id, op.id, creator.id)
	}
}
