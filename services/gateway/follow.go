package gateway

import (
	"context"
	"time"

	"writ/bus/tracing"
	"writ/bus/transport"
	"writ/events"
	"writ/events/mcpwire"
	"writ/services/ingress"
	"writ/services/policyclient"
)

// call is a request that creates or joins one operation, and waits for it until there is a response to send.
type call struct {
	*Gateway
	req   *request
	tools *policyclient.Catalog
	// trace is the context that the tool receives. span is nil if tracing is off.
	trace tracing.Context
	span  *tracing.Span
	// args are the arguments that a later round of the request must send unchanged.
	args []byte
	// argsIdentity replaces large args after they have been released. See computeArgsIdentity.
	argsIdentity []byte
	// opID is the operation that this request submitted or resumed, if any.
	opID            string
	longPollTimeout time.Duration
	// hostHoldTimeout is how long the client's agent host can wait, or 0.
	hostHoldTimeout time.Duration
	isRead          bool
	// acceptsTask is true if the response may be a task, and isWaitTool if the request calls writ_wait.
	acceptsTask, isWaitTool bool
	// isResumed is true in a later round of a request, and hasOfferedApprovalPage once the client has been sent the page's URL.
	isResumed, hasOfferedApprovalPage bool
	hasOfferedLoginPage               bool

	// awaitedOpID is the operation that a writ_wait names.
	awaitedOpID string
	// keyless is set for an effect without an idempotency key.
	keyless *keylessCall

	// progressToken and logLevel are the client's, as JSON, or nil.
	progressToken, logLevel []byte
	relayedOpID             string
	stopRelaying            func()
}

func (g *Gateway) newCall(req *request, tools *policyclient.Catalog) *call {
	c := &call{Gateway: g, req: req, tools: tools, acceptsTask: req.Method == mcpwire.CallTool && req.supportsTasks()}
	c.setTimeouts(tools)
	if token := req.meta.Get(mcpwire.MetaProgress); req.acceptsEventStream() && len(token) <= 256 && string(token) != "null" {
		c.progressToken = token
	}
	logLevel := req.meta.Get(mcpwire.MetaLogLevel)
	if req.session != nil {
		logLevel = req.session.logLevel()
	}
	if logLevel != nil && rankLogLevel(logLevel) >= 0 && req.acceptsEventStream() {
		c.logLevel = logLevel
	}
	return c
}

// serveCall writes the response to the request. obtainOperation submits or finds its operation, unless the request resumes one.
func (c *call) serveCall(ctx context.Context, obtainOperation func() (*ingress.OperationView, error)) {
	defer c.relayNotifications("")
	if state := c.req.params.Get("requestState"); state != nil && c.req.isModern {
		opID, round, ok := c.parseRequestState(mcpwire.Unquote(state))
		if !ok {
			c.req.rejectParams("requestState does not match this request: send the same method, name and arguments as in the previous round")
			return
		}
		submit := obtainOperation
		obtainOperation = func() (*ingress.OperationView, error) {
			if round == loginRound {
				return c.resumeAfterLoginPage(ctx, opID, submit)
			}
			return c.resumeOperation(ctx, opID, round)
		}
	}
	if responses := c.req.params.Get("inputResponses"); responses != nil && !isValidInputResponses(responses) {
		c.req.rejectParams("inputResponses must be an object of results")
		return
	}
	op, err := obtainOperation()
	if err == nil && !c.req.isModern && c.shouldOfferLoginPage(op) {
		op, err = c.offerLoginPageAndResubmit(ctx, op, obtainOperation)
	}
	c.releaseArguments(op)
	if err == nil {
		op, err = c.followOperation(ctx, op)
	}
	c.relayNotifications("")
	if ctx.Err() != nil {
		c.cancelAbandonedRead(ctx, op)
		c.req.respondWithError(mcpwire.EncodeError(codeRefused, "the request was cancelled", nil))
		return
	}
	c.respondWithOperation(ctx, op, err)
}

// followOperation waits until op has ended, has an input request that only a new round can satisfy, or has awaited approval for
// c.getHoldTimeout.
func (c *call) followOperation(ctx context.Context, op *ingress.OperationView) (_ *ingress.OperationView, err error) {
	if !op.State.IsRunning() && !c.isWaitTool {
		return op, nil
	}
	if op.WithheldBy == "" {
		c.relayNotifications(op.ID)
	}
	startTime := time.Now()
	for err == nil && ctx.Err() == nil {
		lastRef := op.Op.LastRef
		switch {
		case op.Input != nil:
			responses, ok := c.collectInputResponses(ctx, op)
			if !ok {
				return op, nil
			}
			op, err = c.sendInputResponses(ctx, op.ID, op.Op.GetDetails().InputRound, responses)
		case op.State == events.AwaitingApproval && c.shouldOfferApprovalPage(op):
			if c.req.isModern {
				return op, nil
			}
			op, err = c.offerApprovalPageAndWait(ctx, op)
			c.longPollTimeout = 0
			continue
		case op.State == events.AwaitingApproval || c.isWaitTool && op.State == events.OutcomeUnknown:
			op, err = c.awaitStateChange(ctx, op, time.Until(startTime.Add(c.getHoldTimeout(op))))
		case !op.State.IsRunning():
			return op, nil
		case c.isWaitTool || c.acceptsTask:
			op, err = c.awaitWithTimeout(ctx, op, time.Until(startTime.Add(c.getHoldTimeout(op))), (*events.Op).NeedsCaller)
		default:
			op, err = c.Ingress.AwaitOperation(ctx, c.req.principal, op, (*events.Op).NeedsCaller)
		}
		if err == nil && op.Op.LastRef == lastRef {
			break
		}
	}
	return op, err
}

func (c *call) awaitWithTimeout(ctx context.Context, op *ingress.OperationView, timeout time.Duration, condition func(*events.Op) bool) (*ingress.OperationView, error) {
	if timeout <= 0 {
		return op, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if op.State == events.AwaitingApproval {
		defer context.AfterFunc(c.streamsCtx, cancel)() // A shutdown does not wait for an approval.
		c.startApprovalProgress(ctx, op)
	}
	return c.Ingress.AwaitOperation(ctx, c.req.principal, op, condition)
}

func (c *call) awaitStateChange(ctx context.Context, op *ingress.OperationView, timeout time.Duration) (*ingress.OperationView, error) {
	return c.awaitWithTimeout(ctx, op, timeout, func(current *events.Op) bool { return current.State != op.State })
}

// relayNotifications forwards the progress and log notifications of opID to the client, in place of those of any earlier
// operation. An empty opID stops the forwarding.
func (c *call) relayNotifications(opID string) {
	if c.relayedOpID == opID || c.progressToken == nil && c.logLevel == nil {
		return
	}
	if c.stopRelaying != nil {
		c.stopRelaying()
	}
	if c.relayedOpID, c.stopRelaying = opID, nil; opID == "" {
		return
	}
	c.stopRelaying, _ = c.Relay.SubscribeOperation(opID, func(notification *transport.Notification) { // After an error, the call is served without notifications.
		switch {
		case notification.Method == mcpwire.Progress && c.progressToken != nil:
			c.req.streamMessage(mcpwire.Message{Method: notification.Method, Params: mcpwire.Split(notification.Params).With(mcpwire.MetaProgress, c.progressToken).Encode()})
		case notification.Method == mcpwire.Log && meetsLogLevel(c.logLevel, notification.Params):
			c.req.streamMessage(mcpwire.Message{Method: notification.Method, Params: notification.Params})
		}
	})
}

// respondWithOperation writes the response for op's state or, if err is not nil, for err.
func (c *call) respondWithOperation(ctx context.Context, op *ingress.OperationView, err error) {
	if err != nil && c.isWaitTool {
		op = c.buildWaitErrorView(err, c.awaitedOpID)
	} else if err != nil {
		op = c.buildErrorView(err, c.opID)
	}
	c.loadResult(ctx, c.req, op)
	c.markIfJoined(op)
	c.adviseOnReadLikeTool(op)
	c.span.RecordOperation(op.ID, op.State, op.Reason)
	c.req.onDelivery = c.newDeliveryCallback(ctx, op)
	meta := appendOperationMeta(op, c.buildTraceMeta())
	var result mcpwire.Object
	var rpcError []byte
	switch {
	case c.challengeRefusedCall(op):
		return
	case op.MissingScope != "" && c.req.closeUnwrittenResponse():
		c.Auth.ChallengeScope(c.req.w, c.req.r, c.req.principal, op.MissingScope)
		return
	case op.Input != nil && c.req.isModern:
		result, rpcError = c.buildInputResponse(ctx, op)
	case op.State == events.AwaitingApproval && c.req.isModern && c.shouldOfferApprovalPage(op):
		result = c.buildInputRequiredResult(op.ID, 0, mcpwire.NewObject(approvalRequestKey, c.buildApprovalRequest(op)).Encode())
	case c.req.isModern && c.shouldOfferLoginPage(op):
		result = c.buildLoginResult(op)
	case c.acceptsTask && !c.isWaitTool && op.State.IsRunning():
		result = buildTask(op).With("resultType", []byte(`"task"`))
	case c.req.Method == mcpwire.CallTool:
		result, rpcError = c.req.buildToolResult(op)
	default:
		result, rpcError = c.req.buildMethodResult(op)
	}
	if rpcError != nil {
		c.req.respondWithError(rpcError)
		return
	}
	c.req.writeResult(c.req.adaptResult(result, meta))
}
