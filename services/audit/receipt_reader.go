package audit

import (
	"fmt"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/decide"
)

// receiptReader derives an operation's account from the proved records of a receipt.
type receiptReader struct {
	*Verifier
	body    *receiptBody
	head    treeHead
	records []*storedRecord
	vault   *disclosedVault
	op      *opState
	// request is the last approval request, and votesBySubject holds the last vote of each voter.
	request        approvalRequest
	votesBySubject map[string]events.Vote
	// start is nil if the operation never started.
	start  *callStart
	result auditapi.ReceiptResult
}

func (r *receiptReader) buildResult() (*auditapi.ReceiptResult, error) {
	for _, read := range []func() error{r.readOperation, r.readGrants, r.readConsumedApproval, r.readRule, r.checkPasskeys, r.checkVotes} {
		if err := read(); err != nil {
			return nil, err
		}
	}
	r.result.Operation = r.op.Record
	r.addUnprovedClaims()
	return &r.result, nil
}

func (r *receiptReader) addUnprovedClaim(format string, args ...any) {
	r.result.AddUnprovedClaim(fmt.Sprintf(format, args...))
}

func (r *receiptReader) readOperation() error {
	op := &opState{ID: r.body.OpID}
	r.votesBySubject = map[string]events.Vote{}
	factsByRef := map[events.Ref]*auditapi.Payload{}
	for _, record := range r.records {
		if op.ID == "" || !isAboutOp(record.Record, op.ID) {
			continue
		}
		opEvents := filterEventsByOp(record.Record, op.ID)
		if isCall := opEvents[0].Kind == events.CallAccepted; isCall != (op.callRecord == nil) {
			return fmt.Errorf("record %s starts with the event %.80q, expected the event %q in the operation's first record and in no other", record.recordID, opEvents[0].Kind, events.CallAccepted)
		}
		op.applyRecord(record, opEvents)
		described := completeRecord(op.Record, record, opEvents)
		var err error
		if described.Payloads, err = openPayloads(r.vault, record.Record, ""); err != nil {
			return fmt.Errorf("decrypt the payloads of record %s: %w", record.recordID, err)
		}
		r.result.Records = append(r.result.Records, described)
		factsByRef[record.recordID.Ref] = findPayload(described.Payloads, "facts")
		for _, e := range opEvents {
			switch {
			case e.Kind == events.CallAccepted:
				r.result.Arguments = findPayload(described.Payloads, events.ArgumentsPayloadName)
				if e.Approval != nil && len(e.Approval.Votes) > 0 { // An edit carries the vote of its sender.
					r.votesBySubject[record.Command.Principal.Subject] = record.Command.BuildVote(record.Time)
				}
			case e.Kind == events.ApprovalRequested:
				r.request = approvalRequest{e.Approval.Quorums, record.position}
			case e.Kind == events.OpStarted && (r.start == nil || r.start.isDeferred):
				if e.Approval != nil && len(r.request.quorums) == 0 { // The call started without a request.
					r.request = approvalRequest{e.Approval.Quorums, record.position}
				}
				r.start = &callStart{Event: e, time: record.Time, request: r.request, votes: selectVotes(r.votesBySubject, op.Approvers)}
			case e.Kind == events.OpDeferred && r.start != nil:
				r.start.isDeferred = true
			case e.Kind == events.OpApproved:
				r.votesBySubject[record.Command.Principal.Subject] = record.Command.BuildVote(record.Time)
			case e.Kind == events.OpSettled && e.HasResult():
				r.result.Result = findPayload(described.Payloads, "recovered", "result")
			}
		}
	}
	if op.callRecord == nil {
		return fmt.Errorf("it has no record that accepts operation %.80q", op.ID)
	}
	if i := slices.IndexFunc(op.Approvers, func(subject string) bool { _, hasVote := r.votesBySubject[subject]; return !hasVote }); i >= 0 {
		return fmt.Errorf("the approval request counts a vote of %.80q, but no record has that vote", op.Approvers[i])
	}
	op.Tenant, op.Time, op.RecordID = op.callRecord.Tenant, op.callRecord.Time, op.callRecord.recordID
	r.op, r.result.ShownFacts, r.result.RequiredApprovers = op, factsByRef[op.shownFactsRef], decide.DescribeQuorums(r.request.quorums)
	return nil
}

// findPayload returns the payload with the first of names that payloads has, or nil.
func findPayload(payloads []auditapi.Payload, names ...string) *auditapi.Payload {
	for _, name := range names {
		if i := slices.IndexFunc(payloads, func(p auditapi.Payload) bool { return p.Name == name }); i >= 0 {
			return &payloads[i]
		}
	}
	return nil
}

func describeEvent(record *storedRecord, e events.Event) auditapi.Record {
	return completeRecord(describeNonOpEvent(record.Record, &e), record, []events.Event{e})
}

// readGrants follows the delegations from the caller's grant to its root. A parent is always recorded before its child.
func (r *receiptReader) readGrants() error {
	holder := r.op.callRecord.Command.ResolveCaller()
	isInChain := map[string]bool{holder.GrantID: true}
	for _, record := range slices.Backward(r.records) {
		for _, e := range record.Events {
			if e.Kind == events.GrantIssued && e.OpID == "" && holder.Delegated && e.Grant.ID == holder.GrantID {
				holder = record.Command.Principal
				isInChain[holder.GrantID] = true
				r.result.Grants = append(r.result.Grants, describeEvent(record, e))
			}
		}
	}
	if holder.Delegated {
		return fmt.Errorf("it has no record that issues the delegated grant %.80q", holder.GrantID)
	}
	slices.Reverse(r.result.Grants)
	for _, record := range r.records {
		for _, e := range record.Events {
			if e.Kind == events.GrantRevoked && e.OpID == "" && isInChain[e.GrantID()] {
				r.result.Grants = append(r.result.Grants, describeEvent(record, e))
			}
		}
	}
	r.result.RootGrant = *holder
	return nil
}

// readConsumedApproval describes the standing approval or the plan's approval under which the operation started.
func (r *receiptReader) readConsumedApproval() error {
	id := r.op.ApprovalID
	if id == "" || id == r.op.ID || r.start == nil {
		return nil
	}
	approval, votesBySubject := &opState{ID: id}, map[string]events.Vote{}
	var standing *events.StandingApproval
	for _, record := range r.records {
		for _, e := range record.Events {
			switch {
			case e.Kind == events.StandingApprovalIssued && e.OpID == "" && e.StandingApproval.ID == id:
				described := describeEvent(record, e)
				r.result.Approval, approval.Approvers = append(r.result.Approval, described), described.Approvers
				standing, votesBySubject[e.StandingApproval.Approver.Subject] = e.StandingApproval, e.StandingApproval.Approver
			case isVoteEvent(e) && e.OpID == id && id == r.op.PlanID:
				if approval.applyEvent(record, &e); e.Kind == events.OpApproved {
					votesBySubject[record.Command.Principal.Subject] = record.Command.BuildVote(record.Time)
				}
				described := completeRecord(auditapi.Record{ID: id, ApprovalID: id}, record, []events.Event{e})
				described.Summary = "plan " + id + ": " + described.Summary
				r.result.Approval = append(r.result.Approval, described)
			}
		}
	}
	r.op.Approvers, r.op.VoidApprovers = approval.Approvers, approval.VoidApprovers
	r.start.votes = selectVotes(votesBySubject, approval.Approvers)
	if standing != nil {
		r.checkStandingScope(standing)
	}
	switch {
	case id == r.op.PlanID:
		r.addUnprovedClaim("that this call is a step of the plan that its approvers were shown: compare it with the receipt of operation %s", id)
	case standing == nil:
		return fmt.Errorf("it has no record of the approval %.80q, under which the operation started", id)
	}
	return nil
}

func (r *receiptReader) readRule() error {
	name, position := findDecidingRule(r.op.ID, r.records)
	proof := r.body.Rule
	if r.op.Rule = name; proof == nil {
		if name != "" {
			r.addUnprovedClaim("the text of the rule: the receipt has only its name")
		}
		return nil
	}
	id, root, err := proof.Configuration.checkLeaf(r.head)
	if err != nil {
		return fmt.Errorf("the rule's configuration: %w", err)
	}
	rule, err := parseRuleLeaf(proof.Index, proof.Leaf)
	switch {
	case err != nil:
		return fmt.Errorf("the rule: %w", err)
	case tlog.CheckRecord(proof.Path, proof.TreeSize, root, proof.Index, tlog.RecordHash(proof.Leaf)) != nil:
		return fmt.Errorf("the path from the rule does not produce the digest of record %s", id)
	case rule.name != name:
		return fmt.Errorf("it proves the rule %.80q, expected %.80q, which decided the call", rule.name, name)
	case proof.Configuration.Index >= position:
		return fmt.Errorf("the rule's configuration is leaf %d, expected a leaf before the decision at %d", proof.Configuration.Index, position)
	}
	r.result.Rule = &auditapi.ProvedRule{RecordID: id, Time: rule.time, Definition: rule.definition}
	return nil
}

func (r *receiptReader) addUnprovedClaims() {
	if r.body.State != r.op.State {
		r.addUnprovedClaim("that the operation is now %s, as the operator states: the record of that change, such as an edit or a compensation, belongs to another operation", r.body.State)
	}
	if slices.ContainsFunc(r.result.Records, func(record auditapi.Record) bool {
		return slices.ContainsFunc(record.Payloads, func(p auditapi.Payload) bool { return p.MissingReason != "" })
	}) {
		r.addUnprovedClaim("the content of the sealed payloads: they were erased, withheld, or sealed in format 1")
	}
	if len(r.result.Cosignatures) == 0 {
		r.addUnprovedClaim("that others see the same log: no witness was checked (--witnesses), so the operator could have signed another history")
	}
	if r.head.restoredAt != 0 {
		r.addUnprovedClaim("what the restore from a backup at %s dropped or changed: witnesses start again at a restore", r.head.restoredAt)
	}
	r.addUnprovedClaim("that no record is omitted, such as a withdrawn vote or a newer configuration: only an export shows that")
}
