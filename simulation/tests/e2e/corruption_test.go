package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// runRecoveryCommands starts a server that must halt on a corrupt log, and runs the two recovery commands that it prints, with
// extraArgs appended to the first.
func (b *bankFixture) runRecoveryCommands(extraArgs string) {
	b.t.Helper()
	halted := b.Run("serve", "--config", b.ConfigPath, "--listen", "127.0.0.1:0")
	assertExit(b.t, halted, 1, "the log is corrupt at entry", "add --mend BACKUP to the first command")
	commands := regexp.MustCompile(`(?m)^writ:   (writ .*)$`).FindAllStringSubmatch(halted.Stderr, -1)
	if len(commands) != 2 {
		b.t.Fatalf("want two commands in %s", halted)
	}
	for _, line := range []string{commands[0][1] + extraArgs, commands[1][1]} {
		shell := exec.CommandContext(b.ctx, testutil.RequireProgram(b.t, "sh"), "-c", `writ() { "$0" "$@"; }; `+line, testutil.RequireWritBinary(b.t))
		// If the command lacks --data, it uses this temporary directory and never the user's.
		shell.Env = []string{"WRIT_DATA=" + b.t.TempDir()}
		assertExit(b.t, harness.RunCommand(b.t, shell), 0)
	}
	b.startWithNewToken()
	b.call("not_started paused", newIntent("pay", `{"id":"held"}`, "held"))
	b.MustRun("resume", "--effects")
	b.call("committed", newIntentForID("pay", "afterwards"))
	b.assertLogVerifies()
}

func (b *bankFixture) corruptLogBlock(change func(block []byte) []byte) {
	b.t.Helper()
	path := filepath.Join(b.DataDir, "log", "jetstream", "WRIT", "streams", "WRIT_LOG_0", "msgs", "1.blk")
	testutil.RequireNoError(b.t, os.WriteFile(path, change(readFile(b.t, path)), 0o600))
}

func TestPrintedRecoveryCommandsRepairCorruptLog(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func([]byte) []byte{
		"a changed byte": func(block []byte) []byte { return bytes.Replace(block, []byte("pay second"), []byte("pay Second"), 1) },
		"a cut":          func(block []byte) []byte { return block[:bytes.Index(block, []byte("pay second"))] },
	} {
		t.Run(name, func(t *testing.T) {
			b := startOnceKeyBank(t)
			first := b.call("committed", newIntentForID("pay", "first"))
			b.CallTool(b.MintAgentToken("bob", "clerk"), "pay", `{"id":"bobs-own"}`)
			b.call("committed", newIntentForID("pay", "second"))
			b.MustRun("erase", "--subject", "bob")
			b.Stop()
			b.corruptLogBlock(change)
			testutil.RequireNoError(t, os.Rename(b.DataDir, b.getSiblingPath("ann's data")))
			b.DataDir = b.getSiblingPath("ann's data")
			assertExit(t, b.Run("backup", b.getSiblingPath("backup")), 1, "no backup was written", "corrupt")

			b.runRecoveryCommands("")
			if again := b.call("committed", newIntentForID("pay", "first")); again.ID != first.ID || len(again.Result) == 0 {
				t.Errorf("the key gave %+v", again)
			}
			b.assertCommitCount("pay", "first", 1)
			assertContains(t, b.readDisclosedAudit(), `"missing":"erased"`, `"subject":"bob","keys"`)
		})
	}
}

func TestSalvageWithBaseBackupLosesNothing(t *testing.T) {
	b := startOnceKeyBank(t)
	b.call("committed", newIntentForID("pay", "first"))
	b.MustRun("backup", b.getSiblingPath("backup"))
	last := b.call("committed", newIntentForID("pay", "last"))
	b.Stop()
	b.corruptLogBlock(func(block []byte) []byte { return bytes.Replace(block, []byte("pay first"), []byte("pay First"), 1) })

	b.runRecoveryCommands(" --mend " + shellescape.Quote(b.getSiblingPath("backup")))
	if again := b.call("committed", newIntentForID("pay", "last")); again.ID != last.ID {
		t.Errorf("the key gave %+v", again)
	}
	b.assertCommitCount("pay", "last", 1)
}

func TestSalvageOfPartitionZeroPreservesOtherPartitions(t *testing.T) {
	b := startOnceKeyBank(t)
	b.call("committed", newIntentForID("pay", "first"))
	b.MustRun("cluster", "partitions", "3")
	// If these tenants were assigned again in reverse order, they would swap partitions.
	pay := func(tenant string) string {
		return b.assertState("committed")(b.ConnectBus(b.MintAgentToken("zed", "clerk", "--tenant", tenant)).Call(b.ctx, newIntentForID("pay", tenant))).ID
	}
	acme, zenith := pay("acme"), pay("zenith")
	b.Stop()
	b.corruptLogBlock(func(block []byte) []byte { return block[:bytes.Index(block, []byte("pay first"))] })

	b.runRecoveryCommands("")
	if pay("zenith") != zenith || pay("acme") != acme {
		t.Error("a retry after the restore created a new operation")
	}
	b.assertCommitCount("pay", "acme", 1)
}
