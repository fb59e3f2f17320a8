package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/api"
	"writ/services/ingress"
)

const (
	// maxWaitTimeout is the largest value of a request's wait parameter.
	maxWaitTimeout = 5 * time.Minute
	// operationPollInterval is how often getOperation polls for a user, who may be waiting for another subject's operation.
	operationPollInterval = 100 * time.Millisecond
)

func parseWait(text string) (time.Duration, error) {
	wait, err := events.ParseDuration(cmp.Or(text, "0s"))
	if err != nil {
		return 0, newRefusal(events.InvalidRequest, fmt.Sprintf("wait must be a duration with a unit, such as 30s, but is %.80q; it may be at most %s", text, maxWaitTimeout))
	}
	if wait > maxWaitTimeout {
		return 0, newRefusal(events.InvalidRequest, fmt.Sprintf("wait is %s, and must be at most %s", wait, maxWaitTimeout))
	}
	return wait, nil
}

func (c *Console) submitIntent(req *request, intent *api.Intent) (*ingress.OperationView, error) {
	r := &ingress.Request{Intent: *intent, Protocol: events.ProtocolHTTP}
	r.ApplyTraceHeaders(req.Header)
	return c.runCall(req, r)
}

// newDeriveHandler returns a handler that submits the call that derive builds from the operation in the path.
func (c *Console) newDeriveHandler(derive ingress.DeriveFunc) func(*request, *api.DeriveRequestBody) (*ingress.OperationView, error) {
	return func(req *request, input *api.DeriveRequestBody) (*ingress.OperationView, error) {
		r, err := derive(req.Context(), req.principal, req.PathValue("id"), input.Key, events.ProtocolHTTP)
		if err != nil {
			return nil, err
		}
		return c.runCall(req, r)
	}
}

type waitQuery struct {
	Wait string `json:"wait,omitempty"`
}

func (c *Console) runCall(req *request, r *ingress.Request) (*ingress.OperationView, error) {
	if req.URL.RawQuery == "" && req.requestMemory == nil {
		return c.Ingress.RunCall(req.Context(), req.principal, r)
	} else if req.URL.RawQuery == "" {
		op, err := c.submitAndRelease(req, r, true)
		if err != nil {
			return nil, err
		}
		return c.Ingress.AwaitOperation(req.Context(), req.principal, op, (*events.Op).NeedsCaller)
	}
	var waitParams waitQuery
	queryErr := decodeQuery(req.URL.RawQuery, &waitParams)
	wait, waitErr := parseWait(waitParams.Wait)
	if err := cmp.Or(queryErr, waitErr); err != nil {
		return nil, err
	}
	op, err := c.submitAndRelease(req, r, wait >= 2*time.Second)
	if err != nil {
		return nil, err
	}
	return c.awaitEnd(req, op, wait)
}

// submitAndRelease submits r, and then releases the memory reserved for the body of req.
func (c *Console) submitAndRelease(req *request, r *ingress.Request, wait bool) (*ingress.OperationView, error) {
	defer req.requestMemory.Release()
	return c.Ingress.SubmitAndWait(req.principal, r, wait)
}

func (c *Console) awaitEnd(req *request, op *ingress.OperationView, wait time.Duration) (*ingress.OperationView, error) {
	if wait == 0 {
		return op, nil
	}
	ctx, cancel := context.WithTimeout(req.Context(), wait)
	defer cancel()
	return c.Ingress.AwaitOperation(ctx, req.principal, op, ingress.HasEnded)
}

type operationLookupQuery struct {
	// Wait is how long to wait for the operation to end before responding.
	Wait string `json:"wait,omitempty"`
	Key  string `json:"key,omitempty"`
	// Tenant and Subject identify the owner of Key, for a user who looks up another subject's operation.
	Tenant  string `json:"tenant,omitempty"`
	Subject string `json:"subject,omitempty"`
}

func (c *Console) getOperation(req *request, input *operationLookupQuery) (*ingress.InspectionView, error) {
	wait, err := parseWait(input.Wait)
	if err != nil {
		return nil, err
	}
	id := req.PathValue("id")
	if id == "" && input.Key == "" {
		return nil, newRefusal(events.InvalidRequest, "the request names no operation: specify either the operation's id or its key")
	}
	if id != "" && input.Key != "" {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("specify either the operation's id or its key, not both: the request has id %.80q and a key", id))
	}
	if !req.principal.IsUser {
		op, err := c.Ingress.FetchOperation(req.Context(), req.principal, id, input.Key)
		if err == nil {
			op, err = c.awaitEnd(req, op, wait)
		}
		if err != nil {
			return nil, err
		}
		c.loadResult(req, op)
		return &ingress.InspectionView{Inspection: api.Inspection{Operation: op.Operation}, Op: op.Op}, nil
	}
	query := events.Query{Topic: events.TopicOp, OpID: id}
	if id == "" {
		query.KeyHash = c.Ingress.HashKey(cmp.Or(input.Tenant, req.principal.Tenant), cmp.Or(input.Subject, req.principal.Subject), input.Key)
	}
	for deadline := time.Now().Add(wait); ; time.Sleep(operationPollInterval) {
		response, err := c.Ingress.Policy.Query(req.Context(), req.principal, query)
		if err != nil {
			return nil, err
		}
		if ingress.HasEnded(response.Op) || time.Now().After(deadline) {
			if req.responseMemory, err = c.Ingress.ReserveInspection(req.Context(), req.principal, response.Op); err != nil {
				return nil, err
			}
			return c.buildInspection(req, response.Op, response.QueryResult)
		}
	}
}

// buildInspection returns the inspection of op, with the duplicate and denial that listing has for it.
func (c *Console) buildInspection(req *request, op *events.Op, listing *events.QueryResult) (*ingress.InspectionView, error) {
	inspection, err := c.Ingress.BuildInspection(req.Context(), req.principal, op)
	if err != nil {
		return nil, err
	}
	inspection.CompensationProgress = c.findCompensation(req, op)
	inspection.CallerGone = slices.Contains(listing.AbandonedOpIDs, op.ID) && (inspection.Caller.Host != "" || agenthost.IsSessionWorkload(inspection.Caller.Workload))
	if duplicate := listing.Duplicates[op.ID]; duplicate != nil {
		inspection.Identical = &api.DuplicateOperation{ID: duplicate.ID, State: duplicate.State, UpdatedAt: duplicate.Updated}
	}
	if denied := listing.Denials[op.ID]; denied != nil {
		inspection.Denied = &api.DuplicateOperation{ID: denied.ID, State: denied.State, UpdatedAt: denied.Updated, Detail: denied.Detail}
	}
	inspection.ArgumentSources, inspection.PreviousContent = c.findArgumentSources(req, inspection), c.findPreviousContent(req, inspection)
	return inspection, nil
}

// sendAction applies action to the operation in the path, with the note and the message unless they are empty.
func (c *Console) sendAction(req *request, action events.Action, note, message string) (*ingress.OperationView, error) {
	if action.Target = req.PathValue("id"); len(action.Target) > ingress.MaxNameBytes {
		// The detail is identical for every operation that is missing or inaccessible, so it omits the ID.
		return nil, newRefusal(events.NotFound, "there is no such operation")
	}
	if err := c.Ingress.AttachComments(req.Context(), req.principal, &action, note, message); err != nil {
		return nil, err
	}
	response, err := c.Ingress.Policy.SendAction(req.Context(), req.principal, action)
	if err != nil {
		return nil, err
	}
	return c.Ingress.BuildSummaryWithRun(req.Context(), response.Op), nil
}

func (c *Console) newActionHandler(verb events.Verb) func(*request, *api.NoteRequest) (*ingress.OperationView, error) {
	return func(req *request, input *api.NoteRequest) (*ingress.OperationView, error) {
		return c.sendAction(req, events.Action{Verb: verb}, input.Note, "")
	}
}

func (c *Console) denyOperation(req *request, input *api.DenyRequest) (*ingress.OperationView, error) {
	return c.sendAction(req, events.Action{Verb: events.Deny}, input.Note, input.Message)
}

func (c *Console) readOriginal(req *request, _ *emptyBody) (*api.OriginalResult, error) {
	return c.Ingress.ReadOriginal(req.Context(), req.principal, req.PathValue("id"))
}

func (c *Console) resolveOperation(req *request, input *api.Resolution) (*ingress.OperationView, error) {
	if input.State != events.Committed && input.State != events.NotStarted {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("as must be committed or not_started, but is %.80q", input.State))
	}
	return c.sendSignedAction(req, events.Action{Verb: events.Resolve, ResolvedState: input.State}, input.Passkey, input.Note, "")
}

func (c *Console) approveOperation(req *request, input *api.ApproveRequest) (*api.ApproveResponse, error) {
	var op *ingress.OperationView
	var err error
	switch {
	case input.Args != nil && input.StandingApproval != nil:
		return nil, newRefusal(events.InvalidRequest, "args cannot be combined with a standing approval")
	case input.Args != nil && input.Note != "":
		return nil, newRefusal(events.InvalidRequest, "args cannot be combined with a note")
	case input.StandingApproval != nil && input.Message != "":
		return nil, newRefusal(events.InvalidRequest, "message cannot be combined with a standing approval: approve the call with the message, then create the standing approval")
	case input.StandingApproval != nil:
		return c.approveWithStandingApproval(req, input)
	case input.Args != nil:
		op, err = c.submitEdit(req, input)
		if err == nil && op.State == events.NotStarted {
			err = c.buildEditRefusal(req, op)
		}
	default:
		op, err = c.sendSignedAction(req, events.Action{Verb: events.Approve}, input.Passkey, input.Note, input.Message)
	}
	if err != nil {
		return nil, err
	}
	c.loadResult(req, op)
	return &api.ApproveResponse{Operation: op.Operation, Approval: op.Op.GetDetails().Approval}, nil
}

// buildEditRefusal returns the refusal of an edited call. It includes the state of the original, which an edit supersedes once it
// passes the initial checks.
func (c *Console) buildEditRefusal(req *request, edit *ingress.OperationView) error {
	detail := "the edited call was refused: " + edit.Detail
	if response, err := c.Ingress.Policy.Query(req.Context(), req.principal, events.Query{Topic: events.TopicOp, OpID: req.PathValue("id")}); err == nil {
		detail += "; the original is " + string(response.Op.State)
	}
	return newRefusal(edit.Reason, detail)
}

// deriveStandingRequest returns the request for the standing approval of input, which approves the operation id.
func (c *Console) deriveStandingRequest(req *request, id string, input *api.ApproveRequest) (*api.StandingApprovalRequest, error) {
	approvalRequest := *input.StandingApproval
	if approvalRequest.Passkey = cmp.Or(input.Passkey, approvalRequest.Passkey); approvalRequest.Passkey != nil && input.Note != "" {
		return nil, newRefusal(events.InvalidRequest, "a signed standing approval cannot be combined with a note")
	}
	if approvalRequest.Tenant != "" || approvalRequest.Subject != "" || approvalRequest.Actors != nil {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("omit tenant, subject and actors: the standing approval copies these fields from operation %.80q", id))
	}
	op, err := c.Ingress.InspectOperation(req.Context(), req.principal, id)
	if err != nil {
		return nil, err
	}
	if op.State != events.AwaitingApproval {
		return nil, newRefusal(events.InvalidState, fmt.Sprintf("operation %s is not awaiting approval: its state is %s", op.ID, op.State))
	}
	approvalRequest.Tenant, approvalRequest.Subject = op.Caller.Tenant, op.Caller.Subject
	approvalRequest.Actors, approvalRequest.Include = listActors(op), append(approvalRequest.Include, id)
	if approvalRequest.Tools == nil {
		approvalRequest.Tools = []string{op.Tool}
	}
	return &approvalRequest, nil
}

// approveWithStandingApproval creates the standing approval before it approves the call, so that an invalid request approves
// nothing.
func (c *Console) approveWithStandingApproval(req *request, input *api.ApproveRequest) (*api.ApproveResponse, error) {
	id := req.PathValue("id")
	approvalRequest, err := c.deriveStandingRequest(req, id, input)
	if err != nil {
		return nil, err
	}
	standingApproval, err := c.createStandingApproval(req, approvalRequest, id)
	if err != nil {
		return nil, err
	}
	standingApproval.ReleasedOperations = slices.DeleteFunc(standingApproval.ReleasedOperations, func(other *api.Operation) bool { return other.ID == id })
	var summary *ingress.OperationView
	if approvalRequest.Passkey == nil { // A signature is valid only for the standing approval, whose scope includes the operation.
		summary, err = c.sendSignedAction(req, events.Action{Verb: events.Approve}, nil, input.Note, input.Message)
	}
	if refusal, ok := errors.AsType[*events.Refusal](err); approvalRequest.Passkey != nil || ok && refusal.Code == events.InvalidState {
		// The standing approval releases the operation.
		var op *ingress.InspectionView
		if op, err = c.Ingress.InspectOperation(req.Context(), req.principal, id); err == nil {
			summary = ingress.BuildSummary(op.Op)
		}
	} else if ok {
		_, revokeErr := c.Ingress.Policy.SendAction(req.Context(), req.principal, events.Action{Verb: events.RevokeStandingApproval, Target: standingApproval.ID})
		err = cmp.Or(revokeErr, err)
	}
	if err != nil {
		return nil, err
	}
	return &api.ApproveResponse{Operation: summary.Operation, Approval: summary.Op.GetDetails().Approval, StandingApproval: standingApproval}, nil
}
