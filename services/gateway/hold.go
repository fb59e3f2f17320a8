package gateway

import (
	"context"
	"strconv"
	"time"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/mcpwire"
	"writ/services/ingress"
	"writ/services/policyclient"
)

const (
	// maxResponseMargin is the most time that a hold leaves for its response to reach the client before the client's timeout.
	maxResponseMargin = 10 * time.Second
	// approvalProgressPerSecond is tiny, because progress must increase, and the tool's own progress follows the approval.
	approvalProgressPerSecond = 1e-9
)

// getClientTimeout returns how long the client waits for the response to req, or 0 if that is unknown.
func (req *request) getClientTimeout() time.Duration {
	if seconds, err := strconv.ParseUint(req.getHeader(agenthost.TimeoutHeader), 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if req.Method != mcpwire.CallTool || !req.isInteractive() {
		return 0
	}
	if req.session != nil {
		return agenthost.GetCallTimeout(req.session.hostKind)
	}
	return agenthost.GetCallTimeout(parseClientHost(req.meta.Get(mcpwire.MetaClient)))
}

// setTimeouts sets c.longPollTimeout and c.hostHoldTimeout. A configured approvals.hold applies to every client.
func (c *call) setTimeouts(tools *policyclient.Catalog) {
	if configured := tools.Policy.Approvals.LongPollTimeout; configured != nil {
		c.longPollTimeout = time.Duration(*configured)
		return
	}
	c.longPollTimeout = defaultLongPollTimeout
	if timeout := c.req.getClientTimeout(); !c.acceptsTask {
		c.hostHoldTimeout = timeout - min(timeout/6, maxResponseMargin)
	}
}

// getHoldTimeout returns how long the request may wait for op. An unknown outcome may stay unknown until a person resolves it, so
// it does not use the agent host's timeout.
func (c *call) getHoldTimeout(op *ingress.OperationView) time.Duration {
	if op.State == events.OutcomeUnknown {
		return c.longPollTimeout
	}
	return max(c.longPollTimeout, c.hostHoldTimeout)
}

// startApprovalProgress sends an agent host a progress notification every keepAliveInterval until ctx is done. It tells the user
// what op waits for, and resets the host's idle timeout.
func (c *call) startApprovalProgress(ctx context.Context, op *ingress.OperationView) {
	if c.progressToken == nil || c.hostHoldTimeout == 0 {
		return
	}
	go func() {
		for events.Sleep(ctx, keepAliveInterval) {
			progress := strconv.AppendFloat(nil, events.Now().Sub(op.Op.Created).Seconds()*approvalProgressPerSecond, 'g', 9, 64)
			params := mcpwire.NewObject(mcpwire.MetaProgress, c.progressToken).With("progress", progress).With("message", mcpwire.Quote("writ: awaiting approval"))
			c.req.streamMessage(mcpwire.Message{Method: mcpwire.Progress, Params: params.Encode()})
		}
	}()
}
