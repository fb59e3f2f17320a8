package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"writ/events"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// startOnceKeyBank starts a bank in which pay is allowed and has a once key, and refund requires approval.
func startOnceKeyBank(t *testing.T) *bankFixture {
	t.Parallel()
	return startBank(t, "tenants: [default, acme, zenith], tools: {pay: {once: [args.id]}}", "rules: [{tools: [pay, put], then: allow}]")
}

// getSiblingPath returns the path of name in the parent of the data directory.
func (b *bankFixture) getSiblingPath(name string) string {
	return filepath.Join(filepath.Dir(b.DataDir), name)
}

// startWithNewToken starts the server, and reconnects the agent with a new token, as is required after a restore.
func (b *bankFixture) startWithNewToken() {
	b.t.Helper()
	b.Start()
	b.token = b.MintAgentToken("ann", "clerk")
	b.agent = b.ConnectBus(b.token)
}

// assertLogVerifies checks that the log verifies, and that a replay reproduces every decision.
func (b *bankFixture) assertLogVerifies() {
	b.t.Helper()
	assertExit(b.t, b.Run("audit", "verify"), 0, "verified")
	assertExit(b.t, b.Run("audit", "replay"), 0, " 0 different")
}

func (b *bankFixture) readDisclosedAudit() string {
	return b.MustRun("audit", "log", "--disclose", "--json")
}

// rewriteZip copies the zip file from to to, replacing each member with the result of edit. A nil result omits the member.
func rewriteZip(t testing.TB, from, to string, edit func(name string, content []byte) []byte) {
	t.Helper()
	old := readFile(t, from)
	in, err := zip.NewReader(bytes.NewReader(old), int64(len(old)))
	testutil.RequireNoError(t, err)
	var file bytes.Buffer
	out := zip.NewWriter(&file)
	for _, member := range in.File {
		r, err := member.Open()
		testutil.RequireNoError(t, err)
		content, err := io.ReadAll(r)
		testutil.RequireNoError(t, err)
		if content = edit(member.Name, content); content != nil {
			w, err := out.Create(member.Name)
			testutil.RequireNoError(t, err)
			_, err = w.Write(content)
			testutil.RequireNoError(t, err)
		}
	}
	testutil.RequireNoError(t, out.Close())
	testutil.RequireNoError(t, os.WriteFile(to, file.Bytes(), 0o600))
}

func newZipReplacer(old, replacement string) func(string, []byte) []byte {
	return func(_ string, content []byte) []byte {
		return bytes.Replace(content, []byte(old), []byte(replacement), 1)
	}
}

func TestRestoreRecordsGapAndInvalidatesCredentials(t *testing.T) {
	b := startOnceKeyBank(t)
	b.MustRun("cluster", "partitions", "2")
	memo := strings.Repeat("long ", 20_000)
	large := newIntent("pay", fmt.Sprintf(`{"id":"large","memo":%q}`, memo), "large")
	paid, waiting := b.call("committed", large), b.call("awaiting_approval", newIntentForID("refund", "large"))
	zed := b.MintAgentToken("zed", "clerk", "--tenant", "acme")
	zeds := b.assertState("awaiting_approval")(b.ConnectBus(zed).Call(b.ctx, newIntentForID("refund", "zeds")))
	b.ledger.InjectFaults("pay", "stalled", fault.StallBefore)
	stalled, err := b.agent.Submit(b.ctx, b.newPlanIntent("plan", formatPaymentSteps("stalled", "next")))
	testutil.RequireNoError(t, err)
	b.waitForToolCall("pay", "stalled")
	_, delegated := b.delegate(b.agent, events.Delegation{Actor: "junior"})
	b.MustRun("approve", b.call("awaiting_approval", newIntentForID("use", "s1")).ID, "--for", "1h", "--tools", "use")
	auditor, old := b.MintUserToken("ada", "--role", "auditor"), b.token
	backup := b.getSiblingPath("monday.backup")
	assertExit(t, b.Run("backup", backup), 0, "partition 1", "keyring")

	// These calls happen after the backup, so the restore loses them.
	b.ledger.ReleaseStalls("pay", "stalled")
	b.waitForSettled("committed", stalled.ID)
	b.sendAction("approve", waiting.ID, "{}")
	b.waitForSettled("committed", waiting.ID)
	b.call("committed", newIntentForID("pay", "forgotten"))
	assertExit(t, b.Run("restore", "--replace", backup), 1, "another writ process has locked")
	b.Stop()
	assertExit(t, b.Run("restore", backup), 1, "already holds data", "--replace")
	assertExit(t, b.Run("restore", "--replace", backup), 0, "resume --effects", "replaced-")
	if replacedDirs, _ := filepath.Glob(filepath.Join(b.DataDir, "replaced-*", "log", "jetstream")); len(replacedDirs) != 1 {
		t.Fatal("the old log was not kept")
	}
	b.startWithNewToken()

	for _, id := range []string{waiting.ID, stalled.ID, zeds.ID} {
		assertContains(t, b.MustRun("op", id, "--json"), `"state":"outcome_unknown"`, `"reason":"restored"`)
	}
	b.assertSteps(b.assertState("outcome_unknown")(b.agent.Status(b.ctx, stalled.ID)), "stalled=outcome_unknown next=outcome_unknown")
	for _, token := range []string{old, delegated.AccessToken, zed} {
		if a := b.CallTool(token, "find", `{"id":"large"}`); a.State == events.Committed || !strings.Contains(a.String(), "restored") {
			t.Errorf("a token from before the restore got %s", a.HTTPResponse)
		}
	}
	assertExit(t, b.RunAs(auditor, "audit", "log"), 1, "restored")
	assertExit(t, b.RunAs(b.userToken, "approvals"), 1, "restored")
	subAgent, _ := b.delegate(b.agent, events.Delegation{Actor: "junior"})
	b.assertState("committed")(subAgent.Call(b.ctx, newIntentForID("find", "large")))
	b.call("not_started paused", newIntentForID("pay", "new"))
	zed = b.MintAgentToken("zed", "clerk", "--tenant", "acme")
	if a := b.CallTool(zed, "pay", `{"id":"zeds"}`); a.Reason != events.Paused {
		t.Errorf("the second partition answered %s", a.HTTPResponse)
	}
	if log := b.MustRun("audit", "log"); strings.Count(log, "restored the log") != 2 || strings.Contains(b.readDisclosedAudit(), "forgotten") {
		t.Errorf("want the gap in both partitions:\n%s", log)
	}

	b.MustRun("resume", "--effects")
	b.call("committed", newIntent("pay", `{"id":"new"}`, "again"))
	if a := b.CallTool(zed, "pay", `{"id":"zeds"}`); a.State != events.Committed {
		t.Errorf("the second partition answered %s", a.HTTPResponse)
	}
	if again := b.call("committed", large); again.ID != paid.ID || !bytes.Contains(again.Result, []byte(memo)) {
		t.Errorf("the key gave %s, with %d bytes", again.ID, len(again.Result))
	}
	b.call("outcome_unknown", newIntentForID("refund", "large"))
	b.call("awaiting_approval", newIntentForID("use", "s2"))
	b.assertCommitCount("pay", "large", 1)
	b.assertCommitCount("pay", "stalled", 1)
	b.assertCommitCount("pay", "next", 1)
	b.assertCommitCount("refund", "large", 1)
	b.assertLogVerifies()
}

func TestRestoreAppliesLaterErasures(t *testing.T) {
	b := startOnceKeyBank(t)
	const secret = "a-secret-of-anns"
	b.call("committed", newIntent("pay", fmt.Sprintf(`{"id":%q,"memo":%q}`, secret, strings.Repeat("x", 100_000)), "k"))
	b.CallTool(b.MintAgentToken("bob", "clerk"), "pay", `{"id":"bobs-own"}`)
	backup, list := b.getSiblingPath("monday.backup"), filepath.Join(b.DataDir, "erasures")
	b.MustRun("backup", "--unencrypted", backup)
	b.MustRun("erase", "--subject", "ann")
	b.Stop()
	// A deleted erasure list is regenerated from the log.
	testutil.RequireNoError(t, os.Remove(list))
	b.assertLogVerifies()

	assertErased := func(want bool) {
		t.Helper()
		output := b.readDisclosedAudit()
		if strings.Contains(output, secret) == want || !strings.Contains(output, "bobs-own") {
			t.Fatalf("want ann's payloads erased: %t, and bob's not\n%.4000s", want, output)
		}
		recorded := false
		for _, r := range harness.DecodeJSONSequence[auditapi.Record](t, output) {
			recorded = recorded || r.Erasure != nil && r.Erasure.Subject == "ann"
		}
		if recorded != want {
			t.Fatalf("the erasure is recorded: %t", recorded)
		}
	}
	b.DataDir = b.getSiblingPath("new disk")
	assertExit(t, b.Run("restore", backup), 1, "--erasures", "--without-erasures")
	changed := b.WriteFile("changed", strings.Replace(string(readFile(t, list)), `"ann"`, `"anne"`, 1))
	assertExit(t, b.Run("restore", backup, "--erasures", changed), 1, "MAC mismatch in line 3")
	if _, err := os.Stat(b.DataDir); err == nil {
		t.Fatal("the refused restore created the data directory")
	}
	assertExit(t, b.Run("restore", backup, "--erasures", list), 0, "1 later erasure applied again")
	assertErased(true)
	b.assertLogVerifies()
	assertExit(t, b.Run("backup", b.getSiblingPath("tuesday.backup")), 0, "1 sealing key, 0 stored payloads")

	b.DataDir = b.getSiblingPath("no list")
	assertExit(t, b.Run("restore", backup, "--without-erasures"), 0, "undone")
	assertErased(false)
	assertContains(t, b.MustRun("audit", "log"), "erasures after that time were not reapplied")
	// This directory's erasure list was created after the backup, so it may lack earlier erasures.
	assertExit(t, b.Run("restore", "--replace", backup), 1, "--erasures")
	b.Start()
	b.MustRun("backup", b.getSiblingPath("wednesday.backup"))
	b.MustRun("erase", "--subject", "ann")
	b.Kill()
	assertExit(t, b.Run("restore", "--replace", b.getSiblingPath("wednesday.backup")), 0, "1 later erasure applied again")
	assertErased(true)
}

func TestErasureCoversKeysPresentOnlyInBackup(t *testing.T) {
	b := startOnceKeyBank(t)
	restore := func(name string) {
		b.Stop()
		b.MustRun("restore", "--replace", b.getSiblingPath(name))
		b.startWithNewToken()
		b.MustRun("resume", "--effects")
	}
	b.call("committed", newIntentForID("pay", "paid-first"))
	b.MustRun("erase", "--subject", "ann") // After this erasure, the next one finds no key to destroy.
	b.MustRun("backup", b.getSiblingPath("older"))
	b.call("committed", newIntentForID("pay", "paid-second"))
	b.MustRun("backup", b.getSiblingPath("newer"))
	restore("older")
	b.MustRun("erase", "--subject", "ann")
	restore("newer")
	b.call("committed", newIntentForID("pay", "paid-afterwards"))
	b.MustRun("backup", b.getSiblingPath("newest"))
	restore("newest")
	if output := b.readDisclosedAudit(); strings.Contains(output, `"id":"paid-first"`) || strings.Contains(output, `"id":"paid-second"`) || !strings.Contains(output, `"id":"paid-afterwards"`) {
		t.Errorf("want only what came after the erasure:\n%s", output)
	}
}

func TestRestoreRejectsInvalidBackup(t *testing.T) {
	b := startOnceKeyBank(t)
	b.call("committed", newIntentForID("pay", "p1"))
	backup, keyless, bad := b.getSiblingPath("whole"), b.getSiblingPath("keyless"), b.getSiblingPath("bad")
	b.MustRun("backup", "--unencrypted", backup)
	b.MustRun("backup", "--unencrypted", "--without-keyring", keyless)
	original := readFile(t, backup)
	assertExit(t, b.Run("backup", backup), 1, "exists")
	assertExit(t, b.Run("backup", b.getSiblingPath("no/such/file")), 1, "cannot be written")
	assertExit(t, b.RunAs(b.token, "backup", bad), 2, "WRIT_TOKEN")
	assertExit(t, b.Run("backup", "--salvage", bad), 1, "another writ process has locked")
	assertExit(t, b.Run("restore", "--check", backup), 0, "valid backup")
	if parts, _ := filepath.Glob(b.getSiblingPath("*.part")); len(parts) > 0 || !bytes.Equal(original, readFile(t, backup)) {
		t.Fatalf("the backup changed, or these were left: %q", parts)
	}
	keyring := readFile(t, filepath.Join(b.DataDir, "keys", "keyring.json"))
	if !bytes.Contains(original, keyring) || bytes.Contains(readFile(t, keyless), keyring) {
		t.Fatal("the keyring must be in the unencrypted backup, and absent from the backup made with --without-keyring")
	}

	b.DataDir = b.getSiblingPath("new")
	assertRestoreRefused := func(path string, substrings ...string) {
		t.Helper()
		assertExit(t, b.Run("restore", "--without-erasures", path), 1, substrings...)
		if _, err := os.Stat(b.DataDir); err == nil {
			t.Fatal("the refused restore created the data directory")
		}
	}
	assertRestoreRefused(keyless, "without the keyring")
	assertRestoreRefused(b.ConfigPath, "not a writ backup")
	assertRestoreRefused(b.WriteFile("cut", string(original[:len(original)-30])), "truncated")
	flipped := bytes.Clone(original)
	flipped[bytes.Index(original, []byte("log/0/"))+200] ^= 1
	assertRestoreRefused(b.WriteFile("flipped", string(flipped)), "corrupt")
	for substring, edit := range map[string]func(string, []byte) []byte{
		"MAC mismatch": newZipReplacer("pay p1", "pay p2"),
		"upgrade writ": newZipReplacer("writ backup 2", "writ backup 9"),
		"was modified, or": func(name string, content []byte) []byte {
			if strings.HasPrefix(name, "log/") {
				return nil
			}
			return content
		},
	} {
		rewriteZip(t, backup, bad, edit)
		assertRestoreRefused(bad, substring)
	}

	path := b.MustRun("keys", "init")
	assertExit(t, b.Run("backup", b.getSiblingPath("empty")), 1, "no log")
	assertExit(t, b.Run("restore", "--without-erasures", backup), 1, "another installation")
	assertExit(t, b.Run("restore", "--without-erasures", keyless), 1, "another installation")
	testutil.RequireNoError(t, os.WriteFile(path, keyring, 0o600))
	assertExit(t, b.Run("restore", "--without-erasures", keyless), 0)
	assertContains(t, b.readDisclosedAudit(), `"id":"p1"`)

	for _, path := range []string{backup, b.DataDir, path, filepath.Join(b.DataDir, "erasures")} {
		if info, err := os.Stat(path); err != nil || info.Mode()&fs.FileMode(0o077) != 0 && runtime.GOOS != "windows" {
			t.Errorf("others can read %s: %v", path, err)
		}
	}
}

func TestHostReconnectsAfterRestore(t *testing.T) {
	t.Parallel()
	d := importHostConfig(t, fmt.Sprintf(`"bank": {"url": %q}`, ledger.Start(t).URL), "")
	backup, before := filepath.Join(t.TempDir(), "backup"), d.openSession("bank", t.TempDir())
	before.callUntilCommitted("find", `{"id":"p"}`)
	d.MustRun("backup", backup)
	testutil.RequireNoError(t, before.Close())
	d.signalSharedServer(os.Interrupt)
	d.MustRun("restore", "--replace", backup)
	d.openSession("bank", t.TempDir()).callUntilCommitted("find", `{"id":"p"}`)
}
