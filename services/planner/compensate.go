package planner

import (
	"cmp"
	"slices"

	"writ/events"
	"writ/services/ingress"
)

// compensateSteps compensates the committed effects in the reverse order of their submission. It skips a step if a step that
// depends on it may still be in effect, because that step's outcome is unknown or its compensation did not commit.
// An effect whose tool declares no compensation also remains, but does not block its dependencies.
func (r *planRun) compensateSteps() {
	var submittedSteps []int
	for _, step := range r.Order {
		if r.calls[step].op != nil {
			submittedSteps = append(submittedSteps, step)
		}
	}
	slices.SortFunc(submittedSteps, func(a, b int) int { return cmp.Compare(r.calls[a].op.CallRef, r.calls[b].op.CallRef) })
	isBlocked := make([]bool, len(r.Steps))
	for _, step := range slices.Backward(submittedSteps) {
		call, compensation := &r.calls[step], &r.compensations[step]
		if compensation.op != nil || !isBlocked[step] && r.hasUncompensatedEffect(step) {
			r.executeStep(r.ctx, step, compensation, func() (*ingress.Request, error) { return r.buildCompensationRequest(r.ctx, step, call.Operation) })
			if compensation.State.HasTakenEffect() {
				call.State = events.Compensated
			}
			isUndeclared := compensation.op == nil && compensation.Reason == events.InvalidRequest
			isBlocked[step] = !compensation.State.HasTakenEffect() && !isUndeclared
		}
		if isBlocked[step] || r.isUnsettled(call.op) {
			for _, dependency := range r.Dependencies[step] {
				isBlocked[dependency] = true
			}
		}
	}
}

func (r *planRun) hasUncompensatedEffect(stepIndex int) bool {
	return r.calls[stepIndex].State.HasTakenEffect() && r.calls[stepIndex].op.IsEffect
}
