package ingress

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"writ/events"
	"writ/events/api"
)

// RevokeSubject sends verb, which is events.RevokeSubject, DisableSubject or EnableSubject. It then calls OnSubjectRevoked.
func (s *Service) RevokeSubject(ctx context.Context, principal *events.Principal, verb events.Verb, target api.SubjectRequest) (*api.SubjectRevocation, error) {
	tenant, subject := cmp.Or(target.Tenant, principal.Tenant), target.Subject
	if err := cmp.Or(checkNameLength("subject", subject), checkNameLength("tenant", tenant)); err != nil {
		return nil, err
	}
	response, err := s.Policy.SendAction(ctx, principal, events.Action{Verb: verb, Tenant: tenant, Subject: subject})
	if err != nil {
		return nil, err
	}
	result := response.QueryResult
	revocation := &api.SubjectRevocation{
		Subject: subject, Tenant: tenant, Revoked: result.SubjectRevocation.Time, IsDisabled: result.SubjectRevocation.IsDisabled, Total: result.TotalCount,
	}
	for _, op := range result.Ops {
		revocation.InFlight = append(revocation.InFlight, &BuildSummary(op).Operation)
	}
	if len(result.Grants) == 0 {
		revocation.Warning = fmt.Sprintf("no token of %q has been used in the tenant %q: check the spelling, the case and the tenant", subject, tenant)
		if strings.TrimSpace(subject) != subject {
			revocation.Warning += "; the subject begins or ends with a space"
		}
	}
	if verb != events.EnableSubject && s.OnSubjectRevoked != nil {
		s.OnSubjectRevoked(context.WithoutCancel(ctx), tenant, subject)
	}
	return revocation, nil
}

// GetSubjectRevocationTime returns the time up to which everything that was issued to subject is revoked, or zero. For a disabled
// subject, that is at least the current time.
func (s *Service) GetSubjectRevocationTime(ctx context.Context, tenant, subject string) (events.Time, error) {
	revocation, err := s.Policy.FetchSubjectRevocation(ctx, tenant, subject)
	if revocation.IsDisabled {
		return max(revocation.Time, events.Now()), err
	}
	return revocation.Time, err
}
