package planner

import (
	"context"
	"errors"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/services/ingress"
)

// planRun is the state of one plan while it is assigned to this planner. All of it can be rebuilt from the log.
type planRun struct {
	// AssignedPlan is nil until loadState has opened the plan.
	*AssignedPlan
	planner     *Planner
	planID      string
	work        events.Work
	readCommand func(context.Context) (*events.Command, error)
	// calls and compensations have one element for each step. Only the goroutine that executes a step writes to its elements.
	calls, compensations []stepCall

	// Each context is a child of the previous one. ctx is done when the planner releases the plan, deadlineCtx
	// when the plan is cancelled or its deadline passes, and scheduleCtx when no further step may start.
	ctx, deadlineCtx, scheduleCtx           context.Context
	releasePlan, cancelPlan, stopScheduling context.CancelFunc
}

// stepCall is the call or the compensation of one step. op is nil if it was not submitted, or was refused without an operation.
type stepCall struct {
	api.Progress
	op *events.Op
}

func newStepCall(op *events.Op) stepCall {
	if op == nil {
		return stepCall{}
	}
	return stepCall{ingress.BuildProgress(op), op}
}

// newPlanRun returns the run of the plan planID under the assignment work. readCommand returns the command that submitted the plan.
func (p *Planner) newPlanRun(planID string, work events.Work, readCommand func(context.Context) (*events.Command, error)) *planRun {
	r := &planRun{planner: p, planID: planID, work: work, readCommand: readCommand}
	r.ctx, r.releasePlan = context.WithCancel(p.ctx)
	r.deadlineCtx, r.cancelPlan = context.WithDeadline(r.ctx, work.EndDeadline.Time())
	r.scheduleCtx, r.stopScheduling = context.WithCancel(r.deadlineCtx)
	return r
}

// executePlan runs the plan from its recorded state to its end, and returns its report.
// If the planner releases the plan first, the outcome is events.NotSent, and the leader assigns the plan again.
func (r *planRun) executePlan() events.Report {
	defer r.releasePlan()
	var report events.Report
	err := r.retryWithBackoff(r.loadState)
	if err == nil {
		r.runSteps()
		if r.Compensate && !r.hasSucceeded() {
			r.compensateSteps()
		}
		err = r.retryWithBackoff(func() (err error) { report, err = r.buildReport(); return err })
	}
	if r.ctx.Err() != nil {
		return events.Report{Outcome: events.NotSent}
	}
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		return events.Report{Outcome: events.Errored, Reason: refusal.Code, Detail: refusal.Detail}
	}
	return report
}

// loadState opens the plan, and reads the operations that its steps already have.
func (r *planRun) loadState() error {
	cmd, err := r.readCommand(r.ctx)
	if err != nil {
		return err
	}
	if r.AssignedPlan, err = OpenAssignedPlan(r.planner.ingress, r.planID, cmd, r.work.ID); err != nil {
		return err
	}
	r.calls, r.compensations = make([]stepCall, len(r.Steps)), make([]stepCall, len(r.Steps))
	if r.work.CallRef == 0 { // The record that accepted the plan also assigned it, so no step has run.
		return nil
	}
	recorded, err := r.ingress.FetchStepOps(r.ctx, r.ID, r.Caller, cmd.Call.Options.Plan.Steps)
	for i, ops := range recorded {
		r.calls[i], r.compensations[i] = newStepCall(ops.Call), newStepCall(ops.Compensation)
		if ops.Compensation != nil || r.hasFailed(r.calls[i]) {
			r.stopScheduling()
		}
	}
	if err != nil {
		return err
	}
	isCancelled, err := r.isCancelled(r.ctx)
	if isCancelled {
		r.cancelPlan()
	}
	return err
}

// isUnsettled reports whether it is still unknown if op took effect. A failure that is in doubt
// counts only in a plan that compensates, which would otherwise compensate op's dependencies.
func (r *planRun) isUnsettled(op *events.Op) bool {
	return op != nil && (op.State == events.OutcomeUnknown || r.Compensate && op.IsUnsettled())
}

// hasFailed reports whether call has ended in a state that stops the plan.
func (r *planRun) hasFailed(call stepCall) bool {
	return call.State != "" && !call.State.IsRunning() && !call.State.HasTakenEffect() && !r.isUnsettled(call.op)
}

// hasSucceeded reports whether every step has taken effect, and no compensation has been submitted.
func (r *planRun) hasSucceeded() bool {
	return !slices.ContainsFunc(r.calls, func(call stepCall) bool { return !call.State.HasTakenEffect() }) &&
		!slices.ContainsFunc(r.compensations, func(call stepCall) bool { return call.op != nil })
}

// runSteps starts each step once its dependencies have committed, until all steps have committed or scheduling stops.
// It returns when no step is in flight. A step whose outcome is unknown counts as in flight until it is settled.
func (r *planRun) runSteps() {
	// unmetDependencyCounts holds the number of each step's uncommitted dependencies, and dependents the steps that wait for it.
	unmetDependencyCounts, dependents := make([]int, len(r.Steps)), make([][]int, len(r.Steps))
	var readySteps, resumedSteps []int
	for _, step := range r.Order {
		for _, dependency := range r.Dependencies[step] {
			if !r.calls[dependency].State.HasTakenEffect() {
				unmetDependencyCounts[step]++
				dependents[dependency] = append(dependents[dependency], step)
			}
		}
		switch call := r.calls[step]; {
		case call.State.IsRunning() || r.isUnsettled(call.op):
			resumedSteps = append(resumedSteps, step)
		case call.op == nil && unmetDependencyCounts[step] == 0:
			readySteps = append(readySteps, step)
		}
	}
	endedSteps, inFlightCount := make(chan int), 0
	startStep := func(step int) {
		inFlightCount++
		go func() {
			r.executeStep(r.scheduleCtx, step, &r.calls[step], func() (*ingress.Request, error) {
				return r.BuildStepRequest(r.ctx, step, func(input int) string { return r.calls[input].Operation })
			})
			endedSteps <- step
		}()
	}
	for _, step := range resumedSteps {
		startStep(step)
	}
	for {
		for ; len(readySteps) > 0 && inFlightCount < max(r.Parallel, 1) && r.scheduleCtx.Err() == nil; readySteps = readySteps[1:] {
			startStep(readySteps[0])
		}
		if inFlightCount == 0 {
			return
		}
		step := <-endedSteps
		if inFlightCount--; !r.calls[step].State.HasTakenEffect() {
			r.stopScheduling()
			continue
		}
		for _, dependent := range dependents[step] {
			if unmetDependencyCounts[dependent]--; unmetDependencyCounts[dependent] == 0 && !slices.Contains(resumedSteps, dependent) && r.calls[dependent].op == nil {
				readySteps = append(readySteps, dependent)
			}
		}
	}
}
