package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil/harness"
)

// placeInRun returns intent as the only call of a turn of the run "chat-7".
func placeInRun(intent api.Intent, turn string, seenOpIDs ...string) api.Intent {
	intent.Run, intent.Turn, intent.Key, intent.Seen = "chat-7", turn, "key of "+turn, seenOpIDs
	return intent
}

func TestRunHoldsAcrossProtocolsErasureAndRebuild(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	first := b.call("committed", placeInRun(newIntentForID("pay", "a"), "1"))

	answered := b.SendHTTP(b.token, http.MethodPost, "/v1/intents", `{"tool":"pay","args":{"id":"a"},"key":"2","run":"chat-7","turn":"2"}`)
	assertContains(t, answered.Body, first.ID, `"replayed":true`, `"run":"chat-7"`, `"result"`)
	blocked := b.callMCP("not_started unseen_effect", "pay", `{"id":"b"}`, `"writ/key":"3"`, `"writ/run":"chat-7"`, `"writ/turn":"3"`)
	assertContains(t, blocked.Text, first.ID+", is committed", "Its result was:")
	assertContains(t, blocked.Result, `"unseen":[{"id":"`+first.ID)
	b.callMCP("committed", "pay", `{"id":"a"}`, `"writ/key":"4"`, `"writ/run":"chat-7"`, `"writ/turn":"4"`, fmt.Sprintf(`"writ/seen":[%q]`, first.ID))
	assertContains(t, b.MustRun("audit", "log", "--json", "--op", first.ID), `"run":"chat-7"`)
	b.MustRun("audit", "replay")

	b.MustRun("erase", "--subject", "ann")
	b.killAndRestart(true)
	if op := b.call("committed erased", placeInRun(newIntentForID("pay", "a"), "5")); op.ID != first.ID || op.Run != "" {
		t.Errorf("got operation %s in the run %q, expected %s without the run's name", op.ID, op.Run, first.ID)
	}
	b.assertCommitCount("pay", "a", 2)
	b.assertCommitCount("pay", "b", 0)
}

func TestPlanInRunCountsAsItsTools(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", "rules: [{tools: [pay], then: approve}]")
	plan := b.assertState("started")(b.agent.Submit(b.ctx, placeInRun(b.newPlanIntent("", formatPaymentSteps("a")), "1")))
	step := b.waitForSteps(plan.ID, "a=awaiting_approval").Steps[0].Operation
	assertContains(t, b.SendHTTP(b.userToken, http.MethodGet, "/v1/approvals?run=chat-7", "").Body, step, `"run":"chat-7"`)
	if other := harness.DecodeJSON[api.Inbox](t, b.SendHTTP(b.userToken, http.MethodGet, "/v1/approvals?run=other", "").Body); other.Total != 0 {
		t.Errorf("another run has %d approvals, expected 0", other.Total)
	}
	b.sendAction("approve", step, "{}")
	if op := b.call("committed", placeInRun(b.newPlanIntent("", formatPaymentSteps("a")), "2")); op.ID != plan.ID || !op.Replayed {
		t.Errorf("an identical plan got %+v, expected a replay of %s", op, plan.ID)
	}
	b.call("not_started unseen_effect", placeInRun(newIntentForID("pay", "a"), "3"))
	b.call("awaiting_approval", placeInRun(newIntentForID("pay", "b"), "4", plan.ID))
	b.call("not_started unseen_effect", placeInRun(b.newPlanIntent("", formatPaymentSteps("b")), "5", plan.ID))
}

func TestDryRunRecordsNothing(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", "rules: [{tools: [pay], when: 'args.id.size() > 1', then: deny}, {then: allow}]")
	intent := newIntentForID("pay", "a")
	intent.DryRun = true
	if op := b.call("started", intent); !op.DryRun || op.ID != "" {
		t.Errorf("got %+v, expected a dry run without an ID", op)
	}
	largeArgs := fmt.Sprintf(`{"id":%q}`, strings.Repeat("x", 20_000))
	assertContains(t, b.SendHTTP(b.token, http.MethodPost, "/v1/intents?wait=5s", `{"tool":"pay","dry_run":true,"args":`+largeArgs+`}`).Body, "policy_denied")
	assertContains(t, b.MustRun("call", "pay", `{"id":"a"}`, "--dry-run", "--wait", "5s"), "started", "nothing was recorded")
	if records := b.MustRun("audit", "log", "--json", "--tool", "pay"); strings.Contains(records, "pay") {
		t.Errorf("got the audit records %s, expected none", records)
	}
	b.assertCommitCount("pay", "a", 0)
}

func TestDelegationKeyKeepsBudgetAcrossProtocols(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	helper, token := b.delegate(b.agent, events.Delegation{Key: "task", Actor: "helper", MaxCalls: new(int64(1))})
	b.assertState("committed")(helper.Call(b.ctx, newIntentForID("pay", "a")))
	delegate := func(parentToken string) events.Token {
		return harness.DecodeJSON[events.Token](t, b.RunAs(parentToken, "delegate", "--json", "--key", "task", "--actor", "helper", "--max-calls", "1").Stdout)
	}
	if rerun := delegate(b.token); rerun.Grant != token.Grant {
		t.Errorf("a rerun got grant %s, expected %s", rerun.Grant, token.Grant)
	}
	b.killAndRestart(true)
	renewal := b.ConnectBus(delegate(b.MintAgentToken("ann", "clerk")).AccessToken)
	b.assertState("not_started budget_exhausted")(renewal.Call(b.ctx, newIntentForID("pay", "b")))
}
