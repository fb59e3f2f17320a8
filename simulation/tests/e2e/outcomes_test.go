package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

func TestToolFaultsMapToStates(t *testing.T) {
	t.Parallel()
	child := ledger.NewStdio(t, testutil.MustBuildProgram(t, "simulation/cmd/ledger"))
	for _, b := range []*bankFixture{
		startBank(t, "tools: {pay: {timeout: 5s}}", allowAllRules),
		startBankWithConfig(t, child, "upstreams: {bank: {command: "+child.Command+", tools: {pay: {timeout: 5s}}}}\n"+allowAllRules),
	} {
		for _, c := range []struct {
			fault   fault.Fault
			want    string
			commits int
		}{
			{"", "committed", 1},
			{fault.FailBefore, "failed tool_error", 0},
			{fault.FailAfter, "failed tool_error", 1},
			{fault.InternalBefore, "outcome_unknown", 0},
			{fault.InternalAfter, "outcome_unknown", 1},
			{fault.DisconnectBefore, "outcome_unknown", 0},
			{fault.DisconnectAfter, "outcome_unknown", 1},
			{fault.StallAfter, "outcome_unknown", 1},
		} {
			id := "p-" + string(c.fault)
			b.ledger.InjectFaults("pay", id, c.fault)
			op := b.call(c.want, newIntentForID("pay", id))
			again := b.call(c.want, newIntentForID("pay", id))
			if b.assertCommitCount("pay", id, c.commits); again.ID != op.ID || !again.Replayed || b.ledger.CountReceived("pay", id) != 1 {
				t.Fatalf("%s: the retry got %+v, and the ledger %d calls", id, again, b.ledger.CountReceived("pay", id))
			}
		}
		b.ledger.ReleaseStalls("pay", "p-stall_after")
	}
}

func TestStatusIsEqualOnAllProtocols(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	id := b.callMCP("committed", "pay", `{"id":"a"}`, `"writ/key":"the key"`).ID
	path := "/v1/operations?key=" + url.QueryEscape("the key")
	for protocol, op := range map[string]*api.Operation{
		"bus by id":   b.assertState("committed")(b.agent.Status(b.ctx, id)),
		"bus by key":  b.assertState("committed")(b.agent.Find(b.ctx, "the key")),
		"HTTP by id":  new(harness.DecodeJSON[api.Operation](t, b.SendHTTP(b.token, http.MethodGet, "/v1/operations/"+id, "").Body)),
		"HTTP by key": new(harness.DecodeJSON[api.Operation](t, b.SendHTTP(b.token, http.MethodGet, path, "").Body)),
		"CLI":         new(harness.DecodeJSON[api.Operation](t, b.MustRun("op", id, "--json"))),
	} {
		if op.ID != id || op.State != events.Committed || !strings.Contains(string(op.Result), "count") {
			t.Errorf("%s: %+v", protocol, op)
		}
	}
	b.callMCP("committed", "writ_wait", fmt.Sprintf(`{"operation":%q}`, id))

	for _, other := range []string{b.MintAgentToken("bob", "clerk"), b.MintAgentToken("ann", "clerk", "--tenant", "acme")} {
		c := b.ConnectBus(other)
		for _, request := range []func() (*api.Operation, error){
			func() (*api.Operation, error) { return c.Status(b.ctx, id) },
			func() (*api.Operation, error) { return c.Status(b.ctx, "no-such-id") },
			func() (*api.Operation, error) { return c.Find(b.ctx, "the key") },
			func() (*api.Operation, error) { return c.Cancel(b.ctx, id) },
			func() (*api.Operation, error) { return c.Repeat(b.ctx, id) },
			func() (*api.Operation, error) { return c.Compensate(b.ctx, id) },
		} {
			_, err := request()
			assertRefusal(t, err, events.NotFound, "there is no such operation")
		}
	}
}

func TestReconciliationSettlesOnlyProvenOutcomes(t *testing.T) {
	t.Parallel()
	b := startBank(t, `tools: {
  pay: {reconcile: {tool: find, args: {id: args.id}, committed: result.found, settle_after: 1s}},
  refund: {reconcile: {tool: find, args: {id: args.id}, committed: result.refunded}},
  put: {reconcile: {tool: get, args: {id: args.id}, committed: result.value == args.value, result: result}}}`, allowAllRules)
	b.ledger.InjectFaults("refund", "doubt", fault.DisconnectBefore)
	inDoubt := b.call("outcome_unknown", newIntentForID("refund", "doubt"))

	b.ledger.InjectFaults("pay", "made", fault.DisconnectAfter)
	b.ledger.InjectFaults("find", "made", fault.FailBefore, fault.InternalBefore)
	b.waitForSettled("response_lost reconciled", b.call("outcome_unknown", newIntentForID("pay", "made")).ID)

	b.ledger.InjectFaults("put", "x", fault.DisconnectAfter)
	recovered := b.waitForSettled("committed reconciled", b.call("outcome_unknown", newIntent("put", `{"id":"x","value":7}`, "k")).ID)
	assertContains(t, recovered.Result, `"value":7`)

	b.ledger.InjectFaults("pay", "unmade", fault.DisconnectBefore)
	notApplied := b.call("outcome_unknown", newIntentForID("pay", "unmade"))
	b.Restart()
	b.waitForSettled("not_started reconciled", notApplied.ID)

	// Without settle_after, repeated "not found" results do not settle the outcome.
	testutil.WaitUntil(t, "a second reconciliation attempt", func() bool { return b.ledger.CountReceived("find", "doubt") > 1 })
	b.assertState("outcome_unknown")(b.agent.Status(b.ctx, inDoubt.ID))
	assertContains(t, b.SendHTTP(b.userToken, http.MethodGet, "/v1/inbox", "").Body, inDoubt.ID, `"evidence"`)
	b.MustRun("resolve", inDoubt.ID, "--as", "not_started")
	b.waitForSettled("not_started resolved", inDoubt.ID)

	b.ledger.InjectFaults("pay", "unheard", fault.DisconnectBefore)
	b.ledger.InjectFaults("find", "unheard", slices.Repeat([]fault.Fault{fault.FailBefore}, 20)...)
	b.call("outcome_unknown", newIntentForID("pay", "unheard"))
	testutil.WaitUntil(t, "an error as evidence", func() bool {
		return strings.Contains(string(b.SendHTTP(b.userToken, http.MethodGet, "/v1/inbox", "").Body), fault.ErrorMessage)
	})
	b.assertEffects("pay:made put:x")
}

func TestOnceKeyAppliesAcrossAgentsAndKeys(t *testing.T) {
	t.Parallel()
	b := startBank(t, `tools: {pay: {once: [args.id]}, refund: {once: [args.id], clean_failure: 'result == "injected fault"'}}`, allowAllRules)
	first := b.call("committed", newIntentForID("pay", "a"))
	reworded := newIntent("pay", `{"memo":"again","id":"a"}`, "another key")
	if op := b.call("not_started already_done", reworded); op.Earlier != first.ID {
		t.Fatalf("the refusal points to %q", op.Earlier)
	}
	if op := b.assertState("not_started already_done")(b.ConnectBus(b.MintAgentToken("bob", "other")).Call(b.ctx, reworded)); op.Earlier != "" {
		t.Fatal("another subject was shown the operation")
	}
	b.assertCommitCount("pay", "a", 1)

	b.ledger.InjectFaults("pay", "b", fault.FailAfter)
	failed := b.call("failed", newIntentForID("pay", "b"))
	b.call("not_started once_held", newIntent("pay", `{"id":"b"}`, "retry"))
	b.MustRun("resolve", failed.ID, "--as", "committed")
	b.call("not_started already_done", newIntent("pay", `{"id":"b"}`, "retry"))
	b.assertCommitCount("pay", "b", 1)

	b.ledger.InjectFaults("refund", "c", fault.FailBefore)
	b.call("failed", newIntentForID("refund", "c"))
	b.call("committed", newIntent("refund", `{"id":"c"}`, "after a clean failure"))
}

func TestOnlyIdempotentCallsAreRetried(t *testing.T) {
	t.Parallel()
	b := startBank(t, "tools: {pay: {deduplicates: {argument: request}}, echo: {kind: read}}", allowAllRules)
	// readOnlyHint alone is an unverified claim of the server, so the call is not retried.
	b.ledger.InjectFaults("find", "claimed", fault.DisconnectAfter)
	b.call("failed", newIntentForID("find", "claimed"))
	if n := b.ledger.CountReceived("find", "claimed"); n != 1 {
		t.Fatalf("a tool that only calls itself read-only was sent %d times", n)
	}
	b.ledger.InjectFaults("echo", "flaky", fault.DisconnectBefore)
	b.call("committed", newIntentForID("echo", "flaky"))
	b.ledger.InjectFaults("echo", "down", slices.Repeat([]fault.Fault{fault.DisconnectBefore}, 20)...)
	b.call("failed", newIntentForID("echo", "down"))
	if n := b.ledger.CountReceived("echo", "down"); n < 2 || n > 8 {
		t.Fatalf("a read was sent %d times", n)
	}

	b.ledger.InjectFaults("pay", "a", fault.DisconnectAfter)
	op := b.call("committed", newIntentForID("pay", "a"))
	sent := slices.DeleteFunc(b.ledger.ListCalls(), func(c ledger.Call) bool { return c.Tool != "pay" })
	if len(sent) != 2 {
		t.Fatalf("got %+v", sent)
	}
	for _, call := range sent {
		assertContains(t, call.Args, `"request":"`+op.ID+`"`)
		assertContains(t, call.Meta["writ/operation-id"], op.ID)
	}
}

func TestCompensationIsSeparateOperation(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, "rules: [{tools: [pay, use], then: allow}]")
	paid := b.call("committed", newIntentForID("pay", "a"))
	b.ledger.InjectFaults("refund", "a", fault.FailBefore, fault.DisconnectAfter)
	for _, want := range []string{"failed", "outcome_unknown"} {
		undo := b.assertState("awaiting_approval")(b.agent.Compensate(b.ctx, paid.ID))
		b.sendAction("approve", undo.ID, "")
		b.assertState(want)(b.agent.Wait(b.ctx, undo.ID))
		if paid = b.assertState("committed")(b.agent.Status(b.ctx, paid.ID)); paid.Compensation != undo.ID || undo.Earlier != paid.ID {
			t.Fatalf("the two are not linked: %+v, %+v", paid, undo)
		}
	}
	if again := b.assertState("outcome_unknown")(b.agent.Compensate(b.ctx, paid.ID)); again.ID != paid.Compensation {
		t.Fatalf("an unknown compensation was made again, as %s", again.ID)
	}
	b.sendAction("resolve", paid.Compensation, `{"as":"committed"}`)
	b.waitForSettled("compensated", paid.ID)
	b.assertCommitCount("refund", "a", 1)

	b.ledger.InjectFaults("pay", "b", fault.DisconnectAfter)
	_, err := b.agent.Compensate(b.ctx, b.call("outcome_unknown", newIntentForID("pay", "b")).ID)
	assertRefusal(t, err, events.InvalidState, "known to have happened")
	_, err = b.agent.Compensate(b.ctx, b.call("committed", newIntentForID("use", "c")).ID)
	assertRefusal(t, err, events.InvalidRequest, "no compensation declared")
}

func TestCompensationIsBoundToOriginalServer(t *testing.T) {
	t.Parallel()
	const config = "upstreams: {%s: {url: %q, tools: {pay: {once: [args.id], compensate: {tool: refund, args: {id: args.id}}}}}}\n" + allowAllRules
	first, second := ledger.Start(t), ledger.Start(t)
	b := startBankWithConfig(t, first, fmt.Sprintf(config, "bank", first.URL))
	paid := b.call("committed", newIntentForID("pay", "a"))

	for _, address := range []string{first.URL, second.URL} {
		b.WriteConfig(fmt.Sprintf(config, "payments", address))
		assertExit(t, b.Run("reload"), 1, "would lose its once keys")
	}
	b.call("not_started already_done", newIntent("pay", `{"id":"a"}`, "again"))

	b.WriteConfig(fmt.Sprintf(config, "bank", second.URL))
	b.MustRun("reload")
	b.assertState("not_started contract_changed")(b.agent.Compensate(b.ctx, paid.ID))
	if retry := b.call("committed", newIntentForID("pay", "a")); retry.ID != paid.ID {
		t.Errorf("the retry became operation %s", retry.ID)
	}
	if calls := second.ListCalls(); len(calls) > 0 {
		t.Errorf("the second server got %+v", calls)
	}
}
