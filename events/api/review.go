package api

import (
	"encoding/json/jsontext"

	"writ/events"
)

// Inbox is one page of the operations that need review, oldest first.
type Inbox struct {
	Operations []*Inspection `json:"operations"`
	// Total is the number of operations in all pages.
	Total int `json:"total"`
	// Next is the value of the "after" parameter for the next page. It is empty on the last page.
	Next string `json:"next,omitempty"`
	// Version changes whenever the page changes. A request that passes it as "seen" blocks until then.
	Version string `json:"version"`
}

// DuplicateOperation is an earlier operation with the same subject, tool and arguments.
type DuplicateOperation struct {
	ID        string       `json:"id"`
	State     events.State `json:"state"`
	UpdatedAt events.Time  `json:"at"`
	// Detail identifies the approver who denied the operation. It is set only in Inspection.Denied.
	Detail string `json:"detail,omitempty"`
}

// DeriveRequestBody is the body of an HTTP request to repeat or compensate an operation.
type DeriveRequestBody struct {
	// Key is the new operation's idempotency key.
	Key string `json:"key,omitempty"`
}

// NoteRequest is the body of a request that has only an optional comment. The comment is sealed into the record.
type NoteRequest struct {
	Note string `json:"note,omitempty"`
}

// Note is a comment that a user recorded for the audit. No agent receives it.
type Note struct {
	Author    string      `json:"by"`
	CreatedAt events.Time `json:"at"`
	Text      string      `json:"text"`
}

// DenyRequest denies an operation.
type DenyRequest struct {
	// Message is for the agent, and Note for the audit. Each has at most 4 KiB.
	Message string `json:"message,omitempty"`
	Note    string `json:"note,omitempty"`
}

// ApproveRequest approves an operation. At most one of Args and StandingApproval is set.
type ApproveRequest struct {
	// Message is for the agent, and cannot be combined with StandingApproval. Note is for the audit, and cannot be combined with
	// Args. Each has at most 4 KiB.
	Message string `json:"message,omitempty"`
	Note    string `json:"note,omitempty"`
	// Args replaces the call's arguments. This creates a new operation, which is subject to all checks again.
	Args jsontext.Value `json:"args,omitzero"`
	// StandingApproval also approves later calls. It applies to the operation's tenant, subject and actors, and by default to its
	// tool.
	StandingApproval *StandingApprovalRequest `json:"standing,omitempty"`
	// Passkey is the approver's signature of this request.
	Passkey *PasskeySignature `json:"passkey,omitempty"`
}

// ApproveResponse is the response to an ApproveRequest. If the arguments were edited, Operation is the new operation.
type ApproveResponse struct {
	Operation `json:",inline"`
	// Approval lists the votes received and the quorums required.
	Approval         *events.Approval      `json:"approval,omitempty"`
	StandingApproval *StandingApprovalInfo `json:"standing,omitempty"`
}

// StandingApprovalRequest requests a standing approval.
type StandingApprovalRequest struct {
	// Duration is the validity period, such as 8h.
	Duration string   `json:"for"`
	Tools    []string `json:"tools,omitempty"`
	// MaxUses is a pointer, so that an explicit zero is distinct from the default.
	MaxUses   *int   `json:"uses,omitempty"`
	Condition string `json:"when,omitempty"`
	// Objects lists the covered objects, each written type:id.
	Objects []string `json:"objects,omitempty"`
	Tenant  string   `json:"tenant,omitempty"`
	Subject string   `json:"subject,omitempty"`
	// Actors is the required prefix of the caller's actor chain, outermost first.
	Actors []string `json:"actors,omitempty"`
	// SkipWaiting excludes the calls that already await approval, except the operations in Include.
	SkipWaiting bool     `json:"skip_waiting,omitzero"`
	Include     []string `json:"include,omitempty"`
	// Passkey is the approver's signature of this request. Within an ApproveRequest, set ApproveRequest.Passkey instead.
	Passkey *PasskeySignature `json:"passkey,omitempty"`
}

// StandingApprovalInfo describes an active standing approval.
type StandingApprovalInfo struct {
	events.StandingApproval `json:",inline"`
	// ObjectNames lists the covered objects, as written in the request.
	ObjectNames []string `json:"objects,omitempty"`
	// ReleasedOperations lists the waiting calls that the standing approval covered when it was issued. It is set only in the
	// response to the issuing request.
	ReleasedOperations []*Operation `json:"releases,omitempty"`
}

// StandingApprovalList lists standing approvals.
type StandingApprovalList struct {
	StandingApprovals []StandingApprovalInfo `json:"standings"`
}

// Resolution manually resolves an unknown outcome. State must be committed or not_started.
type Resolution struct {
	State events.State `json:"as"`
	Note  string       `json:"note,omitempty"`
	// Passkey is the sender's signature of this request.
	Passkey *PasskeySignature `json:"passkey,omitempty"`
}
