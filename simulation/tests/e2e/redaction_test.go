package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

func TestRedactedFileIsEditedAndWrittenBack(t *testing.T) {
	t.Parallel()
	const token, password = "ghp" + "_x7Kq2mVb9TnR4cLw8ZsYd1HfJ6gPe3Ua0NiO", "tr0ub4dor&3xyz"
	const original = "MODE=dev\nGH=" + token + "\nDB_PASSWORD=" + password + "\n"
	workDir := t.TempDir()
	testutil.RequireNoError(t, os.Mkdir(filepath.Join(workDir, "scratch"), 0o700))
	for _, name := range []string{"scratch/env", "env"} {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(workDir, name), []byte(original), 0o600))
	}
	w := startFilesystemExample(t, workDir)
	agent := w.MintAgentToken("ann", "agent")
	write := func(agent, path, content string) harness.MCPResponse {
		return w.CallTool(agent, "write_file", fmt.Sprintf(`{"path":%q,"content":%q}`, path, content))
	}
	read := w.CallTool(agent, "read_text_file", `{"path":"scratch/env"}`)
	redacted := harness.DecodeJSON[map[string]string](t, read.StructuredContent)["content"]

	writeOnly := requireSuccess(t, w.RunAs(agent, "delegate", "--actor", "writer", "--tools", "write_file"))
	for name, a := range map[string]harness.MCPResponse{
		"wrapped":      write(agent, "scratch/env", strings.ReplaceAll(redacted, " by writ", " by\n  writ")),
		"renamed":      write(agent, "scratch/env", strings.Replace(redacted, "DB_PASSWORD", "NOTE", 1)),
		"another file": write(agent, "scratch/copy", redacted),
		"as an image":  write(agent, "scratch/env", "GIF89a\n"+redacted),
		"no read":      write(writeOnly, "scratch/env", redacted),
	} {
		if a.State != events.NotStarted || a.Reason != events.InvalidArguments || readFileOrEmpty(filepath.Join(workDir, "scratch", "env")) != original {
			t.Fatalf("%s: %s", name, a.Body)
		}
	}

	edited := strings.Replace(redacted, "MODE=dev", "MODE=test\nDEBUG=1", 1)
	expected := strings.Replace(original, "MODE=dev", "MODE=test\nDEBUG=1", 1)
	if a := write(agent, "scratch/env", edited); a.State != events.Committed || readFileOrEmpty(filepath.Join(workDir, "scratch", "env")) != expected {
		t.Fatalf("the file is %q after %s", readFileOrEmpty(filepath.Join(workDir, "scratch", "env")), a.Body)
	}

	// The approval card explains the markers. If the secret is rotated while the call waits, the new value is preserved.
	awaiting := write(agent, "env", edited)
	if card := w.MustRun("approvals"); awaiting.State != events.AwaitingApproval || !strings.Contains(card, "markers are not written") || strings.Contains(card, password) {
		t.Fatalf("%s\n%s", awaiting.Body, card)
	}
	rotate := strings.NewReplacer(password, "n3w&Passw0rd-7")
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(workDir, "env"), []byte(rotate.Replace(original)), 0o600))
	w.MustRun("approve", awaiting.ID, "--wait", "1m")
	if got := readFileOrEmpty(filepath.Join(workDir, "env")); got != rotate.Replace(expected) {
		t.Errorf("the file is %q", got)
	}
	if recorded := w.MustRun("op", awaiting.ID, "--json"); strings.Contains(recorded, token) {
		t.Errorf("the record has the token: %s", recorded)
	}
}

func TestNonSecretEnvironmentValuesAreNotRedacted(t *testing.T) {
	t.Parallel()
	const text = "postgres has 100000 rows in this directory; the key is wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY\n"
	workDir := t.TempDir()
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(workDir, "notes"), []byte(text+"Zr3LmX0vTb7N"), 0o600))
	w := harness.Start(t, fmt.Sprintf(`
upstreams:
  files:
    command: [%q, %q]
    env: {POSTGRES_PASSWORD: postgres, TOKEN_LIMIT: "100000", ADMIN_PASSWORD: directory, API_TOKEN: Zr3LmX0vTb7N}`,
		testutil.RequireNodePath(t, "node_modules", ".bin", "mcp-server-filesystem"), workDir))
	agent := w.MintAgentToken("ann", "agent")
	read := w.CallTool(agent, "read_text_file", `{"path":"notes"}`)
	if got := harness.DecodeJSON[map[string]string](t, read.StructuredContent)["content"]; got != text+events.RedactionMarker+"upstream-credential]" {
		t.Errorf("got %q", got)
	}
	if tools := string(w.SendMCP(agent, "tools/list").Body); strings.Contains(tools, "REDACTED") || !strings.Contains(tools, "list_directory") {
		t.Errorf("the tools are %.2000s", tools)
	}
}
