package audit

import (
	"encoding/json/jsontext"
	"errors"
	"slices"

	"writ/events"
	"writ/events/auditapi"
)

// describeRecord converts r to audit records: one per event without an operation ID, and one per affected operation.
func (v *partitionView) describeRecord(r *storedRecord) ([]auditapi.Record, error) {
	changes, err := v.listOpChanges(r)
	if err != nil {
		return nil, err
	}
	var records []auditapi.Record
	for run := range groupByOp(r.Events) {
		if run[0].OpID == "" {
			described := describeNonOpEvent(r.Record, &run[0])
			records = append(records, completeRecord(described, r, run))
		}
	}
	for _, c := range changes {
		described := c.op.Record
		if c.events[0].Kind == events.CallAttached {
			setCaller(&described, &r.Command)
			described.Decision = "replay"
		}
		if err := v.addContext(&described, c.op, r.position); err != nil {
			return nil, err
		}
		records = append(records, completeRecord(described, r, c.events))
	}
	return records, nil
}

// addContext sets the fields of described that come from other records: the server revision, and the approvers of a standing
// approval or plan approval.
func (v *partitionView) addContext(described *auditapi.Record, op *opState, position int64) error {
	if op.Upstream != "" {
		change, err := v.findCatalogChange(op.Upstream, max(op.decisionPosition, op.callRecord.position))
		if err != nil {
			return err
		}
		described.ServerRevision = change.ServerRevision
	}
	if op.ApprovalID == "" || op.ApprovalID == op.ID {
		return nil
	}
	approval, err := v.findApproval(op.ApprovalID, position)
	described.Approvers = approval.approvers
	return err
}

// grantedApproval holds the approvers and records of a standing approval or a plan approval.
type grantedApproval struct {
	approvers []string
	records   []*storedRecord
}

func (v *partitionView) findApproval(id string, beforePosition int64) (grantedApproval, error) {
	approval, isFound := v.approvalsByID[id]
	if isFound {
		return approval, nil
	}
	for r, err := range v.findRecords([]condition{{fieldID, hashTerm(id), true}}, 0, beforePosition, true) {
		if err != nil {
			return approval, err
		}
		for _, e := range r.Events {
			switch {
			case e.Kind == events.StandingApprovalIssued && e.StandingApproval.ID == id:
				approval, isFound = grantedApproval{[]string{e.StandingApproval.Approver.Subject}, []*storedRecord{r}}, true
			case e.Kind == events.OpApproved && e.OpID == id:
				approval.records = slices.Insert(approval.records, 0, r)
			case e.Kind == events.CallAccepted && e.OpID == id:
				plan, err := v.loadOperation(id, beforePosition)
				if err != nil {
					return approval, err
				}
				approval.approvers, isFound = plan.Approvers, true
				if plan.ApprovalID != "" && plan.ApprovalID != id { // The plan started under a standing approval.
					standing, err := v.findApproval(plan.ApprovalID, beforePosition)
					if approval.approvers = standing.approvers; err != nil {
						return approval, err
					}
				}
			}
		}
		if isFound {
			break
		}
	}
	v.approvalsByID[id] = approval
	return approval, nil
}

func completeRecord(described auditapi.Record, r *storedRecord, ownEvents []events.Event) auditapi.Record {
	described.RecordID, described.Time, described.Tenant, described.Principal = r.recordID, r.Time, r.Tenant, getSender(r.Record)
	if principal := r.Command.Principal; principal != nil && described.Principal != "" {
		described.Issuer = principal.Issuer
	}
	for i := range ownEvents {
		described.Events = append(described.Events, ownEvents[i].Kind)
	}
	described.Summary = summarize(&described, r.Record, ownEvents)
	setChannel(&described, &r.Command)
	return described
}

// describeNonOpEvent returns the audit record fields for an event that has no operation ID.
func describeNonOpEvent(r *events.Record, e *events.Event) (described auditapi.Record) {
	setCaller(&described, &r.Command)
	if action := r.Command.Action; action != nil && action.Verb != events.Pin {
		described.RelatedOpID = action.Target
	}
	switch described.Upstream = e.Upstream; e.Kind {
	case events.ActionRefused:
		described.Decision, described.Reason, described.Detail = "deny", e.Reason, e.Detail
	case events.GrantIssued:
		described = auditapi.Record{IssuedGrant: e.Grant, Subject: e.Grant.Subject, Workload: e.Grant.Workload, Actor: e.Grant.Actor, GrantID: e.Grant.ID, Issuer: e.Grant.Issuer}
	case events.GrantRevoked:
		described.RevokedID = e.GrantID()
	case events.SubjectRevoked:
		described.Subject = r.Command.Action.Subject
	case events.StandingApprovalIssued:
		described.StandingApproval, described.Subject, described.ApprovalID = e.StandingApproval, e.StandingApproval.Subject, e.StandingApproval.ID
		described.Approvers = []string{e.StandingApproval.Approver.Subject}
	case events.PasskeyEnrolled, events.PasskeyConfirmed, events.PasskeyRemoved:
		described.Subject, described.RelatedOpID = e.Passkey.Subject, ""
	case events.ToolsListed:
		described.ServerRevision = findToolListing(r, e.Upstream).Server
	case events.AdminActRecorded, events.RefusalsCounted, events.LegalHoldPlaced, events.LegalHoldReleased:
		describeAdminCommand(&described, r.Command.System)
	case events.KeysErased:
		described.Erasure = r.Command.System.Erasure
		described.Subject = described.Erasure.Subject
	}
	return described
}

func findToolListing(r *events.Record, upstream string) events.ToolListing {
	for _, listing := range r.Command.System.ToolListings {
		if listing.Upstream == upstream {
			return listing
		}
	}
	return events.ToolListing{}
}

// errSealed means that an export does not disclose a payload.
var errSealed = errors.New("the export does not disclose the payload")

func openPayloads(vault events.Vault, r *events.Record, onlyName string) ([]auditapi.Payload, error) {
	var payloads []auditapi.Payload
	for _, part := range r.ListPayloads() {
		if part.Name == events.OriginalPayloadName || onlyName != "" && part.Name != onlyName {
			continue
		}
		payload := auditapi.Payload{Name: part.Name}
		plaintext, err := vault.Open(part.Sealed)
		switch {
		case errors.Is(err, events.ErrErased):
			payload.MissingReason = "erased"
		case errors.Is(err, errSealed):
			payload.MissingReason = "sealed"
		case err != nil:
			return nil, err
		case !part.IsText() && jsontext.Value(plaintext).IsValid():
			payload.Value = plaintext
		default:
			payload.Value, _ = jsontext.AppendQuote(nil, plaintext) // invalid UTF-8 is replaced
		}
		payloads = append(payloads, payload)
	}
	return payloads, nil
}

// openRunNames sets the Run of each record whose SealedRun can be opened.
func openRunNames(vault events.Vault, records []auditapi.Record) {
	for i := range records {
		if sealed := records[i].SealedRun; !sealed.IsZero() {
			name, _ := vault.Open(sealed) // RunHash identifies a run whose name is erased or undisclosed.
			records[i].Run = string(name)
		}
	}
}

// describeMatching returns the audit records for r that satisfy match. If disclose is true, it attaches r's payloads to the audit
// record that owns them, provided that it matches. A non-empty payloadName selects the payloads with that name.
func (l *logSnapshot) describeMatching(v *partitionView, r *storedRecord, match func(*auditapi.Record) bool, disclose bool, payloadName string) ([]auditapi.Record, error) {
	described, err := v.describeRecord(r)
	if err != nil {
		return nil, err
	}
	openRunNames(l.vault, described)
	if disclose {
		if owner := findPayloadOwner(r.Record, described); owner >= 0 && match(&described[owner]) {
			described[owner].Payloads, err = openPayloads(l.vault, r.Record, payloadName)
		}
	}
	return slices.DeleteFunc(described, func(record auditapi.Record) bool { return !match(&record) }), err
}

// findPayloadOwner returns the index of the audit record in described that owns r's payloads, or -1. One log record may also issue
// a grant, or replace or compensate another operation, and the payloads do not belong to those.
func findPayloadOwner(r *events.Record, described []auditapi.Record) int {
	var operationID string
	switch command := &r.Command; {
	case command.Report != nil:
		operationID = command.Report.OpID
	case command.Action != nil:
		operationID = command.Action.Target
	case command.Call != nil:
		if i := slices.IndexFunc(r.Events, func(e events.Event) bool { return e.Kind == events.CallAccepted || e.Kind == events.CallAttached }); i >= 0 {
			operationID = r.Events[i].OpID
		}
	}
	// Without such an operation, the payloads belong to the last event that has no operation ID: a refusal, a grant or a standing
	// approval.
	for _, id := range []string{operationID, ""} {
		for i := range slices.Backward(described) {
			if described[i].ID == id {
				return i
			}
		}
	}
	return -1
}
