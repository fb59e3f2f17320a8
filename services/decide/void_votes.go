package decide

import (
	"slices"

	"writ/events"
)

// findVoidReason returns why the vote v on an operation of tenant no longer counts, or "" if it still counts.
func (d *decisionBuilder) findVoidReason(v events.Vote, tenant string) string {
	switch {
	case v.VoidReason != "":
		return v.VoidReason
	case !d.trustsIssuer(v.Issuer, tenant) || d.isIssuerRemoved(d.State.ListGrantChain(v.GrantID)):
		return "the voter's issuer was removed"
	case d.isGrantRevoked(v.GrantID):
		return "the voter's credential was revoked"
	case v.PasskeyID != "" && !d.findPasskey(tenant, v.Subject, v.PasskeyID).IsActive():
		return "the voter's passkey was removed"
	}
	return ""
}

// voidVotes records each vote for which findReason returns a reason as void, and returns a copy of votes with those marked.
func (d *decisionBuilder) voidVotes(op *events.Op, votes []events.Vote, findReason func(events.Vote) string) []events.Vote {
	if d.tools.Format < events.Format2 {
		return votes
	}
	votes = slices.Clone(votes)
	for i, v := range votes {
		if reason := findReason(v); v.VoidReason == "" && reason != "" {
			votes[i].VoidReason = reason
			d.emitEvent(events.Event{Kind: events.VoteVoided, OpID: op.ID, Detail: reason}.WithVoterSubject(v.Subject))
		}
	}
	return votes
}

// hasInvalidVote reports whether op has a vote whose credential is no longer valid and that is not yet marked void.
func (d *decisionBuilder) hasInvalidVote(op *events.Op) bool {
	approval := op.GetDetails().Approval
	return approval != nil && d.tools.Format >= events.Format2 &&
		slices.ContainsFunc(approval.Votes, func(v events.Vote) bool { return v.VoidReason == "" && d.findVoidReason(v, op.Tenant) != "" })
}

// voidInvalidVotes records the votes of op whose credentials are no longer valid as void, and reports whether there were any.
func (d *decisionBuilder) voidInvalidVotes(op *events.Op) bool {
	if !d.hasInvalidVote(op) {
		return false
	}
	d.voidVotes(op, op.Details.Approval.Votes, func(v events.Vote) string { return d.findVoidReason(v, op.Tenant) })
	return true
}

// voidUncountedVotes is like voidVotes for the call's votes that count toward none of quorums, as after a reload that changes the
// approvers.
func (c *callEvaluation) voidUncountedVotes(votes []events.Vote, quorums []events.Quorum) []events.Vote {
	if c.op == nil {
		return votes
	}
	return c.voidVotes(c.op, votes, func(v events.Vote) string {
		if len(quorums) > 0 && !slices.ContainsFunc(quorums, func(q events.Quorum) bool { return countsToward(q, v, c.principal.Subject) }) {
			return "the rules now name other approvers"
		}
		return c.findVoidReason(v, c.op.Tenant)
	})
}
