package events

import (
	"fmt"
	"strings"
)

// QuotaRulePrefix precedes a quota's name in Event.Rule if that quota decided the call.
const QuotaRulePrefix = "quota "

// QuotaBinding assigns a configured quota to the ledger that holds its charges.
type QuotaBinding struct {
	Name string `msgpack:"qn"`
	// LedgerID is preserved when the quota is renamed, and replaced when its key changes.
	LedgerID string `msgpack:"ql"`
	// WindowMicros is the length of the quota's window.
	WindowMicros int64 `msgpack:"qw"`
}

// QuotaCharge is the amount that one call adds to one key of a quota. Amount, Max and Used are exact decimals.
type QuotaCharge struct {
	Name     string `msgpack:"qn" json:"name"`
	LedgerID string `msgpack:"ql" json:"-"`
	// Key is the keyed hash of LedgerID and the value of the quota's key.
	Key    Hash   `msgpack:"qk" json:"-"`
	Amount string `msgpack:"qa" json:"amount"`
	// Max and Window are the quota's settings at the time of the decision. Window is a duration such as 24h.
	Max    string `msgpack:"qm" json:"max"`
	Window string `msgpack:"qw" json:"window"`
	// Used is the total of the key's other charges in the window. It is set only if the call exceeds the quota.
	Used string `msgpack:"qu,omitempty" json:"used,omitempty"`
	// RetryAt is the time at which Amount fits if nothing else is charged. It is zero if Amount fits now, or is greater than Max.
	RetryAt Time `msgpack:"qr,omitempty" json:"retry_at,omitzero"`
}

// IsExceeded reports whether the call exceeds the quota.
func (c *QuotaCharge) IsExceeded() bool { return c.Used != "" }

// QuotaStatus describes a configured quota and its latest use.
type QuotaStatus struct {
	Name   string   `msgpack:"qn" json:"name"`
	Tools  []string `msgpack:"qt,omitempty" json:"tools,omitempty"`
	Key    string   `msgpack:"qk,omitempty" json:"key,omitempty"`
	Amount string   `msgpack:"qa,omitempty" json:"amount,omitempty"`
	Max    string   `msgpack:"qm" json:"max"`
	Window string   `msgpack:"qw" json:"window"`
	// Decision is deny or approve.
	Decision string `msgpack:"qd" json:"then"`
	// ChargedAt is the time of the newest charge, and ExceededAt that of the newest call that exceeded the quota.
	ChargedAt  Time `msgpack:"qc,omitempty" json:"charged,omitzero"`
	ExceededAt Time `msgpack:"qe,omitempty" json:"exceeded,omitzero"`
}

// String describes the charge and the limit, such as "refunds: 200 on top of 400 exceeds 500 per 24h".
func (c *QuotaCharge) String() string {
	if c.IsExceeded() {
		return fmt.Sprintf("%s: %s on top of %s exceeds %s per %s", c.Name, c.Amount, c.Used, c.Max, c.Window)
	}
	return fmt.Sprintf("%s: %s of %s per %s", c.Name, c.Amount, c.Max, c.Window)
}

// FormatQuotaCharges describes charges in one line.
func FormatQuotaCharges(charges []QuotaCharge) string {
	descriptions := make([]string, len(charges))
	for i := range charges {
		descriptions[i] = charges[i].String()
	}
	return strings.Join(descriptions, "; ")
}

// FormatRule returns the kind and the name of the rule or quota in Event.Rule, such as "rule large" or "quota refunds". It
// returns "" if rule is empty.
func FormatRule(rule string) string {
	if rule == "" || strings.HasPrefix(rule, QuotaRulePrefix) {
		return rule
	}
	return "rule " + strings.TrimPrefix(rule, "rule ")
}
