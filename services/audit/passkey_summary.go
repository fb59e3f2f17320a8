package audit

import "writ/events"

// formatSignatureClause returns a clause that names the passkey that signed the command of r, or "".
func formatSignatureClause(r *events.Record) string {
	if assertion := r.Command.FindAssertion(); assertion != nil {
		return " with passkey " + assertion.PasskeyID
	}
	return ""
}

// summarizePasskeyEvent returns the summary of e, which changes a passkey.
func summarizePasskeyEvent(r *events.Record, e *events.Event) string {
	key := e.Passkey
	name := "passkey " + key.ID + " of " + key.Subject
	switch {
	case e.Kind == events.PasskeyRemoved && key.RemovedBy == "":
		return "the revocation of its subject ended " + name
	case e.Kind == events.PasskeyRemoved:
		return key.RemovedBy + " removed " + name
	case e.Kind == events.PasskeyConfirmed && r.Command.FindAssertion() != nil:
		return key.VoucherSubject + " confirmed " + name + formatSignatureClause(r)
	case e.Kind == events.PasskeyConfirmed:
		return "an ID token of " + key.Issuer + " confirmed " + name
	}
	return name + " was enrolled, " + key.DescribeVoucher()
}
