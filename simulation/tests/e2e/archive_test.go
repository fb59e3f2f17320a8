package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

type archiveResult struct {
	MovedCount    uint64 `json:"moved"`
	ArchivedCount uint64 `json:"archived"`
}

func (b *bankFixture) runArchive(age string) archiveResult {
	b.t.Helper()
	return harness.DecodeJSONSequence[archiveResult](b.t, b.MustRun("archive", "--json", "--older-than", age))[0]
}

// findArchiveFile returns the path of the first file in the archive directory whose name starts with prefix.
func (b *bankFixture) findArchiveFile(prefix string) string {
	b.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(b.DataDir, "archive", prefix+"*"))
	if len(paths) == 0 {
		b.t.Fatalf("no archive file starts with %q", prefix)
	}
	return paths[0]
}

func (b *bankFixture) deleteState() {
	b.t.Helper()
	b.Kill()
	testutil.RequireNoError(b.t, os.RemoveAll(filepath.Join(b.DataDir, "state")))
}

func TestArchivedEntriesRemainReadable(t *testing.T) {
	b := startOnceKeyBank(t)
	paid := b.call("committed", newIntentForID("pay", "old"))
	waiting := b.call("awaiting_approval", newIntentForID("refund", "old"))
	subAgent, _ := b.delegate(b.agent, events.Delegation{Actor: "junior"})
	checkpointFile := b.WriteFile("kept.txt", b.MustRun("audit", "checkpoint")+"\n")
	if recent := b.runArchive("1h"); recent.ArchivedCount != 0 {
		t.Fatalf("entries newer than --older-than were archived: %+v", recent)
	}
	first := b.runArchive("0s")
	b.call("committed", newIntentForID("pay", "later"))
	if second := b.runArchive("0s"); first.MovedCount == 0 || second.MovedCount == 0 || second.ArchivedCount != first.MovedCount+second.MovedCount {
		t.Fatalf("moved %+v and then %+v", first, second)
	}

	assertKeysPreserved := func() {
		t.Helper()
		if again := b.call("committed", newIntentForID("pay", "old")); again.ID != paid.ID || !bytes.Equal(again.Result, paid.Result) {
			t.Fatalf("the retry returned %+v, want the original operation and result", again)
		}
		b.call("not_started already_done", newIntent("pay", `{"id":"old","amount":2}`, events.NewID()))
		b.assertCommitCount("pay", "old", 1)
	}
	b.deleteState()
	b.Start()
	assertContains(t, b.ReadLog(), "starting from a snapshot")
	assertKeysPreserved()
	b.assertState("committed")(subAgent.Call(b.ctx, newIntentForID("pay", "juniors")))
	b.sendAction("approve", waiting.ID, "{}")
	b.waitForSettled("committed", waiting.ID)

	// A corrupt snapshot is skipped, and the state is rebuilt from the log.
	b.deleteState()
	rewriteZip(t, b.findArchiveFile("snapshot"), b.findArchiveFile("snapshot"), newZipReplacer("disable_wal=true", "disable_wal=TRUE"))
	b.Start()
	assertContains(t, b.ReadLog(), "cannot use the snapshot", "MAC mismatch")
	assertKeysPreserved()

	export := b.getSiblingPath("export")
	b.MustRun("audit", "export", export)
	assertExit(t, b.Run("audit", "verify", export, "--checkpoint", checkpointFile), 0, "verified")
	assertExit(t, b.Run("audit", "explain", paid.ID), 0, "started under rule 1", "committed")
	assertContains(t, b.readDisclosedAudit(), `"id":"old"`)

	// A backup includes the archived entries, and a restore recreates the archive files.
	b.MustRun("backup", b.getSiblingPath("backup"))
	b.Kill()
	b.MustRun("restore", "--replace", b.getSiblingPath("backup"))
	b.findArchiveFile("entries-0-1-")
	b.startWithNewToken()
	b.MustRun("resume", "--effects")
	assertKeysPreserved()
	b.assertLogVerifies()
}

func TestMissingOrCorruptArchiveIsReported(t *testing.T) {
	b := startOnceKeyBank(t)
	paid := b.call("committed", newIntentForID("pay", "old"))
	b.call("committed", newIntentForID("pay", "later"))
	b.Stop()
	b.runArchive("0s")
	file := b.findArchiveFile("entries")
	intactCopy := b.WriteFile("good", string(readFile(t, file)))
	runServe := func() harness.CommandResult {
		return b.Run("serve", "--config", b.ConfigPath, "--listen", "127.0.0.1:0")
	}

	rewriteZip(t, intactCopy, file, newZipReplacer("writ archive ", "writ archive 9"))
	if out := runServe(); out.ExitCode != 1 || !strings.Contains(out.Stderr, "upgrade writ") || strings.Contains(out.Stderr, "corrupt") {
		t.Fatal(out)
	}

	for cause, breakArchive := range map[string]func(){
		"no file in " + filepath.Dir(file): func() { testutil.RequireNoError(t, os.Remove(file)) },
		"entry MAC mismatch": func() {
			rewriteZip(t, intactCopy, file, func(_ string, content []byte) []byte { // both the call's entry and the result's
				return bytes.ReplaceAll(content, []byte(paid.ID), []byte(strings.ToUpper(paid.ID)))
			})
		},
	} {
		breakArchive()
		b.Start()
		assertExit(t, b.Run("audit", "verify"), 1, "place an intact copy")
		for _, token := range []string{b.token, b.MintAgentToken("ann", "clerk")} {
			retry := b.CallTool(token, "pay", `{"id":"old"}`, `"writ/key":"pay old"`)
			if retry.ID != paid.ID || retry.State != events.Committed || retry.Reason != events.ResultWithheld {
				t.Errorf("expected the state without the result, got %s", retry.HTTPResponse)
			}
			assertContains(t, retry.Text, "archive file", "Do not make the call again")
		}
		b.callMCP("committed", "pay", fmt.Sprintf(`{"id":%q}`, events.NewID()))
		assertExit(t, b.Run("doctor"), 1, cause)
		waitForMetric(t, b.Writ, "writ_archive_unavailable 1")

		testutil.RequireNoError(t, os.WriteFile(file, readFile(t, intactCopy), 0o600))
		waitForMetric(t, b.Writ, "writ_archive_unavailable 0")
		if again := b.call("committed", newIntentForID("pay", "old")); !bytes.Equal(again.Result, paid.Result) {
			t.Errorf("expected the result once the file is back, got %+v", again)
		}
		b.assertLogVerifies()
		b.Stop()
	}
	b.assertCommitCount("pay", "old", 1)

	// Without the archive file, the state and a snapshot, the node must refuse to start.
	testutil.RequireNoError(t, errors.Join(os.Remove(file), os.Remove(b.findArchiveFile("snapshot")), os.RemoveAll(filepath.Join(b.DataDir, "state"))))
	assertExit(t, runServe(), 1, "corrupt at entry 1 ", "place an intact copy of its archive file in "+filepath.Dir(file))
}

func waitForMetric(t *testing.T, w *harness.Writ, line string) {
	t.Helper()
	testutil.WaitUntil(t, line, func() bool {
		return strings.Contains(string(w.SendHTTP("", "GET", "/metrics", "").Body), "\n"+line+"\n")
	})
}
