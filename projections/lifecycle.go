package projections

import (
	"cmp"
	"slices"

	"writ/events"
)

// maxRecentEffects is the maximum number of a subject's effects that an already_done response lists.
const maxRecentEffects = 8

func (a recordApplier) assignWork(op *events.Op, e *events.Event) {
	if e.Work.Job == events.JobLookup {
		op.State, op.Reason, op.Detail = events.Pending, "", ""
		if op.Details != nil {
			op.Details.Queue = e.Queue
		}
	}
	work := *e.Work
	work.ID = a.ref
	op.Work, op.DueAt = &work, e.DueAt
}

func (a recordApplier) requestApproval(op *events.Op, e *events.Event) {
	op.State, op.Reason, op.Detail, op.Rule = events.AwaitingApproval, events.ApprovalRequired, "", e.Rule
	details := ensureDetails(op)
	details.Approval, details.ApprovalRequestedAt = cloneApproval(e.Approval), a.Time
	if details.Approval.FactsRef == 0 {
		details.Approval.FactsRef = details.FactsRef
	}
	details.ConfirmsDelivery = e.ConfirmsDelivery
	details.Undelivered, details.Queue, details.LookupRef, op.DueAt = true, "", 0, e.Approval.Expires
	a.attachUntrustedResults(op)
	a.setClaim(op, e.Claim)
}

// setClaim stores claim in op, unless it is nil, and copies the current version and fence of the claimed object.
func (a recordApplier) setClaim(op *events.Op, claim *events.Claim) {
	if claim != nil {
		ensureDetails(op).Claim = *claim
		a.recordExceededQuotas(claim.Quotas)
	}
	if details := op.Details; details != nil && !details.Object.IsZero() {
		object := a.FindObject(details.Object)
		details.ObjectVersion, details.Fence = object.Version, object.Fence
	}
}

func (a recordApplier) startOp(op *events.Op, e *events.Event) {
	a.assignWork(op, e)
	if op.IsEffect && op.Upstream != events.PlanUpstream {
		op.UnreportedAttempts = append(op.UnreportedAttempts, events.Work{Job: events.JobCall, WorkerID: op.Work.WorkerID, ID: a.ref})
	}
	if op.State == events.OutcomeUnknown {
		ensureDetails(op).ResendCount++
	}
	if op.AttemptCount++; op.AttemptCount > 1 {
		return
	}
	op.State, op.Reason, op.Detail, op.Rule = events.Started, "", "", e.Rule
	if op.Details != nil {
		op.Details.Queue, op.Details.StartedAt = "", a.Time
	}
	if e.ConfirmsDelivery {
		ensureDetails(op).Undelivered, ensureDetails(op).ConfirmsDelivery = true, true
	}
	if e.ApprovalID() != "" {
		a.consumeApproval(op, e.ApprovalID())
		if e.Approval != nil {
			op.Details.Approval.Quorums = slices.Clone(e.Approval.Quorums)
		}
	}
	if op.Upstream == events.PlanUpstream {
		ensureDetails(op).Deadline, ensureDetails(op).DeadlineSetAt = e.Work.EndDeadline, a.Time
		return
	}
	a.setClaim(op, e.Claim)
	a.acquireLease(op)
	a.indexClaimByTool(op, cmp.Or(e.Upstream, op.Upstream))
	a.setHoldsClaim(op, true)
	a.addCallCount(op, 1)
	a.setResourcesInUse(op, true)
	if op.IsEffect {
		recentEffects := a.recentEffects.getForUpdate(formatRecentEffectsKey(op))
		if len(*recentEffects) == maxRecentEffects {
			*recentEffects = slices.Delete(*recentEffects, 0, 1)
		}
		*recentEffects = append(*recentEffects, events.EffectRef{OpID: op.ID, Tool: op.Tool, Record: a.ref})
	}
}

// consumeApproval marks approvalID as used by op. This happens in the record that starts the effect, so both are atomic.
func (a recordApplier) consumeApproval(op *events.Op, approvalID string) {
	details := ensureDetails(op)
	if details.Approval == nil {
		details.Approval = new(events.Approval)
	}
	details.Approval.ConsumedApprovalID = approvalID
	a.addStandingUses(approvalID, 1)
}

// addStandingUses adds delta to the use count of the standing approval approvalID, if there is one.
func (a recordApplier) addStandingUses(approvalID string, delta int) {
	if i := slices.IndexFunc(a.ListStandingApprovals(), func(s events.StandingApproval) bool { return s.ID == approvalID }); i >= 0 {
		(*a.standingApprovals.getForUpdate(""))[i].UseCount += delta
	}
}

func (a recordApplier) acquireLease(op *events.Op) {
	details := op.GetDetails()
	if details.LeaseExpires == 0 {
		return
	}
	object := a.objects.getForUpdate(formatHashKey(details.Object))
	if details.RenewsLease {
		details.PreviousLeaseExpires = object.LeaseExpires
	} else {
		object.Fence++
		object.LeaseHolderGrantID = op.GrantID
	}
	object.LeaseExpires, details.Fence = details.LeaseExpires, object.Fence
}

// setResourcesInUse acquires or releases op's handle and object, and increments the object's version.
func (a recordApplier) setResourcesInUse(op *events.Op, inUse bool) {
	details := op.GetDetails()
	if !details.Handle.IsZero() {
		if handle := a.handles.getForUpdate(formatHashKey(details.Handle)); inUse {
			handle.ActiveOpID = op.ID
		} else if handle.ActiveOpID == op.ID {
			handle.ActiveOpID = ""
		}
	}
	if details.Object.IsZero() || !op.IsEffect {
		return
	}
	object := a.objects.getForUpdate(formatHashKey(details.Object))
	object.HolderOpIDs = removeFunc(object.HolderOpIDs, func(id string) bool { return id == op.ID })
	if inUse {
		object.HolderOpIDs = append(object.HolderOpIDs, op.ID)
	}
	object.Version++
	object.LastRef, details.ObjectVersion = a.ref, object.Version
}

// endWork ends the work workID. workerStopped reports that its worker sends no more requests, and mayHaveReachedTool that a
// request may have arrived at the tool.
func (a recordApplier) endWork(op *events.Op, workID events.Ref, workerStopped, mayHaveReachedTool bool) {
	if w := op.Work; w != nil && w.ID == workID {
		op.Work = nil
		if w.Job == events.JobClose {
			ensureDetails(op).CloseAttempts++
		}
		if w.Job == events.JobReconcile {
			ensureDetails(op).ReconcileAttempts++
			if r := a.Command.Report; r != nil && !r.Result.IsZero() {
				op.Details.EvidenceRef = a.ref
			}
		}
		if op.Details != nil {
			op.Details.InputRef = 0
		}
	}
	i := slices.IndexFunc(op.UnreportedAttempts, func(w events.Work) bool { return w.ID == workID })
	if i < 0 || !workerStopped {
		return
	}
	if mayHaveReachedTool {
		ensureDetails(op).StoppedAt = a.Time
	}
	if r := a.Command.Report; r != nil && !r.MayCompleteLate {
		op.UnreportedAttempts = removeFunc(op.UnreportedAttempts, func(w events.Work) bool { return w.ID == workID })
	} else {
		op.UnreportedAttempts[i].EndDeadline = a.Time // a dead worker's last report, or a late result, may still arrive
	}
}

func (a recordApplier) settleOp(op *events.Op, e *events.Event) {
	previousState := op.State
	isReconciliation := op.Work != nil && op.Work.ID == e.WorkID && op.Work.Job == events.JobReconcile
	if e.WorkID != 0 {
		a.endWork(op, e.WorkID, true, e.State == events.OutcomeUnknown || e.State == events.Failed && e.DueAt != 0)
	}
	op.State, op.Reason, op.Detail = e.State, e.Reason, e.Detail
	op.Work, op.DueAt, op.ResultRef = nil, e.DueAt, 0
	if e.HasResult() {
		op.ResultRef = a.ref
	}
	if e.Rule != "" {
		op.Rule = e.Rule
	}
	a.updateSettlementDetails(op, e, isReconciliation)
	a.recordOriginalResult(op, e)
	if op.AttemptCount == 0 && op.State == events.OutcomeUnknown { // op may have started between a backup and its restore
		op.AttemptCount = 1
		a.addCallCount(op, 1)
	}

	if op.AttemptCount == 0 {
		a.setClaim(op, e.Claim)
		// A refused call releases its idempotency key. A plan step retains it, so that a resumed plan gets the same outcome.
		if details := op.GetDetails(); details.Approval == nil && details.PlanID == "" {
			a.removeIndexEntry(a.opIDsByKey, op.KeyHash, op)
		}
	} else if op.Upstream != events.PlanUpstream {
		a.updateClaims(op, previousState)
	}
	// A call that neither started nor requested approval has no outcome to deliver: a retry is a new call.
	if details := op.GetDetails(); details.Undelivered && op.State == events.NotStarted && details.Approval == nil {
		a.removeIndexEntry(a.undeliveredByFingerprint, op.Fingerprint, op)
	} else if details.Undelivered && op.State != events.OutcomeUnknown {
		if previous := a.FindUndelivered(op.Fingerprint); previous != nil && previous.Actor != op.Actor {
			a.undeliveredByFingerprint.put(formatDisplacedKey(op.Fingerprint, previous.Actor), &previous.ID)
		}
		a.undeliveredByFingerprint.put(formatHashKey(op.Fingerprint), &op.ID)
	}
	if op.Reason == events.ApprovalDenied {
		a.deniedByFingerprint.putEncoded(formatHashKey(op.Fingerprint), &op.ID)
	}
}

func (a recordApplier) updateSettlementDetails(op *events.Op, e *events.Event, isReconciliation bool) {
	switch {
	case e.Reason == events.ApprovalEdited:
		ensureDetails(op).SuccessorID, ensureDetails(op).ReplacementRef = e.RelatedOpID(), a.ref
	case e.RelatedOpID() != "" && !op.GetDetails().Compensates:
		ensureDetails(op).PredecessorID = e.RelatedOpID()
	}
	isRPCError := e.HasResult() && !isReconciliation && a.Command.Report.IsRPCError
	if op.Details != nil || isRPCError {
		details := ensureDetails(op)
		details.Queue, details.InputRef, details.InDoubt, details.ResultRecovered, details.IsRPCError = "", 0, false, isReconciliation && e.HasResult(), isRPCError
	}
}

// updateClaims acquires or releases the resources of a started operation according to its new state. It handles both directions,
// because a late outcome can reverse a resolution.
func (a recordApplier) updateClaims(op *events.Op, previousState events.State) {
	a.setResourcesInUse(op, op.State == events.OutcomeUnknown)
	a.setHoldsClaim(op, op.State != events.NotStarted && op.State != events.Failed)
	if hasRun := op.State != events.NotStarted; hasRun && previousState == events.NotStarted {
		a.addCallCount(op, 1)
	} else if !hasRun && previousState != events.NotStarted {
		a.addCallCount(op, -1)
	}
	if op.IsEffect && op.State.HasTakenEffect() {
		a.committedByFingerprint.putEncoded(formatHashKey(op.Fingerprint), &op.ID)
	}
	if details := op.GetDetails(); details.Compensates && op.State.HasTakenEffect() != previousState.HasTakenEffect() {
		a.updateOp(details.PredecessorID, func(compensated *events.Op) {
			if op.State.HasTakenEffect() {
				compensated.State = events.Compensated
			} else if compensated.State == events.Compensated {
				compensated.State = events.Committed
			}
		})
	}
}

func (a recordApplier) changeHandle(op *events.Op, e *events.Event) {
	handle := *e.Handle
	a.handles.put(formatHashKey(e.Claim.Handle), &handle)
	updateCreator := func(creator *events.Op) {
		switch {
		case handle.Closed:
			ensureDetails(creator).CreatedHandle = events.Hash{}
		case creator.GetDetails().CreatedHandle.IsZero():
			ensureDetails(creator).CreatedHandle, creator.DueAt = e.Claim.Handle, handle.Expires
			creator.Details.DeadlineSetAt = a.Time
		}
	}
	if handle.CreatorOpID == op.ID {
		updateCreator(op)
	} else {
		a.updateOp(handle.CreatorOpID, updateCreator)
	}
}

// recordOriginalResult sets OriginalResultRef if the effect's result was filtered or withheld.
func (a recordApplier) recordOriginalResult(op *events.Op, e *events.Event) {
	if report := a.Command.Report; report != nil && op.IsEffect && e.WorkID != 0 && (report.Filtered || e.Reason == events.ResultWithheld) {
		ensureDetails(op).OriginalResultRef = a.ref
	}
}
