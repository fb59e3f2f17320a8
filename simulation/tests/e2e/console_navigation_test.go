package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
)

func TestSlackLinkLeadsToCardThroughSignIn(t *testing.T) {
	d := startApprovalFixture(t)
	messages := make(chan string, 16)
	slack := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		messages <- string(body)
	}))
	t.Cleanup(slack.Close)
	d.WriteConfig(formatApprovalConfig(d.ledger) + fmt.Sprintf("notify: {webhooks: [{url: %q, format: slack}]}", slack.URL))
	d.MustRun("reload")
	id := d.submitPaymentForApproval("from-slack")
	link := regexp.MustCompile(`<(http[^|]+)\|`).FindStringSubmatch(<-messages)[1]

	b := browser.Start(t)
	b.Navigate(link, "[data-sign-in]")
	b.Navigate(d.URL+"/sign-in#mistyped", "#sign-in-error")
	b.Navigate(d.MustRun("console"), ".timeline")
	b.SetViewport(390, 800, "light")
	b.Click(formatCardSelector(id) + `[data-key="a"]`)
	b.WaitForText(".pill", "committed")
	b.Navigate(d.MustRun("console"), "[data-inbox]") // The destination is used once.
}

func TestConsoleRecoversFromBadAddresses(t *testing.T) {
	d := startApprovalFixture(t)
	id := d.submitPaymentForApproval("waiting")
	b := d.signIn()
	b.Navigate(d.URL+"/operations/"+id+"?utm_source=slack&utm_source=mail", formatCardSelector(id))
	b.Navigate(d.URL+"/grants?all=perhaps&q=planner", "[data-grant]")
	b.WaitForText("#page-notice", "The filter “all” was ignored")
	b.WaitUntil(`location.search === "?q=planner"`)
	saveScreenshots(b, "bad-filter")

	b.Navigate(d.URL+"/?only=everything", formatCardSelector(id))
	b.WaitForText("#page-notice", "only must be approvals or unsettled")
	b.WaitForText(formatCardSelector(d.submitPaymentForApproval("later")), "later")

	b.Navigate(d.URL+"/nope", ".current-user")
	b.WaitForText("h1", "Not found")
	saveScreenshots(b, "missing-page")
	if status := d.SendHTTP("", http.MethodGet, "/nope", "", "Accept", "text/html").Status; status != http.StatusNotFound {
		t.Errorf("got status %d for /nope, want 404", status)
	}

	d.WriteConfig("rules: [{then: maybe}]")
	b.Navigate(d.URL+"/overview", `[data-post="/v1/reload"]`)
	b.Click(`[data-post="/v1/reload"]`)
	b.WaitForText("#toast", "the previous configuration stays active:\n")

	b.Navigate(d.createSignInLink(d.MintUserToken("ada", "--role", events.RoleAuditor)), ".records")
	b.WaitUntil(`location.pathname === "/audit"`)
}

func TestConsoleShowsPlanFailureFirst(t *testing.T) {
	d := startApprovalFixture(t)
	var steps []string
	for index := range 8 {
		steps = append(steps, fmt.Sprintf(`{"name":"%s_%d","tool":"find","args":{"id":"a"}}`, strings.Repeat("w", 28), index))
	}
	steps = append(steps, `{"name":"too_large","tool":"pay","args":{"id":"a"},"computed":{"amount":"200000"}}`, `{"name":"last","tool":"find","args":{"id":"a"}}`)
	response := d.SendHTTP(d.agentToken, http.MethodPost, "/v1/intents?wait=1m", `{"key":"plan","plan":{"steps":[`+strings.Join(steps, ",")+`]}}`)
	b := d.signIn()
	b.SetViewport(390, 800, "light")
	b.Navigate(d.URL+"/operations/"+harness.DecodeJSON[api.Operation](t, response.Body).ID, ".graph")
	b.WaitForText(".step-failure", "Step too_large, pay, not run: policy denied")
	b.WaitForText(".node.neutral", "not reached")
	b.WaitUntil(`[".step-failure", ".node.error"].map(s => document.querySelector(s).getBoundingClientRect()).every(r => r.left >= 0 && r.right <= innerWidth && r.bottom <= innerHeight)`)
	b.WaitUntil(`[...document.querySelectorAll(".node")].every(node => node.getBoundingClientRect().width < 200)`)
	saveScreenshots(b, "plan-failure")
}
