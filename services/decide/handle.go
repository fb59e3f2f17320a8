package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"writ/events"
)

// hashHandle returns the keyed hash that identifies a handle. It includes the subject, so another subject's handle is never found.
// It includes the call's account, if any, because the same id may identify other state in another account.
func (c *callEvaluation) hashHandle(kind, id string) events.Hash {
	parts := []string{"handle", c.principal.Subject, c.tool.Upstream, kind, id}
	if accountID := c.req.FindAccountID(c.tool.Upstream); accountID != "" {
		parts = append(parts, accountID)
	}
	return c.Vault.Hash(c.principal.Tenant, parts...)
}

// checkHandle claims the handle that the arguments refer to, or refuses the call. It reports whether it refused.
func (c *callEvaluation) checkHandle() bool {
	uses := c.tool.Settings.Uses
	if uses == nil {
		return false
	}
	id, err := c.tool.UsedHandleID.EvalID(&c.vars)
	hash := c.hashHandle(uses.Handle, id)
	h := c.State.FindHandle(hash)
	// A handle of another workload or purpose is reported like one that does not exist.
	if err != nil || h == nil || h.Workload != c.principal.Workload || h.Purpose != c.vars.Purpose {
		return c.refuseCall(events.HandleInvalid, "there is no such open handle for this caller")
	}
	switch endReason := c.findHandleEndReason(h); {
	case endReason != "":
		return c.refuseCall(events.HandleInvalid, endReason)
	case c.isFromOtherServer(h):
		return c.refuseCall(events.HandleInvalid, "upstream "+c.tool.Upstream+" has moved to another server since the handle was created")
	case c.tool.UpstreamPolicy.Local && c.State.Meta().FindWorker(h.WorkerID) == nil:
		return c.refuseCall(events.HandleInvalid, "the server process that created the handle is no longer available, for upstream "+c.tool.Upstream)
	case h.ActiveOpID != "":
		return c.refuseCall(events.ObjectBusy, "another call is using the handle: operation "+h.ActiveOpID)
	case len(uses.FromStates) > 0 && !slices.Contains(uses.FromStates, h.State):
		return c.refuseCall(events.InvalidState, fmt.Sprintf("the %s is %s, and %s requires one that is %s", uses.Handle, h.State, c.req.Tool, strings.Join(uses.FromStates, " or ")))
	}
	c.claim.Handle = hash
	return false
}

// isFromOtherServer reports whether the upstream has moved since its server issued h. The same ID may identify something else on
// the new server.
func (d *decisionBuilder) isFromOtherServer(h *events.Handle) bool {
	creator := d.State.FindOp(h.CreatorOpID)
	tool := d.tools.FindToolInNamespace(creator.Upstream, creator.Tool)
	return tool != nil && !creator.Target.IsZero() && !slices.Contains(tool.Identity.Targets, creator.Target)
}

const handleClosedDetail = "the handle is already closed"

// findHandleEndReason returns why h can no longer be used, or "" if it is still open.
func (d *decisionBuilder) findHandleEndReason(h *events.Handle) string {
	switch {
	case d.now >= h.Expires:
		return "the handle has expired"
	case h.Closed:
		return handleClosedDetail
	case d.isGrantRevoked(h.GrantID):
		return "the grant that created the handle was revoked"
	}
	if creator := d.State.FindOp(h.CreatorOpID); creator == nil || creator.GetDetails().Cancelled {
		return "the operation that created the handle was cancelled"
	}
	return ""
}

func (d *decisionBuilder) emitHandleChanged(op *events.Op, hash events.Hash, h events.Handle) {
	d.emitEvent(events.Event{Kind: events.HandleChanged, OpID: op.ID, Claim: &events.Claim{Handle: hash}, Handle: &h})
}

// createHandle records the handle in the result of a call that committed.
func (c *callEvaluation) createHandle(workerID string) {
	creates := c.tool.Settings.Creates
	id, err := c.tool.CreatedHandleID.EvalID(&c.vars)
	if err != nil {
		return
	}
	hash := c.hashHandle(creates.Handle, id)
	if existing := c.State.FindHandle(hash); existing != nil && !existing.Closed {
		return // The server returned a handle that is still open.
	}
	c.emitHandleChanged(c.op, hash, events.Handle{
		CreatorOpID: c.opID, GrantID: c.principal.GrantID, Workload: c.principal.Workload, Purpose: c.vars.Purpose, WorkerID: workerID,
		State: cmp.Or(creates.State, "open"), Expires: c.now.Add(c.tool.UpstreamPolicy.Handles[creates.Handle].TTL.OrDefault(defaultHandleTTL)),
	})
}

// transitionHandle applies the state transition of the handle that op used. op must be known to have taken effect.
func (d *decisionBuilder) transitionHandle(op *events.Op) {
	hash := op.GetDetails().Handle
	tool := d.tools.FindToolInNamespace(op.Upstream, op.Tool)
	if hash.IsZero() || tool == nil || tool.Settings.Uses == nil || d.State.FindHandle(hash) == nil {
		return
	}
	uses, h := tool.Settings.Uses, *d.State.FindHandle(hash)
	if uses.ToState != "" || uses.Closes {
		h.State, h.Closed = cmp.Or(uses.ToState, h.State), h.Closed || uses.Closes
		if h.ActiveOpID == op.ID {
			h.ActiveOpID = ""
		}
		d.emitHandleChanged(op, hash, h)
	}
}
