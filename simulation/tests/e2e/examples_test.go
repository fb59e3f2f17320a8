package e2e

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// runAndScanLines runs cmd, calls onLine for each line of its standard output, requires exit status 0, and returns the output.
func runAndScanLines(t *testing.T, cmd *exec.Cmd, onLine func(line string)) string {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("start the command:", err)
	}
	for lines := bufio.NewScanner(io.TeeReader(out, &stdout)); lines.Scan(); {
		onLine(lines.Text())
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s%s", err, &stdout, &stderr)
	}
	return stdout.String()
}

// startExampleShop starts the shop and writ with the examples' configuration. countEffects returns the shop's number of effects.
func startExampleShop(t *testing.T) (w *harness.Writ, countEffects func() string) {
	t.Helper()
	w = harness.Start(t, "{}")
	shop := exec.CommandContext(t.Context(), testutil.MustBuildProgram(t, "simulation/cmd/shop"), "--listen", "127.0.0.1:0", "--writ", w.URL, "--db", filepath.Join(t.TempDir(), "shop.db"))
	out, err := shop.StdoutPipe()
	if err != nil || shop.Start() != nil {
		t.Fatal("the shop did not start", err)
	}
	t.Cleanup(func() { _ = shop.Wait() }) // The cancellation of t.Context kills the process.
	var address string
	for lines := bufio.NewScanner(out); address == "" && lines.Scan(); {
		address = regexp.MustCompile(`http://[0-9.:]+`).FindString(lines.Text())
	}
	config, err := os.ReadFile(testutil.ResolvePath("simulation", "examples", "writ.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	w.WriteConfig(strings.Replace(string(config), "http://127.0.0.1:9000", address, 1))
	w.MustRun("reload")
	counter := w.WithTest(t)
	counter.URL = address
	return w, func() string {
		return strings.TrimSpace(string(counter.SendHTTP("", http.MethodGet, "/effects", "").Body))
	}
}

func TestRuntimeExamplesCancelOrderOnce(t *testing.T) {
	t.Parallel()
	for name, example := range map[string]struct {
		command func(*testing.T) []string
		refusal string
	}{
		"Go": {func(t *testing.T) []string {
			return []string{testutil.MustBuildProgram(t, "simulation/examples/planner")}
		}, "insufficient_scope"},
		"TypeScript": {func(t *testing.T) []string {
			dir := t.TempDir()
			if err := os.CopyFS(dir, os.DirFS(testutil.ResolvePath("simulation", "examples", "typescript"))); err != nil {
				t.Fatal(err)
			}
			_ = os.Symlink(testutil.RequireNodePath(t, "node_modules"), filepath.Join(dir, "node_modules")) // The link fails if the example already has a node_modules directory.
			return []string{testutil.RequireProgram(t, "node"), filepath.Join(dir, "planner.ts")}
		}, "insufficient_scope"},
		"Python": {func(t *testing.T) []string {
			return []string{testutil.RequireProgram(t, "python3"), testutil.ResolvePath("simulation", "examples", "python", "agent.py")}
		}, "unseen_effect"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			argv := example.command(t)
			w, countEffects := startExampleShop(t)
			token := w.MintAgentToken("alice", "planner")
			for range 2 {
				cmd := exec.CommandContext(testutil.NewTimeoutContext(t), argv[0], argv[1:]...)
				cmd.Env = append(os.Environ(), "WRIT_URL="+w.URL, "WRIT_TOKEN="+token)
				assertContains(t, runAndScanLines(t, cmd, func(line string) {
					if id, waits := strings.CutPrefix(line, "awaiting approval: "); waits {
						w.MustRun("approve", id)
					}
				}), "order 1: committed", "order 2: not_started "+example.refusal)
			}
			if n := countEffects(); n != "1" {
				t.Fatalf("the shop made %s changes", n)
			}
		})
	}
}

func TestPlanExampleCommits(t *testing.T) {
	t.Parallel()
	w, countEffects := startExampleShop(t)
	path := testutil.ResolvePath("simulation", "examples", "plan.yaml")
	cmd := w.NewCommand("run", path)
	cmd.Env = append(cmd.Env, "WRIT_TOKEN="+w.MintAgentToken("alice", "planner"))
	stdout := runAndScanLines(t, cmd, func(line string) {
		if _, id, waits := strings.Cut(line, "writ op "); waits {
			w.MustRun("approve", id)
		}
	})
	if n := countEffects(); n != "2" {
		t.Fatalf("the shop made %s changes\n%s", n, stdout)
	}
	plan, _ := os.ReadFile(path) // writ run has just read this file, so the read cannot fail.
	manual, err := os.ReadFile(testutil.ResolvePath("docs", "plans.md"))
	if err != nil {
		t.Fatal(err)
	}
	assertContains(t, manual, string(plan))
}
