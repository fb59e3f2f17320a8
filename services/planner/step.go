package planner

import (
	"context"
	"errors"
	"time"

	"writ/bus/retry"
	"writ/events"
	"writ/events/api"
	"writ/services/ingress"
)

// pausePollInterval is the time between two checks of whether a paused step may be submitted again.
const pausePollInterval = 2 * time.Second

var retryPolicy = retry.Policy{InitialDelay: 50 * time.Millisecond, MaxDelay: 5 * time.Second}

// retryWithBackoff calls attempt until it succeeds, it returns a permanent refusal, or the planner releases the plan.
// An executor_lost refusal means that the plan has been assigned to another planner, and releases it.
func (r *planRun) retryWithBackoff(attempt func() error) error {
	for backoff := retryPolicy.NewBackoff(); r.ctx.Err() == nil; events.Sleep(r.ctx, backoff.NextDelay()) {
		err := attempt()
		refusal, isRefusal := errors.AsType[*events.Refusal](err)
		switch {
		case isRefusal && refusal.Code == events.ExecutorLost:
			r.releasePlan()
		case errors.Is(err, events.ErrErased):
			return &events.Refusal{Code: events.Erased, Detail: "the plan's payloads have been erased"}
		case err == nil || isRefusal && refusal.Code != events.Overloaded:
			return err
		case !isRefusal && r.ctx.Err() == nil:
			r.planner.logger.Warn("retrying a plan after an error", "plan", r.planID, "error", err)
		}
	}
	return r.ctx.Err()
}

// executeStep submits call, unless the log already has it, and waits for its outcome.
// If stepCtx is done before the call has started, executeStep cancels the call.
func (r *planRun) executeStep(stepCtx context.Context, stepIndex int, call *stepCall, buildRequest func() (*ingress.Request, error)) {
	defer r.publishStepChange(stepIndex)
	if call.op == nil {
		r.submitWhenUnpaused(stepCtx, call, buildRequest)
	}
	if call.op == nil {
		return
	}
	r.awaitCall(stepCtx, stepIndex, call, ingress.HasEnded)
	// A started call returns to waiting if its executor could not send it.
	r.awaitCall(r.ctx, stepIndex, call, func(op *events.Op) bool { return op.State != events.Started })
	if call.State.IsUnstarted() {
		_ = r.retryWithBackoff(func() error { // A refusal is harmless: if the grant has ended, so has the call.
			_, err := r.ingress.Policy.SendAction(r.ctx, r.Caller, events.Action{Verb: events.Cancel, Target: call.Operation})
			return err
		})
	}
	r.awaitCall(r.ctx, stepIndex, call, ingress.HasEnded)
	r.awaitCall(r.deadlineCtx, stepIndex, call, func(op *events.Op) bool { return !r.isUnsettled(op) })
}

// submitWhenUnpaused submits call. If a pause refuses it, it submits call again after the pause, unless stepCtx is done first.
func (r *planRun) submitWhenUnpaused(stepCtx context.Context, call *stepCall, buildRequest func() (*ingress.Request, error)) {
	for toolName := r.submitCall(call, buildRequest); call.op == nil && call.Reason == events.Paused; toolName = r.submitCall(call, buildRequest) {
		*call = stepCall{}
		for isPaused := true; isPaused; isPaused = r.isToolPaused(stepCtx, toolName) {
			if !events.Sleep(stepCtx, pausePollInterval) {
				return
			}
		}
	}
}

// submitCall builds the request once, because its arguments may depend on the time, and submits it until the leader responds.
// It stores the response in call, and returns the request's tool.
func (r *planRun) submitCall(call *stepCall, buildRequest func() (*ingress.Request, error)) (toolName string) {
	var request *ingress.Request
	err := r.retryWithBackoff(func() (err error) { request, err = buildRequest(); return err })
	if err == nil {
		toolName = request.Tool
		err = r.retryWithBackoff(func() error {
			view, err := r.ingress.SubmitAndWait(r.Caller, request, false)
			if err == nil {
				*call = newStepCall(view.Op)
				call.Detail = view.Detail
			}
			return err
		})
	}
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		call.Progress = api.Progress{State: events.NotStarted, Reason: refusal.Code, Detail: refusal.Detail}
	}
	return toolName
}

// awaitCall updates call and publishes each change, until condition holds or ctx is done.
func (r *planRun) awaitCall(ctx context.Context, stepIndex int, call *stepCall, condition func(*events.Op) bool) {
	if condition(call.op) {
		return
	}
	err := r.retryWithBackoff(func() error {
		_, err := r.ingress.AwaitOperation(ctx, r.Caller, ingress.BuildSummary(call.op), func(op *events.Op) bool {
			if op != call.op {
				*call = newStepCall(op)
			}
			r.publishStepChange(stepIndex)
			return condition(op)
		})
		return err
	})
	if refusal, ok := errors.AsType[*events.Refusal](err); ok && !condition(call.op) {
		// A compensation has joined another credential's operation, which the plan's caller may no longer see.
		unknown := *call.op
		unknown.State, unknown.Reason, unknown.Detail = events.OutcomeUnknown, refusal.Code, refusal.Detail
		*call = newStepCall(&unknown)
	}
}

// publishStepChange notifies the plan's followers that a step has changed. It ignores an error, because their final view has all steps.
func (r *planRun) publishStepChange(stepIndex int) {
	_ = r.planner.publish(ingress.BuildStepSubject(r.ID), []byte(r.Steps[stepIndex].Name))
}
