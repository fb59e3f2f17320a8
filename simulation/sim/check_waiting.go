package sim

import (
	"slices"
	"time"

	"writ/events"
)

// deduplicationWindow is the default of deduplicates.window.
const deduplicationWindow = time.Hour

// hasOutages reports whether the seed's tool server has outages and its agents often short tokens. It draws no random number, so the
// other seeds are unaffected.
func (sim *simulation) hasOutages() bool { return sim.seed%5 == 4 }

// scheduleOutages makes the tool server refuse connections for some intervals of duration, if the seed has outages.
func (sim *simulation) scheduleOutages(duration time.Duration) {
	if !sim.hasOutages() {
		return
	}
	for range 3 {
		sim.schedule(sim.drawDuration(duration), func() {
			sim.toolServer.downUntil = max(sim.toolServer.downUntil, sim.elapsed+sim.drawDuration(3*time.Second))
			sim.tracef("fault: the tool server is down until %s", sim.toolServer.downUntil)
			sim.recordCoverage("fault", "outage")
		})
	}
}

// injectShortOutage may start an outage now, if the seed has outages, so that an approval or a plan coincides with one.
func (sim *simulation) injectShortOutage() {
	if sim.hasOutages() && sim.faults.toolFailure > 0 && sim.drawBool(0.5) {
		sim.toolServer.downUntil = max(sim.toolServer.downUntil, sim.elapsed+sim.drawDuration(2*time.Second))
	}
}

func (s *toolServer) isDown() bool { return s.elapsed < s.downUntil }

// checkDeferral checks that only an approved call or a step waits for its server, and that a started call returns to waiting only
// after its executor has reported that it sent nothing.
func (c eventContext) checkDeferral() {
	op := c.op
	if op.approvalRequestedAt == 0 && op.opts.PlanID == "" {
		c.reportViolation(Liveness, "%s is deferred, but is neither approved nor a step", op.id)
	}
	if op.startCount == 0 {
		c.recordCoverage("deferral", "of a lookup")
		return
	}
	report := c.Command.Report
	if report == nil || report.Outcome != events.NotSent || !op.isInState(events.Started) || op.isEffect() && op.arrivalCount > 0 {
		c.reportViolation(AtMostOnce, "%s returns to waiting from state %s, but may have reached the tool server", op.id, op.getState())
	}
}

// observeDeferral undoes observeStart, so that the next start is checked like a first one.
func (c eventContext) observeDeferral() {
	op, object := c.op, c.op.formatObjectKey()
	op.setState(events.Pending)
	if op.wasDeferred = true; op.startCount == 0 {
		return
	}
	op.revertedStartCount, op.startCount = op.revertedStartCount+op.startCount, 0
	if object != "" && op.isEffect() {
		if c.lastChangeByObject[object] == op.startedRef {
			c.versionsByObject[object] -= 2
		}
		c.incrementObjectVersion()
	}
	if c.leasesByObject[object] == op {
		delete(c.leasesByObject, object)
	}
	if op.usedStandingApproval != nil {
		op.usedStandingApproval.useCount--
		op.usedStandingApproval = nil
	}
}

// checkEarlyRefusal checks that an unavailable server or a failed lookup does not end an approved call before its approval expires.
func (c eventContext) checkEarlyRefusal() {
	op, reason := c.op, c.event.Reason
	if c.event.State != events.NotStarted || reason != events.UpstreamUnavailable && reason != events.LookupFailed || !op.getState().IsRunning() {
		return
	}
	expiresAt := op.approvalRequestedAt.Add(approvalTTL)
	_, openErr := c.vault.Open(op.sealedArgs)
	// A ttl or a plan's deadline may have shortened the approval. An attempt after a lost executor is not deferred.
	isExempt := op.caller.parent != nil || op.opts.PlanID != "" || op.wasClockCorrected || op.isCancelled || op.resendCount > 0 || openErr != nil
	if op.approvalRequestedAt != 0 && c.Time < expiresAt && !isExempt {
		c.reportViolation(Liveness, "%s ends as %s, although its approval lasts until %s", op.id, reason, expiresAt)
	}
}

// findResendObstacle returns why op must not be sent again while its outcome is unknown, or "".
func (p *partition) findResendObstacle(op *operation) string {
	isDenied, _ := p.variant.evaluateRules(op.request, false)
	plan := p.opsByID[op.opts.PlanID]
	switch {
	case op.tool != "send" || p.variant == variantStrict:
		return "its tool does not deduplicate"
	case op.isCancelled:
		return "it was cancelled"
	case isDenied:
		return "the rules deny it"
	case plan != nil && (plan.isCancelled || !plan.isInState(events.Started)):
		return "its plan has ended"
	case slices.ContainsFunc(p.acceptedOps, func(o *operation) bool { return o.opts.RepeatsOpID == op.id && o.holdsClaim() && !o.wasResolved }):
		return "it was deliberately repeated"
	}
	return ""
}

// checkResend checks a further attempt of s.op.
func (c eventContext) checkResend() {
	op := c.op
	if !op.isInState(events.OutcomeUnknown) {
		return
	}
	c.recordCoverage("start", "again after an unknown outcome")
	if obstacle := c.findResendObstacle(op); obstacle != "" {
		c.reportViolation(AtMostOnce, "%s is sent again, but %s", op.id, obstacle)
	}
	if c.Time >= op.startedAt.Add(deduplicationWindow) {
		c.reportViolation(AtMostOnce, "%s is sent again after its deduplication window", op.id)
	}
}

// needsResend reports whether op has an unknown outcome that writ must settle by sending it again.
func (p *partition) needsResend(op *operation) bool {
	if !op.isInState(events.OutcomeUnknown) || p.findResendObstacle(op) != "" {
		return false
	}
	_, openErr := p.vault.Open(op.sealedArgs)
	hasRepeat := slices.ContainsFunc(p.acceptedOps, func(o *operation) bool { return o.opts.RepeatsOpID == op.id })
	return openErr == nil && !hasRepeat && op.caller.parent == nil && !op.caller.isInvalidAt(0) && !op.issuerWasRemoved && !p.isAtOtherServer(op) &&
		!p.isPaused(op.caller, op.request) && !p.taintedSubjects[op.caller.scopeKey("")]
}
