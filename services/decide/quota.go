package decide

import (
	"fmt"
	"slices"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
)

// applyQuotas adds the call's quota charges to its claim. It returns the refusal of a call that a quota denies or cannot charge,
// or nil. If a quota requires approval, it adds that requirement to verdict.
func (c *callEvaluation) applyQuotas(verdict *catalog.Verdict) (refusal *events.Event) {
	var invalidCharge *events.Event
	var limitingCharge *events.QuotaCharge
	for _, quota := range c.tool.Quotas {
		charge, r := c.computeQuotaCharge(quota)
		if r != nil {
			if invalidCharge == nil {
				invalidCharge = &events.Event{Reason: r.Code, Detail: r.Detail, Rule: events.QuotaRulePrefix + quota.Settings.Name}
			}
			continue
		}
		c.State.MeasureQuotaCharge(&charge, c.now)
		c.claim.Quotas = append(c.claim.Quotas, charge)
		switch {
		case !charge.IsExceeded():
		case quota.Settings.ResolveDecision() == config.Approve:
			if requireQuotaApproval(verdict, quota.Settings); !c.tools.Policy.Observe {
				c.exceededQuotas = append(c.exceededQuotas, charge)
			}
		case limitingCharge == nil || limitingCharge.RetryAt != 0 && (charge.RetryAt == 0 || charge.RetryAt > limitingCharge.RetryAt):
			limitingCharge = new(charge)
		}
	}
	if invalidCharge != nil || limitingCharge == nil {
		return invalidCharge
	}
	return &events.Event{Reason: events.QuotaExceeded, Detail: describeQuotaRefusal(limitingCharge), Rule: events.QuotaRulePrefix + limitingCharge.Name}
}

// computeQuotaCharge evaluates the key and the amount of quota for the call.
func (c *callEvaluation) computeQuotaCharge(quota *catalog.Quota) (events.QuotaCharge, *events.Refusal) {
	charge := events.QuotaCharge{Name: quota.Settings.Name, LedgerID: quota.LedgerID, Amount: "1", Max: string(quota.Settings.Max), Window: quota.Window}
	key := c.principal.Subject
	if quota.Key != nil {
		var err error
		if key, err = c.evaluateBusinessKey(quota.Key); err != nil {
			c.EvaluationErr = err
			// err is omitted because it may quote the call's arguments.
			return charge, newRefusal(events.RequestIncomplete, fmt.Sprintf("the key of the quota %q, %s, is not a non-empty string or a number", charge.Name, quota.Key.Source()))
		}
	}
	if quota.Amount != nil {
		amount, err := quota.Amount.EvalDecimal(&c.vars)
		if err != nil || amount.Sign() < 0 {
			c.EvaluationErr = err
			// amount and err are omitted because they may quote the call's arguments.
			return charge, newRefusal(events.InvalidArguments, fmt.Sprintf("the amount of the quota %q, %s, is not a number of zero or more", charge.Name, quota.Amount.Source()))
		}
		charge.Amount = amount.Text('f')
	}
	charge.Key = c.Vault.Hash(c.principal.Tenant, "quota", quota.LedgerID, key)
	return charge, nil
}

// requireQuotaApproval adds the approvers of quota to verdict. The quota becomes the deciding rule unless a rule requires approval.
func requireQuotaApproval(verdict *catalog.Verdict, quota *config.Quota) {
	if verdict.Decision == config.Deny {
		return // In observe mode the call runs, and the denial is the decision to record.
	}
	if verdict.Decision != config.Approve || verdict.Rule == "" {
		verdict.Decision, verdict.Rule = config.Approve, events.QuotaRulePrefix+quota.Name
	}
	if quota.Approvers.IsRestrictive() {
		verdict.Approvers = append(verdict.Approvers, quota.Approvers)
	}
}

// describeQuotaRefusal omits the usage, which may include the calls of other subjects.
func describeQuotaRefusal(charge *events.QuotaCharge) string {
	limit := fmt.Sprintf("the quota %q of %s per %s", charge.Name, charge.Max, charge.Window)
	if charge.RetryAt == 0 {
		return "the call's amount alone exceeds " + limit + ", so it can never fit"
	}
	return fmt.Sprintf("the call would exceed %s; it fits again at %s", limit, charge.RetryAt.RoundUpToSecond())
}

// FindQuotaRetryTime returns the time at which a call that was refused as quota_exceeded fits again. It returns zero if the call
// can never fit, or op has another reason.
func FindQuotaRetryTime(op *events.Op) events.Time {
	if op.Reason == events.QuotaExceeded {
		for _, charge := range op.GetDetails().Quotas {
			if events.QuotaRulePrefix+charge.Name == op.Rule {
				return charge.RetryAt
			}
		}
	}
	return 0
}

// bindVotesToQuotas ensures that the votes in request count only if their approvers saw every quota that the call now exceeds.
// shown is the call's current approval, or the one that it inherits.
func (c *callEvaluation) bindVotesToQuotas(request, shown *events.Approval) {
	isInherited := len(shown.Quorums) == 0
	hasUnseenQuota := slices.ContainsFunc(c.exceededQuotas, func(charge events.QuotaCharge) bool {
		return !slices.ContainsFunc(shown.ExceededQuotas, func(seen events.QuotaCharge) bool {
			return seen.Name == charge.Name && (!isInherited || seen.Key == charge.Key) // An edit may select another key.
		})
	})
	switch {
	case !isInherited && len(shown.Votes) == 0: // An approver may be reading the request, and the vote will apply to what it displays.
		request.ExceededQuotas = shown.ExceededQuotas
	case hasUnseenQuota:
		request.Votes = nil
	}
}

// listQuotaStatuses returns the status of each configured quota in this partition.
func (d *decisionBuilder) listQuotaStatuses() (statuses []events.QuotaStatus) {
	for i := range d.tools.Policy.Quotas {
		quota := &d.tools.Policy.Quotas[i]
		status := events.QuotaStatus{
			Name: quota.Name, Tools: quota.Tools, Key: string(quota.Key), Amount: string(quota.Amount),
			Max: string(quota.Max), Window: quota.FormatWindow(), Decision: string(quota.ResolveDecision()),
		}
		if ledger := d.State.FindQuotaLedger(d.findLedgerID(quota.Name)); ledger != nil {
			status.ChargedAt, status.ExceededAt = ledger.NewestAt, ledger.ExceededAt
		}
		statuses = append(statuses, status)
	}
	return statuses
}
