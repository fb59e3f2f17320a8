package busapi

import (
	"context"

	"writ/bus"
	"writ/events"
	"writ/events/api"
	"writ/services/ingress"
)

// maxInlineIntentBytes is the size up to which an intent is decoded on the subscription's goroutine.
const maxInlineIntentBytes = 16 << 10

// buildHandlers returns the handler of each verb. No handler blocks.
func (s *Server) buildHandlers() map[string]func(bus.Request) {
	return map[string]func(bus.Request){
		api.VerbSubmit:     s.handleIntent,
		api.VerbCall:       s.handleIntent,
		api.VerbFollow:     s.handleFollow,
		api.VerbStatus:     newHandler(s, s.fetchOperation),
		api.VerbWait:       newHandler(s, s.awaitOperation),
		api.VerbEvents:     newHandler(s, s.readEvents),
		api.VerbCancel:     s.newActionHandler(events.Cancel),
		api.VerbRelease:    s.newActionHandler(events.Release),
		api.VerbCompensate: s.newDeriveHandler(s.Ingress.BuildCompensationRequest),
		api.VerbRepeat:     s.newDeriveHandler(s.Ingress.BuildRepeatRequest),
		api.VerbListTools:  newHandler(s, s.listTools),
		api.VerbDelegate:   newHandler(s, s.Delegate),
		api.VerbRevoke:     newHandler(s, s.revokeGrant),
	}
}

// handleIntent serves submit and call. It is the hot path: a small call needs no goroutine, timer or context of its own.
func (s *Server) handleIntent(r bus.Request) {
	if len(r.Data) > maxInlineIntentBytes {
		s.serveAsync(r, func() {
			if request := s.decodeIntent(r); request != nil {
				s.submitAndRespond(r, request)
			}
		})
	} else if request := s.decodeIntent(r); request != nil && request.Plan != nil {
		s.serveAsync(r, func() { s.submitAndRespond(r, request) })
	} else if request != nil {
		s.Ingress.Submit(r.Principal, request, r.Verb == api.VerbCall, func(op *ingress.OperationView, err error) {
			if op != nil && op.Deferred != nil {
				go s.respond(r, op, err)
			} else {
				s.respond(r, op, err)
			}
		})
	}
}

// decodeIntent returns the request in r's body. If the body is invalid, it sends the refusal and returns nil.
func (s *Server) decodeIntent(r bus.Request) *ingress.Request {
	request := &ingress.Request{Protocol: events.ProtocolBus}
	if err := decodeRequest(r, &request.Intent); err != nil {
		s.respondError(r, err)
		return nil
	}
	request.ApplyTraceHeaders(r.Header)
	return request
}

// submitAndRespond blocks until it has responded, so that a large call or a plan counts as open until then.
func (s *Server) submitAndRespond(r bus.Request, request *ingress.Request) {
	op, err := s.Ingress.SubmitAndWait(r.Principal, request, r.Verb == api.VerbCall)
	s.respond(r, op, err)
}

func (s *Server) fetchOperation(ctx context.Context, principal *events.Principal, target api.OperationTarget) (*ingress.OperationView, error) {
	return s.Ingress.FetchOperation(ctx, principal, target.Operation, target.Key)
}

// awaitOperation waits until the operation leaves target.State or, if that is empty, until it ends.
func (s *Server) awaitOperation(ctx context.Context, principal *events.Principal, target api.OperationTarget) (*ingress.OperationView, error) {
	view, err := s.fetchOperation(ctx, principal, target)
	if err != nil {
		return nil, err
	}
	if target.State == "" {
		return s.Ingress.AwaitOperation(ctx, principal, view, ingress.HasEnded)
	}
	return s.Ingress.AwaitOperation(ctx, principal, view, func(op *events.Op) bool { return op.State != target.State })
}

// handleFollow sends one response for each change of the operation, and then an empty one.
func (s *Server) handleFollow(r bus.Request) {
	s.serveAsync(r, func() {
		ctx, cancel := context.WithTimeout(s.ctx, api.LongPollTimeout)
		defer cancel()
		var target api.OperationTarget
		err := decodeRequest(r, &target)
		if err == nil {
			err = s.Ingress.FollowOperation(ctx, r.Principal, target.Operation, target.Key, func(op *ingress.OperationView) { s.respond(r, op, nil) })
		}
		if err != nil {
			s.respondError(r, err)
		}
		_ = s.sendResponse(r, nil)
	})
}

// newActionHandler returns a handler that applies verb to the operation that the request names.
func (s *Server) newActionHandler(verb events.Verb) func(bus.Request) {
	return newHandler(s, func(ctx context.Context, principal *events.Principal, target api.OperationTarget) (*ingress.OperationView, error) {
		// fetchOperation resolves a key, and refuses an invalid target.
		if target.Key != "" || target.Operation == "" || len(target.Operation) > ingress.MaxNameBytes {
			op, err := s.fetchOperation(ctx, principal, target)
			if err != nil {
				return nil, err
			}
			target.Operation = op.ID
		}
		response, err := s.Ingress.Policy.SendAction(ctx, principal, events.Action{Verb: verb, Target: target.Operation})
		if err != nil {
			return nil, err
		}
		return s.Ingress.BuildSummaryWithRun(ctx, response.Op), nil
	})
}

// newDeriveHandler returns a handler that submits the request which deriveRequest builds from a recorded operation.
func (s *Server) newDeriveHandler(deriveRequest ingress.DeriveFunc) func(bus.Request) {
	return newHandler(s, func(ctx context.Context, principal *events.Principal, input api.DeriveRequest) (*ingress.OperationView, error) {
		request, err := deriveRequest(ctx, principal, input.Operation, input.Key, events.ProtocolBus)
		if err != nil {
			return nil, err
		}
		return s.Ingress.SubmitAndWait(principal, request, true)
	})
}

func (s *Server) listTools(ctx context.Context, principal *events.Principal, _ struct{}) (*api.ToolList, error) {
	tools, err := s.Ingress.ListTools(ctx, principal)
	list := new(api.ToolList)
	for _, tool := range tools {
		list.Tools = append(list.Tools, api.ToolInfo{Name: tool.Name, Effect: tool.IsEffect, Scope: tool.Settings.Scope, Definition: tool.Definition})
	}
	return list, err
}

func (s *Server) revokeGrant(ctx context.Context, principal *events.Principal, target api.GrantTarget) (*api.Revocation, error) {
	return s.Ingress.RevokeGrant(ctx, principal, target.Grant)
}
