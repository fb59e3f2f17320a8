package planner

import (
	"cmp"
	"encoding/json/v2"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/services/ingress"
)

// buildReport returns the plan's outcome, with the status of each step as its result.
// The detail names only steps, because the log records it unsealed.
func (r *planRun) buildReport() (report events.Report, err error) {
	report.Outcome = events.Succeeded
	if !r.hasSucceeded() {
		isCancelled, err := r.isCancelled(r.ctx)
		if err != nil {
			return report, err
		}
		report.Outcome = events.Errored
		report.Reason, report.Detail = r.findFailureCause(isCancelled)
		switch uncompensatedStep := r.findLastStep(r.hasUncompensatedEffect); {
		case uncompensatedStep != "":
			report.Detail += "; step " + uncompensatedStep + " has committed, and is not undone"
		case report.Reason != events.StepUnknown && r.findLastStep(func(i int) bool { return r.calls[i].State == events.Compensated }) != "":
			report.Outcome = events.PlanCompensated
		}
	}
	var result api.PlanResult
	for i, step := range r.Steps {
		status := api.StepStatus{Name: step.Name, Tool: step.Tool, Progress: r.calls[i].Progress}
		if status.State == "" {
			status.Progress = api.Progress{State: events.NotStarted, Reason: report.Reason, Detail: "the plan ended before this step"}
		}
		if r.compensations[i].State != "" {
			status.Compensation = &r.compensations[i].Progress
		}
		result.Structured.Steps = append(result.Structured.Steps, status)
	}
	encoded, err := json.Marshal(result, ingress.VerbatimJSON)
	if err == nil {
		report.Result, err = r.ingress.SealText(r.Caller, r.ID, encoded)
	}
	return report, err
}

// findFailureCause returns why the plan did not succeed. The order of precedence is an unknown outcome, a failed step, a cancellation and the deadline.
func (r *planRun) findFailureCause(isCancelled bool) (reason events.Reason, detail string) {
	if name := r.findLastStep(func(i int) bool { return r.isUnsettled(r.calls[i].op) }); name != "" {
		return events.StepUnknown, "the outcome of step " + name + " is unknown"
	}
	if name := r.findLastStep(func(i int) bool { return r.isUnsettled(r.compensations[i].op) }); name != "" {
		return events.StepUnknown, "the outcome of undoing step " + name + " is unknown"
	}
	failedStep := r.findLastStep(func(i int) bool {
		call := r.calls[i]
		return r.hasFailed(call) && call.State != events.Compensated && call.Reason != events.Cancelled && call.Reason != events.DeadlinePassed
	})
	switch {
	case failedStep != "":
	case isCancelled:
		return events.Cancelled, "the plan was cancelled"
	case r.deadlineCtx.Err() != nil || r.findLastStep(func(i int) bool { return r.calls[i].Reason == events.DeadlinePassed }) != "":
		return events.DeadlinePassed, "the plan's deadline passed"
	}
	failedStep = cmp.Or(
		failedStep,
		r.findLastStep(func(i int) bool { return r.calls[i].Reason == events.Cancelled }),
		r.findLastStep(func(i int) bool { return r.hasFailed(r.calls[i]) }),
	)
	return events.StepFailed, "step " + failedStep + " did not commit"
}

// findLastStep returns the name of the last step in Order for which matches is true, or "".
func (r *planRun) findLastStep(matches func(stepIndex int) bool) string {
	for _, stepIndex := range slices.Backward(r.Order) {
		if matches(stepIndex) {
			return r.Steps[stepIndex].Name
		}
	}
	return ""
}
