package decide

import (
	"slices"
	"time"

	"writ/events"
)

// The delay between attempts to close a handle doubles from firstCloseDelay to maxCloseDelay.
const (
	firstCloseDelay = time.Second
	maxCloseDelay   = 10 * time.Minute
)

// retriableCloseReasons lists the reasons for which a close call that did not start is retried.
var retriableCloseReasons = []events.Reason{
	events.UpstreamUnavailable, events.UpstreamRefused, events.Overloaded, events.Paused, events.ContractChanged, events.ToolUnavailable,
}

// maxLoginCloseAttempts ends the retries of a close call that lacks a login after about an hour. An off-boarded subject never
// connects an account again.
const maxLoginCloseAttempts = 16

// isCloseRetriable reports whether to submit another close call after closeOp, which has ended. attemptCount includes closeOp.
func isCloseRetriable(closeOp *events.Op, attemptCount int) bool {
	return closeOp.State == events.NotStarted &&
		(slices.Contains(retriableCloseReasons, closeOp.Reason) || closeOp.Reason == events.LoginRequired && attemptCount < maxLoginCloseAttempts)
}

// expireHandle closes the handle that op created, once the handle has ended and no call uses it. If its kind declares a close
// tool, an executor submits that call as a separate operation, and the handle stays open in the log until that operation has run.
func (d *decisionBuilder) expireHandle(op *events.Op) {
	details := op.Details
	h := *d.State.FindHandle(details.CreatedHandle)
	closeOp := d.State.FindOp(details.CloserOpID)
	if h.ActiveOpID != "" || d.findHandleEndReason(&h) == "" || closeOp != nil && closeOp.State.IsRunning() || details.CloseAttempts > 0 && d.now < op.DueAt {
		return
	}
	c := d.loadRecordedCall(op)
	c.claim.Handle = details.CreatedHandle
	if (closeOp == nil || isCloseRetriable(closeOp, details.CloseAttempts)) && c.canCloseHandle() {
		// The handles of a child process that has exited no longer exist, so they need no close call.
		if workerID, _ := c.selectWorker(false); workerID != "" || !c.tool.UpstreamPolicy.Local {
			c.assignCloseJob(workerID)
			return
		}
	}
	h.Closed = true
	d.emitHandleChanged(op, details.CreatedHandle, h)
}

// canCloseHandle reports whether the handle that c.op created has a close tool, a readable ID and an unchanged server.
func (c *callEvaluation) canCloseHandle() bool {
	if c.tool == nil || c.tool.CloseHandle == nil || c.op.ResultRef == 0 || c.isRedirected() {
		return false
	}
	c.openPayload(c.req.Args)
	c.openPayload(c.op.ExtractResult(c.readRecord(c.op.ResultRef)))
	return !c.PayloadErased
}

// assignCloseJob assigns the job of submitting the close call to workerID. It does nothing while there is no worker, the call is
// paused, or the log is in format 1.
func (c *callEvaluation) assignCloseJob(workerID string) {
	tool := c.tool.CloseHandle.Tool
	if workerID == "" || c.tools.Format < events.Format2 || IsPaused(c.State.Meta().Pauses, c.principal, tool.Name, tool.IsEffect) {
		return
	}
	e := c.buildAssignment(events.WorkAssigned, events.JobClose, workerID, lookupTimeout)
	e.Work.ResultRef = c.op.ResultRef
	c.emitEvent(e)
}

// endCloseJob ends the job that submits the close call, whether or not it succeeded, and schedules the next check of the handle of
// op. If the call's arguments could not be evaluated, no retry can succeed, so the handle is marked closed.
func (d *decisionBuilder) endCloseJob(op *events.Op, r *events.Report) {
	delay := computeBackoff(firstCloseDelay, op.GetDetails().CloseAttempts, maxCloseDelay)
	d.emitEvent(events.Event{Kind: events.WorkEnded, OpID: op.ID, WorkID: r.WorkID, DueAt: d.now.Add(delay), Detail: r.Detail})
	if hash := op.GetDetails().CreatedHandle; r.Reason == events.RequestIncomplete && !hash.IsZero() {
		h := *d.State.FindHandle(hash)
		h.Closed = true
		d.emitHandleChanged(op, hash, h)
	}
}

// admitClose admits the call as the close call for the handle that creator created. A second submission attaches to the first.
func (c *callEvaluation) admitClose(creator *events.Op) (*events.Op, *events.Refusal) {
	if !c.ownsOp(creator) || creator.GetDetails().CreatedHandle.IsZero() {
		return nil, newRefusal(events.HandleInvalid, handleClosedDetail)
	}
	if closeOp := c.State.FindOp(creator.Details.CloserOpID); closeOp != nil && closeOp.State != events.NotStarted {
		return nil, c.attachTo(closeOp)
	}
	return creator, nil
}

// startCloseCall starts a close call. The configuration requires the call, so it needs no grant, rule or approval. The grant's
// revocation may even be its cause.
func (c *callEvaluation) startCloseCall() {
	c.claim.Handle = c.State.FindOp(c.req.Options.ClosesOpID).GetDetails().CreatedHandle
	switch {
	case c.claim.Handle.IsZero():
		c.refuseCall(events.HandleInvalid, handleClosedDetail)
	case c.tool.Changed:
		c.refuseCall(events.ContractChanged, "the contract of "+c.req.Tool+" has changed")
	case c.op != nil && c.isRedirected():
		c.refuseCall(events.ContractChanged, c.req.Tool+" has moved to another server")
	case c.checkAccounts():
	default:
		c.startCall(events.Event{})
	}
}
