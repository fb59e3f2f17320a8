package upstream

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	"writ/events/mcpwire"
)

// link is the transport to one process or HTTP session.
type link interface {
	// roundTrip sends x once, and waits until the response arrives or ctx is done.
	roundTrip(ctx context.Context, x *exchange) Response
	// postMessage sends a notification or a response without confirming delivery.
	postMessage(ctx context.Context, m mcpwire.Message)
	// setRevision sets the MCP revision that the handshake negotiated.
	setRevision(revision string)
	// checkHealth returns the error that made the link unusable, or nil.
	checkHealth() error
	close()
}

// exchange is one JSON-RPC request in flight.
type exchange struct {
	id     int64
	method string
	params mcpwire.Object
	// name and headerMirrors supply the headers of a modern HTTP request.
	name          string
	headerMirrors []mcpwire.ParamHeader
	// usesOwnerKit is set if the server returns "invalid request" only before it executes a call.
	usesOwnerKit bool
	// request is the call that this exchange is a round of. It is never nil.
	request *Request
	// ctx is the caller's context.
	ctx context.Context
	// acknowledged is signalled when the server accepts a subscriptions/listen.
	acknowledged chan struct{}
	// hasActivity is set once the server has sent a message that shows it is executing the request.
	hasActivity atomic.Bool

	// A stdioLink queues exchanges. If its writer sets isClaimed first, the request is sent. If a canceled caller does, it is not.
	isClaimed atomic.Bool
	responses chan Response
}

func (x *exchange) formatID() []byte { return strconv.AppendInt(nil, x.id, 10) }

// encodeRequest returns the JSON-RPC request as a single line.
func (x *exchange) encodeRequest() []byte {
	return mcpwire.Message{ID: x.formatID(), Method: x.method}.AppendWithObject(nil, x.params)
}

// buildCancellation returns the notification that cancels x, and whether to send it. Handshake requests are not canceled, because
// an uninitialized server may treat the notification as an error.
func (x *exchange) buildCancellation() (mcpwire.Message, bool) {
	params := mcpwire.Object{{Name: "requestId", Value: x.formatID()}}
	return mcpwire.Message{Method: mcpwire.Cancelled, Params: params.Encode()},
		!x.isHandshake()
}

func (x *exchange) isHandshake() bool {
	return x.method == mcpwire.Initialize || x.method == mcpwire.Discover
}

// maxEnvelopeBytes is the allowance for the JSON-RPC envelope around a result.
const maxEnvelopeBytes = 256

func (x *exchange) maxResultBytes() int {
	if x.request.MaxBytes > 0 {
		return x.request.MaxBytes
	}
	return DefaultMaxBytes
}

// classifyMessage converts the server's JSON-RPC response m to a Response.
func (x *exchange) classifyMessage(m mcpwire.Message, isTooLarge bool) Response {
	switch {
	case m.Error != nil:
		return x.classifyError(m.Error)
	case m.Result[0] != '{':
		return Response{Detail: "the server's result is not an object"}
	case !isTooLarge && len(m.Result) <= x.maxResultBytes():
		return Response{Outcome: Completed, Result: m.Result}
	}
	var shortMembers mcpwire.Object
	for _, member := range mcpwire.Split(m.Result) {
		if len(member.Value) <= maxEnvelopeBytes {
			shortMembers = append(shortMembers, member)
		}
	}
	if shortMembers.GetString("resultType") == "input_required" {
		return Response{Detail: "the server's request for input is larger than " + strconv.Itoa(x.maxResultBytes()) + " bytes (results.max_bytes)"}
	}
	return Response{Outcome: TooLarge, Result: shortMembers.Encode(), Detail: NewSizeError(x.maxResultBytes()).Error()}
}

// classifyError converts a JSON-RPC error to a Response. The outcome is Refused only if MCP defines the code as "not processed"
// and the server has shown no activity. The generic JSON-RPC codes prove nothing: a handler can return "invalid params" after
// acting, or forward "method not found" from a call of its own.
func (x *exchange) classifyError(rpcError []byte) Response {
	code := mcpwire.ParseErrorCode(rpcError)
	r := Response{Detail: "the server responded with JSON-RPC error " + strconv.Itoa(code)}
	if len(rpcError) <= x.maxResultBytes() {
		r.Error = rpcError
	}
	switch code {
	case mcpwire.CodeHeaderMismatch, mcpwire.CodeRevision, mcpwire.CodeMissingCapability, mcpwire.CodeURLRequired:
		if !x.hasActivity.Load() {
			r.Outcome = Refused
		}
	case mcpwire.CodeInvalidRequest:
		if x.usesOwnerKit {
			r.Outcome = Refused
		}
	}
	return r
}

// DescribeContextError returns the Detail for a request whose ctx is done.
func DescribeContextError(ctx context.Context) string {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return "the server did not respond before the timeout"
	}
	return "the call was cancelled"
}
