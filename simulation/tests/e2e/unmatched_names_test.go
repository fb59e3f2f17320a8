package e2e

import (
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

func TestPauseReportsUnmatchedNames(t *testing.T) {
	t.Parallel()
	bank := ledger.Start(t)
	w := harness.Start(t, "upstreams: {bank: {url: "+bank.URL+", tenants: [default, 'shop-*']}}\nrules: [{then: allow}]")
	d := &approvalFixture{w, t, bank, w.MintAgentToken("dana", "assistant")}
	pay := func(token string, want events.State) {
		t.Helper()
		d.submit(token, formatIntentJSON("pay", `{"id":"`+events.NewID()+`","amount":1}`), want)
	}
	pay(d.agentToken, events.Committed)
	pay(w.MintAgentToken("eve", "bot", "--tenant", "shop-north"), events.Committed)
	for _, test := range [][]string{
		{`did you mean "assistant"?`, "--actor", "Assistant"},
		{`did you mean "bot"?`, "--actor", "bot "},
		{"with a space", "--actor", " crawler"},
		{`did you mean "default"?`, "--tenant", "defaul"},
		{`did you mean "shop-north"?`, "--tenant", "shop-North"},
		{"only reads", "--tool", "find", "--effects"},
		{`did you mean "pay"?`, "--tool", "Pay"},
	} {
		assertExit(t, d.Run(append([]string{"pause"}, test[1:]...)...), 1, "nothing was paused", test[0])
	}
	if status := d.MustRun("status"); strings.Contains(status, "paused") {
		t.Errorf("a refused pause was recorded:\n%s", status)
	}

	assertExit(t, d.Run("pause", "--tenant", "shop-nroth"), 0, "nothing matches", `did you mean "shop-north"?`)
	assertExit(t, d.Run("pause", "--actor", "bot", "--tenant", "default"), 0, "nothing matches")
	assertExit(t, d.Run("pause", "--actor", "crawler"), 0, "nothing matches")
	pay(w.MintAgentToken("dana", "crawler"), events.NotStarted)
	assertExit(t, d.Run("pause", "--actor", "Assistant", "--force"), 0, "nothing matches")
	pay(w.MintAgentToken("dana", "Assistant"), events.NotStarted)
	pay(d.agentToken, events.Committed)
	if out := d.MustRun("pause", "--actor", "assistant"); strings.Contains(out, "nothing matches") {
		t.Errorf("pausing a known agent printed %s", out)
	}
	pay(d.agentToken, events.NotStarted)
}

func TestDelegationRefusesUnmatchedTools(t *testing.T) {
	d := startApprovalFixture(t)
	for _, tools := range []string{"refnud", "Refund", "pay,refnud"} {
		assertExit(t, d.RunAs(d.agentToken, "delegate", "--actor", "helper", "--tools", tools), 1, "matches no tool", `did you mean "refund"?`)
	}
	assertExit(t, d.RunAs(d.agentToken, "delegate", "--actor", "helper", "--tools", "ref*,resources/read"), 0)
}
