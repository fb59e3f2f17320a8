package auditapi

import (
	"cmp"
	"encoding/csv"
	"io"
	"slices"
	"strings"
	"time"

	"writ/events"
)

// UsesPriorApproval reports whether r starts a call under a standing approval or a plan's approval.
func (r *Record) UsesPriorApproval() bool {
	return r.ApprovalID != "" && r.ApprovalID != r.ID && r.Usage.AttemptCount == 1 && slices.Contains(r.Events, events.OpStarted)
}

// ConcernsApproval reports whether r gives or ends a person's approval, or uses a prior one.
func (r *Record) ConcernsApproval() bool { return len(r.listApprovals()) > 0 }

// ApprovalKind is the type of an Approval.
type ApprovalKind string

// The kinds of Approval.
const (
	ApprovalVote            ApprovalKind = "approved"
	ApprovalEdit            ApprovalKind = "edited"
	ApprovalWithdrawn       ApprovalKind = "withdrawn"
	ApprovalVoid            ApprovalKind = "void"
	ApprovalStandingIssued  ApprovalKind = "standing_issued"
	ApprovalStandingUsed    ApprovalKind = "standing_used"
	ApprovalStandingRevoked ApprovalKind = "standing_revoked"
	ApprovalPlanStep        ApprovalKind = "plan_step"
)

// Approval is one row of an ApprovalReport.
type Approval struct {
	Person string       `json:"person"`
	Tenant string       `json:"tenant"`
	Time   events.Time  `json:"time"`
	Kind   ApprovalKind `json:"kind"`
	// OpID is empty in a row that issues or revokes a standing approval.
	OpID string `json:"operation,omitempty"`
	// ApprovalID identifies the standing approval or the plan, or else equals OpID.
	ApprovalID string `json:"approval"`
	// Tool is the operation's tool, or the space-separated tools of a standing approval.
	Tool    string `json:"tool,omitempty"`
	Subject string `json:"subject,omitempty"`
	// Issuer and Channel are set in the rows of the person's own actions.
	Issuer   string         `json:"issuer,omitempty"`
	Channel  events.Channel `json:"channel,omitempty"`
	RecordID RecordID       `json:"record"`
}

func (r *Record) listApprovals() (approvals []Approval) {
	addRows := func(kind ApprovalKind, people ...string) {
		for _, person := range people {
			row := Approval{Person: person, Tenant: r.Tenant, Time: r.Time, Kind: kind, OpID: r.ID, ApprovalID: cmp.Or(r.ApprovalID, r.ID), Tool: r.Tool, Subject: r.Subject, RecordID: r.RecordID}
			if person == r.Principal {
				row.Issuer, row.Channel = r.Issuer, r.Channel
			}
			switch kind {
			case ApprovalStandingIssued:
				row.Tool = joinWithSpaces(r.StandingApproval.Tools)
			case ApprovalStandingRevoked:
				row.ApprovalID, row.Subject = r.RelatedOpID, ""
			}
			approvals = append(approvals, row)
		}
	}
	for _, kind := range r.Events {
		switch {
		case kind == events.OpApproved:
			addRows(ApprovalVote, r.Principal)
		case kind == events.CallAccepted && r.Principal != "" && slices.Contains(r.Approvers, r.Principal):
			addRows(ApprovalEdit, r.Principal)
		case kind == events.ApprovalWithdrawn:
			addRows(ApprovalWithdrawn, r.Principal)
		case kind == events.VoteVoided:
			addRows(ApprovalVoid, r.VoidApprovers...)
		case kind == events.StandingApprovalIssued:
			addRows(ApprovalStandingIssued, r.Approvers...)
		case kind == events.StandingApprovalRevoked:
			addRows(ApprovalStandingRevoked, r.Principal)
		case kind == events.OpStarted && r.UsesPriorApproval() && r.ApprovalID == r.PlanID:
			addRows(ApprovalPlanStep, r.Approvers...)
		case kind == events.OpStarted && r.UsesPriorApproval():
			addRows(ApprovalStandingUsed, r.Approvers...)
		}
	}
	return approvals
}

// ApprovalReport collects approvals by person. The zero value is an empty report.
type ApprovalReport struct {
	rows []Approval
	// reportedRows deduplicates the kinds of row that several records of one operation may produce.
	reportedRows map[Approval]bool
}

// AddRecords adds the approvals in records, which must be in the log's order.
func (a *ApprovalReport) AddRecords(records []Record) {
	if a.reportedRows == nil {
		a.reportedRows = map[Approval]bool{}
	}
	for i := range records {
		for _, row := range records[i].listApprovals() {
			if row.Kind == ApprovalVoid || row.Kind == ApprovalStandingUsed || row.Kind == ApprovalPlanStep {
				key := Approval{Person: row.Person, Kind: row.Kind, OpID: row.OpID}
				if a.reportedRows[key] {
					continue
				}
				a.reportedRows[key] = true
			}
			a.rows = append(a.rows, row)
		}
	}
}

// ListRows returns the rows of person, or of everyone if person is empty, ordered by person, tenant and time.
func (a *ApprovalReport) ListRows(person string) []Approval {
	rows := slices.DeleteFunc(slices.Clone(a.rows), func(row Approval) bool {
		return person != "" && row.Person != person && row.Person != strings.TrimSpace(person)
	})
	slices.SortStableFunc(rows, func(x, y Approval) int {
		return cmp.Or(cmp.Compare(x.Person, y.Person), cmp.Compare(x.Tenant, y.Tenant))
	})
	return rows
}

// WriteApprovalsCSV writes a header and rows as CSV, escaped like the output of NewCSVPrinter.
func WriteApprovalsCSV(w io.Writer, rows []Approval) error {
	table := [][]string{{"person", "tenant", "time", "kind", "operation", "approval", "tool", "subject", "issuer", "channel", "record"}}
	for _, r := range rows {
		cells := []string{
			r.Person, r.Tenant, r.Time.Time().Format(time.RFC3339Nano), string(r.Kind), r.OpID, r.ApprovalID, r.Tool, r.Subject, r.Issuer, string(r.Channel), r.RecordID.String(),
		}
		for i := range cells {
			cells[i] = escapeCell(cells[i])
		}
		table = append(table, cells)
	}
	return csv.NewWriter(w).WriteAll(table)
}
