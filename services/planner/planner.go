// Package planner runs plans. It submits each step as an ordinary call once the step's dependencies have committed,
// and compensates a plan that fails. It holds no state of its own, so any planner can resume any plan from the log.
package planner

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"writ/bus"
	"writ/bus/transport"
	"writ/events"
	"writ/services/ingress"
)

// Options configures a Planner.
type Options struct {
	Bus       *bus.Bus
	Transport transport.Transport
	Logs      transport.LogOpener
	Ingress   *ingress.Service
	// InstanceLockID identifies a lock that only this instance holds. See events.Worker.
	InstanceLockID string
	// Logger may be nil.
	Logger *slog.Logger
}

// Planner is one instance of the service.
type Planner struct {
	ingress *ingress.Service
	logger  *slog.Logger
	// publish sends a notification on a NATS subject.
	publish func(subject string, data []byte) error
	// ctx is cancelled when the instance stops running plans.
	ctx    context.Context
	cancel context.CancelFunc
	worker *transport.Worker

	mu           sync.Mutex
	runsByPlanID map[string]*planRun
}

// Start registers a planner, which runs the plans that are assigned to it until ctx is done.
func Start(ctx context.Context, opts Options) (p *Planner, err error) {
	p = &Planner{
		ingress: opts.Ingress, logger: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), runsByPlanID: map[string]*planRun{},
		publish: func(subject string, data []byte) error { return opts.Bus.Conn().Publish(subject, data) },
	}
	p.ctx, p.cancel = context.WithCancel(ctx)
	self := events.Worker{InstanceLockID: opts.InstanceLockID, Upstreams: []string{events.PlanUpstream}}
	if p.worker, err = transport.StartWorker(ctx, opts.Transport, opts.Logs, self, p.handleJob); err != nil {
		return nil, err
	}
	return p, nil
}

// Failed returns a channel that receives the error that stopped the planner from reading the log.
func (p *Planner) Failed() <-chan error { return p.worker.Failed() }

// Drain stops accepting plans, and releases the running ones for another planner to resume. Steps that are in flight continue.
func (p *Planner) Drain(ctx context.Context) error {
	err := p.worker.StopAccepting(ctx)
	if p.cancel(); err != nil {
		return err
	}
	return p.worker.Drain(ctx)
}

func (p *Planner) handleJob(job *transport.Job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	previous := p.runsByPlanID[job.OpID]
	if job.Job == events.JobCancel {
		if previous != nil {
			previous.cancelPlan()
		}
		return
	}
	if previous != nil { // The leader considered this planner lost, and has assigned the plan to it again.
		previous.releasePlan()
	}
	run := p.newPlanRun(job.OpID, job.Work, job.ReadRequest)
	p.runsByPlanID[job.OpID] = run
	go func() {
		job.Report(run.executePlan())
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.runsByPlanID[job.OpID] == run {
			delete(p.runsByPlanID, job.OpID)
		}
	}()
}
