package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

const hostClientInfo = `"io.modelcontextprotocol/clientInfo":{"name":"claude-code","version":"2.1.361"}`

// waitForAudit waits until the audit log, filtered by flags, contains text.
func (b *bankFixture) waitForAudit(text string, flags ...string) {
	b.t.Helper()
	testutil.WaitUntil(b.t, "an audit record with "+text, func() bool {
		return strings.Contains(b.MustRun(append([]string{"audit", "log", "--json"}, flags...)...), text)
	})
}

func TestIdenticalHostCallsAllRun(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	for range 20 {
		b.callMCP("committed", "pay", `{"id":"a"}`, hostClientInfo)
	}
	b.assertCommitCount("pay", "a", 20)

	// A session of the 2025 revision names its client once.
	transport := &mcp.StreamableClientTransport{Endpoint: b.URL + "/mcp", HTTPClient: &http.Client{Transport: harness.BearerTransport(b.token)}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "codex-mcp-client", Version: "1"}, nil).
		Connect(b.ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	for _, tool := range []string{"pay", "refund", "pay"} {
		if result, err := session.CallTool(b.ctx, &mcp.CallToolParams{Name: tool, Arguments: map[string]any{"id": "b"}}); err != nil || result.IsError {
			t.Fatalf("%s: got %+v, %v", tool, result, err)
		}
	}
	b.assertCommitCount("pay", "b", 2)
}

func TestUndeliveredOutcomeIsReturnedOnce(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", "repeat_window: 1ms\n"+allowAllRules)
	b.ledger.InjectFaults("pay", "a", fault.StallAfter)
	session := b.ConnectMCP(b.token, harness.MCP2026)
	ctx, disconnect := context.WithCancel(b.ctx)
	go func() {
		_, _ = session.CallTool(ctx, &mcp.CallToolParams{Name: "pay", Arguments: map[string]any{"id": "a"}})
	}()
	b.waitForToolCall("pay", "a")
	disconnect()
	id := harness.DecodeJSONSequence[auditapi.Record](t, b.MustRun("audit", "log", "--json", "--tool", "pay"))[0].ID
	b.ledger.ReleaseStalls("pay", "a")
	b.MustRun("op", id, "--wait", "1m")
	b.Restart()

	assertContains(t, b.callMCP("committed already_done", "pay", `{"id":"a"}`, hostClientInfo).Text, "writ: this call did not run", `"count":1`)
	b.assertCommitCount("pay", "a", 1)
	b.callMCP("committed", "pay", `{"id":"a"}`, hostClientInfo)
	b.assertCommitCount("pay", "a", 2)
}

func TestAttachedCallerGetsNotice(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	for id, second := range map[string]string{"other-agent": b.MintAgentToken("ann", "shopper"), "same-token": b.token} {
		b.ledger.InjectFaults("pay", id, fault.StallAfter)
		args, responses := fmt.Sprintf(`{"id":%q}`, id), [2]chan harness.MCPResponse{make(chan harness.MCPResponse, 1), make(chan harness.MCPResponse, 1)}
		before := strings.Count(b.MustRun("audit", "log", "--json"), `"attached"`)
		go func() { a, _ := b.TryCallTool(b.token, "pay", args); responses[0] <- a }()
		b.waitForToolCall("pay", id)
		go func() { a, _ := b.TryCallTool(second, "pay", args); responses[1] <- a }()
		testutil.WaitUntil(t, "the second call", func() bool { return strings.Count(b.MustRun("audit", "log", "--json"), `"attached"`) > before })
		b.ledger.ReleaseStalls("pay", id)
		first, joined := <-responses[0], <-responses[1]
		if first.IsError || !joined.IsError || joined.ID != first.ID || !strings.HasPrefix(joined.Text, "writ: this call did not run") {
			t.Fatalf("%s: got %s\nand %s", id, first.HTTPResponse, joined.HTTPResponse)
		}
		b.assertCommitCount("pay", id, 1)
	}
}

func TestApprovalCardShowsEarlierDenial(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", shortHoldConfig)
	denied := b.call("awaiting_approval", newIntent("pay", `{"id":"a"}`, "first"))
	b.sendAction("deny", denied.ID, "{}")
	resent := b.call("awaiting_approval", newIntent("pay", `{"id":"a"}`, "second"))
	assertContains(t, b.MustRun("approvals"), resent.ID, denied.ID+", was denied", "ann denied the call")
}

func TestWaitOnOtherUpstreamReturnsStateOnly(t *testing.T) {
	t.Parallel()
	files, memory := ledger.Start(t), ledger.Start(t)
	d := importHostConfig(t, fmt.Sprintf(`"files": {"url": %q}, "memory": {"url": %q}`, files.URL, memory.URL), allowAllRules)
	project := t.TempDir()
	paid := d.openSession("memory", project).callUntilCommitted("pay", `{"id":"a","memo":"for memory only"}`)
	got := d.openSession("files", project).call("writ_wait", formatWaitArgs(paid.ID))
	if got.State != events.Committed || !got.IsError || strings.Contains(got.Text, "Nothing ran") || strings.Contains(got.Text, "for memory only") {
		t.Fatalf("got %s", got.HTTPResponse)
	}
	assertContains(t, got.Text, "server memory")
}

func TestHTTPRepeatAndCompensateAcceptKey(t *testing.T) {
	t.Parallel()
	b := startBank(t, "tools: {pay: {compensate: {tool: refund, args: {id: args.id}}}}", allowAllRules)
	paid := b.call("committed", newIntentForID("pay", "a"))
	for _, verb := range []string{"repeat", "compensate"} {
		response := b.SendHTTP(b.token, http.MethodPost, "/v1/operations/"+paid.ID+"/"+verb, fmt.Sprintf(`{"key":%q}`, verb))
		derived := harness.DecodeJSON[api.Operation](t, response.Body)
		assertContains(t, b.SendHTTP(b.token, http.MethodGet, "/v1/operations?key="+verb, "").Body, `"id":"`+derived.ID+`"`, `"committed"`)
		b.waitForAudit(`"door":"http"`, "--op", derived.ID)
	}
}

func TestRecordedResultRequiresCurrentAuthorization(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", shortHoldConfig+`rules: [{tools: [echo], when: actor == "chatbot", then: approve}]`)
	const args, key = `{"id":"a","salary":"confidential"}`, `"writ/key":"s"`
	read := b.callMCP("committed", "echo", args, key)
	assertStateOnly := func(a harness.MCPResponse) {
		t.Helper()
		if a.ID != read.ID || a.State != events.Committed || a.Reason != events.ResultWithheld || strings.Contains(string(a.Body), "confidential") {
			t.Fatalf("got %s", a.HTTPResponse)
		}
	}
	chatbot := b.MintAgentToken("ann", "chatbot")
	assertStateOnly(b.CallTool(chatbot, "echo", args, key))
	assertStateOnly(b.CallTool(chatbot, "writ_wait", formatWaitArgs(read.ID)))
	assertStateOnly(b.CallTool(chatbot, "writ_wait", `{"key":"s"}`))

	b.MustRun("pause", "--tool", "echo")
	assertStateOnly(b.CallTool(b.token, "echo", args, key))
	b.MustRun("resume", "--tool", "echo")
	assertContains(t, b.callMCP("committed", "echo", args, key).Text, "confidential")
}

func TestHandleCloseSurvivesCrashAndWaitsForResume(t *testing.T) {
	t.Parallel()
	b := startBank(t, fmt.Sprintf(handleSettings, "1h"), allowAllRules)
	creator := b.call("committed", newIntent("open", `{}`, "open"))
	response, _ := harness.ParseToolResult(creator.Result)
	id := harness.DecodeJSON[map[string]string](t, response.StructuredContent)["id"]
	b.MustRun("pause", "--all")
	b.MustRun("cancel", creator.ID)
	b.Kill()
	b.Start()
	if got := b.CallTool(b.token, "pay", `{"id":"x"}`); got.Reason != events.Paused || b.ledger.CountReceived("close", id) != 0 {
		t.Fatalf("during the pause: got %s, and %d close calls", got.HTTPResponse, b.ledger.CountReceived("close", id))
	}

	// A close with an unknown outcome waits in the inbox like any other effect.
	b.ledger.InjectFaults("close", id, fault.DisconnectAfter)
	b.MustRun("resume", "--all")
	testutil.WaitUntil(t, "the close call in the inbox", func() bool { return strings.Contains(b.MustRun("inbox"), id) })
	b.assertCommitCount("close", id, 1)
}
