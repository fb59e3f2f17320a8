package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus/client"
	"writ/bus/transport"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/toolservers/fault"
)

// rawBusClient is a plain NATS connection that uses only the documented subjects.
type rawBusClient struct {
	*nats.Conn
	b        *bankFixture
	callerID string
}

func (b *bankFixture) connectRawBus(token string, options ...nats.Option) rawBusClient {
	b.t.Helper()
	callerID := api.CallerID(token)
	conn, err := nats.Connect(b.NATSURL, append(options, nats.Token(token), nats.CustomInboxPrefix("writ.inbox."+callerID))...)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(conn.Close)
	return rawBusClient{conn, b, callerID}
}

func (r rawBusClient) sendRequest(verb, body string) string {
	r.b.t.Helper()
	reply, err := r.RequestWithContext(r.b.ctx, "writ.v1."+r.callerID+"."+verb, []byte(body))
	if err != nil {
		r.b.t.Fatal(err)
	}
	return string(reply.Data)
}

func TestBusClientWaitsForApproval(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", "")
	tools, err := b.agent.Tools(b.ctx)
	if err != nil || !slices.ContainsFunc(tools, func(t api.ToolInfo) bool { return t.Name == "pay" && t.Effect }) {
		t.Fatalf("got %+v, %v", tools, err)
	}
	b.call("committed", newIntent("echo", `{}`, ""))
	b.call("not_started request_incomplete", newIntent("pay", `{"id":"a"}`, ""))

	awaiting := b.call("awaiting_approval", newIntentForID("pay", "a"))
	var states []events.State
	for op, err := range b.agent.Follow(b.ctx, awaiting.ID) {
		if err != nil {
			t.Fatal(err)
		}
		if states = append(states, op.State); len(states) == 1 {
			b.sendAction("approve", awaiting.ID, "")
		}
	}
	if states[0] != events.AwaitingApproval || states[len(states)-1] != events.Committed {
		t.Fatalf("followed %v", states)
	}

	// Do keeps waiting across an approval and a server restart.
	var op *api.Operation
	done := make(chan error)
	go func() {
		var err error
		op, err = b.agent.Do(b.ctx, newIntentForID("pay", "b"))
		done <- err
	}()
	testutil.WaitUntil(t, "the intent", func() bool { awaiting, err = b.agent.Find(b.ctx, "pay b"); return err == nil })
	b.Restart()
	b.sendAction("approve", awaiting.ID, "")
	err = <-done
	b.assertState("committed")(op, err)

	awaiting = b.call("awaiting_approval", newIntentForID("pay", "c"))
	b.assertState("not_started cancelled")(b.agent.Cancel(b.ctx, awaiting.ID))
	b.assertEffects("pay:a pay:b")

	b.agent.Close()
	if _, err := b.agent.Status(b.ctx, awaiting.ID); !errors.Is(err, client.ErrClosed) {
		t.Fatalf("a closed client answered %v", err)
	}
}

func TestBusRetryWaitsForRunningCall(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	b.ledger.InjectFaults("pay", "a", fault.StallBefore)
	first := b.assertState("started")(b.agent.Submit(b.ctx, newIntentForID("pay", "a")))
	raw, startTime := b.connectRawBus(b.token), time.Now()
	const retry = `{"tool":"pay","args":{"id":"a"},"key":"pay a"}`
	if assertContains(t, raw.sendRequest("call", retry), first.ID, `"started"`, `"replayed":true`); time.Since(startTime) < transport.LongPollTimeout/2 {
		t.Error("the retry did not wait")
	}
	time.AfterFunc(100*time.Millisecond, func() { b.ledger.ReleaseStalls("pay", "a") })
	testutil.WaitUntil(t, "the outcome", func() bool {
		response := raw.sendRequest("call", retry)
		assertContains(t, response, `"replayed":true`)
		return strings.Contains(response, `"count":1`)
	})
	b.assertCommitCount("pay", "a", 1)
}

func TestBusDelegationAndRevocation(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	sub, token := b.delegate(b.agent, events.Delegation{Actor: "sub", Tools: []string{"pay"}, When: "args.amount <= 10"})
	b.assertState("committed")(sub.Call(b.ctx, newIntent("pay", `{"id":"a","amount":10}`, "a")))
	b.assertState("not_started insufficient_scope")(sub.Call(b.ctx, newIntent("pay", `{"id":"b","amount":11}`, "b")))
	if tools, err := sub.Tools(b.ctx); err != nil || len(tools) != 1 {
		t.Fatalf("got %+v, %v", tools, err)
	}
	if _, err := sub.Delegate(b.ctx, events.Delegation{Actor: "wider", Tools: []string{"refund"}}); err == nil {
		t.Fatal("a grant was widened")
	}
	b.ledger.InjectFaults("pay", "c", "stall_before")
	inFlight := b.assertState("started")(sub.Submit(b.ctx, newIntent("pay", `{"id":"c","amount":1}`, "c")))
	revoked, err := b.agent.Revoke(b.ctx, token.Grant)
	if err != nil || len(revoked.InFlight) != 1 || revoked.InFlight[0].ID != inFlight.ID {
		t.Fatalf("got %+v, %v", revoked, err)
	}
	b.assertState("not_started grant_invalid")(sub.Call(b.ctx, newIntent("pay", `{"id":"d","amount":1}`, "d")))
	b.ledger.ReleaseStalls("pay", "c")
	b.waitForSettled("committed", inFlight.ID)
	b.assertEffects("pay:a pay:c")

	// A retry after the revocation gets the state without the result.
	if op := b.assertState("committed")(sub.Call(b.ctx, newIntent("pay", `{"id":"c","amount":1}`, "c"))); op.ID != inFlight.ID || op.Result != nil {
		t.Fatalf("got %+v", op)
	}
	assertContains(t, b.CallTool(token.AccessToken, "pay", `{"id":"c","amount":1}`, `"writ/key":"c"`).Text, inFlight.ID, "may have run")
}

func TestBusRestrictsCallersToOwnSubjects(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	if _, err := client.Connect(b.ctx, b.URL, b.token+"x"); !errors.Is(err, client.ErrUnauthorized) {
		t.Fatalf("a bad token got %v", err)
	}
	refusals := make(chan error, 8)
	bob := b.connectRawBus(b.MintAgentToken("bob", "clerk"), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err }))
	ann := api.CallerID(b.token)
	_, errSubscribe := bob.SubscribeSync("writ.inbox." + ann + ".>")
	if err := errors.Join(errSubscribe,
		bob.PublishRequest("writ.v1."+ann+".call", bob.NewInbox(), []byte(`{"tool":"pay","args":{"id":"a"},"key":"k"}`)),
		bob.PublishRequest("$JS.API.STREAM.NAMES", bob.NewInbox(), nil),
	); err != nil {
		t.Fatal(err)
	}
	for range 3 {
		select {
		case err := <-refusals:
			assertContains(t, strings.ToLower(err.Error()), "permissions violation")
		case <-b.ctx.Done():
			t.Fatal("the bus reported fewer than 3 permission violations")
		}
	}
	assertContains(t, bob.sendRequest(api.VerbCall, `{"tool":"pay","args":{"id":"own"},"key":"k"}`), `"state":"committed"`)
	b.assertEffects("pay:own")

	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	shortLived, err := client.Connect(ctx, b.NATSURL, b.MintAgentToken("ann", "brief", "--ttl", "5s"))
	if err != nil {
		t.Fatal(err)
	}
	defer shortLived.Close()
	testutil.WaitUntil(t, "the token to expire on its open connection", func() bool {
		_, err := shortLived.Find(ctx, "none")
		return errors.Is(err, client.ErrUnauthorized)
	})
}

func TestInvalidIntentsAreRefusedWithCause(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	raw := b.connectRawBus(b.token)
	pay := func(args string) string { return `{"tool":"pay","key":"k","args":` + args + `}` }
	for body, want := range map[string][]string{
		``:                            {"request_incomplete", "no tool"},
		`{"tool":"pay"`:               {"invalid_request", "not valid JSON"},
		`[]`:                          {"invalid_request", "wrong type"},
		`{"tool":"pay"} {}`:           {"invalid_request", "not valid JSON"},
		`{"tool":"echo","kye":"k"}`:   {"invalid_request", "/kye"},
		`{"tool":"echo","Key":"k"}`:   {"invalid_request", "/Key"},
		`{"tool":"echo","expect":-1}`: {"invalid_request", "/expect"},
		`{"tool":"echo","lease":"5"}`: {"invalid_request", "unit"},
		`{"tool":"pya","key":"k"}`:    {"unknown_tool", "pya"},
		`{"tool":"echo","key":"` + strings.Repeat("k", 257) + `"}`: {"invalid_request", "256 bytes"},
		pay(`{"id":"a","id":"b"}`):                                 {"invalid_request", "duplicate"},
		pay("{\"id\":\"\xff\"}"):                                   {"invalid_request", "UTF-8"},
		pay(`["a"]`):                                               {"invalid_arguments", "object"},
		pay(`"a"`):                                                 {"invalid_arguments", "object"},
		pay(`{"id":7}`):                                            {"invalid_arguments", "/id"},
		pay(`{"id":"a","ID":"b"}`):                                 {"invalid_arguments", "case"},
		pay(`{"id":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}`): {"invalid_arguments", "100"},
		pay(strings.Repeat("[", 1<<20)):                                           {"invalid_request", "depth"},
		pay(`{"id":"` + strings.Repeat("x", 16<<20) + `"}`):                       {"invalid_arguments", "16"},
	} {
		if got := raw.sendRequest(api.VerbCall, body); !strings.Contains(got, `"reason":"`+want[0]+`"`) || !strings.Contains(got, want[1]) || len(got) > 2000 {
			t.Errorf("%.80s\nwant %v, got %.500s", body, want, got)
		}
	}
	for _, verb := range []string{api.VerbStatus, api.VerbWait, api.VerbFollow, api.VerbCancel, api.VerbRelease, api.VerbRepeat, api.VerbCompensate, api.VerbDelegate} {
		assertContains(t, raw.sendRequest(verb, `{}`), `{"refusal":{"reason":"invalid_request"`)
	}
	_, err := b.agent.Call(b.ctx, newIntent("echo", `{"id":"`+strings.Repeat("x", 18<<20)+`"}`, ""))
	assertRefusal(t, err, events.InvalidRequest, "too large")
	if calls := b.ledger.ListCalls(); len(calls) > 0 {
		t.Fatalf("the ledger got %d calls", len(calls))
	}
	assertContains(t, b.call("committed", newIntent("echo", `{"text":"`+strings.Repeat("y ", 100<<10)+`end"}`, "")).Result, "y end")
}

func TestValidJSONCorpusIsAccepted(t *testing.T) {
	t.Parallel()
	accept, _ := filepath.Glob(filepath.Join(testutil.RequireDataPath(t, "json-accept"), "y_*.json"))
	inputs, _ := filepath.Glob(filepath.Join(testutil.RequireDataPath(t, "jcs"), "input", "*.json"))
	b := startBank(t, "", allowAllRules)
	raw := b.connectRawBus(b.token)
	send := func(path, key string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return raw.sendRequest(api.VerbCall, fmt.Sprintf(`{"tool":"put","key":%q,"args":{"id":"x","value":%s}}`, key, text))
	}
	if len(accept) == 0 || len(inputs) == 0 {
		t.Fatal("the data is empty")
	}
	for _, path := range append(accept, inputs...) {
		want := `"state":"committed"`
		if strings.Contains(path, "duplicated_key") {
			want = "duplicate"
		}
		if got := send(path, filepath.Base(path)); !strings.Contains(got, want) {
			t.Errorf("%s: %s", path, got)
		}
	}
	for _, path := range inputs {
		want := `"replayed":true`
		if filepath.Base(path) == "values.json" { // RFC 8785 rounds one number of this file, so its canonical form is a different request.
			want = "idempotency_conflict"
		}
		assertContains(t, send(filepath.Join(path, "..", "..", "output", filepath.Base(path)), filepath.Base(path)), want)
	}
}
