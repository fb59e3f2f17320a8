package e2e

import (
	"fmt"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

func TestPolicyTestNeedsNoServer(t *testing.T) {
	t.Parallel()
	w := harness.New(t, "")
	config, tools := testutil.ResolvePath("docs", "examples", "shop.yaml"), testutil.ResolvePath("docs", "examples", "shop.tools.json")
	assertExit(t, w.Run("policy", "test", testutil.ResolvePath("docs", "examples", "shop.test.yaml")), 0, "10 cases passed")

	suite := w.WriteFile("wrong.yaml", `cases:
  - {tool: refund, args: {payment_id: p1, amount: 640}, expect: allow}
  - {tool: refund, args: {payment_id: p1, amount: 5}, expect: allow, rule: large-refunds}
  - {tool: refnd, expect: deny}
  - {tool: cancel_order, args: {order_id: "1"}, object: {userid: alice, status: pending}, expect: deny}
  - {tool: cancel_order, args: {order_id: "1"}, object: {user_id: alice, statsu: pending}, expect: deny}
caller: {subject: alice, actor: support, scopes: ["orders:cancel"]}
`)
	assertExit(t, w.Run("policy", "test", suite, "--config", config, "--tools", tools), 1,
		"wrong.yaml:2", "expected allow, got approve", `expected the rule "large-refunds"`, "unknown_tool",
		"add reason: object_not_authorized", "add reason: invalid_state")
	assertExit(t, w.Run("policy", "explain", "--config", config, "--tools", tools, "cancel_order", `{"order_id":"1"}`,
		"--subject", "alice", "--scope", "orders:cancel", "--object", `{"user_id":"alice","status":"shipped"}`), 0, "invalid_state", `object.status == "pending"`)
}

func TestObserveModeRecordsUnenforcedRefusals(t *testing.T) {
	t.Parallel()
	bank := ledger.Start(t)
	config := fmt.Sprintf(`
upstreams: {bank: {url: %s, tools: {put: {object: {id: args.id, owner: args.id}}}}}
rules: [{name: too-much, tools: [pay], when: args.amount > 100, then: deny}]
`, bank.URL)
	w := harness.Start(t, "observe: true"+config)
	token := w.MintAgentToken("dana", "agent")
	for reason, amount := range map[string]int{"policy_denied": 500, "approval_required": 5} {
		a := w.CallTool(token, "pay", fmt.Sprintf(`{"id":%q,"amount":%d}`, reason, amount))
		if a.State != events.Committed {
			t.Fatalf("got %s", a.Body)
		}
		assertExit(t, w.Run("audit", "log", "--reason", reason), 0, a.ID, "enforce mode would have returned "+reason)
	}
	if a := w.CallTool(token, "put", `{"id":"eve","value":1}`); a.Reason != events.ObjectNotAuthorized {
		t.Errorf("another's object: %s", a.Body)
	}

	w.WriteConfig(config)
	w.MustRun("reload")
	refused := w.CallTool(token, "pay", `{"id":"enforced","amount":500}`)
	if refused.Reason != events.PolicyDenied || bank.CountReceived("pay", "enforced") != 0 {
		t.Errorf("once enforced: %s", refused.Body)
	}
	assertExit(t, w.Run("policy", "explain", "--op", refused.ID), 0, "too-much", "args.amount > 100")
}
