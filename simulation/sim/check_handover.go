package sim

import (
	"slices"
	"time"

	"writ/events"
)

// checkHandover checks that recipient, to which a record hands over the result of s.op, could get it by making the same call now.
func (c eventContext) checkHandover(recipient *holder) {
	op := c.op
	op.recipients = append(op.recipients, recipient)
	if op.steps != nil || recipient == op.caller && c.isResponseToOriginalCall() {
		return
	}
	r := op.cloneFor(recipient)
	isTainted := c.taintedSubjects[recipient.scopeKey("")] && c.clockOffset < 8*time.Hour
	isDenied, requirements := c.variant.evaluateRules(r, isTainted)
	var violation string
	switch {
	case isDenied:
		violation = "a rule denies the call to that grant"
	case requirements != nil && !isSameAgent(recipient, op.caller):
		violation = "the call needs approval and another agent made it"
	case c.isPaused(recipient, r):
		violation = "the call is paused"
	case r.usesTool(scopedTools) && !slices.Contains(recipient.Scopes, "write"):
		violation = "the grant lacks the write scope"
	case r.tool == "search" && !slices.ContainsFunc(c.Events, func(e events.Event) bool { return e.Kind == events.SubjectTainted }):
		violation = "the untrusted result did not taint its subject"
	}
	for h := recipient; h != nil; h = h.parent {
		if !h.covers(r) {
			violation = "grant " + h.GrantID + " does not cover the call"
		}
	}
	if violation != "" && (op.opts.ClosesOpID == "" || c.Command.Call == nil) {
		c.reportViolation(HandoverChecked, "grant %s received the result of %s, but %s", recipient.GrantID, op.id, violation)
	}
}

// isResponseToOriginalCall reports whether the record responds to the call that created s.op.
func (c eventContext) isResponseToOriginalCall() bool {
	return c.Command.ID == c.op.id && (c.Command.Call != nil || c.Command.Fetch.IsOriginalCall)
}

// isSameAgent reports whether recipient is original or one of its delegators, or has the same workload, actor and delegation
// chain.
func isSameAgent(recipient, original *holder) bool {
	return original.isWithinGrant(recipient.GrantID) || recipient.Workload == original.Workload && recipient.Actor == original.Actor && slices.Equal(recipient.Delegators, original.Delegators)
}

// checkResultRecorded checks that a response gives a result to another credential only after a record that passed checkHandover.
func (p *partition) checkResultRecorded(recipient *holder, cmd *events.Command, response *events.Response) {
	if response.Op == nil || response.Op.ResultRef == 0 || response.Withheld || cmd.Query != nil {
		return
	}
	if op := p.opsByID[response.Op.ID]; recipient != op.caller && recipient != op.editor && !slices.Contains(op.recipients, recipient) {
		p.reportViolation(HandoverChecked, "grant %s received the result of %s without a handover record", recipient.GrantID, op.id)
	}
}
