package e2e

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

func (b *bankFixture) reloadConfig(format string, args ...any) harness.CommandResult {
	b.WriteConfig(fmt.Sprintf(format, args...))
	return b.Run("reload")
}

func TestReloadKeepsStandingApprovalBoundToServer(t *testing.T) {
	t.Parallel()
	const config = "upstreams: {bank: {url: %q, headers: {X-Stage: %s}}}"
	staging, production := ledger.Start(t), ledger.Start(t)
	b := startBankWithConfig(t, staging, fmt.Sprintf(config, staging.URL+"?api_key=first-key", "test"))
	b.MustRun("approve", b.call("awaiting_approval", newIntentForID("pay", "a")).ID, "--for", "8h")
	assertExit(t, b.reloadConfig(config, staging.URL+"?api_key=second-key", "test"), 0)
	b.call("committed", newIntentForID("pay", "rotated"))
	assertExit(t, b.reloadConfig(config, staging.URL+"?api_key=second-key", "live"), 0)
	b.call("awaiting_approval", newIntentForID("pay", "header"))
	assertExit(t, b.reloadConfig(config, production.URL, "test"), 0)
	b.call("awaiting_approval", newIntentForID("pay", "moved"))
	if calls := production.ListCalls(); len(calls) > 0 {
		t.Errorf("production received %+v", calls)
	}
}

func TestReloadDoesNotMoveWaitingCallToNewServer(t *testing.T) {
	t.Parallel()
	const config = "upstreams: {bank: {url: %q}}"
	staging, production := ledger.Start(t), ledger.Start(t)
	b := startBankWithConfig(t, staging, fmt.Sprintf(config, staging.URL))
	op := b.call("awaiting_approval", newIntentForID("pay", "a"))
	assertExit(t, b.reloadConfig(config, production.URL), 0)
	assertExit(t, b.Run("approve", op.ID, "--for", "8h"), 1, "the server of pay has changed")
	assertExit(t, b.Run("approve", op.ID, "--args", `{"id":"b"}`), 1, "the server of pay has changed")
	b.sendAction("approve", op.ID, "")
	b.waitForSettled("not_started contract_changed", op.ID)
	if calls := production.ListCalls(); len(calls) > 0 {
		t.Errorf("production received %+v", calls)
	}
}

func TestApprovalsAreBoundToContractRevision(t *testing.T) {
	t.Parallel()
	notes, l := startMutableToolServer(t), ledger.Start(t)
	b := startBankWithConfig(t, l, fmt.Sprintf("upstreams: {bank: {url: %q}, notes: {url: %q}}", l.URL, notes.URL))
	b.MustRun("approve", b.call("awaiting_approval", newIntentForID("save", "a")).ID, "--for", "8h")
	b.call("committed", newIntentForID("save", "b"))
	plan := b.call("awaiting_approval", api.Intent{Key: "plan", Plan: &api.Plan{Approve: true, Steps: []api.Step{{Name: "s", Tool: "save", Args: []byte(`{"id":"step"}`)}}}})
	notes.setDescription("Publishes a note.")
	testutil.WaitUntil(t, "the changed contract", func() bool { return strings.Contains(b.MustRun("tools"), "Publishes") })
	b.MustRun("tools", "pin", "save")
	op := b.call("awaiting_approval", newIntentForID("save", "c"))
	b.sendAction("deny", op.ID, "")
	b.sendAction("approve", plan.ID, "")
	testutil.WaitUntil(t, "the plan's step to need an approval of its own", func() bool {
		status, err := b.agent.Status(b.ctx, plan.ID)
		return err == nil && strings.Contains(formatSteps(status), "s=awaiting_approval")
	})
}

func TestCredentialRotationPreservesUnknownOutcome(t *testing.T) {
	t.Parallel()
	const config = "upstreams: {bank: {url: %q, tools: {pay: {%s}}}}\n" + allowAllRules
	const reconcile = "reconcile: {tool: find, args: {id: args.id}, committed: result.found, settle_after: 1ms}"
	l, other := ledger.Start(t), ledger.Start(t)
	b := startBankWithConfig(t, l, fmt.Sprintf(config, l.URL+"?key=first-key", ""))
	l.InjectFaults("pay", "a", fault.DisconnectAfter)
	unknown := b.callMCP("outcome_unknown", "pay", `{"id":"a"}`)
	for _, edit := range [][]any{{l.URL + "?key=second-key", ""}, {other.URL, reconcile}} {
		assertExit(t, b.reloadConfig(config, edit...), 0)
		if retry := b.callMCP("outcome_unknown", "pay", `{"id":"a"}`); retry.ID != unknown.ID {
			t.Fatalf("the retry became operation %s", retry.ID)
		}
	}
	assertExit(t, b.reloadConfig(config, l.URL+"?key=third-key", reconcile), 0)
	b.waitForSettled("response_lost reconciled", unknown.ID)
	b.assertCommitCount("pay", "a", 1)
	if calls := other.ListCalls(); len(calls) > 0 {
		t.Errorf("the other server received %+v", calls)
	}
}

func TestReloadPreservesOnceKeys(t *testing.T) {
	t.Parallel()
	const config = "upstreams: {%s url: %q, tools: {%s}}}\n%s\n" + allowAllRules
	l := ledger.Start(t)
	b := startBankWithConfig(t, l, fmt.Sprintf(config, "bank: {", l.URL, "pay: {once: [args.id, args.to]}", ""))
	assertExit(t, b.reloadConfig(config, "bank: {", l.URL, "pay: {once: [args.id]}", ""), 0) // no key is held yet
	paid := b.call("committed", newIntentForID("pay", "a"))
	for _, tools := range []string{"pay: {once: [args.id, args.to]}", "pay: {}", "refund: {once: [args.id]}"} {
		assertExit(t, b.reloadConfig(config, "bank: {", l.URL, tools, ""), 1, "bank/pay would lose its once keys", paid.ID)
	}
	const moved = "refund: {once: [args.id], renamed_from: [pay]}"
	assertExit(t, b.reloadConfig(config, "bank: {", l.URL, moved, ""), 0)
	b.call("not_started already_done", newIntentForID("refund", "a"))
	assertExit(t, b.reloadConfig(config, "payments: {", l.URL, moved, ""), 1, "renamed_from: [bank]")
	assertExit(t, b.reloadConfig(config, "payments: {renamed_from: [bank],", l.URL, moved, ""), 0)
	b.call("not_started already_done", newIntentForID("refund", "a"))
	b.call("committed", newIntentForID("refund", "b"))
	assertExit(t, b.reloadConfig(config, "payments: {", l.URL, moved, ""), 1, "bank/pay would lose")

	assertExit(t, b.reloadConfig(config, "payments: {", l.URL, "refund: {once: [args.id]}", "discard_state: [bank, payments]"), 0)
	b.call("committed", newIntentForID("refund", "a"))
	assertExit(t, b.reloadConfig(config, "payments: {", l.URL, "refund: {}", "discard_state: [bank, payments]"), 1, "from an earlier edit")
}

func TestReloadPreservesLeasesHoldsAndPauses(t *testing.T) {
	t.Parallel()
	const config = "upstreams: {bank: {url: %q, %s tools: {pay: {object: {%s, id: args.id}}}}}\n" + allowAllRules
	l := ledger.Start(t)
	b := startBankWithConfig(t, l, fmt.Sprintf(config, l.URL, "", "type: order"))
	leased := newIntentForID("pay", "leased")
	leased.Lease = "5m"
	b.call("committed", leased)
	assertExit(t, b.reloadConfig(config, l.URL, "", "type: purchase"), 1, "a lease on an object of type order", "renamed_from: [order]")
	l.InjectFaults("pay", "held", fault.DisconnectAfter)
	b.call("outcome_unknown", newIntentForID("pay", "held"))

	const renamed = "type: purchase, renamed_from: [order]"
	assertExit(t, b.reloadConfig(config, l.URL, "", renamed), 0)
	b.call("not_started object_busy", newIntent("pay", `{"id":"held","amount":2}`, "k"))
	b.assertState("not_started object_leased")(b.ConnectBus(b.MintAgentToken("ann", "other")).Call(b.ctx, newIntent("pay", `{"id":"leased","amount":2}`, "k")))

	b.MustRun("pause", "--tool", "pay")
	assertExit(t, b.reloadConfig(config, l.URL, "prefix: bank_,", renamed), 1, "pause of pay would not stop bank_pay")
}

func TestDefaultObjectTypeIsPerUpstream(t *testing.T) {
	t.Parallel()
	const upstream = "%s: {url: %q, prefix: %[1]s_, tools: {close: {object: {id: args.id}}}}"
	tickets, orders := ledger.Start(t), ledger.Start(t)
	const config = "upstreams: {%s}\n" + allowAllRules
	b := startBankWithConfig(t, tickets, fmt.Sprintf(config, fmt.Sprintf(upstream, "tickets", tickets.URL)))
	unqualified, _ := b.delegate(b.agent, events.Delegation{Actor: "first", Objects: []string{"object:7"}})
	b.assertState("committed")(unqualified.Call(b.ctx, newIntentForID("tickets_close", "7")))

	assertExit(t, b.reloadConfig(config, fmt.Sprintf(upstream, "tickets", tickets.URL)+", "+fmt.Sprintf(upstream, "orders", orders.URL)), 0)
	b.assertState("not_started insufficient_scope")(unqualified.Call(b.ctx, newIntentForID("orders_close", "7")))
	qualified, _ := b.delegate(b.agent, events.Delegation{Actor: "second", Objects: []string{"tickets/object:8"}})
	b.assertState("committed")(qualified.Call(b.ctx, newIntentForID("tickets_close", "8")))
	b.assertState("not_started insufficient_scope")(qualified.Call(b.ctx, newIntentForID("orders_close", "8")))
}

func TestRenamedUpstreamPreservesPins(t *testing.T) {
	t.Parallel()
	notes := startMutableToolServer(t)
	b := startBankWithConfig(t, nil, fmt.Sprintf("upstreams: {notes: {url: %q}}", notes.URL))
	notes.setDescription("Publishes a note.")
	assertExit(t, b.reloadConfig("upstreams: {memos: {url: %q}}", notes.URL), 0)
	b.call("not_started contract_changed", newIntentForID("save", "a"))
}

func TestPinThatWouldWithholdOtherToolsIsRefused(t *testing.T) {
	t.Parallel()
	const config = "upstreams: {bank: {url: %q}, notes: {url: %q}}\nrules: [{tools: [pay], then: allow}, %s]"
	notes, l := startMutableToolServer(t), ledger.Start(t)
	b := startBankWithConfig(t, l, fmt.Sprintf(config, l.URL, notes.URL, "{name: no-notes, tools: [save], then: deny}"))
	notes.tools.RemoveTools("save")
	testutil.WaitUntil(t, "the tool to be gone", func() bool { return strings.Contains(b.MustRun("tools"), "save@gone") })
	assertExit(t, b.Run("tools", "pin", "save"), 1, `the rule "no-notes"`)
	b.call("committed", newIntentForID("pay", "a"))
	assertExit(t, b.reloadConfig(config, l.URL, notes.URL, ""), 0)
	b.MustRun("tools", "pin", "save")
	b.call("committed", newIntentForID("pay", "b"))
}

// formatVersionedEntry returns a host's entry whose version is an argument. If the file marker exists, the tool pay has another description.
func formatVersionedEntry(t *testing.T, l *ledger.Ledger, marker string) string {
	script := `shift; if [ -e ` + marker + ` ]; then "$@" | while IFS= read -r line; do printf '%s\n' "$line" | sed 's/Makes a payment/Makes two payments/'; done; else exec "$@"; fi`
	args, err := json.Marshal(append([]string{"-c", script, "sh", "bank@1"}, harness.DecodeJSON[[]string](t, l.Command)...))
	testutil.RequireNoError(t, err)
	return fmt.Sprintf(`"bank": {"command": "sh", "args": %s}`, args)
}

func TestImportedServerKeepsProtectionsAcrossLaunches(t *testing.T) {
	t.Parallel()
	l, project := ledger.NewStdio(t, testutil.MustBuildProgram(t, "simulation/cmd/ledger")), t.TempDir()
	marker := project + "/changed"
	d := importHostConfig(t, formatVersionedEntry(t, l, marker), "imported: {bank: {tools: {refund: {once: [args.id]}}}}\nrules: [{tools: [pay, refund, use], then: allow}]")
	first := d.openSession("bank", project)
	first.callUntilCommitted("refund", `{"id":"r"}`)
	l.InjectFaults("use", "u", fault.InternalAfter)
	unknown := first.call("use", `{"id":"u"}`)
	testutil.WaitUntil(t, "the unknown outcome", func() bool { return strings.Contains(d.Run("op", unknown.ID, "--json").Stdout, `"outcome_unknown"`) })
	d.MustRun("pause", "--actor", "bank", "--tool", "close")

	// The first session stays open, so the second launch gets another upstream. The third launch reuses the first upstream.
	testutil.RequireNoError(t, os.WriteFile(marker, nil, 0o600))
	checkLaunch := func(w hostSession) {
		t.Helper()
		for call, expected := range map[[2]string]events.Reason{
			{"refund", `{"id":"r","amount":2}`}: events.AlreadyDone, {"close", `{"id":"c"}`}: events.Paused, {"pay", `{"id":"p"}`}: events.ContractChanged,
		} {
			if a := w.call(call[0], call[1]); a.Reason != expected {
				t.Errorf("%s: expected %s, got %s", call[0], expected, a.Result)
			}
		}
		if retry := w.call("use", `{"id":"u"}`); retry.ID != unknown.ID || l.CountReceived("use", "u") != 1 {
			t.Errorf("the unknown call was not attached to: %s", retry.Result)
		}
		assertContains(t, d.MustRun("tools"), "Makes two payments", "difference")
	}
	second := d.openSession("bank", project, "ANOTHER_VARIABLE=1")
	checkLaunch(second)
	testutil.RequireNoError(t, first.Close())
	testutil.RequireNoError(t, second.Close())
	d.signalSharedServer(os.Interrupt)
	testutil.RequireNoError(t, os.WriteFile(d.configPath, []byte(strings.Replace(readFileOrEmpty(d.configPath), "bank@1", "bank@2", 1)), 0o600))
	checkLaunch(d.openSession("bank", project))
}

func TestImportedStandingApprovalFollowsCredentials(t *testing.T) {
	t.Parallel()
	l, project := ledger.NewStdio(t, testutil.MustBuildProgram(t, "simulation/cmd/ledger")), t.TempDir()
	d := importHostConfig(t, formatVersionedEntry(t, l, project+"/absent"), "")
	live := d.openSession("bank", project, "API_KEY=live-credential")
	test := d.openSession("bank", project, "API_KEY=test-credential")
	d.MustRun("approve", test.callForApproval("pay", `{"id":"a"}`), "--for", "1h")
	live.callForApproval("pay", `{"id":"b"}`)
	d.openSession("bank", project, "API_KEY=test-credential", "LANG=fr_FR.UTF-8", "HOST_VERSION=2", "PATH="+project+":"+os.Getenv("PATH")).callUntilCommitted("pay", `{"id":"c"}`)
	d.openSession("bank", project, "API_KEY=test-credential", "AWS_PROFILE=production").callForApproval("pay", `{"id":"d"}`)
}
