package harness

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"writ/simulation/testutil"
	"writ/simulation/testutil/process"
)

// CommandResult is the exit code and output of a command.
type CommandResult struct {
	ExitCode       int
	Stdout, Stderr string
}

func (r CommandResult) String() string {
	return fmt.Sprintf("exit %d\n%s%s", r.ExitCode, r.Stdout, r.Stderr)
}

// RunCommand runs cmd to completion, and kills it after testutil.WaitTimeout.
func RunCommand(t testing.TB, cmd *exec.Cmd) CommandResult {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	child, err := process.Start(cmd)
	testutil.RequireNoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), testutil.WaitTimeout)
	defer cancel()
	_ = child.WaitOrKill(ctx) // The caller checks the exit code.
	return CommandResult{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Run runs a writ command as the operator.
func (w *Writ) Run(args ...string) CommandResult {
	w.t.Helper()
	return RunCommand(w.t, w.NewCommand(args...))
}

// RunAs runs a writ command with token in WRIT_TOKEN.
func (w *Writ) RunAs(token string, args ...string) CommandResult {
	w.t.Helper()
	cmd := w.NewCommand(args...)
	cmd.Env = append(cmd.Env, "WRIT_TOKEN="+token)
	return RunCommand(w.t, cmd)
}

// MustRun runs a writ command as the operator and returns its trimmed standard output. It fails the test unless the exit code is
// 0.
func (w *Writ) MustRun(args ...string) string {
	w.t.Helper()
	result := w.Run(args...)
	if result.ExitCode != 0 {
		w.t.Fatalf("writ %s: %s", strings.Join(args, " "), result)
	}
	return strings.TrimSpace(result.Stdout)
}

// MintAgentToken returns an agent token. flags, such as --tenant and --scope, are passed to writ token.
func (w *Writ) MintAgentToken(subject, actor string, flags ...string) string {
	w.t.Helper()
	return w.MustRun(append([]string{"token", "--subject", subject, "--actor", actor}, flags...)...)
}

// MintUserToken returns a user token. flags, such as --tenant and --role, are passed to writ token.
func (w *Writ) MintUserToken(subject string, flags ...string) string {
	w.t.Helper()
	return w.MustRun(append([]string{"token", "--subject", subject, "--person"}, flags...)...)
}

// DecodeJSON decodes one JSON value, and ignores members for which T has no field.
func DecodeJSON[T any, S ~string | ~[]byte](t testing.TB, text S) T {
	t.Helper()
	var v T
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("decode JSON: %v: %s", err, text)
	}
	return v
}

// DecodeJSONSequence decodes a sequence of JSON values, such as the output of a command with --json.
func DecodeJSONSequence[T any](t testing.TB, text string) []T {
	t.Helper()
	var values []T
	for decoder := jsontext.NewDecoder(strings.NewReader(text)); ; {
		value, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			return values
		} else if err != nil {
			t.Fatalf("decode JSON sequence: %v: %s", err, text)
		}
		values = append(values, DecodeJSON[T](t, value))
	}
}
