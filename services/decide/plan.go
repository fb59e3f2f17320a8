package decide

import (
	"fmt"
	"slices"

	"writ/events"
)

// checkPlanAuthorization refuses a plan that has a step whose tool the caller can never call.
func (c *callEvaluation) checkPlanAuthorization() *events.Refusal {
	checkedTools := map[string]bool{}
	for _, step := range c.req.Options.Plan.Steps {
		if !checkedTools[step.Tool] {
			checkedTools[step.Tool] = true
			if r := c.checkToolUse(FindVisibleTool(c.tools, c.principal, step.Tool, ""), step.Tool); r != nil {
				return r
			}
		}
	}
	return nil
}

// startPlan assigns a plan to a planner, once it has any approval that it requires. A plan has no effect itself: each step is
// decided when it is submitted.
func (c *callEvaluation) startPlan() {
	if c.req.ValidationError != "" {
		// The command holds only the reason code, because the validation error may quote the plan's arguments.
		c.refuseCall(c.req.ValidationError, "the plan is not valid: validation failed with "+string(c.req.ValidationError))
		return
	}
	if c.checkAccounts() {
		return
	}
	var quorums []events.Quorum
	if c.req.Options.Plan.RequiresApproval {
		quorums = c.buildQuorums(nil)
	}
	if approvalID, isDecided := c.resolveApproval(quorums, ""); !isDecided {
		c.startCall(events.Event{}.WithApprovalID(approvalID))
	}
}

// findPlanStep returns the plan that the call belongs to and the call's step. Either may be nil.
func (c *callEvaluation) findPlanStep() (*events.Op, *events.PlanStep) {
	opts := c.req.GetOptions()
	plan := c.State.FindOp(opts.PlanID)
	if plan == nil || plan.Upstream != events.PlanUpstream || plan.GrantID != c.principal.GrantID {
		return nil, nil
	}
	if spec := c.readRecord(plan.CallRef).Command.Call.GetOptions().Plan; spec != nil {
		if i := slices.IndexFunc(spec.Steps, func(s events.PlanStep) bool { return s.Name == opts.StepName }); i >= 0 {
			return plan, &spec.Steps[i]
		}
	}
	return plan, nil
}

// checkPlanAssignment refuses a step from a planner that is no longer assigned to the plan, because the new planner may already be
// compensating it.
func (d *decisionBuilder) checkPlanAssignment(opts *events.CallOptions) *events.Refusal {
	if opts.PlanAssignment == 0 {
		return nil
	}
	if plan := d.State.FindOp(opts.PlanID); plan == nil || plan.Work == nil || plan.Work.ID != opts.PlanAssignment {
		return newRefusal(events.ExecutorLost, fmt.Sprintf("planner assignment %s is not current: the plan has ended, or was unassigned or reassigned to another planner", opts.PlanAssignment))
	}
	return nil
}

// checkPlanStep restricts a step to its declared tool and to the time while its plan runs. It reports whether it refused the call.
func (c *callEvaluation) checkPlanStep() bool {
	opts := c.req.GetOptions()
	if opts.PlanID == "" {
		return false
	}
	isCompensation := opts.CompensatesOpID != ""
	plan, step := c.findPlanStep()
	if step == nil {
		// The step name is omitted because it is caller-supplied text, and the plan ID because the plan may belong to another grant.
		return c.refuseCall(events.InsufficientScope, "the plan has no such step, or is not a plan of grant "+c.principal.GrantID)
	}
	if !isCompensation && step.Tool != c.req.Tool {
		return c.refuseCall(events.InsufficientScope, fmt.Sprintf("the call's tool differs from the tool of the plan's step: got %s, expected %s", c.req.Tool, step.Tool))
	}
	r := c.checkPlanActive(plan, isCompensation)
	return r != nil && c.refuseCall(r.Code, r.Detail)
}

// checkPlanActive returns why plan accepts no more steps, or nil. Compensations are still accepted after a cancellation or the
// deadline.
func (d *decisionBuilder) checkPlanActive(plan *events.Op, isCompensation bool) *events.Refusal {
	switch details := plan.GetDetails(); {
	case plan.State != events.Started:
		return newRefusal(events.Cancelled, fmt.Sprintf("the plan has ended: plan %s has state %s, expected %s", plan.ID, plan.State, events.Started))
	case isCompensation:
	case details.Cancelled:
		return newRefusal(events.Cancelled, "plan "+plan.ID+" was cancelled")
	case d.now >= details.Deadline:
		return newRefusal(events.DeadlinePassed, fmt.Sprintf("the deadline of plan %s passed at %s", plan.ID, details.Deadline))
	}
	return nil
}

// findPlanApprovalMismatch returns why the approval of the call's plan does not cover the call, or "" if it does. The plan
// must contain these exact arguments, its votes must satisfy quorums, and its tools must be unchanged since it was accepted.
func (c *callEvaluation) findPlanApprovalMismatch(quorums []events.Quorum) string {
	if c.req.GetOptions().CompensatesOpID != "" {
		return "a plan's approval does not cover compensations"
	}
	plan, step := c.findPlanStep()
	if step == nil || !c.hasFingerprint(step.Fingerprint) {
		return "the plan has no step with these exact arguments"
	}
	switch approval := plan.GetDetails().Approval; {
	case !c.isPlanUnchanged(plan):
		return "a tool of the plan has changed since the plan was accepted"
	case approval == nil:
		return "the plan was not approved"
	case c.now >= approval.Expires:
		return "the plan's approval has expired"
	case !c.satisfiesQuorums(quorums, approval.Votes, c.principal.Subject):
		return "the plan lacks a vote that this call requires"
	}
	return ""
}

var planStatesByOutcome = map[events.Outcome]events.State{events.Succeeded: events.Committed, events.PlanCompensated: events.Compensated}

func (d *decisionBuilder) applyPlanReport(op *events.Op, r *events.Report) {
	state, isKnownOutcome := planStatesByOutcome[r.Outcome]
	switch {
	case r.Outcome == events.NotSent: // The planner is shutting down, and another planner resumes the plan.
		d.emitEvent(events.Event{Kind: events.WorkEnded, OpID: op.ID, WorkID: r.WorkID, DueAt: d.now})
		return
	case !isKnownOutcome:
		state = events.Failed
	}
	d.AffectsAllOperations = state != events.Committed
	d.settleOp(op, events.Event{State: state, Reason: r.Reason, Detail: r.Detail, WorkID: r.WorkID}.WithResult(!r.Result.IsZero()))
}
