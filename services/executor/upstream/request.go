// Package upstream is writ's MCP client for tool servers. It supports stdio, Streamable HTTP and HTTP+SSE, in every revision in use.
//
// It does not use the SDK's client, because writ must know whether any byte of a request was sent, must limit a result's size
// while reading it, and must preserve every digit of a number. It never resends a call that may have run.
package upstream

import (
	"context"
	"encoding/json/jsontext"
	"log/slog"
	"net"
	"time"

	"writ/bus/inflight"
	"writ/events/api"
	"writ/services/config"
	"writ/services/executor/sandbox"
)

// Options configures a Server. Every field is optional, and no callback may block.
type Options struct {
	Logger *slog.Logger
	// Secrets are redacted from the program output that errors quote.
	Secrets []string
	// ListSecrets, if set, returns further secrets to redact from that output.
	ListSecrets func() []string
	// Sandbox denies a stdio server access to the data directory.
	Sandbox *sandbox.Sandbox
	// OnToolsChanged is called when the tool list may have changed. Call ListTools to get the new list.
	OnToolsChanged func()
	// OnNotification receives the notifications that belong to no request: list changes, resource updates and log messages. scope
	// is zero if the process or session is shared.
	OnNotification func(scope Scope, method string, params []byte)
	// Dial replaces the dialer of an HTTP upstream, for example to apply an egress policy.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// GetAuthorization returns the Authorization header for requests that have none, including the handshake and tools/list. An
	// empty value means no header.
	GetAuthorization func(ctx context.Context) (string, error)
	// OnUnauthorized receives each Authorization value that the server rejects with HTTP 401.
	OnUnauthorized func(authorization string)
	// FindHostSession returns the settings of the host session clientID, or nil if there is none.
	FindHostSession func(clientID string) *config.HostSession
	// RedactDefinition returns a tool's definition as it is recorded.
	RedactDefinition func(definition []byte) []byte
	// Budget, if set, spools large messages as they arrive.
	Budget *inflight.Budget
}

// Scope identifies the caller of a request. Together with the upstream's instance setting, it selects the process or session.
type Scope struct{ Tenant, Subject, Client string }

// Request is one call to a server.
type Request struct {
	Scope
	Method string
	// Name is the server's name for the tool of a tools/call.
	Name string
	// Revision, if set, is the contract revision under which the call was allowed. The call is not sent to a process that lists a
	// different revision or does not list the tool.
	Revision string
	// Definition is the recorded definition of Revision. A process that lists an equivalent definition also receives the call.
	Definition []byte
	// Args are the arguments of a tools/call, and otherwise the params object
	// without _meta. They must be valid JSON.
	Args []byte
	// Meta is added to the request's _meta.
	Meta map[string]jsontext.Value
	// Authorization replaces the configured header of an HTTP upstream.
	Authorization string
	// Capabilities is the caller's JSON object of client capabilities.
	Capabilities []byte
	// MaxBytes limits the size of the result. Zero means DefaultMaxBytes.
	MaxBytes int
	// OperationID is the ID of the operation that the request executes. It is empty for a lookup or a reconciliation.
	OperationID string
	// IsDeduplicated is set if the tool is configured with deduplicates, so an earlier attempt may have had the same OperationID.
	IsDeduplicated bool
	// ETag, if set, is the version of the object on which the call was decided.
	ETag string
	// WorkerCall is set if workers serve the upstream.
	WorkerCall *WorkerCall
	// Loader, if set, loads a spooled response into memory.
	Loader ResultLoader
	// OnNotification, if set, receives the call's log messages, and its progress if Meta has a progressToken. It must not block.
	OnNotification func(method string, params []byte)
	// GetInput, if set, responds to the server's input requests. Both objects use the format of revision 2026-07-28: {key:
	// {method, params}} and {key: result}.
	GetInput func(ctx context.Context, requests []byte) (responses []byte, err error)
}

// WorkerCall is the part of a Request that package workerpool needs.
type WorkerCall struct {
	api.WorkerJob
	// StartDeadline is the time after which the job must not be delivered.
	StartDeadline time.Time
	// Recorded, if not nil, is closed once the call's outcome is in the log.
	Recorded <-chan struct{}
}

// DefaultMaxBytes is the result size limit if Request.MaxBytes is zero.
const DefaultMaxBytes = 16 << 20

// Outcome is what is known about a request once Do has returned.
type Outcome uint8

// Outcomes. The zero value, Unknown, guarantees nothing.
const (
	// Unknown means that the request was sent, and may have run or may still be running.
	Unknown Outcome = iota
	// Completed means that the server returned a result, which may have isError set.
	Completed
	// NotSent means that no byte of the request left this process.
	NotSent
	// Refused means that the server rejected the request before executing it.
	Refused
	// TooLarge means that the server returned a result larger than MaxBytes.
	TooLarge
)

// String returns the outcome's name for logs.
func (o Outcome) String() string {
	return [...]string{"unknown", "completed", "not sent", "refused", "too large"}[o]
}

// Response is the outcome of a request.
type Response struct {
	Outcome Outcome
	// Result is the unmodified result if Outcome is Completed. If it is TooLarge, Result has only the short top-level members,
	// such as isError.
	Result []byte
	// Error is the server's JSON-RPC error object, if any. Outcome is then Refused or Unknown. For a read, both mean failure.
	Error []byte
	// Detail describes a failure. It contains no secret and no text from the server.
	Detail string
	// Server is the name and version that the server reported.
	Server string
	// HasInvalidArguments is set with Refused if the arguments cannot be encoded as a request. Nothing was sent.
	HasInvalidArguments bool
	// MayCompleteLate is set with Unknown if the server can still deliver the result after Do has returned.
	MayCompleteLate bool

	// needsLogin is set if writ has no credential that the server accepts.
	needsLogin bool
	// mayUseSSE is set if a server of the HTTP+SSE transport would respond to a handshake in this way.
	mayUseSSE bool
	// spooledResponse, if set, is a multiplexed response that the exchange's goroutine has yet to load.
	spooledResponse *spooledFrame
}
