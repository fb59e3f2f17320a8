package events

// GrantFilter selects the grants of TopicGrantTree, or the standing approvals of TopicStandingApprovalPage.
type GrantFilter struct {
	// Subject, if not empty, selects that subject of Tenant. Only the operator can select another subject than itself.
	Tenant  string `msgpack:"t,omitempty"`
	Subject string `msgpack:"s,omitempty"`
	// Search is an ID, or words that must all occur in an item's names, in any case.
	Search string `msgpack:"q,omitempty"`
	// IncludesAll adds expired grants and the grants of operator tokens.
	IncludesAll bool `msgpack:"a,omitempty"`
}

// The values of GrantStatus.EndReason.
const (
	GrantEndRevoked = "revoked"
	GrantEndExpired = "expired"
)

// GrantStatus is the authority that a grant has left under all of its ancestors.
type GrantStatus struct {
	// EndReason is revoked or expired if the grant or one of its ancestors is.
	EndReason string `msgpack:"e,omitempty" json:"ended,omitempty"`
	// RemainingCalls is nil if neither the grant nor an ancestor limits the number of calls.
	RemainingCalls *Remainder `msgpack:"c,omitempty" json:"calls_left,omitempty"`
	// RemainingBudgets has one item for each budget that the grant or an ancestor limits.
	RemainingBudgets []Remainder `msgpack:"b,omitempty" json:"budgets_left,omitempty"`
	// TreeKey orders the grants of TopicGrantTree, and is that topic's cursor.
	TreeKey string `msgpack:"k,omitempty" json:"-"`
}

// Remainder is the smallest unspent amount of one limit in a chain of grants, as an exact decimal.
type Remainder struct {
	Budget string `msgpack:"b,omitempty" json:"budget,omitempty"`
	Value  string `msgpack:"v" json:"value"`
	// LimitingGrantID is the nearest grant of the chain that has only Value left.
	LimitingGrantID string `msgpack:"g" json:"limited_by"`
}
