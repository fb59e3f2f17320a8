package sim

import (
	"strconv"
	"time"

	"writ/events"
	"writ/simulation/testutil"
)

// observeConfiguration applies an accepted configuration edit to the model.
func (c eventContext) observeConfiguration() {
	previous, next := c.configuration, c.requestedConfigurations[testutil.Must(strconv.Atoi(c.Command.System.Configure.Author))]
	if next.variant == variantMisspelled {
		c.reportViolation(TrustedRecords, "a configuration with a misspelled tool name in a rule was accepted")
	}
	c.configuration, c.configuredRef = next, c.ref
	c.wasObjectTypeRenamed = c.wasObjectTypeRenamed || next.pageRename != previous.pageRename
	if c.event.Settings == nil { // The log is still in format 1.
		return
	}
	retention := c.event.Settings.Retention()
	if next.retention != 0 && retention != next.retention || next.retention == 0 && retention < c.recordedRetention {
		c.reportViolation(ProtectionsPreserved, "the retention changed from %s to %s, but the configuration sets %s", c.recordedRetention, retention, next.retention)
	}
	c.recordedRetention = retention
	for _, h := range c.holders {
		if h.parent == nil && h.Issuer != "" && c.findPartition(h) == c.partition {
			// If the log had recorded the issuer, a token that was used stays invalid when the issuer is added again.
			h.isIssuerUntrusted, h.isRevoked = next.isIssuerRemoved, h.isRevoked || next.isIssuerRemoved && !previous.isIssuerRemoved && c.usedRootGrants[h.GrantID] && c.catalogSource.Settings != nil
		}
	}
	for _, op := range c.acceptedOps {
		op.issuerWasRemoved = op.issuerWasRemoved || op.caller != nil && findRootHolder(op.caller).isIssuerUntrusted
	}
}

// isAtOtherServer reports whether op was accepted for a different server than its upstream's current one.
func (m *model) isAtOtherServer(op *operation) bool {
	return op.usesTool(toolsByUpstream["bank"]) && op.policyAtAcceptance.bankHostIndex != m.bankHostIndex
}

// checkProtections checks a start against the protections that other operations acquired before the last accepted edit.
func (c eventContext) checkProtections() {
	op := c.op
	if !op.isEffect() || op.steps != nil {
		return
	}
	for _, other := range c.findOtherOps(op, func(o *operation) bool { return o.startCount > 0 && o.startedRef < c.configuredRef && !o.wasResolved }) {
		isSameTenant, isUnknown := other.caller.Tenant == op.caller.Tenant, other.isInState(events.OutcomeUnknown)
		isDeliberate := op.opts.RepeatsOpID != "" && other.isDuplicateOf(op.request)
		var lostProtection string
		switch {
		case op.usesTool(onceTools) && other.tool == op.tool && isSameTenant && other.holdsClaim() && op.hasSameOnceKey(other, c.hasExtendedOnceList):
			lostProtection = "once key"
		case isDeliberate:
		case isUnknown && other.isDuplicateOf(op.request) && other.settledRef < op.acceptedRef && !op.usesTool(repeatableTools) && op.opts.CompensatesOpID == "" && op.editor == nil:
			lostProtection = "unknown-outcome hold"
		case other.isEffect() && other.isInFlight() && op.formatObjectKey() != "" && other.formatObjectKey() == op.formatObjectKey():
			lostProtection = "hold on the object"
		case c.leasesByObject[op.formatObjectKey()] == other && c.isLeaseActive(other) && findRootHolder(op.caller) != findRootHolder(other.caller):
			lostProtection = "lease"
		}
		if lostProtection != "" {
			c.reportViolation(ProtectionsPreserved, "%s starts, but %s acquired a %s before the configuration was edited", op.id, other.id, lostProtection)
		}
	}
}

// hasSameOnceKey reports whether the once key of other excludes op. isExtended is whether op starts under the extended once list.
// If the list has changed since other started, the key always excludes op, because writ must refuse that edit.
func (op *operation) hasSameOnceKey(other *operation, isExtended bool) bool {
	return other.objectID == op.objectID && (op.tool != "refund" || !isExtended || !other.policyAtStart.hasExtendedOnceList || other.amount == op.amount)
}

func (c eventContext) isLeaseActive(lease *operation) bool {
	return c.Time < lease.startedAt.Add(time.Duration(lease.opts.LeaseSeconds)*time.Second) && !lease.caller.isInvalidAt(0)
}

// checkRecordTenant checks that a record refers to no operation, grant, standing approval or caller of another tenant.
func (p *partition) checkRecordTenant(ref events.Ref, r *events.Record) {
	var referenced []*holder
	if principal := r.Command.Principal; principal != nil && !principal.IsOperator() {
		referenced = append(referenced, p.findHolder(principal))
	}
	if action := r.Command.Action; action != nil {
		if op := p.opsByID[action.Target]; op != nil {
			referenced = append(referenced, op.caller)
		} else if approval := p.findStandingApproval(action.Target); approval != nil && approval.isIssued {
			referenced = append(referenced, approval.owner)
		} else if delegate := p.delegatesByID[action.Target]; delegate != nil && delegate.GrantID != "" {
			referenced = append(referenced, delegate)
		}
	}
	for _, h := range referenced {
		if h.Tenant != r.Tenant {
			p.reportViolation(RecordsInTenant, "record %s has tenant %q, but refers to tenant %q", ref, r.Tenant, h.Tenant)
		}
	}
}

// jumpAndCorrectClocks sets every clock ahead, and corrects it shortly afterwards.
func (sim *simulation) jumpAndCorrectClocks() {
	const offset = 10 * time.Minute
	sim.jumpClocks(offset)
	sim.schedule(sim.drawDuration(2*time.Second), func() {
		sim.tracef("all clocks go back by %s", offset)
		sim.clockOffset -= offset
	})
}

// observeClockCorrection clamps the model's timestamps to the corrected time, so that no permission lasts longer than its full
// duration from now.
func (c eventContext) observeClockCorrection() {
	clear(c.leasesByObject)
	for _, op := range c.acceptedOps {
		op.approvalRequestedAt, op.startedAt, op.settledAt, op.wasClockCorrected = min(op.approvalRequestedAt, c.Time), min(op.startedAt, c.Time), min(op.settledAt, c.Time), true
	}
}
