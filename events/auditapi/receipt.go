package auditapi

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"writ/events"
	"writ/events/canon"
)

// maxPrintedPayloadLength limits each payload in the text of a ReceiptResult.
const maxPrintedPayloadLength = 2000

// ReceiptResult is the content of a verified receipt. Every field is derived from records that are proved to be in the log.
type ReceiptResult struct {
	// Operation is the operation's state after the last of Records.
	Operation Record `json:"operation"`
	// Failures lists the reasons why the records, although they are in the log, do not prove that the call was approved.
	Failures []string `json:"failures,omitempty"`
	// RootGrant is the credential at the root of the caller's grants. Grants holds the records that delegated or revoked them.
	RootGrant events.Principal `json:"root_grant"`
	Grants    []Record         `json:"grants,omitempty"`
	// Rule is nil if no rule decided the call, or if its configuration was recorded in format 1.
	Rule *ProvedRule `json:"rule,omitempty"`
	// RequiredApprovers describes the quorums of the operation's last approval request.
	RequiredApprovers string `json:"required_approvers,omitempty"`
	// Approval holds the record of the standing approval that the call consumed, or the votes on its plan.
	Approval []Record `json:"approval,omitempty"`
	// Arguments, ShownFacts and Result are nil if the operation has none. ShownFacts is the lookup result of the approval request.
	Arguments  *Payload `json:"arguments,omitempty"`
	ShownFacts *Payload `json:"shown_facts,omitempty"`
	Result     *Payload `json:"result,omitempty"`
	// Records are the operation's own records with their payloads, oldest first.
	Records []Record `json:"records"`
	// Passkeys is nil if the receipt has no passkey, and the auditor has kept none.
	Passkeys *PasskeyReport `json:"passkeys,omitempty"`
	// Checkpoint is the signed tree head that contains the records, and Origin is its first line.
	Checkpoint string `json:"checkpoint"`
	Origin     string `json:"origin"`
	Assurance  `json:",inline"`
}

// ProvedRule is one rule or quota of the configuration that the record RecordID activated at Time.
type ProvedRule struct {
	RecordID   RecordID       `json:"record"`
	Time       events.Time    `json:"time"`
	Definition jsontext.Value `json:"definition"`
}

// String formats r as a short human-readable account.
func (r *ReceiptResult) String() string {
	var b strings.Builder
	op := &r.Operation
	verdict := "verified"
	if len(r.Failures) > 0 {
		verdict = "APPROVAL NOT PROVED"
	}
	writeEscapedLine(&b, "%s: operation %s is in the log %s", verdict, op.ID, r.Origin)
	for _, failure := range r.Failures {
		writeEscapedLine(&b, "FAILED: %s", failure)
	}
	b.WriteString("\n")
	rule := cmp.Or(op.Rule, "none matched; a built-in check or the default decided")
	if r.Rule != nil {
		rule = fmt.Sprintf("%s, configured at %s", r.Rule.Definition, r.Rule.Time)
	}
	for _, field := range [][2]string{
		{"tool", op.Tool}, {"arguments", formatShortPayload(r.Arguments)}, {"for", op.Subject + ", in tenant " + op.Tenant},
		{"by", strings.Join(append(slices.Clone(op.Delegators), op.Actor), " > ")}, {"root grant", formatRootGrant(&r.RootGrant)}, {"rule", rule},
		{"needs", r.RequiredApprovers}, {"facts shown", formatShortPayload(r.ShownFacts)},
		{"approved by", strings.Join(op.Approvers, ", ")}, {"void votes", strings.Join(op.VoidApprovers, ", ")},
		{"outcome", strings.TrimSpace(fmt.Sprintf("%s  %s", op.State, op.Reason))}, {"result", formatShortPayload(r.Result)},
	} {
		if field[1] != "" {
			writeEscapedLine(&b, "  %-12s %s", field[0], field[1])
		}
	}
	b.WriteString("\n")
	timeline := slices.Concat(r.Grants, r.Approval, r.Records)
	slices.SortStableFunc(timeline, func(a, b Record) int { return cmp.Compare(a.RecordID.Ref, b.RecordID.Ref) })
	for _, record := range timeline {
		writeEscapedLine(&b, "  %s  %s", record.Time, record.Summary)
		for _, payload := range record.Payloads {
			if payload.Name == "justification" || payload.Name == "note" || payload.Name == "message" {
				writeEscapedLine(&b, "      %s: %s", payload.Name, formatShortPayload(&payload))
			}
		}
	}
	return b.String() + "\n" + r.Passkeys.String() + r.Assurance.String()
}

func formatShortPayload(p *Payload) string {
	if p == nil {
		return ""
	}
	value := p.formatValue()
	if short := canon.Truncate(value, maxPrintedPayloadLength); short != value {
		return fmt.Sprintf("%s (truncated: --json prints all %d bytes)", short, len(value))
	}
	return value
}

func formatRootGrant(p *events.Principal) string {
	text := fmt.Sprintf("%s of %s, from %s", p.GrantID, cmp.Or(p.Subject, p.Workload), cmp.Or(p.Issuer, "writ's embedded issuer"))
	if len(p.Scopes) > 0 {
		text += ", with scopes " + strings.Join(p.Scopes, " ")
	}
	if p.Expires != 0 {
		text += ", until " + p.Expires.String()
	}
	return text
}
