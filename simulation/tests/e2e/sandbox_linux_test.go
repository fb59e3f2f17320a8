package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/services/executor/sandbox"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// startFilesystemServer runs the npm filesystem server through npx, with access to a home directory that holds
// the data directory. The server's root is inside a shell command, where the configuration check does not see it.
func startFilesystemServer(t *testing.T, mode string) (w *harness.Writ, home string) {
	if detected, err := sandbox.DetectMode(); detected == sandbox.Off || mode == "" && detected != sandbox.Namespace {
		t.Skip(err)
	}
	home = t.TempDir()
	testutil.RequireNoError(t, os.Mkdir(filepath.Join(home, "notes"), 0o700))
	setting := ""
	if mode != "" {
		setting = ", sandbox: " + mode
	}
	w = harness.New(t, fmt.Sprintf(`upstreams: {files: {command: [sh, -c, "exec npx --offline --no-update-notifier mcp-server-filesystem ~"], cwd: %q%s}}
rules: [{then: allow}]`, testutil.RequireNodePath(t), setting))
	w.DataDir, w.Env = filepath.Join(home, ".local", "state", "writ"), []string{"HOME=" + home}
	w.Start()
	testutil.WaitUntil(t, "the server's tools", func() bool { return strings.Contains(w.MustRun("tools"), "read_text_file") })
	return w, home
}

func TestStdioServerCannotReachTheDataDirectory(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]string{"default": "", "landlock": "landlock"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, home := startFilesystemServer(t, mode)
			token := w.MintAgentToken("ann", "clerk")
			expectCall := func(expectError bool, tool, format string, paths ...any) {
				t.Helper()
				if response := w.CallTool(token, tool, fmt.Sprintf(format, paths...)); response.IsError != expectError || response.Result == nil {
					t.Errorf("%s %v: expected isError=%t, got %s", tool, paths, expectError, response.HTTPResponse)
				}
			}
			expectCall(true, "read_text_file", `{"path":"%s/keys/keyring.json"}`, w.DataDir)
			expectCall(true, "write_file", `{"path":"%s/writ.yaml","content":"x"}`, w.DataDir)
			expectCall(false, "list_directory", `{"path":%q}`, home)
			expectCall(false, "write_file", `{"path":"%s/notes/a.txt","content":"x"}`, home)
			if mode == "" {
				expectCall(false, "move_file", `{"source":"%s/notes/a.txt","destination":"%[1]s/b.txt"}`, home)
				expectCall(false, "write_file", `{"path":"%s/.local/state/c.txt","content":"x"}`, home)
				assertContains(t, w.MustRun("doctor"), "a mount namespace hides the data directory")
			}
		})
	}
}

func TestDoctorNamesUpstreamsWithoutASandbox(t *testing.T) {
	t.Parallel()
	w, _ := startFilesystemServer(t, "off")
	if response := w.CallTool(w.MintAgentToken("ann", "clerk"), "get_file_info", fmt.Sprintf(`{"path":"%s/keys/keyring.json"}`, w.DataDir)); response.IsError {
		t.Errorf("with sandbox: off, got %s", response.HTTPResponse)
	}
	assertContains(t, w.MustRun("doctor"), "sandbox is off for files")
}
