package sim

import (
	"time"

	"writ/events"
)

// quotasYAML is appended to the policy of the seeds that have quotas. The constants below repeat its settings for the model.
const quotasYAML = `quotas:
  - {name: payments, tools: [pay], key: args.id, amount: args.n, max: 60, window: 20s}
  - {name: messages, tools: [send], max: 2, window: 20s, then: approve}
`

const (
	quotaWindow      = 20 * time.Second
	maxPaymentTotal  = 60
	maxMessagesCount = 2
)

// hasQuotas reports whether the seed's policies have quotas. It draws no random number, so the other seeds are unaffected.
func (sim *simulation) hasQuotas() bool { return sim.seed%4 == 3 }

// exceedsQuota reports whether starting s.op now would exceed the quota of its tool.
func (c eventContext) exceedsQuota() bool {
	op := c.op
	charged := c.findOtherOps(op, func(o *operation) bool {
		return o.tool == op.tool && o.caller.Tenant == op.caller.Tenant && o.holdsClaim() &&
			o.policyAtStart.quotasEnabled && !o.isChargeExpired && c.Time < o.startedAt.Add(quotaWindow)
	})
	total, count := op.amount, 1
	for _, other := range charged {
		if other.objectID == op.objectID {
			total += other.amount
		}
		if other.caller.Subject == op.caller.Subject {
			count++
		}
	}
	return c.quotasEnabled && c.variant != variantObserve && (op.tool == "pay" && total > maxPaymentTotal || op.tool == "send" && count > maxMessagesCount)
}

// checkQuotasAtStart checks that s.op exceeds no quota, unless the quota allows that with the operation's own approval.
func (c eventContext) checkQuotasAtStart() {
	switch op := c.op; {
	case !c.exceedsQuota():
	case op.tool == "pay":
		c.reportViolation(QuotasEnforced, "%s starts, although it exceeds a quota that denies", op.id)
	case c.event.ApprovalID() != op.id || !isQuorumMet([]approvalRequirement{requireSubjectApproval(op.request)}, op.votes):
		c.reportViolation(QuotasEnforced, "%s exceeds a quota, and starts without its own approval", op.id)
	default:
		c.recordCoverage("start", "approved over a quota")
	}
}

// checkQuotaRefusal checks that only a call that exceeds a quota is refused as quota_exceeded.
func (c eventContext) checkQuotaRefusal() {
	if c.event.Reason == events.QuotaExceeded && !c.exceedsQuota() {
		c.reportViolation(QuotasEnforced, "%s is refused as quota_exceeded, although it fits", c.op.id)
	}
}

// markExpiredCharges marks the charges that had expired before the clock was set back, since they stay expired.
func (c eventContext) markExpiredCharges() {
	for _, op := range c.acceptedOps {
		op.isChargeExpired = op.isChargeExpired || op.startCount > 0 && op.startedAt.Add(quotaWindow) <= c.Command.System.PreviousClock
	}
}
