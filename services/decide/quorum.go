package decide

import (
	"cmp"
	"slices"

	"writ/events"
	"writ/services/config"
)

var defaultQuorum = events.Quorum{Count: 1}

// buildQuorums returns the distinct quorums for approvers, or the default quorum if none names users. An entry that names no users
// adds its passkey and issuer requirements to every quorum.
func (d *decisionBuilder) buildQuorums(approvers []config.Approvers) []events.Quorum {
	policy := d.tools.Policy
	resolveIssuer := func(a config.Approvers) string { return cmp.Or(policy.ApproverIssuers[a.Issuer], a.Issuer) }
	var quorums []events.Quorum
	requiresPasskey := policy.Approvals.RequiresPasskey
	for _, a := range approvers {
		if a.NamesUsers() {
			quorums = append(quorums, events.Quorum{
				Role: a.Role, Subjects: a.Subjects, Count: cmp.Or(a.Count, 1), AllowSelf: a.AllowSelf, RequiresPasskey: a.RequiresPasskey, Issuer: resolveIssuer(a),
			})
		} else if a.RequiresPasskey {
			requiresPasskey = true
		}
	}
	if len(quorums) == 0 {
		quorums = []events.Quorum{defaultQuorum}
	}
	for _, a := range approvers {
		if !a.NamesUsers() && a.Issuer != "" {
			quorums = requireIssuer(quorums, resolveIssuer(a))
		}
	}
	var distinct []events.Quorum
	for _, q := range quorums {
		if q.RequiresPasskey = q.RequiresPasskey || requiresPasskey; !containsQuorum(distinct, q) {
			distinct = append(distinct, q)
		}
	}
	return distinct
}

// requireIssuer returns quorums with each restricted to issuer. A quorum that has another issuer must then be met at both.
func requireIssuer(quorums []events.Quorum, issuer string) (restricted []events.Quorum) {
	for _, q := range quorums {
		if q.Issuer != "" {
			restricted = append(restricted, q)
		}
		if q.Issuer = issuer; !containsQuorum(restricted, q) {
			restricted = append(restricted, q)
		}
	}
	return restricted
}

func containsQuorum(quorums []events.Quorum, a events.Quorum) bool {
	return slices.ContainsFunc(quorums, func(b events.Quorum) bool {
		return a.Role == b.Role && a.Count == b.Count && a.AllowSelf == b.AllowSelf && slices.Equal(a.Subjects, b.Subjects) &&
			a.RequiresPasskey == b.RequiresPasskey && a.Issuer == b.Issuer
	})
}

func hasExplicitApprovers(q events.Quorum) bool { return q.Role != "" || len(q.Subjects) > 0 }

// isRestrictive reports whether q demands more than defaultQuorum.
func isRestrictive(q events.Quorum) bool {
	return hasExplicitApprovers(q) || q.RequiresPasskey || q.Issuer != ""
}

// isEligible reports whether the voter of v may vote for q on a call of subject.
func isEligible(q events.Quorum, v events.Vote, subject string) bool {
	switch {
	case q.Issuer != "" && v.Issuer != q.Issuer:
		return false
	case !hasExplicitApprovers(q):
		return v.Subject == subject || slices.Contains(v.Roles, events.RoleOperator)
	}
	return slices.Contains(q.Subjects, v.Subject) ||
		q.Role != "" && slices.Contains(v.Roles, q.Role) && (q.AllowSelf || v.Subject != subject)
}

// countsToward reports whether the vote v counts toward q for a call of subject.
func countsToward(q events.Quorum, v events.Vote, subject string) bool {
	return isEligible(q, v, subject) && (!q.RequiresPasskey || v.PasskeyID != "")
}
