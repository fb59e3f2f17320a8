package projections

import (
	"slices"

	"writ/events"
)

// deferOp applies an OpDeferred event.
func (a recordApplier) deferOp(op *events.Op, e *events.Event) {
	a.endWork(op, e.WorkID, true, false)
	details := ensureDetails(op)
	if op.State == events.Started {
		a.revertStart(op)
	}
	op.State, op.Reason, op.Detail, op.DueAt = events.Pending, e.Reason, e.Detail, e.DueAt
	details.Queue, details.LookupRef, details.DeferredRef = "", 0, a.ref
	details.DeferralCount++
}

// revertStart releases everything that op acquired when it started, so that its next start is decided and charged like a first one.
func (a recordApplier) revertStart(op *events.Op) {
	details := op.Details
	a.setHoldsClaim(op, false)
	a.addCallCount(op, -1)
	a.revertLease(op)
	a.revertResourcesInUse(op)
	a.restoreApproval(op)
	if op.IsEffect {
		recentEffects := a.recentEffects.getForUpdate(formatRecentEffectsKey(op))
		*recentEffects = removeFunc(*recentEffects, func(effect events.EffectRef) bool { return effect.OpID == op.ID })
	}
	op.AttemptCount, details.StartedAt = 0, 0
	details.Claim, details.QuotaChargeIndexes = events.Claim{Object: details.Object}, nil
}

// revertLease ends the lease that op acquired, or undoes its renewal, unless the lease has changed since. A fencing number is never
// issued twice.
func (a recordApplier) revertLease(op *events.Op) {
	details := op.Details
	if details.LeaseExpires == 0 {
		return
	}
	if object := a.objects.getForUpdate(formatHashKey(details.Object)); object.Fence == details.Fence && object.LeaseExpires == details.LeaseExpires {
		object.LeaseExpires = details.PreviousLeaseExpires
	}
	details.PreviousLeaseExpires = 0
}

// revertResourcesInUse releases op's handle and object. The object gets back the version that it had before the start, unless it has
// changed since, so that an expected version still matches.
func (a recordApplier) revertResourcesInUse(op *events.Op) {
	details, versionAtStart := op.Details, op.Details.ObjectVersion
	a.setResourcesInUse(op, false)
	if details.ObjectVersion == versionAtStart+1 {
		details.ObjectVersion = versionAtStart - 1
		a.objects.getForUpdate(formatHashKey(details.Object)).Version = details.ObjectVersion
	}
}

// restoreApproval undoes consumeApproval.
func (a recordApplier) restoreApproval(op *events.Op) {
	approval := op.Details.Approval
	if approval == nil {
		return
	}
	a.addStandingUses(approval.ConsumedApprovalID, -1)
	if approval.ConsumedApprovalID = ""; approval.Expires == 0 { // op never requested approval.
		op.Details.Approval = nil
	}
}

// recordUpstreamRecoveries records the upstreams that are available at the worker w, and were not before its heartbeat.
func (a recordApplier) recordUpstreamRecoveries(w *events.Worker) {
	previous := a.meta.FindWorker(w.ID)
	for _, upstream := range w.Upstreams {
		if isAvailableAt(w, upstream) && !isAvailableAt(previous, upstream) {
			a.recoveriesByUpstream.put(upstream, new(a.ref))
		}
	}
}

func isAvailableAt(w *events.Worker, upstream string) bool {
	return w != nil && !w.Draining && slices.Contains(w.Upstreams, upstream) && !slices.Contains(w.UnreachableUpstreams, upstream)
}

// FindUpstreamRecovery returns the last record at which upstream became available at an executor, or zero.
func (s *State) FindUpstreamRecovery(upstream string) events.Ref {
	return derefOrZero(s.recoveriesByUpstream.get(upstream))
}

// IsUpstreamAvailable reports whether any executor accepts work for upstream and can reach its server.
func (s *State) IsUpstreamAvailable(upstream string) bool {
	return slices.ContainsFunc(s.meta.Workers, func(w events.Worker) bool { return isAvailableAt(&w, upstream) })
}
