package policytest

import (
	"fmt"
	"maps"
	"slices"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
)

// buildPriorCharges returns the charges that precede c according to c.QuotaUsed. It evaluates c without them, to find the hashes
// of its keys.
func buildPriorCharges(source *events.CatalogSource, c *Call, now events.Time) (priorCharges []events.QuotaCharge, err error) {
	if len(c.QuotaUsed) == 0 {
		return nil, nil
	}
	unchargedCall := *c
	unchargedCall.QuotaUsed = nil
	verdict, err := Evaluate(source, &unchargedCall, now)
	if err != nil {
		return nil, err
	}
	for _, charge := range verdict.Quotas {
		if used, isSet := c.QuotaUsed[charge.Name]; isSet {
			charge.Amount = string(used)
			priorCharges = append(priorCharges, charge)
		}
	}
	return priorCharges, nil
}

// checkQuotaNames returns an error if c.QuotaUsed names a quota that does not cover tool.
func (c *Call) checkQuotaNames(tool *catalog.Tool) error {
	var quotaNames []string
	for _, quota := range tool.Quotas {
		quotaNames = append(quotaNames, quota.Settings.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.QuotaUsed)) {
		if !slices.Contains(quotaNames, name) {
			return fmt.Errorf("%s has no quota %q; %s", c.Tool, name, config.SuggestName(name, quotaNames, "remove it"))
		}
	}
	return nil
}
