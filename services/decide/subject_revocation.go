package decide

import (
	"cmp"

	"writ/events"
)

// checkSubjectRevocation refuses a root token that its subject's revocation ended. A delegated token ends with its grant, which is
// always in the log.
func (d *decisionBuilder) checkSubjectRevocation(principal *events.Principal) *events.Refusal {
	if principal.Delegated {
		return nil
	}
	return d.State.FindSubjectRevocation(principal.Tenant, principal.Subject).CheckIssueTime(principal.IssuedAt)
}

// canRevokeSubject reports whether principal may send a, which concerns a subject in tenant.
func canRevokeSubject(principal *events.Principal, a *events.Action, tenant string) bool {
	switch {
	case principal.IsOperator():
		return true
	case principal.Tenant != tenant:
		return false
	case principal.Channel == events.ChannelSCIM || principal.Channel == events.ChannelLogout:
		return !principal.IsUser
	}
	return principal.IsUser && principal.Subject == a.Subject && a.Verb == events.RevokeSubject
}

// revokeSubject revokes, disables or enables the subject of a. It responds with the subject's operations that are still in flight, and
// with one of its grants if it has any.
func (d *decisionBuilder) revokeSubject(a *events.Action) *events.Refusal {
	tenant := cmp.Or(a.Tenant, d.cmd.Principal.Tenant)
	switch {
	case d.tools.Format < events.Format2:
		return d.checkFormat2("revoking a subject")
	case a.Subject == "":
		return newRefusal(events.InvalidRequest, "the subject must not be empty")
	case !canRevokeSubject(d.cmd.Principal, a, tenant):
		return newRefusal(events.NotPermitted, "the action "+string(a.Verb)+" requires an operator token; a user token can only revoke its own subject")
	case a.Verb == events.DisableSubject && events.IsOperatorSubject(a.Subject):
		return newRefusal(events.InvalidRequest, "the operator cannot be disabled, because nobody could enable it again")
	}
	d.Tenant = tenant
	revocation := d.State.FindSubjectRevocation(tenant, a.Subject)
	isDisabled := a.Verb == events.DisableSubject || a.Verb == events.RevokeSubject && revocation.IsDisabled
	// Enabling revokes too, so that no token from the time in between becomes valid.
	if isDisabled != revocation.IsDisabled || a.Verb == events.RevokeSubject && !isDisabled {
		revocation = events.SubjectRevocation{Time: max(d.now, revocation.Time), IsDisabled: isDisabled}
		d.emitEvent(events.Event{Kind: events.SubjectRevoked}.WithSubjectDisabled(isDisabled))
		d.endPasskeys(tenant, a.Subject)
		d.AffectsAllOperations = true
	}
	d.describeSubjectRevocation(tenant, a.Subject, revocation)
	return nil
}

func (d *decisionBuilder) describeSubjectRevocation(tenant, subject string, revocation events.SubjectRevocation) {
	inFlight := newOpPage("", MaxPageSize)
	d.State.ListLiveOps(inFlight.newCollector(func(op *events.Op) bool {
		return isInFlight(op) && op.Tenant == tenant && op.Subject == subject
	}))
	result := inFlight.buildResult()
	result.SubjectRevocation = &revocation
	for grant := range d.State.ScanGrantsBySubject(tenant, subject, "") {
		result.Grants = []*events.Grant{grant}
		break
	}
	d.Response.QueryResult = result
}

func isInFlight(op *events.Op) bool {
	return op.State == events.Started || op.State == events.OutcomeUnknown
}
