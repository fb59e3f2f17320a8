package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/events"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// makeRandomText returns size base32 digits, which compress to no less than five eighths.
func makeRandomText(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()[:size]
}

func TestErasureFreesDiskSpace(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	for i := range 20 {
		b.call("committed", newIntent("echo", fmt.Sprintf(`{"text":%q}`, makeRandomText(2000+1400*i)), ""))
	}
	b.MustRun("erase", "--subject", "ann")
	b.assertLogVerifies()
	b.Stop()
	if size := testutil.MeasureDirectorySize(filepath.Join(b.DataDir, "log")); size == 0 || size > 200_000 {
		t.Fatalf("the log takes %d bytes after the erasure of 900 kB of payloads", size)
	}
}

func TestExplainDisclosesOneOperationOnly(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", "rules: [{tools: [pay], then: allow}]")
	// The first call's record also creates the token's grant, so it appears in the history of every later operation.
	b.call("committed", newIntent("pay", `{"id":"first-secret"}`, "first"))
	second := b.call("committed", newIntent("pay", `{"id":"second-secret"}`, "second"))
	// The record of an edit also settles the operation that it replaces.
	replaced := b.call("awaiting_approval", newIntent("refund", `{"id":"original-secret"}`, "third"))
	b.sendAction("approve", replaced.ID, `{"args":{"id":"edited-secret"}}`)

	for id, expected := range map[string]string{second.ID: "second-secret", replaced.ID: "original-secret"} {
		for _, command := range [][]string{{"audit", "explain", id}, {"audit", "log", "--op", id}} {
			output := b.MustRun(append(command, "--disclose", "--json")...)
			if count := strings.Count(output, expected); count == 0 || count != strings.Count(output, "-secret") {
				t.Errorf("%v must disclose %s and no other operation's data:\n%s", command, expected, output)
			}
		}
	}
}

func TestStoredPayloadsSurviveBackupAndExport(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", "rules: [{tools: [pay], when: size(args.memo) > 1000, then: allow}]")
	memo := makeRandomText(5000)
	payment := newIntent("pay", fmt.Sprintf(`{"id":"p1","memo":%q}`, memo), "k")
	b.call("committed", payment)
	backup, export, key := b.getSiblingPath("payloads.backup"), b.getSiblingPath("payloads.export"), b.MustRun("audit", "key")
	b.MustRun("backup", backup)
	b.MustRun("audit", "export", export, "--disclose")
	assertContains(t, b.MustRun("audit", "log", export, "--key", key, "--disclose", "--json"), memo)
	replay := harness.DecodeJSON[auditapi.ReplaySummary](t, b.MustRun("audit", "replay", export, "--key", key, "--json"))
	if replay.DifferentCount != 0 || replay.SealedCount != 0 {
		t.Fatalf("the export replays as %+v", replay)
	}

	b.Stop()
	testutil.RequireNoError(t, os.RemoveAll(filepath.Join(b.DataDir, "log", "jetstream", "WRIT", "streams", "WRIT_PAYLOADS")))
	assertExit(t, b.Run("audit", "verify"), 1, string(auditapi.ReasonCorrupt), "--salvage")
	b.MustRun("restore", "--replace", backup)
	b.startWithNewToken()
	b.MustRun("resume", "--effects")
	b.assertLogVerifies()
	if repeated := b.call(string(events.Committed), payment); !strings.Contains(string(repeated.Result), memo) {
		t.Fatalf("the restored result is %.200s", repeated.Result)
	}
}
