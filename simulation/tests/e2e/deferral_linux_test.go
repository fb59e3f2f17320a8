package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// outageFixture is a bankFixture whose tool server can be stopped, and started again at the same address.
type outageFixture struct {
	*bankFixture
	address string
	server  *httptest.Server
}

// startOutageFixture serves the ledger at host, a loopback address that no other test uses, so that its port stays free while it is
// stopped. The other parameters are those of startBank.
func startOutageFixture(t *testing.T, host, toolSettings, extraConfig string) *outageFixture {
	t.Parallel()
	f := &outageFixture{bankFixture: &bankFixture{t: t, ledger: ledger.New(t)}, address: host + ":0"}
	f.startToolServer()
	t.Cleanup(func() {
		_ = f.ledger.Close()
		_ = f.server.Listener.Close()
		f.server.CloseClientConnections()
	})
	f.bankFixture = startBankWithConfig(t, f.ledger, fmt.Sprintf("upstreams: {bank: {url: \"http://%s/mcp\", %s}}\n%s", f.address, toolSettings, extraConfig))
	return f
}

func (f *outageFixture) startToolServer() {
	f.server = fault.NewServer(f.ledger.NewServer())
	_ = f.server.Listener.Close()
	f.server.Listener = testutil.Must(net.Listen("tcp", f.address))
	f.address = f.server.Listener.Addr().String()
	f.server.Start()
}

// stopToolServer closes the server's connections, and returns once writ has none left on which it could send a call.
func (f *outageFixture) stopToolServer() {
	_ = f.server.Listener.Close()
	testutil.WaitUntil(f.t, "a read to find the server unavailable", func() bool {
		f.server.CloseClientConnections()
		return testutil.Must(f.agent.Call(f.ctx, newIntent("echo", "{}", ""))).Reason == events.UpstreamUnavailable
	})
}

// waitForStatus polls the operation opID until match is true, and returns it.
func (b *bankFixture) waitForStatus(opID, description string, match func(*api.Operation) bool) (op *api.Operation) {
	b.t.Helper()
	testutil.WaitUntil(b.t, opID+" to be "+description, func() bool {
		op = testutil.Must(b.agent.Status(b.ctx, opID))
		return match(op)
	})
	return op
}

func (b *bankFixture) waitForDeferral(opID string, reason events.Reason) *api.Operation {
	b.t.Helper()
	return b.waitForStatus(opID, "deferred", func(op *api.Operation) bool { return op.Reason == reason && strings.Contains(op.Detail, "tries again") })
}

func TestApprovedCallsWaitForServer(t *testing.T) {
	f := startOutageFixture(t, "127.0.14.1",
		"tools: {pay: {once: [args.id], cost: {usd: args.amount}}, put: {object: {id: args.id, lookup: {tool: get, args: {id: args.id}}, owner: object.owner}}}",
		"approvals: {ttl: 30d}\nquotas: [{name: payments, tools: [pay], amount: args.amount, max: 20, window: 24h}]\nrules: [{tools: [refund], then: allow}]\n")
	payer, _ := f.delegate(f.agent, events.Delegation{Actor: "payer", Budgets: map[string]string{"usd": "20"}})
	payment := f.assertState("awaiting_approval")(payer.Call(f.ctx, newIntent("pay", `{"id":"a","amount":20}`, "pay")))
	write := f.call("awaiting_approval", newIntent("put", `{"id":"ann/1","value":1}`, "put"))
	if remaining := time.Until(payment.Expires.Time()); remaining < 29*24*time.Hour {
		t.Fatalf("the request expires in %s, want 30 days", remaining)
	}

	f.stopToolServer()
	f.sendAction("approve", payment.ID, "")
	f.sendAction("approve", write.ID, "")
	planResponse := f.SendHTTP(f.token, http.MethodPost, "/v1/intents?wait=0s", `{"key":"plan","plan":{"steps":[{"name":"only","tool":"refund","args":{"id":"b"}}]}}`)
	plan := harness.DecodeJSON[api.Operation](t, planResponse.Body)
	if waiting := f.waitForDeferral(payment.ID, events.UpstreamUnavailable); waiting.State != events.Pending || waiting.Expires != payment.Expires {
		t.Fatalf("got %+v, want a pending call that expires at %s", waiting, payment.Expires)
	}
	f.waitForDeferral(write.ID, events.LookupFailed)
	f.waitForStatus(plan.ID, "waiting for its server", func(op *api.Operation) bool { return op.Steps[0].Reason == events.UpstreamUnavailable })

	f.Stop() // A kill during an attempt would leave its outcome unknown.
	f.Start()
	f.agent = f.ConnectBus(f.token)
	f.waitForDeferral(payment.ID, events.UpstreamUnavailable)
	f.startToolServer()
	for _, opID := range []string{payment.ID, write.ID, plan.ID} {
		f.waitForSettled("committed", opID)
	}
	if got := len(f.ledger.ListEffects()); got != 3 {
		t.Fatalf("got %d effects, want 3", got)
	}
	f.call("not_started quota_exceeded", newIntent("pay", `{"id":"c","amount":1}`, "over the quota"))
	assertContains(t, f.MustRun("audit", "explain", payment.ID), "deferred: upstream_unavailable")
	f.MustRun("audit", "replay")
}

func TestUnknownOutcomeIsResentWhenServerIsBack(t *testing.T) {
	f := startOutageFixture(t, "127.0.14.2", "tools: {pay: {deduplicates: {argument: request}}}", allowAllRules)
	f.ledger.InjectFaults("pay", "a", fault.StallBefore)
	payment := f.assertState("started")(f.agent.Submit(f.ctx, newIntentForID("pay", "a")))
	f.waitForToolCall("pay", "a")
	f.stopToolServer() // The stalled call ends only with the test, and runs nothing before that.
	unknown := f.assertState("outcome_unknown")(f.agent.Wait(f.ctx, payment.ID))
	assertContains(t, unknown.Detail, "may send the call again")

	f.startToolServer()
	if op := f.waitForSettled("committed", payment.ID); len(op.Result) == 0 {
		t.Fatalf("got %+v, want a result", op)
	}
	f.assertCommitCount("pay", "a", 1)
	for _, call := range f.ledger.ListCalls() {
		if call.Tool == "pay" {
			assertContains(t, call.Args, `"request":"`+payment.ID+`"`)
		}
	}
	f.MustRun("audit", "replay")
}
