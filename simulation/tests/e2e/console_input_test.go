package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
)

// saveScreenshot saves a screenshot in the directory WRIT_SCREENSHOTS, if that variable is set.
func saveScreenshot(b *browser.Tab, name string) {
	if directory := os.Getenv("WRIT_SCREENSHOTS"); directory != "" {
		b.SaveScreenshot(directory, name)
	}
}

// saveScreenshots is saveScreenshot at a phone's size and then at a desktop's.
func saveScreenshots(b *browser.Tab, name string) {
	if os.Getenv("WRIT_SCREENSHOTS") != "" {
		b.SetViewport(390, 800, "light")
		saveScreenshot(b, name+"-phone")
		b.SetViewport(1200, 800, "light")
		saveScreenshot(b, name)
	}
}

// recordPosts records the paths of the page's POST requests. The returned function waits for the timers of delayed shortcuts, and
// returns the paths.
func recordPosts(b *browser.Tab) func() []string {
	browser.Evaluate[bool](b, `window.posts = [], (original => window.fetch = (path, init) => (init.body && posts.push(path), original(path, init)))(fetch), true`)
	return func() []string {
		return browser.Evaluate[[]string](b, `new Promise(resolve => setTimeout(() => resolve(posts), 400))`)
	}
}

func TestConsoleIgnoresShortcutsInTypedText(t *testing.T) {
	d := startApprovalFixture(t)
	unrelated, unknown, edited := d.submitPaymentForApproval("bystander"), d.submitUnknownPayment("lost"), d.submitPaymentForApproval("edited")
	b := d.signIn()
	b.WaitForText(formatCardSelector(edited), "edited")
	getPosts := recordPosts(b)
	for _, test := range []struct {
		id, panel, field string
		end              []string
	}{
		{unknown, "resolve", `[name="note"]`, []string{"resolve", unknown, "--as", "committed"}},
		{edited, "edit", "[data-json]", []string{"deny", edited}},
	} {
		b.Click(formatCardSelector(test.id) + `[data-open="` + test.panel + `"]`)
		b.FillField(formatCardSelector(test.id)+test.field, "seen in the ")
		d.MustRun(test.end...)
		b.WaitForText(formatCardSelector(test.id)+".status", "No longer waiting")
		b.WaitForControls()
		b.PressKeys("bank bank statement\r")
		if posts := getPosts(); len(posts) > 0 {
			t.Fatalf("typing in the %s form sent %v", test.panel, posts)
		}
	}
	saveScreenshot(b, "typing")

	// A word that is typed while a card has the focus is no shortcut either. The keys are
	// dispatched in one task, so that a slow machine cannot separate them.
	b.PressKeys(kb.Escape)
	b.Click(formatCardSelector(unrelated) + ".chain")
	b.WaitForControls()
	browser.Evaluate[bool](b, `[..."add data"].every(key => (document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true})), true))`)
	if posts := getPosts(); len(posts) > 0 {
		t.Fatalf("typing on a card sent %v", posts)
	}
	b.PressKeys(kb.Escape)
	b.WaitForControls()
	b.PressKeys("a")
	d.waitForState(unrelated, events.Committed)
}

func TestConsoleIgnoresShortcutsForOffscreenCard(t *testing.T) {
	d := startApprovalFixture(t)
	first := d.submitPaymentForApproval("first")
	for index := range 11 {
		d.submitPaymentForApproval(fmt.Sprint("later-", index))
	}
	b := d.signIn()
	b.WaitForText("#cards", "later-10")
	getPosts := recordPosts(b)
	scrollAway := func() {
		b.PressKeys(kb.PageDown)
		b.WaitUntil(`document.querySelector('[data-op]').getBoundingClientRect().bottom < 0`)
		b.WaitUntil(`[window.lastScroll, window.lastScroll = scrollY].every(y => y === scrollY)`)
	}
	b.WaitForControls()
	b.PressKeys("j")
	scrollAway()
	b.PressKeys("a")
	if posts := getPosts(); len(posts) > 0 {
		t.Fatalf("a key for a card out of view sent %v", posts)
	}
	b.WaitUntil(`document.querySelector("#toast").textContent.includes("out of view")`)
	saveScreenshot(b, "out-of-view")

	b.WaitForControls()
	browser.Evaluate[bool](b, `document.querySelector('[data-key="a"]').focus(), scrollTo(0, 900), true`)
	b.PressKeys("\r")
	if posts := getPosts(); len(posts) > 0 {
		t.Fatalf("Enter on a button out of view sent %v", posts)
	}
	browser.Evaluate[bool](b, `scrollTo(0, 0), true`)
	b.WaitForControls()
	b.PressKeys("a")
	d.waitForState(first, events.Committed)
}

func TestConsoleStandingApprovalExcludesWaitingCalls(t *testing.T) {
	d := startApprovalFixture(t)
	skipped, selected := d.submitPaymentForApproval("skipped"), d.submitPaymentForApproval("ticked")
	large, otherTool, chosen := d.submitForApproval("pay", `{"id":"large","amount":900}`), d.submitForApproval("refund", `{"id":"other","amount":20}`), d.submitPaymentForApproval("chosen")
	b := d.signIn()
	form := formatCardSelector(chosen) + `[data-panel="allow"] `
	b.Click(formatCardSelector(chosen) + `[data-open="allow"]`)
	b.FillField(form+`[name="when"]`, "args.amount <= 50")
	b.WaitUntil(fmt.Sprintf(`[...document.querySelectorAll('%s[name="include"]')].map(box => box.value).join() === "%s,%s"`, form, skipped, selected))
	b.Click(form + `[value="` + selected + `"]`)
	saveScreenshot(b, "allow")
	b.Click(form + "button")
	d.waitForState(chosen, events.Committed)
	d.waitForState(selected, events.Committed)
	d.Restart()
	d.submit(d.agentToken, formatIntentJSON("pay", `{"id":"new","amount":20}`), events.Committed)
	for _, id := range []string{skipped, large, otherTool} {
		d.assertAwaitingApproval(id)
	}
}

func TestApproveForListsReleasedCalls(t *testing.T) {
	d := startApprovalFixture(t)
	skipped, first := d.submitPaymentForApproval("skipped"), d.submitPaymentForApproval("first")
	assertExit(t, d.Run("approve", first, "--for", "1h", "--skip-waiting", "--wait", "1m"), 0, "excludes")
	d.submit(d.agentToken, formatIntentJSON("pay", `{"id":"new","amount":20}`), events.Committed)
	d.assertAwaitingApproval(skipped)
	assertExit(t, d.Run("approve", "--for", "1h", "--tools", "pay"), 0, "releases", skipped)
	d.waitForState(skipped, events.Committed)
}

func TestConsolePauseFormPreservesInputAndShowsScope(t *testing.T) {
	d := startApprovalFixture(t)
	b := d.signIn()
	const form = `[data-post="/v1/pause"] `
	b.Navigate(d.URL+"/overview", form)
	b.Click(form + "button")
	b.WaitForText(form+".confirming", "Pause effects of EVERY tool, by EVERY agent, for EVERY subject, in EVERY tenant?")
	b.FillField(form+`[name="tool"]`, "find")
	b.Click("h1")
	browser.Evaluate[bool](b, `window.stale = document.querySelector("main"), true`)
	b.WaitUntil(`document.querySelector("main") !== stale`)
	b.Click(form + "button")
	b.WaitForText(form+".confirming", `Pause effects of tool "find", by EVERY agent, for EVERY subject, in EVERY tenant?`)
	saveScreenshot(b, "pause")
	b.Click(form + ".confirming")
	b.WaitForText("#toast", "only reads")

	b.FillField(form+`[name="tool"]`, "pay")
	b.FillField(form+`[name="actor"]`, "newcomer")
	b.Click(form + "button")
	b.Click(form + ".confirming")
	b.WaitForText(".pause", "all effects of pay by newcomer")
	b.WaitForText("#toast", "nothing matches this pause yet")
}

func TestConsoleShowsUncompensatedEffect(t *testing.T) {
	d := startApprovalFixture(t)
	d.ledger.InjectFaults("refund", "fails", fault.FailBefore)
	d.ledger.InjectFaults("refund", "last", fault.FailBefore)
	plan := harness.DecodeJSON[api.Operation](t, d.SendHTTP(d.agentToken, "POST", "/v1/intents?wait=1m", `{"key":"plan","plan":{"compensate":true,"steps":[
		{"name":"deposit","tool":"pay","args":{"id":"fails","amount":1}},
		{"name":"last","tool":"refund","args":{"id":"last","amount":1},"after":["deposit"]}]}}`).Body)
	b := d.signIn()
	b.Navigate(d.URL+"/operations/"+plan.ID, ".graph")
	b.WaitForText(".graph .error", "the effect remains")
	b.WaitForText(".notice.error", "Step deposit, undo failed: the effect remains")
	saveScreenshot(b, "plan-undo")
	assertExit(t, d.Run("op", plan.ID), 0, "undo failed: the effect remains")

	paid := d.submitPaymentForApproval("paid")
	d.MustRun("approve", paid, "--wait", "1m")
	requestUndo := func() string {
		return harness.DecodeJSON[api.Operation](t, d.SendHTTP(d.agentToken, "POST", "/v1/operations/"+paid+"/compensate", "{}").Body).ID
	}
	undo := requestUndo()
	b.Navigate(d.URL+"/operations/"+paid, ".details")
	b.WaitForText(".notice.warning", "undo awaits approval: the effect remains")
	d.MustRun("deny", undo)
	b.WaitForText(".notice.error", "undo denied: the effect remains")
	saveScreenshot(b, "undo-denied")
	if page, printed := b.ReadText("main"), d.MustRun("op", paid); strings.Contains(page, "Undone by") || strings.Contains(printed, "undone by") || !strings.Contains(printed, "the effect remains") {
		t.Errorf("after a denied undo:\n%s\n%s", page, printed)
	}
	d.MustRun("approve", requestUndo(), "--wait", "1m")
	b.Navigate(d.URL+"/operations/"+paid, ".details")
	b.WaitForText(".details", "Undone by")
}

func TestConsoleShowsRefusalOfToolRemoval(t *testing.T) {
	t.Parallel()
	server := mcp.NewServer(&mcp.Implementation{Name: "notes"}, nil)
	for _, name := range []string{"save", "purge"} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: map[string]string{"type": "object"}}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{}, nil
		})
	}
	upstream := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(upstream.Close)
	d := &approvalFixture{t: t, Writ: harness.Start(t, "upstreams: {notes: {url: "+upstream.URL+"}}\nrules: [{name: no-purges, tools: [purge], then: deny}, {tools: [save], then: allow}]")}
	server.RemoveTools("purge")
	d.Restart()
	testutil.WaitUntil(t, "the tool to be gone", func() bool { return strings.Contains(d.MustRun("tools", "--json"), `"gone"`) })
	b := d.signIn()
	b.Navigate(d.URL+"/tools", `[data-tool="purge"]`)
	b.Click(`[data-tool="purge"] button`)
	b.WaitForText("#toast.error", "no-purges")
	saveScreenshot(b, "gone")
	d.submit(d.MintAgentToken("dana", "writer"), formatIntentJSON("save", "{}"), events.Committed)
}
