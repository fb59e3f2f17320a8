package ingress

import (
	"context"

	"writ/events"
)

// HasEnded reports whether op has an outcome, which may be outcome_unknown. It is a condition for AwaitOperation.
func HasEnded(op *events.Op) bool { return !op.State.IsRunning() }

// AwaitOperation long-polls an operation, whose last known view is initial, until condition holds or ctx is done, and returns
// its latest view. condition is called for the initial state and for each change. Only a returned outcome counts as delivered.
func (s *Service) AwaitOperation(ctx context.Context, principal *events.Principal, initial *OperationView, condition func(*events.Op) bool) (*OperationView, error) {
	if initial.DryRun {
		return initial, nil
	}
	op := initial.Op
	for isMet := condition(op); !isMet; {
		fetch := &events.Fetch{OpID: op.ID, Peek: true, LastSeenRef: op.LastRef}
		response, err := s.Policy.SendCommand(ctx, &events.Command{ID: op.ID, Principal: principal, Wait: true, Fetch: fetch})
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			return nil, err
		}
		hasChanged := response.Op.LastRef != op.LastRef
		op = response.Op
		isMet = hasChanged && condition(op)
	}
	if op == initial.Op {
		return initial, nil
	}
	if op.State.IsRunning() && op.GetDetails().InputRef == 0 {
		view := BuildSummary(op)
		s.addLoginURL(view)
		view.Replayed, view.FromOtherAgent, view.WithheldBy = initial.Replayed, initial.FromOtherAgent, initial.WithheldBy
		if view.Run = initial.Run; view.WithheldBy != "" {
			return view, nil
		}
		var err error
		view.Steps, err = s.fetchStepStatuses(s.ctx, principal, op, nil)
		s.addApproverInputForCaller(s.ctx, principal, view)
		return view, err
	}
	// The outcome is fetched even if ctx is done by now, so that the view includes its result.
	view, err := s.fetchView(context.WithoutCancel(ctx), principal, &events.Fetch{OpID: op.ID, IsOriginalCall: !initial.Replayed && initial.State.IsRunning()})
	if err == nil && initial.Replayed && op.GetDetails().Run != nil {
		view.Replayed = true // In a run, this applies even to the first delivery of the outcome.
	}
	return view, err
}

// FetchOperation returns an operation of principal's subject, with its result if it has one. Exactly one of opID and key must be set.
func (s *Service) FetchOperation(ctx context.Context, principal *events.Principal, opID, key string) (*OperationView, error) {
	if (opID == "") == (key == "") {
		return nil, newInvalidRequest("name the operation by its id or by its key")
	}
	if err := checkNameLength("the operation id", opID); err != nil {
		return nil, err
	}
	return s.fetchView(ctx, principal, &events.Fetch{OpID: opID, KeyHash: s.HashKey(principal.Tenant, principal.Subject, key)})
}

// FetchStepResult returns the operation of a plan step whose result a later step reads. Unlike FetchOperation, it records no delivery.
func (s *Service) FetchStepResult(ctx context.Context, principal *events.Principal, opID string) (*OperationView, error) {
	return s.fetchView(ctx, principal, &events.Fetch{OpID: opID, ForStep: true})
}

func (s *Service) fetchView(ctx context.Context, principal *events.Principal, fetch *events.Fetch) (*OperationView, error) {
	response, err := s.Policy.SendCommand(ctx, &events.Command{ID: events.NewID(), Principal: principal, Fetch: fetch})
	if err != nil {
		return nil, err
	}
	view, err := s.buildView(principal, response)
	if err != nil {
		return view, err
	}
	s.addApproverInputForCaller(ctx, principal, view)
	return view, s.addRunDetails(ctx, principal, view, "")
}

// PeekOperation returns an operation of principal's subject and the command that created it, without
// recording a delivery. It returns a refusal unless principal may reuse the operation's arguments.
func (s *Service) PeekOperation(ctx context.Context, principal *events.Principal, opID string) (*events.Op, *events.Command, error) {
	fetch := &events.Fetch{OpID: opID, Peek: true, ReusesArgs: true}
	response, err := s.Policy.SendCommand(ctx, &events.Command{ID: events.NewID(), Principal: principal, Fetch: fetch})
	if err != nil {
		return nil, nil, err
	}
	cmd, err := s.readCallCommand(ctx, response.Op)
	if err != nil {
		return nil, nil, err
	}
	return response.Op, cmd, nil
}

// readCallCommand reads the command that created op from the log.
func (s *Service) readCallCommand(ctx context.Context, op *events.Op) (*events.Command, error) {
	record, err := s.Policy.ReadRecord(ctx, op.Tenant, op.CallRef)
	if err != nil {
		return nil, err
	}
	return &record.Command, nil
}
