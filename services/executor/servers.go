package executor

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"writ/bus/retry"
	"writ/bus/transport"
	"writ/events"
	"writ/events/credential"
	"writ/events/mcpwire"
	"writ/services/config"
	"writ/services/executor/contentfilter"
	"writ/services/executor/openapi"
	"writ/services/executor/upstream"
)

const (
	// listTimeout allows for a server that downloads itself on its first run.
	listTimeout = 3 * time.Minute
	// startupTimeout is how long StageUpstreams waits for slow servers, if there are several upstreams.
	startupTimeout = 5 * time.Second
	// relistInterval is how often an HTTP server's tools are listed again.
	relistInterval = time.Minute
	// relistDebounceDelay merges a burst of change notifications into one listing.
	relistDebounceDelay = 50 * time.Millisecond
)

// relistPolicy gives the delays after a failed tool listing.
var relistPolicy = retry.Policy{InitialDelay: 500 * time.Millisecond, MaxDelay: 15 * time.Second}

// server is one configured upstream with its content filter.
type server struct {
	Upstream
	// workers equals Upstream if workers serve the upstream, and is otherwise nil.
	workers *workerUpstream
	// accountClients, if not nil, serves every call, and Upstream only lists the tools.
	accountClients *accountClients
	name           string
	cfg            config.Upstream
	address        string
	target         string
	// getFormat returns the log's format.
	getFormat func() int
	filter    *contentfilter.Filter
	// relistRequests signals that the tools must be listed again.
	relistRequests chan struct{}
	// isUnreachable is set while the tool listing fails.
	isUnreachable atomic.Bool
	// ctx is canceled when the server is closed.
	ctx    context.Context
	cancel context.CancelFunc
	// Every job holds inUseMu for reading, so that a replaced server is closed only after its jobs end.
	inUseMu          sync.RWMutex
	concurrencyLimit *semaphore.Weighted

	// firstListingDone is closed once firstListing and firstListingErr are set.
	firstListingDone chan struct{}
	firstListing     events.ToolListing
	firstListingErr  error
	// firstSyncDone is closed once the first listing has been sent to the log, or has failed.
	firstSyncDone chan struct{}
}

func (s *server) close() {
	s.cancel()
	if s.accountClients != nil {
		s.accountClients.closeAll()
	}
	s.Close()
}

// matchesPolicy reports whether s is the server that the recorded upstream policy names.
func (s *server) matchesPolicy(upstreamPolicy *config.UpstreamPolicy) bool {
	return s.address == upstreamPolicy.Address && s.isPerSubject() == upstreamPolicy.PerSubject && (upstreamPolicy.Target == "" || s.target == upstreamPolicy.Target)
}

// hasChangedDescription reports whether s is an OpenAPI upstream whose files have changed since it read them.
func (s *server) hasChangedDescription() bool {
	u, isOpenAPI := s.Upstream.(*openapi.Upstream)
	return isOpenAPI && u.HasChangedFiles()
}

func (s *server) requestRelist() {
	if s.cfg.OpenAPI != "" { // Only a reload changes its tools.
		return
	}
	select {
	case s.relistRequests <- struct{}{}:
	default:
	}
}

func (s *server) fetchToolListing() (events.ToolListing, error) {
	ctx, cancel := context.WithTimeout(s.ctx, listTimeout)
	defer cancel()
	listing, err := s.ListTools(ctx)
	listing.Upstream, listing.Address = s.name, s.address
	if s.getFormat() >= events.Format2 {
		listing.Target = s.target
	} else {
		listing.AddedNames = nil
	}
	listing.Instructions = mcpwire.Unquote(s.filter.RedactDefinition(mcpwire.Quote(listing.Instructions)))
	listing.Tools = slices.Clone(listing.Tools)
	for i, c := range listing.Tools {
		listing.Tools[i].Definition = s.filter.RedactDefinition(c.Definition)
	}
	// Only writ may call the owner kit's outcome tool, so it is hidden from callers.
	listing.Tools = slices.DeleteFunc(listing.Tools, func(c events.Contract) bool { return c.Name == credential.OutcomeTool || c.Definition == nil })
	return listing, err
}

// Stage is a set of upstreams that are connected but not yet served.
type Stage struct {
	executor      *Executor
	serversByName map[string]*server
	newServers    []*server
	// ToolListings has the listing of each new upstream that responded. ErrorsByUpstream has the error of each other one.
	ToolListings     []events.ToolListing
	ErrorsByUpstream map[string]error
}

// extractConnectionSettings returns the settings of u whose change requires a restart. Policy changes do not.
func extractConnectionSettings(u config.Upstream) config.Upstream {
	u.UpstreamPolicy = config.UpstreamPolicy{OwnerKit: u.OwnerKit}
	return u
}

// StageUpstreams connects to the new and changed upstreams of file and lists their tools. The caller must commit or abort the
// Stage before creating another.
func (e *Executor) StageUpstreams(ctx context.Context, file *config.File) (*Stage, error) {
	if len(file.Upstreams) > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, startupTimeout)
		defer cancel()
	}
	return e.buildStage(ctx, file)
}

// DiscoverTools lists the tools of file's upstreams and disconnects. It needs neither a bus nor a policy service.
func DiscoverTools(ctx context.Context, opts Options, file *config.File) ([]events.ToolListing, map[string]error) {
	stage, err := newExecutor(ctx, opts).buildStage(ctx, file)
	if err != nil {
		return nil, map[string]error{"settings": err}
	}
	stage.Abort()
	return stage.ToolListings, stage.ErrorsByUpstream
}

// buildStage waits for the upstreams' tool listings until ctx is done.
func (e *Executor) buildStage(ctx context.Context, file *config.File) (*Stage, error) {
	policy, err := config.ParsePolicy(file.MarshalPolicy())
	if err != nil {
		return nil, err
	}
	stage := &Stage{executor: e, serversByName: map[string]*server{}, ErrorsByUpstream: map[string]error{}}
	current := *e.serversByName.Load()
	for _, name := range slices.Sorted(maps.Keys(file.Upstreams)) {
		cfg := file.Upstreams[name]
		if cfg.Dormant {
			continue
		}
		s, upstreamPolicy := current[name], policy.UpstreamPolicies[name]
		if s == nil || !s.matchesPolicy(&upstreamPolicy) || s.hasChangedDescription() || !reflect.DeepEqual(extractConnectionSettings(s.cfg), extractConnectionSettings(cfg)) {
			if s, err = e.connectServer(name, cfg, &upstreamPolicy); err != nil {
				stage.Abort()
				return nil, fmt.Errorf("upstream %s: %w", name, err)
			}
			stage.newServers = append(stage.newServers, s)
		}
		stage.serversByName[name] = s
	}
	for _, s := range stage.newServers {
		if s.workers != nil { // Its tools are recorded when a worker registers.
			continue
		}
		if s.cfg.HostSession != nil { // Its host session waits in WaitForToolList, so that a slow server delays no other.
			continue
		}
		select {
		case <-s.firstListingDone:
		case <-ctx.Done():
		}
		select {
		case <-s.firstListingDone:
			if s.firstListingErr != nil {
				stage.ErrorsByUpstream[s.name] = s.firstListingErr
			} else {
				stage.ToolListings = append(stage.ToolListings, s.firstListing)
			}
		default:
			stage.ErrorsByUpstream[s.name] = ErrStartupTimeout
		}
	}
	return stage, nil
}

// ErrStartupTimeout is the error of an upstream that is still starting. Its tools are recorded when it is ready.
var ErrStartupTimeout = fmt.Errorf("the server did not list its tools within %s", startupTimeout)

func (e *Executor) connectServer(name string, cfg config.Upstream, upstreamPolicy *config.UpstreamPolicy) (*server, error) {
	filter, err := contentfilter.NewForUpstream(cfg, e.Secrets...)
	if err != nil {
		return nil, err
	}
	s := &server{name: name, cfg: cfg, address: upstreamPolicy.Address, target: upstreamPolicy.Target, filter: filter, relistRequests: make(chan struct{}, 1), firstListingDone: make(chan struct{})}
	s.firstSyncDone = make(chan struct{})
	s.concurrencyLimit = semaphore.NewWeighted(semaphoreCapacity)
	s.getFormat = func() int {
		if e.Formats == nil { // DiscoverTools has no log
			return events.Format2
		}
		return e.Formats.Format()
	}
	s.ctx, s.cancel = context.WithCancel(e.ctx)
	if cfg.Worker != nil {
		return s, e.connectWorkers(s)
	}
	opts := upstream.Options{
		Logger: e.Logger, Secrets: filter.ListCredentials(), OnToolsChanged: s.requestRelist, OnNotification: e.newRelay(s, ""), Dial: filter.DialContext, OnUnauthorized: e.OnUnauthorized, Sandbox: e.Sandbox, Budget: e.budget,
		FindHostSession: e.newHostSessionFinder(s), RedactDefinition: filter.RedactDefinition, ListSecrets: filter.ListCredentials,
		GetAuthorization: func(ctx context.Context) (string, error) { return e.getListingAuthorization(ctx, s) },
	}
	if cfg.OpenAPI == "" {
		if s.Upstream = e.NewUpstream(name, cfg, opts); s.isPerSubject() {
			s.accountClients = e.startAccountClients(s, opts)
		}
	} else if s.Upstream, err = openapi.NewUpstream(name, cfg, opts); err != nil {
		s.cancel()
		return nil, err
	}
	go func() {
		s.firstListing, s.firstListingErr = s.fetchToolListing()
		close(s.firstListingDone)
	}()
	return s, nil
}

// Abort closes the upstreams that the stage connected to.
func (st *Stage) Abort() {
	for _, s := range st.newServers {
		s.close()
	}
}

// Commit replaces the served upstreams with those of the stage. A replaced upstream is closed when its jobs have ended.
func (st *Stage) Commit(ctx context.Context) error {
	e := st.executor
	for name, previous := range *e.serversByName.Swap(&st.serversByName) {
		if st.serversByName[name] != previous {
			go func() {
				previous.inUseMu.Lock()
				defer previous.inUseMu.Unlock()
				previous.close()
			}()
		}
	}
	for _, s := range st.newServers {
		if s.workers != nil {
			go s.workers.syncStateLoop(s)
		} else {
			go e.syncToolsLoop(s)
		}
	}
	err := e.announceUpstreams(ctx)
	for _, s := range st.newServers {
		e.Relay.Publish(&transport.Notification{Upstream: s.name, Method: transport.MethodReconnected})
	}
	return err
}

// syncToolsLoop records the tool listing of s in the log whenever it may have changed. A failing server affects only its own
// tools.
func (e *Executor) syncToolsLoop(s *server) {
	<-s.firstListingDone
	listing, err := s.firstListing, s.firstListingErr
	finishFirstSync := sync.OnceFunc(func() { close(s.firstSyncDone) })
	defer finishFirstSync()
	backoff, failureCount := relistPolicy.NewBackoff(), 0
	for ; s.ctx.Err() == nil; listing, err = s.fetchToolListing() {
		isUnreachable := err != nil
		if err == nil {
			_, err = e.Policy.SendSystemCommand(s.ctx, events.System{ToolListings: []events.ToolListing{listing}})
		}
		e.announceReachability(s, isUnreachable)
		finishFirstSync()
		var nextListing <-chan time.Time
		if err != nil {
			if failureCount++; failureCount == 2 && s.ctx.Err() == nil {
				e.Logger.Warn("could not list an upstream's tools; retrying", "upstream", s.name, "error", err)
			}
			nextListing = time.After(backoff.NextDelay())
		} else {
			backoff.Reset()
			failureCount = 0
			if s.cfg.URL != "" && s.cfg.OpenAPI == "" { // a stdio server notifies writ of changes, and a description changes at a reload
				nextListing = time.After(relistInterval)
			}
		}
		select {
		case <-nextListing:
		case <-s.relistRequests:
			time.Sleep(relistDebounceDelay)
		case <-s.ctx.Done():
			return
		}
	}
}

// announceReachability tells the leaders when s stops or resumes responding, so that the calls that wait for it are tried again as
// soon as it is back.
func (e *Executor) announceReachability(s *server, isUnreachable bool) {
	if s.getFormat() >= events.Format2 && s.ctx.Err() == nil && s.isUnreachable.Swap(isUnreachable) != isUnreachable {
		_ = e.announceUpstreams(s.ctx) // After an error, the next heartbeat carries the change.
	}
}

// WaitForToolList waits until the first tool listing of the served upstream name is recorded, and returns the listing's error.
func (e *Executor) WaitForToolList(ctx context.Context, name string) error {
	s := (*e.serversByName.Load())[name]
	if s == nil {
		return fmt.Errorf("this executor does not serve upstream %s", name)
	}
	select {
	case <-s.firstSyncDone:
		return s.firstListingErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

// CloseClientSessions closes the processes and sessions of a disconnected client.
func (e *Executor) CloseClientSessions(scope upstream.Scope) {
	for _, s := range *e.serversByName.Load() {
		for _, client := range s.listClients(scope) {
			if u, ok := client.(*upstream.Server); ok {
				u.CloseClientSession(scope)
			}
		}
	}
}
