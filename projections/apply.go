package projections

import (
	"fmt"
	"slices"

	"writ/events"
	"writ/events/logentry"
)

// recordApplier applies the record at ref to the state.
type recordApplier struct {
	*State
	ref events.Ref
	*events.Record
}

// Apply applies the record r at ref. It returns the operations that changed, in a slice that is valid until the next call. The
// caller must not modify r afterwards.
func (s *State) Apply(ref events.Ref, r *events.Record) []*events.Op {
	a := recordApplier{s, ref, r}
	s.changedOps = s.changedOps[:0]
	s.meta.Clock = r.Time
	s.deleteExpiredCharges(r.Time, expiryBatchSize)
	if r.Command.Action != nil {
		s.actionsByCommandID.put(r.Command.ID, new(ref))
	}
	a.markAssertionUsed()
	for i := range r.Events {
		if e := &r.Events[i]; e.OpID != "" {
			a.applyOpEvent(e)
		} else {
			a.applyPartitionEvent(e)
		}
	}
	return s.changedOps
}

// ApplyRecords applies the records of the entry with sequence seq. It encodes ended operations immediately, which suits a replay,
// where no caller reads them.
func (s *State) ApplyRecords(seq uint64, records []*events.Record) error {
	for i, record := range records {
		for _, op := range s.Apply(events.NewRef(seq, i), record) {
			if !op.IsLive() {
				s.updateLiveTable(op)
				s.ops.putEncoded(op.ID, op)
			}
		}
	}
	return s.err
}

// ApplyEntry decodes and applies every record of entry.
func (s *State) ApplyEntry(entry *logentry.Entry) error {
	records, err := entry.DecodeRecords()
	if err != nil {
		return err
	}
	return s.ApplyRecords(entry.Head.Seq, records)
}

func (a recordApplier) failOnUnknownEvent(e *events.Event) {
	a.setError(fmt.Errorf("record %s has a %q event that this build cannot apply: a newer writ may have written the record", a.ref, e.Kind))
}

func (a recordApplier) applyOpEvent(e *events.Event) {
	if e.Kind == events.CallAccepted {
		a.createOp(e)
		return
	}
	op := a.FindOp(e.OpID)
	switch {
	case op == nil:
		a.failOnUnknownEvent(e)
	case e.Kind == events.OriginalRead: // recorded for the audit only
	case e.Kind == events.CallAttached, e.Kind == events.OutcomeFetched, e.Kind == events.OutcomeDelivered:
		a.applyDelivery(op, e)
	case e.Kind == events.SubjectTainted:
		a.recordTaint(op)
	default:
		before := extractIndexedFields(op)
		a.applyTransition(op, e)
		a.recordMessage(op, e)
		a.recordNote(op)
		a.markChanged(op, before)
	}
}

func (a recordApplier) markChanged(op *events.Op, before indexedFields) {
	op.LastRef, op.Updated = a.ref, a.Time
	a.updateIndexes(op, before)
	a.updateRunIndex(op, before.mayTakeEffect)
	a.ops.put(op.ID, op)
	if !slices.Contains(a.changedOps, op) {
		a.changedOps = append(a.changedOps, op)
	}
}

// updateOp applies update to the operation id, which is not the event's own operation, and marks it as changed.
func (a recordApplier) updateOp(id string, update func(*events.Op)) {
	if op := a.FindOp(id); op != nil {
		before := extractIndexedFields(op)
		update(op)
		a.markChanged(op, before)
	}
}

// linkOp calls setLink to make the earlier operation id refer to a new one. It leaves LastRef and Updated unchanged.
func (a recordApplier) linkOp(id string, setLink func(*events.OpDetails)) {
	if op := a.FindOp(id); op != nil {
		setLink(ensureDetails(op))
		a.ops.put(id, op)
	}
}

// ensureDetails returns op.Details for modification, allocating it if necessary.
func ensureDetails(op *events.Op) *events.OpDetails {
	if op.Details == nil {
		op.Details = new(events.OpDetails)
	}
	return op.Details
}

func (a recordApplier) createOp(e *events.Event) {
	call, caller := a.Command.Call, a.Command.ResolveCaller()
	op := &events.Op{
		ID: e.OpID, Tenant: caller.Tenant, Subject: caller.Subject, Actor: caller.Actor, GrantID: caller.GrantID,
		Tool: call.Tool, Upstream: e.Upstream, Revision: e.Revision, IsEffect: e.IsEffect,
		Fingerprint: call.Fingerprint, Target: e.Target, State: events.Pending, Created: a.Time, CallRef: a.ref,
	}
	if e.BindsKey() {
		op.KeyHash = call.KeyHash
		a.opIDsByKey.putEncoded(formatHashKey(op.KeyHash), &op.ID)
	}
	if call.Run != nil {
		ensureDetails(op).Run = BuildRunDetails(call.Run, e)
	}
	options := call.GetOptions()
	if options.PlanID != "" {
		ensureDetails(op).PlanID = options.PlanID
	}
	if e.Approval != nil {
		ensureDetails(op).Approval, ensureDetails(op).ApprovalRequestedAt = cloneApproval(e.Approval), a.Time
	}
	if e.RelatedOpID() != "" {
		ensureDetails(op).PredecessorID, ensureDetails(op).RepeatsCommitted = e.RelatedOpID(), e.RepeatsCommitted
		if op.Details.Compensates = options.CompensatesOpID == e.RelatedOpID(); op.Details.Compensates {
			a.linkOp(e.RelatedOpID(), func(details *events.OpDetails) { details.CompensationID = op.ID })
		} else if options.RepeatsOpID == e.RelatedOpID() {
			a.linkOp(e.RelatedOpID(), func(details *events.OpDetails) { details.SuccessorID = op.ID })
		} else if op.Details.ClosesHandle = options.ClosesOpID == e.RelatedOpID(); op.Details.ClosesHandle {
			a.linkOp(e.RelatedOpID(), func(details *events.OpDetails) { details.CloserOpID = op.ID })
		} else if op.Details.IsEdit = options.EditsOpID == e.RelatedOpID(); op.Details.IsEdit {
			a.appendMessage(op)
		}
	}
	a.meta.MaxOpID = max(a.meta.MaxOpID, op.ID)
	a.markChanged(op, indexedFields{})
}

func cloneApproval(original *events.Approval) *events.Approval {
	clone := *original
	clone.Votes = slices.Clone(original.Votes)
	return &clone
}

func (a recordApplier) removeSenderVote(approval *events.Approval) {
	approval.Votes = removeFunc(approval.Votes, func(v events.Vote) bool { return v.Subject == a.Command.Principal.Subject })
}

// applyDelivery applies an event in which op was returned to a caller. It leaves op.LastRef and op.Updated unchanged.
func (a recordApplier) applyDelivery(op *events.Op, e *events.Event) {
	if e.Kind == events.CallAttached && e.BindsKey() {
		a.opIDsByKey.putEncoded(formatHashKey(a.Command.Call.KeyHash), &op.ID)
	} else if e.Kind == events.CallAttached && a.Command.Call.KeyHash.IsZero() {
		a.attachmentsByCommandID.putEncoded(a.Command.ID, new(a.ref))
		a.meta.MaxOpID = max(a.meta.MaxOpID, a.Command.ID)
	}
	if e.Kind == events.CallAttached {
		a.markAnswered(op)
	}
	isDelivered := e.Kind == events.OutcomeDelivered || !op.GetDetails().ConfirmsDelivery && e.Reason != events.ResultWithheld
	if isDelivered && op.GetDetails().Undelivered && !op.State.IsRunning() && op.State != events.OutcomeUnknown {
		op.Details.Undelivered = false
		a.ops.put(op.ID, op)
		a.removeIndexEntry(a.undeliveredByFingerprint, op.Fingerprint, op)
		if key := formatDisplacedKey(op.Fingerprint, op.Actor); derefOrZero(a.undeliveredByFingerprint.get(key)) == op.ID {
			a.undeliveredByFingerprint.putEncoded(key, nil)
		}
	}
}

// removeIndexEntry deletes hash from index if it maps to op.
func (a recordApplier) removeIndexEntry(index *table[string], hash events.Hash, op *events.Op) {
	if !hash.IsZero() && derefOrZero(index.get(formatHashKey(hash))) == op.ID {
		index.putEncoded(formatHashKey(hash), nil)
	}
}

func (a recordApplier) applyTransition(op *events.Op, e *events.Event) {
	switch e.Kind {
	case events.OpQueued:
		details := ensureDetails(op)
		details.Queue, details.LookupRef, op.DueAt = e.Queue, 0, e.DueAt
		op.State, op.Reason, op.Detail = events.Pending, e.Reason, e.Detail
		a.setClaim(op, e.Claim)
	case events.OpDeferred:
		a.deferOp(op, e)
	case events.WorkAssigned:
		a.assignWork(op, e)
	case events.FactsFound:
		details := ensureDetails(op)
		details.FactsRef, details.LookupRef, op.Work = a.ref, e.WorkID, nil
	case events.ApprovalRequested:
		a.requestApproval(op, e)
	case events.OpApproved:
		approval := op.Details.Approval
		a.removeSenderVote(approval)
		approval.Votes = append(approval.Votes, a.Command.BuildVote(a.Time))
		if e.IsQuorumMet() {
			op.State, op.Reason, op.Detail = events.Pending, "", ""
		}
	case events.VoteVoided:
		for i, vote := range op.Details.Approval.Votes {
			if vote.Subject == e.VoterSubject() {
				op.Details.Approval.Votes[i].VoidReason = e.Detail
			}
		}
	case events.ApprovalWithdrawn:
		a.removeSenderVote(op.Details.Approval)
		op.State, op.Reason, op.Detail, op.Work = events.AwaitingApproval, events.ApprovalRequired, "", nil
		op.Details.Queue, op.Details.LookupRef, op.DueAt = "", 0, op.Details.Approval.Expires
		if e.IsQuorumMet() {
			op.State, op.Reason = events.Pending, ""
		}
	case events.OpStarted:
		a.startOp(op, e)
	case events.WorkEnded:
		a.endWork(op, e.WorkID, e.IsWorkerStopped(), e.Reason != "")
		op.DueAt = e.DueAt
	case events.WorkExtended:
		op.DueAt = e.DueAt
	case events.OpSettled:
		a.settleOp(op, e)
	case events.OpMarkedInDoubt:
		ensureDetails(op).InDoubt = true
		a.setHoldsClaim(op, true)
	case events.AlarmRaised, events.AlarmCleared:
		ensureDetails(op).HasAlarm = e.Kind == events.AlarmRaised
	case events.OpCancelled:
		ensureDetails(op).Cancelled = true
	case events.InputRequested:
		details := ensureDetails(op)
		details.InputRef, details.InputRound = a.ref, a.Command.Report.InputRound
	case events.InputProvided:
		op.Details.InputRef = 0
	case events.HandleChanged:
		a.changeHandle(op, e)
	case events.LeaseReleased:
		a.objects.getForUpdate(formatHashKey(op.Details.Object)).LeaseExpires = 0
	default:
		a.failOnUnknownEvent(e)
	}
}

// removeFunc is like slices.DeleteFunc, but returns nil for an empty result, to equal the value decoded from the store.
func removeFunc[T any](list []T, shouldRemove func(T) bool) []T {
	if list = slices.DeleteFunc(list, shouldRemove); len(list) == 0 {
		return nil
	}
	return list
}
