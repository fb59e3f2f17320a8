package gateway

import (
	"bytes"
	"context"
	"crypto/sha256"

	"writ/bus/inflight"
	"writ/events/canon"
	"writ/services/ingress"
)

// copyEnvelope copies everything but the arguments out of a body of bodySize bytes, if that part is small, so that the body can be
// freed while the call waits.
func (req *request) copyEnvelope(bodySize int) {
	if bodySize-len(req.params.Get("arguments")) > inflight.MaxUnreservedBytes {
		return
	}
	req.ID, req.Params, req.isEnvelopeCopied = bytes.Clone(req.ID), nil, true
	for i, member := range req.params {
		if member.Name != "arguments" {
			req.params[i].Value = bytes.Clone(member.Value)
		}
	}
}

// releaseArguments frees a large request's body and its reservation, once the leader has responded with op.
func (c *call) releaseArguments(op *ingress.OperationView) {
	if !c.req.isEnvelopeCopied {
		return
	}
	if c.req.isModern && op != nil && (op.State.IsRunning() || op.LoginURL != "") {
		c.argsIdentity = bytes.Clone(c.computeArgsIdentity())
	}
	c.args, c.req.params = nil, c.req.params.Without("arguments")
	c.req.requestMemory.Release()
}

// computeArgsIdentity returns the canonical arguments or, if they are large, their hash.
func (c *call) computeArgsIdentity() []byte {
	if c.argsIdentity != nil {
		return c.argsIdentity
	}
	args, _ := canon.Canonicalize(c.args) // A request without arguments has none in any round.
	if len(args) <= inflight.MaxUnreservedBytes {
		return args
	}
	sum := sha256.Sum256(args)
	return sum[:]
}

// loadResult opens op's deferred result, under a reservation that lasts until the response to req is written.
func (g *Gateway) loadResult(ctx context.Context, req *request, op *ingress.OperationView) {
	var err error
	if req.responseMemory, err = g.Ingress.LoadResult(ctx, req.principal, op); err != nil && ctx.Err() == nil {
		g.Logger.Warn("cannot read a recorded result", "operation", op.ID, "error", err)
	}
}
