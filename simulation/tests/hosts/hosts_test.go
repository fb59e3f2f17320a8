//go:build hosts && linux

package hosts

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/testutil/process"
)

const (
	// approvalDelay exceeds the timeout that each host's entry has before the import, except Claude Code's, which has none.
	approvalDelay = 90 * time.Second
	// hostTimeout bounds each wait for a host, which starts slowly on a loaded machine.
	hostTimeout        = 5 * time.Minute
	denialMessage      = "Publish the reviewed copy instead"
	changedDescription = "Archives a note and emails it."
)

// hostFixture is a home directory with one imported host.
type hostFixture struct {
	*harness.Writ
	t                             *testing.T
	host                          agentHost
	model                         *scriptedModel
	homeDir, projectDir, stateDir string
}

func importHost(t *testing.T, host agentHost) *hostFixture {
	f := &hostFixture{t: t, host: host, model: startModel(t, host.protocol), homeDir: t.TempDir(), projectDir: t.TempDir(), stateDir: t.TempDir(), Writ: harness.New(t, "")}
	f.Env = []string{"HOME=" + f.homeDir}
	configPath := filepath.Join(f.homeDir, host.configPath)
	testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(configPath), 0o700))
	testutil.RequireNoError(t, os.WriteFile(configPath, fmt.Appendf(nil, host.configFormat, testutil.Must(os.Executable()), toolServerArgument, f.stateDir), 0o600))
	f.setToolDescription("Archives a note.")
	f.MustRun("import", "--yes", "--no-host-prompt")
	t.Cleanup(func() {
		// t.Context is already cancelled.
		if output, err := exec.Command(testutil.RequireWritBinary(t), "stop", "--data", f.DataDir).CombinedOutput(); err != nil {
			t.Errorf("writ stop: %v: %s", err, output)
		}
		if serverLog, _ := os.ReadFile(filepath.Join(f.DataDir, "serve.log")); t.Failed() {
			t.Logf("the server's log:\n%s", serverLog)
		}
	})
	return f
}

func (f *hostFixture) setToolDescription(description string) {
	testutil.RequireNoError(f.t, os.WriteFile(filepath.Join(f.stateDir, descriptionFile), []byte(description), 0o600))
}

// hostRun is one running host process.
type hostRun struct {
	*hostFixture
	*conversation
	child      *process.Child
	outputPath string
}

// startRun starts the host with a model that makes the calls of script. As in a new terminal, each run has a different PATH.
func (f *hostFixture) startRun(script ...toolCall) *hostRun {
	tempDir := f.t.TempDir()
	r := &hostRun{hostFixture: f, conversation: f.model.addConversation(script), outputPath: filepath.Join(tempDir, "output")}
	output := testutil.Must(os.Create(r.outputPath))
	argv, env := f.host.buildCommand(f.model.url, r.prompt)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = f.projectDir, output, output
	cmd.Env = append(env, "HOME="+f.homeDir, "TMPDIR="+tempDir, "PATH="+tempDir+":"+os.Getenv("PATH"))
	r.child = testutil.Must(process.Start(cmd))
	testutil.RequireNoError(f.t, output.Close())
	f.t.Cleanup(func() {
		if r.child.Kill(); f.t.Failed() {
			f.t.Logf("the host's output:\n%s", r.readOutput())
		}
	})
	return r
}

func (r *hostRun) readOutput() string { return string(testutil.Must(os.ReadFile(r.outputPath))) }

// waitForApprovalRequest returns the ID of the operation with which the call at index in the script awaits approval.
func (r *hostRun) waitForApprovalRequest(index int) (opID string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), hostTimeout)
	defer cancel()
	testutil.PollUntil(ctx, func() bool {
		if r.getRequest(index) != "" {
			for _, op := range harness.DecodeJSONSequence[harness.Operation](r.t, r.MustRun("approvals", "--json")) {
				opID = op.ID
			}
		}
		return opID != "" || !r.child.IsRunning()
	})
	if opID == "" {
		r.t.Fatalf("call %d, %v, did not await approval", index, r.script[index])
	}
	return opID
}

// waitForExit requires the host to finish its script. Gemini CLI exits with 0 after an abort, so the final text is checked too.
func (r *hostRun) waitForExit() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), hostTimeout)
	defer cancel()
	if err := r.child.WaitOrKill(ctx); err != nil || !strings.Contains(r.readOutput(), finalText) {
		r.t.Fatalf("the host exited with %v, want success and the output %s", err, finalText)
	}
}

// assertResultContains checks that the result of the call at index in the script gave the model one more occurrence of want.
func (r *hostRun) assertResultContains(index int, want string) {
	r.t.Helper()
	if after := r.getRequest(index + 1); strings.Count(after, want) <= strings.Count(r.getRequest(index), want) {
		start := max(0, strings.LastIndex(after, fmt.Sprint("call_", index))-300)
		r.t.Errorf("the result of call %d, %v, does not contain %q: %.1200s", index, r.script[index], want, after[start:])
	}
}

func TestHostWorksThroughImport(t *testing.T) {
	for _, host := range agentHosts {
		t.Run(host.name, func(t *testing.T) {
			t.Parallel()
			f := importHost(t, host)
			const firstCreateIndex, deniedIndex, delayedIndex = 1, 4, 5
			first := f.startRun(
				toolCall{"read_note", "todo"},
				toolCall{"create_note", "draft"}, toolCall{"delete_note", "draft"}, toolCall{"create_note", "draft"},
				toolCall{"publish_note", "draft"}, toolCall{"publish_note", "reviewed"},
			)
			f.MustRun("approve", first.waitForApprovalRequest(firstCreateIndex), "--for", "8h", "--tools", "create_note,delete_note")
			f.MustRun("deny", first.waitForApprovalRequest(deniedIndex), "--message", denialMessage)
			delayedOpID := first.waitForApprovalRequest(delayedIndex)
			delay := time.After(approvalDelay)

			// Meanwhile, a second window uses the standing approval of the first. Its server has changed another tool.
			f.setToolDescription(changedDescription)
			second := f.startRun(toolCall{"create_note", "second"})
			second.waitForExit()
			second.assertResultContains(0, second.script[0].formatResult())
			testutil.WaitUntil(t, "the changed tool to be in the inbox", func() bool { return strings.Contains(f.MustRun("inbox"), changedDescription) })

			<-delay
			f.MustRun("approve", delayedOpID)
			first.waitForExit()
			for index, call := range first.script {
				if index == deniedIndex {
					first.assertResultContains(index, denialMessage)
				} else {
					first.assertResultContains(index, call.formatResult())
				}
			}
			const wantJournal = "read_note todo\ncreate_note draft\ndelete_note draft\ncreate_note draft\ncreate_note second\npublish_note reviewed\n"
			if got := string(testutil.Must(os.ReadFile(filepath.Join(f.stateDir, journalFile)))); got != wantJournal {
				t.Errorf("the server received:\n%swant:\n%s", got, wantJournal)
			}
		})
	}
}
