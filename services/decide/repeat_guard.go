package decide

import (
	"cmp"
	"slices"

	"writ/events"
	"writ/services/config"
)

// guardRepeat handles a call without a key when no identical operation is open. It attaches the call to an identical operation
// that has ended, or lets it continue. It returns that operation if the call continues only to request approval.
func (c *callEvaluation) guardRepeat() (*events.Op, *events.Refusal) {
	findUndelivered := func(fingerprint events.Hash) *events.Op {
		return c.State.FindUndeliveredForActor(c.principal.Actor, fingerprint)
	}
	if preferred := c.findByFingerprint(findUndelivered); preferred != nil {
		// An obsolete outcome of the agent's own must not hide a newer undelivered one of another agent.
		for _, op := range []*events.Op{preferred, c.findByFingerprint(c.State.FindUndelivered)} {
			if isAttached, r := c.attachToUndelivered(op); isAttached {
				return nil, r
			}
		}
	}
	if !c.isRepeatGuarded() {
		return nil, nil
	}
	op := c.findByFingerprint(c.State.FindLastCommitted)
	switch {
	case op == nil || !c.isWithinRepeatWindow(op) || !op.State.HasTakenEffect():
	case !op.GetDetails().Object.IsZero() && c.isSuperseded(op):
	case c.isInteractive() && (op.GetDetails().ConfirmsDelivery || !op.KeyHash.IsZero()):
	case c.wouldNeedApproval(op):
		c.repeatsCommitted = true
		return op, nil
	default:
		return nil, c.attachAsRepeat(op)
	}
	return nil, nil
}

// attachToUndelivered attaches the call to op, an identical operation whose outcome is undelivered, unless op is nil or obsolete.
func (c *callEvaluation) attachToUndelivered(op *events.Op) (isAttached bool, r *events.Refusal) {
	if op == nil {
		return false, nil
	}
	isRecent, mayHaveRun := c.isWithinRepeatWindow(op), op.IsEffect && op.State != events.NotStarted
	switch {
	case op.State == events.Compensated:
	case isRecent && !c.isSuperseded(op):
		return true, c.attachTo(op)
	case mayHaveRun && isRecent:
		return true, c.attachAsRepeat(op)
	case !mayHaveRun && !c.hasEditedEffect(op):
	// Only a response to the agent that made op counts as a delivery, so after the window op would block other agents forever.
	case !c.newHandoverEvaluation(op, c.principal).isSameAgent():
	case !mayHaveRun:
		return true, c.attachTo(op) // The response identifies the edited operation.
	default:
		r = c.attachAsRepeat(op)
		// A result may be withheld permanently, as after an erasure, so here the state alone counts as the delivery.
		if c.Response.Withheld && c.tools.Format >= events.Format2 {
			c.Response.ConfirmDelivery = true
		}
		return true, r
	}
	return false, nil
}

// hasEditedEffect reports whether an approver replaced op with an edited effect that has run or still may.
func (d *decisionBuilder) hasEditedEffect(op *events.Op) bool {
	if op.Reason != events.ApprovalEdited {
		return false
	}
	edited := d.State.FindOp(op.GetDetails().SuccessorID)
	return edited != nil && edited.IsEffect && (edited.State != events.NotStarted && edited.State != events.Compensated || d.hasEditedEffect(edited))
}

func (c *callEvaluation) isRepeatGuarded() bool {
	return c.tool.IsEffect && !c.tool.Idempotent && c.tool.Settings.Repeat != "run"
}

func (d *decisionBuilder) isWithinRepeatWindow(op *events.Op) bool {
	return d.now < op.Updated.Add(d.getRepeatWindow())
}

// isInteractive reports whether the call comes from an agent host. A host never retries a step, so its identical call is
// deliberate.
func (c *callEvaluation) isInteractive() bool {
	return c.req.Interactive || c.tool.UpstreamPolicy.Isolated
}

// confirmsDelivery reports whether the call's outcome counts as delivered only after a gateway confirms it. A caller with a key
// can always fetch the outcome again, and needs no confirmation.
func (c *callEvaluation) confirmsDelivery() bool {
	return c.tools.Format >= events.Format2 && c.req.Protocol == events.ProtocolMCP && c.req.Key == "" && c.tool != nil && c.req.GetOptions().ClosesOpID == ""
}

// wouldNeedApproval reports whether the call would await approval, given the facts of the identical operation earlier.
func (c *callEvaluation) wouldNeedApproval(earlier *events.Op) bool {
	if c.tools.Format < events.Format2 || c.tools.Policy.Observe || c.req.GetOptions().ApprovalID != "" {
		return false
	}
	probe := *c
	probe.claim = earlier.GetDetails().Claim
	probe.loadFacts(earlier)
	verdict := probe.evaluateRules()
	return verdict.Decision == config.Approve && probe.findCoveringApproval(probe.buildQuorums(verdict.Approvers), "") == ""
}

// mayDuplicate reports whether the call may duplicate an effect. Such a call needs its own approval.
func (c *callEvaluation) mayDuplicate() bool {
	return c.repeatsCommitted || c.getDetails().RepeatsCommitted || c.repeatsUnknownOutcome()
}

// attachAsRepeat attaches the call to op, marks the response as a repeat that did not run, and lists the effects that started
// after op.
func (c *callEvaluation) attachAsRepeat(op *events.Op) *events.Refusal {
	if r := c.attachTo(op); r != nil {
		return r
	}
	attached := &c.Events[slices.IndexFunc(c.Events, func(e events.Event) bool { return e.Kind == events.CallAttached })]
	attached.Reason = cmp.Or(attached.Reason, events.AlreadyDone)
	recent := c.State.ListRecentEffects(op)
	index := slices.IndexFunc(recent, func(m events.EffectRef) bool { return m.OpID == op.ID })
	c.Response.Repeated, c.Response.LaterEffects = true, slices.Clone(recent[index+1:])
	return nil
}

// isSuperseded reports whether a later effect acted on the object of op or, if op has no object, on its upstream.
func (d *decisionBuilder) isSuperseded(op *events.Op) bool {
	if details := op.GetDetails(); !details.Object.IsZero() {
		return d.State.FindObject(details.Object).Version != details.ObjectVersion
	}
	recent := d.State.ListRecentEffects(op)
	if len(recent) == 0 {
		return false
	}
	newest := recent[len(recent)-1]
	if op.IsEffect && op.AttemptCount > 0 {
		return newest.OpID != op.ID
	}
	return newest.Record > op.LastRef
}

// listEarlierDuplicates adds to result, for each of ops that awaits approval, an identical operation that has or may have taken
// effect, and one that was denied.
func (d *decisionBuilder) listEarlierDuplicates(result *events.QueryResult, ops ...*events.Op) {
	result.Duplicates, result.Denials = map[string]*events.Op{}, map[string]*events.Op{}
	for _, op := range ops {
		if op.State != events.AwaitingApproval || !d.cmd.Principal.IsUser {
			continue
		}
		openDuplicates, lastCommitted := d.State.ListDuplicates(op.Fingerprint), d.State.FindLastCommitted(op.Fingerprint)
		if i := slices.IndexFunc(openDuplicates, func(o *events.Op) bool { return o.State == events.OutcomeUnknown || o.State == events.Started }); i >= 0 {
			result.Duplicates[op.ID] = openDuplicates[i]
		} else if lastCommitted != nil {
			result.Duplicates[op.ID] = lastCommitted
		} else if op.GetDetails().RepeatsCommitted { // The predecessor has a format 1 fingerprint.
			result.Duplicates[op.ID] = d.State.FindOp(op.Details.PredecessorID)
		}
		if denied := d.State.FindLastDenied(op.Fingerprint); denied != nil && (lastCommitted == nil || denied.LastRef > lastCommitted.LastRef) {
			result.Denials[op.ID] = denied
		}
	}
}
