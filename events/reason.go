package events

// Reason is the machine-readable cause of a refusal or of an operation's state. Its values are stable: clients match on them, and
// the log stores them.
type Reason string

// The reasons.
const (
	IdentityRequired    Reason = "identity_required"
	RequestIncomplete   Reason = "request_incomplete"
	InvalidArguments    Reason = "invalid_arguments"
	UnknownTool         Reason = "unknown_tool"
	InsufficientScope   Reason = "insufficient_scope"
	GrantInvalid        Reason = "grant_invalid"
	Paused              Reason = "paused"
	IdempotencyConflict Reason = "idempotency_conflict"
	AlreadyDone         Reason = "already_done"
	OnceHeld            Reason = "once_held"
	UnseenEffect        Reason = "unseen_effect"
	ContractChanged     Reason = "contract_changed"
	ToolUnavailable     Reason = "tool_unavailable"
	LoginRequired       Reason = "login_required"
	AccountChanged      Reason = "account_changed"
	ObjectNotAuthorized Reason = "object_not_authorized"
	LookupFailed        Reason = "lookup_failed"
	HandleInvalid       Reason = "handle_invalid"
	InvalidState        Reason = "invalid_state"
	VersionConflict     Reason = "version_conflict"
	ObjectBusy          Reason = "object_busy"
	ObjectLeased        Reason = "object_leased"
	LeaseExpired        Reason = "lease_expired"
	PolicyDenied        Reason = "policy_denied"
	BudgetExhausted     Reason = "budget_exhausted"
	QuotaExceeded       Reason = "quota_exceeded"
	ApprovalRequired    Reason = "approval_required"
	ApprovalDenied      Reason = "approval_denied"
	ApprovalExpired     Reason = "approval_expired"
	ApprovalInvalid     Reason = "approval_invalid"
	ApprovalEdited      Reason = "approval_edited"
	Cancelled           Reason = "cancelled"
	DeadlinePassed      Reason = "deadline_passed"
	UpstreamUnavailable Reason = "upstream_unavailable"
	UpstreamRefused     Reason = "upstream_refused"
	NoAnswer            Reason = "no_answer"
	ExecutorLost        Reason = "executor_lost"
	ToolError           Reason = "tool_error"
	StepFailed          Reason = "step_failed"
	StepUnknown         Reason = "step_unknown"
	ResultWithheld      Reason = "result_withheld"
	Erased              Reason = "erased"
	Reconciled          Reason = "reconciled"
	Resolved            Reason = "resolved"
	Restored            Reason = "restored"
	Overloaded          Reason = "overloaded"
	// NotFound is returned both for a resource that does not exist and for one that belongs to another subject.
	NotFound Reason = "not_found"
	// NotPermitted means that the sender's credential does not permit the action.
	NotPermitted   Reason = "not_permitted"
	InvalidRequest Reason = "invalid_request"
)

// Reasons lists every Reason.
var Reasons = []Reason{
	IdentityRequired, RequestIncomplete, InvalidArguments, UnknownTool, InsufficientScope, GrantInvalid, Paused,
	IdempotencyConflict, AlreadyDone, OnceHeld, UnseenEffect, ContractChanged, ToolUnavailable,
	LoginRequired, AccountChanged, ObjectNotAuthorized, LookupFailed,
	HandleInvalid, InvalidState, VersionConflict, ObjectBusy, ObjectLeased, LeaseExpired, PolicyDenied, BudgetExhausted, QuotaExceeded,
	ApprovalRequired, ApprovalDenied, ApprovalExpired, ApprovalInvalid, ApprovalEdited, Cancelled, DeadlinePassed,
	UpstreamUnavailable, UpstreamRefused, NoAnswer, ExecutorLost, ToolError, StepFailed, StepUnknown, ResultWithheld, Erased,
	Reconciled, Resolved, Restored, Overloaded, NotFound, NotPermitted, InvalidRequest,
}

// Refusal describes why a command was refused. It is a definite response, unlike a transport error.
type Refusal struct {
	Code Reason `msgpack:"c" json:"reason"`
	// Detail is a human-readable description. Its wording is not stable.
	Detail string `msgpack:"d,omitempty" json:"detail"`
	// RetryAfter is the suggested delay before a retry, in milliseconds. It is set with Overloaded.
	RetryAfter int `msgpack:"r,omitempty" json:"retry_after_ms,omitzero"`
}

func (r *Refusal) Error() string { return string(r.Code) + ": " + r.Detail }
