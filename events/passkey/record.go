package passkey

import (
	"errors"
	"fmt"

	"writ/events"
)

// FindAcceptedAssertion returns the assertion of r's command, or nil if it has none or the command was refused.
func FindAcceptedAssertion(r *events.Record) *events.Assertion {
	for i := range r.Events {
		switch e := &r.Events[i]; e.Kind {
		case events.OpApproved, events.StandingApprovalIssued, events.PasskeyConfirmed:
			return r.Command.FindAssertion()
		case events.CallAccepted, events.OpSettled:
			if e.Approval != nil || e.Reason == events.Resolved {
				return r.Command.FindAssertion()
			}
		}
	}
	return nil
}

// VerifyRecord verifies the assertion of r against key, the Event.Passkey of the newest earlier record that changed the key. It
// checks that the key could sign for r's sender, and that r's events do only what was signed. It reads no payload: see CheckArguments
// and CheckFacts. key may be nil.
func VerifyRecord(r *events.Record, key *events.Passkey) error {
	assertion, sender := r.Command.FindAssertion(), r.Command.Principal
	switch {
	case assertion == nil || sender == nil:
		return errors.New("the record has no signed command")
	case key == nil || key.ID != assertion.PasskeyID:
		return fmt.Errorf("no earlier record enrolled the passkey %.80q", assertion.PasskeyID)
	case key.ID != ComputeKeyID(key.Origin, key.PublicKey):
		return fmt.Errorf("the passkey %.80q has the wrong ID: its fingerprint is %s", key.ID, ComputeKeyID(key.Origin, key.PublicKey))
	case key.Tenant != r.Tenant || key.Subject != sender.Subject || key.Issuer != sender.Issuer:
		return fmt.Errorf("the passkey %s belongs to %.80q in tenant %.80q of issuer %.80q, but the sender is %.80q in tenant %.80q of issuer %.80q",
			key.ID, key.Subject, key.Tenant, key.Issuer, sender.Subject, r.Tenant, sender.Issuer)
	case !key.IsActive():
		return fmt.Errorf("the passkey %s was removed or had not been confirmed", key.ID)
	}
	statement := BuildStatement(r.Tenant, &r.Command)
	if err := VerifyAssertion(key, statement, assertion); err != nil {
		return err
	}
	for i := range r.Events {
		if e := &r.Events[i]; !isCoveredBy(e, statement.Decision(), &r.Command) {
			return fmt.Errorf("the record's event %.80q differs from the signed decision %s", e.Kind, statement.Decision())
		}
	}
	return nil
}

// isCoveredBy reports whether e, if it records a user's decision, records the one that the sender of cmd signed.
func isCoveredBy(e *events.Event, decision string, cmd *events.Command) bool {
	assertion, action := cmd.FindAssertion(), cmd.Action
	isSenderVote := func(v events.Vote) bool {
		return v.Subject == cmd.Principal.Subject && v.PasskeyID == assertion.PasskeyID
	}
	switch {
	case e.Passkey != nil: // This case is first, because an event of any kind can have a Passkey.
		return decision == DecisionConfirm && e.Kind == events.PasskeyConfirmed && e.Passkey.ID == action.Target && e.Passkey.Subject == action.Passkey.Subject &&
			e.Passkey.VoucherKeyID == assertion.PasskeyID && e.Passkey.VoucherSubject == cmd.Principal.Subject
	case e.Kind == events.OpApproved:
		return decision == DecisionApprove && e.OpID == action.Target
	case e.Kind == events.OpSettled && e.Reason == events.Resolved:
		return decision == DecisionResolve && e.OpID == action.Target && e.State == action.ResolvedState
	case e.Kind == events.CallAccepted:
		return decision == DecisionEdit && e.OpID == cmd.ID && e.RelatedOpID() == cmd.Call.Options.EditsOpID &&
			e.Approval != nil && len(e.Approval.Votes) == 1 && isSenderVote(e.Approval.Votes[0])
	case e.Kind == events.StandingApprovalIssued:
		return decision == DecisionStanding && e.StandingApproval != nil && e.StandingApproval.ID == cmd.ID &&
			HaveSameScope(e.StandingApproval, action.StandingApproval) && isSenderVote(e.StandingApproval.Approver)
	}
	return true
}
