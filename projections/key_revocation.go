package projections

import "writ/events"

// applyKeyRevocation ends all earlier grants and standing approvals. Whoever had the keyring could send commands as any principal,
// so those of external issuers end too.
func (a recordApplier) applyKeyRevocation(revocation *events.KeyRevocation) {
	a.meta.KeyEpoch, a.meta.KeysRevokedRef, a.meta.KeysRevokedAt = revocation.Epoch, a.ref, a.Time
	a.removeStandingApprovals(func(events.StandingApproval) bool { return true })
}

// markIfKeysRevoked returns grant, which may be nil, or a copy marked as revoked if grant precedes a revocation of the keyring.
// It compares positions in the log, because the times in a forged token are arbitrary.
func (s *State) markIfKeysRevoked(grant *events.Grant) *events.Grant {
	if grant == nil || grant.RevokedAt != 0 || grant.Record >= s.meta.KeysRevokedRef {
		return grant
	}
	revoked := *grant
	revoked.RevokedAt = s.meta.KeysRevokedAt
	return &revoked
}
