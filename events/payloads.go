package events

import "slices"

// ArgumentsPayloadName is the NamedPayload.Name of a call's arguments.
const ArgumentsPayloadName = "arguments"

// NamedPayload is one sealed field of a record, with the name under which the audit service discloses it.
type NamedPayload struct {
	Name   string
	Sealed Sealed
}

// ListPayloads returns every non-zero payload in r. Disclosure, export and verification depend on it, so every Sealed field of a
// command must be listed here.
func (r *Record) ListPayloads() []NamedPayload {
	var payloads []NamedPayload
	if call := r.Command.Call; call != nil {
		payloads = append(payloads, NamedPayload{ArgumentsPayloadName, call.Args}, NamedPayload{"meta", call.GetOptions().Meta})
		if justification := call.GetOptions().Justification; !justification.IsZero() {
			payloads = append(payloads, NamedPayload{"justification", justification})
		}
		if call.Run != nil {
			payloads = append(payloads, NamedPayload{"run", call.Run.Name})
		}
	}
	if report := r.Command.Report; report != nil {
		name := "result"
		if slices.ContainsFunc(r.Events, func(e Event) bool { return e.Kind == FactsFound }) {
			name = "facts"
		}
		payloads = append(payloads, NamedPayload{name, report.Result}, NamedPayload{"recovered", report.RecoveredResult}, NamedPayload{OriginalPayloadName, report.OriginalResult})
	}
	if action := r.Command.Action; action != nil {
		payloads = append(payloads, NamedPayload{"note", action.Text}, NamedPayload{"id_token", action.IDToken})
		if action.Terms != nil {
			payloads = append(payloads, NamedPayload{"objects", action.Terms.SealedObjectNames})
		}
	}
	if assertion := r.Command.FindAssertion(); assertion != nil {
		payloads = append(payloads, NamedPayload{"salt", assertion.Salt})
	}
	if message := r.Command.FindMessage(); !message.IsZero() {
		payloads = append(payloads, NamedPayload{"message", message})
	}
	return slices.DeleteFunc(payloads, func(p NamedPayload) bool { return p.Sealed.IsZero() })
}

// IsText reports whether p is free text rather than JSON.
func (p NamedPayload) IsText() bool {
	return p.Name == "note" || p.Name == "run" || p.Name == "message" || p.Name == "justification" || p.Name == "salt" || p.Name == "id_token"
}

// FindMessage returns the approver's message in c, or the zero Sealed.
func (c *Command) FindMessage() Sealed {
	switch {
	case c.Action != nil:
		return c.Action.Message
	case c.Call != nil:
		return c.Call.GetOptions().EditMessage
	}
	return Sealed{}
}
