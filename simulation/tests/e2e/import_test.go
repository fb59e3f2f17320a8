package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// newImportFixture returns a stopped writ whose commands see only an empty home directory.
func newImportFixture(t *testing.T) (w *harness.Writ, home string) {
	w, home = harness.New(t, ""), t.TempDir()
	w.Env = []string{"HOME=" + home, "XDG_CONFIG_HOME=", "CODEX_HOME=", "CLAUDE_CONFIG_DIR=", "GEMINI_CLI_HOME="}
	return w, home
}

func TestImportFindsHostsAndRevertsThem(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the test uses the Linux locations of the hosts' files")
	}
	w, home := newImportFixture(t)
	project := filepath.Join(home, "project")
	testutil.RequireNoError(t, os.MkdirAll(filepath.Join(project, ".git"), 0o700))
	runImport := func(args ...string) harness.CommandResult {
		cmd := w.NewCommand(append([]string{"import"}, args...)...)
		cmd.Dir = filepath.Join(project, ".git")
		return harness.RunCommand(t, cmd)
	}
	assertExit(t, runImport(), 1, "found no agent host")

	const key = "4f9c2b7e8a1d4c6f9b3e5a7d2c8f1e6b"
	contentsByPath := map[string]string{
		".codex/config.toml":                "[mcp_servers.a]\ncommand = 'a'\nargs = ['@modelcontextprotocol/a', '" + key + "']\n",
		".config/opencode/opencode.jsonc":   `{"mcp": {"b": {"type": "local", "command": ["b"]}}}`,
		".config/zed/settings.json":         `{"context_servers": {"c": {"command": "c", "args": []}}}`,
		".codeium/windsurf/mcp_config.json": `{"mcpServers": {"d": {"command": "d"}}}`,
		"project/.gemini/settings.json":     `{"mcpServers": {"e": {"command": "e"}}}`,
		".cursor/mcp.json":                  "",
		".config/Code/User/settings.json":   `{"editor.tabSize": 2}`,
	}
	for path, content := range contentsByPath {
		testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(filepath.Join(home, path)), 0o700))
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(home, path), []byte(content), 0o600))
	}
	assertChangedCount := func(want int) {
		t.Helper()
		changedCount := 0
		for path, content := range contentsByPath {
			if readFileOrEmpty(filepath.Join(home, path)) != content {
				changedCount++
			}
		}
		if changedCount != want {
			t.Fatalf("%d files differ from their originals, want %d", changedCount, want)
		}
	}
	assertExit(t, runImport(), 0, "Codex: ", "OpenCode: ", "Zed: ", "Windsurf: ", "Gemini CLI: ", "Nothing was changed")
	assertExit(t, runImport("--yes", "--dry-run"), 0, "was not changed")
	assertChangedCount(0)
	output := runImport("--yes")
	if assertExit(t, output, 0, "own shell", "--no-host-prompt", "@modelcontextprotocol/a REDACTED"); strings.Contains(output.Stdout, key) {
		t.Errorf("the output contains a key: %s", output)
	}
	assertChangedCount(5)
	assertExit(t, runImport("--undo", "--yes"), 0)
	assertChangedCount(0)
}

func TestImportLeavesUnusableRemoteServersUnchanged(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := http.StatusNotFound
		if r.URL.Path == "/private" {
			status = http.StatusUnauthorized
		}
		w.WriteHeader(status)
	}))
	defer server.Close()
	const key = "key-4f9c2b7e8a1d4c6f"
	for _, c := range []struct {
		entry, flag string
		// reason is empty for an entry that is imported.
		reason string
	}{
		{fmt.Sprintf(`"url": %q`, ledger.Start(t).URL), "--yes", ""},
		{`"url": "URL/missing?api_key=` + key + `"`, "--yes", "cannot connect"},
		{`"url": "URL/missing"`, "--no-probe", ""},
		{`"url": "URL/private"`, "--yes", "--login"},
		{`"url": "URL/private"`, "--login", "cannot log in"},
		{`"url": "URL/private", "headers": {"Authorization": "Bearer ${TOKEN}"}`, "--yes", ""},
		{`"url": "URL/${TENANT}"`, "--yes", "only the host can expand"},
	} {
		w, _ := newImportFixture(t)
		original := `{"mcpServers": {"remote": {` + strings.ReplaceAll(c.entry, "URL", server.URL) + `}}}`
		path := w.WriteFile("mcp.json", original)
		output := w.MustRun("import", path, c.flag)
		if isUnchanged := readFileOrEmpty(path) == original; isUnchanged != (c.reason != "") || !strings.Contains(output, c.reason) || strings.Contains(output, key) {
			t.Errorf("%s with %s: unchanged = %t, want the reason %q and no key in:\n%s", c.entry, c.flag, isUnchanged, c.reason, output)
		}
	}
}

func TestImportLogsInToRemoteServer(t *testing.T) {
	t.Parallel()
	address, _ := startOIDCShop(t, startOIDCProvider(t, 3600))
	f := importHostConfig(t, fmt.Sprintf(`"shop": {"url": %q}`, address), "")
	command := f.NewCommand("import", f.configPath, "--login")
	stderr, err := command.StderrPipe()
	testutil.RequireNoError(t, cmp.Or(err, command.Start()))
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if page := strings.TrimSpace(lines.Text()); strings.HasPrefix(page, "http://127.0.0.1:") {
			followRedirects(t, page, "")
		}
	}
	testutil.RequireNoError(t, command.Wait())
	assertContains(t, readFileOrEmpty(f.configPath), `"connect"`)
	f.openSession("shop", t.TempDir()).callUntilCommitted("get_order", `{"order_id":"1"}`)
}

func TestImportedTimeoutLimitsUpstream(t *testing.T) {
	t.Parallel()
	l := ledger.Start(t)
	f := importHostConfig(t, fmt.Sprintf(`"bank": {"httpUrl": %q, "timeout": 1000}`, l.URL), "rules: [{then: allow}]")
	l.InjectFaults("pay", "a", fault.StallBefore)
	defer l.ReleaseStalls("pay", "a")
	session := f.openSession("bank", t.TempDir())
	// This context expires long before the default timeout of an upstream.
	result, err := session.CallTool(testutil.NewTimeoutContext(t), &mcp.CallToolParams{Name: "pay", Arguments: map[string]any{"id": "a", "amount": 1}})
	if testutil.RequireNoError(t, err); !result.IsError {
		t.Errorf("a stalled call succeeded: %v", result.Content)
	}
}

func TestImportAsksInTerminal(t *testing.T) {
	t.Parallel()
	w, home := newImportFixture(t)
	const original = `{"mcpServers": {"memory": {"command": "npx", "args": ["@modelcontextprotocol/server-memory"]}}}`
	path := filepath.Join(home, ".claude.json")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(original), 0o600))
	terminal := w.StartTerminal("import")
	terminal.WaitForText("Import this file?")
	if terminal.PressKeyUntil('q', "cancelled"); readFileOrEmpty(path) != original {
		t.Fatal("the file was changed without consent")
	}
	terminal = w.StartTerminal("import")
	terminal.PressKeyUntil('y', "To revert the import")
	assertContains(t, readFileOrEmpty(path), `"connect"`)
	assertContains(t, readFileOrEmpty(filepath.Join(w.DataDir, "writ.yaml")), "profile: memory")
}

func TestProfileIsNotSetForAnotherServerOfSameName(t *testing.T) {
	t.Parallel()
	w, _ := newImportFixture(t)
	w.MustRun("import", w.WriteFile("a.json", `{"mcpServers": {"hub": {"command": "own-server"}}}`))
	w.MustRun("import", "--profiles", w.WriteFile("b.json", `{"mcpServers": {"hub": {"command": "github-mcp-server"}}}`))
	if text := readFileOrEmpty(filepath.Join(w.DataDir, "writ.yaml")); strings.Contains(text, "profile: github") {
		t.Errorf("the profile would make get_* of own-server a read:\n%s", text)
	}
}
