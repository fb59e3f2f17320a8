package policyclient

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"writ/events"
	"writ/services/decide"
)

// statusTimeout is the time after which a status query reports an unresponsive partition as having no leader.
const statusTimeout = 3 * time.Second

// checkOperatorCredential checks principal's grant in its own tenant's partition, the only one that records its revocation.
func (c *Client) checkOperatorCredential(ctx context.Context, principal *events.Principal) error {
	if principal == nil || c.PartitionCount() == 1 {
		return nil
	}
	return c.CheckCredential(ctx, principal)
}

// sendToOwningPartition sends cmd to the partition that has the operation, grant or standing approval which query names.
// If no partition has it, cmd goes to partition 0, which refuses it.
func (c *Client) sendToOwningPartition(ctx context.Context, query events.Query, cmd *events.Command) (*events.Response, error) {
	partitions := c.listPartitions()
	if len(partitions) == 1 {
		return partitions[0].sendAndWait(ctx, cmd)
	}
	searchCtx, stopSearch := context.WithCancel(ctx)
	defer stopSearch()
	query.Topic = events.TopicExists
	errs := forEachPartition(partitions, func(p *partition) error {
		_, err := p.sendAndWait(searchCtx, &events.Command{Query: &query})
		if err == nil {
			stopSearch()
		}
		return err
	})
	if index := slices.Index(errs, nil); index >= 0 {
		return partitions[index].sendAndWait(ctx, cmd)
	}
	if err := errors.Join(slices.DeleteFunc(errs, isRefusal)...); err != nil {
		return nil, err
	}
	return partitions[0].sendAndWait(ctx, cmd)
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*events.Refusal](err)
	return ok
}

// sendOperatorAction sends an operator's action to the partition of its target, which can belong to any tenant.
func (c *Client) sendOperatorAction(ctx context.Context, cmd *events.Command) (*events.Response, error) {
	action, principal := cmd.Action, cmd.Principal
	if action.Verb == events.Delegate || action.Verb == events.Revoke && cmp.Or(action.Target, principal.GrantID) == principal.GrantID {
		return c.SendCommand(ctx, cmd)
	}
	if err := c.checkOperatorCredential(ctx, principal); err != nil {
		return nil, err
	}
	switch {
	case action.StandingApproval != nil:
		return c.sendToTenant(ctx, cmp.Or(action.StandingApproval.Tenant, principal.Tenant), cmd)
	case action.Passkey != nil:
		return c.sendToTenant(ctx, cmp.Or(action.Passkey.Tenant, principal.Tenant), cmd)
	case action.Subject != "":
		return c.sendToTenant(ctx, cmp.Or(action.Tenant, principal.Tenant), cmd)
	case action.Verb == events.Pin || action.Pause != nil:
		response, err := c.primaryPartition().sendAndWait(ctx, cmd)
		if err == nil {
			err = c.syncPartitions(ctx)
		}
		return response, err
	}
	return c.sendToOwningPartition(ctx, events.Query{OpID: action.Target}, cmd)
}

// queryAllPartitions runs a query of the operator, or of one of writ's own services, across all partitions.
func (c *Client) queryAllPartitions(ctx context.Context, cmd *events.Command) (*events.Response, error) {
	if err := c.checkOperatorCredential(ctx, cmd.Principal); err != nil {
		return nil, err
	}
	partitions := c.listPartitions()
	switch topic := cmd.Query.Topic; {
	case topic == events.TopicStatus:
		return queryStatus(ctx, partitions, cmd)
	case len(partitions) == 1 || topic == events.TopicCatalogSource:
		return partitions[0].sendAndWait(ctx, cmd)
	case topic == events.TopicOp:
		return c.sendToOwningPartition(ctx, *cmd.Query, cmd)
	}
	pages, errs := broadcastQuery(ctx, partitions, cmd)
	if err := cmp.Or(errs...); err != nil {
		return nil, err // A list without one partition's items would appear complete.
	}
	return &events.Response{QueryResult: mergePages(cmd.Query.Topic, pages, min(cmp.Or(max(cmd.Query.Limit, 0), decide.MaxPageSize), decide.MaxPageSize))}, nil
}

// broadcastQuery sends cmd to all partitions, and returns each one's result or error, by partition index.
func broadcastQuery(ctx context.Context, partitions []*partition, cmd *events.Command) ([]*events.QueryResult, []error) {
	results := make([]*events.QueryResult, len(partitions))
	return results, forEachPartition(partitions, func(p *partition) error {
		response, err := p.sendAndWait(ctx, cmd)
		if err == nil {
			results[p.index] = response.QueryResult
		}
		return err
	})
}

// mergePages merges the partitions' pages into one of at most limit items. The merged page
// ends at or before the lowest cursor of pages, so that the next page skips no item.
func mergePages(topic events.Topic, pages []*events.QueryResult, limit int) *events.QueryResult {
	merged := &events.QueryResult{Duplicates: map[string]*events.Op{}, Denials: map[string]*events.Op{}, GrantStatuses: map[string]events.GrantStatus{}}
	for _, page := range pages {
		merged.Ops = append(merged.Ops, page.Ops...)
		merged.Grants = append(merged.Grants, page.Grants...)
		merged.StandingApprovals = append(merged.StandingApprovals, page.StandingApprovals...)
		merged.Passkeys = append(merged.Passkeys, page.Passkeys...)
		merged.AncestorGrants = append(merged.AncestorGrants, page.AncestorGrants...)
		merged.InUseGrantIDs = append(merged.InUseGrantIDs, page.InUseGrantIDs...)
		maps.Copy(merged.GrantStatuses, page.GrantStatuses)
		merged.AbandonedOpIDs = append(merged.AbandonedOpIDs, page.AbandonedOpIDs...)
		merged.TotalCount += page.TotalCount
		maps.Copy(merged.Duplicates, page.Duplicates)
		maps.Copy(merged.Denials, page.Denials)
		if page.NextCursor != "" {
			merged.NextCursor = min(cmp.Or(merged.NextCursor, page.NextCursor), page.NextCursor)
		}
	}
	merged.Ops = truncatePage(merged.Ops, func(op *events.Op) string { return op.ID }, limit, &merged.NextCursor)
	getGrantKey := func(grant *events.Grant) string { return grant.ID }
	if topic == events.TopicGrantTree {
		getGrantKey = func(grant *events.Grant) string { return merged.GrantStatuses[grant.ID].TreeKey }
	}
	merged.Grants = truncatePage(merged.Grants, getGrantKey, limit, &merged.NextCursor)
	if topic == events.TopicStandingApprovalPage {
		merged.StandingApprovals = truncatePage(merged.StandingApprovals, func(s events.StandingApproval) string { return s.ID }, limit, &merged.NextCursor)
	}
	return merged
}

// truncatePage sorts items by ID and drops those after *cursor. If more than limit remain, it drops the rest and lowers *cursor to the last ID.
func truncatePage[T any](items []T, getID func(T) string, limit int, cursor *string) []T {
	items = slices.DeleteFunc(items, func(item T) bool { return *cursor != "" && getID(item) > *cursor })
	slices.SortFunc(items, func(a, b T) int { return cmp.Compare(getID(a), getID(b)) })
	if len(items) > limit {
		items, *cursor = items[:limit], getID(items[limit-1])
	}
	return items
}

// queryStatus sums the status of the partitions that respond, and lists the others without a leader. It fails only if none responds.
func queryStatus(ctx context.Context, partitions []*partition, cmd *events.Command) (*events.Response, error) {
	if len(partitions) > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, statusTimeout)
		defer cancel()
	}
	results, errs := broadcastQuery(ctx, partitions, cmd)
	firstIndex := slices.Index(errs, nil)
	if firstIndex < 0 {
		return nil, errs[0]
	}
	shared := results[firstIndex].Status
	total := &events.Status{
		Leader: shared.Leader, Workers: shared.Workers, Pauses: shared.Pauses, RestoredAt: shared.RestoredAt,
		ConfigNumber: shared.ConfigNumber, Retention: shared.Retention, Time: shared.Time, Quotas: slices.Clone(shared.Quotas),
	}
	for index, result := range results {
		summary := events.PartitionStatus{Partition: index}
		if index < len(shared.TenantCounts) {
			summary.TenantCount = shared.TenantCounts[index]
		}
		if result != nil {
			status := result.Status
			summary.Leader, summary.EntryCount = status.Leader, status.EntryCount
			total.EntryCount += status.EntryCount
			total.PendingCount += status.PendingCount
			total.AwaitingApprovalCount += status.AwaitingApprovalCount
			total.StartedCount += status.StartedCount
			total.OutcomeUnknownCount += status.OutcomeUnknownCount
			total.AlarmCount += status.AlarmCount
			mergeQuotaStatuses(total.Quotas, status.Quotas)
		}
		total.Partitions = append(total.Partitions, summary)
	}
	return &events.Response{QueryResult: &events.QueryResult{Status: total}}, nil
}

// mergeQuotaStatuses sets the times of each of totals to the later of its own and those of the same quota in statuses.
func mergeQuotaStatuses(totals, statuses []events.QuotaStatus) {
	for _, status := range statuses {
		if i := slices.IndexFunc(totals, func(total events.QuotaStatus) bool { return total.Name == status.Name }); i >= 0 {
			totals[i].ChargedAt, totals[i].ExceededAt = max(totals[i].ChargedAt, status.ChargedAt), max(totals[i].ExceededAt, status.ExceededAt)
		}
	}
}
