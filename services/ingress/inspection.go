package ingress

import (
	"context"
	"errors"

	"writ/bus/inflight"
	"writ/events"
	"writ/events/api"
	"writ/services/decide"
	"writ/services/decide/expr"
)

// InspectionView is an api.Inspection with the projected state from which it was built. It has the same JSON form.
type InspectionView struct {
	api.Inspection `json:",inline"`
	Op             *events.Op `json:"-"`
}

// InspectOperation returns the operation opID with its payloads, if principal is its subject, one of its approvers or the operator.
func (s *Service) InspectOperation(ctx context.Context, principal *events.Principal, opID string) (*InspectionView, error) {
	response, err := s.Policy.Query(ctx, principal, events.Query{Topic: events.TopicOp, OpID: opID})
	if err != nil {
		return nil, err
	}
	return s.BuildInspection(ctx, principal, response.Op)
}

// BuildInspection opens the payloads of op that principal may read. op must come from a query by principal.
func (s *Service) BuildInspection(ctx context.Context, principal *events.Principal, op *events.Op) (*InspectionView, error) {
	cmd, err := s.readCallCommand(ctx, op)
	if err != nil {
		return nil, err
	}
	call, details, summary := cmd.Call, op.GetDetails(), BuildSummary(op)
	s.addApproverInput(ctx, summary)
	inspection := &InspectionView{Op: op, Inspection: api.Inspection{
		Operation: summary.Operation, Caller: cmd.ResolveCaller(), Upstream: op.Upstream, Revision: op.Revision, Effect: op.IsEffect,
		Key: call.Key, Rule: op.Rule, Approval: details.Approval, Cost: details.Cost, Plan: details.PlanID, Created: op.Created, Updated: op.Updated,
		Quotas: details.Quotas, RestoresRedacted: call.GetOptions().RestoresRedacted,
	}}
	inspection.Run = s.OpenRunName(call)
	inspection.Steps, err = s.fetchStepStatuses(ctx, cmd.ResolveCaller(), op, nil) // An inspection includes the arguments of every step.
	errs := []error{err}
	collectError := func(payload []byte, err error) []byte {
		if errors.Is(err, events.ErrErased) {
			inspection.Erased = true
		} else {
			errs = append(errs, err)
		}
		return payload
	}
	inspection.Args = collectError(s.Vault.Open(call.Args))
	inspection.Justification = string(collectError(s.Vault.Open(call.GetOptions().Justification)))
	inspection.Notes = s.readNotes(ctx, principal, op)
	scope := decide.ComputeInspectionScope(op, principal)
	if facts := collectError(s.readReportPayload(ctx, op, scope.FactsRef)); facts != nil {
		object, lookups := decide.SplitLookupResult(expr.NewDoc(facts))
		inspection.Object, inspection.Facts = encodeDoc(object), encodeDoc(lookups)
	}
	inspection.Evidence = collectError(s.readReportPayload(ctx, op, scope.EvidenceRef))
	if scope.IncludesResult {
		inspection.Result, inspection.Error = splitPayload(op, collectError(s.readResult(ctx, op)))
	}
	return inspection, errors.Join(errs...)
}

// ReserveInspection reserves the memory that BuildInspection needs for op, waiting until ctx is done.
func (s *Service) ReserveInspection(ctx context.Context, principal *events.Principal, op *events.Op) (*inflight.Reservation, error) {
	argsSize, resultSize, err := s.MeasurePayloads(ctx, op)
	if err != nil {
		return nil, err
	}
	return s.MemoryBudget.Acquire(ctx, inflight.Response, inflight.NewOwner(principal), argsSize+resultSize)
}

// MeasurePayloads returns the lengths in bytes of op's arguments and result, without opening them.
func (s *Service) MeasurePayloads(ctx context.Context, op *events.Op) (argsSize, resultSize int, err error) {
	cmd, err := s.readCallCommand(ctx, op)
	if err != nil {
		return 0, 0, err
	}
	result, err := s.readSealedResult(ctx, op)
	return cmd.Call.Args.Size, result.Size, err
}

// ReadArguments opens op's arguments. op must come from a query by the principal who will read them.
func (s *Service) ReadArguments(ctx context.Context, op *events.Op) ([]byte, error) {
	cmd, err := s.readCallCommand(ctx, op)
	if err != nil {
		return nil, err
	}
	return s.Vault.Open(cmd.Call.Args)
}

// ReadOriginal returns the result of the effect opID as it was before the content filter. The log first records that principal read it.
func (s *Service) ReadOriginal(ctx context.Context, principal *events.Principal, opID string) (*api.OriginalResult, error) {
	if len(opID) > MaxNameBytes {
		return nil, &events.Refusal{Code: events.NotFound, Detail: "there is no such operation"}
	}
	response, err := s.Policy.SendAction(ctx, principal, events.Action{Verb: events.ReadOriginal, Target: opID})
	if err != nil {
		return nil, err
	}
	record, err := s.Policy.ReadRecord(ctx, response.Op.Tenant, response.Op.FindOriginalRef())
	if err != nil {
		return nil, err
	}
	payload, err := s.Vault.Open(record.Command.Report.SelectOriginalResult())
	if record.Command.Report.IsRPCError {
		return &api.OriginalResult{ID: opID, Error: payload}, err
	}
	return &api.OriginalResult{ID: opID, Result: payload}, err
}
