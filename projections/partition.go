package projections

import (
	"slices"

	"writ/events"
)

// maxDepartedWorkers is the maximum length of Meta.AbsentWorkers and of Meta.DeadWorkerIDs.
const maxDepartedWorkers = 128

// applyPartitionEvent applies an event that has no OpID.
func (a recordApplier) applyPartitionEvent(e *events.Event) {
	action, system, meta := a.Command.Action, a.Command.System, a.meta
	switch e.Kind {
	case events.ActionRefused, events.KeysErased:
	case events.AdminActRecorded, events.RefusalsCounted:
		a.actionsByCommandID.put(system.GetDeduplicationID(), new(a.ref))
	case events.LegalHoldPlaced:
		a.placeLegalHold(*system.PlaceLegalHold)
	case events.LegalHoldReleased:
		a.releaseLegalHold(system.ReleaseLegalHold)
	case events.GrantIssued:
		a.addGrant(*e.Grant)
	case events.GrantRevoked:
		a.getOriginForUpdate(e.GrantID()).RevokedAt = a.Time
	case events.SubjectRevoked:
		a.revokeSubject(action.Subject, e.IsSubjectDisabled())
	case events.StandingApprovalIssued:
		a.removeStandingApprovals(func(s events.StandingApproval) bool { return s.Expires <= a.Time || s.UseCount >= s.MaxUses })
		approvals := a.standingApprovals.getForUpdate("")
		*approvals = append(*approvals, *e.StandingApproval)
		(*approvals)[len(*approvals)-1].Record = a.ref
	case events.StandingApprovalRevoked:
		a.removeStandingApprovals(func(s events.StandingApproval) bool { return s.ID == action.Target })
	case events.PasskeyEnrolled, events.PasskeyConfirmed, events.PasskeyRemoved:
		a.storePasskey(*e.Passkey)
	case events.CallsPaused:
		meta.Pauses = append(meta.Pauses, *action.Pause)
	case events.CallsResumed:
		meta.Pauses = removeFunc(meta.Pauses, func(p events.Pause) bool { return p == *action.Pause })
	case events.HostConnected:
		meta.addHosts(system.Hosts)
	case events.TermOpened:
		meta.LeaderID = system.LeaderID
	case events.Configured, events.ToolsListed, events.ToolsPinned, events.FormatUpgraded:
		a.catalogSource = BuildNextCatalogSource(a.catalogSource, &a.Command, e)
		a.catalogSourceTable.put("", a.catalogSource)
		if e.Kind == events.Configured {
			a.configNumbersByDigest.put(a.catalogSource.ConfigDigest, new(a.catalogSource.ConfigNumber))
			a.bindQuotaLedgers()
		}
	case events.ClockCorrected:
		a.correctClock(system.PreviousClock)
	case events.WorkerJoined:
		a.recordUpstreamRecoveries(system.Worker)
		a.addWorker(*system.Worker)
	case events.WorkerLeft:
		a.removeWorker(e.WorkerID(), e.IsWorkerDead())
	case events.TenantAssigned:
		a.partitionsByTenant.put(a.Tenant, new(e.Partition))
		meta.growTenantCounts(e.Partition + 1)
		meta.TenantCounts[e.Partition]++
	case events.PartitionsAdded:
		meta.growTenantCounts(system.PartitionCount)
	case events.SharedConfigCopied:
		shared := system.SharedConfig
		meta.SharedConfigChangedAt, meta.Pauses, meta.RestoredAt = shared.ChangedAt, slices.Clone(shared.Pauses), max(meta.RestoredAt, shared.RestoredAt)
		source := restoreListedPins(shared.CatalogSource)
		source.Format = max(source.Format, a.catalogSource.Format) // a salvage may have removed the format switch from partition 0 only
		a.catalogSource = &source
		a.bindQuotaLedgers()
		a.catalogSourceTable.put("", a.catalogSource)
	case events.KeysRevoked:
		a.applyKeyRevocation(system.KeyRevocation)
	case events.LogRestored:
		a.applyRestore()
	default:
		a.failOnUnknownEvent(e)
	}
	switch e.Kind {
	case events.CallsPaused, events.CallsResumed, events.Configured, events.ToolsListed, events.ToolsPinned, events.LogRestored, events.FormatUpgraded:
		// From Format2 on this is a logical clock, so that a wall clock that is ahead cannot leave it in the future.
		if meta.SharedConfigChangedAt++; a.catalogSource.Format < events.Format2 || e.Kind == events.LogRestored {
			meta.SharedConfigChangedAt = max(a.Time, meta.SharedConfigChangedAt)
		}
	}
}

func (a recordApplier) addGrant(grant events.Grant) {
	grant.Record, grant.Created = a.ref, a.Time
	if grant.Issuer != "" {
		grant.ConfigNumber = a.catalogSource.ConfigNumber
	}
	a.grants.put(grant.ID, &grant)
	a.indexGrantKey(&grant)
	a.grantIndex.putEncoded(formatOwnerPrefix(grant.Tenant, grant.Subject)+grant.ID, &grant.ID)
	chain := a.ListGrantChain(grant.ID)
	a.indexGrantTree(chain)
	for _, ancestor := range chain {
		a.grantIndex.putEncoded(formatSubtreePrefix(ancestor.ID)+grant.ID, &grant.ID)
	}
}

func (m *Meta) growTenantCounts(partitionCount int) {
	m.TenantCounts = append(m.TenantCounts, make([]int, max(partitionCount-len(m.TenantCounts), 0))...)
}

// applyRestore removes the workers and standing approvals, which may have ended in the gap, and pauses all effects. Later
// decisions settle the operations.
func (a recordApplier) applyRestore() {
	a.meta.RestoredAt, a.meta.Workers, a.meta.AbsentWorkers = a.Time, nil, nil
	if pauseEffects := (events.Pause{EffectsOnly: true}); !slices.Contains(a.meta.Pauses, pauseEffects) {
		a.meta.Pauses = append(a.meta.Pauses, pauseEffects)
	}
	a.removeStandingApprovals(func(events.StandingApproval) bool { return true })
}

func (a recordApplier) removeStandingApprovals(shouldRemove func(events.StandingApproval) bool) {
	approvals := a.standingApprovals.getForUpdate("")
	*approvals = removeFunc(*approvals, shouldRemove)
}

func matchWorkerID(id string) func(events.Worker) bool {
	return func(w events.Worker) bool { return w.ID == id }
}

// FindWorker returns the worker in m.Workers with id, or nil.
func (m *Meta) FindWorker(id string) *events.Worker {
	if i := slices.IndexFunc(m.Workers, matchWorkerID(id)); i >= 0 {
		return &m.Workers[i]
	}
	return nil
}

func (a recordApplier) addWorker(w events.Worker) {
	a.meta.AbsentWorkers = removeFunc(a.meta.AbsentWorkers, matchWorkerID(w.ID))
	if existing := a.meta.FindWorker(w.ID); existing != nil {
		*existing = w
	} else {
		a.meta.Workers = append(a.meta.Workers, w)
	}
}

func (a recordApplier) removeWorker(id string, isDead bool) {
	meta := a.meta
	meta.AbsentWorkers = removeFunc(meta.AbsentWorkers, matchWorkerID(id))
	if isDead {
		meta.DeadWorkerIDs = appendBounded(meta.DeadWorkerIDs, id)
	} else if w := meta.FindWorker(id); w != nil {
		meta.AbsentWorkers = appendBounded(meta.AbsentWorkers, *w)
	}
	meta.Workers = removeFunc(meta.Workers, matchWorkerID(id))
}

func appendBounded[T any](list []T, v T) []T {
	return append(list[max(0, len(list)+1-maxDepartedWorkers):], v)
}

func (m *Meta) addHosts(connections []events.HostConnection) {
	for _, connection := range connections {
		if !slices.Contains(m.Hosts, connection) {
			m.Hosts = append(m.Hosts, connection)
		}
	}
}
