package gateway

import (
	"context"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

const (
	// loginRequestKey is the key of the input request that offers the accounts page, and loginRound its round in requestState.
	loginRequestKey = "writ_login"
	loginRound      = -1
)

// operationFunc submits or finds the operation of a request.
type operationFunc = func() (*ingress.OperationView, error)

// shouldOfferLoginPage reports whether to send op's login URL as a URL elicitation. It is sent once, and only to the request that
// submitted op.
func (c *call) shouldOfferLoginPage(op *ingress.OperationView) bool {
	return op.LoginURL != "" && op.State == events.NotStarted && !op.DryRun && op.ID == c.opID && !c.isResumed && !c.hasOfferedLoginPage &&
		(c.req.isModern || c.req.session != nil) && mcpwire.Split(c.req.capabilities).GetObject("elicitation").Get("url") != nil
}

func buildLoginParams(op *ingress.OperationView) mcpwire.Object {
	return mcpwire.NewObject("mode", mcpwire.Quote("url")).With("url", mcpwire.Quote(op.LoginURL)).
		With("message", mcpwire.Quote("The call of "+op.Tool+" needs your own account at "+op.Op.Upstream+". Open the page to connect it."))
}

// buildLoginResult returns the result that offers op's login URL to a modern client.
func (c *call) buildLoginResult(op *ingress.OperationView) mcpwire.Object {
	request := mcpwire.NewObject("method", mcpwire.Quote("elicitation/create")).With("params", buildLoginParams(op).Encode())
	return c.buildInputRequiredResult(op.ID, loginRound, mcpwire.NewObject(loginRequestKey, request.Encode()).Encode())
}

// awaitLogin waits until the caller's subject has connected the account that op lacked, and reports whether it has.
func (c *call) awaitLogin(ctx context.Context, op *ingress.OperationView) bool {
	ctx, cancel := context.WithTimeout(ctx, maxLongPollTimeout)
	defer cancel()
	defer context.AfterFunc(c.streamsCtx, cancel)() // A shutdown does not wait for a user.
	return c.Ingress.AwaitAccount(ctx, c.req.principal, op.Op.Upstream)
}

// resumeAfterLoginPage serves a modern client's response to the offer for opID. That operation never ran, so once the account is
// connected, submit makes the call again.
func (c *call) resumeAfterLoginPage(ctx context.Context, opID string, submit operationFunc) (*ingress.OperationView, error) {
	c.hasOfferedLoginPage = true
	op, err := c.Ingress.FetchOperation(ctx, c.req.principal, opID, "")
	if err != nil {
		return nil, err
	}
	if op.Replayed = false; op.State != events.NotStarted || op.LoginURL == "" || !isAccepted(c.req.params.GetObject("inputResponses").Get(loginRequestKey)) || !c.awaitLogin(ctx, op) {
		return op, nil
	}
	return submit()
}

// offerLoginPageAndResubmit sends a legacy client op's login URL. If the user connects the account in time, submit makes the call again.
func (c *call) offerLoginPageAndResubmit(ctx context.Context, op *ingress.OperationView, submit operationFunc) (*ingress.OperationView, error) {
	c.hasOfferedLoginPage = true
	offerCtx, cancel := context.WithTimeout(ctx, maxLongPollTimeout)
	defer cancel()
	elicitationID := mcpwire.Quote(op.ID)
	response := c.req.session.sendClientRequest(offerCtx, c.req, "elicitation/create", buildLoginParams(op).With("elicitationId", elicitationID).Encode())
	if !isAccepted(response) || !c.awaitLogin(offerCtx, op) {
		return op, nil
	}
	c.req.streamMessage(mcpwire.Message{Method: "notifications/elicitation/complete", Params: mcpwire.NewObject("elicitationId", elicitationID).Encode()})
	return submit()
}
