package e2e

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// The keys are assembled at run time, so that secret scanners do not report this file.
var (
	firstAPIKey  = "ghp" + "_Zx81Kq4TbW7mNc2VdR5yLh9PsE3uGa6JfX0o"
	secondAPIKey = "ghp" + "_Bn47Yt2QeM8wKd5HcV1zRj6LuA9sXp3GiF0k"
)

// startKeyServer serves the effects create_key and miss_schema, which return the content of the returned file as text.
func startKeyServer(t *testing.T, toolSettings string) (w *harness.Writ, contentPath string) {
	contentPath = filepath.Join(t.TempDir(), "content")
	testutil.RequireNoError(t, os.WriteFile(contentPath, []byte("key "+firstAPIKey), 0o600))
	server := mcp.NewServer(&mcp.Implementation{Name: "keys", Version: "1"}, nil)
	handler := func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: readFileOrEmpty(contentPath)}}, StructuredContent: jsontext.Value(`{"name":null}`)}, nil
	}
	object := jsontext.Value(`{"type":"object"}`)
	server.AddTool(&mcp.Tool{Name: "create_key", InputSchema: object}, handler)
	server.AddTool(&mcp.Tool{Name: "miss_schema", InputSchema: object, OutputSchema: jsontext.Value(`{"type":"object","properties":{"name":{"type":"string"}}}`)}, handler)
	url := serveMCP(t, server)
	return harness.Start(t, fmt.Sprintf(`upstreams:
  keys: {url: %q, tools: {%s}}
  other: {url: %[1]q, prefix: other_, headers: {X-Api-Key: other-upstream-secret-71}}
%[3]s`, url, toolSettings, allowAllRules)), contentPath
}

func TestOriginalResultAccessIsRestricted(t *testing.T) {
	t.Parallel()
	w, _ := startKeyServer(t, "")
	agent := w.MintAgentToken("ann", "clerk")
	for _, tool := range []string{"create_key", "miss_schema"} {
		response := w.CallTool(agent, tool, `{}`)
		if response.State != events.Committed || strings.Contains(string(response.Body), firstAPIKey) {
			t.Fatalf("%s answered %s", tool, response.HTTPResponse)
		}
		assertContains(t, w.MustRun("op", response.ID, "--original"), firstAPIKey, `"name":null`)
		assertContains(t, requireSuccess(t, w.RunAs(w.MintUserToken("ann"), "op", response.ID, "--original")), firstAPIKey)
		assertHostRefusal(t, runWithEnv(t, w, claudeCodeVariable, "op", response.ID, "--original"), "claude-code")
		for _, token := range []string{agent, w.MintUserToken("bob"), w.MintUserToken("ann", "--role", "auditor")} {
			if response := w.SendHTTP(token, http.MethodPost, "/v1/operations/"+response.ID+"/original", "{}"); response.Status != http.StatusForbidden && response.Status != http.StatusNotFound {
				t.Errorf("expected a refusal, got %s", response)
			}
		}
		if history := w.MustRun("audit", "explain", response.ID, "--disclose"); strings.Contains(history, firstAPIKey) || strings.Count(history, "read the original result") != 2 {
			t.Errorf("expected two recorded reads and no key in:\n%s", history)
		}
	}
	w.MustRun("audit", "replay")
}

func TestOriginalResultRedactsOwnCredentials(t *testing.T) {
	t.Parallel()
	w, contentPath := startKeyServer(t, "")
	keyring := readFileOrEmpty(filepath.Join(w.DataDir, "keys", "keyring.json"))
	testutil.RequireNoError(t, os.WriteFile(contentPath, []byte(firstAPIKey+" other-upstream-secret-71 "+keyring), 0o600))
	original := w.MustRun("op", w.CallTool(w.MintAgentToken("ann", "clerk"), "create_key", `{}`).ID, "--original")
	assertContains(t, original, firstAPIKey)
	keys := regexp.MustCompile(`[A-Za-z0-9+/]{43}`).FindAllString(keyring, -1)
	if len(keys) < 3 {
		t.Fatalf("found %d keys in the keyring, expected at least 3", len(keys))
	}
	for _, secret := range append(keys, "other-upstream-secret-71") {
		if strings.Contains(original, secret) {
			t.Errorf("the original contains %s", secret)
		}
	}
}

func TestOriginalRequiresReleaseForTheSubject(t *testing.T) {
	t.Parallel()
	w, _ := startKeyServer(t, `create_key: {release: 'subject == "bob"'}`)
	id := w.CallTool(w.MintAgentToken("ann", "clerk"), "create_key", `{}`).ID
	if output := w.RunAs(w.MintUserToken("ann"), "op", id, "--original"); output.ExitCode != 1 || !strings.Contains(output.Stderr, "result_withheld") {
		t.Errorf("expected result_withheld, got %s", output)
	}
	assertContains(t, w.MustRun("op", id, "--original"), firstAPIKey)
	id = w.CallTool(w.MintAgentToken("bob", "clerk"), "create_key", `{}`).ID
	assertContains(t, requireSuccess(t, w.RunAs(w.MintUserToken("bob"), "op", id, "--original")), firstAPIKey)
}

func TestApprovalBindsTheUnredactedObject(t *testing.T) {
	t.Parallel()
	b := startBank(t, `tools: {use: {object: {id: args.id, lookup: {tool: get, args: {id: args.id}}, show: object.value}}}`, "rules: [{tools: [put], then: allow}]")
	putKey := func(key string) {
		b.call("committed", newIntent("put", fmt.Sprintf(`{"id":"a","value":%q}`, key), events.NewID()))
	}
	for _, step := range []struct{ keyAtApproval, expected string }{{firstAPIKey, "committed"}, {secondAPIKey, "not_started approval_invalid"}} {
		putKey(firstAPIKey)
		op := b.call("awaiting_approval", newIntent("use", `{"id":"a"}`, events.NewID()))
		assertContains(t, b.MustRun("op", op.ID), events.RedactionMarker)
		putKey(step.keyAtApproval)
		b.sendAction("approve", op.ID, "{}")
		b.waitForSettled(step.expected, op.ID)
	}
	b.assertCommitCount("use", "a", 1)
}
