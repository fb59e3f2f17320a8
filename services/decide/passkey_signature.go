package decide

import (
	"slices"

	"writ/events"
	"writ/events/passkey"
	"writ/services/config"
)

// PasskeyRequiredDetail is the detail of the refusal of a decision that lacks a required signature.
const PasskeyRequiredDetail = "this decision must be signed with a passkey"

// RequiresPasskey reports whether principal must sign its approval or resolution of op.
func RequiresPasskey(policy *config.Policy, op *events.Op, principal *events.Principal) bool {
	approval, vote := op.GetDetails().Approval, principal.BuildVote(0)
	return policy.Approvals.RequiresPasskey || approval != nil && slices.ContainsFunc(approval.Quorums, func(q events.Quorum) bool {
		return q.RequiresPasskey && (op.IsUnsettled() || isEligible(q, vote, op.Subject))
	})
}

// FindSignedFacts returns the record of the lookup result that a signature on op covers, or zero.
func FindSignedFacts(op *events.Op) events.Ref {
	if approval := op.GetDetails().Approval; approval != nil && op.State == events.AwaitingApproval {
		return approval.FactsRef
	}
	return 0
}

// checkSignature verifies the assertion of the command, whose record belongs to tenant. It refuses a command without one if isRequired.
func (d *decisionBuilder) checkSignature(tenant string, isRequired bool) *events.Refusal {
	assertion, principal := d.cmd.FindAssertion(), d.cmd.Principal
	if assertion == nil && isRequired {
		return newRefusal(events.NotPermitted, PasskeyRequiredDetail)
	} else if assertion == nil {
		return nil
	}
	key := d.findPasskey(tenant, principal.Subject, assertion.PasskeyID)
	if !key.IsActive() || key.Issuer != principal.Issuer {
		return newRefusal(events.NotPermitted, "the signature is not from an active passkey that "+principal.Subject+" enrolled in tenant "+tenant+" with a credential of this issuer")
	}
	if err := passkey.VerifyAssertion(key, passkey.BuildStatement(tenant, d.cmd), assertion); err != nil {
		return newRefusal(events.NotPermitted, err.Error())
	}
	if d.State.IsAssertionUsed(assertion) {
		return newRefusal(events.NotPermitted, "the signature has already been used: sign the decision again")
	}
	return nil
}

// checkCallSignature is checkSignature for a decision on op. It also checks that the signature is for the call of op, or for the edit that
// replaces it, and for the facts that approvers see.
func (d *decisionBuilder) checkCallSignature(op *events.Op) *events.Refusal {
	assertion := d.cmd.FindAssertion()
	if r := d.checkSignature(op.Tenant, RequiresPasskey(d.tools.Policy, op, d.cmd.Principal)); r != nil || assertion == nil {
		return r
	}
	call := d.cmd.Call
	if call == nil {
		call = d.readRecord(op.CallRef).Command.Call
	}
	salt := d.openPayload(assertion.Salt)
	err := passkey.CheckArguments(assertion, salt, op.Subject, op.Tool, d.openPayload(call.Args))
	if assertion.FactsRef != FindSignedFacts(op) {
		return newRefusal(events.NotPermitted, "the signature is for other facts than those of the approval request: sign the decision again")
	}
	if err == nil {
		var facts []byte
		if assertion.FactsRef != 0 {
			facts = d.openPayload(d.readRecord(assertion.FactsRef).Command.Report.Result)
		}
		err = passkey.CheckFacts(assertion, salt, facts)
	}
	if err != nil {
		return newRefusal(events.NotPermitted, err.Error())
	}
	return nil
}

// checkStandingSignature is checkSignature for the standing approval s, whose defaults have been applied.
func (d *decisionBuilder) checkStandingSignature(s *events.StandingApproval) *events.Refusal {
	if d.cmd.Action == nil { // A preview is not signed.
		return nil
	}
	if d.cmd.Action.Assertion != nil && !passkey.HaveSameScope(s, d.cmd.Action.StandingApproval) {
		return newRefusal(events.InvalidRequest, "a signed standing approval must state its tenant, subject and use limit")
	}
	return d.checkSignature(s.Tenant, d.tools.Policy.Approvals.RequiresPasskey)
}

// checkResolver applies the issuer and passkey requirements of op's approvers to the sender, who resolves op as resolvedState.
func (d *decisionBuilder) checkResolver(op *events.Op, resolvedState events.State) *events.Refusal {
	// The operator can always resolve an operation as committed, which releases nothing.
	if approval := op.GetDetails().Approval; approval != nil && resolvedState == events.NotStarted {
		namesTrustedIssuer := func(q events.Quorum) bool { return q.Issuer != "" && d.trustsIssuer(q.Issuer, op.Tenant) }
		namesSenderIssuer := func(q events.Quorum) bool { return q.Issuer != "" && q.Issuer == d.cmd.Principal.Issuer }
		if slices.ContainsFunc(approval.Quorums, namesTrustedIssuer) && !slices.ContainsFunc(approval.Quorums, namesSenderIssuer) {
			return newRefusal(events.NotPermitted, "only an approver from the issuer that the rule names can resolve operation "+op.ID+" as not_started")
		}
	}
	return d.checkCallSignature(op)
}
