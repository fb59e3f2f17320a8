package ingress

import (
	"context"
	"errors"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/decide"
	"writ/services/decide/expr"
)

// DeriveFunc builds a new request from a recorded operation. BuildRepeatRequest and BuildCompensationRequest are the two implementations.
// The request gets protocol and the idempotency key, which may be empty, in place of those of the recorded call.
type DeriveFunc func(ctx context.Context, principal *events.Principal, opID, key string, protocol events.Protocol) (*Request, error)

// BuildRepeatRequest returns the request that deliberately runs the ended operation opID again. Submitting it twice runs it once.
func (s *Service) BuildRepeatRequest(ctx context.Context, principal *events.Principal, opID, key string, protocol events.Protocol) (*Request, error) {
	r, _, _, err := s.deriveRequest(ctx, principal, opID, key, protocol)
	if err != nil {
		return nil, err
	}
	r.Options.RepeatsOpID = opID
	return r, nil
}

// BuildCompensationRequest returns the request that compensates the operation opID, as its tool's configuration declares.
// Submitting it twice runs it once.
func (s *Service) BuildCompensationRequest(ctx context.Context, principal *events.Principal, opID, key string, protocol events.Protocol) (*Request, error) {
	r, op, cmd, err := s.deriveRequest(ctx, principal, opID, key, protocol)
	if err != nil {
		return nil, err
	}
	tools, err := s.Policy.LoadCatalog(ctx)
	if err != nil {
		return nil, err
	}
	tool := decide.FindVisibleTool(tools.Catalog, principal, r.Tool, r.Upstream)
	switch {
	case tool == nil || tool.Compensate == nil:
		return nil, newInvalidRequest("%s has no compensation declared: see compensate in the configuration", r.Tool)
	case !op.State.HasTakenEffect() && op.State != events.Compensated:
		return nil, &events.Refusal{Code: events.InvalidState, Detail: "the operation is " + string(op.State) + ", and only an effect that is known to have happened can be compensated"}
	}
	result, resultErr := s.readResult(ctx, op)
	facts, factsErr := s.readReportPayload(ctx, op, op.GetDetails().FactsRef)
	if err := errors.Join(resultErr, factsErr); err != nil {
		return nil, err
	}
	vars := decide.NewVars(cmd.ResolveCaller(), r.Tool, expr.NewDoc(r.Args), events.Now())
	vars.Result = expr.NewResultDoc(result)
	vars.Object, vars.Facts = decide.SplitLookupResult(expr.NewDoc(facts))
	if r.Args, err = tool.Compensate.BuildArgs(&vars); err != nil {
		detail := "the compensation's arguments have no value: an expression in compensate failed on the recorded call"
		if result == nil {
			detail = "the compensation's arguments have no value: the operation has no recorded result"
		}
		return nil, &events.Refusal{Code: events.RequestIncomplete, Detail: detail}
	}
	r.Tool, r.Options.CompensatesOpID = tool.Compensate.Tool.Name, opID
	return r, nil
}

// deriveRequest returns a request with the tool and arguments of the operation opID, that operation, and the command that created it.
func (s *Service) deriveRequest(
	ctx context.Context, principal *events.Principal, opID, key string, protocol events.Protocol,
) (*Request, *events.Op, *events.Command, error) {
	if opID == "" || len(opID) > MaxNameBytes {
		return nil, nil, nil, newInvalidRequest("name the operation by its id")
	}
	op, cmd, err := s.PeekOperation(ctx, principal, opID)
	if err != nil {
		return nil, nil, nil, err
	}
	r, err := s.rebuildRequest(cmd.Call)
	if err != nil {
		return nil, nil, nil, err
	}
	r.Key, r.Protocol = key, protocol
	return r, op, cmd, nil
}

// rebuildRequest returns the request from which call was prepared, without its key and its preconditions.
func (s *Service) rebuildRequest(call *events.Call) (*Request, error) {
	args, err := s.Vault.Open(call.Args)
	switch {
	case errors.Is(err, events.ErrErased):
		return nil, &events.Refusal{Code: events.Erased, Detail: "the operation's arguments have been erased"}
	case call.GetOptions().Plan != nil:
		return nil, newInvalidRequest("the operation is a plan; only a call of one tool can be repeated, compensated or edited")
	case call.Args.IsZero():
		return nil, newInvalidRequest("the operation has no recorded arguments, so it cannot be repeated, compensated or edited")
	case err != nil:
		return nil, err
	}
	return &Request{
		Tool: call.Tool, Args: args, Correlation: call.CorrelationID, Traceparent: call.Traceparent,
		Protocol: call.Protocol, Upstream: call.Upstream, Options: new(events.CallOptions),
	}, nil
}

// Edit is an approver's replacement of a call's arguments.
type Edit struct {
	// ID is the ID of the new operation. If it is empty, one is generated.
	ID   string
	Args []byte
	// Message and Assertion are optional.
	Message   string
	Assertion *events.Assertion
}

// ApproveWithEdits approves the operation opID with edit.Args in place of its own arguments. That creates a new
// operation, which is checked as a call of the original caller and, if accepted, replaces the first.
func (s *Service) ApproveWithEdits(ctx context.Context, approver *events.Principal, opID string, edit Edit) (*OperationView, error) {
	response, err := s.Policy.Query(ctx, approver, events.Query{Topic: events.TopicOp, OpID: opID})
	if err != nil {
		return nil, err
	}
	original, err := s.readCallCommand(ctx, response.Op)
	if err != nil {
		return nil, err
	}
	r, err := s.rebuildRequest(original.Call)
	if err != nil {
		return nil, err
	}
	opts := original.Call.GetOptions()
	r.ID, r.Args, r.Expect, r.Fence = edit.ID, edit.Args, opts.ExpectedVersion, opts.Fence
	r.Options.EditsOpID, r.Options.OriginalCaller, r.Options.EditAssertion = opID, original.ResolveCaller(), edit.Assertion
	justification, justificationErr := s.Vault.Open(opts.Justification)
	encodedMeta, metaErr := s.Vault.Open(opts.Meta)
	if err := errors.Join(justificationErr, metaErr); err != nil {
		return nil, err
	}
	meta := mcpwire.Split(encodedMeta)
	r.Tracestate, r.Baggage = meta.GetString("tracestate"), meta.GetString("baggage")
	r.InheritedRun, r.Justification, r.EditMessage = original.Call.Run, string(justification), edit.Message
	return s.SubmitAndWait(approver, r, true)
}
