package ingress

import (
	"strings"

	"writ/events"
)

// Models read the advice, so it never contains a command or a link that approves.

const tellUserAdvice = "Tell the user; do not try to bypass the refusal."

// adviceByReason holds the next step after a call that did not run, or whose result is incomplete.
var adviceByReason = map[events.Reason]string{
	events.IdentityRequired:    "Call with a token that names a subject.",
	events.RequestIncomplete:   "Add what is missing, and call again.",
	events.InvalidArguments:    "Correct the arguments, and call again.",
	events.InvalidRequest:      "Correct the request, and call again.",
	events.UnknownTool:         "List the tools, and call one of them.",
	events.InsufficientScope:   "Ask your token's issuer for a token that covers this call.",
	events.GrantInvalid:        "Ask your token's issuer for a new token.",
	events.Paused:              "Try again once the operator has resumed such calls.",
	events.IdempotencyConflict: "Send the first request unchanged to get its outcome, or use a new key for a new request.",
	events.AlreadyDone:         "Use the earlier outcome.",
	events.OnceHeld:            "Wait until the earlier effect is settled.",
	events.UnseenEffect:        "Read the outcome of the earlier call. Make this call again only if it is needed in addition to that one.",
	events.ContractChanged:     "The operator must review the tool's change and accept it. " + tellUserAdvice,
	events.ToolUnavailable:     "The operator must correct the configuration or the server. " + tellUserAdvice,
	events.LoginRequired:       "Ask the user to connect their account, then make the same call again, under the same key if you use keys.",
	events.AccountChanged:      "Tell the user. If the call is right for the account that is connected now, make it as a new call, under a new key if you use keys.",
	events.ObjectNotAuthorized: "Check the id. Only the subject's own objects can be used.",
	events.LookupFailed:        "Try again later.",
	events.HandleInvalid:       "Open a new handle.",
	events.InvalidState:        "Read the current state, and decide again.",
	events.VersionConflict:     "Read the current state, and decide again.",
	events.ObjectBusy:          "Try again once the earlier call is settled.",
	events.ObjectLeased:        "Try again once the lease has ended.",
	events.LeaseExpired:        "Take a new lease, read the object again, and decide again.",
	events.PolicyDenied:        tellUserAdvice,
	events.BudgetExhausted:     "Ask your token's issuer for a larger budget.",
	events.QuotaExceeded:       "Tell the user; do not split the call or look for another way around the quota.",
	events.ApprovalDenied:      "Do not ask again unless the user tells you to.",
	events.ApprovalExpired:     "If the call is still needed, make it again, under a new key if you use keys.",
	events.ApprovalInvalid:     "Request a new approval by making the call again, under a new key if you use keys.",
	events.ApprovalEdited:      "Do not make the call again: wait for the operation that replaced it.",
	events.UpstreamUnavailable: "Try again later, under a new key if you use keys.",
	events.UpstreamRefused:     "Correct the call, or tell the user that the server refuses it.",
	events.Overloaded:          "Try again after a short delay.",
	events.ResultWithheld:      tellUserAdvice,
}

// adviceByState holds the next step for a call that has run or still may. It takes precedence over adviceByReason.
var adviceByState = map[events.State]string{
	events.Pending:          "The call has not run yet, and still may. Wait for its outcome; do not make it again under a new key.",
	events.AwaitingApproval: "Nothing has run. A person has been asked. Tell the user, then wait for the outcome.",
	events.Started:          "The call is running. Wait for its outcome; do not make it again under a new key.",
	events.OutcomeUnknown:   "The effect may or may not have happened. Do not try it again in any form; tell the user, and wait until it is settled.",
	events.ResponseLost:     "The effect happened, and its result is lost. Do not make the call again.",
}

func setAdvice(view *OperationView) {
	switch view.Next = adviceByState[view.State]; {
	case view.Next != "":
	case view.State == events.Committed && view.Op.IsEffect && view.Reason != "" && view.Reason != events.AlreadyDone && view.Reason != events.Reconciled:
		view.Next = "The effect happened. Do not make the call again."
	default:
		view.Next = adviceByReason[view.Reason]
	}
	if notice := FormatApproverNotice(&view.Operation); notice != "" {
		view.Next = strings.TrimSpace(notice + " " + view.Next)
	}
}

// FindAdvice returns the next step after a refusal that created no operation, or "".
func FindAdvice(reason events.Reason) string { return adviceByReason[reason] }
