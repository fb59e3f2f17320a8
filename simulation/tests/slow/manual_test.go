package slow

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

const defaultURL = "http://127.0.0.1:7420"

// skippedCommands matches the commands that build, run indefinitely, or need a browser or an unknown outcome. Other tests cover
// them.
var skippedCommands = regexp.MustCompile(`^(go |make |#|\s*$)|writ (serve|login|resolve|approvals --watch)\b`)

// TestManualCommandsSucceed runs each shell command of the pages that need only one server.
func TestManualCommandsSucceed(t *testing.T) {
	testutil.RequireProgram(t, "curl")
	w := harness.Start(t, fmt.Sprintf(`upstreams:
  bank: {url: %q, tools: {refund: {cost: {usd: args.amount}}}}
  browser: {url: %[1]q, prefix: browser_}
  files: {command: [%[2]q, %[3]q, %[4]q]}
approvals: {hold: 1ms}`, ledger.Start(t).URL, testutil.RequireProgram(t, "node"), testutil.RequireNodePath(t, "node_modules/.bin/mcp-server-filesystem"), t.TempDir()))
	token, home := w.MintAgentToken("dana", "planner"), filepath.Dir(w.WriteFile(".claude.json", `{"mcpServers": {"notes": {"command": "mcp-notes"}}}`))
	bin := t.TempDir()
	if err := os.Symlink(testutil.RequireWritBinary(t), filepath.Join(bin, "writ")); err != nil {
		t.Fatal(err)
	}
	// placeholders supply the ids that a reader would copy from earlier output.
	placeholders := map[string]func() string{
		"OP": func() string {
			return w.CallTool(w.MintAgentToken("dana", rand.Text()), "put", fmt.Sprintf(`{"id":%q,"value":1}`, rand.Text())).ID
		},
		"ID": func() string {
			return harness.DecodeJSONSequence[api.StandingApprovalInfo](t, w.MustRun("standing", "--json"))[0].ID
		},
	}
	for _, page := range []string{"README.md", "docs/approvals.md", "docs/audit.md", "docs/hosts.md", "docs/identity.md", "docs/mcp.md", "docs/reference.md"} {
		for _, line := range extractCommands(t, page) {
			line = regexp.MustCompile(`\b(OP|ID)\b`).ReplaceAllStringFunc(line, func(word string) string { return placeholders[word]() })
			if strings.Count(line, "://") != strings.Count(line, defaultURL) {
				t.Fatalf("%s names a server that is not the test's: %s", page, line)
			}
			cmd := exec.Command("sh", "-c", strings.NewReplacer("bin/writ", "writ", defaultURL, w.URL, "curl -", "curl -f -", "curl "+defaultURL, "curl -f "+w.URL).Replace(line))
			cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "WRIT_DATA=" + w.DataDir, "TOKEN=" + token, "PLANNER=" + token, "PATH=" + bin + ":" + os.Getenv("PATH")}
			if out := harness.RunCommand(t, cmd); out.ExitCode != 0 || strings.Contains(out.Stdout, `"isError":true`) {
				t.Errorf("%s: %s%s", page, line, out)
			}
		}
	}
}

func extractCommands(t *testing.T, page string) (lines []string) {
	text, err := os.ReadFile(testutil.ResolvePath(page))
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(strings.ReplaceAll(string(text), "\\\n", ""), -1) {
		for line := range strings.Lines(block[1]) {
			if !skippedCommands.MatchString(line) {
				lines = append(lines, line)
			}
		}
	}
	if len(lines) == 0 {
		t.Fatalf("%s has no commands: %v", page, err)
	}
	return lines
}
