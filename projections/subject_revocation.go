package projections

import "writ/events"

// FindSubjectRevocation returns the last revocation of subject in tenant, or the zero value.
func (s *State) FindSubjectRevocation(tenant, subject string) events.SubjectRevocation {
	if !s.meta.HasSubjectRevocations {
		return events.SubjectRevocation{}
	}
	return derefOrZero(s.subjectRevocations.get(formatSubjectKey(tenant, subject)))
}

// resolveGrant returns the current state of the stored grant, which may be nil. A subject's revocation is applied on each read, so
// that recording it takes constant time.
func (s *State) resolveGrant(grant *events.Grant) *events.Grant {
	if grant = s.markIfKeysRevoked(s.mergeOrigin(grant)); grant == nil || grant.RevokedAt != 0 {
		return grant
	}
	if revocation := s.FindSubjectRevocation(grant.Tenant, grant.Subject); grant.Record < revocation.Record {
		grant = new(*grant)
		grant.RevokedAt = revocation.Time
	}
	return grant
}

func (a recordApplier) revokeSubject(subject string, isDisabled bool) {
	a.meta.HasSubjectRevocations = true
	revocation := a.subjectRevocations.getForUpdate(formatSubjectKey(a.Tenant, subject))
	*revocation = events.SubjectRevocation{Time: max(a.Time, revocation.Time), Record: a.ref, IsDisabled: isDisabled}
	a.removeStandingApprovals(func(s events.StandingApproval) bool {
		return s.Tenant == a.Tenant && (s.Subject == subject || s.Approver.Subject == subject)
	})
}
