package projections

import "writ/events"

// LegalHolds returns the active legal holds. The caller must not modify them.
func (s *State) LegalHolds() events.LegalHolds { return derefOrZero(s.legalHolds.get("")) }

func (a recordApplier) placeLegalHold(hold events.LegalHold) {
	holds := a.legalHolds.getForUpdate("")
	hold.PlacedAt = a.Time
	holds.Holds, holds.Version = append(holds.Holds, hold), holds.Version+1
}

func (a recordApplier) releaseLegalHold(hold *events.LegalHold) {
	holds := a.legalHolds.getForUpdate("")
	holds.Holds = removeFunc(holds.Holds, hold.HasSameIdentity)
}
