package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"writ/bus/workerrpc"
	"writ/events"
	"writ/events/api"
	"writ/services/executor/workerpool"
	"writ/services/policyclient"
)

// WorkerOptions holds the dependencies of upstreams that workers serve.
type WorkerOptions struct {
	Router *workerrpc.Router
	Policy *policyclient.Client
	// JobKey authenticates job IDs. All executors have the same key.
	JobKey []byte
}

// workerUpstream is the Upstream of an upstream that workers serve. A server that replaces another with the same address shares
// it, so that a reload ends no session.
type workerUpstream struct {
	*workerpool.Pool
	executor    *Executor
	name        string
	stopServing context.CancelFunc
	serverCount atomic.Int32
	// syncMu serializes syncState, so that the newest listing is recorded last.
	syncMu sync.Mutex
}

// errNotServing is the error of a worker's request that another executor, or a later attempt, may serve.
var errNotServing = workerrpc.NewRetryRefusal("the executor is stopping, or is reloading the upstream")

// connectWorkers makes s accept workers.
func (e *Executor) connectWorkers(s *server) error {
	close(s.firstListingDone) // There is no listing to wait for until a worker registers.
	if current := (*e.serversByName.Load())[s.name]; current != nil && current.workers != nil && current.address == s.address {
		s.Upstream, s.workers = current.workers, current.workers
		s.workers.serverCount.Add(1)
		return nil
	}
	ctx, cancel := context.WithCancel(e.ctx)
	u, address := &workerUpstream{executor: e, name: s.name, stopServing: cancel}, workerrpc.NewAddress(s.name)
	u.Pool = workerpool.New(workerpool.Options{
		NewSessionID: address.NewSessionID,
		Authorize: func(ctx context.Context, principal *events.Principal) error {
			return e.Workers.Policy.AuthorizeWorker(ctx, principal, u.name, s.address)
		},
		OnChange: func() {
			if current := u.findServer(); current != nil {
				current.requestRelist()
			}
		},
	})
	s.Upstream, s.workers = u, u
	u.serverCount.Add(1)
	if e.Workers.Router == nil { // DiscoverTools has no bus
		return nil
	}
	err := e.Workers.Router.Serve(ctx, address, u.serveRequest)
	if err != nil {
		s.close()
	}
	return err
}

// Close implements Upstream. The sessions end when the last server that shares u is closed.
func (u *workerUpstream) Close() {
	if u.serverCount.Add(-1) == 0 {
		u.Pool.Close()
		u.stopServing()
	}
}

// findServer returns the served upstream that uses u, or nil if u is only staged or has been replaced.
func (u *workerUpstream) findServer() *server {
	if s := (*u.executor.serversByName.Load())[u.name]; s != nil && s.workers == u {
		return s
	}
	return nil
}

func (u *workerUpstream) serveRequest(ctx context.Context, request *workerrpc.Request) (response workerrpc.Response, err error) {
	switch {
	case request.Registration != nil:
		response.Session, err = u.registerWorker(ctx, request.Principal, request.Registration)
	case request.Poll != nil:
		response.Batch, err = u.Poll(ctx, request.Principal, request.Poll)
	case request.Completion != nil:
		err = u.completeJobs(ctx, request.Principal, request.Completion)
	case request.Unregistration != nil:
		err = u.Unregister(ctx, request.Principal, request.Unregistration.Session)
	default:
		err = fmt.Errorf("this executor does not support the worker's request for upstream %s: expected a registration, poll, completion or unregistration", u.name)
	}
	return response, err
}

// registerWorker starts a session, and returns once its tools can be called.
func (u *workerUpstream) registerWorker(ctx context.Context, principal *events.Principal, registration *api.WorkerRegistration) (*api.WorkerSession, error) {
	s := u.findServer()
	if s == nil || u.executor.isDraining.Load() {
		return nil, errNotServing
	}
	sessionID, contracts, err := u.Register(ctx, principal, registration)
	if err != nil {
		return nil, err
	}
	var tools *policyclient.Catalog
	if err = u.syncState(ctx, s); err == nil {
		tools, err = u.executor.Workers.Policy.ReloadCatalog(ctx)
	}
	if err != nil {
		u.EndSession(sessionID, "the worker's registration failed")
		return nil, err
	}
	session := &api.WorkerSession{Session: sessionID}
	for _, contract := range contracts {
		if tool := tools.FindUpstreamTool(u.name, contract.Name); tool == nil || tool.Changed || tool.Fault != "" {
			session.Withheld = append(session.Withheld, contract.Name)
		}
	}
	return session, nil
}

// syncState records the workers' tools, and whether the executor accepts the calls of s. Without a worker, the last listing stays
// in the log, so that calls wait instead of being refused.
func (u *workerUpstream) syncState(ctx context.Context, s *server) error {
	u.syncMu.Lock()
	defer u.syncMu.Unlock()
	listing, err := s.fetchToolListing()
	if err == nil {
		_, err = u.executor.Policy.SendSystemCommand(ctx, events.System{ToolListings: []events.ToolListing{listing}})
	}
	if err != nil && !errors.Is(err, workerpool.ErrNoWorker) {
		return err
	}
	return u.executor.announceUpstreams(ctx)
}

// syncStateLoop calls syncState whenever the sessions of s have changed. It also does so periodically, because the listing in the
// log may be from a worker that has since left another executor.
func (u *workerUpstream) syncStateLoop(s *server) {
	for events.Sleep(s.ctx, relistDebounceDelay) {
		// The function fails only when s is closed.
		_ = relistPolicy.Do(s.ctx, func(error) bool { return true }, func() error { return u.syncState(s.ctx, s) })
		select {
		case <-s.relistRequests:
		case <-time.After(relistInterval):
		case <-s.ctx.Done():
		}
	}
}

// announceUpstreams tells the leaders which upstreams the executor accepts jobs for. An upstream without a worker is omitted, so
// that its calls wait in the log or go to another executor.
func (e *Executor) announceUpstreams(ctx context.Context) error {
	e.announceMu.Lock()
	defer e.announceMu.Unlock()
	serversByName := *e.serversByName.Load()
	served := slices.DeleteFunc(slices.Sorted(maps.Keys(serversByName)), func(name string) bool {
		workers := serversByName[name].workers
		return workers != nil && !workers.IsAvailable()
	})
	unreachable := slices.DeleteFunc(slices.Clone(served), func(name string) bool { return !serversByName[name].isUnreachable.Load() })
	return e.worker.SetUpstreams(ctx, served, unreachable...)
}
