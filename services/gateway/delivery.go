package gateway

import (
	"context"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

// desktopHosts holds the lower-case clientInfo names of the agent hosts that package agenthost does not detect, because they set
// no environment variable.
var desktopHosts = []string{"claude-ai", "visual studio code", "windsurf", "zed"}

// isInteractiveHost reports whether clientInfo names an agent host. Unlike a workflow runtime, an agent host never reruns a step.
func isInteractiveHost(clientInfo []byte) bool {
	name := strings.ToLower(mcpwire.Split(clientInfo).GetString("name"))
	return agenthost.FromClientName(name) != "" || slices.ContainsFunc(desktopHosts, func(host string) bool {
		suffix, found := strings.CutPrefix(name, host)
		return found && (suffix == "" || suffix[0] == '-' || suffix[0] == ' ')
	})
}

// isInteractive reports whether req comes from a known agent host.
func (req *request) isInteractive() bool {
	if req.session != nil {
		return req.session.isInteractive
	}
	return isInteractiveHost(req.meta.Get(mcpwire.MetaClient))
}

// newDeliveryCallback returns the function that records the delivery of op's outcome, or nil if no record is needed.
func (g *Gateway) newDeliveryCallback(ctx context.Context, op *ingress.OperationView) func() {
	if !op.ConfirmDelivery {
		return nil
	}
	return func() {
		if ctx.Err() == nil {
			g.Ingress.ConfirmDelivery(op.Op)
		}
	}
}

// keylessCalls holds the oldest request in flight on this gateway for each distinct call without an idempotency key. It
// distinguishes a second caller with the same credential from a retry, whose first request has been abandoned.
type keylessCalls struct {
	// oldestByKey maps a keylessCallKey to a *keylessCall.
	oldestByKey sync.Map
}

type keylessCallKey struct {
	tenant, subject, tool string
	argsHash              uint64
}

type keylessCall struct {
	ctx context.Context
	// hasReceivedOutcome is true once the response to the request has an outcome.
	hasReceivedOutcome atomic.Bool
	// previous is the identical request that was in flight when this one arrived, or nil.
	previous *keylessCall
}

var argsSeed = maphash.MakeSeed()

// registerCall adds a request, which is abandoned when ctx is done. Call unregister after writing its response.
func (k *keylessCalls) registerCall(ctx context.Context, principal *events.Principal, tool string, args []byte) (_ *keylessCall, unregister func()) {
	key, request := keylessCallKey{principal.Tenant, principal.Subject, tool, maphash.Bytes(argsSeed, args)}, &keylessCall{ctx: ctx}
	if previous, found := k.oldestByKey.LoadOrStore(key, request); found {
		request.previous = previous.(*keylessCall)
	}
	return request, func() { k.oldestByKey.CompareAndDelete(key, request) }
}

// sharesOutcome reports whether an identical request has received the outcome, or still waits for it.
func (k *keylessCall) sharesOutcome() bool {
	return k.previous != nil && (k.previous.ctx.Err() == nil || k.previous.hasReceivedOutcome.Load())
}

// markIfJoined sets op.Joined if the call did not run, but joined the identical call of another caller.
func (c *call) markIfJoined(op *ingress.OperationView) {
	if c.keyless == nil || op.Op == nil {
		return
	}
	c.keyless.hasReceivedOutcome.Store(!op.State.IsRunning())
	if op.ID != c.opID && op.Op.IsEffect && (op.FromOtherAgent || !op.Op.KeyHash.IsZero() || c.keyless.sharesOutcome()) {
		op.Joined = true
	}
}
