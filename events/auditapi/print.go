package auditapi

import (
	"cmp"
	"encoding/csv"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"writ/events"
	"writ/events/canon"
)

// A Printer writes one page of records per call. It escapes text from users and tools, so that the text cannot control a terminal
// or a spreadsheet.
type Printer func([]Record) error

// NewTextPrinter returns a Printer that writes one human-readable line per record, with a heading for each UTC date.
func NewTextPrinter(w io.Writer) Printer {
	var currentDate string
	return func(records []Record) error {
		var b strings.Builder
		for i := range records {
			r := &records[i]
			if date := r.Time.Time().Format(time.DateOnly); date != currentDate {
				currentDate = date
				b.WriteString(currentDate + " (UTC)\n")
			}
			description := r.Summary
			if r.ID != "" && !slices.Contains(r.Events, events.CallAccepted) {
				description = r.Tool + ": " + description
			}
			if r.Tenant != "" && r.Tenant != events.DefaultTenant {
				description = "[" + r.Tenant + "] " + description
			}
			fmt.Fprintf(&b, "%s  %-26s  %-17s  %s\n", r.Time.Time().Format(time.TimeOnly), canon.EscapeInvisible(r.ID), canon.EscapeInvisible(string(r.State)), canon.EscapeInvisible(description))
			writePayloads(&b, 10, r.Payloads)
		}
		_, err := io.WriteString(w, b.String())
		return err
	}
}

func writePayloads(b *strings.Builder, indent int, payloads []Payload) {
	for _, p := range payloads {
		fmt.Fprintf(b, "%*s%s: %s\n", indent, "", p.Name, canon.EscapeInvisible(p.formatValue()))
	}
}

func (p *Payload) formatValue() string {
	value := p.Value.Clone()
	if value.Compact() != nil {
		return "(" + p.MissingReason + ")"
	}
	return string(value)
}

// NewJSONLinesPrinter returns a Printer that writes one JSON object per line.
func NewJSONLinesPrinter(w io.Writer) Printer {
	return func(records []Record) error {
		var b strings.Builder
		for i := range records {
			if err := WriteJSONLine(&b, &records[i]); err != nil {
				return err
			}
		}
		_, err := io.WriteString(w, b.String())
		return err
	}
}

// WriteJSONLine writes v as one line of JSON, with terminal control characters escaped.
func WriteJSONLine[T any](w io.Writer, v T) error {
	line, err := json.Marshal(v, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err == nil {
		_, err = io.WriteString(w, canon.EscapeInvisible(string(line))+"\n")
	}
	return err
}

type csvColumn struct {
	name   string
	format func(*Record) string
}

func joinWithSpaces[S ~string](values []S) string {
	parts := make([]string, len(values))
	for i, v := range values {
		parts[i] = string(v)
	}
	return strings.Join(parts, " ")
}

func formatHash(h events.Hash) string {
	if h.IsZero() {
		return ""
	}
	return h.String()
}

func formatNumber[N int | float64](n N) string { return strconv.FormatFloat(float64(n), 'f', -1, 64) }

// textColumns are the CSV columns that need escaping: they may contain user-supplied text, or digit strings that are not numbers.
var textColumns = []csvColumn{
	{"record", func(r *Record) string { return r.RecordID.String() }},
	{"time", func(r *Record) string { return r.Time.Time().Format(time.RFC3339Nano) }},
	{"events", func(r *Record) string { return joinWithSpaces(r.Events) }},
	{"id", func(r *Record) string { return r.ID }},
	{"tool", func(r *Record) string { return r.Tool }},
	{"previous", func(r *Record) string { return string(r.PreviousState) }},
	{"state", func(r *Record) string { return string(r.State) }},
	{"reason", func(r *Record) string { return string(r.Reason) }},
	{"decision", func(r *Record) string { return r.Decision }},
	{"rule", func(r *Record) string { return r.Rule }},
	{"tenant", func(r *Record) string { return r.Tenant }},
	{"subject", func(r *Record) string { return r.Subject }},
	{"workload", func(r *Record) string { return r.Workload }},
	{"actor", func(r *Record) string { return r.Actor }},
	{"delegators", func(r *Record) string { return joinWithSpaces(r.Delegators) }},
	{"grant", func(r *Record) string { return r.GrantID }},
	{"by", func(r *Record) string { return r.Principal }},
	{"trace", func(r *Record) string { return r.Trace }},
	{"correlation", func(r *Record) string { return r.Correlation }},
	{"run", func(r *Record) string { return cmp.Or(r.Run, formatHash(r.RunHash)) }},
	{"idempotency_key", func(r *Record) string { return r.IdempotencyKey }},
	{"upstream", func(r *Record) string { return r.Upstream }},
	{"contract_revision", func(r *Record) string { return r.ContractRevision }},
	{"server_revision", func(r *Record) string { return r.ServerRevision }},
	{"fingerprint", func(r *Record) string { return formatHash(r.Fingerprint) }},
	{"object", func(r *Record) string { return formatHash(r.Object) }},
	{"related", func(r *Record) string { return r.RelatedOpID }},
	{"approval", func(r *Record) string { return r.ApprovalID }},
	{"approvers", func(r *Record) string { return joinWithSpaces(r.Approvers) }},
	{"result_class", func(r *Record) string { return r.ResultClass }},
	{"summary", func(r *Record) string { return r.Summary }},
	{"cost", func(r *Record) string {
		var costs []string
		for _, c := range r.Usage.Cost {
			costs = append(costs, c.Budget+"="+c.Value)
		}
		return joinWithSpaces(costs)
	}},
	{"payloads", func(r *Record) string {
		var payloads []string
		for _, p := range r.Payloads {
			payloads = append(payloads, p.Name+": "+p.formatValue())
		}
		return joinWithSpaces(payloads)
	}},
}

var numberColumns = []csvColumn{
	{"latency_ms", func(r *Record) string { return formatNumber(r.LatencyMillis) }},
	{"tool_ms", func(r *Record) string { return formatNumber(r.Usage.ToolMillis) }},
	{"argument_bytes", func(r *Record) string { return formatNumber(r.Usage.ArgumentBytes) }},
	{"result_bytes", func(r *Record) string { return formatNumber(r.Usage.ResultBytes) }},
	{"attempts", func(r *Record) string { return formatNumber(r.Usage.AttemptCount) }},
}

// NewCSVPrinter returns a Printer that writes one CSV row per record, and a header row before the first page.
func NewCSVPrinter(w io.Writer) Printer {
	out := csv.NewWriter(w)
	var header []string
	for _, c := range slices.Concat(textColumns, numberColumns) {
		header = append(header, c.name)
	}
	rows := [][]string{header}
	return func(records []Record) error {
		for i := range records {
			row := make([]string, 0, len(header))
			for _, c := range textColumns {
				row = append(row, escapeCell(c.format(&records[i])))
			}
			for _, c := range numberColumns {
				row = append(row, c.format(&records[i]))
			}
			rows = append(rows, row)
		}
		err := out.WriteAll(rows)
		rows = nil
		return err
	}
}

// escapeCell prefixes an apostrophe to text that a spreadsheet would evaluate as a formula or round as a number. Some spreadsheets
// split cells at semicolons regardless of quoting, so each semicolon-separated part is escaped.
func escapeCell(s string) string {
	parts := strings.Split(canon.EscapeInvisible(s), ";")
	for i, part := range parts {
		trimmed := strings.TrimLeft(part, ` "`)
		if trimmed != "" && (strings.IndexAny(trimmed, "=+-@'＝＋－＠") == 0 || strings.Trim(trimmed, "0123456789.eE") == "" && !strings.ContainsAny(trimmed[:1], "eE")) {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}

// String formats the history as human-readable text.
func (h *OperationHistory) String() string {
	var b strings.Builder
	writeLine := func(format string, args ...any) {
		b.WriteString(canon.EscapeInvisible(fmt.Sprintf(format, args...)) + "\n")
	}
	writeSection := func(title string, records []Record) {
		if len(records) > 0 {
			writeLine("")
			writeLine("%s", title)
		}
		for _, r := range records {
			writeLine("  %s  %-10s  %s", r.Time, r.RecordID, r.Summary)
			writePayloads(&b, 6, r.Payloads)
		}
	}
	first, last := h.Records[0], h.Records[0]
	for _, r := range h.Records {
		if r.ID == first.ID && r.Decision != "replay" {
			last = r
		}
	}
	writeLine("%s", strings.TrimSpace(fmt.Sprintf("%s  %s  %s  %s", last.ID, last.Tool, last.State, last.Reason)))
	for _, field := range [][2]string{
		{"for", last.Subject + ", in tenant " + last.Tenant}, {"by", strings.Join(append(slices.Clone(last.Delegators), last.Actor), " > ")},
		{"workload", last.Workload}, {"server", strings.TrimSpace(last.Upstream + " " + last.ServerRevision)}, {"contract", last.ContractRevision},
		{"key", last.IdempotencyKey}, {"trace", last.Trace}, {"approved by", strings.Join(last.Approvers, ", ")},
		{"void votes", strings.Join(last.VoidApprovers, ", ")}, {"quotas", events.FormatQuotaCharges(last.Usage.Quotas)},
	} {
		if field[1] != "" {
			writeLine("  %-12s %s", field[0], field[1])
		}
	}
	writeSection("Authority", h.Authority)
	if h.Configuration != nil {
		writeSection("Rules", []Record{*h.Configuration})
		writeLine("      rule: %s", cmp.Or(string(h.Rule), last.Rule, "none matched; a built-in check or the default decided"))
	}
	writeSection("Prior approval", h.Approval)
	if len(h.ShownPayloads) > 0 {
		b.WriteString("\nWhat approvers were shown\n")
		writePayloads(&b, 2, h.ShownPayloads)
	}
	writeSection("What happened", h.Records)
	if h.OmittedCount > 0 {
		writeLine("  and %d more records, which `writ audit log --op %s` lists", h.OmittedCount, last.ID)
	}
	return b.String()
}

func (v *VerifyResult) String() string {
	s := fmt.Sprintf("verified: %d records in %d entries", v.RecordCount, v.EntryCount)
	if v.PartitionCount > 1 {
		s += fmt.Sprintf(" of %d partitions", v.PartitionCount)
	}
	if v.Tenant != "" {
		s += fmt.Sprintf("\nthe export has every record of tenant %s; %d records of other tenants are included only as hashes", canon.EscapeInvisible(v.Tenant), v.WithheldCount)
	}
	if v.ErasureCount > 0 {
		s += fmt.Sprintf("\nerasures on record: %d", v.ErasureCount)
	}
	if v.SavedCheckpointCount > 0 {
		s += fmt.Sprintf("\nconsistent with the saved checkpoints: %d", v.SavedCheckpointCount)
	}
	for _, restore := range v.Restores {
		s += "\n" + canon.EscapeInvisible(restore.String())
	}
	if v.LostCheckpointCount > 0 {
		s += fmt.Sprintf("\nsaved checkpoints that cover records lost in a restore: %d", v.LostCheckpointCount)
	}
	return s + "\n" + v.Passkeys.String() + v.Assurance.String()
}

func (e *EraseResult) String() string {
	subject := canon.EscapeInvisible(e.Subject + " in tenant " + e.Tenant)
	if e.DestroyedKeyCount == 0 {
		return "no payloads of " + subject + " were left to erase\n"
	}
	return fmt.Sprintf("erased the payloads of %s (keys destroyed: %d); the records remain\n", subject, e.DestroyedKeyCount)
}

func (d *Difference) String() string {
	r, label := &d.Record, ""
	if d.Unverified {
		label = "  (unverified: older decision rules)"
	}
	return canon.EscapeInvisible(fmt.Sprintf("%s  %s  %s  %s for %s", r.Time, r.RecordID, r.ID, r.Tool, r.Subject)) + label +
		"\n  was: " + canon.EscapeInvisible(d.Recorded) + "\n  now: " + canon.EscapeInvisible(d.Replayed) + "\n"
}

func (r *ReplaySummary) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d decisions: %d the same, %d different", r.RecordCount, r.SameCount, r.DifferentCount)
	if r.UnverifiedCount > 0 {
		fmt.Fprintf(&b, ", %d unverified because they were decided by older decision rules", r.UnverifiedCount)
	}
	if r.ErasedCount > 0 {
		fmt.Fprintf(&b, ", %d not replayed because their payloads were erased", r.ErasedCount)
	}
	if r.SealedCount > 0 {
		fmt.Fprintf(&b, ", %d not replayed because the export does not disclose the payloads or keys that they need", r.SealedCount)
	}
	b.WriteString("\n")
	for _, state := range slices.Sorted(maps.Keys(r.CountsByState)) {
		fmt.Fprintf(&b, "  %-17s  %d\n", canon.EscapeInvisible(string(state)), r.CountsByState[state])
	}
	for _, op := range r.OpenOps {
		b.WriteString(canon.EscapeInvisible(fmt.Sprintf("open: %s  %s  %s for %s", op.ID, op.State, op.Tool, op.Subject)) + "\n")
	}
	return b.String()
}
