package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"writ/events"
)

const userTokenRequiredDetail = "approving requires a user token that is not delegated"

// satisfiesQuorums reports whether votes meets every quorum. Void votes do not count.
func (d *decisionBuilder) satisfiesQuorums(quorums []events.Quorum, votes []events.Vote, subject string) bool {
	for _, q := range quorums {
		voteCount := 0
		for _, v := range votes {
			if countsToward(q, v, subject) && d.findVoidReason(v, d.Tenant) == "" {
				voteCount++
			}
		}
		if voteCount < q.Count {
			return false
		}
	}
	return true
}

func (d *decisionBuilder) buildSenderVote() events.Vote { return d.cmd.BuildVote(d.now) }

// isSenderApprover reports whether the sender is eligible to approve op.
func (d *decisionBuilder) isSenderApprover(op *events.Op) bool {
	return IsApprover(op, d.cmd.Principal)
}

// IsApprover reports whether principal is eligible to approve op.
func IsApprover(op *events.Op, principal *events.Principal) bool {
	quorums, vote := []events.Quorum{defaultQuorum}, principal.BuildVote(0)
	if approval := op.GetDetails().Approval; approval != nil && len(approval.Quorums) > 0 {
		quorums = approval.Quorums
	}
	return principal.IsUser && !principal.Delegated && slices.ContainsFunc(quorums, func(q events.Quorum) bool {
		return (principal.Tenant == op.Tenant || principal.IsOperator() && !hasExplicitApprovers(q)) && isEligible(q, vote, op.Subject)
	})
}

func newInvalidApprovalRefusal(id, mismatch string) *events.Refusal {
	return newRefusal(events.ApprovalInvalid, "approval "+id+" does not cover this call: "+mismatch)
}

// findOpApprovalMismatch returns why the approval with approvalID is not valid for op, which is
// identical to the call and has the same subject. It returns "" if the approval is valid.
func (c *callEvaluation) findOpApprovalMismatch(op *events.Op, approvalID string) string {
	switch approval := op.GetDetails().Approval; {
	case approval == nil:
		return "the identical operation " + op.ID + " never requested approval"
	case op.Actor != c.principal.Actor:
		return "another actor made operation " + op.ID
	case op.KeyHash != c.req.KeyHash:
		return "the idempotency key differs from that of operation " + op.ID
	case c.tool != nil && op.Revision != c.tool.Revision:
		return "the tool's contract has changed since operation " + op.ID
	case approval.ConsumedApprovalID == approvalID:
		return ""
	case op.ID != approvalID:
		return "the identical operation " + op.ID + " has a different approval"
	case op.State == events.AwaitingApproval:
		return "the operation is still awaiting approval"
	case op.Reason == events.ApprovalExpired || op.State == events.Pending && c.now >= approval.Expires:
		return "the approval has expired"
	case op.Reason == events.ApprovalDenied:
		return "an approver denied the request"
	case op.State != events.Pending:
		return "the operation is already " + string(op.State)
	}
	return ""
}

// explainApprovalMismatch returns why findCoveringApproval did not accept the approval with approvalID.
// Another subject's approval is described like one that does not exist.
func (c *callEvaluation) explainApprovalMismatch(quorums []events.Quorum, approvalID string) string {
	op := c.State.FindOp(approvalID)
	switch isOwned := c.ownsOp(op); {
	case isOwned && c.isSameRequest(op):
		return cmp.Or(c.findOpApprovalMismatch(op, approvalID), "the approval has already been used")
	case isOwned && op.Upstream != events.PlanUpstream:
		return "the approval is for a different tool or different arguments"
	case c.tool == nil:
		return "a plan needs its own approval"
	case c.mayDuplicate():
		return "the call may duplicate an effect, so it needs its own approval"
	case len(c.exceededQuotas) > 0:
		return "the call exceeds a quota, so it needs its own approval"
	case isOwned && approvalID != c.req.GetOptions().PlanID:
		return "the call is not a step of the approved plan"
	case isOwned:
		return c.findPlanApprovalMismatch(quorums)
	}
	for _, s := range c.State.ListStandingApprovals() {
		if s.ID != approvalID || !appliesToSubject(s, c.principal.Tenant, c.principal.Subject) {
			continue
		}
		if c.isExcludedFrom(s) {
			return "the standing approval excludes calls that were already waiting"
		}
		return c.findStandingMismatch(s, quorums)
	}
	return "no such approval exists for this subject"
}

// resolveApproval returns the ID of the approval that lets the call start, or "" if none is needed. If a required approval is
// missing, it requests one or refuses the call, and isDecided is true.
func (c *callEvaluation) resolveApproval(quorums []events.Quorum, rule string) (approvalID string, isDecided bool) {
	if id := c.req.GetOptions().ApprovalID; id != "" {
		if c.findCoveringApproval(quorums, id) != id {
			r := newInvalidApprovalRefusal(id, c.explainApprovalMismatch(quorums, id))
			return "", c.refuseCall(r.Code, r.Detail)
		}
		return id, false
	}
	ownApproval := c.getApproval()
	if ownApproval == nil && quorums == nil {
		return "", false
	}
	request := events.Approval{Quorums: quorums, DisplayedFactsHash: c.hashDisplayedFacts(), Expires: c.computeApprovalExpiry(), ExceededQuotas: c.exceededQuotas}
	if ownApproval != nil {
		// An edited call inherits a vote only if the facts are those that the approver saw.
		isInherited := len(ownApproval.Quorums) == 0
		switch {
		case ownApproval.DisplayedFactsHash == request.DisplayedFactsHash:
			request.Votes, request.FactsRef = c.voidUncountedVotes(ownApproval.Votes, quorums), ownApproval.FactsRef
		case !isInherited && len(ownApproval.Votes) > 0:
			return "", c.refuseCall(events.ApprovalInvalid, "the object has changed since the approver saw it: the facts of the call to "+c.req.Tool+" differ from the approved facts")
		case !isInherited: // An approver may be reading the request, and the vote will apply to the facts displayed now.
			request.DisplayedFactsHash, request.FactsRef = ownApproval.DisplayedFactsHash, ownApproval.FactsRef
		}
		c.bindVotesToQuotas(&request, ownApproval)
		if request.Expires = ownApproval.Expires; len(request.Votes) > 0 && c.satisfiesQuorums(quorums, request.Votes, c.principal.Subject) {
			return c.opID, false
		}
	}
	if approvalID = c.findCoveringApproval(quorums, ""); approvalID != "" || quorums == nil {
		return approvalID, false
	}
	if c.op == nil || c.op.State != events.AwaitingApproval {
		c.emitEvent(events.Event{Kind: events.ApprovalRequested, Rule: rule, Approval: &request, Claim: c.copyClaim(), ConfirmsDelivery: c.confirmsDelivery()})
	}
	return "", true
}

// computeApprovalExpiry returns when an approval request expires, which is never later than the ttl of a grant or the plan's
// deadline.
func (c *callEvaluation) computeApprovalExpiry() events.Time {
	expires := c.now.Add(c.getApprovalTTL())
	if authorityExpires := c.computeAuthorityExpiry(); authorityExpires != 0 {
		expires = min(expires, authorityExpires)
	}
	if plan := c.State.FindOp(c.req.GetOptions().PlanID); plan != nil && c.req.Options.CompensatesOpID == "" {
		expires = min(expires, plan.GetDetails().Deadline)
	}
	return expires
}

// findCoveringApproval returns the ID of an existing approval that covers the call: that of its plan, or a standing approval. It
// returns "" if there is none. If requiredID is set, no other approval is considered.
func (c *callEvaluation) findCoveringApproval(quorums []events.Quorum, requiredID string) string {
	if c.tool == nil || c.mayDuplicate() || len(c.exceededQuotas) > 0 {
		return ""
	}
	if planID := c.req.GetOptions().PlanID; planID != "" && c.findPlanApprovalMismatch(quorums) == "" && (requiredID == "" || requiredID == planID) {
		return planID
	}
	for _, s := range c.State.ListStandingApprovals() {
		if (requiredID == "" || requiredID == s.ID) && !c.isExcludedFrom(s) && c.findStandingMismatch(s, quorums) == "" {
			return s.ID
		}
	}
	return ""
}

// DescribeQuorums returns a description of who must approve, for messages to users.
func DescribeQuorums(quorums []events.Quorum) string {
	var parts []string
	for _, q := range quorums {
		candidates := slices.Clone(q.Subjects)
		if q.Role != "" && q.AllowSelf {
			candidates = append(candidates, "people with the role "+q.Role)
		} else if q.Role != "" {
			candidates = append(candidates, "people with the role "+q.Role+", other than the call's subject")
		} else if !hasExplicitApprovers(q) {
			candidates = []string{"the call's subject", "the operator"}
		}
		parts = append(parts, fmt.Sprintf("%d of: %s", q.Count, strings.Join(candidates, ", "))+q.DescribeRequirements())
	}
	return strings.Join(parts, "; and ")
}

// checkVoter returns why the sender cannot approve op now, or nil.
func (d *decisionBuilder) checkVoter(op *events.Op) *events.Refusal {
	approval := op.GetDetails().Approval
	switch {
	case !d.cmd.Principal.IsUser || d.cmd.Principal.Delegated:
		return newRefusal(events.NotPermitted, userTokenRequiredDetail)
	case op.Reason == events.ApprovalExpired || op.State == events.AwaitingApproval && d.now >= approval.Expires:
		detail := "the approval request of operation " + op.ID + " expired"
		if approval != nil {
			detail += " at " + approval.Expires.String()
		}
		return newRefusal(events.ApprovalExpired, detail)
	case op.State != events.AwaitingApproval:
		return newRefusal(events.InvalidState, "operation "+op.ID+" is not awaiting approval: its state is "+string(op.State))
	case !d.isSenderApprover(op):
		return newRefusal(events.NotPermitted, "the operation needs "+DescribeQuorums(approval.Quorums)+"; approve with the user token of such an approver")
	}
	if r := d.checkOutsideCallerHost(op, events.Approve); r != nil {
		return r
	}
	return d.checkCallSignature(op)
}

// findSenderVote returns the sender's vote on op, or nil.
func (d *decisionBuilder) findSenderVote(op *events.Op) *events.Vote {
	if approval := op.GetDetails().Approval; approval != nil && d.cmd.Principal.IsUser {
		if i := slices.IndexFunc(approval.Votes, func(v events.Vote) bool { return v.Subject == d.cmd.Principal.Subject }); i >= 0 {
			return &approval.Votes[i]
		}
	}
	return nil
}

func (d *decisionBuilder) approveOp(op *events.Op) *events.Refusal {
	if existing := op.GetDetails().Approval; existing != nil && d.cmd.Principal.IsUser && slices.ContainsFunc(d.State.ListStandingApprovals(), func(s events.StandingApproval) bool {
		return s.ID == existing.ConsumedApprovalID && s.Approver.Subject == d.cmd.Principal.Subject
	}) {
		return nil // op has already started under a standing approval from the same user.
	}
	if r := d.checkVoter(op); r != nil {
		return r
	}
	approval := op.Details.Approval
	if v := d.findSenderVote(op); v != nil && d.findVoidReason(*v, op.Tenant) == "" {
		return newRefusal(events.InvalidState, "you have already approved operation "+op.ID+", which needs "+DescribeQuorums(approval.Quorums))
	}
	if d.cmd.Principal.Tenant == op.Tenant {
		d.recordRootGrant(d.cmd.Principal)
	}
	isQuorumMet := d.satisfiesQuorums(approval.Quorums, append(slices.Clone(approval.Votes), d.buildSenderVote()), op.Subject)
	d.emitEvent(events.Event{Kind: events.OpApproved, OpID: op.ID}.WithQuorumMet(isQuorumMet))
	return nil
}

func (d *decisionBuilder) denyOp(op *events.Op) *events.Refusal {
	principal := d.cmd.Principal
	switch {
	case !principal.IsUser || principal.Delegated:
		return newRefusal(events.NotPermitted, "denying requires a user token that is not delegated; an agent can cancel its call instead")
	case op.Reason == events.ApprovalDenied:
	case !op.State.IsUnstarted():
		return newRefusal(events.InvalidState, "operation "+op.ID+" can no longer be denied: its state is "+string(op.State))
	default:
		d.settleOp(op, events.Event{State: events.NotStarted, Reason: events.ApprovalDenied, Detail: principal.Subject + " denied the call"})
	}
	return nil
}

// withdrawVote removes the sender's vote from op.
func (d *decisionBuilder) withdrawVote(op *events.Op) *events.Refusal {
	switch {
	case !op.State.IsUnstarted():
		return newRefusal(events.InvalidState, "the approval can no longer be withdrawn: operation "+op.ID+" has state "+string(op.State))
	case d.findSenderVote(op) == nil:
		return newRefusal(events.InvalidState, "you have not approved operation "+op.ID+", so there is no vote to withdraw")
	}
	approval := op.Details.Approval
	remainingVotes := slices.DeleteFunc(slices.Clone(approval.Votes), func(v events.Vote) bool { return v.Subject == d.cmd.Principal.Subject })
	d.emitEvent(events.Event{Kind: events.ApprovalWithdrawn, OpID: op.ID}.WithQuorumMet(d.satisfiesQuorums(approval.Quorums, remainingVotes, op.Subject)))
	return nil
}

// admitEdit admits the call as an approver's edit of op, which awaits approval. The call replaces op and inherits the approver's
// vote.
func (c *callEvaluation) admitEdit(op *events.Op) (*events.Op, *events.Refusal) {
	r := c.checkCredential(c.cmd.Principal, c.State.ListGrantChain(c.cmd.Principal.GrantID))
	if r == nil && (op == nil || !c.canAccessOp(op) || op.GrantID != c.principal.GrantID || op.Tool != c.req.Tool) {
		r = newOpNotFoundRefusal()
	} else if r == nil {
		r = cmp.Or(c.checkVoter(op), c.checkReplacement(op))
	}
	if r != nil {
		c.refuseAction(r)
		return nil, nil
	}
	// Record the editor's grant so that it can be revoked, like that of any voter.
	if principal := c.cmd.Principal; principal.Tenant == op.Tenant && principal.GrantID != c.principal.GrantID {
		c.recordRootGrant(principal)
	}
	previous := op.Details.Approval
	c.inheritedApproval = &events.Approval{Votes: []events.Vote{c.buildSenderVote()}, Expires: previous.Expires, DisplayedFactsHash: previous.DisplayedFactsHash}
	c.inheritedApproval.ExceededQuotas = previous.ExceededQuotas
	return op, nil
}

// IsEditable reports whether an edited call may replace op. A plan, a plan step and a compensation cannot be edited.
func IsEditable(op *events.Op) bool { return findUneditableKind(op) == "" }

// findUneditableKind returns the kind of op if that kind cannot be edited, and "" otherwise.
func findUneditableKind(op *events.Op) string {
	switch {
	case op.Upstream == events.PlanUpstream:
		return "a plan"
	case op.GetDetails().Compensates:
		return "a compensation"
	case op.GetDetails().PlanID != "":
		return "a step of a plan"
	}
	return ""
}

// checkReplacement returns why the call cannot replace op, or nil.
func (c *callEvaluation) checkReplacement(op *events.Op) *events.Refusal {
	if kind := findUneditableKind(op); kind != "" {
		return newRefusal(events.InvalidRequest, kind+" cannot be edited: approve it unchanged, or deny it")
	}
	for _, duplicate := range c.findOpenDuplicates() {
		if duplicate.State == events.OutcomeUnknown && c.tool.Settings.Repeat != "run" {
			return newUnsettledDuplicateRefusal(duplicate)
		}
	}
	return nil
}
