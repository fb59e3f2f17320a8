package audit

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"

	"writ/events"
	"writ/services/config"
	"writ/services/decide"
)

// approvalRequest holds the quorums that the record at position requires.
type approvalRequest struct {
	quorums  []events.Quorum
	position int64
}

// callStart is the OpStarted event of a call's first attempt, with the request and the valid votes at its time. A start after a
// deferral replaces it.
type callStart struct {
	events.Event
	time       events.Time
	request    approvalRequest
	votes      []events.Vote
	isDeferred bool
}

// selectVotes returns the vote of each of subjects that has one. It ignores a repeated subject.
func selectVotes(votesBySubject map[string]events.Vote, subjects []string) (votes []events.Vote) {
	isSelected := map[string]bool{}
	for _, subject := range subjects {
		if vote, hasVote := votesBySubject[subject]; hasVote && !isSelected[subject] {
			votes, isSelected[subject] = append(votes, vote), true
		}
	}
	return votes
}

func (r *receiptReader) addFailure(format string, args ...any) {
	r.result.Failures = append(r.result.Failures, fmt.Sprintf(format, args...))
}

// checkStandingScope checks the part of the scope of standing that needs neither a hash key nor the records of other operations.
func (r *receiptReader) checkStandingScope(standing *events.StandingApproval) {
	if mismatch := decide.FindStandingCallMismatch(*standing, r.op.Tenant, r.op.Subject, r.op.Tool); mismatch != "" {
		r.addFailure("approval %s does not cover the call: %s", standing.ID, mismatch)
	} else if r.start.time >= standing.Expires {
		r.addFailure("the call started at %s, expected a time before approval %s expired at %s", r.start.time, standing.ID, standing.Expires)
	}
	r.addUnprovedClaim("that the call is within the standing approval's actors, objects, condition and use limit: writ audit replay checks that on an export")
}

// checkVotes compares the votes with which the call started with its approval request, and with the proved rule.
func (r *receiptReader) checkVotes() error {
	start := r.start
	switch {
	case start == nil && r.op.State.HasTakenEffect() && r.head.restoredAt == 0:
		r.addFailure("the operation is %s, but no record starts it", r.op.State)
		return nil
	case start == nil, start.isDeferred && !r.op.State.HasTakenEffect():
		return nil
	}
	isRequestMet, isRuleMet := decide.AreQuorumsMet(start.request.quorums, start.votes, r.op.Subject), true
	isRuleNewer := false
	if r.result.Rule != nil {
		var rule struct {
			Decision  config.Decision  `json:"then"`
			Approvers config.Approvers `json:"approvers"`
		}
		if err := json.Unmarshal(r.result.Rule.Definition, &rule, jsontext.AllowInvalidUTF8(true)); err != nil {
			return fmt.Errorf("decode the rule: %w", err)
		}
		isRuleMet = rule.Decision == config.Allow || rule.Decision != config.Deny && decide.AreApproversMet(rule.Approvers, start.votes, r.op.Subject)
		isRuleNewer = r.body.Rule.Configuration.Index > start.request.position
	}
	switch isObserved := start.Reason != ""; {
	case !isRequestMet && !isRuleNewer:
		r.addFailure("the call started without the votes that its request needed. They were bypassed, unless it no longer needed them: writ audit replay checks that on an export")
	case !isRuleMet && !isObserved:
		r.addFailure("the call started without the votes that its rule requires")
	case !isRuleMet:
		r.addUnprovedClaim("THAT THE CALL WAS APPROVED: its record states that writ was in observe mode, and did not enforce the rule")
	case !isRequestMet:
		r.addUnprovedClaim("THAT THE CALL WAS APPROVED AS REQUESTED: it started under a rule that was configured while it waited")
	}
	return nil
}
