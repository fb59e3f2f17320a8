package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"writ/events"
	"writ/services/config"
)

// findLedgerID returns the ledger of the active quota called name, or "".
func (d *decisionBuilder) findLedgerID(name string) string {
	for _, binding := range d.State.CatalogSource().QuotaBindings {
		if binding.Name == name {
			return binding.LedgerID
		}
	}
	return ""
}

// findQuotaPredecessor returns the active quota whose charges next inherits, or nil. A changed key inherits them only in the edit
// that adds a renamed_from entry, which asserts that the new expression gives the same values.
func (d *decisionBuilder) findQuotaPredecessor(next *config.Quota) *config.Quota {
	for _, name := range append([]string{next.Name}, next.RenamedFrom...) {
		i := slices.IndexFunc(d.tools.Policy.Quotas, func(q config.Quota) bool { return q.Name == name })
		if i < 0 {
			continue
		}
		previous := &d.tools.Policy.Quotas[i]
		if cmp.Or(previous.Key, "subject") == cmp.Or(next.Key, "subject") || hasNewElement(previous.RenamedFrom, next.RenamedFrom) {
			return previous
		}
	}
	return nil
}

// bindQuotas returns the bindings of the quotas of next, the policy that replaces the active one.
func (d *decisionBuilder) bindQuotas(next *config.Policy) (bindings []events.QuotaBinding) {
	for i := range next.Quotas {
		quota := &next.Quotas[i]
		binding := events.QuotaBinding{
			Name: quota.Name, LedgerID: fmt.Sprintf("%s@%d", quota.Name, d.State.CatalogSource().ConfigNumber+1),
			WindowMicros: time.Duration(quota.Window).Microseconds(),
		}
		if previous := d.findQuotaPredecessor(quota); previous != nil {
			binding.LedgerID = d.findLedgerID(previous.Name)
		}
		bindings = append(bindings, binding)
	}
	return bindings
}

// checkQuotas reports each active quota whose live charges no quota of the new policy inherits.
func (p *protectionCheck) checkQuotas() {
	nextBindings := p.bindQuotas(p.next)
	for _, binding := range p.State.CatalogSource().QuotaBindings {
		if slices.ContainsFunc(nextBindings, func(next events.QuotaBinding) bool { return next.LedgerID == binding.LedgerID }) {
			continue
		}
		lost := p.describeUnseenState("charges")
		if ledger := p.State.FindQuotaLedger(binding.LedgerID); ledger != nil && ledger.HasLiveCharges(p.now) {
			lost = "its charges, the newest of which lasts until " + ledger.NewestAt.Add(ledger.Window).String()
		}
		entry := config.QuotaStatePrefix + binding.Name
		p.reportUnlessDiscarded(entry, entry, lost, fmt.Sprintf(
			"keep its name and key, or, if the quota that replaces it has the same key values, add renamed_from: [%s] to that quota", binding.Name))
	}
}
