package decide

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"writ/events"
	"writ/services/config"
)

// runQuery responds to q with the part of the state that the sender may see.
func (d *decisionBuilder) runQuery(q *events.Query) {
	principal := d.cmd.Principal
	result := new(events.QueryResult)
	if principal == nil { // The sender is one of writ's own services.
		principal = &events.Principal{IsUser: true, Roles: []string{events.RoleOperator}}
		d.cmd = &events.Command{Principal: principal}
	} else if d.Response.Refusal = d.checkCredential(principal, d.State.ListGrantChain(principal.GrantID)); d.Response.Refusal != nil {
		return
	}
	limit := min(cmp.Or(max(q.Limit, 0), MaxPageSize), MaxPageSize)
	listOps := func(match func(*events.Op) bool) {
		page := newOpPage(q.After, limit)
		d.State.ListLiveOps(page.newCollector(func(op *events.Op) bool {
			return match(op) && d.canAccessOp(op) && (q.Run == "" || IsInRun(d.Vault, op, q.Run))
		}))
		result = page.buildResult()
		d.listEarlierDuplicates(result, result.Ops...)
	}
	switch q.Topic {
	case events.TopicOp:
		if op := cmp.Or(d.State.FindOp(q.OpID), d.State.FindOpByKey(q.KeyHash)); op != nil && d.canAccessOp(op) {
			d.listEarlierDuplicates(result, op)
			d.Response.QueryResult = result
			d.OpID, d.Response.Withheld = op.ID, !principal.IsUser
		} else {
			d.Response.Refusal = newOpNotFoundRefusal()
		}
		return
	case events.TopicOpWithRoot:
		d.queryOpWithRoot(result, q.OpID)
	case events.TopicApprovals:
		listOps(func(op *events.Op) bool { return op.State == events.AwaitingApproval })
	case events.TopicCovered:
		isCovered, r := d.previewStandingApproval(q.StandingApproval)
		if d.Response.Refusal = r; r != nil {
			return
		}
		listOps(isCovered)
	case events.TopicInbox:
		listOps((*events.Op).NeedsReview)
	case events.TopicUnsettled:
		listOps(func(op *events.Op) bool { return op.NeedsReview() && op.State != events.AwaitingApproval })
	case events.TopicOpen:
		listOps(func(op *events.Op) bool { return op.State.IsRunning() || op.NeedsReview() })
	case events.TopicLegalHolds:
		if !principal.IsOperator() {
			d.Response.Refusal = newRefusal(events.NotPermitted, "listing every legal hold requires an operator token")
			return
		}
		result.LegalHolds = new(d.State.LegalHolds())
		result.LegalHolds.Holds = slices.Clone(result.LegalHolds.Holds)
	case events.TopicLive:
		listOps((*events.Op).IsLive)
	case events.TopicGrantChain:
		result.Grants = d.State.ListGrantChain(principal.GrantID)
	case events.TopicWorkerAccess:
		d.Response.Refusal = d.checkWorkerAccess(principal, q)
	case events.TopicGrants:
		d.listGrants(result, q, limit)
	case events.TopicStandingApprovals:
		result.StandingApprovals = slices.DeleteFunc(slices.Clone(d.State.ListStandingApprovals()), func(s events.StandingApproval) bool {
			return !d.isStandingApprovalActive(s) || !d.canManageStandingApproval(s)
		})
	case events.TopicPasskeys:
		result.Passkeys = d.queryPasskeys(q.OnlyOwn)
	case events.TopicPasskeyChanges:
		if principal.IsOperator() {
			result.Passkeys = d.State.ListPasskeyChanges()
		}
	case events.TopicGrantTree:
		d.listGrantTree(result, q, limit)
	case events.TopicStandingApprovalPage:
		d.listStandingApprovalPage(result, q, limit)
	case events.TopicExists:
		if !principal.IsOperator() || !d.containsQueryTarget(q) {
			d.Response.Refusal = newOpNotFoundRefusal()
		}
	case events.TopicCatalogSource, events.TopicStatus, events.TopicSharedConfig, events.TopicSubjectRevocation:
		if !principal.IsOperator() {
			d.Response.Refusal = newRefusal(events.NotPermitted, fmt.Sprintf("this query requires an operator token (topic %q)", q.Topic))
		} else if q.Topic == events.TopicCatalogSource {
			result.CatalogSource = d.State.CatalogSource()
		} else if q.Topic == events.TopicSubjectRevocation {
			result.SubjectRevocation = new(d.State.FindSubjectRevocation(q.Tenant, q.Subject))
		} else if q.Topic == events.TopicSharedConfig {
			result.SharedConfig = d.buildSharedConfig()
		} else {
			result.Status = d.buildStatus()
		}
	default:
		d.Response.Refusal = newRefusal(events.InvalidRequest, fmt.Sprintf("this version of writ does not support the query topic %.80q", q.Topic))
	}
	d.Response.QueryResult = result
}

// listGrants adds one page of the grants that the sender can manage to result. It scans only the indexes that can contain such
// grants.
func (d *decisionBuilder) listGrants(result *events.QueryResult, q *events.Query, limit int) {
	principal, cursor := d.cmd.Principal, q.After
	sources := []iter.Seq[*events.Grant]{d.State.ScanGrantSubtree(principal.GrantID, cursor)}
	tenant := cmp.Or(q.Tenant, principal.Tenant)
	if principal.IsOperator() && q.Subject != "" {
		sources[0] = d.State.ScanGrantsBySubject(tenant, q.Subject, cursor)
	} else if principal.IsOperator() {
		sources[0] = d.State.ScanGrants(cursor)
	} else if principal.IsUser {
		sources = append(sources, d.State.ScanGrantsBySubject(principal.Tenant, principal.Subject, cursor))
	}
	grantsByID := map[string]*events.Grant{}
	for _, source := range sources {
		matchCount := 0
		for g := range source {
			if d.canManageGrant(principal, g) && (q.Subject == "" || g.Subject == q.Subject && g.Tenant == tenant) {
				grantsByID[g.ID] = g
				matchCount++
			}
			if matchCount > limit {
				break
			}
		}
	}
	ids := listSortedKeys(grantsByID)
	if len(ids) > limit {
		ids, result.NextCursor = ids[:limit], ids[limit-1]
	}
	for _, id := range ids {
		result.Grants = append(result.Grants, d.applyImplicitRevocation(grantsByID[id]))
	}
	result.InUseGrantIDs = d.listExpiredGrantsInUse(result.Grants)
	d.addGrantStatuses(result, result.Grants)
}

func (d *decisionBuilder) buildStatus() *events.Status {
	meta := d.State.Meta()
	s := &events.Status{Leader: meta.LeaderID, Workers: meta.Workers, Pauses: meta.Pauses, RestoredAt: meta.RestoredAt, TenantCounts: meta.TenantCounts}
	s.ConfigNumber, s.Time, s.Quotas = d.State.CatalogSource().ConfigNumber, d.now, d.listQuotaStatuses()
	if retention := d.State.CatalogSource().Settings.Retention(); retention != 0 {
		s.Retention = config.FormatRetention(retention)
	}
	countersByState := map[events.State]*int{
		events.Pending: &s.PendingCount, events.AwaitingApproval: &s.AwaitingApprovalCount, events.Started: &s.StartedCount, events.OutcomeUnknown: &s.OutcomeUnknownCount,
	}
	d.State.ListLiveOps(func(op *events.Op) bool {
		if n := countersByState[op.State]; n != nil {
			*n++
		}
		if op.GetDetails().HasAlarm {
			s.AlarmCount++
		}
		return false
	})
	return s
}
