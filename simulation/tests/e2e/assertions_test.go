package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

func assertExit(t testing.TB, out harness.CommandResult, code int, substrings ...string) {
	t.Helper()
	if out.ExitCode != code {
		t.Fatalf("want exit %d, got %s", code, out)
	}
	assertContains(t, out.Stdout+out.Stderr, substrings...)
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	return content
}

func readFileOrEmpty(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func requireSuccess(t *testing.T, output harness.CommandResult) string {
	t.Helper()
	if output.ExitCode != 0 {
		t.Fatalf("expected exit code 0, got %s", output)
	}
	return strings.TrimSpace(output.Stdout)
}

func assertContains[S ~string | ~[]byte](t testing.TB, text S, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(string(text), substring) {
			t.Fatalf("want %q in:\n%s", substring, text)
		}
	}
}

func assertRefusal(t testing.TB, err error, reason events.Reason, substring string) {
	t.Helper()
	if refusal, ok := errors.AsType[*events.Refusal](err); !ok || refusal.Code != reason || !strings.Contains(refusal.Detail, substring) {
		t.Fatalf("want the refusal %s with %q in its detail, got %v", reason, substring, err)
	}
}
