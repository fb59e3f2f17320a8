package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
)

// createSignInLink returns a link that signs in the holder of the user token.
func (f *approvalFixture) createSignInLink(token string) string {
	return harness.DecodeJSON[api.SignInLink](f.t, f.SendHTTP(token, http.MethodPost, "/v1/links", "{}").Body).URL
}

// pressShortcut presses key once the page accepts input.
func pressShortcut(b *browser.Tab, key string) {
	b.WaitForControls()
	b.PressKeys(key)
}

func TestConsoleCardIsLiveUntilOperationEnds(t *testing.T) {
	d := startApprovalFixture(t)
	d.ledger.InjectFaults("refund", "large", fault.StallBefore)
	id := d.submitForApproval("refund", `{"id":"large","amount":640}`)
	b, card := browser.Start(t), formatCardSelector(id)
	b.Navigate(d.createSignInLink(d.MintUserToken("alice", "--role", "finance")), card)

	// While a vote is in flight, the card is busy and accepts no other answer.
	browser.Evaluate[bool](b, `(original => window.fetch = (...args) => new Promise(resolve => window.release = resolve).then(() => (window.fetch = original)(...args)))(fetch), true`)
	pressShortcut(b, "ja")
	b.WaitUntil(`document.querySelector('[data-key="a"][aria-busy="true"]') && window.release`)
	saveScreenshots(b, "busy")
	b.Click(card + `[data-key="d"]`)
	browser.Evaluate[bool](b, `release(), true`)
	b.WaitForText(card+".status", "Approved · needs more approvers")
	b.WaitForText(card+".follow-up", "Withdraw")
	saveScreenshots(b, "voted")

	pressShortcut(b, "cu") // c does not clear a call that still waits.
	b.WaitForText(card+`[data-key="a"]:enabled`, "Approve")
	if op := harness.DecodeJSON[api.Inspection](t, d.MustRun("op", id, "--json")); op.State != events.AwaitingApproval || len(op.Approval.Votes) != 0 {
		t.Fatalf("after the withdrawal: got state %s and votes %v, want awaiting_approval and none", op.State, op.Approval.Votes)
	}
	pressShortcut(b, "a")
	b.WaitForText(card+".status", "needs more approvers")
	assertExit(t, d.RunAs(d.MintUserToken("bob", "--role", "finance"), "approve", id), 0)
	b.WaitForText(card+".status", "Approved · started")
	b.WaitUntil(`!document.querySelector(".follow-up button")`)
	d.ledger.ReleaseStalls("refund", "large")
	b.WaitForText(card+".status", "Approved · committed")
	pressShortcut(b, "c")
	b.WaitForText(".inbox-empty", "The inbox is empty")

	// The first request after a failure is not a long poll, so the warning ends with the outage.
	d.Stop()
	b.WaitUntil(`document.body.matches(".offline")`)
	browser.Evaluate[bool](b, `window.urls = [], (open => XMLHttpRequest.prototype.open = function (method, url) { urls.push(String(url)); open.call(this, method, url) })(XMLHttpRequest.prototype.open), true`)
	b.WaitUntil(`urls.length > 0`)
	if urls := browser.Evaluate[string](b, `urls.join()`); strings.Contains(urls, "seen=") {
		t.Errorf("got the requests %s while offline, want none with seen", urls)
	}
	d.Start()
	b.WaitUntil(`!document.body.matches(".offline")`)
}

func TestConsoleInboxKeepsPositionAndCount(t *testing.T) {
	d := startApprovalFixture(t)
	var ids []string
	for index := range 26 {
		ids = append(ids, d.submitPaymentForApproval(fmt.Sprint("payment-", index)))
	}
	b := d.signIn()
	b.WaitForText("#total", "26 waiting")
	readTop := func(id string) int {
		return browser.Evaluate[int](b, fmt.Sprintf(`Math.round(document.querySelector(%q).getBoundingClientRect().top)`, formatCardSelector(id)))
	}
	assertSelectedAt := func(step, id string, wantTop int) {
		t.Helper()
		b.WaitUntil(fmt.Sprintf(`document.activeElement.dataset.op === %q`, id))
		if top := readTop(id); top < wantTop-1 || top > wantTop+1 {
			t.Errorf("after %s: the selected card is at y = %d, want %d", step, top, wantTop)
		}
	}
	d.MustRun("deny", ids[0], ids[1])
	b.WaitForText(formatCardSelector(ids[1])+".status", "approval denied")
	pressShortcut(b, strings.Repeat("j", 11))
	b.WaitUntil(fmt.Sprintf(`document.activeElement.dataset.op === %q`, ids[12]))
	pressShortcut(b, "d")
	b.WaitForText(formatCardSelector(ids[12])+".status", "Denied · not run")
	top := readTop(ids[12])
	pressShortcut(b, "c")
	assertSelectedAt("c", ids[13], top)

	pressShortcut(b, "o")
	b.WaitForText(".timeline", "")
	browser.Evaluate[bool](b, `history.back(), true`)
	assertSelectedAt("Back", ids[13], top)

	b.Navigate(d.URL+"/?after="+ids[25], "#inbox-empty")
	b.WaitForText("#inbox-empty", "Go to the oldest of the 23 waiting")
	b.Navigate(d.URL+"/?only=unsettled", "#inbox-empty")
	b.WaitForText("#inbox-empty", "No call is unsettled")
}

func TestConsoleOffersOnlyPermittedResolution(t *testing.T) {
	d := startApprovalFixture(t)
	id := d.submitUnknownPayment("lost") // It has a cost, so its subject may not resolve it.
	b, card := browser.Start(t), formatCardSelector(id)
	b.Navigate(d.createSignInLink(d.MintUserToken("dana")), card)
	b.WaitForText(card+"footer", "Only the operator")
	if browser.Evaluate[bool](b, `!!document.querySelector('[data-open="resolve"], [data-panel="resolve"]')`) {
		t.Error("the subject is offered a resolution that writ refuses")
	}

	b.Navigate(d.MustRun("console"), `[data-open="resolve"]`)
	pressShortcut(b, "jr")
	b.WaitUntil(`document.activeElement.name === "as"`)
	b.PressKeys(kb.ArrowDown + kb.Tab + "line 7 of the statement")
	saveScreenshots(b, "resolve")
	pressShortcut(b, "\r")
	b.WaitForText(card+".status", "Resolved · committed")
	b.Navigate(d.URL+"/operations/"+id, ".timeline")
	b.WaitForText("[data-note]", "line 7 of the statement")
}
