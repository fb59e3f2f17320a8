package decide_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"writ/events"
)

func TestListGrantsPaginatesManagedGrants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := openTestPartition(t, "")
		var holders []*events.Principal
		for i, subject := range []string{"al", "al", "alice", `al"ice`} {
			holders = append(holders, &events.Principal{Tenant: events.DefaultTenant, Subject: subject, Actor: "planner", GrantID: fmt.Sprint("root", i)})
		}
		for range rapid.IntRange(0, 20).Draw(t, "delegations") {
			if child, err := p.Delegate(rapid.SampledFrom(holders).Draw(t, "parent"), events.GrantTerms{Actor: "clerk"}); err == nil {
				holders = append(holders, child)
			}
		}
		principal := *rapid.SampledFrom(holders).Draw(t, "sender")
		if rapid.Bool().Draw(t, "person") {
			principal = events.Principal{Tenant: principal.Tenant, Subject: principal.Subject, IsUser: true, GrantID: "person"}
		}

		var want, got []string
		for g := range p.State.ScanGrants("") {
			if principal.IsUser && g.Subject == principal.Subject || slices.Contains(p.State.ListGrantChain(g.ID), p.State.FindGrant(principal.GrantID)) {
				want = append(want, g.ID)
			}
		}
		query := events.Query{Topic: events.TopicGrants, Limit: rapid.IntRange(1, 4).Draw(t, "limit")}
		for hasMore := true; hasMore; hasMore = query.After != "" {
			d, err := p.Decide(&events.Command{Principal: &principal, Query: &query}, p.Now)
			if err != nil {
				t.Fatal(err)
			}
			page := d.Response.QueryResult
			for _, g := range page.Grants {
				got = append(got, g.ID)
			}
			if query.After = page.NextCursor; page.NextCursor != "" && len(page.Grants) != query.Limit {
				t.Fatalf("got a non-final page of %d grants, want %d", len(page.Grants), query.Limit)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("listed %v, want %v", got, want)
		}
	})
}
