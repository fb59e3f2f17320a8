package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/config"
)

// Server is the client of one configured upstream. It owns the processes or sessions of all callers, and is safe for concurrent
// use.
type Server struct {
	name     string
	cfg      config.Upstream
	opts     Options
	logger   *slog.Logger
	endpoint *endpoint // nil for a stdio server
	// sessionlessJars holds the subjects' cookies if the server has no sessions.
	sessionlessJars *subjectJars
	configErr       error
	ctx             context.Context
	cancel          context.CancelFunc
	goroutines      sync.WaitGroup
	// skipsDiscovery is set if the program exits when its first request is not initialize.
	skipsDiscovery atomic.Bool
	// slotLimitWarnings limits how often a refusal at the slot limit is logged.
	slotLimitWarnings rate.Sometimes

	mu                    sync.Mutex
	slotsByScope          map[Scope]*slot
	spareSlot, newestSlot *slot
	// isSessionless is set if the server has no sessions, so that one slot serves all scopes.
	isSessionless bool
}

// New returns the upstream that cfg describes. It starts no process and opens no connection.
func New(name string, cfg config.Upstream, opts Options) *Server {
	s := &Server{name: name, cfg: cfg, opts: opts, slotsByScope: map[Scope]*slot{}, slotLimitWarnings: rate.Sometimes{Interval: time.Minute}}
	s.logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("upstream", name)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if len(cfg.Command) == 0 {
		s.sessionlessJars = newSubjectJars()
		s.endpoint, s.configErr = newEndpoint(cfg, opts)
	}
	s.goroutines.Go(s.reapLoop)
	return s
}

// ListTools connects to the server and returns its current tool listing. The error is for the operator only, because it may quote
// the program's stderr.
func (s *Server) ListTools(ctx context.Context) (events.ToolListing, error) {
	sl := s.acquireNewestSlot()
	defer s.releaseSlot(sl, false)
	c, err := s.ensureSession(ctx, sl, false)
	var tools []events.Contract
	if err == nil {
		if tools, err = c.listTools(ctx); err != nil {
			c.discardIfRefused(err)
		}
	}
	if err != nil {
		return events.ToolListing{}, fmt.Errorf("upstream %s: %w", s.name, err)
	}
	tools, addedNames := s.mergeToolLists(ctx, c, tools)
	return events.ToolListing{
		Upstream: s.name, Address: s.cfg.Address, Server: c.serverName,
		Capabilities: c.capabilities.Encode(), Instructions: c.instructions, Tools: tools, AddedNames: addedNames,
	}, nil
}

// Do sends r at most once and returns its outcome. When ctx is done, Do sends a cancellation to the server and returns
// immediately.
func (s *Server) Do(ctx context.Context, r Request) Response {
	sl, err := s.acquireSlot(r.Scope)
	if err != nil {
		return Response{Outcome: NotSent, Detail: err.Error()}
	}
	isStateful := false
	defer func() { s.releaseSlot(sl, isStateful) }()
	c, err := s.ensureSession(ctx, sl, true)
	if err != nil {
		return Response{Outcome: NotSent, Detail: s.describeStartError(err)}
	}
	if !c.isSessionless() && !s.canUseSlot(sl, r.Scope) {
		return s.Do(ctx, r) // the server started using sessions after the slot was acquired
	}
	var resp Response
	switch r.Method {
	case mcpwire.CallTool:
		t, refusal := c.findTool(ctx, &r)
		if refusal != "" {
			return Response{Outcome: NotSent, Detail: refusal, Server: c.serverName}
		}
		resp, isStateful = c.sendCall(ctx, &r, t), !t.isReadOnly
	case mcpwire.Subscribe, mcpwire.Unsubscribe:
		resp, isStateful = c.updateSubscription(ctx, &r), true
	default:
		resp = c.resolveEmptyCursor(ctx, &r, c.sendCall(ctx, &r, toolMetadata{}))
	}
	resp.Server = c.serverName
	return resp
}

// canUseSlot reports whether scope may use sl, whose session turned out to be stateful. If sl is the shared slot, it also clears
// s.isSessionless.
func (s *Server) canUseSlot(sl *slot, scope Scope) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sl.scope == (Scope{}) {
		s.isSessionless = false
		return s.computeSlotKey(scope) == sl.scope
	}
	return true
}

// describeStartError describes a failed start for a caller. It omits the program's output, which callers must not see.
func (s *Server) describeStartError(err error) string {
	var requestErr *requestError
	switch {
	case errors.Is(err, errClosed):
		return err.Error()
	case errors.As(err, &requestErr):
		return "writ could not connect: " + requestErr.Detail
	}
	return "the server is not running; writ's log has the cause"
}

// Close stops every process and session, and returns when the processes have exited. Calls in flight end as NotSent or Unknown.
func (s *Server) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.goroutines.Wait()
	s.mu.Lock()
	var closers sync.WaitGroup
	for _, sl := range append(slices.Collect(maps.Values(s.slotsByScope)), s.spareSlot) {
		if sl != nil && sl.session != nil {
			closers.Go(sl.session.close)
		}
	}
	s.mu.Unlock()
	closers.Wait()
	if s.endpoint != nil {
		s.endpoint.transport.CloseIdleConnections()
	}
}

func (s *Server) reportToolsChanged(sl *slot) {
	s.mu.Lock()
	if sl == s.spareSlot || sl == s.slotsByScope[sl.scope] {
		s.newestSlot = sl
	}
	s.mu.Unlock()
	if s.opts.OnToolsChanged != nil {
		s.opts.OnToolsChanged()
	}
}

func (s *Server) forwardNotification(sl *slot, method string, params []byte) {
	s.mu.Lock()
	scope, isUnowned := sl.scope, sl.isSpare && s.computeSlotKey(Scope{Subject: "any"}) != Scope{}
	s.mu.Unlock()
	// A spare slot has no owner yet, and its zero scope would broadcast the notification to all callers.
	if s.opts.OnNotification != nil && !isUnowned {
		s.opts.OnNotification(scope, method, params)
	}
}
