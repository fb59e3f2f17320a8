package e2e

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// toolCaller calls a tool through one MCP client implementation.
type toolCaller func(tool, args string) harness.MCPResponse

func newGoSDKCaller(t *testing.T, w *harness.Writ, token, revision string) toolCaller {
	session := w.ConnectMCP(token, revision)
	list, err := session.ListTools(t.Context(), nil)
	if err != nil || len(list.Tools) < 10 {
		t.Fatalf("got %+v, %v", list, err)
	}
	return func(tool, args string) harness.MCPResponse {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: jsontext.Value(args)})
		if err != nil {
			t.Fatal(err)
		}
		text, _ := json.Marshal(result) // parseToolResult reports a marshalling failure.
		return parseToolResult(t, text)
	}
}

func newNodeSDKCaller(t *testing.T, w *harness.Writ, token, kind string) toolCaller {
	return func(tool, args string) harness.MCPResponse {
		out := harness.RunCommand(t, exec.Command("node", testutil.RequireNodePath(t, "send-requests.mjs"), kind, fmt.Sprintf(`{"url":"%s/mcp","token":%q,"opensLinks":false}`, w.URL, token),
			fmt.Sprintf(`[["listTools",{}],["callTool",{"name":%q,"arguments":%s}]]`, tool, args)))
		responses := harness.DecodeJSON[[]jsontext.Value](t, out.Stdout+out.Stderr)
		assertContains(t, responses[0], "read_text_file", "write_file")
		return parseToolResult(t, responses[1])
	}
}

func parseToolResult(t *testing.T, result []byte) harness.MCPResponse {
	response, err := harness.ParseToolResult(result)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

func TestFilesystemServerWithEachSDKClient(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := []string{"--", "node", testutil.RequireNodePath(t, "node_modules", "@modelcontextprotocol", "server-filesystem", "dist", "index.js"), dir}
	w := harness.Start(t, "", server...)
	assertContains(t, w.ReadLog(), w.URL+"/mcp")
	if err := os.WriteFile(filepath.Join(dir, "note.txt"), []byte("a note"), 0o600); err != nil {
		t.Fatal(err)
	}
	hosts := map[string]func(*testing.T, *harness.Writ, string, string) toolCaller{
		harness.MCP2025: newGoSDKCaller, harness.MCP2026: newGoSDKCaller, "v1": newNodeSDKCaller, "v2-modern": newNodeSDKCaller,
	}
	for kind, connect := range hosts {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w := w.WithTest(t)
			call, path := connect(t, w, w.MintAgentToken("ann", kind), kind), filepath.Join(dir, kind+".txt")
			assertResponse := func(want string, a harness.MCPResponse) harness.MCPResponse {
				t.Helper()
				if formatState(a.State, a.Reason) != want || a.IsError == (want == "committed") {
					t.Fatalf("want %s, got %s", want, a.HTTPResponse)
				}
				return a
			}
			assertFileContent := func(want string) {
				t.Helper()
				if got, _ := os.ReadFile(path); string(got) != want {
					t.Fatalf("the file holds %q, want %q", got, want)
				}
			}
			write := func(text string) harness.MCPResponse {
				return call("write_file", fmt.Sprintf(`{"path":%q,"content":%q}`, path, text))
			}
			assertContains(t, assertResponse("committed", call("read_text_file", fmt.Sprintf(`{"path":%q}`, filepath.Join(dir, "note.txt")))).Text, "a note")

			awaiting := assertResponse("awaiting_approval approval_required", write("first draft"))
			assertContains(t, w.MustRun("approvals"), awaiting.ID, "write_file", kind+".txt", "first draft")
			assertFileContent("")
			w.MustRun("approve", awaiting.ID)
			assertResponse("committed", call("writ_wait", fmt.Sprintf(`{"operation":%q}`, awaiting.ID)))
			assertFileContent("first draft")

			denied := assertResponse("awaiting_approval approval_required", write("second draft"))
			w.MustRun("deny", denied.ID)
			assertResponse("not_started approval_denied", write("second draft"))
			assertFileContent("first draft")
			testutil.WaitUntil(t, "both operations in the audit log", func() bool {
				history := w.MustRun("audit", "log")
				return strings.Contains(history, awaiting.ID) && strings.Contains(history, denied.ID)
			})
			w.MustRun("audit", "verify")
		})
	}
}

func formatWaitArgs(id string) string { return fmt.Sprintf(`{"operation":%q}`, id) }

// waitForMCPOutcome waits until operation id has ended, fetches it with writ_wait, and requires it to match want.
func (b *bankFixture) waitForMCPOutcome(want, id string) harness.MCPResponse {
	b.t.Helper()
	b.MustRun("op", id, "--wait", "1m")
	return b.callMCP(want, "writ_wait", formatWaitArgs(id))
}

func TestApprovalIsBoundToArguments(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", shortHoldConfig+"rules: [{tools: [pay], when: args.amount > 1000, then: deny}]")
	for _, args := range []string{`[]`, `"x"`, `7`, `{}`, `{"id":"a","amount":"5000"}`, `{"id":"a","amount":1,"Amount":5000}`} {
		b.callMCP("not_started invalid_arguments", "pay", args)
	}
	const small, large = `{"id":"p","to":"a","amount":5}`, `{"id":"p","to":"b","amount":500}`
	first := b.callMCP("awaiting_approval", "pay", small, `"writ/key":"k"`)
	b.MustRun("approve", first.ID)
	b.waitForMCPOutcome("committed", first.ID)
	b.callMCP("awaiting_approval", "pay", large)
	assertContains(t, b.callMCP("not_started idempotency_conflict", "pay", large, `"writ/key":"k"`).Text, "/amount", "/to")
	if again := b.callMCP("committed", "pay", `{"amount":5.0,"to":"a","id":"p"}`, `"writ/key":"k"`); again.ID != first.ID || !again.Replayed {
		t.Fatalf("the same request, spelt otherwise: %s", again.HTTPResponse)
	}
	named := newIntent("pay", large, "borrowed")
	named.Approval = first.ID
	b.call("not_started approval_invalid", named)
	if calls := b.ledger.ListCalls(); len(calls) != 1 || string(calls[0].Args) != small {
		t.Fatalf("the ledger got %+v", calls)
	}
}

func TestApprovalRequestExpires(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", "approvals: {ttl: 1s}")
	op := b.assertState("not_started approval_expired")(b.agent.Do(b.ctx, newIntentForID("pay", "a")))
	if out := b.Run("approve", op.ID); out.ExitCode != 1 {
		t.Fatal(out)
	}
	b.assertEffects("")
}

func TestRepeatGuardForKeylessCalls(t *testing.T) {
	t.Parallel()
	b := startBank(t, "tools: {put: {object: {type: record, id: args.id}}, close: {repeat: run}}",
		shortHoldConfig+"rules: [{tools: [pay, put, set, close], then: allow}]")
	assertSameOperation := func(a, b harness.MCPResponse) {
		t.Helper()
		if a.ID != b.ID {
			t.Fatalf("want operation %s, got %s", a.ID, b.HTTPResponse)
		}
	}
	// An identical call attaches to one that awaits approval. The outcome is returned once; the next identical call requests
	// approval again.
	awaiting := b.callMCP("awaiting_approval", "use", `{"id":"a"}`)
	assertSameOperation(awaiting, b.callMCP("awaiting_approval", "use", `{"id":"a"}`))
	b.MustRun("approve", awaiting.ID)
	b.MustRun("op", awaiting.ID, "--wait", "1m")
	assertSameOperation(awaiting, b.callMCP("committed", "use", `{"id":"a"}`))
	assertContains(t, b.MustRun("op", b.callMCP("awaiting_approval", "use", `{"id":"a"}`).ID), "an identical call, "+awaiting.ID+", is committed")
	b.assertCommitCount("use", "a", 1)

	// A rerun step gets the first result, and a list of the effects since.
	paid := b.callMCP("committed", "pay", `{"id":"b"}`)
	b.callMCP("committed", "set", `{"id":"c","value":1}`)
	assertContains(t, b.callMCP("committed already_done", "pay", `{"id":"b"}`).Text, `"count":1`, "same server: set", "writ_repeat")
	b.assertCommitCount("pay", "b", 1)
	assertSameOperation(b.callMCP("committed", "writ_repeat", formatWaitArgs(paid.ID)), b.callMCP("committed", "writ_repeat", formatWaitArgs(paid.ID)))
	b.assertCommitCount("pay", "b", 2)

	// An identical call attaches to a running operation.
	b.ledger.InjectFaults("pay", "d", fault.StallAfter)
	running := b.assertState("started")(b.agent.Submit(b.ctx, newIntentForID("pay", "d")))
	countAttachments := func() int {
		return strings.Count(b.MustRun("audit", "log", "--json", "--op", running.ID), `"attached"`)
	}
	joined := make(chan harness.MCPResponse, 1)
	go func() { a, _ := b.TryCallTool(b.token, "pay", `{"id":"d"}`); joined <- a }()
	testutil.WaitUntil(t, "the second call", func() bool { return countAttachments() > 0 })
	b.ledger.ReleaseStalls("pay", "d")
	if a := <-joined; a.ID != running.ID {
		t.Fatalf("got %s", a.HTTPResponse)
	}
	b.assertCommitCount("pay", "d", 1)

	// An identical call attaches to an unknown outcome, even with a new key. Repeating it requires approval.
	b.ledger.InjectFaults("pay", "e", fault.InternalAfter)
	unknown := b.callMCP("outcome_unknown", "pay", `{"id":"e"}`)
	assertSameOperation(unknown, b.callMCP("outcome_unknown", "pay", `{"id":"e"}`))
	assertSameOperation(unknown, b.callMCP("outcome_unknown", "pay", `{"id":"e"}`, `"writ/key":"new"`))
	b.callMCP("awaiting_approval", "writ_repeat", formatWaitArgs(unknown.ID))
	b.assertCommitCount("pay", "e", 1)

	// The sequence x, y, x runs three times if the object has changed or the tool is idempotent.
	for _, tool := range []string{"put", "set"} {
		for _, value := range []int{1, 2, 1} {
			b.callMCP("committed", tool, fmt.Sprintf(`{"id":"f","value":%d}`, value))
		}
		b.assertCommitCount(tool, "f", 3)
	}
	b.callMCP("committed already_done", "put", `{"id":"f","value":1}`)

	// An identical call is new after a failure, and always with repeat: run.
	b.ledger.InjectFaults("pay", "g", fault.FailBefore)
	b.callMCP("failed", "pay", `{"id":"g"}`)
	b.callMCP("committed", "pay", `{"id":"g"}`)
	b.callMCP("committed", "close", `{"id":"h"}`)
	b.callMCP("committed", "close", `{"id":"h"}`)
	b.assertCommitCount("close", "h", 2)
}

func TestLargeNumbersAndSchemasArePreserved(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", shortHoldConfig)
	assertContains(t, b.SendMCP(b.token, "tools/list").Result, ledger.ShapeSchema)
	for _, target := range []string{"9007199254740994", "0", `"nobody"`, "true"} {
		b.callMCP("not_started invalid_arguments", "shape", `{"id":"a","target":`+target+`}`)
	}
	odd := b.callMCP("awaiting_approval", "shape", `{"id":"a","target":9007199254740993}`, `"writ/key":"k"`)
	b.callMCP("not_started idempotency_conflict", "shape", `{"id":"a","target":9007199254740992}`, `"writ/key":"k"`)
	if even := b.callMCP("awaiting_approval", "shape", `{"id":"a","target":9007199254740992}`); even.ID == odd.ID {
		t.Fatal("two numbers were taken for one")
	}
	assertContains(t, b.MustRun("approvals"), "9007199254740993")
	assertContains(t, b.SendHTTP(b.userToken, http.MethodGet, "/v1/operations/"+odd.ID, "").Body, "9007199254740993")
	b.MustRun("approve", odd.ID)
	assertContains(t, b.waitForMCPOutcome("committed", odd.ID).StructuredContent, "9007199254740993")
	assertContains(t, b.ledger.ListEffects()[0].Args, "9007199254740993")
}

func TestRemoteSchemaIsNeverFetched(t *testing.T) {
	t.Parallel()
	var fetched atomic.Bool
	remote := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Store(true) }))
	defer remote.Close()
	l := ledger.Start(t)
	tools := l.NewServer()
	tools.AddTool(&mcp.Tool{Name: "far", InputSchema: jsontext.Value(`{"type":"object","properties":{"a":{"$ref":"` + remote.URL + `/a.json"}}}`)}, nil)
	server := fault.NewServer(tools)
	server.Start()
	t.Cleanup(server.Close)
	b := startBankWithConfig(t, l, "upstreams: {bank: {url: "+server.URL+"}}\n"+allowAllRules)
	assertContains(t, b.call("not_started tool_unavailable", newIntent("far", `{"a":1}`, "k")).Detail, "does not fetch")
	if b.call("committed", newIntentForID("pay", "a")); fetched.Load() {
		t.Fatal("the schema was fetched")
	}
}

func TestServeReportsStartupAndRequestErrors(t *testing.T) {
	t.Parallel()
	l := ledger.Start(t)
	upstream := "upstreams: {bank: {url: " + l.URL + "}}\n"
	for config, want := range map[string][]string{
		upstream + "rules: [{tools: [refunds], then: deny}]":    {"writ.yaml:2", `"refund"`},
		upstream + "rules: [{when: args.amount >, then: deny}]": {"writ.yaml:2", "expression"},
		upstream + "aprovals: {}":                               {"writ.yaml:2", "approvals"},
		"upstreams: [":                                          {"writ.yaml:1"},
		"upstreams: {gone: {command: [./no-such-program]}}":     {"no-such-program"},
	} {
		w := harness.New(t, config)
		assertContains(t, w.Run("serve", "--listen", "127.0.0.1:0", "--config", w.ConfigPath).String(), append(want, "exit 1")...)
	}
	b := startBankWithConfig(t, l, upstream+allowAllRules)
	assertContains(t, b.Run("serve", "--listen", "127.0.0.1:0").String(), "exit 1", "another writ")
	for _, token := range []string{"", "junk", b.token + "x", harness.New(t, "").MintAgentToken("ann", "clerk")} {
		if a := b.CallTool(token, "pay", `{"id":"a"}`); a.Status != http.StatusUnauthorized {
			t.Errorf("a bad token got %s", a.HTTPResponse)
		}
		if r := b.SendHTTP(token, http.MethodPost, "/v1/intents", `{"tool":"pay","args":{"id":"a"},"key":"k"}`); r.Status != http.StatusUnauthorized {
			t.Errorf("a bad token got %s", r)
		}
	}
	for args, want := range map[string]string{`{"id":`: "JSON", `{"id":"a","id":"b"}`: "duplicate", `{"id":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}`: "100"} {
		if a := b.CallTool(b.token, "pay", args); a.State == events.Committed || !strings.Contains(string(a.Body), want) {
			t.Errorf("%.40s: want %q, got %s", args, want, a.HTTPResponse)
		}
	}
	b.assertEffects("")
	b.call("committed", api.Intent{Tool: "echo"})
}
