package console

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"net/url"
	"slices"
	"strconv"

	"writ/events"
	"writ/events/api"
	"writ/events/codec"
	"writ/services/console/render"
	"writ/services/ingress"
)

const (
	grantsPerPage = 100
	// maxGrantTreeQueries limits the queries for one page, each of which scans a bounded part of the tree.
	maxGrantTreeQueries = 10
	// standingPreviewCount is the number of standing approvals below the first page of grants.
	standingPreviewCount = 5
	// kindStandingApprovals is the value of grantsPageQuery.Kind that lists only standing approvals.
	kindStandingApprovals = "standing"
)

type grantsPageQuery struct {
	Search  string `json:"q,omitempty"`
	Subject string `json:"subject,omitempty"`
	Tenant  string `json:"tenant,omitempty"`
	// IncludesAll adds expired grants and the grants of operator tokens.
	IncludesAll bool   `json:"all,omitzero"`
	Kind        string `json:"only,omitempty"`
	After       string `json:"after,omitempty"`
}

// buildValues returns the parameters of q that are set.
func (q grantsPageQuery) buildValues() url.Values {
	values := url.Values{}
	for name, value := range map[string]string{"q": q.Search, "subject": q.Subject, "tenant": q.Tenant, "only": q.Kind, "after": q.After} {
		if value != "" {
			values.Set(name, value)
		}
	}
	if q.IncludesAll {
		values.Set("all", "true")
	}
	return values
}

// buildURL returns the URL of the page with q's filters and the given tab and cursor.
func (q grantsPageQuery) buildURL(includesAll bool, kind, after string) string {
	q.IncludesAll, q.Kind, q.After = includesAll, kind, after
	return (&url.URL{Path: "/grants", RawQuery: q.buildValues().Encode()}).String()
}

type grantsView struct {
	*grantsPageQuery
	Viewer                              *events.Principal
	Roots                               []*render.GrantNode
	StandingApprovals                   []api.StandingApprovalInfo
	ShowsGrants, ShowsStandingApprovals bool
	Tabs                                []navigationLink
	// HiddenFilters are the parameters that a new search keeps.
	HiddenFilters url.Values
	// Each URL is empty if there is no such page.
	FirstPageURL, NextPageURL, MoreStandingApprovalsURL string
	Version                                             string
}

func (c *Console) buildGrantsView(req *request, query *grantsPageQuery) (*grantsView, error) {
	if query.Kind != "" && query.Kind != kindStandingApprovals {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("only must be %s, but is %.80q", kindStandingApprovals, query.Kind))
	}
	if len(query.Search) > ingress.MaxNameBytes {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("the search has %d bytes, and may have at most %d", len(query.Search), ingress.MaxNameBytes))
	}
	if query.Subject == "" {
		query.Tenant = ""
	} else if query.Tenant = cmp.Or(query.Tenant, req.principal.Tenant); !req.principal.IsOperator() {
		query.Tenant, query.Subject = req.principal.Tenant, req.principal.Subject // The leader lists no other subject's grants.
	}
	showsGrants := query.Kind == ""
	view := &grantsView{grantsPageQuery: query, Viewer: req.principal, ShowsGrants: showsGrants, ShowsStandingApprovals: !showsGrants || query.After == "", Tabs: []navigationLink{
		{"Current", query.buildURL(false, "", ""), showsGrants && !query.IncludesAll}, {"All", query.buildURL(true, "", ""), showsGrants && query.IncludesAll},
		{"Standing approvals", query.buildURL(false, kindStandingApprovals, ""), !showsGrants},
	}}
	view.HiddenFilters = query.buildValues()
	view.HiddenFilters.Del("q")
	view.HiddenFilters.Del("after")
	if query.After != "" {
		view.FirstPageURL = query.buildURL(query.IncludesAll, query.Kind, "")
	}
	filter := &events.GrantFilter{Tenant: query.Tenant, Subject: query.Subject, Search: query.Search, IncludesAll: query.IncludesAll}
	if err := cmp.Or(c.addGrantTree(req, view, filter), c.addStandingApprovals(req, view, filter)); err != nil {
		return nil, err
	}
	view.Version = computeGrantsVersion(view)
	return view, nil
}

// addGrantTree adds one page of the grants that filter selects to view, below their ancestors.
func (c *Console) addGrantTree(req *request, view *grantsView, filter *events.GrantFilter) error {
	if !view.ShowsGrants {
		return nil
	}
	var grants, ancestors []api.Grant
	cursor := view.After
	for range maxGrantTreeQueries {
		query := events.Query{Topic: events.TopicGrantTree, GrantFilter: filter, After: cursor, Limit: grantsPerPage - len(grants)}
		response, err := c.Ingress.Policy.Query(req.Context(), req.principal, query)
		if err != nil {
			return err
		}
		result := response.QueryResult
		for _, g := range result.Grants {
			grants = append(grants, c.buildGrantInfo(req, g, result))
		}
		for _, g := range result.AncestorGrants {
			ancestors = append(ancestors, c.buildGrantInfo(req, g, result))
		}
		if cursor = result.NextCursor; cursor == "" || len(grants) == grantsPerPage {
			break
		}
	}
	if view.Roots = render.BuildGrantTree(grants, ancestors); cursor != "" {
		view.NextPageURL = view.buildURL(view.IncludesAll, "", cursor)
	}
	return nil
}

// addStandingApprovals adds one page of the standing approvals that filter selects to view, or only the first few below its grants.
func (c *Console) addStandingApprovals(req *request, view *grantsView, filter *events.GrantFilter) error {
	if !view.ShowsStandingApprovals {
		return nil
	}
	query := events.Query{Topic: events.TopicStandingApprovalPage, GrantFilter: filter, After: view.After, Limit: grantsPerPage}
	if view.ShowsGrants {
		query.Limit = standingPreviewCount
	}
	response, err := c.Ingress.Policy.Query(req.Context(), req.principal, query)
	if err != nil {
		return err
	}
	view.StandingApprovals = c.buildStandingApprovalInfos(req, response.QueryResult.StandingApprovals)
	if cursor := response.QueryResult.NextCursor; cursor != "" && view.ShowsGrants {
		view.MoreStandingApprovalsURL = view.buildURL(false, kindStandingApprovals, "")
	} else if cursor != "" {
		view.NextPageURL = view.buildURL(false, kindStandingApprovals, cursor)
	}
	return nil
}

// computeGrantsVersion returns a hash that changes whenever a row of view does.
func computeGrantsVersion(view *grantsView) string {
	h := fnv.New64a()
	for nodes := slices.Clone(view.Roots); len(nodes) > 0; nodes = append(nodes[1:], nodes[0].Children...) {
		_, _ = h.Write(slices.Concat(codec.Encode(&nodes[0].Grant.Grant), codec.Encode(&nodes[0].GrantStatus))) // writes to a hash never fail
	}
	for _, s := range view.StandingApprovals {
		_, _ = fmt.Fprint(h, s.ID, s.UseCount)
	}
	_, _ = fmt.Fprint(h, view.NextPageURL, view.MoreStandingApprovalsURL)
	return strconv.FormatUint(h.Sum64(), 36)
}
