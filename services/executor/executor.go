// Package executor runs the jobs that the log assigns to it: tool calls, lookups, reconciliation attempts and the closing of
// handles. It is the only service that communicates with tool servers.
package executor

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"writ/bus/datadir"
	"writ/bus/inflight"
	"writ/bus/tracing"
	"writ/bus/transport"
	"writ/bus/vault"
	"writ/events"
	"writ/events/api"
	"writ/events/credential"
	"writ/services/config"
	"writ/services/executor/sandbox"
	"writ/services/executor/upstream"
	"writ/services/policyclient"
)

const (
	// maxIdleRunners limits the goroutines that wait for a job. Reusing them avoids growing a new stack for each job.
	maxIdleRunners = 512
	// shutdownReportTimeout is how long calls that were canceled at shutdown have to report their outcome.
	shutdownReportTimeout = 5 * time.Second
)

// Upstream is the client of a tool server. *upstream.Server implements it.
type Upstream interface {
	ListTools(ctx context.Context) (events.ToolListing, error)
	Do(ctx context.Context, r upstream.Request) upstream.Response
	Close()
}

// PolicyClient is the part of *policyclient.Client that the executor uses.
type PolicyClient interface {
	LoadCatalogVersion(ctx context.Context, version uint64) (*policyclient.Catalog, error)
	SendSystemCommand(ctx context.Context, system events.System) (*events.Response, error)
}

// Options configure an Executor.
type Options struct {
	Transport    transport.Transport
	Relay        *transport.Relay
	Logs         transport.LogOpener
	Vault        *vault.Vault
	Formats      datadir.FormatSource
	MemoryBudget *inflight.Budget
	// IsTransient reports whether a failed write to Vault may succeed if it is retried.
	IsTransient func(error) bool
	Policy      PolicyClient
	// SubmitCall records a call that the executor makes for principal, such as the one that closes a handle.
	SubmitCall func(principal *events.Principal, intent api.Intent, protocol events.Protocol, options *events.CallOptions) error
	// InstanceLockID identifies the instance lock that this process holds. See events.Worker.
	InstanceLockID string
	Logger         *slog.Logger
	// GetCredential returns writ's credential for a call to upstream, or "" if there is none.
	GetCredential func(ctx context.Context, upstream string, call credential.Claims) (string, error)
	// Accounts is required if an upstream has the auth mode per_subject.
	Accounts Accounts
	// OnUnauthorized, if set, receives each credential that an upstream rejects.
	OnUnauthorized func(authorization string)
	// Secrets are writ's own secrets, which are redacted from every result.
	Secrets []string
	// Sandbox denies stdio tool servers access to the data directory.
	Sandbox *sandbox.Sandbox
	// ListSecrets, if set, returns writ's other current secrets, which are removed from a stored original result.
	ListSecrets func() []string
	// FindHostSession, if set, returns the settings of the host session clientID, or nil.
	FindHostSession func(clientID string) *config.HostSession
	// Workers is used by the upstreams that workers serve.
	Workers WorkerOptions
	// Tracer is nil if tracing is off.
	Tracer *tracing.Tracer
	// NewUpstream, if set, replaces upstream.New.
	NewUpstream func(name string, cfg config.Upstream, opts upstream.Options) Upstream
}

// Executor is one instance of the service.
type Executor struct {
	Options
	// ctx is the lifetime of the executor. callsCtx is the parent context of all jobs.
	ctx         context.Context
	callsCtx    context.Context
	cancelCalls context.CancelFunc
	worker      *transport.Worker
	vault       events.Vault
	budget      *inflight.Budget

	serversByName atomic.Pointer[map[string]*server]
	// announceMu serializes announceUpstreams.
	announceMu sync.Mutex
	isDraining atomic.Bool

	mu sync.Mutex
	// callsByOpID holds the running calls, which can be canceled or receive input.
	callsByOpID map[string]*jobRun
	// idleRunners has the job channel of each idle goroutine. It is a stack, so that the goroutine with the warmest CPU cache is
	// reused first.
	idleRunners []chan *jobRun
}

// Start registers an executor that runs until ctx is done. It serves no upstream until a Stage is committed.
func Start(ctx context.Context, opts Options) (*Executor, error) {
	e := newExecutor(ctx, opts)
	e.vault, e.budget = opts.Vault, opts.MemoryBudget
	var err error
	e.worker, err = transport.StartWorker(ctx, opts.Transport, opts.Logs, events.Worker{InstanceLockID: opts.InstanceLockID}, e.dispatchJob)
	return e, err
}

func newExecutor(ctx context.Context, opts Options) *Executor {
	if opts.NewUpstream == nil {
		opts.NewUpstream = func(name string, cfg config.Upstream, opts upstream.Options) Upstream {
			return upstream.New(name, cfg, opts)
		}
	}
	e := &Executor{Options: opts, ctx: ctx, callsByOpID: map[string]*jobRun{}}
	e.callsCtx, e.cancelCalls = context.WithCancel(ctx)
	e.serversByName.Store(&map[string]*server{})
	context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		for _, jobs := range e.idleRunners {
			close(jobs)
		}
		e.idleRunners = nil
	})
	return e
}

// Failed returns a channel that receives the error that stopped the executor from reading the log.
func (e *Executor) Failed() <-chan error { return e.worker.Failed() }

// Drain stops accepting jobs and waits for those in flight. Calls still running when ctx is done are canceled and reported with an
// unknown outcome.
func (e *Executor) Drain(ctx context.Context) error {
	e.isDraining.Store(true)
	err := e.worker.Drain(ctx)
	if err != nil {
		e.cancelCalls()
		reportCtx, cancel := context.WithTimeout(e.ctx, shutdownReportTimeout)
		defer cancel()
		err = errors.Join(err, e.worker.Drain(reportCtx))
	}
	return err
}

// Close stops the upstreams' processes and sessions.
func (e *Executor) Close() error {
	var closers sync.WaitGroup
	for _, s := range *e.serversByName.Load() {
		closers.Go(s.close)
	}
	closers.Wait()
	return nil
}

// dispatchJob starts job, or passes it to the running call that it refers to. Jobs arrive in log order, so a cancellation never
// precedes its call.
func (e *Executor) dispatchJob(job *transport.Job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if job.Job == events.JobCancel || job.Job == events.JobInput {
		if r := e.callsByOpID[job.OpID]; r != nil {
			r.handleControlJob(job)
		}
		return
	}
	r := &jobRun{Executor: e, job: job}
	r.startTimeout()
	if job.Job == events.JobCall {
		e.callsByOpID[job.OpID] = r
	}
	if lastIndex := len(e.idleRunners) - 1; lastIndex >= 0 {
		e.idleRunners[lastIndex] <- r
		e.idleRunners = e.idleRunners[:lastIndex]
	} else {
		go e.runJobs(r)
	}
}

func (e *Executor) runJobs(r *jobRun) {
	for jobs := make(chan *jobRun, 1); r != nil; r = <-jobs {
		report := r.executeJob()
		r.releaseMemory()
		r.cancelJob()
		e.mu.Lock()
		if e.callsByOpID[r.job.OpID] == r {
			delete(e.callsByOpID, r.job.OpID)
		}
		if len(e.idleRunners) < maxIdleRunners && e.ctx.Err() == nil {
			e.idleRunners = append(e.idleRunners, jobs)
		} else {
			close(jobs)
		}
		e.mu.Unlock()
		r.job.Report(report)
	}
}
