package policytest

import (
	"cmp"
	"fmt"
	"strings"

	"writ/events"
	"writ/services/decide"
)

// Decision summarizes what writ does with a call.
type Decision string

// The values of Decision.
const (
	Allow   Decision = "allow"
	Approve Decision = "approve"
	Deny    Decision = "deny"
	// Withhold means that the call runs, but its result is withheld from the caller.
	Withhold Decision = "withhold"
	// Undecided means that a recorded call is waiting for a lookup or in a queue.
	Undecided Decision = "undecided"
)

// Verdict is the decision on a call, with the check that made it and the reason.
type Verdict struct {
	Decision Decision `json:"decision"`
	// Check names the deciding check. If it is "rules" and Rule is empty, the default applied.
	Check  string        `json:"check"`
	Rule   string        `json:"rule,omitempty"`
	Reason events.Reason `json:"reason,omitempty"`
	Detail string        `json:"detail"`
	// Error is the error from evaluating Rule or an object check.
	Error     string          `json:"error,omitempty"`
	Approvers []events.Quorum `json:"approvers,omitempty"`
	// Quotas lists the call's charge for each quota that covers it, if the call reached that check.
	Quotas []events.QuotaCharge `json:"quotas,omitempty"`
}

// checksByReason maps the reason of a call that never started to the name of the check that refused it.
var checksByReason = map[events.Reason]string{
	events.IdentityRequired:  "identity",
	events.RequestIncomplete: "completeness",
	events.UnknownTool:       "scope and grant", events.InsufficientScope: "scope and grant", events.GrantInvalid: "scope and grant", events.Paused: "pause",
	events.IdempotencyConflict: "idempotency", events.AlreadyDone: "once key", events.OnceHeld: "once key",
	events.ContractChanged: "contract and schema", events.ToolUnavailable: "contract and schema", events.InvalidArguments: "contract and schema",
	events.HandleInvalid:       "handle",
	events.ObjectNotAuthorized: "ownership", events.LookupFailed: "ownership",
	events.InvalidState: "state and version", events.VersionConflict: "state and version", events.ObjectBusy: "state and version",
	events.ObjectLeased: "state and version", events.LeaseExpired: "state and version",
	events.PolicyDenied:    "rules",
	events.BudgetExhausted: "budgets",
	events.QuotaExceeded:   "quotas",
	events.ApprovalDenied:  "approval", events.ApprovalExpired: "approval", events.ApprovalInvalid: "approval", events.ApprovalEdited: "approval",
}

// NewVerdict derives the verdict from the state of op.
func NewVerdict(op *events.Op) *Verdict {
	v := &Verdict{Decision: Allow, Check: "rules", Rule: op.Rule, Quotas: op.GetDetails().Quotas}
	isDecidedByQuota := strings.HasPrefix(op.Rule, events.QuotaRulePrefix)
	if isDecidedByQuota {
		v.Check = "quotas"
	}
	switch approval := op.GetDetails().Approval; {
	case op.State == events.NotStarted && op.AttemptCount == 0:
		v.Decision, v.Reason, v.Detail, v.Check = Deny, op.Reason, op.Detail, cmp.Or(checksByReason[op.Reason], "none")
		if isDecidedByQuota && (v.Check == "quotas" || op.Reason == events.RequestIncomplete || op.Reason == events.InvalidArguments) {
			v.Check = "quotas"
		} else if v.Check != "rules" && v.Check != "approval" {
			v.Rule = "" // The rule only required approval, and a later check refused the call.
		}
	case op.Reason == events.ResultWithheld:
		v.Decision, v.Reason, v.Detail, v.Check, v.Rule = Withhold, op.Reason, op.Detail, "release", ""
	case approval != nil:
		v.Decision, v.Reason, v.Approvers = Approve, events.ApprovalRequired, approval.Quorums
		v.Detail = "no rule allows the call, and by default an effect needs approval"
		if isDecidedByQuota {
			v.Detail = "the call exceeds the " + op.Rule + ", which requires approval"
		} else if op.Rule != "" {
			v.Detail = fmt.Sprintf("the rule %q requires approval", op.Rule)
		}
		if len(approval.Quorums) > 0 {
			v.Detail += ", by " + decide.DescribeQuorums(approval.Quorums)
		}
		if approval.ConsumedApprovalID != "" {
			v.Detail += "; the call ran under approval " + approval.ConsumedApprovalID
		}
	case op.State == events.Pending:
		v.Decision, v.Check, v.Detail = Undecided, "none", cmp.Or(op.Detail, "the call is waiting for a lookup")
	case isDecidedByQuota:
		v.Detail = "the call runs only because observe mode does not enforce the " + op.Rule
	case op.Rule != "":
		v.Detail = fmt.Sprintf("the call passes every check, and the rule %q allows it", op.Rule)
	default:
		v.Detail = "the call passes every check, and no rule restricts it"
	}
	return v
}

func (v *Verdict) String() string {
	text := string(v.Decision)
	if v.Decision == Deny {
		text += " (" + string(v.Reason) + ")"
	}
	if text += ": " + v.Detail; v.Error != "" {
		text += ": " + v.Error
	}
	return text
}
