package projections

import (
	"cmp"

	"writ/events"
)

// A delegation that is repeated with the same key and a renewed token issues a renewal: a grant below the new token, whose
// OriginID is the key's first grant. The origin's row holds the usage and the revocation of all its renewals.

// FindGrantByKey returns the grant that was issued below the grant parentID with the key keyHash, or nil. An empty parentID selects
// the newest grant with that key.
func (s *State) FindGrantByKey(keyHash events.Hash, parentID string) *events.Grant {
	return s.FindGrant(derefOrZero(s.grantIDsByKey.get(formatHashKey(keyHash) + parentID)))
}

func (s *State) indexGrantKey(grant *events.Grant) {
	if grant.Key != nil {
		s.grantIDsByKey.putEncoded(formatHashKey(grant.Key.KeyHash), &grant.ID)
		s.grantIDsByKey.putEncoded(formatHashKey(grant.Key.KeyHash)+grant.ParentID, &grant.ID)
	}
}

// mergeOrigin returns grant, which may be nil. For a renewal it returns a copy with the usage and the revocation of its origin.
func (s *State) mergeOrigin(grant *events.Grant) *events.Grant {
	if grant == nil || grant.OriginID == "" {
		return grant
	}
	merged, origin := *grant, derefOrZero(s.grants.get(grant.OriginID))
	merged.CallCount, merged.Spent, merged.RevokedAt = origin.CallCount, origin.Spent, origin.RevokedAt
	return &merged
}

// getOriginForUpdate returns, for modification, the row that holds the usage and the revocation of the grant grantID.
func (s *State) getOriginForUpdate(grantID string) *events.Grant {
	return s.grants.getForUpdate(cmp.Or(derefOrZero(s.grants.get(grantID)).OriginID, grantID))
}
