package e2e

import (
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
)

func TestRunPrintsProgressAcrossRestart(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, "")
	path := b.WriteFile("plan.yaml", "steps:\n- {name: quote, tool: echo, args: {total: 12.50}}\n- {name: charge, tool: pay, args: {id: a}, computed: {amount: steps.quote.total}}\n")
	printed := runAndScanLines(t, b.NewCommand("run", path), func(line string) {
		if words := strings.Fields(line); len(words) == 4 && words[3] == string(events.AwaitingApproval) {
			b.Restart()
			b.MustRun("approve", words[2])
		}
	})
	if strings.Count(printed, "committed") != 3 {
		t.Fatal(printed)
	}
	if again := b.Run("run", path); again.ExitCode != 1 || !strings.Contains(again.Stderr, "new --key") {
		t.Fatalf("the same plan again: %s", again)
	}
	b.assertEffects("pay:a")
}

func TestRunReportsInvalidAndFailedPlans(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, allowAllRules)
	for plan, want := range map[string]string{
		"steps:\n- name: a\n  tool: pay\n  arg: {id: a}":                 `plan.yaml:4`,
		formatPaymentSteps("a") + "compensat: true":                      `compensate`,
		"steps:\n- {name: a, tool: pay, args: {id: a}, after: [a]}":      "plan.yaml:2: steps[0]: the steps form a cycle",
		"steps:\n- {name: a, tool: pay, args: {id: a, id: b}}":           "duplicate key",
		"steps:\n- {name: a, tool: pay, args: {id: a, amount: '5 EUR'}}": "/amount",
		"": "0 steps, expected 1 to 4096",
	} {
		if out := b.RunAs(b.token, "run", b.WriteFile("plan.yaml", plan)); out.ExitCode != 1 || !strings.Contains(out.String(), want) {
			t.Errorf("%s\nwant %q, got %s", plan, want, out)
		}
	}
	b.ledger.InjectFaults("pay", "b", fault.FailBefore)
	path := b.WriteFile("plan.yaml", formatPaymentSteps("a", "b")+"compensate: true\nkey: k")
	out := b.RunAs(b.token, "run", path, "--json")
	lines := harness.DecodeJSONSequence[api.Operation](t, out.Stdout)
	if b.assertSteps(&lines[len(lines)-1], "a=compensated/committed b=failed"); out.ExitCode != 1 {
		t.Fatal(out)
	}
	assertContains(t, b.RunAs(b.token, "run", path).String(), "exit 1", "a (undo)", "step b did not commit", "nothing ran now")
	assertContains(t, b.MustRun("op", lines[0].ID), "a: compensated")
	b.assertEffects("pay:a refund:a")
}
