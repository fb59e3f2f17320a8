package projections

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/apd/v3"

	"writ/events"
)

// setHoldsClaim acquires or releases op's once key, and charges or refunds its quotas, and its cost to its grant and all
// ancestors.
func (a recordApplier) setHoldsClaim(op *events.Op, holdsClaim bool) {
	if op.HoldsClaim == holdsClaim {
		return
	}
	op.HoldsClaim = holdsClaim
	a.setHoldsQuotaCharges(op, holdsClaim)
	details := op.GetDetails()
	if !holdsClaim {
		a.removeIndexEntry(a.opIDsByOnceKey, details.OnceKey, op)
	} else if !details.OnceKey.IsZero() && (op.State.HasTakenEffect() || a.FindOnceHolder(details.OnceKey) == nil) {
		// After an incorrect resolution another operation may hold the key, and may still release it.
		a.opIDsByOnceKey.put(formatHashKey(details.OnceKey), &op.ID)
	}
	if len(details.Cost) == 0 {
		return
	}
	a.updateGrantChain(op, func(g *events.Grant) {
		for _, cost := range details.Cost {
			i := slices.IndexFunc(g.Spent, func(s events.Amount) bool { return s.Budget == cost.Budget })
			if i < 0 {
				i, g.Spent = len(g.Spent), append(g.Spent, events.Amount{Budget: cost.Budget, Value: "0"})
			}
			total, err := AddDecimals(g.Spent[i].Value, cost.Value, !holdsClaim)
			if err != nil {
				a.setError(fmt.Errorf("record %s: update the amount spent of budget %q: %w", a.ref, cost.Budget, err))
				return
			}
			g.Spent[i].Value = total.Text('f')
		}
	})
}

func (a recordApplier) addCallCount(op *events.Op, delta int64) {
	a.updateGrantChain(op, func(g *events.Grant) { g.CallCount += delta })
}

// updateGrantChain calls update on op's grant and on each of its ancestors, and stores them.
func (a recordApplier) updateGrantChain(op *events.Op, update func(*events.Grant)) {
	for g := a.FindGrant(op.GrantID); g != nil; g = a.FindGrant(g.ParentID) {
		update(a.getOriginForUpdate(g.ID))
	}
}

// AddDecimals returns the exact value of x+y or, if subtract is set, x-y.
func AddDecimals(x, y string, subtract bool) (*apd.Decimal, error) {
	a, _, errA := apd.NewFromString(x)
	b, _, errB := apd.NewFromString(y)
	if err := errors.Join(errA, errB); err != nil {
		return nil, err
	}
	if subtract {
		b.Neg(b)
	}
	_, err := apd.BaseContext.Add(a, a, b) // BaseContext has no precision limit, so it never rounds
	return a, err
}
