package hostsession

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/events"
	"writ/events/keyring"
	"writ/services/config"
)

const (
	maxOpenRequestBytes = 4 << 20
	// releasePollInterval is how often a closed session checks whether its operations have finished.
	releasePollInterval = time.Second
)

// Node is the part of a running node that a Server uses.
type Node interface {
	// IsReady reports whether the node has started and is not draining.
	IsReady() bool
	// Config returns the applied configuration, without the imported upstreams.
	Config() *config.File
	// ReapplyConfig applies Config again with the registry's current upstreams, and records author as the cause.
	ReapplyConfig(author string) error
	// WaitForTools returns once the tools of upstream's current launch are in the catalog.
	WaitForTools(ctx context.Context, upstream string) error
	// ListOpenOps returns the open operations of all tenants.
	ListOpenOps() ([]*events.Op, error)
	// CloseClient closes the upstream processes and sessions that belong to one client of subject.
	CloseClient(subject, clientID string)
}

// Server accepts the host sessions of one node. Set its exported fields before calling Mount.
type Server struct {
	Node     Node
	Registry *hosts.UpstreamRegistry
	Keys     *keyring.Keyring
	DataDir  string
	Logger   *slog.Logger

	// launchesByClientID maps the client ID of each session with an imported server to its *hosts.Launch.
	launchesByClientID sync.Map

	mu sync.Mutex
	// openPaths is the set of the open sessions' MCP paths.
	openPaths    map[string]bool
	lastClosedAt time.Time
}

// Mount registers the session routes on mux, which must also serve /mcp.
func (s *Server) Mount(mux *http.ServeMux) {
	s.openPaths = map[string]bool{}
	mux.HandleFunc("POST "+OpenPath, s.serveSession)
	mux.HandleFunc(OpenPath+"/{id}/mcp", func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		isOpen := s.openPaths[r.URL.Path]
		s.mu.Unlock()
		if !isOpen {
			http.Error(w, "this host session is not open", http.StatusUnauthorized)
			return
		}
		r = r.Clone(r.Context())
		r.URL.Path = "/mcp"
		mux.ServeHTTP(w, r)
	})
}

// CountSessions returns the number of open sessions.
func (s *Server) CountSessions() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.openPaths)
}

// serveSession opens a session, and closes it when the client disconnects.
func (s *Server) serveSession(w http.ResponseWriter, r *http.Request) {
	if !localserver.HasBearerKey(r, deriveKey(s.Keys)) {
		http.Error(w, "only writ connect, with access to this node's data directory, can open a host session", http.StatusUnauthorized)
		return
	}
	var request openRequest
	if err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxOpenRequestBytes), &request); err != nil {
		http.Error(w, "cannot decode the host session request: check that writ connect and the server are the same version", http.StatusBadRequest)
		return
	}
	mcpPath := OpenPath + "/" + events.NewID() + "/mcp"
	s.mu.Lock()
	s.openPaths[mcpPath] = true
	s.mu.Unlock()
	assignment, err := s.assignUpstream(r.Context(), request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
	} else if json.MarshalWrite(w, openResponse{assignment.Upstream, assignment.Group, mcpPath}) == nil && http.NewResponseController(w).Flush() == nil {
		<-r.Context().Done()
	}
	s.mu.Lock()
	delete(s.openPaths, mcpPath)
	s.lastClosedAt = time.Now()
	s.mu.Unlock()
	if err == nil {
		go s.releaseAfterOps(request, assignment.Upstream)
	}
}

// assignUpstream returns the upstream that serves request. Its name is empty for all configured upstreams.
func (s *Server) assignUpstream(ctx context.Context, request openRequest) (hosts.Assignment, error) {
	if request.Launch != nil {
		return s.launchUpstream(ctx, request)
	}
	name, upstreams := request.UpstreamName, s.Node.Config().Upstreams
	if name != "" && upstreams[name].URL == "" && upstreams[name].Command == nil {
		advice := config.SuggestName(name, slices.Collect(maps.Keys(upstreams)), "add it under upstreams, or use writ import")
		return hosts.Assignment{}, fmt.Errorf("there is no server named %q; %s", name, advice)
	}
	return hosts.Assignment{Upstream: name}, nil
}

// launchUpstream registers and starts request's imported server, and returns once its tools are in the catalog.
func (s *Server) launchUpstream(ctx context.Context, request openRequest) (hosts.Assignment, error) {
	request.Launch.Root = selectRoot(request.Launch, s.DataDir)
	upstream := request.Launch.ToUpstream()
	if err := upstream.Validate(); err != nil {
		return hosts.Assignment{}, err
	}
	if err := localserver.CheckDataDirExposure(upstream, s.DataDir); err != nil {
		return hosts.Assignment{}, err
	}
	assignment, err := s.Registry.Acquire(request.Launch, s.Node.Config())
	if err != nil {
		return hosts.Assignment{}, err
	}
	s.launchesByClientID.Store(request.ClientID, request.Launch)
	if err = s.reapplyConfig(request); err == nil {
		err = s.Node.WaitForTools(ctx, assignment.Upstream)
	}
	if err != nil {
		// A remote server stays registered, so that `writ login` can find it.
		s.releaseUpstream(request, assignment.Upstream, assignment.IsNew && upstream.URL == "")
		if loginErr := interface{ NeedsLogin() bool }(nil); errors.As(err, &loginErr) && loginErr.NeedsLogin() {
			err = fmt.Errorf("%w\nIf the server requires a login, run: writ login %s", err, assignment.Upstream)
		}
		return hosts.Assignment{}, err
	}
	return assignment, nil
}

func (s *Server) reapplyConfig(request openRequest) error {
	return s.Node.ReapplyConfig("writ connect:" + request.Subject)
}

// releaseAfterOps releases a closed session's upstream once the operations created before the close
// have finished. A call that is approved later therefore still runs in the process it was made for.
func (s *Server) releaseAfterOps(request openRequest, upstream string) {
	closedAt := events.Now()
	for ; s.Node.IsReady(); time.Sleep(releasePollInterval) {
		ops, err := s.Node.ListOpenOps()
		if err == nil && !slices.ContainsFunc(ops, func(op *events.Op) bool {
			return (upstream == "" || op.Upstream == upstream) && op.Subject == request.Subject && op.State.IsRunning() && op.Created <= closedAt
		}) {
			s.releaseUpstream(request, upstream, false)
			return
		}
	}
}

// releaseUpstream stops the session's processes and releases its registration. discard is passed to UpstreamRegistry.Release.
func (s *Server) releaseUpstream(request openRequest, upstream string, discard bool) {
	s.Node.CloseClient(request.Subject, request.ClientID)
	if request.Launch == nil {
		return
	}
	s.launchesByClientID.CompareAndDelete(request.ClientID, request.Launch)
	isUnused, err := s.Registry.Release(upstream, discard)
	if isUnused {
		err = errors.Join(err, s.reapplyConfig(request))
	}
	if err != nil && s.Node.IsReady() {
		s.Logger.Warn("could not release the upstream of a closed host session", "upstream", upstream, "error", err)
	}
}

// WithIdleTimeout returns a copy of ctx that is cancelled once no session has been open for timeout and no operation is open.
func (s *Server) WithIdleTimeout(ctx context.Context, timeout time.Duration) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	startedAt := time.Now()
	go func() {
		defer cancel()
		for ; s.Node.IsReady(); time.Sleep(timeout / 10) {
			s.mu.Lock()
			isIdle := len(s.openPaths) == 0 && min(time.Since(startedAt), time.Since(s.lastClosedAt)) >= timeout
			s.mu.Unlock()
			if !isIdle {
				continue
			}
			if ops, err := s.Node.ListOpenOps(); err == nil && len(ops) == 0 {
				return
			}
		}
	}()
	return ctx
}
