package ingress

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"

	"writ/events"
)

// BuildStepSubject returns the NATS subject on which the planner publishes the name of each step of planID that has changed. A message may be lost.
func BuildStepSubject(planID string) string { return "writ.plan." + planID }

// FollowOperation calls emit with the operation that opID or key names, and again after each change, until the operation ends or
// ctx is done. For a plan, the first and the last view have all steps, and those in between have the steps that changed.
func (s *Service) FollowOperation(ctx context.Context, principal *events.Principal, opID, key string, emit func(*OperationView)) error {
	view, err := s.FetchOperation(ctx, principal, opID, key)
	if err != nil {
		return err
	}
	if HasEnded(view.Op) {
		emit(view)
		return nil
	}
	f := &follower{service: s, principal: principal, emit: emit, runName: view.Run, lastOp: view.Op, changedSteps: map[string]bool{}, stepsChanged: make(chan struct{}, 1)}
	stepsCtx, stopSteps := context.WithCancel(ctx)
	defer stopSteps()
	if view.Op.Upstream == events.PlanUpstream && view.WithheldBy == "" {
		if err := s.Bus.Subscribe(stepsCtx, BuildStepSubject(view.ID), f.markStepChanged); err != nil {
			return err
		}
		if view.Steps, err = s.fetchStepStatuses(ctx, principal, view.Op, nil); err != nil { // A step may have changed before the subscription.
			return err
		}
	}
	emit(view)
	var wg sync.WaitGroup
	wg.Go(func() { f.emitStepChanges(stepsCtx) })
	view, err = s.AwaitOperation(ctx, principal, view, f.emitStateChange)
	stopSteps()
	wg.Wait()
	if err == nil && HasEnded(view.Op) {
		emit(view)
	}
	return err
}

// follower merges the changes of an operation and those of its steps into one sequence of views.
type follower struct {
	service      *Service
	principal    *events.Principal
	runName      string
	stepsChanged chan struct{}

	// emitMu serializes the calls of emit, and guards lastOp.
	emitMu sync.Mutex
	emit   func(*OperationView)
	lastOp *events.Op

	// mu guards changedSteps, which is a set of step names.
	mu           sync.Mutex
	changedSteps map[string]bool
}

// emitStateChange emits op if it is still running and its state or reason has changed. It reports whether op has ended.
func (f *follower) emitStateChange(op *events.Op) bool {
	f.emitMu.Lock()
	defer f.emitMu.Unlock()
	if !HasEnded(op) && (op.State != f.lastOp.State || op.Reason != f.lastOp.Reason) {
		f.lastOp = op
		f.emit(f.buildSummary(op))
	}
	return HasEnded(op)
}

func (f *follower) buildSummary(op *events.Op) *OperationView {
	view := BuildSummary(op)
	view.Run = f.runName
	return view
}

func (f *follower) markStepChanged(msg *nats.Msg) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changedSteps[string(msg.Data)] = true
	select {
	case f.stepsChanged <- struct{}{}:
	default:
	}
}

// emitStepChanges emits a view for each batch of changed steps, until ctx is done.
func (f *follower) emitStepChanges(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.stepsChanged:
		}
		f.mu.Lock()
		stepNames := f.changedSteps
		f.changedSteps = map[string]bool{}
		f.mu.Unlock()

		f.emitMu.Lock()
		planOp := *f.lastOp
		if planOp.AttemptCount == 0 { // A step's notification can arrive before the plan's start has been observed.
			planOp.AttemptCount, planOp.State, planOp.Reason = 1, events.Started, ""
		}
		view := f.buildSummary(&planOp)
		if view.Steps, _ = f.service.fetchStepStatuses(ctx, f.principal, &planOp, stepNames); len(view.Steps) > 0 { // After an error, the final view still has all steps.
			f.emit(view)
		}
		f.emitMu.Unlock()
	}
}
