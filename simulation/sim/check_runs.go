package sim

import (
	"slices"

	"writ/events"
)

// listUnseenEffects returns the effects of the tool of r, from other turns of its run, that r has not seen and that may take effect.
func (m *model) listUnseenEffects(r *request) []*operation {
	return m.findOtherOps(nil, func(op *operation) bool {
		return op.turn != nil && op.turn != r.turn && op.turn.runName == r.turn.runName && op.caller.hasSameSubject(r.caller) &&
			op.tool == r.tool && op.isEffect() && !op.isInState(events.NotStarted) && !slices.Contains(r.turn.seenOpIDs, op.id)
	})
}

// checkRunAcceptance checks that a new call in a run is refused if there is an unseen effect, and is blocked only by an unseen
// effect that cannot answer it.
func (c eventContext) checkRunAcceptance() {
	r, lastEvent := c.op.request, c.Events[len(c.Events)-1]
	if r.turn == nil || r.editor != nil {
		return
	}
	unseenEffects, isBlocked := c.listUnseenEffects(r), lastEvent.Reason == events.UnseenEffect
	if isBlocked && unseenEffects == nil {
		c.reportViolation(RunRule, "%s is blocked, but its run has no unseen effect of %s", c.op.id, r.tool)
	}
	for _, effect := range unseenEffects {
		switch {
		case effect.policyAtAcceptance.kitRename != c.kitRename: // A rename may discard the tool's state.
		case lastEvent.State != events.NotStarted:
			c.reportViolation(RunRule, "%s is admitted, but has not seen %s, whose state is %s", c.op.id, effect.id, effect.getState())
		case isBlocked && r.isDuplicateOf(effect.request) && !slices.Contains(r.turn.answeredBy, effect):
			c.reportViolation(RunRule, "%s is blocked, expected %s to answer it", c.op.id, effect.id)
		}
	}
}

// checkRunAttachment checks that a call with a new key in a run is answered only by an unseen effect, once in each turn. An
// effect with an unknown outcome answers every identical call.
func (c eventContext) checkRunAttachment() {
	r := c.requestsByID[c.Command.ID]
	if r.turn == nil {
		return
	}
	isAvailable := slices.Contains(c.listUnseenEffects(r), c.op) && !slices.Contains(r.turn.answeredBy, c.op)
	if isAvailable {
		c.recordCoverage("run", "call answered by an unseen effect")
	} else if c.event.BindsKey() && !c.op.isInState(events.OutcomeUnknown) {
		c.reportViolation(RunRule, "command %s is answered by %s, which it has seen, is of its own turn or has answered another call", c.Command.ID, c.op.id)
	}
	r.turn.answeredBy = append(r.turn.answeredBy, c.op)
}
