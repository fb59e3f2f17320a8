package e2e

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"writ/bus/client"
	"writ/cmd/writ/shop"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// shopFixture is an in-memory shop and the writ configuration for it.
type shopFixture struct {
	*shop.Shop
	config string
}

func startShop(t *testing.T) shopFixture {
	s := shop.NewInMemory()
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	return shopFixture{s, "upstreams:\n  shop:\n    url: " + server.URL + shop.ToolsConfig}
}

func (f shopFixture) assertEffectCount(t *testing.T, want int) {
	t.Helper()
	if got, err := f.CountEffects(t.Context()); err != nil || got != want {
		t.Errorf("the shop made %d changes (%v), want %d", got, err, want)
	}
}

// parseReasonOrState returns the reason of the operation or refusal in body, or its state if it has no reason.
func parseReasonOrState(t *testing.T, body []byte) string {
	op := harness.DecodeJSON[harness.Operation](t, body)
	return cmp.Or(string(op.Reason), string(op.State))
}

func getReasonOrState(op *api.Operation, err error) string {
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		return string(refusal.Code)
	} else if errors.Is(err, client.ErrUnauthorized) {
		return string(events.IdentityRequired)
	} else if err != nil {
		return err.Error()
	}
	return cmp.Or(string(op.Reason), string(op.State))
}

// newProtocolCallers returns a function for each protocol that makes a call with a new key and returns its reason or state.
func newProtocolCallers(t *testing.T, w *harness.Writ) map[string]func(token, tool, args string) string {
	return map[string]func(token, tool, args string) string{
		"MCP": func(token, tool, args string) string {
			a := w.CallTool(token, tool, args, `"writ/key":"`+rand.Text()+`"`)
			if a.Status != 200 {
				return parseReasonOrState(t, a.Body)
			}
			return cmp.Or(string(a.Reason), string(a.State))
		},
		"HTTP": func(token, tool, args string) string {
			return parseReasonOrState(t, w.SendHTTP(token, "POST", "/v1/intents", fmt.Sprintf(`{"tool":%q,"args":%s,"key":%q}`, tool, args, rand.Text())).Body)
		},
		"bus": func(token, tool, args string) string {
			c, err := client.Connect(t.Context(), w.URL, token)
			if err != nil {
				return getReasonOrState(nil, err)
			}
			defer c.Close()
			return getReasonOrState(c.Call(t.Context(), api.Intent{Tool: tool, Args: []byte(args), Key: rand.Text()}))
		},
	}
}

// Each row also has the errors of all later rows, so the expected reason depends on the order of the checks.
func TestChecksRunInDocumentedOrder(t *testing.T) {
	t.Parallel()
	orders := startShop(t)
	w := harness.Start(t, orders.config)
	unscoped, alice := w.MintAgentToken("alice", "agent"), w.MintAgentToken("alice", "agent", "--scope", "orders:cancel")
	bob, otherActor := w.MintAgentToken("bob", "agent", "--scope", "orders:cancel"), w.MintAgentToken("alice", "other", "--scope", "orders:cancel")
	noSubject := w.MustRun("token", "--workload", "runtime", "--actor", "agent")
	cancel := func(token, args, key, approval string) (string, string) {
		op, err := w.ConnectBus(token).Call(t.Context(), api.Intent{Tool: "cancel_order", Args: []byte(args), Key: key, Approval: approval})
		if err != nil {
			return getReasonOrState(op, err), ""
		}
		return getReasonOrState(op, err), op.ID
	}
	const first, second, shipped = `{"order_id":"1"}`, `{"order_id":"2"}`, `{"order_id":"3"}`
	_, approval := cancel(alice, first, "held", "")
	for n, c := range []struct{ token, args, key, want string }{
		{noSubject, `{}`, "", "identity_required"},
		{unscoped, `{}`, "a", "request_incomplete"},
		{unscoped, shipped, "", "request_incomplete"},
		{w.MintAgentToken("bob", "agent"), shipped, "b", "insufficient_scope"},
		{bob, shipped, "c", "object_not_authorized"},
		{bob, `{"order_id":"404"}`, "d", "object_not_authorized"},
		{alice, shipped, "e", "invalid_state"},
		{alice, second, "f", "approval_invalid"},
		{otherActor, first, "g", "approval_invalid"},
		{alice, first, "h", "approval_invalid"},
	} {
		if got, _ := cancel(c.token, c.args, c.key, approval); got != c.want {
			t.Errorf("row %d: got %s, want %s", n, got, c.want)
		}
	}
	for protocol, call := range newProtocolCallers(t, w) {
		got := []string{call("x", "cancel_order", `{}`), call(unscoped, "cancel_order", `{}`), call(unscoped, "cancel_order", shipped), call(bob, "cancel_order", shipped), call(alice, "cancel_order", shipped)}
		if want := "identity_required request_incomplete insufficient_scope object_not_authorized invalid_state"; strings.Join(got, " ") != want {
			t.Errorf("%s: got %v", protocol, got)
		}
	}
	orders.assertEffectCount(t, 0)

	w.MustRun("approve", approval, "--wait", "1m")
	if got, id := cancel(alice, first, "held", approval); got != "committed" || id != approval {
		t.Errorf("the approved call again: %s, as %s", got, id)
	}
	if got, _ := cancel(alice, second, "i", approval); got != "approval_invalid" {
		t.Errorf("a consumed approval: %s", got)
	}
	orders.assertEffectCount(t, 1)
}

func startPaymentServer(t *testing.T, extraConfig string) (*harness.Writ, *ledger.Ledger) {
	l := ledger.Start(t)
	return harness.Start(t, "upstreams: {bank: {url: "+l.URL+", tools: {pay: {object: {type: payment, id: args.id}, cost: {usd: args.amount}}}}}\n"+extraConfig), l
}

func exchangeToken(w *harness.Writ, token, extraParams string) harness.HTTPResponse {
	form := url.Values{
		"grant_type":    {"urn:ietf:params:oauth:grant-type:token-exchange"},
		"subject_token": {token}, "subject_token_type": {"urn:ietf:params:oauth:token-type:access_token"},
	}
	return w.SendHTTP("", "POST", "/oauth/token", form.Encode()+"&"+extraParams, "Content-Type", "application/x-www-form-urlencoded")
}

func TestDelegationNarrowsAndRevocationCascades(t *testing.T) {
	t.Parallel()
	w, l := startPaymentServer(t, "rules: [{tools: [pay, put, echo], then: allow}]")
	root := w.MintAgentToken("alice", "runtime", "--scope", "a", "--ttl", "1h")
	planner := requireSuccess(t, w.RunAs(root, "delegate", "--actor", "planner", "--tools", "pay,refund", "--budget", "usd=1000"))
	executor := harness.DecodeJSON[events.Token](t, exchangeToken(w, planner, "actor=executor&depth=1&when="+url.QueryEscape(`tool != "pay" || args.amount <= 50`)).Body).AccessToken
	leaf, err := w.ConnectBus(executor).Delegate(t.Context(), events.Delegation{Actor: "tool", Tools: []string{"pay"}, Objects: []string{"payment:a"}})
	if err != nil {
		t.Fatal(err)
	}
	callers := newProtocolCallers(t, w)
	assertOnAllProtocols := func(token, tool, args, want string) {
		t.Helper()
		for protocol, call := range callers {
			if got := call(token, tool, args); got != want {
				t.Errorf("%s %s over %s: got %s, want %s", tool, args, protocol, got, want)
			}
		}
	}
	assertOnAllProtocols(leaf.AccessToken, "pay", `{"id":"a","amount":50}`, "committed")
	assertOnAllProtocols(leaf.AccessToken, "pay", `{"id":"a","amount":50.01}`, "insufficient_scope")
	assertOnAllProtocols(leaf.AccessToken, "pay", `{"id":"b","amount":1}`, "insufficient_scope")
	assertOnAllProtocols(executor, "put", `{"id":"a","value":1}`, "insufficient_scope")
	if tree := w.MustRun("grants"); !strings.Contains(tree, "150 of 1000") || !strings.Contains(tree, "payment:a") {
		t.Errorf("the tree is\n%s", tree)
	}
	for _, wider := range []string{"tools=put", "tools=*", "scope=b", "ttl=2h", "depth=1", "budget=usd=1000.01", "budget=eur=1", "subject=bob"} {
		if r := exchangeToken(w, executor, "actor=x&"+wider); r.Status != 400 {
			t.Errorf("%s: %v", wider, r)
		}
	}
	if r := exchangeToken(w, leaf.AccessToken, "actor=x"); r.Status != 400 {
		t.Errorf("past its depth: %v", r)
	}

	w.MustRun("pause", "--actor", "planner")
	assertOnAllProtocols(leaf.AccessToken, "pay", `{"id":"a","amount":1}`, "paused")
	assertOnAllProtocols(root, "echo", `{}`, "committed")
	w.MustRun("resume", "--actor", "planner")

	l.InjectFaults("pay", "slow", fault.StallBefore)
	bus := w.ConnectBus(executor)
	slow, errSlow := bus.Submit(t.Context(), api.Intent{Tool: "pay", Args: []byte(`{"id":"slow","amount":1}`), Key: "slow"})
	awaiting, err := bus.Call(t.Context(), api.Intent{Tool: "refund", Args: []byte(`{"id":"a"}`), Key: "held"})
	if err = cmp.Or(errSlow, err); err != nil || awaiting.State != events.AwaitingApproval {
		t.Fatalf("got %+v, %v", awaiting, err)
	}
	testutil.WaitUntil(t, "the slow payment to arrive", func() bool { return l.CountReceived("pay", "slow") == 1 })
	revoked := harness.DecodeJSON[api.Revocation](t, requireSuccess(t, w.RunAs(planner, "revoke", "--json")))
	if len(revoked.InFlight) != 1 || revoked.InFlight[0].ID != slow.ID {
		t.Errorf("in flight: %+v", revoked.InFlight)
	}
	l.ReleaseStalls("pay", "slow")
	waitForOutcome(t, w, slow.ID, "committed")
	w.Restart()
	waitForOutcome(t, w, awaiting.ID, "grant_invalid")
	assertOnAllProtocols(leaf.AccessToken, "pay", `{"id":"a","amount":1}`, "grant_invalid")
	assertOnAllProtocols(root, "echo", `{}`, "committed")
	if out := w.RunAs(executor, "delegate", "--actor", "x"); out.ExitCode != 1 || w.Run("approve", awaiting.ID).ExitCode != 1 || len(l.ListEffects()) != 4 {
		t.Errorf("after the revocation: %v, and %d effects", out, len(l.ListEffects()))
	}
}

func TestConcurrentSiblingsShareBudget(t *testing.T) {
	t.Parallel()
	w, l := startPaymentServer(t, allowAllRules)
	for limit, want := range map[string]int{"budget=usd=0.7": 7, "max_calls=5": 5} {
		parent := harness.DecodeJSON[events.Token](t, exchangeToken(w, w.MintAgentToken("alice", "runtime"), "actor=planner&"+limit).Body).AccessToken
		before, start := len(l.ListEffects()), make(chan struct{})
		var siblings sync.WaitGroup
		for n := range 8 {
			sibling := w.ConnectBus(harness.DecodeJSON[events.Token](t, exchangeToken(w, parent, fmt.Sprintf("actor=w%d&%s", n, limit)).Body).AccessToken)
			for range 4 {
				siblings.Go(func() {
					<-start
					id := rand.Text()
					got := getReasonOrState(sibling.Do(t.Context(), api.Intent{Tool: "pay", Args: fmt.Appendf(nil, `{"id":%q,"amount":0.1}`, id), Key: id}))
					if got != "committed" && got != "budget_exhausted" {
						t.Error(got)
					}
				})
			}
		}
		close(start)
		if siblings.Wait(); len(l.ListEffects())-before != want {
			t.Errorf("%s: %d payments, want %d", limit, len(l.ListEffects())-before, want)
		}
	}
}

func TestActForRestrictsSubjects(t *testing.T) {
	t.Parallel()
	issuer, orders := startOIDCProvider(t, 3600), startShop(t)
	w := harness.Start(t, formatIssuerConfig(issuer)+"act_for: [{workload: runtime, subjects: [a*]}]\n"+orders.config)
	runtime := fetchWorkloadToken(t, issuer, w.URL+"/mcp")
	forAlice := requireSuccess(t, w.RunAs(runtime, "delegate", "--actor", "support", "--subject", "alice"))
	if w.CallTool(forAlice, "get_order", `{"order_id":"1"}`).State != events.Committed || w.CallTool(runtime, "get_order", `{"order_id":"1"}`).Reason != events.ObjectNotAuthorized {
		t.Error("only the token for alice should read her order")
	}
	for name, c := range map[string][2]string{
		"another subject":   {runtime, "bob"},
		"a second hop":      {forAlice, "anna"},
		"another workload":  {w.MintAgentToken("x", "runtime", "--workload", "other"), "alice"},
		"an actor so named": {w.MintAgentToken("x", "runtime"), "alice"},
	} {
		if r := exchangeToken(w, c[0], "actor=support&subject="+c[1]); parseReasonOrState(t, r.Body) != "not_permitted" {
			t.Errorf("%s: %v", name, r)
		}
	}
	w.WriteConfig(formatIssuerConfig(issuer) + "act_for: [{workload: runtime, subjects: [b*]}]\n" + orders.config)
	if w.MustRun("reload"); w.CallTool(forAlice, "get_order", `{"order_id":"1"}`).State == events.Committed {
		t.Error("the token for alice is still valid after its act_for entry was removed")
	}
}
