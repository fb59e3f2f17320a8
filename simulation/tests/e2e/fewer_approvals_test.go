package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"writ/cmd/writ/activity"
	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// openProjectSession opens a session of the filesystem server in a new project. The server may also write to the project's parent.
func openProjectSession(t *testing.T, otherServers, config string) (fixture *hostFixture, files hostSession, project string) {
	parent := testutil.Must(filepath.EvalSymlinks(t.TempDir()))
	project = filepath.Join(parent, "shop")
	for _, directory := range []string{"src", "docs", "secrets", ".git"} {
		testutil.RequireNoError(t, os.MkdirAll(filepath.Join(project, directory), 0o700))
	}
	server := testutil.RequireNodePath(t, "node_modules", ".bin", "mcp-server-filesystem")
	fixture = importHostConfig(t, fmt.Sprintf(`"files": {"command": %q, "args": [%q]}%s`, server, parent, otherServers), config)
	return fixture, fixture.openSession("files", project, "CLAUDECODE=1"), project
}

func formatWriteArguments(elem ...string) string {
	return fmt.Sprintf(`{"path":%q,"content":"text"}`, strings.Join(elem, "/"))
}

func (s hostSession) waitUntilCommitted(operationID string) {
	s.callUntilCommitted("writ_wait", fmt.Sprintf(`{"operation":%q}`, operationID))
}

func TestEditingAndBrowsingSessionRequestsTwoApprovals(t *testing.T) {
	t.Parallel()
	pageURL, _ := startFormPage(t)
	fixture, files, project := openProjectSession(t, ", "+formatBrowserEntry(t), "")
	fixture.MustRun("import", fixture.configPath, "--profiles")
	browser := fixture.openSession("browser", project, "CLAUDECODE=1")
	watch := fixture.StartTerminal("approvals", "--watch")

	operationID := files.callForApproval("write_file", formatWriteArguments(project, "src/index.html"))
	watch.WaitForText("host claude-code, project " + project)
	watch.PressKeyUntil('p', "standing approval")
	files.waitUntilCommitted(operationID)
	operationID = browser.callForApproval("browser_navigate", fmt.Sprintf(`{"url":%q}`, pageURL))
	watch.WaitForText("allow all of browser")
	watch.PressKeyUntil('a', "standing approval")
	browser.waitUntilCommitted(operationID)
	for i := range 4 {
		directory := fmt.Sprintf("%s/src/part%d", project, i)
		files.callUntilCommitted("create_directory", fmt.Sprintf(`{"path":%q}`, directory))
		files.callUntilCommitted("write_file", formatWriteArguments(directory, "a.ts"))
		files.callUntilCommitted("edit_file", fmt.Sprintf(`{"path":"%s/a.ts","edits":[{"oldText":"text","newText":"code"}]}`, directory))
		files.callUntilCommitted("move_file", fmt.Sprintf(`{"source":"%s/a.ts","destination":"%[1]s/b.ts"}`, directory))
		files.callUntilCommitted("read_text_file", fmt.Sprintf(`{"path":"%s/b.ts"}`, directory))
		browser.callUntilCommitted("browser_type", `{"target":"#name","text":"Ann"}`)
		browser.callUntilCommitted("browser_snapshot", `{}`)
	}
	calls := harness.DecodeJSONSequence[activity.Call](t, fixture.MustRun("activity", "--since", "yesterday", "--json"))
	if len(calls) != 30 || len(slices.DeleteFunc(calls, func(c activity.Call) bool { return !c.RequestedApproval })) != 2 {
		t.Errorf("expected 30 calls and 2 approval requests, got:\n%s", fixture.MustRun("activity"))
	}
	output := fixture.MustRun("activity", "--effects")
	if !strings.HasPrefix(output, project+", claude-code\n") || !strings.Contains(output, "src/part3/a.ts  src/part3/b.ts") || strings.Contains(output, "read_text_file") {
		t.Errorf("expected the effects under their project and host, got:\n%s", output)
	}

	for _, filePath := range []string{"../outside.txt", ".git/config", "src/../../outside.txt"} {
		files.callForApproval("write_file", formatWriteArguments(project, filePath))
	}
	files.callForApproval("write_file", formatWriteArguments(filepath.Dir(project), "outside.txt"))
	files.callForApproval("move_file", fmt.Sprintf(`{"source":"%s/src/index.html","destination":"%[1]s-copy"}`, project))
	browser.callForApproval("browser_evaluate", `{"function":"() => 1"}`)
	browser.callForApproval("browser_snapshot", `{"filename":"src/index.html"}`)
}

func TestSuggestedRuleIsNarrowAndRespectsDenials(t *testing.T) {
	t.Parallel()
	fixture, files, project := openProjectSession(t, "", "")
	approveCall := func(tool, arguments string) {
		operationID := files.callForApproval(tool, arguments)
		fixture.MustRun("approve", operationID)
		files.waitUntilCommitted(operationID)
	}
	approveCall("write_file", formatWriteArguments(project, "src/a.ts"))
	fixture.MustRun("deny", files.callForApproval("create_directory", fmt.Sprintf(`{"path":"%s/docs/denied"}`, project)))
	for _, name := range []string{"a", "b"} {
		approveCall("create_directory", fmt.Sprintf(`{"path":"%s/docs/%s"}`, project, name))
	}
	if output := fixture.MustRun("policy", "suggest"); !strings.Contains(output, "No rule is suggested") {
		t.Fatalf("expected no rule from one approval, or for a denied call, got:\n%s", output)
	}

	approveCall("write_file", formatWriteArguments(project, "src/b.ts"))
	terminal := fixture.StartTerminal("policy", "suggest")
	terminal.WaitForText("write_file of files, with path in " + project + "/src")
	terminal.WaitForText("2 calls would have run without approval")
	terminal.PressKeyUntil('y', "Added the rule")
	files.callUntilCommitted("write_file", formatWriteArguments(project, "src/c.ts"))
	files.callForApproval("write_file", formatWriteArguments(project, "secrets/c.ts"))
	files.callForApproval("write_file", formatWriteArguments(project, "src/.env"))
	if output := fixture.MustRun("policy", "suggest"); !strings.Contains(output, "No rule is suggested") {
		t.Errorf("expected no second suggestion of the accepted rule, got:\n%s", output)
	}
}

func TestOneStandingApprovalSuggestsNoRule(t *testing.T) {
	t.Parallel()
	fixture, files, project := openProjectSession(t, "", "")
	first, second := files.callForApproval("write_file", formatWriteArguments(project, "src/a.ts")), files.callForApproval("write_file", formatWriteArguments(project, "src/b.ts"))
	fixture.MustRun("approve", first, "--for", "1h")
	files.waitUntilCommitted(first)
	files.waitUntilCommitted(second)
	assertContains(t, fixture.MustRun("policy", "suggest"), "No rule is suggested")
}

func TestActivityBeforeFirstSessionNamesNextStep(t *testing.T) {
	t.Parallel()
	fixture := importHostConfig(t, `"files": {"command": "server"}`, "")
	assertExit(t, fixture.Run("activity"), 1, "restart your agent host")
	assertExit(t, fixture.Run("policy", "suggest"), 1, "restart your agent host")
}

func TestRuleNamesUpstream(t *testing.T) {
	t.Parallel()
	server := testutil.RequireNodePath(t, "node_modules", ".bin", "mcp-server-filesystem")
	fixture, files, project := openProjectSession(t, fmt.Sprintf(`, "other": {"command": %q, "args": ["${workspaceFolder}"]}`, server),
		"imported: {other: {}}\nrules: [{upstreams: [other], then: deny}]\n")
	files.callUntilCommitted("list_allowed_directories", `{}`)
	for _, directory := range []string{project, t.TempDir()} {
		if response := fixture.openSession("other", directory).call("list_allowed_directories", `{}`); response.Reason != events.PolicyDenied {
			t.Errorf("expected policy_denied in %s, got %s", directory, response.Text)
		}
	}
	configPath := filepath.Join(fixture.DataDir, "writ.yaml")
	testutil.RequireNoError(t, os.WriteFile(configPath, []byte("rules: [{upstreams: [othre], then: deny}]\n"), 0o600))
	if result := fixture.Run("reload"); result.ExitCode == 0 || !strings.Contains(result.Stderr, `"othre" matches no upstream; did you mean "other"?`) {
		t.Errorf("expected a refusal of the misspelt upstream, got %s", result)
	}
}

func TestUndoLeavesValidConfigurationWithProfile(t *testing.T) {
	t.Parallel()
	fixture := importHostConfig(t, formatFilesystemEntry(t), "")
	fixture.MustRun("import", fixture.configPath, "--profiles")
	fixture.MustRun("import", fixture.configPath, "--undo")
	configPath := filepath.Join(fixture.DataDir, "writ.yaml")
	if text := readFileOrEmpty(configPath); !strings.Contains(text, "profile: filesystem") {
		t.Errorf("expected the profile filesystem in:\n%s", text)
	}
	fixture.MustRun("config", "check", "--config", configPath)
}
