package api

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"time"

	"writ/events"
)

// A caller publishes to RequestSubjectPrefix + CallerID + "." + verb, with a reply subject below InboxSubjectPrefix + CallerID.
const (
	RequestSubjectPrefix = "writ.v1."
	InboxSubjectPrefix   = "writ.inbox."
)

// CallerID returns the NATS subject token for a bearer token: the first 32 hex digits of its SHA-256.
func CallerID(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:16])
}

// BusPath is the HTTP path at which writ serves a BusInfo.
const BusPath = "/v1/bus"

// BusInfo holds the NATS URL to which callers connect.
type BusInfo struct {
	URL string `json:"url"`
}

// The verbs of the bus API. Each request is one JSON object. The response is an Operation unless stated otherwise, or a
// RefusalResponse.
const (
	// VerbSubmit takes an Intent, and responds as soon as the operation is recorded.
	VerbSubmit = "submit"
	// VerbCall takes an Intent, and responds when the operation ends or awaits approval, or after at most two seconds.
	VerbCall = "call"
	// VerbStatus takes an OperationTarget, and responds immediately.
	VerbStatus = "status"
	// VerbWait takes an OperationTarget, and responds when the operation leaves OperationTarget.State or, if that is empty, when
	// it ends.
	VerbWait = "wait"
	// VerbFollow takes an OperationTarget. It responds with the operation, then with each change until it ends, and finally with
	// an empty message.
	VerbFollow = "follow"
	// VerbEvents takes an EventQuery, and responds with an EventPage when there are events, or after 5 s. Without
	// EventQuery.After, it responds immediately with the current cursor.
	VerbEvents = "events"
	// VerbCancel and VerbRelease take an OperationTarget. VerbRelease ends the lease that the operation acquired.
	VerbCancel  = "cancel"
	VerbRelease = "release"
	// VerbCompensate and VerbRepeat take a DeriveRequest, and respond like VerbCall.
	VerbCompensate = "compensate"
	VerbRepeat     = "repeat"
	// VerbListTools takes an empty object, and responds with a ToolList.
	VerbListTools = "tools"
	// VerbDelegate takes an events.Delegation, and responds with an events.Token.
	VerbDelegate = "delegate"
	// VerbRevoke takes a GrantTarget, and responds with a Revocation.
	VerbRevoke = "revoke"
)

// LongPollTimeout is the time after which VerbWait responds and VerbFollow stops, even if the operation has not ended. The caller
// then repeats the request.
const LongPollTimeout = 20 * time.Second

// OperationTarget selects one of the subject's operations by ID or by idempotency key.
type OperationTarget struct {
	Operation string `json:"operation,omitempty"`
	Key       string `json:"key,omitempty"`
	// State is the last state that the caller of VerbWait has seen.
	State events.State `json:"state,omitempty"`
}

// DeriveRequest requests a new operation that repeats or compensates Operation.
type DeriveRequest struct {
	Operation string `json:"operation"`
	// Key is the new operation's idempotency key. Without it, repeating the request after the new operation has failed creates
	// another attempt.
	Key string `json:"key,omitempty"`
}

// RefusalResponse is the response to any verb that produced no operation. If Refusal.RetryAfter is set, the same request may be
// sent again. Only with the reason no_answer may the request have been recorded.
type RefusalResponse struct {
	Refusal *events.Refusal `json:"refusal,omitempty"`
}

// ToolList lists the tools that the caller may use.
type ToolList struct {
	Tools []ToolInfo `json:"tools"`
}

// ToolInfo describes one tool in a ToolList.
type ToolInfo struct {
	Name string `json:"name"`
	// Effect reports that the tool has side effects, so a call requires an idempotency key.
	Effect bool   `json:"effect"`
	Scope  string `json:"scope,omitempty"`
	// Definition is the pinned MCP tool definition, including its schemas.
	Definition jsontext.Value `json:"definition"`
}

// GrantTarget selects the caller's grant or one of its descendants. An empty Grant selects the caller's grant.
type GrantTarget struct {
	Grant string `json:"grant,omitempty"`
}
