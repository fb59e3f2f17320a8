package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// bankFixture is a writ server with a ledger as its upstream, and a bus client for an agent of the subject ann.
type bankFixture struct {
	*harness.Writ
	t      *testing.T
	ctx    context.Context
	ledger *ledger.Ledger
	// token is the agent token, and userToken is ann's user token.
	token, userToken string
	agent            *client.Client
}

const allowAllRules = "rules: [{then: allow}]\n"

// startBank starts a bankFixture. toolSettings has the upstream's settings as members of a YAML flow map, and extraConfig is
// appended to the configuration.
func startBank(t *testing.T, toolSettings, extraConfig string) *bankFixture {
	t.Helper()
	l := ledger.Start(t)
	return startBankWithConfig(t, l, fmt.Sprintf("upstreams: {bank: {url: %q, %s}}\n%s", l.URL, toolSettings, extraConfig))
}

func startBankWithConfig(t *testing.T, l *ledger.Ledger, config string) *bankFixture {
	t.Helper()
	w := harness.Start(t, config)
	b := &bankFixture{Writ: w, t: t, ctx: testutil.NewTimeoutContext(t), ledger: l, token: w.MintAgentToken("ann", "clerk"), userToken: w.MintUserToken("ann")}
	b.agent = w.ConnectBus(b.token)
	return b
}

func newIntent(tool, args, key string) api.Intent {
	return api.Intent{Tool: tool, Args: []byte(args), Key: key}
}

// newIntentForID returns an intent with the single argument id, and the key "TOOL ID".
func newIntentForID(tool, id string) api.Intent {
	return newIntent(tool, fmt.Sprintf(`{"id":%q}`, id), tool+" "+id)
}

// newStateAssertion returns a function that requires an operation to match want, which is "STATE" or "STATE REASON".
func newStateAssertion(t testing.TB, want string) func(*api.Operation, error) *api.Operation {
	return func(op *api.Operation, err error) *api.Operation {
		t.Helper()
		if err != nil {
			t.Fatalf("want %s, got %v", want, err)
		}
		if got := formatState(op.State, op.Reason); got != want && string(op.State) != want {
			t.Fatalf("want %s, got %s: %s %s\n%s", want, got, op.Detail, op.Result, formatSteps(op))
		}
		return op
	}
}

func formatState(state events.State, reason events.Reason) string {
	return strings.TrimSpace(string(state) + " " + string(reason))
}

func (b *bankFixture) assertState(want string) func(*api.Operation, error) *api.Operation {
	return newStateAssertion(b.t, want)
}

// call sends an intent on the bus, waits until it has ended or awaits approval, and requires it to match want.
func (b *bankFixture) call(want string, in api.Intent) *api.Operation {
	b.t.Helper()
	return b.assertState(want)(b.agent.Call(b.ctx, in))
}

// waitForSettled waits until operation id has a known outcome, and requires it to match want.
func (b *bankFixture) waitForSettled(want, id string) *api.Operation {
	b.t.Helper()
	return b.assertState(want)(b.agent.WaitSettled(b.ctx, id))
}

// callMCP calls tool over MCP, and requires the response to match want.
func (b *bankFixture) callMCP(want, tool, args string, meta ...string) harness.MCPResponse {
	b.t.Helper()
	a := b.CallTool(b.token, tool, args, meta...)
	if got := formatState(a.State, a.Reason); got != want && string(a.State) != want || a.IsError == (got == "committed") {
		b.t.Fatalf("%s %s: want %s, got %s", tool, args, want, a.HTTPResponse)
	}
	return a
}

// sendAction sends an action such as approve or deny for operation id, with ann's user token.
func (b *bankFixture) sendAction(verb, id, body string) {
	b.t.Helper()
	if r := b.SendHTTP(b.userToken, http.MethodPost, "/v1/operations/"+id+"/"+verb, body); r.Status != http.StatusOK {
		b.t.Fatalf("%s %s: %s", verb, id, r)
	}
}

func (b *bankFixture) assertCommitCount(tool, id string, want int) {
	b.t.Helper()
	if got := b.ledger.CountCommitted(tool, id); got != want {
		b.t.Fatalf("%s %s took effect %d times, want %d", tool, id, got, want)
	}
}

func (b *bankFixture) waitForToolCall(tool, id string) {
	b.t.Helper()
	testutil.WaitUntil(b.t, tool+" "+id+" to reach the ledger", func() bool { return b.ledger.CountReceived(tool, id) > 0 })
}

func (b *bankFixture) delegate(from *client.Client, terms events.Delegation) (*client.Client, *events.Token) {
	b.t.Helper()
	token, err := from.Delegate(b.ctx, terms)
	if err != nil {
		b.t.Fatal(err)
	}
	return b.ConnectBus(token.AccessToken), token
}

// formatSteps formats each step of a plan as "NAME=STATE", followed by "/STATE" if it has a compensation.
func formatSteps(op *api.Operation) string {
	var lines []string
	for _, step := range op.Steps {
		line := step.Name + "=" + string(step.State)
		if undo := cmp.Or(step.Compensation, &api.Progress{}); undo.State != "" {
			line += "/" + string(undo.State)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, " ")
}
