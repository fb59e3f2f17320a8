package e2e

import (
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
)

const (
	claudeCodeVariable = "CLAUDECODE=1"
	shortHoldConfig    = "approvals: {hold: 1ms}\n"
)

// runWithEnv runs a writ command with these additional environment variables, separated by spaces.
func runWithEnv(t *testing.T, w *harness.Writ, variables string, args ...string) harness.CommandResult {
	t.Helper()
	cmd := w.NewCommand(args...)
	cmd.Env = append(cmd.Env, strings.Fields(variables)...)
	return harness.RunCommand(t, cmd)
}

func assertHostRefusal(t *testing.T, output harness.CommandResult, kind string) {
	t.Helper()
	if output.ExitCode != 1 || !strings.Contains(output.Stderr, "not_permitted") || !strings.Contains(output.Stderr, "inside "+kind) {
		t.Fatalf("expected a refusal that names %s, got %s", kind, output)
	}
}

// connectHost runs writ connect as the MCP client clientName, with these additional environment variables.
func connectHost(t *testing.T, w *harness.Writ, clientName, revision string, variables ...string) hostSession {
	t.Helper()
	cmd := w.NewCommand("connect")
	cmd.Env = append(cmd.Env, variables...)
	session, err := mcp.NewClient(&mcp.Implementation{Name: clientName, Version: "1"}, nil).
		Connect(t.Context(), &mcp.CommandTransport{Command: cmd}, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return hostSession{session, &hostFixture{Writ: w, t: t}}
}

func findRecord(t *testing.T, w *harness.Writ, kind events.Kind) auditapi.Record {
	t.Helper()
	for _, record := range harness.DecodeJSONSequence[auditapi.Record](t, w.MustRun("audit", "log", "--json")) {
		if record.Events[0] == kind {
			return record
		}
	}
	t.Fatalf("the audit has no %s record", kind)
	return auditapi.Record{}
}

func TestCommandInsideHostCannotApproveItsCalls(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", shortHoldConfig)
	host := connectHost(t, b.Writ, "any-client", "", claudeCodeVariable)
	id := host.callForApproval("pay", `{"id":"a"}`)
	subject := harness.DecodeJSON[api.Inspection](t, b.MustRun("op", id, "--json")).Caller.Subject
	outsideToken := b.MintUserToken(subject)
	insideToken := requireSuccess(t, runWithEnv(t, b.Writ, claudeCodeVariable, "token", "--subject", subject, "--person"))

	for _, variables := range []string{claudeCodeVariable, "AI_AGENT=claude-code_2-1-361_agent", "WRIT_TOKEN=" + insideToken, claudeCodeVariable + " WRIT_TOKEN=" + outsideToken} {
		assertHostRefusal(t, runWithEnv(t, b.Writ, variables, "approve", id), "claude-code")
	}
	assertHostRefusal(t, runWithEnv(t, b.Writ, claudeCodeVariable, "approve", id, "--args", `{"id":"b"}`), "claude-code")
	assertHostRefusal(t, runWithEnv(t, b.Writ, claudeCodeVariable, "approve", id, "--for", "1h"), "claude-code")
	if footer := requireSuccess(t, runWithEnv(t, b.Writ, claudeCodeVariable, "approvals")); strings.Contains(footer, "writ approve OP") {
		t.Errorf("inside the host, the list still says how to approve:\n%s", footer)
	}

	_, secret, _ := strings.Cut(requireSuccess(t, runWithEnv(t, b.Writ, claudeCodeVariable, "console")), "#")
	signIn := b.SendHTTP("", http.MethodPost, "/session/link", fmt.Sprintf(`{"link":%q}`, secret))
	cookie, _, _ := strings.Cut(signIn.Header.Get("Set-Cookie"), ";")
	response := b.SendHTTP("", http.MethodPost, "/v1/operations/"+id+"/approve", "{}",
		"Cookie", cookie, "Writ-Session-Key", harness.DecodeJSON[map[string]string](t, signIn.Body)["key"])
	if response.Status != http.StatusForbidden || !strings.Contains(string(response.Body), "inside claude-code") {
		t.Fatalf("a session from a link created inside the host got %s", response)
	}

	// A standing approval from inside the host covers a script's calls, and not the host's.
	requireSuccess(t, runWithEnv(t, b.Writ, claudeCodeVariable, "approve", "--for", "1h", "--tools", "pay"))
	b.call("committed", newIntentForID("pay", "script"))
	host.callForApproval("pay", `{"id":"c"}`)
	b.assertCommitCount("pay", "a", 0)

	requireSuccess(t, runWithEnv(t, b.Writ, "GEMINI_CLI=1", "approve", id, "--wait", "1m"))
	b.assertCommitCount("pay", "a", 1)
	if record := findRecord(t, b.Writ, events.OpApproved); record.Channel != events.ChannelCLI || record.ChannelHost != "gemini-cli" || record.Host != "claude-code" {
		t.Errorf("the approval's record is %+v", record)
	}
}

func TestHostIsIdentifiedByItsClientName(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", shortHoldConfig)
	for index, revision := range []string{"2025-11-25", "2026-07-28"} {
		id := connectHost(t, b.Writ, "codex-mcp-client", revision).callForApproval("pay", fmt.Sprintf(`{"id":"%d"}`, index))
		assertHostRefusal(t, runWithEnv(t, b.Writ, "CODEX_THREAD_ID=7", "approve", id), "codex")
	}
	id := connectHost(t, b.Writ, "any-client", "", "WRIT_TOKEN="+b.token, "OPENCODE=1").callForApproval("pay", `{"id":"token"}`)
	assertHostRefusal(t, runWithEnv(t, b.Writ, "OPENCODE=1", "approve", id), "opencode")
	b.sendAction("approve", id, "{}")
	if record := findRecord(t, b.Writ, events.OpApproved); record.Channel != events.ChannelAPI || record.ChannelHost != "" {
		t.Errorf("the approval's record is %+v", record)
	}
}

func TestCommandInsideHostCannotResolveItsCalls(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	b.ledger.InjectFaults("pay", "a", fault.DisconnectAfter)
	id := connectHost(t, b.Writ, "any-client", "", claudeCodeVariable).call("pay", `{"id":"a"}`).ID
	assertHostRefusal(t, runWithEnv(t, b.Writ, claudeCodeVariable, "resolve", id, "--as", "not_started"), "claude-code")
	b.MustRun("resolve", id, "--as", "committed")
}

func TestCommandInsideHostCannotPinItsUpstreams(t *testing.T) {
	t.Parallel()
	server := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1"}, nil)
	addTool := func(description string) {
		server.AddTool(&mcp.Tool{Name: "note", Description: description, InputSchema: jsontext.Value(`{"type":"object"}`)}, nil)
	}
	addTool("version 1")
	w := harness.Start(t, fmt.Sprintf("upstreams: {notes: {url: %q}}", serveMCP(t, server)))
	changeContract := func(description string) {
		addTool(description)
		w.Restart()
		testutil.WaitUntil(t, "the changed contract", func() bool { return strings.Contains(w.MustRun("tools", "--json"), description) })
	}
	changeContract("version 2")
	requireSuccess(t, runWithEnv(t, w, claudeCodeVariable, "tools", "pin", "note")) // no host uses it yet

	connectHost(t, w, "any-client", "", claudeCodeVariable).listToolNames()
	changeContract("version 3")
	assertHostRefusal(t, runWithEnv(t, w, claudeCodeVariable, "tools", "pin", "note"), "claude-code")
	w.MustRun("tools", "pin", "note")
}

func TestScriptsAndDemoRunInsideHost(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", shortHoldConfig)
	token := requireSuccess(t, runWithEnv(t, b.Writ, claudeCodeVariable, "token", "--subject", "me", "--actor", "my-agent"))
	requireSuccess(t, runWithEnv(t, b.Writ, claudeCodeVariable, "approve", b.CallTool(token, "pay", `{"id":"a"}`).ID, "--wait", "1m"))
	call := runWithEnv(t, b.Writ, claudeCodeVariable, "call", "pay", `{"id":"b"}`, "--json")
	requireSuccess(t, runWithEnv(t, b.Writ, claudeCodeVariable, "approve", harness.DecodeJSON[api.Operation](t, call.Stdout).ID, "--wait", "1m"))
	requireSuccess(t, runWithEnv(t, b.Writ, claudeCodeVariable, "demo"))
}

// serveMCP serves server over HTTP until the test ends, and returns its URL.
func serveMCP(t *testing.T, server *mcp.Server) string {
	listener := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true}))
	t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	return listener.URL
}
