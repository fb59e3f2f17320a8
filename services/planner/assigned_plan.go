package planner

import (
	"context"
	"encoding/json/v2"
	"errors"

	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
	"writ/services/decide"
	"writ/services/decide/plan"
	"writ/services/ingress"
)

// AssignedPlan is a plan that the leader has assigned to a planner. It builds the requests of the plan's steps.
type AssignedPlan struct {
	*plan.Plan
	// ID is the ID of the plan's operation.
	ID string
	// Caller submitted the plan. Every step runs with its authority, even after its token has expired.
	Caller *events.Principal

	ingress       *ingress.Service
	call          *events.Call
	assignment    events.Ref
	meta          mcpwire.Object
	justification string
}

// OpenAssignedPlan opens and compiles the plan that cmd submitted as the operation planID.
// The leader accepts its steps only while assignment is the plan's current assignment.
func OpenAssignedPlan(service *ingress.Service, planID string, cmd *events.Command, assignment events.Ref) (*AssignedPlan, error) {
	encoded, argsErr := service.Vault.Open(cmd.Call.Args)
	meta, metaErr := service.Vault.Open(cmd.Call.GetOptions().Meta)
	justification, justificationErr := service.Vault.Open(cmd.Call.GetOptions().Justification)
	if err := errors.Join(argsErr, metaErr, justificationErr); err != nil {
		return nil, err
	}
	// These details are recorded unsealed, so they omit the error, which may quote the plan.
	var source api.Plan
	if err := json.Unmarshal(encoded, &source); err != nil {
		return nil, &events.Refusal{Code: events.InvalidRequest, Detail: "the planner cannot decode the recorded plan"}
	}
	compiled, err := plan.Compile(&source)
	if err != nil {
		return nil, &events.Refusal{Code: events.InvalidRequest, Detail: "the planner cannot compile the recorded plan"}
	}
	caller := decide.WaiveTokenExpiry(cmd.ResolveCaller())
	return &AssignedPlan{
		Plan: compiled, ID: planID, Caller: caller, ingress: service, call: cmd.Call, assignment: assignment,
		meta: mcpwire.Split(meta), justification: string(justification),
	}, nil
}

// BuildStepRequest returns the request of a step. findOpID returns the operation ID of one of the step's dependencies.
// If an argument cannot be computed, the request has an ArgsError, so that the log records the step's refusal.
func (p *AssignedPlan) BuildStepRequest(ctx context.Context, stepIndex int, findOpID func(stepIndex int) string) (*ingress.Request, error) {
	if err := p.ingress.Vault.CheckKey(p.call.Args); err != nil { // An erasure does not affect the decoded plan in memory.
		return nil, err
	}
	step := &p.Steps[stepIndex]
	request := &ingress.Request{Tool: step.Tool, Args: p.LiteralArgs(stepIndex), Expect: step.Expect, Options: new(events.CallOptions)}
	p.bindToStep(request, stepIndex)
	var resultsByStep mcpwire.Object
	for _, input := range p.ListInputSteps(stepIndex) {
		name := p.Steps[input].Name
		result, isWithheld, err := p.fetchStepResult(ctx, name, findOpID(input))
		switch {
		case err != nil:
			return nil, err
		case isWithheld:
			request.ArgsError = "the result of step " + name + " is withheld"
			return request, nil
		case result == nil:
			request.ArgsError = "the result of step " + name + " is lost"
			return request, nil
		}
		resultsByStep = resultsByStep.With(name, result)
	}
	if args, err := p.ComputeArgs(stepIndex, p.Caller, resultsByStep, events.Now()); err != nil {
		request.ArgsError = err.Error()
	} else {
		request.Args = args
	}
	return request, nil
}

// fetchStepResult returns the result of the step whose operation is opID. The result is nil if it is lost or withheld, and
// isWithheld distinguishes the two cases.
func (p *AssignedPlan) fetchStepResult(ctx context.Context, stepName, opID string) (result []byte, isWithheld bool, err error) {
	op, err := p.ingress.FetchStepResult(ctx, p.Caller, opID)
	if err != nil {
		return nil, false, err
	}
	if op.WithheldBy == events.Paused {
		return nil, false, &events.Refusal{Code: events.Paused, Detail: "the result of step " + stepName + " is withheld while its tool is paused"}
	}
	reservation, err := p.ingress.LoadResult(ctx, p.Caller, op)
	if err != nil {
		return nil, false, err
	}
	reservation.Release() // Holding one reservation while waiting for the next could deadlock.
	if op.Reason == events.ResultWithheld || op.Result == nil && op.WithheldBy != "" {
		return nil, true, nil
	}
	return op.Result, false, nil
}

// buildCompensationRequest returns the request that compensates a step, whose operation is opID.
func (p *AssignedPlan) buildCompensationRequest(ctx context.Context, stepIndex int, opID string) (*ingress.Request, error) {
	request, err := p.ingress.BuildCompensationRequest(ctx, p.Caller, opID, "", p.call.Protocol)
	if err == nil {
		p.bindToStep(request, stepIndex)
	}
	return request, err
}

// bindToStep gives request the step's idempotency key, and the plan's assignment, metadata and trace context.
func (p *AssignedPlan) bindToStep(request *ingress.Request, stepIndex int) {
	name := p.Steps[stepIndex].Name
	request.Key = plan.BuildStepKey(p.ID, name, request.Options.CompensatesOpID != "")
	request.Protocol, request.Meta, request.Correlation, request.Traceparent = p.call.Protocol, p.meta, p.call.CorrelationID, p.call.Traceparent
	request.InheritedRun, request.Justification = p.call.Run, p.justification
	request.Options.PlanID, request.Options.StepName, request.Options.PlanAssignment = p.ID, name, p.assignment
}

// isCancelled reports whether the log has a cancellation of the plan.
func (p *AssignedPlan) isCancelled(ctx context.Context) (bool, error) {
	op, _, err := p.ingress.PeekOperation(ctx, p.Caller, p.ID)
	return err == nil && op.GetDetails().Cancelled, err
}

// isToolPaused reports whether a pause still covers calls of toolName. After an error it returns true, so that the
// caller checks again. It reads the status, because each refused call would store the step's arguments again.
func (p *AssignedPlan) isToolPaused(ctx context.Context, toolName string) bool {
	response, statusErr := p.ingress.Policy.Query(ctx, nil, events.Query{Topic: events.TopicStatus})
	tools, catalogErr := p.ingress.Policy.LoadCatalog(ctx)
	if statusErr != nil || catalogErr != nil {
		return true
	}
	tool := decide.FindVisibleTool(tools.Catalog, p.Caller, toolName, "")
	return tool != nil && decide.IsPaused(response.QueryResult.Status.Pauses, p.Caller, toolName, tool.IsEffect)
}
