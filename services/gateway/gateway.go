// Package gateway serves MCP over Streamable HTTP, in the modern and the legacy protocol revisions. It makes no authorization
// decision: each request that reaches an upstream is an operation, which it submits through package ingress.
//
// It does not use the MCP SDK's server, which costs more per call than the rest of writ, and which rounds the integers in schemas
// and results.
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"writ/bus/datadir"
	"writ/bus/transport"
	"writ/events"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

// Authenticator identifies the sender of a request.
type Authenticator interface {
	// Authenticate returns the sender of r. If it returns false, it has written the response.
	Authenticate(w http.ResponseWriter, r *http.Request) (*events.Principal, bool)
	// ChallengeScope writes a 403 response that requests a token with scope.
	ChallengeScope(w http.ResponseWriter, r *http.Request, principal *events.Principal, scope string)
	// ChallengeToken writes a 401 response that requests a new token.
	ChallengeToken(w http.ResponseWriter, r *http.Request, reason events.Reason, description string)
}

// Options configures a Gateway.
type Options struct {
	Ingress *ingress.Service
	Relay   *transport.Relay
	Formats datadir.FormatSource
	Auth    Authenticator
	// IsConnectedHost reports whether principal's token is from writ's authorization server, at which its holder can sign in again.
	IsConnectedHost func(principal *events.Principal) bool
	// URL returns writ's public URL. Its host is accepted in the Host and Origin headers.
	URL func() string
	// ApprovalPage returns the URL of the page on which an approver decides the operation opID. It may be nil.
	ApprovalPage func(opID string) string
	Logger       *slog.Logger
}

// Gateway serves /mcp. A modern request depends on no state of the gateway, so any instance can serve it.
type Gateway struct {
	Options
	// streamsCtx is done when the notification streams and background requests must end.
	streamsCtx   context.Context
	endStreams   context.CancelFunc
	sessions     *sessionCache
	keylessCalls keylessCalls
	subscribers  subscribers
	nameIndexes  *lru.Cache[upstreamKey, *nameIndex]
	// unresponsiveUpstreams holds the upstreams that did not respond to a caller's last list request.
	unresponsiveUpstreams *lru.Cache[upstreamKey, struct{}]
	// recordedHosts holds the agent hosts that are already recorded in the log.
	recordedHosts *lru.Cache[hostKey, struct{}]
}

// New returns a gateway that works until ctx is done.
func New(ctx context.Context, opts Options) (*Gateway, error) {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	g := &Gateway{Options: opts, sessions: newSessionCache()}
	var err error
	if g.nameIndexes, err = lru.New[upstreamKey, *nameIndex](maxCacheEntries); err != nil {
		return nil, err
	}
	if g.unresponsiveUpstreams, err = lru.New[upstreamKey, struct{}](maxCacheEntries); err != nil {
		return nil, err
	}
	if g.recordedHosts, err = lru.New[hostKey, struct{}](maxCacheEntries); err != nil {
		return nil, err
	}
	g.streamsCtx, g.endStreams = context.WithCancel(ctx)
	return g, opts.Relay.Subscribe(ctx, g.subscribers.broadcastNotification)
}

// Drain ends the notification streams and the waits for approval, which would block an http.Server's shutdown. Calls continue.
func (g *Gateway) Drain() { g.endStreams() }

// ServeHTTP implements http.Handler.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	req := &request{w: w, r: r}
	defer func() {
		req.closeResponse()
		req.requestMemory.Release()
		req.responseMemory.Release()
	}()
	if refusal := ingress.CheckOrigin(r, g.URL(), ingress.AllowLoopbackOrigins); refusal != nil {
		req.rejectRequest(http.StatusForbidden, mcpwire.CodeInvalidRequest, refusal.Detail)
		return
	}
	var ok bool
	if req.principal, ok = g.Auth.Authenticate(w, r); !ok || r.Method == http.MethodPost && !req.parseRequest(g.Ingress.MemoryBudget) {
		return
	}
	if id := req.getHeader(mcpwire.HeaderSession); id != "" && !req.isModern && req.Method != mcpwire.Initialize {
		if req.session = g.sessions.findSession(req.principal, id); req.session == nil {
			req.rejectRequest(http.StatusNotFound, mcpwire.CodeInvalidRequest, "there is no such session; initialize again")
			return
		}
		req.capabilities = req.session.capabilities
	}
	switch {
	case req.batch != nil:
		g.handleBatch(req)
	case r.Method == http.MethodPost:
		g.identifyHost(req)
		g.handlePost(req)
	case r.Method == http.MethodGet && req.session != nil && req.acceptsEventStream():
		g.handleSessionStream(req)
	case r.Method == http.MethodDelete && req.session != nil:
		req.session.terminateSession()
		w.WriteHeader(http.StatusNoContent)
	default:
		w.Header().Set("Allow", http.MethodPost)
		req.rejectRequest(http.StatusMethodNotAllowed, mcpwire.CodeInvalidRequest, "use POST; GET and DELETE need a session of revision "+mcpwire.LegacyRevision)
	}
}

func (g *Gateway) handlePost(req *request) {
	if req.ID == nil || req.Method == "" {
		if req.ID == nil && req.Method != "" && !strings.HasPrefix(req.Method, "notifications/") {
			req.rejectRequest(http.StatusBadRequest, mcpwire.CodeInvalidRequest, "the request has no id; nothing ran")
			return
		}
		if req.session != nil {
			req.session.handleClientMessage(req)
		}
		req.w.WriteHeader(http.StatusAccepted)
		return
	}
	if g.challengeAtHandshake(req) {
		return
	}
	if req.Method != mcpwire.Listen && req.Method != mcpwire.Initialize {
		defer req.startKeepAlives().Stop()
	}
	ctx := req.r.Context()
	if req.session != nil {
		var untrack func()
		ctx, untrack = req.session.trackRequest(ctx, req.ID)
		defer untrack()
	}
	if handle := req.findHandler(); handle != nil {
		handle(g, ctx, req)
	} else {
		req.respondWithError(mcpwire.EncodeError(mcpwire.CodeNoMethod, "writ does not serve this method in this revision", nil))
	}
}

type methodHandler func(*Gateway, context.Context, *request)

func (req *request) findHandler() methodHandler {
	switch req.Method {
	case mcpwire.CallTool:
		return (*Gateway).handleCallTool
	case "tools/list":
		return (*Gateway).handleListTools
	case methodListPrompts, methodListResources, methodListTemplates, mcpwire.ListSkills:
		return (*Gateway).handleList
	case mcpwire.GetPrompt, mcpwire.ReadResource, methodComplete, mcpwire.GetSkill, mcpwire.ReadDirectory:
		return (*Gateway).handleRoutedMethod
	}
	if req.isModern {
		return map[string]methodHandler{
			mcpwire.Discover: (*Gateway).handleDiscover, mcpwire.Listen: (*Gateway).handleListen,
			"tasks/get": (*Gateway).handleTask, "tasks/update": (*Gateway).handleTask, "tasks/cancel": (*Gateway).handleTask,
		}[req.Method]
	}
	return map[string]methodHandler{
		mcpwire.Initialize: (*Gateway).handleInitialize, "ping": (*Gateway).handlePing, mcpwire.SetLevel: (*Gateway).handleSetLevel,
		mcpwire.Subscribe: (*Gateway).handleSubscribe, mcpwire.Unsubscribe: (*Gateway).handleSubscribe,
	}[req.Method]
}
