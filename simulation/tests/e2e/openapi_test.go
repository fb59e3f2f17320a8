package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

const (
	billingDescriptionFile = "billing.openapi.yaml"
	billingToken           = "billing-credential-7f3a9c1e5b"
)

// restRequest is a request that the mock API received.
type restRequest struct {
	route, body string
	header      http.Header
}

// restFixture is a server with the first configuration in docs/openapi.md, and a mock of its API.
type restFixture struct {
	*harness.Writ
	t                          *testing.T
	api                        *httptest.Server
	config, description, agent string

	mu       sync.Mutex
	requests []restRequest
}

// newRESTFixture does not start the server. It applies the pairs of an old and a new string in replacements to the configuration.
func newRESTFixture(t *testing.T, replacements ...string) *restFixture {
	t.Parallel()
	f := &restFixture{t: t, description: string(testutil.Must(os.ReadFile(testutil.ResolvePath("docs", "examples", billingDescriptionFile))))}
	f.api = httptest.NewServer(http.HandlerFunc(f.serveAPI))
	t.Cleanup(f.api.Close)
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(testutil.Must(os.ReadFile(testutil.ResolvePath("docs", "openapi.md"))))
	f.config = strings.NewReplacer(append(replacements, "https://billing.example.com", f.api.URL, "${BILLING_TOKEN}", billingToken)...).Replace(string(example[1]))
	f.Writ = harness.New(t, f.config)
	f.WriteFile(billingDescriptionFile, f.description)
	return f
}

func (f *restFixture) startServer() {
	f.Start()
	f.agent = f.MintAgentToken("alice", "support")
}

// serveAPI responds as the payment ID in the path specifies.
func (f *restFixture) serveAPI(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	f.mu.Lock()
	f.requests = append(f.requests, restRequest{r.Method + " " + r.RequestURI, string(body), r.Header})
	isFirstRequest := len(f.requests) == 1
	f.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	var status int
	switch id := strings.Split(r.URL.Path, "/")[3]; {
	case id == "broken" && r.Method == http.MethodPost || id == "broken-once" && isFirstRequest:
		panic(http.ErrAbortHandler)
	case id == "large":
		_, _ = fmt.Fprintf(w, `{"text":%q}`, strings.Repeat("word ", 100_000))
	case id == "endless":
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 1<<20))
		}
	default:
		if _, err := fmt.Sscanf(id, "status-%d", &status); err == nil {
			w.Header().Set("Location", "/v1/payments/other/refunds")
			w.WriteHeader(status)
		}
		_, _ = fmt.Fprintf(w, `{"id":9007199254740993,"echo":%q}`, r.Header.Get("Authorization"))
	}
}

// takeRequests returns the requests since the previous call, and requires their number to be wantCount.
func (f *restFixture) takeRequests(wantCount int) (requests []restRequest) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if requests, f.requests = f.requests, nil; len(requests) != wantCount {
		f.t.Fatalf("the API received %+v, want %d requests", requests, wantCount)
	}
	return requests
}

func (f *restFixture) refundPayment(id string, meta ...string) harness.MCPResponse {
	f.t.Helper()
	return f.CallTool(f.agent, "refund", fmt.Sprintf(`{"payment_id":%q,"body":{"amount":1200}}`, id), meta...)
}

func TestOpenAPIOperationsAreTools(t *testing.T) {
	f := newRESTFixture(t, "<= 5000", "!= 9007199254740992")
	f.startServer()
	listed := testutil.Must(f.ConnectMCP(f.agent, "2025-11-25").ListTools(t.Context(), nil))
	if !slices.ContainsFunc(listed.Tools, func(tool *mcp.Tool) bool { return tool.Name == "get_payment" && tool.Annotations.ReadOnlyHint }) {
		t.Errorf("the SDK's client did not list get_payment as a read: %+v", listed.Tools)
	}

	read := f.CallTool(f.agent, "get_payment", `{"payment_id":"a/b?c","expand":["x&y","z"]}`)
	assertContains(t, read.StructuredContent, `"id":9007199254740993`)
	assertOmits(t, read.Body, billingToken)
	assertContains(t, f.takeRequests(1)[0].route, "GET /v1/payments/a%2Fb%3Fc?expand=x%26y&expand=z")

	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	for range 2 {
		refund := f.CallTool(f.agent, "refund", `{"payment_id":"p1","body":{"amount":9007199254740993}}`, `"writ/key":"k"`, `"traceparent":"00-`+traceID+`-00f067aa0ba902b7-01"`)
		if refund.State != events.Committed {
			t.Fatalf("got %s, want a committed refund", refund)
		} else if !refund.Replayed {
			got := f.takeRequests(1)[0]
			assertContains(t, fmt.Sprint(got), `POST /v1/payments/p1/refunds {"amount":9007199254740993}`, "Idempotency-Key:["+refund.ID+"]", "Bearer "+billingToken, "Traceparent:[00-"+traceID)
		}
	}
	for _, args := range []string{
		`{"payment_id":"..","body":{"amount":1}}`, `{"payment_id":"p1/../../admin","body":{"amount":1}}`, `{"payment_id":"p2","body":{"amount":0}}`,
		`{"payment_id":"p2","body":{"amount":1},"Idempotency-Key":"k"}`,
	} {
		if got := f.CallTool(f.agent, "refund", args); got.Reason != events.InvalidArguments {
			t.Errorf("%s: got %s, want %s", args, got, events.InvalidArguments)
		}
	}
	f.takeRequests(0)
}

func TestOpenAPIOutcomesMapToStates(t *testing.T) {
	f := newRESTFixture(t)
	f.startServer()
	for _, c := range []struct {
		id       string
		want     events.State
		wantText string
	}{
		{"status-201", events.Committed, "9007199254740993"},
		{"broken", events.OutcomeUnknown, "connection"},
		{"large", events.Committed, "word word"},
		{"endless", events.Committed, "results.max_bytes"},
		{"status-303", events.OutcomeUnknown, "does not follow"},
		{"status-307", events.NotStarted, "does not follow"},
		{"status-402", events.Failed, `"status":402`},
		{"status-422", events.Failed, `"status":422`},
		{"status-429", events.NotStarted, "HTTP 429"},
		{"status-502", events.OutcomeUnknown, "HTTP 502"},
	} {
		got := f.refundPayment(c.id)
		if got.State != c.want || !strings.Contains(got.Text, c.wantText) {
			t.Errorf("%s: got %.1000s, want %s with %q", c.id, got, c.want, c.wantText)
		}
		assertOmits(t, got.Body, billingToken)
		f.takeRequests(1)
	}
	// Only a clean failure and a refusal release the once key.
	for id, wantCount := range map[string]int{"status-402": 1, "status-429": 1, "status-422": 0, "status-502": 0} {
		f.CallTool(f.agent, "refund", fmt.Sprintf(`{"payment_id":%q,"body":{"amount":1}}`, id))
		f.takeRequests(wantCount)
	}
}

func TestOpenAPIRetryKeepsItsIdempotencyKey(t *testing.T) {
	f := newRESTFixture(t, "once: [args.payment_id]", "deduplicates: {}")
	f.startServer()
	op, err := f.ConnectBus(f.agent).Do(testutil.NewTimeoutContext(t), api.Intent{Tool: "refund", Args: []byte(`{"payment_id":"broken-once","body":{"amount":1}}`), Key: "k"})
	testutil.RequireNoError(t, err)
	for _, request := range f.takeRequests(2) {
		if key := request.header.Get("Idempotency-Key"); key != op.ID || op.State != events.Committed {
			t.Errorf("got the key %q and the state %s, want %q and committed", key, op.State, op.ID)
		}
	}
}

func TestOpenAPILookupAndReconciliation(t *testing.T) {
	f := newRESTFixture(t, "once: [args.payment_id]", `object: {id: args.payment_id, etag: string(object.id), lookup: {tool: get_payment, args: {payment_id: args.payment_id}}}
        reconcile: {tool: get_payment, args: {payment_id: args.payment_id}, committed: result.id > 0, result: result}`)
	f.startServer()
	op := testutil.Must(f.ConnectBus(f.agent).WaitSettled(testutil.NewTimeoutContext(t), f.refundPayment("broken").ID))
	if op.State != events.Committed {
		t.Fatalf("got %+v, want a reconciled effect", op)
	}
	assertContains(t, op.Result, "9007199254740993")
	assertContains(t, fmt.Sprint(f.takeRequests(3)[1]), "POST /v1/payments/broken/refunds", `If-Match:["9007199254740993"]`)
}

func TestOpenAPIEditedPathCannotRedirectAnApprovedCall(t *testing.T) {
	f := newRESTFixture(t, "<= 5000", "<= 1")
	f.startServer()
	ctx, agent := testutil.NewTimeoutContext(t), f.ConnectBus(f.agent)
	op := testutil.Must(agent.Submit(ctx, api.Intent{Tool: "refund", Args: []byte(`{"payment_id":"p1","body":{"amount":2}}`), Key: "k"}))
	if op.State != events.AwaitingApproval {
		t.Fatalf("got %s, want %s", op.State, events.AwaitingApproval)
	}

	f.WriteFile(billingDescriptionFile, "openapi: [")
	assertExit(t, f.Run("reload"), 1, billingDescriptionFile, "invalid YAML")
	f.WriteFile(billingDescriptionFile, strings.Replace(f.description, "/refunds:", "/payouts:", 1))
	f.MustRun("reload")
	assertContains(t, f.MustRun("tools"), "/payouts")
	f.Run("approve", op.ID)
	if got := f.CallTool(f.agent, "refund", `{"payment_id":"p2","body":{"amount":1}}`); got.Reason != events.ContractChanged {
		t.Errorf("got %s, want %s", got, events.ContractChanged)
	}

	f.MustRun("tools", "pin", "refund")
	if got := f.CallTool(f.agent, "refund", `{"payment_id":"p2","body":{"amount":1}}`); got.State != events.Committed {
		t.Errorf("got %s, want a committed call", got)
	}
	assertContains(t, f.takeRequests(1)[0].route, "POST /v1/payments/p2/payouts")
	if state := testutil.Must(agent.Status(ctx, op.ID)).State; state != events.NotStarted && state != events.AwaitingApproval {
		t.Errorf("the call that was made before the edit is %s", state)
	}
}

func TestOpenAPIConfigCheck(t *testing.T) {
	f := newRESTFixture(t)
	checkConfig := func(args ...string) harness.CommandResult {
		return f.Run(append([]string{"config", "check", "--config", f.ConfigPath}, args...)...)
	}
	f.WriteFile(billingDescriptionFile, strings.Replace(f.description, "paths:\n", `paths:
  /a: {get: {parameters: [$ref: missing.yaml]}, put: {parameters: [{name: a, in: query, schema: {type: file}}]}}
`, 1))
	assertExit(t, checkConfig(), 0, "checked against 3 tools", "writ.yaml:3", "get_a (GET /a) is skipped", "put_a is withheld")
	for _, c := range [][3]string{
		{"args.body.amount", "args.body.amout", `did you mean "amount"`},
		{"    tools:", "    operations: [refunds]\n    tools:", `did you mean "refund"`},
		{"    tools:", "    header_arguments: [X-Api-Key]\n    tools:", "callers must not set"},
		{"    url: " + f.api.URL + "/v1\n", "", "openapi requires url"},
		{billingDescriptionFile, "missing.yaml", "no such file"},
	} {
		f.WriteConfig(strings.Replace(f.config, c[0], c[1], 1))
		assertExit(t, checkConfig(), 1, c[2])
	}
	assertExit(t, checkConfig("--offline"), 0)
	f.takeRequests(0)
}
