package mcp

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/mcpwire"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// sendModernRequest sends a request of revision 2026-07-28. params has JSON members, each followed by a comma.
func sendModernRequest(w *harness.Writ, token, method, name, params, capabilities string) mcpwire.Message {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s"_meta":{%q:%q,%q:%s}}}`,
		method, params, mcpwire.MetaRevision, mcpwire.ModernRevision, mcpwire.MetaCapabilities, capabilities)
	r := w.SendHTTP(token, http.MethodPost, "/mcp", body, mcpwire.HeaderRevision, mcpwire.ModernRevision, mcpwire.HeaderMethod, method, mcpwire.HeaderName, name)
	return mcpwire.Split(r.Body).ToMessage()
}

func TestInvalidRequestsReachNoTool(t *testing.T) {
	p := newToolServer(t, harness.MCP2026, "peer")
	w := harness.Start(t, allowAllRules+p.formatConfig(", tools: {interview: {scope: talk}}"))
	token := w.MintAgentToken("ann", "host")
	pay := func(params string) string {
		return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay"` + params + `}}`
	}
	meta := `,"_meta":{"` + mcpwire.MetaRevision + `":"2026-07-28","` + mcpwire.MetaCapabilities + `":{}}`
	headers := []string{mcpwire.HeaderRevision, mcpwire.ModernRevision, mcpwire.HeaderMethod, "tools/call", mcpwire.HeaderName}
	for _, c := range []struct {
		body     string
		header   []string
		status   int
		wantText string
	}{
		{`{"jsonrpc":`, nil, 400, "not valid JSON"},
		{"[" + pay("") + "]", []string{mcpwire.HeaderRevision, mcpwire.LegacyRevision}, 400, "batches exist only"},
		{"[" + pay("") + "]", []string{"Idempotency-Key", "k"}, 400, "batches cannot have"},
		{"[" + pay("") + strings.Repeat(","+pay(""), mcpwire.MaxBatchSize) + "]", nil, 400, "the limit is 100"},
		{"[[" + pay("") + "]]", nil, 400, "each member"},
		{"[" + pay("") + "]]", nil, 400, "send a JSON-RPC object"},
		{pay(`,"name":"read_meta"`), nil, 400, "duplicate name"},
		{pay(`,"_meta":{"writ/key":"a","writ/key":"b"}`), nil, 400, "duplicate name"},
		{strings.Replace(pay(""), `"id":1,`, "", 1), nil, 400, "has no id"},
		{pay(`,"arguments":{"a":1,"a":2}`), nil, 200, "invalid_arguments"},
		{pay(`,"arguments":[]`), nil, 200, "invalid_arguments"},
		{pay(`,"arguments":{"a":` + strings.Repeat("[", 500) + strings.Repeat("]", 500) + "}"), nil, 200, "invalid_arguments"},
		{pay(`,"arguments":{"a":"` + strings.Repeat("x", 17<<20) + `"}`), []string{"Expect", "100-continue"}, 413, "larger than"},
		{pay(`,"_meta":{"writ/key":7}`), nil, 200, "writ/key must be"},
		{pay(`,"_meta":{"writ/expect":"new"}`), nil, 200, "writ/expect must be"},
		{pay(`,"_meta":{"writ/keys":"a"}`), nil, 200, "writ/keys"},
		{pay(""), []string{"Origin", "https://elsewhere.example"}, 403, "Origin"},
		{pay(""), []string{mcpwire.HeaderSession, "made-up"}, 404, "no such session"},
		{pay(""), []string{mcpwire.HeaderRevision, "2031-01-01"}, 400, "-32022"},
		{pay(meta), append(headers, "read_meta"), 400, "-32020"},
		{pay(`,"arguments":{"region":"eu"}` + meta), append(headers, "pay", "Mcp-Param-Region", "us"), 400, "-32020"},
		{pay(`,"requestState":"a.1.b"` + meta), append(headers, "pay"), 400, "requestState"},
	} {
		if got := w.SendHTTP(token, http.MethodPost, "/mcp", c.body, c.header...); got.Status != c.status || !strings.Contains(string(got.Body), c.wantText) {
			t.Errorf("%.150s %v: got %.400s, want %d and %q", c.body, c.header, got, c.status, c.wantText)
		}
	}
	if got := w.CallTool("", "pay", `{}`); got.Status != 401 || !strings.Contains(got.Header.Get("WWW-Authenticate"), "resource_metadata") {
		t.Errorf("without a token: %s", got.HTTPResponse)
	}
	if got := w.CallTool(token, "interview", `{}`); got.Status != 403 || !strings.Contains(got.Header.Get("WWW-Authenticate"), `scope="talk"`) {
		t.Errorf("without the scope: %s", got.HTTPResponse)
	}
	if n := p.getCount("pay") + p.getCount("read_meta") + p.getCount("interview"); n != 0 {
		t.Errorf("%d calls ran", n)
	}
	if got := w.SendHTTP(token, http.MethodPost, "/mcp", pay(""), "Origin", w.URL); !strings.Contains(string(got.Body), `"committed"`) {
		t.Errorf("a good request: %s", got)
	}
}

func TestWaitAndRepeatTools(t *testing.T) {
	p := newToolServer(t, harness.MCP2026, "peer")
	w := harness.Start(t, "approvals: {hold: 50ms}\n"+p.formatConfig(""))
	ann := w.MintAgentToken("ann", "host")
	awaiting := w.CallTool(ann, "pay", `{}`)
	ref := `{"operation":"` + awaiting.ID + `"}`
	if awaiting.State != events.AwaitingApproval || !awaiting.IsError || !strings.Contains(awaiting.Text, "writ_wait with "+ref) ||
		strings.Contains(awaiting.Text, "http") || strings.Contains(awaiting.Text, "writ approve") {
		t.Fatalf("a held call: %s", awaiting.Result)
	}
	for _, tool := range []string{"writ_wait", "writ_repeat"} {
		if got := w.CallTool(w.MintAgentToken("bob", "host"), tool, ref); got.Reason != events.NotFound {
			t.Errorf("%s of another's operation: %s", tool, got.Result)
		}
	}
	approveAndWait := func(id string) harness.MCPResponse {
		w.MustRun("approve", id)
		return w.CallTool(ann, "writ_wait", `{"operation":"`+id+`","seconds":50}`)
	}
	if got := approveAndWait(awaiting.ID); got.State != events.Committed || got.IsError || got.Text != "paid {}" {
		t.Fatalf("after approval: %s", got.Result)
	}
	if got := w.CallTool(ann, "pay", `{}`); got.State != events.AwaitingApproval || got.ID == awaiting.ID {
		t.Fatalf("the same call again: %s", got.Result)
	} else {
		w.MustRun("deny", got.ID)
	}
	if got := approveAndWait(w.CallTool(ann, "writ_repeat", ref).ID); got.State != events.Committed || p.getCount("pay") != 2 {
		t.Fatalf("a repeat on purpose: %s, and %d payments", got.Result, p.getCount("pay"))
	}
}

func TestURLElicitationOffersApprovalPage(t *testing.T) {
	p := newToolServer(t, harness.MCP2026, "peer")
	w := harness.Start(t, "approvals: {hold: 50ms}\n"+p.formatConfig(""))
	for _, revision := range harness.MCPRevisions {
		for _, action := range []string{"accept", "decline"} {
			pages, responses := make(chan string, 1), make(chan *sdk.CallToolResult, 1)
			c := w.ConnectMCP(w.MintAgentToken(revision+action, "host"), revision, &sdk.ClientOptions{
				Capabilities: &sdk.ClientCapabilities{Elicitation: &sdk.ElicitationCapabilities{URL: &sdk.URLElicitationCapabilities{}}},
				ElicitationHandler: func(_ context.Context, r *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
					pages <- r.Params.URL
					return &sdk.ElicitResult{Action: action}, nil
				},
			})
			before := p.getCount("pay")
			go func() {
				result, _ := c.CallTool(t.Context(), &sdk.CallToolParams{Name: "pay"})
				responses <- result
			}()
			testutil.WaitUntil(t, "the page is offered", func() bool { return len(pages) == 1 })
			page, want, runs := <-pages, events.AwaitingApproval, 0
			id := page[strings.LastIndexAny(page, "/=")+1:]
			if !strings.Contains(w.MustRun("op", id), "awaiting_approval") || !strings.HasPrefix(page, w.URL) {
				t.Fatalf("%s: the page is %s, or opening it approved the call", revision, page)
			}
			if action == "accept" {
				w.MustRun("approve", id)
				want, runs = events.Committed, 1
			}
			got := requireValue(harness.ParseToolResult([]byte(toJSON(t, <-responses))))(t)
			if got.State != want || got.Replayed || p.getCount("pay") != before+runs || strings.Contains(got.Text, page) {
				t.Errorf("%s, %s: %s", revision, action, got.Result)
			}
		}
	}
}

func TestTaskWaitsForApprovalAndInput(t *testing.T) {
	p := newToolServer(t, harness.MCP2025, "peer")
	w := harness.Start(t, "approvals: {hold: 50ms}\n"+p.formatConfig(""))
	const capabilities = `{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}`
	ann := w.MintAgentToken("ann", "host")
	startTask := func(tool string) string {
		task := mcpwire.Split(sendModernRequest(w, ann, "tools/call", tool, `"name":"`+tool+`",`, capabilities).Result)
		if task.GetString("resultType") != "task" || task.GetString("status") != "working" {
			t.Fatalf("got %s", task.Encode())
		}
		return task.GetString("taskId")
	}
	send := func(token, method, id, more string) mcpwire.Message {
		return sendModernRequest(w, token, method, id, `"taskId":"`+id+`",`+more, capabilities)
	}
	waitForStatus := func(id, status string) (task mcpwire.Object) {
		testutil.WaitUntil(t, "the task is "+status, func() bool {
			task = mcpwire.Split(send(ann, "tasks/get", id, "").Result)
			return task.GetString("status") == status
		})
		return task
	}
	id := startTask("interview")
	if got := send(w.MintAgentToken("bob", "host"), "tasks/get", id, ""); mcpwire.ParseErrorCode(got.Error) != mcpwire.CodeInvalidParams {
		t.Errorf("another's task: %s %s", got.Result, got.Error)
	}
	w.MustRun("approve", id)
	for _, word := range []string{"a", "b"} {
		key := waitForStatus(id, "input_required").GetObject("inputRequests")[0].Name
		send(ann, "tasks/update", id, fmt.Sprintf(`"inputResponses":{%q:{"action":"accept","content":{"word":%q}}},`, key, word))
	}
	if got := requireValue(harness.ParseToolResult(waitForStatus(id, "completed").Get("result")))(t); got.Text != "a;b;" || got.ID != id {
		t.Errorf("its result: %s", got.Result)
	}
	id = startTask("pay")
	send(ann, "tasks/cancel", id, "")
	if waitForStatus(id, "cancelled"); w.Run("approve", id).ExitCode == 0 || p.getCount("pay") != 0 {
		t.Error("a cancelled task could still be approved")
	}
}

func TestInputRoundIsBoundToRequestAndCaller(t *testing.T) {
	p := newToolServer(t, harness.MCP2026, "peer")
	w := harness.Start(t, allowAllRules+p.formatConfig(""))
	ann, word := w.MintAgentToken("ann", "host"), "w"
	sendRound := func(token, args string, earlier mcpwire.Message) mcpwire.Message {
		params := `"name":"interview","arguments":` + args + ","
		if state := mcpwire.Split(earlier.Result).Get("requestState"); state != nil {
			params += fmt.Sprintf(`"requestState":%s,"inputResponses":{"q":{"action":"accept","content":{"word":%q}}},`, state, word)
		}
		return sendModernRequest(w, token, "tools/call", "interview", params, `{"elicitation":{}}`)
	}
	first := sendRound(ann, `{"n":1}`, mcpwire.Message{})
	if got := sendRound(ann, `{"n":2}`, first); got.Error == nil {
		t.Errorf("with other arguments: %s", got.Result)
	}
	for _, other := range []string{w.MintAgentToken("bob", "host"), w.MintAgentToken("ann", "another")} {
		if got := sendRound(other, `{"n":1}`, first); !mcpwire.Split(got.Result).IsTrue("isError") || p.getCount("interview") != 1 {
			t.Errorf("from another caller: %s", got.Result)
		}
	}
	second := sendRound(ann, `{"n":1}`, first)
	sendRound(ann, `{"n":1}`, first) // A duplicate response must not be applied to the next input request.
	for range 2 {
		got := requireValue(harness.ParseToolResult(sendRound(ann, `{"n":1}`, second).Result))(t)
		if got.Text != "w;w;" || got.ID != requireValue(harness.ParseToolResult(first.Result))(t).ID || p.getCount("interview") != 3 {
			t.Errorf("the last round: %s, after %d rounds at the server", got.Result, p.getCount("interview"))
		}
	}

	word = events.RedactionMarker + "email]"
	marked := mcpwire.Message{}
	for range 3 {
		marked = sendRound(ann, `{"n":3}`, marked)
	}
	if got := requireValue(harness.ParseToolResult(marked.Result))(t); got.State != events.Committed || strings.Contains(got.Text, "REDACTED") {
		t.Errorf("a form with a marker: %s", marked.Result)
	}
}

func TestTraceContextIsForwarded(t *testing.T) {
	cases := harness.DecodeJSONSequence[struct {
		Value string `json:"value"`
		Valid bool   `json:"valid"`
	}](t, string(requireValue(os.ReadFile(testutil.RequireDataPath(t, "traceparent.jsonl")))(t)))
	w := harness.Start(t, newToolServer(t, harness.MCP2025, "peer").formatConfig(""))
	token := w.MintAgentToken("ann", "host")
	for _, c := range cases {
		got := w.CallTool(token, "read_meta", `{}`, `"traceparent":`+toJSON(t, c.Value), `"tracestate":"a=b"`, `"baggage":"k=v"`)
		want := "<nil>|<nil>|k=v"
		if c.Valid {
			want = "00" + strings.TrimSpace(c.Value)[2:53]
		}
		if !strings.HasPrefix(got.Text, want) || c.Valid && (!strings.HasSuffix(got.Text, "|a=b|k=v") || !strings.Contains(string(got.Result), `"traceparent":"`+want)) {
			t.Errorf("%q: got %s, want %s", c.Value, got.Result, want)
		}
	}
}

func TestSpansAreExported(t *testing.T) {
	exported := new(notificationLog)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		exported.add(r.URL.Path, string(body))
	}))
	defer collector.Close()
	w := harness.New(t, allowAllRules+newToolServer(t, harness.MCP2026, "peer").formatConfig(""))
	w.Env = append(w.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL, "OTEL_SERVICE_NAME=guard")
	w.Start()
	const trace, parent = "74726163652d69642d31366279746573", "00f067aa0ba902b7" // In ASCII, the trace id is "trace-id-16bytes".
	got := w.CallTool(w.MintAgentToken("ann", "host"), "read_meta", `{"note":"private"}`, `"traceparent":"00-`+trace+"-"+parent+`-01"`)
	if !strings.HasPrefix(got.Text, "00-"+trace) || strings.Contains(got.Text, parent) {
		t.Errorf("the tool's parent is not writ's span: %s", got.Text)
	}
	w.Stop()
	for _, want := range []string{"/v1/traces", "guard", "tools/call read_meta", "trace-id-16bytes", got.ID} {
		if !strings.Contains(exported.String(), want) || strings.Contains(exported.String(), "private") {
			t.Errorf("the export lacks %q, or holds an argument: %q", want, exported)
		}
	}
}
