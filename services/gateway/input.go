package gateway

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

// buildRequestState returns the requestState for one round of an operation's input requests. Round 0 offers the approval page. The
// value needs no signature, because it grants no authority: the leader checks who owns the operation. Its hash prevents a client
// from receiving one request's outcome as the response to another.
func (c *call) buildRequestState(opID string, round int) string {
	name, _ := mcpwire.ExtractName(c.req.Method, c.req.params)
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s %q %s", opID, round, c.req.Method, name, c.computeArgsIdentity()))
	return fmt.Sprintf("%s.%d.%x", opID, round, sum[:12])
}

// parseRequestState returns the operation and round in state. ok is false unless buildRequestState produced state for this
// request.
func (c *call) parseRequestState(state string) (opID string, round int, ok bool) {
	parts := strings.Split(state, ".")
	if len(parts) != 3 {
		return "", 0, false
	}
	round, _ = strconv.Atoi(parts[1])
	return parts[0], round, state == c.buildRequestState(parts[0], round)
}

// isValidInputResponses reports whether responses is a JSON object whose members are unique and are objects.
func isValidInputResponses(responses []byte) bool {
	members, err := mcpwire.SplitUnique(responses)
	return err == nil && !slices.ContainsFunc(members, func(member mcpwire.Member) bool { return member.Value[0] != '{' })
}

// resumeOperation continues the operation that an earlier round of the request submitted.
func (c *call) resumeOperation(ctx context.Context, opID string, round int) (*ingress.OperationView, error) {
	op, err := c.Ingress.FetchOperation(ctx, c.req.principal, opID, "")
	if err != nil {
		return nil, err
	}
	c.opID, c.isResumed, c.hasOfferedApprovalPage = opID, true, true
	if op.State.IsRunning() {
		op.Replayed = false
	}
	clientResponses := c.req.params.Get("inputResponses")
	switch {
	case round == 0 && isAccepted(mcpwire.Split(clientResponses).Get(approvalRequestKey)):
		c.longPollTimeout = max(c.longPollTimeout, maxLongPollTimeout)
	case op.Input != nil && round == op.Op.GetDetails().InputRound && clientResponses != nil:
		c.relayNotifications(opID)
		return c.sendInputResponses(ctx, opID, round, clientResponses)
	}
	return op, nil
}

// sendInputResponses records the caller's responses, which the executor then forwards to the upstream.
func (c *call) sendInputResponses(ctx context.Context, opID string, round int, responses []byte) (*ingress.OperationView, error) {
	sealed, err := c.Ingress.SealRateLimited(c.req.principal, opID, responses)
	if err != nil {
		return nil, err
	}
	c.opID = opID
	response, err := c.Ingress.Policy.SendAction(ctx, c.req.principal, events.Action{Verb: events.Reply, Target: opID, InputRound: round, Text: sealed})
	if err != nil {
		return nil, err
	}
	if response.Op.NeedsCaller() { // Another request has already responded to this round.
		return c.Ingress.FetchOperation(ctx, c.req.principal, opID, "")
	}
	return ingress.BuildSummary(response.Op), nil
}

// findMissingCapabilities returns the capabilities that requests need and the client has not declared, or nil.
func (c *call) findMissingCapabilities(requests []byte) (missing mcpwire.Object) {
	for _, member := range mcpwire.Split(requests) {
		request := mcpwire.Split(member.Value)
		for _, capability := range mcpwire.FindMissingCapability(mcpwire.Split(c.req.capabilities), request.GetString("method"), request.Get("params")) {
			missing = missing.With(capability.Name, capability.Value)
		}
	}
	return missing
}

// collectInputResponses obtains the responses to op's input requests. ok is false if that is not possible within this request. Nil
// responses with ok mean that the client will not respond.
func (c *call) collectInputResponses(ctx context.Context, op *ingress.OperationView) (responses []byte, ok bool) {
	var collected mcpwire.Object
	requests := mcpwire.Split(op.Input)
	if c.req.isModern {
		// A client that anticipates the first round's input requests may send their responses with the call.
		clientResponses := c.req.params.GetObject("inputResponses")
		isFirstRound := !c.isResumed && op.Op.GetDetails().InputRound == 1 && len(clientResponses) > 0
		return clientResponses.Encode(), isFirstRound && !slices.ContainsFunc(requests, func(member mcpwire.Member) bool { return clientResponses.Get(member.Name) == nil })
	}
	if c.req.session == nil || c.findMissingCapabilities(op.Input) != nil {
		return nil, op.ID == c.opID
	}
	for _, member := range requests {
		request := mcpwire.Split(member.Value)
		params := request.GetObject("params")
		if params.GetString("mode") == "url" && params.Get("elicitationId") == nil {
			params = params.With("elicitationId", mcpwire.Quote(events.NewID()))
		}
		result := c.req.session.sendClientRequest(ctx, c.req, request.GetString("method"), params.Encode())
		if result == nil {
			return nil, ctx.Err() == nil
		}
		collected = collected.With(member.Name, result)
	}
	return collected.Encode(), true
}

// buildInputResponse returns the result that passes op's input requests to a modern client, or an error if the client lacks a
// capability.
func (c *call) buildInputResponse(ctx context.Context, op *ingress.OperationView) (result mcpwire.Object, rpcError []byte) {
	round := op.Op.GetDetails().InputRound
	missing := c.findMissingCapabilities(op.Input)
	if missing == nil {
		return c.buildInputRequiredResult(op.ID, round, op.Input), nil
	}
	if op.ID == c.opID {
		_, _ = c.sendInputResponses(ctx, op.ID, round, nil) // If this fails, the operation times out.
	}
	data := mcpwire.NewObject("requiredCapabilities", missing.Encode()).With(metaOperation, encodeOperationMeta(&op.Operation))
	return nil, mcpwire.EncodeError(mcpwire.CodeMissingCapability, "the upstream started the call, and then requested input that this client does not support", data.Encode())
}

func (c *call) buildInputRequiredResult(opID string, round int, requests []byte) mcpwire.Object {
	return mcpwire.NewObject("resultType", []byte(`"input_required"`)).With("inputRequests", requests).With("requestState", mcpwire.Quote(c.buildRequestState(opID, round)))
}

// approvalRequestKey is the key of the input request that offers the approval page.
const approvalRequestKey = "writ_approval"

// shouldOfferApprovalPage reports whether to send the approval page's URL. It is sent once, only to the request that submitted op,
// and only as a URL elicitation, which the host shows to the user and not to the model.
func (c *call) shouldOfferApprovalPage(op *ingress.OperationView) bool {
	return c.ApprovalPage != nil && !c.hasOfferedApprovalPage && op.ID == c.opID && (c.req.isModern || c.req.session != nil) &&
		mcpwire.Split(c.req.capabilities).GetObject("elicitation").Get("url") != nil
}

func (c *call) buildApprovalParams(op *ingress.OperationView) mcpwire.Object {
	return mcpwire.NewObject("mode", mcpwire.Quote("url")).With("url", mcpwire.Quote(c.ApprovalPage(op.ID))).
		With("message", mcpwire.Quote("The call of "+op.Tool+" needs approval. Open the page to see exactly what it would do."))
}

func (c *call) buildApprovalRequest(op *ingress.OperationView) []byte {
	return mcpwire.NewObject("method", mcpwire.Quote("elicitation/create")).With("params", c.buildApprovalParams(op).Encode()).Encode()
}

// isAccepted reports whether an elicitation response shows that the user opened the page. Opening it is not an approval.
func isAccepted(response []byte) bool { return mcpwire.Split(response).GetString("action") == "accept" }

// offerApprovalPageAndWait sends a legacy client the approval page's URL, and waits for op's state to change. It waits up to
// maxLongPollTimeout unless the user declines to open the page. The approval may also arrive by any other means.
func (c *call) offerApprovalPageAndWait(ctx context.Context, op *ingress.OperationView) (*ingress.OperationView, error) {
	c.hasOfferedApprovalPage = true
	declineDeadline := time.Now().Add(c.longPollTimeout)
	ctx, cancel := context.WithCancel(ctx)
	pageOpened := make(chan bool, 1)
	elicitationID := mcpwire.Quote(op.ID)
	params := c.buildApprovalParams(op).With("elicitationId", elicitationID).Encode()
	go func() {
		isOpened := isAccepted(c.req.session.sendClientRequest(ctx, c.req, "elicitation/create", params))
		if !isOpened && events.Sleep(ctx, time.Until(declineDeadline)) {
			cancel()
		}
		pageOpened <- isOpened
	}()
	op, err := c.awaitStateChange(ctx, op, max(c.longPollTimeout, maxLongPollTimeout))
	cancel()
	if <-pageOpened && err == nil && op.State != events.AwaitingApproval {
		c.req.streamMessage(mcpwire.Message{Method: "notifications/elicitation/complete", Params: mcpwire.NewObject("elicitationId", elicitationID).Encode()})
	}
	return op, err
}
