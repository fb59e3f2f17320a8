package e2e

import (
	"crypto/rand"
	"fmt"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// submitIntent sends an intent with a new key over HTTP, requires its state to be want, and returns the operation id.
func submitIntent(t *testing.T, w *harness.Writ, token, tool, args string, want events.State) string {
	t.Helper()
	r := w.SendHTTP(token, "POST", "/v1/intents", fmt.Sprintf(`{"tool":%q,"args":%s,"key":%q}`, tool, args, rand.Text()))
	op := harness.DecodeJSON[harness.Operation](t, r.Body)
	if op.State != want {
		t.Fatalf("%s %s: got %v, want %s", tool, args, r, want)
	}
	return op.ID
}

// waitForOutcome waits until operation id has ended, and compares its reason, or its state if it has no reason, with want.
func waitForOutcome(t *testing.T, w *harness.Writ, id, want string) {
	t.Helper()
	var output []byte
	testutil.WaitUntil(t, id+" to end as "+want, func() bool {
		output = []byte(w.Run("op", id, "--json").Stdout)
		return !harness.DecodeJSON[harness.Operation](t, output).State.IsRunning()
	})
	if parseReasonOrState(t, output) != want {
		t.Errorf("got %s, want %s", output, want)
	}
}

func TestOnlyEligibleUserTokensCanApprove(t *testing.T) {
	t.Parallel()
	w, l := startPaymentServer(t, "rules: [{tools: [pay], when: args.amount > 500, then: approve, approvers: {role: finance, count: 2}}]")
	mintFinanceToken := func(name string, flags ...string) string {
		return w.MintUserToken(name, append(flags, "--role", "finance")...)
	}
	agent, alice, dana, erin := w.MintAgentToken("alice", "agent"), mintFinanceToken("alice"), mintFinanceToken("dana"), mintFinanceToken("erin")
	own := submitIntent(t, w, agent, "pay", `{"id":"own","amount":5}`, events.AwaitingApproval)
	large := submitIntent(t, w, agent, "pay", `{"id":"large","amount":900}`, events.AwaitingApproval)
	for name, c := range map[string][2]string{
		"the agent":                  {agent, own},
		"a token derived from hers":  {requireSuccess(t, w.RunAs(alice, "delegate", "--actor", "helper")), own},
		"another person":             {dana, own},
		"her name in another tenant": {w.MintUserToken("alice", "--tenant", "acme"), own},
		"the subject, in the role":   {alice, large},
		"an agent in the role":       {w.MintAgentToken("dana", "agent", "--role", "finance"), large},
		"the role elsewhere":         {mintFinanceToken("dana", "--tenant", "acme"), large},
		"a person without the role":  {w.MintUserToken("bob"), large},
	} {
		if out := w.RunAs(c[0], "approve", c[1]); out.ExitCode != 1 {
			t.Errorf("%s: %v", name, out)
		}
	}
	requireSuccess(t, w.RunAs(alice, "approve", own, "--wait", "1m"))

	// Several tokens of one person count as one vote, and a withdrawn vote does not count.
	requireSuccess(t, w.RunAs(dana, "approve", large))
	w.RunAs(mintFinanceToken("dana"), "approve", large)
	requireSuccess(t, w.RunAs(dana, "withdraw", large))
	requireSuccess(t, w.RunAs(erin, "approve", large))
	w.Restart()
	if op := harness.DecodeJSON[api.Inspection](t, w.MustRun("op", large, "--json")); op.State != events.AwaitingApproval || len(op.Approval.Votes) != 1 {
		t.Fatalf("with one vote: %+v", op)
	}
	requireSuccess(t, w.RunAs(dana, "approve", large, "--wait", "1m"))
	if w.RunAs(dana, "withdraw", large).ExitCode != 1 || l.CountCommitted("pay", "large") != 1 || len(l.ListEffects()) != 2 {
		t.Errorf("the effects are %+v", l.ListEffects())
	}
}

func TestEditCreatesNewOperationWithAllChecks(t *testing.T) {
	t.Parallel()
	w, l := startPaymentServer(t, "rules: [{tools: [pay], when: args.amount > 500, then: deny}]")
	agent := w.MintAgentToken("alice", "agent")
	requested := submitIntent(t, w, agent, "pay", `{"id":"a","amount":90}`, events.AwaitingApproval)
	for _, args := range []string{`{"id":"a","amount":900}`, `{"id":"a","amount":"many"}`} {
		if out := w.Run("approve", requested, "--args", args); out.ExitCode != 1 {
			t.Errorf("%s: %v", args, out)
		}
	}
	edited := harness.DecodeJSON[api.Operation](t, w.MustRun("approve", requested, "--args", `{"id":"a","amount":40}`, "--wait", "1m", "--json"))
	reported := harness.DecodeJSON[api.Operation](t, w.SendHTTP(agent, "GET", "/v1/operations/"+requested, "").Body)
	if reported.Reason != events.ApprovalEdited || reported.Successor != edited.ID {
		t.Errorf("the agent is told %+v", reported)
	}
	if effects := l.ListEffects(); len(effects) != 1 || string(effects[0].Args) != `{"id":"a","amount":40}` {
		t.Errorf("the effects are %+v", effects)
	}
}

func TestEditCannotBypassPlanOrRepeatGuard(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, "rules: [{tools: [pay], when: 'has(args.amount) && args.amount <= 5', then: allow}]")
	assertEditRefused := func(id, args, wantText string) {
		t.Helper()
		assertExit(t, b.Run("approve", id, "--args", args), 1, wantText)
		b.assertState("awaiting_approval")(b.agent.Status(b.ctx, id))
	}
	plan := b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("k", formatPaymentSteps("step"))))
	assertEditRefused(b.waitForSteps(plan.ID, "step=awaiting_approval").Steps[0].Operation, `{"id":"other"}`, "cannot be edited")

	paid := b.call("committed", newIntent("pay", `{"id":"a","amount":1}`, "a"))
	assertEditRefused(b.assertState("awaiting_approval")(b.agent.Compensate(b.ctx, paid.ID)).ID, `{"id":"a","memo":"why"}`, "cannot be edited")

	b.ledger.InjectFaults("pay", "b", fault.DisconnectAfter)
	unknown := b.call("outcome_unknown", newIntent("pay", `{"id":"b","amount":1}`, "b"))
	assertEditRefused(b.call("awaiting_approval", newIntent("pay", `{"id":"b","amount":9}`, "b again")).ID, `{"id":"b","amount":1}`, unknown.ID)
	b.assertEffects("pay:a pay:b")
}

func TestRuleApproversCanResolveStandingApprovedCall(t *testing.T) {
	t.Parallel()
	b := startBank(t, "tools: {pay: {once: [args.id]}}", `rules:
- {tools: [pay], when: args.amount > 50, then: approve, approvers: {role: finance}}
- {tools: [pay], then: allow}`)
	fay, finn := b.MintUserToken("fay", "--role", "finance"), b.MintUserToken("finn", "--role", "finance")
	requested := b.call("awaiting_approval", newIntent("pay", `{"id":"a","amount":90}`, "a"))
	assertExit(t, b.RunAs(fay, "approve", requested.ID, "--args", `{"id":"a","amount":40}`, "--wait", "1m"), 0, "committed")

	requested = b.call("awaiting_approval", newIntent("pay", `{"id":"b","amount":90}`, "b"))
	b.WriteConfig(string(readFile(t, b.ConfigPath)) + "\napprovals: {ttl: 20m}")
	b.MustRun("reload")
	assertExit(t, b.RunAs(fay, "approve", requested.ID, "--wait", "1m"), 0, "committed")
	assertExit(t, b.Run("audit", "what-if", "--config", b.ConfigPath), 0, " 0 different")

	assertExit(t, b.RunAs(fay, "approve", "--for", "1h", "--tools", "pay", "--subject", "ann"), 0)
	b.ledger.InjectFaults("pay", "c", fault.DisconnectBefore)
	unknown := b.call("outcome_unknown", newIntent("pay", `{"id":"c","amount":90}`, "c"))
	assertExit(t, b.RunAs(finn, "inbox"), 0, unknown.ID)
	assertExit(t, b.RunAs(b.userToken, "resolve", unknown.ID, "--as", "not_started"), 1, "not_permitted")
	assertExit(t, b.RunAs(finn, "resolve", unknown.ID, "--as", "not_started"), 0)
	b.assertLogVerifies()
}

func TestStandingApprovalEnforcesLimits(t *testing.T) {
	t.Parallel()
	w, l := startPaymentServer(t, "")
	agent, alice := w.MintAgentToken("alice", "agent"), w.MintUserToken("alice")
	for _, unbounded := range []string{`{"tools":["pay"]}`, `{"for":"1h"}`, `{"for":"10000h","tools":["pay"]}`, `{"for":"1h","tools":["pay"],"uses":0}`, `{"for":"1h","tools":["pay"],"subject":"bob"}`} {
		if r := w.SendHTTP(alice, "POST", "/v1/standings", unbounded); r.Status < 400 {
			t.Errorf("%s: %v", unbounded, r)
		}
	}
	if out := w.RunAs(agent, "approve", "--for", "1h", "--tools", "pay"); out.ExitCode != 1 {
		t.Errorf("an agent's: %v", out)
	}
	pay := func(token string, amount int, want events.State) {
		t.Helper()
		submitIntent(t, w, token, "pay", fmt.Sprintf(`{"id":%q,"amount":%d}`, rand.Text(), amount), want)
	}
	requireSuccess(t, w.RunAs(alice, "approve", "--for", "1h", "--tools", "pay", "--when", "args.amount <= 50", "--uses", "2"))
	pay(agent, 51, events.AwaitingApproval)
	pay(w.MintAgentToken("bob", "agent"), 1, events.AwaitingApproval)
	pay(agent, 50, events.Committed)
	pay(agent, 50, events.Committed)
	pay(agent, 50, events.AwaitingApproval)

	standing := harness.DecodeJSON[api.StandingApprovalInfo](t, requireSuccess(t, w.RunAs(alice, "approve", "--for", "1h", "--tools", "refund", "--json")))
	submitIntent(t, w, agent, "refund", `{"id":"a"}`, events.Committed)
	requireSuccess(t, w.RunAs(alice, "standing", "revoke", standing.ID))
	submitIntent(t, w, agent, "refund", `{"id":"b"}`, events.AwaitingApproval)
	if len(l.ListEffects()) != 3 {
		t.Errorf("the effects are %+v", l.ListEffects())
	}
}

func TestChecksRunAgainBeforeStart(t *testing.T) {
	t.Parallel()
	l := ledger.Start(t)
	settings := "upstreams: {bank: {url: " + l.URL + ", tools: {pay: {object: {type: record, id: args.id, lookup: {tool: get, args: {id: args.id}}, owner: object.owner}}}}}\n"
	w := harness.Start(t, settings+"rules: [{tools: [put], then: allow}]")
	agent := w.MintAgentToken("alice", "agent")

	// put declares no object, so writ does not observe that it changes the record.
	changed := submitIntent(t, w, agent, "pay", `{"id":"alice/1"}`, events.AwaitingApproval)
	submitIntent(t, w, agent, "put", `{"id":"alice/1","value":2}`, events.Committed)
	w.Run("approve", changed)
	waitForOutcome(t, w, changed, "approval_invalid")

	forbidden := submitIntent(t, w, agent, "refund", `{"id":"a"}`, events.AwaitingApproval)
	w.WriteConfig(settings + "approvals: {ttl: 2s}\nrules: [{tools: [refund], then: deny}]")
	w.MustRun("reload")
	w.Run("approve", forbidden)
	waitForOutcome(t, w, forbidden, "policy_denied")

	late := submitIntent(t, w, agent, "use", `{"id":"a"}`, events.AwaitingApproval)
	waitForOutcome(t, w, late, "approval_expired")
	if w.Run("approve", late).ExitCode != 1 || len(l.ListEffects()) != 1 {
		t.Errorf("the effects are %+v", l.ListEffects())
	}
}
