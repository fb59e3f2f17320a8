package e2e

import (
	"net/http"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// submitWithShortToken sends each of intents over HTTP with a token that is delegated from a short-lived one, and returns the
// operations and that token. If the token expires first, as on a loaded machine, it starts again with a longer lifetime.
func (b *bankFixture) submitWithShortToken(intents ...string) (ops []api.Operation, token string) {
	b.t.Helper()
	for _, ttl := range []string{"3s", "10s", "30s"} {
		token, ops = b.delegateWithKey(b.MintAgentToken("ann", "clerk", "--ttl", ttl)), nil
		for _, intent := range intents {
			if response := b.SendHTTP(token, http.MethodPost, "/v1/intents?wait=0s", intent); response.Status < http.StatusBadRequest {
				ops = append(ops, harness.DecodeJSON[api.Operation](b.t, response.Body))
			}
		}
		if len(ops) == len(intents) && ops[len(ops)-1].State.IsRunning() {
			return ops, token
		}
	}
	b.t.Fatalf("got %+v, expected %d running operations", ops, len(intents))
	return nil, ""
}

// delegateWithKey returns the token of a keyed delegation from parentToken, or "" if that is refused.
func (b *bankFixture) delegateWithKey(parentToken string) string {
	result := b.RunAs(parentToken, "delegate", "--actor", "payer", "--key", "task", "--json")
	if result.ExitCode != 0 {
		return ""
	}
	return harness.DecodeJSON[events.Token](b.t, result.Stdout).AccessToken
}

func TestAdmittedWorkOutlastsToken(t *testing.T) {
	t.Parallel()
	b := startBank(t, "tools: {pay: {compensate: {tool: refund, args: {id: args.id, amount: args.amount}}}}", `approvals: {ttl: 72h}
rules: [{tools: [pay], when: args.amount > 1000, then: deny}, {tools: [pay], when: args.amount > 10, then: approve}, {tools: [pay], when: args.amount <= 10, then: allow}, {tools: [refund], then: allow}]
`)
	ops, token := b.submitWithShortToken(
		`{"key":"call","tool":"pay","args":{"id":"call","amount":20}}`,
		`{"key":"plan","plan":{"compensate":true,"steps":[
			{"name":"first","tool":"pay","args":{"id":"first","amount":20}},
			{"name":"second","tool":"pay","args":{"amount":1},"computed":{"id":"steps.first.id + '-next'"}},
			{"name":"denied","tool":"pay","args":{"id":"denied","amount":2000}}]}}`,
	)
	call, plan := ops[0], ops[1]
	testutil.WaitUntil(t, "the token to expire", func() bool {
		return b.SendHTTP(token, http.MethodGet, "/v1/operations/"+call.ID, "").Status == http.StatusUnauthorized
	})
	b.Restart()
	assertContains(t, b.MustRun("grants"), "payer", "expired") // It is listed while its calls wait, so that it can be revoked.

	renewed := b.ConnectBus(b.delegateWithKey(b.token))
	b.sendAction("approve", call.ID, "{}")
	byID := b.assertState("committed")(renewed.WaitSettled(b.ctx, call.ID))
	byKey := b.assertState("committed")(renewed.Call(b.ctx, newIntent("pay", `{"id":"call","amount":20}`, "call")))
	if byKey.ID != call.ID || len(byID.Result) == 0 || string(byKey.Result) != string(byID.Result) {
		t.Fatalf("got %+v by ID and %+v by key, expected the result of %s from both", byID, byKey, call.ID)
	}
	b.assertCommitCount("pay", "call", 1)

	var step api.StepStatus
	testutil.WaitUntil(t, "the first step to await approval", func() bool {
		step = testutil.Must(renewed.Status(b.ctx, plan.ID)).Steps[0]
		return step.State == events.AwaitingApproval
	})
	b.sendAction("approve", step.Operation, "{}")
	ended := b.assertState("compensated step_failed")(renewed.WaitSettled(b.ctx, plan.ID))
	if got, want := formatSteps(ended), "first=compensated/committed second=compensated/committed denied=not_started"; got != want {
		t.Fatalf("got the steps %s, want %s", got, want)
	}
}
