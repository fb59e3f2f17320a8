package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"writ/events"
	"writ/events/mcpwire"
)

// session is an MCP session with a server, after its handshake.
type session struct {
	server *Server
	owner  *slot
	link   link
	ctx    context.Context // canceled when the session closes
	cancel context.CancelFunc

	isModern                 bool
	serverName, instructions string
	capabilities             mcpwire.Object
	// supportsTasks is set if a modern server has the Tasks extension.
	supportsTasks bool
	// clientCapabilities are those that writ declares. rootsResult is the response to roots/list, or nil if there are no roots.
	clientCapabilities mcpwire.Object
	rootsResult        []byte

	// toolList is the newest result of listTools.
	toolList atomic.Pointer[toolList]
	// hasAnnouncedTools is set once the server has sent a tool list change.
	hasAnnouncedTools atomic.Bool

	lastRequestID      atomic.Int64
	toolsByName        atomic.Pointer[map[string]toolMetadata]
	setLogLevelOnce    sync.Once
	serverRequestCount atomic.Int32 // number of server-initiated requests in progress
	subscriptions      subscriptionSet
}

// maxInputRounds limits how many times the server may request input during one call.
const maxInputRounds = 16

// sendInternalRequest sends a request that belongs to no caller.
func (se *session) sendInternalRequest(ctx context.Context, method string, params []byte) Response {
	return se.link.roundTrip(ctx, se.newExchange(ctx, method, mcpwire.Split(params), &Request{}))
}

func (se *session) newExchange(ctx context.Context, method string, params mcpwire.Object, r *Request) *exchange {
	r.releaseResult()
	x := &exchange{id: se.lastRequestID.Add(1), method: method, request: r, ctx: ctx, usesOwnerKit: se.server.cfg.OwnerKit}
	x.name, _ = mcpwire.ExtractName(method, params)
	meta := make(mcpwire.Object, 0, len(r.Meta)+3)
	for name, value := range r.Meta {
		switch name {
		case mcpwire.MetaRevision, mcpwire.MetaClient, mcpwire.MetaCapabilities:
		case mcpwire.MetaProgress:
			if r.OnNotification != nil { // callers' tokens could collide, so use the request ID
				meta = append(meta, mcpwire.Member{Name: name, Value: x.formatID()})
			}
		default:
			meta = append(meta, mcpwire.Member{Name: name, Value: value})
		}
	}
	if se.isModern {
		meta = append(append(meta, modernMeta...), mcpwire.Member{Name: mcpwire.MetaCapabilities, Value: se.buildRequestCapabilities(r)})
	}
	if len(meta) > 0 {
		params = params.With("_meta", meta.Encode())
	}
	x.params = params
	return x
}

var (
	emptyObject = []byte(`{}`)
	modernMeta  = mcpwire.Object{
		{Name: mcpwire.MetaRevision, Value: []byte(`"` + mcpwire.ModernRevision + `"`)},
		{Name: mcpwire.MetaClient, Value: []byte(clientInfo)},
	}
)

// sendCall sends r, and repeats it with the caller's input for each input_required result.
func (se *session) sendCall(ctx context.Context, r *Request, t toolMetadata) Response {
	if !se.isModern && r.Meta[mcpwire.MetaLogLevel] != nil && se.capabilities.Get("logging") != nil {
		// The log level applies to the whole session, so request every message and let each caller filter.
		se.setLogLevelOnce.Do(func() { se.sendInternalRequest(ctx, mcpwire.SetLevel, []byte(`{"level":"debug"}`)) })
	}
	if t.requiresTask {
		return se.callAsTask(ctx, r)
	}
	var continuation mcpwire.Object
	for round := range maxInputRounds {
		x := se.newExchange(ctx, r.Method, append(r.buildParams(), continuation...), r)
		x.headerMirrors = t.headerMirrors
		resp := se.link.roundTrip(ctx, x)
		if round > 0 && (resp.Outcome == NotSent || resp.Outcome == Refused) {
			resp.Outcome = Unknown // an earlier round ran
		}
		if resp.Outcome == Completed && se.supportsTasks {
			if task := mcpwire.Split(resp.Result); task.GetString("resultType") == "task" {
				return se.awaitTask(ctx, r, task)
			}
		}
		if resp.Outcome != Completed || !se.isModern || !bytes.Contains(resp.Result, []byte(`"input_required"`)) {
			return resp
		}
		result := mcpwire.Split(resp.Result)
		if result.GetString("resultType") != "input_required" {
			return resp
		}
		r.releaseResult() // The next round may wait for user input.
		var ok bool
		if continuation, ok = buildNextRoundParams(ctx, r, result); !ok {
			return buildIncompleteResponse(r, "the server requested input, and the caller provided none")
		}
	}
	return buildIncompleteResponse(r, fmt.Sprintf("the server requested input %d times", maxInputRounds))
}

// buildIncompleteResponse ends a call between two rounds. The server has responded and is not executing the call, so the outcome
// is a failure, not an unknown one.
func buildIncompleteResponse(r *Request, reason string) Response {
	if r.Method != mcpwire.CallTool {
		return Response{Error: mcpwire.EncodeError(mcpwire.CodeInternal, reason, nil), Detail: reason}
	}
	return Response{Outcome: Completed, Result: fmt.Appendf(nil, `{"content":[{"type":"text","text":"writ: the call did not finish: %s."}],"isError":true}`, reason)}
}

func (r *Request) buildParams() mcpwire.Object {
	if r.Method != mcpwire.CallTool {
		return mcpwire.Split(r.Args).Without("_meta", "inputResponses", "requestState")
	}
	params := append(make(mcpwire.Object, 0, 3), mcpwire.Member{Name: "name", Value: mcpwire.Quote(r.Name)})
	if len(r.Args) > 0 {
		params = append(params, mcpwire.Member{Name: "arguments", Value: r.Args})
	}
	return params
}

// buildNextRoundParams returns the params that continue a call after an input_required result.
func buildNextRoundParams(ctx context.Context, r *Request, result mcpwire.Object) (continuation mcpwire.Object, ok bool) {
	if state := result.Get("requestState"); state != nil {
		continuation = continuation.With("requestState", state)
	}
	if len(result.GetObject("inputRequests")) == 0 {
		// Without requestState, another round would repeat the same call.
		return continuation, continuation != nil && events.Sleep(ctx, 100*time.Millisecond)
	}
	if r.GetInput == nil {
		return nil, false
	}
	responses, err := r.GetInput(ctx, result.Get("inputRequests"))
	return continuation.With("inputResponses", responses), err == nil && mcpwire.Split(responses) != nil
}

// handleMessage handles a request or notification from the server. x is the exchange that m belongs to, or nil.
func (se *session) handleMessage(m mcpwire.Message, x *exchange) {
	if x != nil {
		x.hasActivity.Store(true)
	}
	switch {
	case m.ID != nil:
		const maxServerRequests = 64
		if se.serverRequestCount.Add(1) > maxServerRequests {
			se.serverRequestCount.Add(-1)
			return
		}
		go func() {
			defer se.serverRequestCount.Add(-1)
			se.link.postMessage(se.ctx, se.respondToServer(m, x))
		}()
	case m.Method == mcpwire.Acknowledged:
		if x != nil && x.acknowledged != nil {
			select {
			case x.acknowledged <- struct{}{}:
			default:
			}
		}
	case m.Method == mcpwire.Progress:
		if x != nil && x.request.OnNotification != nil && x.request.Meta[mcpwire.MetaProgress] != nil {
			x.request.OnNotification(m.Method, mcpwire.Split(m.Params).With(mcpwire.MetaProgress, x.request.Meta[mcpwire.MetaProgress]).Encode())
		}
	case m.Method == mcpwire.Log && x != nil:
		if x.request.OnNotification != nil {
			x.request.OnNotification(m.Method, m.Params)
		}
	case m.Method == mcpwire.ToolsChanged:
		se.hasAnnouncedTools.Store(true)
		se.toolsByName.Store(nil)
		se.server.reportToolsChanged(se.owner)
		se.server.forwardNotification(se.owner, m.Method, emptyObject)
	case m.Method == mcpwire.Log, m.Method == mcpwire.PromptsChanged, m.Method == mcpwire.ResourcesChanged, m.Method == mcpwire.ResourceUpdated:
		se.server.forwardNotification(se.owner, m.Method, mcpwire.Split(m.Params).Without("_meta").Encode())
	}
}

// respondToServer forwards a legacy server's request m to the caller of x, and returns the response.
func (se *session) respondToServer(m mcpwire.Message, x *exchange) mcpwire.Message {
	if m.Method == "ping" {
		return mcpwire.Message{ID: m.ID, Result: emptyObject}
	}
	if m.Method == "roots/list" && se.rootsResult != nil {
		return mcpwire.Message{ID: m.ID, Result: se.rootsResult}
	}
	if x == nil || x.request.GetInput == nil || m.Method == "roots/list" ||
		mcpwire.FindMissingCapability(mcpwire.Split(x.request.Capabilities), m.Method, m.Params) != nil {
		return mcpwire.Message{ID: m.ID, Error: mcpwire.EncodeError(mcpwire.CodeNoMethod, "no caller can respond to this request", nil)}
	}
	request := mcpwire.Object{{Name: "method", Value: mcpwire.Quote(m.Method)}}
	if m.Params != nil {
		request = request.With("params", m.Params)
	}
	responses, err := x.request.GetInput(x.ctx, mcpwire.Object{{Name: "input", Value: request.Encode()}}.Encode())
	if result := mcpwire.Split(responses).Get("input"); err == nil && result != nil {
		return mcpwire.Message{ID: m.ID, Result: result}
	}
	return mcpwire.Message{ID: m.ID, Error: mcpwire.EncodeError(mcpwire.CodeInternal, "the caller sent no response", nil)}
}

// isAlive reports whether c can accept a call. It first pings a session that may have expired, because a call that fails on an
// expired session is not resent.
func (se *session) isAlive(ctx context.Context) bool {
	if s, ok := se.link.(*httpLink); ok && s.mayHaveExpired() {
		ctx, cancel := context.WithTimeout(ctx, auxiliaryTimeout)
		defer cancel()
		se.sendInternalRequest(ctx, "ping", nil)
	}
	return se.link.checkHealth() == nil
}

// discardIfRefused closes a sessionless HTTP link if err is a refusal of tools/list. The server may have been replaced by one of
// another revision, which only a new handshake detects.
func (se *session) discardIfRefused(err error) {
	var requestErr *requestError
	if s, ok := se.link.(*httpLink); ok && errors.As(err, &requestErr) && requestErr.Outcome == Refused && !s.hasSession() {
		s.isClosed.Store(true)
	}
}

// isSessionless reports whether c is an HTTP link without a session ID, so that the server cannot distinguish its callers.
func (se *session) isSessionless() bool {
	s, ok := se.link.(*httpLink)
	return ok && !s.hasSession()
}

func (se *session) close() {
	se.cancel()
	se.link.close()
}
