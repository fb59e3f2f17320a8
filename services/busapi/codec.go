package busapi

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"

	"writ/bus"
	"writ/bus/inflight"
	"writ/bus/transport"
	"writ/events"
	"writ/events/api"
	"writ/services/ingress"
)

// retryAfterMillis is the delay after which a client should resend a request that this server could not complete.
const retryAfterMillis = 500

// strictJSON rejects unknown members, so that a misspelt key or expect is not ignored.
var strictJSON = json.RejectUnknownMembers(true)

// decodeRequest decodes r's body into target, and leaves target unchanged if the body is empty. An error is a refusal that has the path of the invalid value.
func decodeRequest[T any](r bus.Request, target *T) error {
	if len(r.Data) == 0 {
		return nil
	}
	err := json.Unmarshal(r.Data, target, strictJSON)
	if err == nil {
		return nil
	}
	return &events.Refusal{Code: events.InvalidRequest, Detail: "the " + r.Verb + " request is invalid: " + ingress.DescribeDecodeError(err)}
}

// respond sends output or, if err is not nil, a refusal. It blocks only if output is an operation
// with a deferred result. If the response is lost, the client resends the request.
func (s *Server) respond(r bus.Request, output any, err error) {
	if op, ok := output.(*ingress.OperationView); ok && err == nil && op.Deferred != nil {
		var reservation *inflight.Reservation
		reservation, err = s.loadResult(r, op)
		defer reservation.Release()
	}
	var encoded []byte
	if err == nil {
		encoded, err = json.Marshal(output, ingress.VerbatimJSON)
	}
	if err == nil && len(encoded) > bus.MaxPayload {
		detail := fmt.Sprintf("the response has %d bytes, and is too large for the bus (limit %d); request it over HTTP", len(encoded), bus.MaxPayload)
		err = &events.Refusal{Code: events.ResultWithheld, Detail: detail}
	}
	if err != nil {
		s.respondError(r, err)
		return
	}
	_ = s.sendResponse(r, encoded)
}

// respondError sends the refusal for err.
func (s *Server) respondError(r bus.Request, err error) {
	refusal, isInternal := ingress.ConvertError(err)
	if isInternal {
		refusal.Detail, refusal.RetryAfter = refusal.Detail+"; send the request again unchanged", retryAfterMillis
		if !errors.Is(err, transport.ErrNoResponse) && !errors.Is(err, bus.ErrClosed) && !errors.Is(err, context.Canceled) {
			s.Logger.Error("bus request failed", "verb", r.Verb, "error", err)
		}
	}
	encoded, _ := json.Marshal(api.RefusalResponse{Refusal: refusal}, ingress.VerbatimJSON) // Strings and a number always encode.
	_ = s.sendResponse(r, encoded)
}

// loadResult opens op's deferred result. It returns an error only if resending the request can get the result.
func (s *Server) loadResult(r bus.Request, op *ingress.OperationView) (*inflight.Reservation, error) {
	ctx, cancel := context.WithTimeout(context.Background(), memoryTimeout)
	defer cancel()
	reservation, err := s.Ingress.LoadResult(ctx, r.Principal, op)
	switch {
	case err == nil:
		return reservation, nil
	case ctx.Err() != nil || s.ctx.Err() != nil:
		detail := fmt.Sprintf("operation %s is %s, and its result cannot be sent yet; send the request again unchanged", op.ID, op.State)
		return nil, &events.Refusal{Code: events.NoAnswer, Detail: detail, RetryAfter: retryAfterMillis}
	}
	s.Logger.Warn("cannot read a recorded result", "operation", op.ID, "error", err)
	return nil, nil
}
