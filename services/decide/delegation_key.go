package decide

import (
	"cmp"
	"fmt"

	"writ/events"
)

// resolveDelegationKey applies the idempotency key of a delegation, if it has one. It returns the grant that the sender's token has
// already issued under the key. Otherwise it returns as previous the grant that another token of the same principal issued last.
// Both are nil if the key is unused.
func (d *decisionBuilder) resolveDelegationKey() (existing, previous *events.Grant, r *events.Refusal) {
	key := d.cmd.Action.DelegationKey
	if key == nil {
		return nil, nil, nil
	}
	existing = d.State.FindGrantByKey(key.KeyHash, d.cmd.Principal.GrantID)
	previous = cmp.Or(existing, d.State.FindGrantByKey(key.KeyHash, ""))
	switch {
	case previous == nil:
	case previous.Key.TermsHash != key.TermsHash:
		r = newRefusal(events.IdempotencyConflict, "the key belongs to grant "+previous.ID+", which was requested with different terms")
	case previous.RevokedAt != 0:
		r = newRefusal(events.GrantInvalid, fmt.Sprintf("the key belongs to grant %s, which was revoked at %s", previous.ID, previous.RevokedAt))
	case d.cmd.Action.Terms.Expires != 0 && d.now >= previous.Expires:
		r = newRefusal(events.GrantInvalid, fmt.Sprintf("the key belongs to grant %s, whose ttl ended at %s", previous.ID, previous.Expires))
	}
	return existing, previous, r
}
