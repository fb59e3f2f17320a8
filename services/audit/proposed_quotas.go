package audit

import (
	"writ/events"
	"writ/projections"
)

// proposedCharges holds the charges of one operation under the quotas of a proposed policy.
type proposedCharges struct {
	charges []events.QuotaCharge
	indexes []uint64
}

// proposedQuotaTracker charges the quotas of a what-if replay's policy, which the recorded events do not charge.
type proposedQuotaTracker struct {
	state *projections.State
	// pendingStarts lists the starts that the proposed policy decided for the record that is about to be applied.
	pendingStarts []events.Event
	// chargesByOpID holds the charges of the operations whose recorded outcome is not final yet.
	chargesByOpID map[string]proposedCharges
}

// observeDecision notes the calls that the proposed policy starts in decidedEvents.
func (t *proposedQuotaTracker) observeDecision(decidedEvents []events.Event) {
	for _, e := range decidedEvents {
		if e.Kind == events.OpStarted && e.Claim != nil && len(e.Claim.Quotas) > 0 {
			t.pendingStarts = append(t.pendingStarts, e)
		}
	}
}

// updateCharges must be called after each record is applied. It charges the noted starts, and refunds each of changedOps that was
// deferred, or was sent and had no effect. A call that never started in the log is assumed to succeed.
func (t *proposedQuotaTracker) updateCharges(changedOps []*events.Op) {
	for _, e := range t.pendingStarts {
		if op := t.state.FindOp(e.OpID); op != nil && op.AttemptCount <= 1 {
			t.chargesByOpID[op.ID] = proposedCharges{e.Claim.Quotas, t.state.AddQuotaCharges(op.CallRef, e.Claim.Quotas)}
		}
	}
	t.pendingStarts = nil
	for _, op := range changedOps {
		isDeferred := op.GetDetails().DeferredRef == op.LastRef
		if proposed, isCharged := t.chargesByOpID[op.ID]; isCharged && (isDeferred || !op.IsLive()) {
			if delete(t.chargesByOpID, op.ID); isDeferred || op.AttemptCount > 0 && !op.HoldsClaim {
				t.state.SetQuotaChargesHeld(op.CallRef, proposed.charges, proposed.indexes, false)
			}
		}
	}
}
