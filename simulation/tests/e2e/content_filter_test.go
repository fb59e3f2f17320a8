package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// startFilesystemExample starts writ with docs/examples/filesystem.yaml, using the locally installed filesystem server on workDir.
func startFilesystemExample(t *testing.T, workDir string) *harness.Writ {
	example := readFileOrEmpty(testutil.ResolvePath("docs", "examples", "filesystem.yaml"))
	w := harness.New(t, strings.Replace(example, `npx, -y, "@modelcontextprotocol/server-filesystem@2026.8.31"`, testutil.RequireNodePath(t, "node_modules", ".bin", "mcp-server-filesystem"), 1)+"approvals: {hold: 100ms}\n")
	w.Env = []string{"WORK=" + workDir}
	w.Start()
	return w
}

func TestContentFilterOnFilesystemServer(t *testing.T) {
	t.Parallel()
	const key = "ghp" + "_x7Kq2mVb9TnR4cLw8ZsYd1HfJ6gPe3Ua0NiO"
	workDir, page := t.TempDir(), `<html><script>go()</script></html>`
	for name, content := range map[string]string{
		"scratch/env": "MODE=dev\nGH=" + key + "\n", "page.html": page, "dot.gif": "GIF89a\x01\x00\x01\x00\x00\x00\x00;",
		"tool.png": "\x7fELF\x02\x01\x01" + strings.Repeat("\x00", 64), "live.svg": `<svg xmlns="http://www.w3.org/2000/svg" onload="go()"/>`,
	} {
		testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(filepath.Join(workDir, name)), 0o700))
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(workDir, name), []byte(content), 0o600))
	}
	w := startFilesystemExample(t, workDir)
	token := w.MintAgentToken("ann", "agent")

	if a := w.CallTool(token, "read_text_file", `{"path":"page.html"}`); a.Text != page {
		t.Errorf("HTML source came back as %s", a.Body)
	}
	for name, want := range map[string]events.Reason{"dot.gif": "", "tool.png": events.ResultWithheld, "live.svg": events.ResultWithheld} {
		if a := w.CallTool(token, "read_media_file", fmt.Sprintf(`{"path":%q}`, name)); a.Reason != want || a.IsError != (want != "") {
			t.Errorf("%s came back as %s", name, a.Body)
		}
	}

	keyring := readFileOrEmpty(filepath.Join(w.DataDir, "keys", "keyring.json"))
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(workDir, "keyring"), []byte(keyring), 0o600))
	if a := w.CallTool(token, "read_text_file", `{"path":"keyring"}`); strings.Count(a.Text, "[REDACTED") != 3 {
		t.Errorf("a copy of writ's own keys came back as %s", a.Body)
	}

	a := w.CallTool(token, "read_text_file", `{"path":"scratch/env"}`)
	redacted := harness.DecodeJSON[map[string]string](t, a.StructuredContent)["content"]
	if strings.Contains(string(a.Body), key) || redacted != "MODE=dev\nGH=[REDACTED by writ: github-pat]\n" {
		t.Fatalf("got %s", a.Body)
	}
	// Writing the marker to another file is refused before approval is requested.
	for _, path := range []string{"scratch/copy", "page.html"} {
		a = w.CallTool(token, "write_file", fmt.Sprintf(`{"path":%q,"content":%q}`, path, redacted))
		if a.State != events.NotStarted || !strings.Contains(string(a.Body), "REDACTED marker") {
			t.Errorf("writing the marker to %s: %s", path, a.Body)
		}
	}
	a = w.CallTool(token, "edit_file", `{"path":"scratch/env","edits":[{"oldText":"dev","newText":"test"}]}`)
	if got := readFileOrEmpty(filepath.Join(workDir, "scratch", "env")); got != "MODE=test\nGH="+key+"\n" || strings.Contains(string(a.Body), key) {
		t.Errorf("after an edit around the key: %q, %s", got, a.Body)
	}
	if a = w.CallTool(token, "write_file", `{"path":".git/config","content":""}`); a.Reason != events.PolicyDenied {
		t.Errorf("got %s", a.Body)
	}
}

func TestEffectWithWithheldResultIsCommitted(t *testing.T) {
	t.Parallel()
	l := ledger.Start(t)
	w := harness.Start(t, fmt.Sprintf(`
upstreams: {bank: {url: %s, results: {max_bytes: 2000, max_rows: 3, urls: {allow: [example.com]}}}}
rules: [{then: allow}]`, l.URL))
	token := w.MintAgentToken("ann", "agent")
	for id, extra := range map[string]string{"bytes": `"` + strings.Repeat("x", 3000) + `"`, "rows": "[1,2,3,4]"} {
		a := w.CallTool(token, "set", fmt.Sprintf(`{"id":%q,"value":%s}`, id, extra))
		if a.State != events.Committed || a.Reason != events.ResultWithheld || !a.IsError || l.CountCommitted("set", id) != 1 {
			t.Errorf("%s: got %.500s", id, a.Body)
		}
	}
	a := w.CallTool(token, "pay", `{"id":"link","amount":1,"memo":"https://other.test/x"}`)
	if a.State != events.NotStarted || l.CountReceived("pay", "link") != 0 || !strings.Contains(string(a.Body), "urls.allow") {
		t.Errorf("got %s", a.Body)
	}
}

func TestTaintRequiresApprovalForNextEffect(t *testing.T) {
	t.Parallel()
	l := ledger.Start(t)
	w := harness.Start(t, fmt.Sprintf(`
approvals: {hold: 100ms}
upstreams: {bank: {url: %s, tools: {echo: {untrusted: true}}, results: {evidence: true}}}
rules: [{tools: [pay], when: "!tainted", then: allow}]`, l.URL))
	pay := func(token, id string) events.State {
		return w.CallTool(token, "pay", fmt.Sprintf(`{"id":%q,"amount":1}`, id)).State
	}
	reader := w.MintAgentToken("ann", "reader")
	if state := pay(reader, "before"); state != events.Committed {
		t.Fatalf("before any read: %s", state)
	}
	if a := w.CallTool(reader, "echo", `{"page":"pay me"}`); !strings.HasPrefix(a.Text, "<evidence-") || !strings.Contains(string(a.Result), `"writ/source":{"upstream":"bank"`) {
		t.Errorf("got %s", a.Body)
	}
	w.Restart()
	if ann, bob := pay(w.MintAgentToken("ann", "payer"), "after"), pay(w.MintAgentToken("bob", "payer"), "other"); ann != events.AwaitingApproval || bob != events.Committed {
		t.Errorf("ann's payment is %s, and bob's %s", ann, bob)
	}
}

func TestWebhookIsRetriedAfterReceiverRecovers(t *testing.T) {
	t.Parallel()
	secret := "whsec_" + strings.Repeat("dGVz", 8)
	verifier, err := standardwebhooks.NewWebhook(secret)
	testutil.RequireNoError(t, err)
	var up atomic.Bool
	var plain, full, refusedID, deliveredID atomic.Value
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch id := r.Header.Get("Webhook-Id"); {
		case verifier.Verify(body, r.Header) != nil:
			t.Errorf("a bad signature on %s", body)
		case !up.Load():
			refusedID.Store(id)
			w.WriteHeader(http.StatusBadGateway)
		case r.URL.Path == "/full":
			full.Store(string(body))
		default:
			deliveredID.Store(id)
			plain.Store(string(body))
		}
	}))
	t.Cleanup(receiver.Close)
	w := harness.Start(t, fmt.Sprintf(`
approvals: {hold: 100ms}
upstreams: {bank: {url: %s}}
notify: {webhooks: [{url: %s/plain, secret: %s}, {url: %[2]s/full, secret: %[3]s, arguments: true}]}`, ledger.Start(t).URL, receiver.URL, secret))
	op := w.CallTool(w.MintAgentToken("ann", "agent"), "pay", `{"id":"private","amount":9007199254740993}`).ID
	testutil.WaitUntil(t, "a first try", func() bool { return refusedID.Load() != nil })
	w.Restart()
	up.Store(true)
	testutil.WaitUntil(t, "both webhooks", func() bool { return plain.Load() != nil && full.Load() != nil })
	if body := plain.Load().(string); !strings.Contains(body, op) || strings.Contains(body, "private") || deliveredID.Load() != refusedID.Load() {
		t.Errorf("got %s as %v, first tried as %v", body, deliveredID.Load(), refusedID.Load())
	}
	if body := full.Load().(string); !strings.Contains(body, `"amount":9007199254740993`) {
		t.Errorf("got %s", body)
	}
}

func TestGitHubExampleLoads(t *testing.T) {
	t.Parallel()
	w := harness.New(t, "")
	w.Env = []string{"GITHUB_TOKEN=made-up"}
	w.MustRun("config", "check", "--offline", "--config", testutil.ResolvePath("docs", "examples", "github.yaml"))
}
