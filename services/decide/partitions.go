package decide

import (
	"cmp"
	"slices"

	"writ/events"
	"writ/projections"
)

// buildLayout returns the partition layout as it was before the command.
func (d *decisionBuilder) buildLayout() *events.PartitionLayout {
	meta := d.State.Meta()
	return &events.PartitionLayout{PartitionCount: meta.CountPartitions(), SharedConfigChangedAt: meta.SharedConfigChangedAt, CatalogVersion: d.State.CatalogSource().Version}
}

// assignTenant assigns a new tenant to restoredPartition or, if that is zero, to the partition with the fewest tenants.
func (d *decisionBuilder) assignTenant(tenant string, restoredPartition int) {
	if assigned := d.State.FindTenantPartition(tenant); assigned != nil {
		d.Response.PartitionLayout.AssignedPartition = *assigned
		return
	}
	d.Response.PartitionLayout.AssignedPartition = restoredPartition
	if counts := d.State.Meta().TenantCounts; restoredPartition == 0 && len(counts) > 0 {
		d.Response.PartitionLayout.AssignedPartition = slices.Index(counts, slices.Min(counts))
	}
	d.Tenant = tenant
	d.emitEvent(events.Event{Kind: events.TenantAssigned, Partition: d.Response.PartitionLayout.AssignedPartition})
}

func (d *decisionBuilder) buildSharedConfig() *events.SharedConfig {
	meta := d.State.Meta()
	return &events.SharedConfig{ChangedAt: meta.SharedConfigChangedAt, CatalogSource: projections.OmitListedPins(*d.State.CatalogSource()), Pauses: meta.Pauses, RestoredAt: meta.RestoredAt}
}

// containsQueryTarget reports whether this partition has the operation, grant or standing approval that q identifies.
func (d *decisionBuilder) containsQueryTarget(q *events.Query) bool {
	return cmp.Or(d.State.FindOp(q.OpID), d.State.FindOpByKey(q.KeyHash)) != nil || d.State.FindGrant(q.OpID) != nil ||
		slices.ContainsFunc(d.State.ListStandingApprovals(), func(s events.StandingApproval) bool { return s.ID == q.OpID })
}
