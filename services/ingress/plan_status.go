package ingress

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"slices"
	"sync"

	"writ/events"
	"writ/events/api"
	"writ/services/decide/plan"
)

// BuildProgress returns the view of op as a step of a plan, or as a compensation.
func BuildProgress(op *events.Op) api.Progress {
	return api.Progress{Operation: op.ID, State: op.State, Reason: op.Reason, Detail: op.Detail}
}

// StepOps holds the operations of one plan step. Each is nil until it has been submitted.
type StepOps struct{ Call, Compensation *events.Op }

// FetchStepOps returns the recorded operations of each of steps, which belong to caller's plan planID.
func (s *Service) FetchStepOps(ctx context.Context, planID string, caller *events.Principal, steps []events.PlanStep) ([]StepOps, error) {
	route, err := s.Policy.ResolveRoute(ctx, caller.Tenant)
	if err != nil {
		return nil, err
	}
	stepOps, errs := make([]StepOps, len(steps)), make([]error, len(steps))
	var wg sync.WaitGroup
	fetchAsync := func(stepIndex int, isCompensation bool, target **events.Op) {
		wg.Add(1)
		fetch := &events.Fetch{KeyHash: s.hashStepKey(caller, plan.BuildStepKey(planID, steps[stepIndex].Name, isCompensation)), Peek: true}
		route.Send(&events.Command{ID: planID, Principal: caller, Fetch: fetch}, func(response *events.Response, err error) {
			defer wg.Done()
			switch {
			case err != nil:
				errs[stepIndex] = err
			case response.Refusal == nil:
				*target = response.Op
			case response.Refusal.Code != events.NotFound:
				errs[stepIndex] = response.Refusal
			}
		})
	}
	for i := range steps {
		fetchAsync(i, false, &stepOps[i].Call)
	}
	wg.Wait()
	for i := range steps {
		if call := stepOps[i].Call; call != nil && HasEnded(call) {
			fetchAsync(i, true, &stepOps[i].Compensation)
		}
	}
	wg.Wait()
	return stepOps, cmp.Or(append(errs, ctx.Err())...)
}

// fetchStepStatuses returns the current status of planOp's steps, or nil if planOp is not a plan. If stepNames
// is not nil, it returns only those steps. It does not check that reader may see the plan. A step has its approvers' message only if
// reader may read the step's arguments.
func (s *Service) fetchStepStatuses(ctx context.Context, reader *events.Principal, planOp *events.Op, stepNames map[string]bool) ([]api.StepStatus, error) {
	if planOp.Upstream != events.PlanUpstream {
		return nil, nil
	}
	cmd, err := s.readCallCommand(ctx, planOp)
	if err != nil {
		return nil, err
	}
	steps := cmd.Call.GetOptions().Plan.Steps
	if stepNames != nil {
		steps = slices.DeleteFunc(slices.Clone(steps), func(step events.PlanStep) bool { return !stepNames[step.Name] })
	}
	var stepOps []StepOps
	if planOp.AttemptCount > 0 {
		if stepOps, err = s.FetchStepOps(ctx, planOp.ID, cmd.ResolveCaller(), steps); err != nil {
			return nil, err
		}
	}
	statuses := s.readFinalStatuses(ctx, planOp, steps)
	for i, ops := range stepOps {
		status := &statuses[i]
		if ops.Call != nil && (ops.Call.State != status.State || status.Operation == "") {
			status.Progress = BuildProgress(ops.Call)
		}
		if ops.Call != nil && hasApproverInput(ops.Call) && s.canReadApproverInput(ctx, reader, ops.Call) {
			status.Message = s.ReadMessage(ctx, ops.Call)
		}
		if ops.Compensation != nil {
			status.Compensation = new(BuildProgress(ops.Compensation))
		}
	}
	return statuses, nil
}

// readFinalStatuses returns the statuses in the planner's report, which has details that the log's
// events lack. Without a report, it gives each step the status of one that has no operation.
func (s *Service) readFinalStatuses(ctx context.Context, planOp *events.Op, steps []events.PlanStep) []api.StepStatus {
	var result api.PlanResult
	if encoded, err := s.readResult(ctx, planOp); err == nil && json.Unmarshal(encoded, &result) == nil && len(result.Structured.Steps) == len(steps) {
		return result.Structured.Steps
	}
	statuses := make([]api.StepStatus, len(steps))
	for i, step := range steps {
		statuses[i] = api.StepStatus{Name: step.Name, Tool: step.Tool, State: events.Pending}
		if planOp.Reason == events.Restored || planOp.Reason == events.Resolved { // The step may have run between the backup and the restore.
			statuses[i].State, statuses[i].Reason = planOp.State, planOp.Reason
		} else if HasEnded(planOp) {
			statuses[i].State = events.NotStarted
		}
	}
	return statuses
}
