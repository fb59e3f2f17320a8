package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/cockroachdb/apd/v3"
)

// MaxQuotas is the maximum number of quotas in a configuration.
const MaxQuotas = 256

// minQuotaWindow is the shortest window of a quota.
const minQuotaWindow = time.Millisecond

// QuotaStatePrefix precedes a quota's name in Policy.DiscardState.
const QuotaStatePrefix = "quotas/"

// Quota limits the total amount of the calls that start within a sliding window, separately for each tenant and key.
type Quota struct {
	Name        string    `json:"name" doc:"The name shown in responses and audit records. It identifies the quota's charges across edits."`
	RenamedFrom []string  `json:"renamed_from,omitempty" doc:"Former names of this quota, whose charges it inherits. Its own name declares that a changed key gives the same values."`
	Tools       []string  `json:"tools,omitempty" doc:"The tools that share the quota, as names or patterns. Default: all tools."`
	Key         Expr      `json:"key,omitempty" doc:"A string or number. Each value has a separate allowance in each tenant. Default: subject."`
	Amount      Expr      `json:"amount,omitempty" doc:"The amount that a call is charged, zero or more. Default 1, which counts calls."`
	Max         Decimal   `json:"max" doc:"The maximum total for one key within the window, as an exact decimal."`
	Window      Duration  `json:"window" doc:"How long a charge counts, from the start of its call."`
	Decision    Decision  `json:"then,omitempty" enum:"approve,deny" doc:"The decision for a call that would exceed max. Default deny."`
	Approvers   Approvers `json:"approvers,omitzero" doc:"Who must approve a call that would exceed max. Default: the subject."`
}

// Decimal is a non-negative exact decimal, in plain notation without trailing zeros.
type Decimal string

var decimalPattern = regexp.MustCompile(`^[0-9]{1,40}(\.[0-9]{1,40})?$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Decimal) UnmarshalText(b []byte) error {
	text := strings.ReplaceAll(string(b), "_", "")
	value, _, err := apd.NewFromString(text)
	if err != nil || !decimalPattern.MatchString(text) {
		// The message omits text and err, which quotes text, because text may be an expanded secret.
		return errors.New("expected a decimal of zero or more, such as 500 or 12.50, with at most 40 digits on each side of the point")
	}
	value.Reduce(value)
	*d = Decimal(value.Text('f'))
	return nil
}

// FormatWindow returns the window without zero minutes and seconds, as in 24h.
func (q *Quota) FormatWindow() string {
	text := time.Duration(q.Window).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Validate returns a Problem for an invalid name, a window that is too short, or approvers without then: approve.
func (q *Quota) Validate() error {
	switch {
	case !isIdentifierText(q.Name, "_-."):
		return Problem{Path: "name", Message: "a quota's name may contain only letters, digits, _, - and ."}
	case time.Duration(q.Window) < minQuotaWindow:
		return Problem{Path: "window", Message: fmt.Sprintf("the window is %s, expected at least %s", time.Duration(q.Window), minQuotaWindow)}
	}
	rule := Rule{Decision: q.ResolveDecision(), Approvers: q.Approvers}
	return rule.Validate()
}

// ResolveDecision returns the decision for a call that exceeds the quota.
func (q *Quota) ResolveDecision() Decision {
	if q.Decision == Approve {
		return Approve
	}
	return Deny
}

// Validate returns a Problem if there are too many quotas, and for each current or former name that two quotas share.
func (p *Policy) Validate() error {
	if len(p.Quotas) > MaxQuotas {
		return Problem{Path: "quotas", Message: fmt.Sprintf("there are %d quotas, expected at most %d", len(p.Quotas), MaxQuotas)}
	}
	var problems []error
	indexesByName := map[string]int{}
	for i, quota := range p.Quotas {
		for _, name := range prependUnique(quota.Name, quota.RenamedFrom) {
			if firstIndex, isDuplicate := indexesByName[name]; isDuplicate {
				problems = append(problems, Problem{
					Path:    fmt.Sprintf("quotas[%d].name", i),
					Message: fmt.Sprintf("quotas[%d] also has %q as its name or in renamed_from; each name must belong to one quota", firstIndex, name),
				})
			}
			indexesByName[name] = i
		}
	}
	return errors.Join(problems...)
}
