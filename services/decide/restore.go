package decide

import (
	"cmp"

	"writ/events"
)

// settleIfLostInRestore settles an operation that was open in the backup that the log was restored from, and reports whether it
// did. The operation may have been approved and run after the backup, so even one that was waiting may have taken effect.
func (d *decisionBuilder) settleIfLostInRestore(op *events.Op) bool {
	if !op.State.IsRunning() || op.Created >= d.State.Meta().RestoredAt {
		return false
	}
	e := events.Event{State: events.OutcomeUnknown, Reason: events.Restored, Detail: "the log was restored from a backup in which the operation had not ended"}
	if !op.IsEffect {
		e.State = events.Failed
	}
	d.settleOp(op, e)
	return true
}

// checkIssuedAfterRestore refuses a token issued before the last restore, because its revocation may have been lost.
func (d *decisionBuilder) checkIssuedAfterRestore(principal *events.Principal) *events.Refusal {
	if restoredAt := d.State.Meta().RestoredAt; principal.IssuedAt < restoredAt {
		return newRefusal(events.GrantInvalid, "the log was restored at "+restoredAt.String()+", which invalidates every token that was not provably issued later; the token's issue time is "+principal.IssuedAt.String())
	}
	return nil
}

// applyImplicitRevocation returns g, or a copy marked as revoked if a restore or the removal of its issuer invalidated it.
func (d *decisionBuilder) applyImplicitRevocation(g *events.Grant) *events.Grant {
	if restoredAt := d.State.Meta().RestoredAt; g.RevokedAt == 0 && g.Created < restoredAt {
		g = new(*g)
		g.RevokedAt = restoredAt
	}
	if g.RevokedAt == 0 && d.isIssuerRemoved(d.State.ListGrantChain(g.ID)) {
		g = new(*g)
		g.RevokedAt = cmp.Or(findIssuer(d.State.CatalogSource().Settings.Issuers, g.Issuer).RemovedAt, d.now)
	}
	return g
}
