package gateway

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/mcpwire"
)

// session is a gateway's state for a legacy client. Its ID grants no authority: every request has its own token. The ID encodes
// the client's capabilities, so a session survives a restart, and any instance can serve its calls.
type session struct {
	capabilities []byte
	// isInteractive is true if the client is a known agent host.
	isInteractive bool
	// hostKind is the kind of the known agent host that initialized the session. The ID also encodes it.
	hostKind string
	// filter selects the notifications that belong to no request.
	filter *notificationFilter

	mu       sync.Mutex
	hasEnded bool
	level    []byte
	// cancelByRequestID holds the client's requests in flight, and responsesByRequestID the requests that await the client's
	// response.
	cancelByRequestID    map[string]context.CancelFunc
	responsesByRequestID map[string]chan mcpwire.Message
	// closeStream ends the open GET stream.
	closeStream context.CancelFunc
}

// sessionCapabilities lists the capabilities that a session ID encodes, one bit each.
var sessionCapabilities = []struct{ method, params string }{
	{"elicitation/create", `{}`}, {"elicitation/create", `{"mode":"url"}`}, {"sampling/createMessage", `{}`}, {"roots/list", `{}`},
}

// interactiveBit follows the bits of sessionCapabilities in a session ID.
var interactiveBit = uint64(1) << len(sessionCapabilities)

func newSessionID(capabilities mcpwire.Object, isInteractive bool) string {
	var bits uint64
	if isInteractive {
		bits = interactiveBit
	}
	for i, capability := range sessionCapabilities {
		if mcpwire.FindMissingCapability(capabilities, capability.method, []byte(capability.params)) == nil {
			bits |= 1 << i
		}
	}
	return fmt.Sprintf("%s.%x", rand.Text(), bits)
}

// newSession returns the session that id encodes, or nil if id is malformed.
func newSession(id string) *session {
	nonce, encodedBits, _ := strings.Cut(id, ".")
	encodedBits, hostKind, _ := strings.Cut(encodedBits, ".")
	bits, err := strconv.ParseUint(encodedBits, 16, len(sessionCapabilities)+1)
	if err != nil || len(nonce) != len(rand.Text()) {
		return nil
	}
	var capabilities mcpwire.Object
	for i, capability := range sessionCapabilities {
		if bits&(1<<i) != 0 {
			required := mcpwire.FindMissingCapability(nil, capability.method, []byte(capability.params))[0]
			capabilities = capabilities.With(required.Name, append(capabilities.GetObject(required.Name), mcpwire.Split(required.Value)...).Encode())
		}
	}
	return &session{
		capabilities: capabilities.Encode(), hostKind: agenthost.FromClientName(hostKind), isInteractive: bits&interactiveBit != 0, filter: newNotificationFilter(listChangedMethods),
		cancelByRequestID: map[string]context.CancelFunc{}, responsesByRequestID: map[string]chan mcpwire.Message{},
	}
}

// sessionKey isolates callers: the same session ID from another caller names another session.
type sessionKey struct{ tenant, subject, actor, id string }

// maxSessions limits the sessions in memory. An evicted session loses only its log level and subscriptions.
const maxSessions = 16384

type sessionCache struct {
	mu    sync.Mutex
	cache *simplelru.LRU[sessionKey, *session]
}

func newSessionCache() *sessionCache {
	cache, _ := simplelru.NewLRU[sessionKey, *session](maxSessions, nil) // It fails only for a size below 1.
	return &sessionCache{cache: cache}
}

// findSession returns principal's session id, which it recreates from id if it is not cached. It returns nil if id is malformed or
// the session has ended.
func (c *sessionCache) findSession(principal *events.Principal, id string) *session {
	key := sessionKey{principal.Tenant, principal.Subject, principal.Actor, id}
	c.mu.Lock()
	s, ok := c.cache.Get(key)
	if !ok {
		if s = newSession(id); s != nil {
			c.cache.Add(key, s)
		}
	}
	c.mu.Unlock()
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasEnded {
		return nil
	}
	return s
}

func (s *session) terminateSession() {
	s.mu.Lock()
	s.hasEnded = true
	s.mu.Unlock()
	s.replaceStream(nil)
}

// replaceStream ends the open GET stream, and registers closeStream for the next. A client opens a second stream only after losing
// the first.
func (s *session) replaceStream(closeStream context.CancelFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closeStream != nil {
		s.closeStream()
	}
	s.closeStream = closeStream
}

// trackRequest returns a context that a notifications/cancelled for id cancels. Call untrack when the request ends.
func (s *session) trackRequest(ctx context.Context, id []byte) (_ context.Context, untrack func()) {
	ctx, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancelByRequestID[string(id)] = cancel
	return ctx, func() {
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.cancelByRequestID, string(id))
	}
}

// handleClientMessage handles a client's notification or response.
func (s *session) handleClientMessage(req *request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.cancelByRequestID[string(req.params.Get("requestId"))]; cancel != nil && req.Method == mcpwire.Cancelled {
		cancel()
	} else if responses := s.responsesByRequestID[string(req.ID)]; responses != nil && req.IsResponse() {
		delete(s.responsesByRequestID, string(req.ID))
		responses <- req.Message
	}
}

// clientResponseTimeout limits the wait for the client's response to one request.
const clientResponseTimeout = time.Hour

// sendClientRequest sends a request to the client on req's stream, and returns its result, or nil if none arrives.
func (s *session) sendClientRequest(ctx context.Context, req *request, method string, params []byte) []byte {
	id, responses := mcpwire.Quote("writ-"+rand.Text()), make(chan mcpwire.Message, 1)
	s.mu.Lock()
	s.responsesByRequestID[string(id)] = responses
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.responsesByRequestID, string(id))
	}()
	if !req.streamMessage(mcpwire.Message{ID: id, Method: method, Params: params}) {
		return nil
	}
	select {
	case response := <-responses:
		return response.Result
	case <-ctx.Done():
	case <-time.After(clientResponseTimeout):
	}
	req.streamMessage(mcpwire.Message{Method: mcpwire.Cancelled, Params: mcpwire.NewObject("requestId", id).Encode()})
	return nil
}

func (s *session) logLevel() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.level
}

func (s *session) setLogLevel(level []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.level = slices.Clone(level)
}

var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// rankLogLevel returns the index in logLevels of a JSON string, or -1 if it is not a log level.
func rankLogLevel(level []byte) int { return slices.Index(logLevels, mcpwire.Unquote(level)) }

// meetsLogLevel reports whether a client that set level gets the log message with params.
func meetsLogLevel(level, params []byte) bool {
	return rankLogLevel(level) >= 0 && rankLogLevel(mcpwire.Split(params).Get("level")) >= rankLogLevel(level)
}
