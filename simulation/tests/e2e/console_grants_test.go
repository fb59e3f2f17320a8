package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// exchangeToken delegates from token to actor. terms holds further form parameters.
func (f *approvalFixture) exchangeToken(token, actor, terms string) events.Token {
	form := url.Values{
		"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "actor": {actor},
		"subject_token": {token}, "subject_token_type": {"urn:ietf:params:oauth:token-type:access_token"},
	}
	response, err := f.TrySendHTTP("", http.MethodPost, "/oauth/token", form.Encode()+"&"+terms, "Content-Type", "application/x-www-form-urlencoded")
	if err != nil || response.Status != http.StatusOK {
		f.t.Errorf("delegate to %s: %v: %s", actor, err, response)
		return events.Token{}
	}
	return harness.DecodeJSON[events.Token](f.t, response.Body)
}

// grantRow is a grant as the page displays it. ParentID is the grant under which it is nested.
type grantRow struct {
	ID, ParentID, Text string
	IsContext          bool
}

// readGrantPages returns the rows of the grants page at path, and of all following pages.
func readGrantPages(b *browser.Tab, path string) []grantRow {
	return browser.Evaluate[[]grantRow](b, `(async () => {
		const rows = [];
		for (let url = "`+path+`"; url; ) {
			const { response } = await fetchPage(url, new XMLHttpRequest());
			for (const row of response.querySelectorAll("[data-grant]")) rows.push({
				ID: row.dataset.grant, Text: row.textContent, IsContext: row.matches(".context"),
				ParentID: row.closest("ul").closest("li")?.firstElementChild.dataset.grant ?? "",
			});
			url = response.querySelector('[rel="next"]')?.href;
		}
		return rows;
	})()`)
}

func TestConsoleShowsWholeGrantTree(t *testing.T) {
	t.Parallel()
	bank := ledger.Start(t)
	d := &approvalFixture{Writ: harness.Start(t, `
upstreams: {bank: {url: `+bank.URL+`, tenants: ["*"], instance: shared, tools: {pay: {cost: {usd: args.amount}}}}}
rules: [{tools: [pay], then: allow}]`), t: t, ledger: bank}
	d.MustRun("cluster", "partitions", "2")
	parents := []events.Token{
		d.exchangeToken(d.MintAgentToken("dana", "planner"), "buyer", "budget=usd%3D100&max_calls=50"),
		d.exchangeToken(d.MintAgentToken("gus", "planner", "--tenant", "globex"), "crawler", ""),
	}
	var delegators sync.WaitGroup
	for first := range 20 {
		delegators.Go(func() {
			for index := first; index < 1000; index += 20 {
				d.exchangeToken(parents[index%2].AccessToken, fmt.Sprintf("helper-%03d", index), "")
			}
		})
	}
	delegators.Wait()
	payer := d.exchangeToken(parents[0].AccessToken, "payer", "budget=usd%3D80&purpose=Ticket+4711")
	d.submit(payer.AccessToken, formatIntentJSON("pay", `{"id":"a","amount":20.09}`), events.Committed)
	d.submit(parents[0].AccessToken, formatIntentJSON("pay", `{"id":"b","amount":75}`), events.Committed)
	d.MustRun("revoke", parents[1].Grant)

	b := d.signIn()
	b.Navigate(d.URL+"/grants", "[data-grant]")
	saveScreenshots(b, "grants")
	unlistedByID := map[string]api.Grant{}
	for _, grant := range harness.DecodeJSONSequence[api.Grant](t, d.MustRun("grants", "--json")) {
		unlistedByID[grant.ID] = grant
	}
	for _, row := range slices.DeleteFunc(readGrantPages(b, "/grants"), func(row grantRow) bool { return row.IsContext }) {
		grant, ok := unlistedByID[row.ID]
		delete(unlistedByID, row.ID)
		wantRevoked := slices.Contains([]string{grant.ID, grant.ParentID}, parents[1].Grant)
		if !ok || row.ParentID != grant.ParentID || strings.Contains(row.Text, "revoked") != wantRevoked || (grant.EndReason == "revoked") != wantRevoked {
			t.Fatalf("got the row %+v for the grant %+v, want it once, below its parent, with revoked = %t", row, grant, wantRevoked)
		}
	}
	if len(unlistedByID) > 0 {
		t.Errorf("the pages omit %d grants", len(unlistedByID))
	}

	browser.Evaluate[bool](b, `document.querySelector('[name="q"]').focus(), true`)
	pressShortcut(b, " DANA ticket \r")
	b.WaitUntil(`location.search.includes("ticket") && document.querySelectorAll("[data-grant]").length === 3`)
	row := `[data-grant="` + payer.Grant + `"] `
	b.WaitForText(row, "20.09 of 80 used, 4.91 left under buyer")
	b.WaitForText(row, "48 left under buyer")
	saveScreenshots(b, "grants-search")
	assertExit(t, d.Run("grants"), 0, "usd 20.09 of 80 used, 4.91 left under buyer")
	d.submit(payer.AccessToken, formatIntentJSON("pay", `{"id":"c","amount":4.92}`), events.NotStarted)
	d.submit(payer.AccessToken, formatIntentJSON("pay", `{"id":"d","amount":4.91}`), events.Committed)
	b.WaitForText(row, "25.00 of 80 used, 0 left under buyer")

	browser.Evaluate[bool](b, `document.querySelector('`+row+`button').focus(), true`)
	pressShortcut(b, kb.Enter)
	b.WaitForText(row+".confirming", "Revoke")
	pressShortcut(b, kb.Enter)
	b.WaitForText(row+".pill", "revoked")

	b.Click(row + `a[href*="subject=dana"]`)
	b.WaitForText(".filter-summary", "Subject dana in tenant default")

	// A user gets only their own grants, whatever the filter.
	b.Navigate(d.createSignInLink(d.MintUserToken("gus", "--tenant", "globex")), "[data-inbox]")
	for path, wantCount := range map[string]int{"/grants?subject=dana&tenant=default&q=helper-001": 3, "/grants?q=" + payer.Grant: 0, "/grants?q=buyer": 0} {
		if rows := readGrantPages(b, path); len(rows) != wantCount {
			t.Errorf("%s: got the rows %+v, want %d", path, rows, wantCount)
		}
	}
}

func TestConsoleListsExpiredGrantOnlyWhileInUse(t *testing.T) {
	d := startApprovalFixture(t)
	d.submit(d.MintAgentToken("dana", "waiter", "--ttl", "15s"), formatIntentJSON("pay", `{"id":"a","amount":20}`), events.AwaitingApproval)
	d.submit(d.MintAgentToken("dana", "idler", "--ttl", "15s"), formatIntentJSON("find", `{"id":"a"}`), events.Committed)
	d.submit(d.agentToken, formatIntentJSON("find", `{"id":"a"}`), events.Committed)
	for index := range 7 {
		d.MustRun("approve", "--for", "1h", "--tools", "use", "--actor", fmt.Sprint("agent-", index))
	}
	b := d.signIn()
	testutil.WaitUntil(t, "the tokens to expire", func() bool { return len(readGrantPages(b, "/grants?q=dana")) == 2 })
	if rows := readGrantPages(b, "/grants"); len(rows) != 2 || !strings.Contains(rows[1].Text, "waiter") || !strings.Contains(rows[1].Text, "expired") {
		t.Errorf("got the rows %+v, want the planner's, and then the waiter's as expired", rows)
	}
	if rows := readGrantPages(b, "/grants?all=true&q=dana"); len(rows) != 3 {
		t.Errorf("got the rows %+v under All, want 3", rows)
	}
	b.Navigate(d.URL+"/grants", "[data-standing]")
	b.Click(`[aria-label="More standing approvals"] a`)
	b.WaitUntil(`document.querySelectorAll("[data-standing]").length === 7`)
	b.FillField(`[name="q"]`, "agent-6\r")
	b.WaitUntil(`document.querySelectorAll("[data-standing]").length === 1`)
}
