package audit

import "writ/events"

// formatSubjectRevocationID returns the fieldID value under which the revocations of a subject are indexed.
func formatSubjectRevocationID(tenant, subject string) string {
	return string(events.SubjectRevoked) + "\x00" + tenant + "\x00" + subject
}

// checkSubjectRevocation returns a refusal if the last revocation of principal's subject has ended its token. grantRecords are the
// records of the token's grant, newest first. A grant that was recorded before the revocation has ended whatever its issue time is.
func (v *partitionView) checkSubjectRevocation(principal *events.Principal, grantRecords []*storedRecord) error {
	tenant, subject := principal.Tenant, principal.Subject
	for r, err := range v.findRecords([]condition{{fieldID, hashTerm(formatSubjectRevocationID(tenant, subject)), true}}, 0, v.countRecords(), true) {
		if err != nil {
			return err
		}
		if e := &r.Events[0]; e.Kind == events.SubjectRevoked && r.Tenant == tenant && r.Command.Action.Subject == subject {
			issuedAt := principal.IssuedAt
			if len(grantRecords) > 0 && grantRecords[len(grantRecords)-1].position < r.position {
				issuedAt = min(issuedAt, r.Time)
			}
			if refusal := (events.SubjectRevocation{Time: r.Time, IsDisabled: e.IsSubjectDisabled()}).CheckIssueTime(issuedAt); refusal != nil {
				return refusal
			}
			break
		}
	}
	return nil
}

func summarizeSubjectRevocation(sender string, action *events.Action) string {
	switch action.Verb {
	case events.DisableSubject:
		return sender + " disabled " + action.Subject + ", and revoked all of its tokens"
	case events.EnableSubject:
		return sender + " enabled " + action.Subject + " again; its earlier tokens stay revoked"
	}
	return sender + " revoked all tokens of " + action.Subject
}
