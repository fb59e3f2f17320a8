package decide

import (
	"cmp"
	"slices"
	"strconv"

	"writ/events"
	"writ/projections"
)

// addGrantStatuses sets result.GrantStatuses for each of grants.
func (d *decisionBuilder) addGrantStatuses(result *events.QueryResult, grants []*events.Grant) {
	result.GrantStatuses = make(map[string]events.GrantStatus, len(grants))
	for _, g := range grants {
		result.GrantStatuses[g.ID] = d.computeGrantStatus(d.State.ListGrantChain(g.ID))
	}
}

// computeGrantStatus returns the status of chain[0], whose ancestors are the rest of chain. It applies the limits that checkBudgets
// enforces.
func (d *decisionBuilder) computeGrantStatus(chain []*events.Grant) events.GrantStatus {
	status := events.GrantStatus{TreeKey: projections.FormatTreeKey(chain)}
	var minCallCount int64
	for _, g := range chain {
		if d.applyImplicitRevocation(g).RevokedAt != 0 {
			status.EndReason = events.GrantEndRevoked
		} else if d.hasGrantExpired(g) {
			status.EndReason = cmp.Or(status.EndReason, events.GrantEndExpired)
		}
		if callCount := max(g.MaxCalls-g.CallCount, 0); g.MaxCalls > 0 && (status.RemainingCalls == nil || callCount < minCallCount) {
			minCallCount, status.RemainingCalls = callCount, &events.Remainder{Value: strconv.FormatInt(callCount, 10), LimitingGrantID: g.ID}
		}
		for _, limit := range g.Budgets {
			status.RemainingBudgets = applyBudgetLimit(status.RemainingBudgets, g, limit)
		}
	}
	return status
}

func (d *decisionBuilder) hasGrantExpired(g *events.Grant) bool {
	return g.Expires != 0 && d.now >= g.Expires
}

// applyBudgetLimit lowers the item of remainders for limit's budget to the amount that g has left of limit.
func applyBudgetLimit(remainders []events.Remainder, g *events.Grant, limit events.Amount) []events.Remainder {
	remainder := events.Remainder{Budget: limit.Budget, Value: "0", LimitingGrantID: g.ID}
	unspent, err := projections.AddDecimals(limit.Value, findAmount(g.Spent, limit.Budget), true)
	if err == nil && unspent.Sign() > 0 {
		remainder.Value = unspent.Text('f')
	}
	index := slices.IndexFunc(remainders, func(r events.Remainder) bool { return r.Budget == limit.Budget })
	if index < 0 {
		return append(remainders, remainder)
	}
	if difference, err := projections.AddDecimals(remainder.Value, remainders[index].Value, true); err == nil && difference.Sign() < 0 {
		remainders[index] = remainder
	}
	return remainders
}
