package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
)

// formatPaymentQuota returns a quota on the amount of pay for each recipient. settings has more members of its YAML flow map.
func formatPaymentQuota(settings string) string {
	return "quotas: [{name: payments, tools: [pay], key: args.to, amount: args.amount, window: 24h, " + settings + "}]\n"
}

func newPaymentIntent(id, amount string) api.Intent {
	return newIntent("pay", fmt.Sprintf(`{"id":%q,"to":"carol","amount":%s}`, id, amount), id)
}

func TestConcurrentAgentsNeverExceedQuota(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules+formatPaymentQuota("max: 2.3"))
	otherSubject, start := b.ConnectBus(b.MintAgentToken("bob", "clerk")), make(chan struct{})
	var agents sync.WaitGroup
	for n := range 64 {
		parent := b.agent
		if n%2 == 0 {
			parent = otherSubject
		}
		agent, _ := b.delegate(parent, events.Delegation{Actor: fmt.Sprint("agent-", n)})
		agents.Go(func() {
			<-start
			if got := getReasonOrState(agent.Do(b.ctx, newPaymentIntent(fmt.Sprint("p", n), "0.1"))); got != "committed" && got != "quota_exceeded" {
				t.Errorf("agent %d: got %s, want committed or quota_exceeded", n, got)
			}
		})
	}
	close(start)
	if agents.Wait(); len(b.ledger.ListEffects()) != 23 {
		t.Errorf("got %d payments, want 23", len(b.ledger.ListEffects()))
	}
}

func TestQuotaSurvivesErasureAndRebuild(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules+formatPaymentQuota("max: 500"))
	b.callMCP("committed", "pay", `{"id":"a","to":"carol","amount":400}`)
	refused := b.call("not_started quota_exceeded", newPaymentIntent("b", "200"))
	if delay := refused.RetryAt.Sub(events.Now()); delay < 23*time.Hour || delay > 24*time.Hour {
		t.Errorf("got retry_at %s, want a time in 24 hours", refused.RetryAt)
	}
	if response := b.callMCP("not_started quota_exceeded", "pay", `{"id":"b","to":"carol","amount":200}`); !strings.Contains(response.String(), `"retry_at"`) {
		t.Errorf("got %s, want retry_at", response.HTTPResponse)
	}
	assertExit(t, b.Run("audit", "explain", refused.ID), 0, "payments: 200 on top of 400 exceeds 500 per 24h", `"key":"args.to"`)
	assertExit(t, b.Run("policy", "explain", "--op", refused.ID, "--config", b.ConfigPath), 0, "quota_exceeded", "200 on top of 400")
	assertExit(t, b.Run("audit", "replay"), 0, " 0 different")

	b.MustRun("erase", "--subject", "ann")
	b.Stop()
	testutil.RequireNoError(t, os.RemoveAll(filepath.Join(b.DataDir, "state")))
	b.Start()
	b.agent = b.ConnectBus(b.MintAgentToken("bob", "clerk"))
	if got := b.call("not_started quota_exceeded", newPaymentIntent("c", "200")).RetryAt; got != refused.RetryAt {
		t.Errorf("after the rebuild: got retry_at %s, want %s", got, refused.RetryAt)
	}
	b.call("committed", newPaymentIntent("d", "100"))
}

func TestQuotaAppliesInObserveModeWhatIfAndPolicyTests(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules+formatPaymentQuota("max: 400")+"observe: true\n")
	var lastID string
	for _, id := range []string{"a", "b", "c"} {
		lastID = b.call("committed", newPaymentIntent(id, "200")).ID
	}
	assertExit(t, b.Run("audit", "explain", lastID), 0, "under quota payments", "would have returned quota_exceeded")
	writeConfig := func(settings string) string {
		return b.WriteFile("proposed.yaml", fmt.Sprintf("upstreams: {bank: {url: %q}}\n", b.ledger.URL)+allowAllRules+formatPaymentQuota(settings))
	}
	assertExit(t, b.Run("audit", "what-if", "--config", writeConfig("max: 600")), 0, " 0 different")
	proposedPath := writeConfig("max: 500")
	assertExit(t, b.Run("audit", "what-if", "--config", proposedPath), 0, lastID, "refused: quota_exceeded, by quota payments", " 1 different")

	const args = `{"id":"x","to":"carol","amount":200}`
	assertExit(t, b.Run("policy", "explain", "--config", proposedPath, "pay", args, "--quota-used", "payments=300.01"), 0, "quota_exceeded", "200 on top of 300.01")
	assertExit(t, b.Run("policy", "explain", "--config", proposedPath, "pay", args, "--quota-used", "payment=1"), 1, `has no quota "payment"`)
	assertExit(t, b.Run("policy", "test", b.WriteFile("quota.test.yaml", "config: proposed.yaml\ncaller: {subject: ann}\ncases:\n"+
		"- {tool: pay, args: "+args+", quota_used: {payments: 300}, expect: allow}\n"+
		"- {tool: pay, args: "+args+", quota_used: {payments: 301}, expect: deny, reason: quota_exceeded, rule: quota payments}\n")), 0)
}

func TestQuotaRequiresOwnApprovalForStepOfApprovedPlan(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", formatPaymentQuota("max: 500, then: approve"))
	plan := b.call("awaiting_approval", harness.DecodeJSON[api.Intent](t, `{"key":"plan","plan":{"approve":true,"steps":[
		{"name":"first","tool":"pay","args":{"id":"a","to":"carol","amount":400}},
		{"name":"second","tool":"pay","args":{"id":"b","to":"carol","amount":200},"after":["first"]}]}}`))
	b.sendAction("approve", plan.ID, "{}")
	testutil.WaitUntil(t, "the second step to await approval", func() bool {
		return strings.Contains(b.MustRun("approvals"), "payments: 200 on top of 400 exceeds 500 per 24h")
	})
	b.assertCommitCount("pay", "a", 1)
	b.assertCommitCount("pay", "b", 0)
}

func TestConsoleShowsQuotas(t *testing.T) {
	tab := browser.Start(t)
	b := startBank(t, "", allowAllRules+formatPaymentQuota("max: 500, then: approve"))
	b.call("committed", newPaymentIntent("a", "400"))
	b.call("awaiting_approval", newPaymentIntent("b", "200"))
	tab.Navigate(b.MustRun("console"), ".current-user")
	for _, page := range []struct{ name, path, selector, text string }{
		{"quota-card", "/", "[data-quota]", "400 was used when approval was requested, and this call adds 200"},
		{"quota-overview", "/overview", "#quotas", "500 of args.amount per 24h for each args.to, then approve"},
	} {
		tab.Navigate(b.URL+page.path, page.selector)
		tab.WaitForText(page.selector, page.text)
		for _, width := range []int64{390, 1200} {
			if tab.SetViewport(width, 900, "light"); browser.Evaluate[bool](tab, "document.documentElement.scrollWidth > innerWidth") {
				t.Errorf("%s is wider than %d pixels", page.name, width)
			}
		}
		if dir := os.Getenv("WRIT_SCREENSHOTS"); dir != "" {
			tab.SaveScreenshot(dir, page.name)
		}
	}
}
