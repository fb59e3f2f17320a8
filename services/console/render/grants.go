package render

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"writ/events"
	"writ/events/api"
)

// GrantNode is a grant with the grants that were delegated from it.
type GrantNode struct {
	api.Grant
	// Parent is nil for a root, and for a grant whose parent the reader may not see.
	Parent   *GrantNode
	Children []*GrantNode
	// IsContext is set for an ancestor that is shown only because a descendant is.
	IsContext bool
}

// BuildGrantTree arranges grants under their parents, which it takes from ancestors if they are not among grants.
func BuildGrantTree(grants, ancestors []api.Grant) (roots []*GrantNode) {
	nodesByID := make(map[string]*GrantNode, len(grants))
	for _, g := range ancestors {
		nodesByID[g.ID] = &GrantNode{Grant: g, IsContext: true}
	}
	for _, g := range grants {
		nodesByID[g.ID] = &GrantNode{Grant: g}
	}
	isAttached := map[*GrantNode]bool{}
	for _, g := range grants {
		for node := nodesByID[g.ID]; node != nil && !isAttached[node]; node = node.Parent {
			if isAttached[node], node.Parent = true, nodesByID[node.ParentID]; node.Parent != nil {
				node.Parent.Children = append(node.Parent.Children, node)
			} else {
				roots = append(roots, node)
			}
		}
	}
	return roots
}

// DescribeHolder returns the grant's actor, or its subject if the grant is that of a user token.
func (n *GrantNode) DescribeHolder() string { return cmp.Or(n.Actor, n.Subject+" (user token)") }

// Constraint is one restriction of a grant.
type Constraint struct{ Name, Value string }

// ListConstraints returns the restrictions on what the grant may call.
func (n *GrantNode) ListConstraints() []Constraint {
	constraints := []Constraint{
		{"tools", strings.Join(n.Tools, ", ")}, {"objects", strings.Join(n.ObjectNames, ", ")}, {"when", n.Condition},
		{"scopes", strings.Join(n.Scopes, ", ")}, {"purpose", n.Purpose},
	}
	return slices.DeleteFunc(constraints, func(c Constraint) bool { return c.Value == "" })
}

// BudgetUsage is the state of one budget of a grant, in exact decimals.
type BudgetUsage struct {
	// Limit is empty if only an ancestor limits the budget.
	Name, Spent, Limit string
	// Remaining is what the grant can still spend, or empty if it has ended. LimitedBy names the ancestor that allows no more, if any.
	Remaining, LimitedBy string
}

func (u BudgetUsage) String() string {
	var parts []string
	if u.Limit != "" {
		parts = append(parts, u.Spent+" of "+u.Limit+" used")
	}
	if u.LimitedBy != "" {
		parts = append(parts, u.Remaining+" left under "+u.LimitedBy)
	} else if u.Remaining != "" {
		parts = append(parts, u.Remaining+" left")
	}
	return strings.Join(parts, ", ")
}

// ComputeUsedFraction returns the approximate fraction of u.Limit that is no longer available.
func (u BudgetUsage) ComputeUsedFraction() float64 {
	// A value that does not parse is zero or infinite, which only affects the length of a meter.
	limit, _ := strconv.ParseFloat(u.Limit, 64)
	unavailable, _ := strconv.ParseFloat(u.Spent, 64)
	if remaining, err := strconv.ParseFloat(u.Remaining, 64); err == nil {
		unavailable = limit - remaining
	}
	if unavailable >= limit {
		return 1
	}
	return unavailable / limit
}

// ListBudgetUsage returns the usage of the call limit and of each budget that the grant or an ancestor has.
func (n *GrantNode) ListBudgetUsage() (usages []BudgetUsage) {
	if n.RemainingCalls != nil {
		usage := BudgetUsage{Name: "calls", Spent: strconv.FormatInt(n.CallCount, 10)}
		if n.MaxCalls > 0 {
			usage.Limit = strconv.FormatInt(n.MaxCalls, 10)
		}
		usages = append(usages, n.addRemainder(usage, *n.RemainingCalls))
	}
	for _, remainder := range n.RemainingBudgets {
		usage := BudgetUsage{Name: remainder.Budget, Spent: cmp.Or(findAmount(n.Spent, remainder.Budget), "0"), Limit: findAmount(n.Budgets, remainder.Budget)}
		usages = append(usages, n.addRemainder(usage, remainder))
	}
	return slices.DeleteFunc(usages, func(u BudgetUsage) bool { return u.Limit == "" && u.Remaining == "" })
}

func (n *GrantNode) addRemainder(usage BudgetUsage, remainder events.Remainder) BudgetUsage {
	if n.EndReason != "" {
		return usage
	}
	if usage.Remaining = remainder.Value; remainder.LimitingGrantID != n.ID {
		usage.LimitedBy = "grant " + remainder.LimitingGrantID
	}
	for ancestor := n.Parent; ancestor != nil; ancestor = ancestor.Parent {
		if ancestor.ID == remainder.LimitingGrantID {
			usage.LimitedBy = ancestor.DescribeHolder()
		}
	}
	return usage
}

// findAmount returns the value for budget in amounts, or "".
func findAmount(amounts []events.Amount, budget string) string {
	if i := slices.IndexFunc(amounts, func(a events.Amount) bool { return a.Budget == budget }); i >= 0 {
		return amounts[i].Value
	}
	return ""
}
