package e2e

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"writ/events"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
)

// TestConsolePagesFitViewport opens every page, without and with data, at desktop and phone widths. If WRIT_SCREENSHOTS names a
// directory, it creates 10,000 approval requests and saves a screenshot of each page.
func TestConsolePagesFitViewport(t *testing.T) {
	d := startApprovalFixture(t)
	dir, waiting := os.Getenv("WRIT_SCREENSHOTS"), 56
	b := browser.Start(t)
	visit := func(name, path, selector string, buttons ...string) {
		t.Helper()
		b.SetViewport(1200, 900, "light")
		b.Navigate(d.URL+path, selector)
		for _, button := range buttons {
			b.Click(button)
		}
		for _, viewport := range []struct {
			width  int64
			scheme string
		}{{1200, "light"}, {390, "dark"}, {1200, "dark"}, {390, "light"}} {
			if b.SetViewport(viewport.width, 900, viewport.scheme); browser.Evaluate[bool](b, "document.documentElement.scrollWidth > innerWidth") {
				t.Errorf("%s is wider than %d pixels", name, viewport.width)
			}
			if dir != "" {
				b.SaveScreenshot(dir, name, fmt.Sprint(viewport.width), viewport.scheme)
			}
		}
	}
	visitListPages := func(stage string) {
		t.Helper()
		visit(stage+"-inbox", "/", "[data-inbox]")
		for _, name := range []string{"grants", "tools", "audit", "overview"} {
			visit(stage+"-"+name, "/"+name, ".heading")
		}
	}
	visit("sign-in", "/", "[data-sign-in]")
	b.Navigate(d.MustRun("console"), ".current-user")
	visitListPages("empty")

	payer := strings.TrimSpace(d.RunAs(d.agentToken, "delegate", "--actor", "payer", "--tools", "pay,refund", "--budget", "usd=2000", "--max-calls", "50", "--ttl", "2h").Stdout)
	d.RunAs(payer, "delegate", "--actor", "refunder", "--tools", "refund", "--when", "args.amount <= 50", "--purpose", "ticket 4711")
	d.RunAs(d.agentToken, "delegate", "--actor", "clerk", "--objects", "record:dana/address")
	rent := `{"id":"rent-2027-01","to":"Harbour Lettings","amount":1150.00}`
	paid, address := d.submit(payer, formatIntentJSON("pay", rent), events.AwaitingApproval), d.submitForApproval("put", `{"id":"dana/address","value":"12 Mill Lane\nBristol\nBS1 4XE"}`)
	d.MustRun("approve", paid, address, "--wait", "1m")
	d.submitForApproval("put", `{"id":"dana/address","value":"7 Quay Street\nBristol\nBS1 4XE"}`)
	d.submit(payer, formatIntentJSON("pay", strings.Replace(rent, "1150.00", "1150", 1)), events.NotStarted)
	d.submitForApproval("pay", rent)
	d.MustRun("approve", "--for", "8h", "--tools", "use,close", "--actor", "planner")
	refund := d.submitForApproval("refund", `{"id":"order-9007199254740993","amount":640,"memo":"Damaged in transit\u202e"}`)
	d.submitUnknownPayment("invoice-88")
	plan := harness.DecodeJSON[struct {
		ID string `json:"id"`
	}](t, d.SendHTTP(d.agentToken, "POST", "/v1/intents?wait=0s", `{"key":"trip","plan":{"parallel":4,"steps":[
		{"name":"check","tool":"find","args":{"id":"trip"}},
		{"name":"deposit","tool":"pay","args":{"id":"deposit","amount":1},"after":["check"]},
		{"name":"hotel","tool":"pay","args":{"id":"hotel","amount":240},"after":["check"]},
		{"name":"note","tool":"echo","args":{},"after":["deposit","hotel"]}]}}`).Body).ID
	d.MustRun("pause", "--actor", "crawler")
	visitListPages("busy")
	visit("edit", "/", "[data-inbox]", `[data-open="edit"]`)
	visit("allow", "/", "[data-inbox]", `[data-open="allow"]`)
	visit("resolve", "/?only=unsettled", "[data-inbox]", `[data-open="resolve"]`)
	visit("waiting", "/operations/"+refund, ".timeline")
	visit("committed", "/operations/"+paid, ".timeline")
	visit("plan", "/operations/"+plan, ".node.warning")
	if edges := browser.Evaluate[int](b, `document.querySelectorAll(".edge").length`); edges != 4 {
		t.Errorf("the plan's graph has %d edges", edges)
	}
	visit("contract", "/tools?upstream=bank&name=shape", ".fields")
	visit("missing", "/operations/none", ".empty")

	if dir != "" {
		waiting = 10_000
	}
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := caller; i < waiting; i += 8 {
				d.SendHTTP(d.agentToken, "POST", "/v1/intents", formatIntentJSON("pay", fmt.Sprintf(`{"id":"payout-%d","amount":20}`, i)))
			}
		})
	}
	callers.Wait()
	visitListPages("crowded")
	b.Navigate(d.URL, "#pager a")
	b.Click("#pager a")
	b.WaitForText("#pager", "Oldest")
	if cards := browser.Evaluate[int](b, `document.querySelectorAll("[data-op]").length`); cards != 25 {
		t.Errorf("the second page has %d cards", cards)
	}
	if dir != "" {
		for _, path := range []string{"/", "/operations/" + paid, "/grants", "/audit?state=committed", "/overview"} {
			t.Logf("%s: %.0f ms, the median of 9", path, browser.Evaluate[float64](b, `(async () => {
				const times = [];
				for (let start; times.length < 9; times.push(performance.now() - start)) start = performance.now(), await fetchPage("`+path+`");
				return times.sort((a, b) => a - b)[4];
			})()`))
		}
	}
}
