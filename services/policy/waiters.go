package policy

import (
	"slices"

	"writ/bus/transport"
	"writ/events"
	"writ/services/decide"
)

// waiter is an open long poll: a command whose response is delayed until its operation changes or deadline passes.
type waiter struct {
	replyTo   Address
	principal *events.Principal
	fetch     events.Fetch
	deadline  events.Time
	// actor is the sender's actor. For an edited call the sender is the approver, not principal.
	actor string
}

func (w *waiter) isSatisfiedBy(op *events.Op) bool {
	if w.fetch.Peek {
		// The lookup before an approved start does not end the poll: the caller would then have no poll open when the start
		// requires one.
		isRecheckingApproval := op.Work != nil && op.Work.Job == events.JobLookup && op.GetDetails().Approval != nil
		return op.LastRef != w.fetch.LastSeenRef && !isRecheckingApproval
	}
	return op.NeedsCaller()
}

// registerWaiter delays the response to cmd if cmd is a long poll that is not yet satisfied, and reports whether it did.
func (c *Core) registerWaiter(now events.Time, cmd *events.Command, d *decide.Decision, replyTo Address) bool {
	op := c.state.FindOp(d.OpID)
	if op == nil || cmd.Principal == nil {
		return false
	}
	w := waiter{replyTo: replyTo, principal: cmd.ResolveCaller(), actor: cmd.Principal.Actor, fetch: events.Fetch{OpID: op.ID, IsOriginalCall: !d.Response.Replayed}, deadline: now.Add(transport.LongPollTimeout)}
	if f := cmd.Fetch; f != nil && f.Peek {
		w.fetch.Peek, w.fetch.LastSeenRef = true, f.LastSeenRef
	} else if cmd.Call == nil {
		return false
	}
	if !cmd.Wait || w.isSatisfiedBy(op) {
		return false
	}
	c.waitersByOpID[op.ID] = append(c.waitersByOpID[op.ID], w)
	if op.State == events.Pending && op.GetDetails().Approval != nil {
		c.changedOpIDs = append(c.changedOpIDs, op.ID) // an approved operation may have been waiting for its caller to poll
	}
	return true
}

// wakeWaiters responds to the waiters that op's current state satisfies.
func (c *Core) wakeWaiters(now events.Time, op *events.Op) {
	c.releaseWaiters(now, op.ID, func(w *waiter) bool { return w.isSatisfiedBy(op) })
}

func (c *Core) releaseWaiters(now events.Time, opID string, shouldRelease func(*waiter) bool) {
	waiters := c.waitersByOpID[opID]
	if len(waiters) == 0 {
		return
	}
	waiters = slices.DeleteFunc(waiters, func(w waiter) bool {
		if !shouldRelease(&w) {
			return false
		}
		c.recordPollEnd(now, c.state.FindOp(opID), &w)
		if d := c.decideCommand(now, &events.Command{ID: opID, Principal: w.principal, Fetch: &w.fetch}); d != nil {
			if isJoined := !w.fetch.IsOriginalCall && !w.fetch.Peek; isJoined && c.state.FindOp(opID).State.IsRunning() {
				d.Response.Replayed = true
			}
			c.enqueueResponse(d, w.replyTo)
		}
		return true
	})
	if c.waitersByOpID[opID] = waiters; len(waiters) == 0 {
		delete(c.waitersByOpID, opID)
	}
}

func (c *Core) expireWaiters(now events.Time) {
	c.expirePollEnds(now)
	var expiredOpIDs []string
	for opID, waiters := range c.waitersByOpID {
		if waiters[0].deadline <= now {
			expiredOpIDs = append(expiredOpIDs, opID)
		}
	}
	slices.Sort(expiredOpIDs)
	for _, opID := range expiredOpIDs {
		c.releaseWaiters(now, opID, func(w *waiter) bool { return w.deadline <= now })
	}
}
