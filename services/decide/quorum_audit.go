package decide

import (
	"cmp"
	"slices"

	"writ/events"
	"writ/services/config"
)

// AreQuorumsMet reports whether votes, which must be valid and from distinct voters, meet every quorum for a call of subject.
func AreQuorumsMet(quorums []events.Quorum, votes []events.Vote, subject string) bool {
	return !slices.ContainsFunc(quorums, func(q events.Quorum) bool {
		return len(slices.DeleteFunc(slices.Clone(votes), func(v events.Vote) bool { return !countsToward(q, v, subject) })) < q.Count
	})
}

// AreApproversMet is AreQuorumsMet for the approvers of one rule, without the rest of its configuration. Any external issuer therefore
// satisfies approvers.Issuer, and any voter satisfies approvers that name no users.
func AreApproversMet(approvers config.Approvers, votes []events.Vote, subject string) bool {
	votes = slices.DeleteFunc(slices.Clone(votes), func(v events.Vote) bool {
		return approvers.Issuer != "" && v.Issuer == "" || approvers.RequiresPasskey && v.PasskeyID == ""
	})
	if !approvers.NamesUsers() {
		return len(votes) > 0
	}
	quorum := events.Quorum{Role: approvers.Role, Subjects: approvers.Subjects, Count: cmp.Or(approvers.Count, 1), AllowSelf: approvers.AllowSelf}
	return AreQuorumsMet([]events.Quorum{quorum}, votes, subject)
}
