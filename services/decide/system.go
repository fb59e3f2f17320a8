package decide

import (
	"slices"

	"writ/events"
)

// applySystemCommand decides a command from one of writ's own services. Each command declares a state, so repeating it changes
// nothing.
func (d *decisionBuilder) applySystemCommand(s *events.System) {
	d.Tenant, d.Response.PartitionLayout = "", d.buildLayout()
	switch meta := d.State.Meta(); {
	case s.LeaderID != "":
		d.emitEvent(events.Event{Kind: events.TermOpened})
	case s.Configure != nil && (!s.Configure.Initial || len(d.State.CatalogSource().Policy) == 0):
		d.applyConfiguration(s)
	case len(s.ToolListings) > 0:
		d.recordToolListings(s.ToolListings, d.tools.Policy)
	case len(s.Hosts) > 0:
		d.recordHostConnections(s.Hosts)
	case s.Worker != nil:
		d.recordHeartbeat(s.Worker)
	case s.DepartedWorkerID != "" && meta.FindWorker(s.DepartedWorkerID) != nil:
		d.emitEvent(events.Event{Kind: events.WorkerLeft}.WithWorkerID(s.DepartedWorkerID))
	case s.Erasure != nil:
		d.Response.Refusal = d.recordErasure(s)
	case s.PlaceLegalHold != nil:
		d.Response.Refusal = d.placeLegalHold(s.PlaceLegalHold)
		return
	case s.ReleaseLegalHold != nil:
		d.releaseLegalHold(s.ReleaseLegalHold)
		return
	case s.AdminAct != nil:
		d.recordAdminAct(s.AdminAct)
		return
	case s.RefusalCounts != nil:
		d.recordOnce(events.RefusalsCounted, s.RefusalCounts.ID, s.RefusalCounts.Tenant)
		return
	case s.AssignTenant != "":
		d.assignTenant(s.AssignTenant, s.RestoredPartition)
		return
	case s.PartitionCount > meta.CountPartitions():
		d.emitEvent(events.Event{Kind: events.PartitionsAdded})
	case s.SharedConfig != nil && s.SharedConfig.ChangedAt > meta.SharedConfigChangedAt:
		d.emitEvent(events.Event{Kind: events.SharedConfigCopied})
	case s.Format > d.tools.Format:
		d.emitEvent(events.Event{Kind: events.FormatUpgraded})
	case s.PreviousClock > d.now && d.tools.Format >= events.Format2:
		d.emitEvent(events.Event{Kind: events.ClockCorrected})
	case s.KeyRevocation != nil && s.KeyRevocation.Epoch > meta.KeyEpoch:
		d.emitEvent(events.Event{Kind: events.KeysRevoked})
	case s.Restore != nil:
		d.emitEvent(events.Event{Kind: events.LogRestored})
	}
	d.AffectsAllOperations = len(d.Events) > 0
}

func (d *decisionBuilder) recordHeartbeat(w *events.Worker) {
	meta := d.State.Meta()
	recorded := meta.FindWorker(w.ID)
	if slices.Contains(meta.DeadWorkerIDs, w.ID) || recorded != nil && recorded.Draining == w.Draining && slices.Equal(recorded.Upstreams, w.Upstreams) &&
		slices.Equal(recorded.UnreachableUpstreams, w.UnreachableUpstreams) {
		return
	}
	for _, other := range slices.Concat(meta.Workers, meta.AbsentWorkers) {
		if w.InstanceLockID != "" && other.InstanceLockID == w.InstanceLockID && other.ID != w.ID {
			d.emitEvent(events.Event{Kind: events.WorkerLeft}.WithWorkerDead().WithWorkerID(other.ID))
		}
	}
	d.emitEvent(events.Event{Kind: events.WorkerJoined})
}
