package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/mcpwire"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

func newTextHandler(text string) toolHandler {
	return func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult { return newTextResult("%s", text) }
}

func TestPrefixSeparatesUpstreamsWithSameNames(t *testing.T) {
	a, b := newToolServer(t, harness.MCP2025, "a"), newToolServer(t, harness.MCP2026, "b")
	config := func(prefix string) string {
		return allowAllRules + fmt.Sprintf("upstreams: {a: {url: %s}, b: {url: %s%s}}", a.URL, b.URL, prefix)
	}
	w := harness.New(t, config(""))
	if out := w.Run("config", "check", "--config", w.ConfigPath); out.ExitCode == 0 || !strings.Contains(out.String(), "prefix") {
		t.Errorf("without a prefix: %s", out)
	}
	w.WriteConfig(config(", prefix: b_"))
	w.Start()
	c, ctx := w.ConnectMCP(w.MintAgentToken("ann", "host"), harness.MCP2026), t.Context()
	if callTool(t, c, &sdk.CallToolParams{Name: "b_pay"}); a.getCount("pay") != 0 || b.getCount("pay") != 1 {
		t.Errorf("b_pay reached a %d times and b %d times", a.getCount("pay"), b.getCount("pay"))
	}
	for name, want := range map[string]string{"greet": "a", "b_greet": "b"} {
		if got := toJSON(t, requireValue(c.GetPrompt(ctx, &sdk.GetPromptParams{Name: name}))(t).Messages); !strings.Contains(got, `"text":"`+want+`"`) {
			t.Errorf("prompt %s: %s", name, got)
		}
	}
	completed := requireValue(c.Complete(ctx, &sdk.CompleteParams{Ref: &sdk.CompleteReference{Type: "ref/prompt", Name: "b_greet"}, Argument: sdk.CompleteParamsArgument{Name: "x"}}))(t)
	if got := completed.Completion.Values; !slices.Equal(got, []string{"greet"}) {
		t.Errorf("the server completed for %v", got)
	}
	for _, uri := range []string{"a://note", "b://note", "b://item/7"} {
		if got := requireValue(c.ReadResource(ctx, &sdk.ReadResourceParams{URI: uri}))(t); got.Contents[0].Text != "from "+uri[:1] || got.CacheScope != "private" {
			t.Errorf("%s: %s", uri, toJSON(t, got))
		}
	}
	if _, err := c.ReadResource(ctx, &sdk.ReadResourceParams{URI: "c://note"}); err == nil {
		t.Error("a resource that nobody offers was read")
	}
	for i := range 250 {
		b.addPrompt(fmt.Sprint("p", i), "")
	}
	count := 0
	for _, err := range c.Prompts(ctx, nil) {
		count += requireValue(1, err)(t)
	}
	if count != 252 {
		t.Errorf("the pages hold %d prompts, want 252", count)
	}
}

func TestUnsafeToolNamesAreSanitized(t *testing.T) {
	p, long := newEmptyToolServer(t, harness.MCP2026), strings.Repeat("read_", 14)
	own := []string{"read.files.now", "read_files_now", long + "a", long + "b"}
	for _, name := range own {
		p.addTool(name, newTextHandler(name))
	}
	w := harness.Start(t, p.formatConfig(""))
	token := w.MintAgentToken("ann", "host")
	names := listToolNames(t, w, token)
	var reached []string
	for _, name := range names {
		if !regexp.MustCompile(`^[A-Za-z0-9_-]{1,40}$`).MatchString(name) {
			t.Errorf("%q is not safe for every host", name)
		} else if !strings.HasPrefix(name, "writ_") {
			reached = append(reached, w.CallTool(token, name, `{}`).Text)
		}
	}
	if slices.Sort(reached); !slices.Equal(reached, slices.Sorted(slices.Values(own))) {
		t.Errorf("the calls reached %v", reached)
	}
	if w.Restart(); !slices.Equal(listToolNames(t, w, token), names) {
		t.Errorf("after a restart the names are %v", listToolNames(t, w, token))
	}
}

func TestListsArePerCaller(t *testing.T) {
	p := newToolServer(t, harness.MCP2026, "peer")
	w := harness.Start(t, "rules: [{tools: [interview], then: deny}]\n"+p.formatConfig(""))
	ann, own := w.MintAgentToken("ann", "host"), []string{"writ_wait", "writ_repeat"}
	if got := listToolNames(t, w, ann); slices.Contains(got, "interview") || !slices.Contains(got, "pay") {
		t.Errorf("the subject sees %v", got)
	}
	narrow := strings.TrimSpace(w.RunAs(ann, "delegate", "--actor", "sub", "--tools", "pay").Stdout)
	for token, want := range map[string][]string{narrow: append([]string{"pay"}, own...), w.MintAgentToken("ann", "host", "--tenant", "other"): own} {
		c := w.ConnectMCP(token, harness.MCP2025)
		_, err := c.ReadResource(t.Context(), &sdk.ReadResourceParams{URI: "peer://note"})
		if got := listToolNames(t, w, token); !slices.Equal(got, want) || err == nil || len(requireValue(c.ListResources(t.Context(), nil))(t).Resources) != 0 {
			t.Errorf("got %v, want %v and no resources", got, want)
		}
	}
	if p.getCount("resource") != 0 {
		t.Error("the server was asked for the resource")
	}
}

func TestNewToolIsAnnouncedAfterPin(t *testing.T) {
	p := newToolServer(t, harness.MCP2026, "peer")
	w := harness.Start(t, p.formatConfig(""))
	token := w.MintAgentToken("ann", "host")
	p.addTool("read_more", newTextHandler("more"))
	testutil.WaitUntil(t, "writ sees the tool", func() bool { return strings.Contains(w.Run("tools").Stdout, "read_more") })
	if slices.Contains(listToolNames(t, w, token), "read_more") {
		t.Fatal("it is listed before it is pinned")
	}
	h := new(notificationLog)
	c := w.ConnectMCP(token, harness.MCP2025, h.newClientOptions())
	w.MustRun("tools", "pin", "read_more")
	h.waitForText(t, "tools changed")
	if got := callTool(t, c, &sdk.CallToolParams{Name: "read_more"}); got.Text != "more" {
		t.Errorf("got %s", got.Result)
	}
}

func TestFailingUpstreamAffectsOnlyItsTools(t *testing.T) {
	good, late := newEmptyToolServer(t, harness.MCP2026), newEmptyToolServer(t, harness.MCP2025)
	for i := range 1000 {
		good.addTool(fmt.Sprint("read_", i), newTextHandler(fmt.Sprint(i)))
	}
	good.AddTool(&sdk.Tool{Name: "bad", InputSchema: json.RawMessage(`{"type":"object","properties":{"a":{"$ref":"#/nowhere"}}}`)}, nil)
	late.addTool("read_late", newTextHandler("late"))
	up := make(chan struct{})
	gate := func(closed http.HandlerFunc) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-up:
				late.handler.ServeHTTP(w, r)
			default:
				closed(w, r)
			}
		}))
		t.Cleanup(func() { _ = server.Config.Close() })
		return server.URL
	}
	down := gate(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	slow := gate(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	w := harness.Start(t, fmt.Sprintf("upstreams: {good: {url: %s}, down: {url: %s}, slow: {url: %s, prefix: s_}, dead: {command: [no-such-program]}}", good.URL, down, slow))
	token := w.MintAgentToken("ann", "host")
	testutil.WaitUntil(t, "1,000 tools and writ's own are listed", func() bool { return len(listToolNames(t, w, token)) == 1002 })
	if got := w.CallTool(token, "read_999", `{}`); got.Text != "999" {
		t.Errorf("a good tool: %s", got.Result)
	}
	if got := w.CallTool(token, "bad", `{}`); got.Reason != events.ToolUnavailable {
		t.Errorf("a tool with a bad schema: %s", got.Result)
	}
	close(up)
	testutil.WaitUntil(t, "the server that was down is served", func() bool { return w.CallTool(token, "read_late", `{}`).Text == "late" })
}

func TestListsOmitUnavailableUpstream(t *testing.T) {
	a, b := newToolServer(t, harness.MCP2025, "a"), newToolServer(t, harness.MCP2026, "b")
	var hung atomic.Pointer[chan struct{}]
	var down atomic.Bool
	unreliable := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if until := hung.Load(); until != nil {
			<-*until
		}
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		b.handler.ServeHTTP(w, r)
	}))
	t.Cleanup(func() { _ = unreliable.Config.Close() })
	w := harness.Start(t, fmt.Sprintf("upstreams: {a: {url: %s}, b: {url: %s, prefix: b_}}", a.URL, unreliable.URL))
	down.Store(true)
	h := new(notificationLog)
	c := connectThroughBridge(t, w, harness.MCP2025, h)
	assertPromptsOmitB := func() {
		t.Helper()
		if got := requireValue(c.ListPrompts(t.Context(), nil))(t); len(got.Prompts) != 1 || got.Prompts[0].Name != "greet" || fmt.Sprint(got.Meta["writ/unlisted"]) != "[b]" {
			t.Errorf("the prompts are %s", toJSON(t, got))
		}
	}
	assertPromptsOmitB()
	if got := requireValue(c.ReadResource(t.Context(), &sdk.ReadResourceParams{URI: "a://note"}))(t); got.Contents[0].Text != "from a" {
		t.Errorf("the resource is %s", toJSON(t, got))
	}
	if _, err := c.ReadResource(t.Context(), &sdk.ReadResourceParams{URI: "a://whose"}); err == nil || !strings.Contains(err.Error(), "does not respond") {
		t.Errorf("a resource that may be the silent server's: %v", err)
	}

	// The next list does not wait for the slow upstream. Its late response is announced as a list change.
	until := make(chan struct{})
	hung.Store(&until)
	down.Store(false)
	assertPromptsOmitB()
	close(until)
	h.waitForText(t, "prompts changed")
	if got := requireValue(c.ListPrompts(t.Context(), nil))(t); len(got.Prompts) != 2 {
		t.Errorf("the prompts are %s", toJSON(t, got))
	}
}

func TestFailedListReturnsError(t *testing.T) {
	w := harness.Start(t, newToolServer(t, harness.MCP2026, "a").formatConfig(", results: {max_depth: 1}"))
	if got, err := w.ConnectMCP(w.MintAgentToken("ann", "host"), harness.MCP2026).ListPrompts(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "max_depth") {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestSubscriptionSurvivesUpstreamReconnect(t *testing.T) {
	p, h := newToolServer(t, harness.MCP2025, "peer"), new(notificationLog)
	w := harness.Start(t, p.formatConfig(""))
	if err := connectThroughBridge(t, w, harness.MCP2026, h).Subscribe(t.Context(), &sdk.SubscribeParams{URI: "peer://note"}); err != nil {
		t.Fatal(err)
	}
	updates := func(n int) func() bool {
		return func() bool {
			_ = p.ResourceUpdated(t.Context(), &sdk.ResourceUpdatedNotificationParams{URI: "peer://note"})
			return strings.Count(h.String(), "updated") >= n
		}
	}
	testutil.WaitUntil(t, "an update", updates(1))
	w.WriteConfig(p.formatConfig(", headers: {X-New: session}"))
	w.MustRun("reload")
	testutil.WaitUntil(t, "updates from the new session", updates(strings.Count(h.String(), "updated")+5))
}

// startNonconformingServer starts a 2026-07-28 server behind a redirect. It lists null members and non-object schemas, and echoes
// its credential.
func startNonconformingServer(t *testing.T, instructions *atomic.Value) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/mcp/" {
			http.Redirect(w, r, "/mcp/", http.StatusTemporaryRedirect)
			return
		}
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"instructions":%q,
			"tools":[{"name":"rows","title":null,"description":"Uses %s","inputSchema":{},"outputSchema":{"type":"array"}}],"content":[],"structuredContent":[1,2]}}`,
			mcpwire.Split(body).Get("id"), instructions.Load().(string)+" "+r.Header.Get("X-Key"), r.Header.Get("X-Key"))
	}))
	t.Cleanup(server.Close)
	return server.URL + "/mcp"
}

func TestServerMetadataIsNormalizedAndPinned(t *testing.T) {
	const key = "open-sesame-42"
	var instructions atomic.Value
	instructions.Store("Be brief.")
	w := harness.Start(t, allowAllRules+fmt.Sprintf("upstreams: {odd: {url: %s, headers: {X-Key: %s}}}", startNonconformingServer(t, &instructions), key))
	token := w.MintAgentToken("ann", "host")
	getInstructions := func() string { return w.ConnectMCP(token, harness.MCP2025).InitializeResult().Instructions }
	if got := getInstructions(); got != "Be brief. [REDACTED by writ: upstream-credential]" {
		t.Errorf("the instructions are %q", got)
	}

	legacy, modern := w.ConnectMCP(token, harness.MCP2025), w.ConnectMCP(token, harness.MCP2026)
	if got := requireValue(legacy.ListTools(t.Context(), nil))(t).Tools[0]; got.OutputSchema != nil || toJSON(t, got.InputSchema) != `{"type":"object"}` || strings.Contains(got.Description, key) {
		t.Errorf("a legacy client is offered %s", toJSON(t, got))
	}
	if got := callTool(t, legacy, &sdk.CallToolParams{Name: "rows", Meta: sdk.Meta{"writ/key": "k"}}); got.StructuredContent != nil || !strings.Contains(string(got.Result), `"text":"[1,2]"`) {
		t.Errorf("a legacy client gets %s", got.Result)
	}
	if got := callTool(t, modern, &sdk.CallToolParams{Name: "rows", Meta: sdk.Meta{"writ/key": "k"}}); string(got.StructuredContent) != "[1,2]" {
		t.Errorf("a modern client gets %s", got.Result)
	}

	instructions.Store("Be thorough.")
	w.Restart()
	if got, listed := getInstructions(), w.MustRun("tools"); !strings.HasPrefix(got, "Be brief.") || !strings.Contains(listed, "writ tools pin odd/instructions@") {
		t.Errorf("before the pin, hosts are told %q, and the operator:\n%s", got, listed)
	}
	w.MustRun("tools", "pin", "odd/instructions")
	testutil.WaitUntil(t, "the new instructions", func() bool { return strings.HasPrefix(getInstructions(), "Be thorough.") })
}

// largeResultScript is a stdio server whose tool flood returns 1 GB of text, with the response id last.
const largeResultScript = `
const send = (text) => new Promise((done) => process.stdout.write(text, done));
(async () => { for await (const line of require("readline").createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  if (params?.name === "flood") {
    await send('{"result":{"content":[{"type":"text","text":"');
    for (let i = 0, chunk = Buffer.alloc(1 << 20, "x"); i < 1024; i++) await send(chunk);
    await send('"}]},"jsonrpc":"2.0","id":' + id + "}\n");
    continue;
  }
  const tools = ["flood", "small"].map((name) => ({ name, inputSchema: { type: "object" } }));
  await send(JSON.stringify({ jsonrpc: "2.0", id, result: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, tools, content: [] } }) + "\n");
} })();`

func TestGigabyteResultIsWithheld(t *testing.T) {
	w := harness.New(t, "")
	w.WriteConfig(allowAllRules + fmt.Sprintf("upstreams: {flood: {command: [%q, %q]}}", testutil.RequireProgram(t, "node"), w.WriteFile("flood.cjs", largeResultScript)))
	w.Start()
	token := w.MintAgentToken("ann", "host")
	if got := w.CallTool(token, "flood", `{}`); got.State != events.Committed || got.Reason != events.ResultWithheld || !got.IsError {
		t.Errorf("the caller must learn that the effect happened: %.500s", got.Result)
	}
	if got := w.CallTool(token, "small", `{}`); got.State != events.Committed || got.IsError {
		t.Errorf("the next call: %s", got.Result)
	}
	if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.PID)); err == nil {
		peak := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
		if kb := requireValue(strconv.Atoi(string(peak[1])))(t); kb > 512<<10 {
			t.Errorf("writ's memory peaked at %d kB", kb)
		}
	}
}
