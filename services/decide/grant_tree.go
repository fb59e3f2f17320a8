package decide

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"sync"

	"writ/events"
	"writ/projections"
)

// maxScannedGrants limits the index rows that one query reads, because a query delays the partition's decisions.
const maxScannedGrants = 5000

// resolveGrantFilter returns filter, restricted to the sender's own subject unless the sender is the operator.
func (d *decisionBuilder) resolveGrantFilter(filter *events.GrantFilter) events.GrantFilter {
	resolved, principal := *cmp.Or(filter, new(events.GrantFilter)), d.cmd.Principal
	if resolved.Tenant = cmp.Or(resolved.Tenant, events.DefaultTenant); !principal.IsOperator() {
		resolved.Tenant, resolved.Subject = principal.Tenant, principal.Subject
	}
	return resolved
}

// isOperatorGrant reports whether g is the root grant of an operator token, which every command of the operator creates anew.
func isOperatorGrant(g *events.Grant) bool {
	return g.Actor == "" && events.IsOperatorSubject(g.Subject)
}

func containsAllWords(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// listGrantTree adds to result one page of the grants that q selects and the sender can manage, in depth-first order, with their
// ancestors. The page may be short even though result.NextCursor is set.
func (d *decisionBuilder) listGrantTree(result *events.QueryResult, q *events.Query, limit int) {
	filter, findGrantsInUse := d.resolveGrantFilter(q.GrantFilter), sync.OnceValue(d.findGrantsInUse)
	words, keyPrefix := strings.Fields(strings.ToLower(filter.Search)), ""
	if chain := d.State.ListGrantChain(strings.TrimSpace(filter.Search)); len(chain) > 0 {
		words, keyPrefix, filter.IncludesAll = nil, projections.FormatTreeKey(chain), true
	}
	entries := d.State.ScanGrantTree(filter.Tenant, filter.Subject, keyPrefix, q.After)
	if !filter.IncludesAll {
		entries = d.skipUnusedTrees(entries, filter, q.After, findGrantsInUse)
	}
	scannedCount, previousKey := 0, ""
	for key, entry := range entries {
		if scannedCount++; scannedCount > maxScannedGrants {
			result.NextCursor = previousKey
			break
		}
		if containsAllWords(entry.SearchText, words) {
			g := d.State.FindGrant(entry.GrantID)
			isListed := g != nil && d.canManageGrant(d.cmd.Principal, g) &&
				(filter.IncludesAll || !isOperatorGrant(g) && (!d.hasGrantExpired(g) || findGrantsInUse()[g.ID]))
			if isListed && len(result.Grants) == limit {
				result.NextCursor = previousKey
				break
			} else if isListed {
				result.Grants = append(result.Grants, d.applyImplicitRevocation(g))
			}
		}
		previousKey = key
	}
	result.AncestorGrants = d.listMissingAncestors(result.Grants)
	d.addGrantStatuses(result, slices.Concat(result.Grants, result.AncestorGrants))
}

// skipUnusedTrees yields the entries whose root has not expired. Instead of the others, which accumulate for ever, it yields only the
// grants in use that match filter and follow the key after.
func (d *decisionBuilder) skipUnusedTrees(
	entries iter.Seq2[string, projections.GrantTreeEntry], filter events.GrantFilter, after string, findGrantsInUse func() map[string]bool,
) iter.Seq2[string, projections.GrantTreeEntry] {
	return func(yield func(string, projections.GrantTreeEntry) bool) {
		firstExpiredKey, hasExpiredTrees := projections.FormatExpiredTreeKey(d.now), false
		for key, entry := range entries {
			if hasExpiredTrees = key >= firstExpiredKey; hasExpiredTrees || !yield(key, entry) {
				break
			}
		}
		if !hasExpiredTrees {
			return
		}
		chainsByKey := map[string][]*events.Grant{}
		for id := range findGrantsInUse() {
			g := d.State.FindGrant(id)
			if g == nil || !d.hasGrantExpired(g) || filter.Subject != "" && (g.Subject != filter.Subject || g.Tenant != filter.Tenant) {
				continue
			}
			chain := d.State.ListGrantChain(id)
			if key := projections.FormatTreeKey(chain); key >= firstExpiredKey && key > after {
				chainsByKey[key] = chain
			}
		}
		for _, key := range listSortedKeys(chainsByKey) {
			if !yield(key, projections.BuildGrantTreeEntry(chainsByKey[key])) {
				return
			}
		}
	}
}

// listMissingAncestors returns the ancestors of grants that are not among grants, and that the sender can manage.
func (d *decisionBuilder) listMissingAncestors(grants []*events.Grant) (ancestors []*events.Grant) {
	isListed := map[string]bool{}
	for _, g := range grants { // An ancestor precedes its descendants.
		isListed[g.ID] = true
		for parent := d.State.FindGrant(g.ParentID); parent != nil && !isListed[parent.ID]; parent = d.State.FindGrant(parent.ParentID) {
			if isListed[parent.ID] = true; d.canManageGrant(d.cmd.Principal, parent) {
				ancestors = append(ancestors, d.applyImplicitRevocation(parent))
			}
		}
	}
	return ancestors
}

// listStandingApprovalPage adds to result one page of the active standing approvals that q selects and the sender can manage.
func (d *decisionBuilder) listStandingApprovalPage(result *events.QueryResult, q *events.Query, limit int) {
	filter := d.resolveGrantFilter(q.GrantFilter)
	words := strings.Fields(strings.ToLower(filter.Search))
	var page []events.StandingApproval // at most limit+1 items, sorted by ID
	for _, s := range d.State.ListStandingApprovals() {
		switch {
		case s.ID <= q.After || len(page) > limit && s.ID > page[limit].ID:
		case filter.Subject != "" && (s.Tenant != filter.Tenant || s.Subject != filter.Subject && s.Approver.Subject != filter.Subject):
		case len(words) > 0 && !containsAllWords(formatStandingSearchText(&s), words):
		case d.canManageStandingApproval(s) && d.isStandingApprovalActive(s):
			index, _ := slices.BinarySearchFunc(page, s.ID, func(other events.StandingApproval, id string) int { return cmp.Compare(other.ID, id) })
			page = slices.Insert(page, index, s)
			page = page[:min(len(page), limit+1)]
		}
	}
	if len(page) > limit {
		page, result.NextCursor = page[:limit], page[limit-1].ID
	}
	result.StandingApprovals = page
}

func formatStandingSearchText(s *events.StandingApproval) string {
	return strings.ToLower(strings.Join(slices.Concat([]string{s.ID, s.Tenant, s.Subject, s.Approver.Subject}, s.Actors, s.Tools), " "))
}
