package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"writ/bus/inflight"
	"writ/events/mcpwire"
)

const (
	// startTimeout allows for a server that installs itself on its first run.
	startTimeout = 2 * time.Minute
	// discoverTimeout limits the wait for a child's response to server/discover. Some servers ignore unknown methods.
	discoverTimeout = 3 * time.Second
	// sseProbeTimeout limits the wait for the first event of an HTTP+SSE stream.
	sseProbeTimeout = 30 * time.Second
)

const clientInfo = `{"name":"writ","version":"1"}`

// connectSession starts a process or session for owner and lists its tools.
func (s *Server) connectSession(owner *slot) (*session, error) {
	ctx, cancel := context.WithTimeout(s.ctx, startTimeout)
	defer cancel()
	c, err := s.openSession(ctx, owner)
	if errors.Is(err, errExitOnDiscover) {
		s.skipsDiscovery.Store(true)
		c, err = s.openSession(ctx, owner)
	}
	if err != nil {
		s.skipsDiscovery.Store(false)
	}
	return c, err
}

var errExitOnDiscover = errors.New("the server's process exited on server/discover")

func (s *Server) openSession(ctx context.Context, owner *slot) (*session, error) {
	if s.configErr != nil {
		return nil, s.configErr
	}
	c := &session{server: s, owner: owner}
	c.clientCapabilities, c.rootsResult = resolveCapabilities(&s.cfg, owner.host)
	spooler := frameSpooler{budget: s.opts.Budget, ctx: s.ctx, owner: inflight.Owner{Subject: s.name}}
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	var process *childProcess
	if s.endpoint != nil {
		c.link = &httpLink{
			endpoint: s.endpoint, handleMessage: c.handleMessage, spooler: spooler, budget: s.opts.Budget,
			cookies: cookieJars{newCookieJar(), newSubjectJars(), s.sessionlessJars}, isShared: s.cfg.Instance == "shared",
		}
	} else {
		cfg := s.cfg
		if owner.host != nil {
			cfg.Env = owner.host.Env
		}
		var err error
		if process, err = startChild(cfg, s.opts); err != nil {
			c.cancel()
			return nil, err
		}
		p := newStdioLink(process, c.handleMessage, spooler)
		c.link = p
		go p.readLoop()
		go p.writeLoop()
	}
	err := c.performHandshake(ctx, process != nil)
	if err == nil {
		c.startNotifications(ctx)
		if _, err = c.listTools(ctx); err == nil {
			return c, nil
		}
	}
	if process != nil && !errors.Is(err, errExitOnDiscover) {
		if exitErr := c.link.checkHealth(); exitErr != nil {
			err = exitErr
		} else {
			err = fmt.Errorf("%w%s", err, process.formatOutputTail())
		}
	}
	c.close()
	return nil, err
}

// performHandshake tries the modern revision first, and falls back to initialize.
func (se *session) performHandshake(ctx context.Context, isChild bool) error {
	if !se.server.skipsDiscovery.Load() {
		discoverCtx, cancel := ctx, func() {}
		if isChild {
			discoverCtx, cancel = context.WithTimeout(ctx, discoverTimeout)
		}
		isModern := se.tryDiscover(discoverCtx)
		cancel()
		if isModern {
			return nil
		}
	}
	se.setRevision("")
	params := mcpwire.NewObject("protocolVersion", mcpwire.Quote(mcpwire.LegacyRevision)).With("clientInfo", []byte(clientInfo)).With("capabilities", se.clientCapabilities.Encode()).Encode()
	r := se.sendInternalRequest(ctx, mcpwire.Initialize, params)
	if link, ok := se.link.(*httpLink); ok && r.mayUseSSE {
		probeCtx, cancel := context.WithTimeout(ctx, sseProbeTimeout)
		err := link.switchToSSE(probeCtx, se.ctx)
		cancel()
		if noStream, ok := errors.AsType[*noStreamError](err); ok && noStream.status == http.StatusUnauthorized {
			r = link.classifyHTTPResponse(&exchange{}, noStream.status, mcpwire.Frame{})
		} else if errors.Is(err, errCrossOriginEndpoint) {
			r.Detail = err.Error()
		} else if err == nil {
			r = se.sendInternalRequest(ctx, mcpwire.Initialize, params)
		}
	}
	switch {
	case r.Outcome == Completed:
	case isChild && se.link.checkHealth() != nil && !se.server.skipsDiscovery.Load():
		return errExitOnDiscover
	case r.Error != nil && se.tryDiscover(ctx): // a modern server that was slow to start
		return nil
	default:
		return newRequestError(mcpwire.Initialize, r)
	}
	result := mcpwire.Split(r.Result)
	revision := result.GetString("protocolVersion")
	if !mcpwire.IsLegacy(revision) {
		return fmt.Errorf("the server uses MCP revision %.20q; writ supports %s", revision, strings.Join(mcpwire.Revisions, ", "))
	}
	se.setRevision(revision)
	se.recordServerInfo(result, result.GetObject("serverInfo"))
	se.link.postMessage(ctx, mcpwire.Message{Method: mcpwire.Initialized})
	return nil
}

func (se *session) tryDiscover(ctx context.Context) bool {
	se.setRevision(mcpwire.ModernRevision)
	result := mcpwire.Split(se.sendInternalRequest(ctx, mcpwire.Discover, nil).Result)
	if !slices.ContainsFunc(mcpwire.SplitArray(result.Get("supportedVersions")), func(v []byte) bool {
		return mcpwire.Unquote(v) == mcpwire.ModernRevision
	}) {
		return false
	}
	se.recordServerInfo(result, result.GetObject("_meta").GetObject(mcpwire.MetaServer))
	return true
}

func (se *session) setRevision(revision string) {
	se.isModern = revision == mcpwire.ModernRevision
	se.link.setRevision(revision)
}

func (se *session) recordServerInfo(result, info mcpwire.Object) {
	se.capabilities = result.GetObject("capabilities")
	se.supportsTasks = se.isModern && se.capabilities.GetObject("extensions").Get(mcpwire.TasksExtension) != nil
	se.instructions = result.GetString("instructions")
	se.serverName = strings.TrimSpace(fmt.Sprintf("%.80s %.40s", info.GetString("name"), info.GetString("version")))
}

// requestError is the failure of a request that writ sent on its own behalf.
type requestError struct {
	method string
	Response
}

func (e *requestError) Error() string { return e.method + ": " + e.Detail }

// NeedsLogin reports whether the request failed because writ has no credential that the server accepts.
func (e *requestError) NeedsLogin() bool { return e.needsLogin }

func newRequestError(method string, r Response) error { return &requestError{method, r} }
