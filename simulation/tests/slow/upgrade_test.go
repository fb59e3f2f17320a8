package slow

import (
	"archive/zip"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// findFormat1Binary returns the path of the last release that writes format 1.
func findFormat1Binary(t *testing.T) string {
	path := testutil.ResolvePath("bin", "writ-6807211")
	if _, err := os.Stat(path); err != nil {
		testutil.SkipMissingDependency(t, path+" is absent: run make format1-binary")
	}
	return path
}

// readBundleFormat returns the format line of a backup, an archive or a snapshot.
func readBundleFormat(t *testing.T, path string) string {
	t.Helper()
	bundle, err := zip.OpenReader(path)
	testutil.RequireNoError(t, err)
	defer func() { _ = bundle.Close() }()
	line, err := fs.ReadFile(bundle, "format")
	testutil.RequireNoError(t, err)
	return strings.TrimSpace(string(line))
}

// hashFiles returns the SHA-256 of each file below dir, by path.
func hashFiles(t *testing.T, dir string) map[string][sha256.Size]byte {
	t.Helper()
	hashes := map[string][sha256.Size]byte{}
	testutil.RequireNoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		hashes[path] = sha256.Sum256(content)
		return err
	}))
	return hashes
}

// assertReplayPasses checks the output of writ audit replay --json, whose last line is the summary.
func assertReplayPasses(t *testing.T, output string) {
	t.Helper()
	lines := harness.DecodeJSONSequence[auditapi.ReplaySummary](t, output)
	summary := lines[len(lines)-1]
	if summary.DifferentCount != 0 || summary.SameCount == 0 {
		t.Errorf("replay failed:\n%s", output)
	}
	t.Logf("replay: %d records, %d the same, %d unverified, %d erased", summary.RecordCount, summary.SameCount, summary.UnverifiedCount, summary.ErasedCount)
}

const upgradeConfig = `
notify: {desktop: off}
approvals: {hold: 100ms}
upstreams:
  bank:
    url: %s
    tools:
      pay: {once: [args.id], cost: {usd: args.amount}}
      put: {object: {type: record, id: args.id}}
      get: {object: {type: record, id: args.id}}
rules: [{tools: [pay, put, close], then: allow}]
`

// upgradeFixture is an installation with data that the format 1 release wrote.
type upgradeFixture struct {
	*harness.Writ
	t *testing.T
	// bank is the configured upstream, and wallet the imported server.
	bank, wallet                 *ledger.Ledger
	hostFile, projectDir         string
	backupPath, exportPath       string
	trustFlags                   []string
	clerkToken, budgetToken      string
	leaseholderToken, largeValue string
	paidID, largeID, erasedID    string
	unknownID, waitingID         string
	importedUnknownID            string
	importedWaitingID            string
}

// assertCall makes a call on the bus. expected is a state, or a state and a reason.
func (f *upgradeFixture) assertCall(expected, token, tool, args, key string) *api.Operation {
	f.t.Helper()
	client := f.ConnectBus(token)
	defer client.Close()
	op, err := client.Call(testutil.NewTimeoutContext(f.t), api.Intent{Tool: tool, Args: []byte(args), Key: key})
	testutil.RequireNoError(f.t, err)
	f.assertState(expected, op.State, op.Reason, fmt.Sprintf("%s with key %q: %s", tool, key, op.Detail))
	return op
}

// assertKeylessCall makes a call over MCP, and returns the operation's id.
func (f *upgradeFixture) assertKeylessCall(expected, tool, args string) string {
	f.t.Helper()
	response := f.CallTool(f.clerkToken, tool, args)
	f.assertState(expected, response.State, response.Reason, response.Text)
	return response.ID
}

// assertImportedCall calls a tool of the imported server, and returns the operation's id.
func (f *upgradeFixture) assertImportedCall(expected string, session *mcp.ClientSession, tool, id string) string {
	f.t.Helper()
	params := &mcp.CallToolParams{Name: tool, Arguments: map[string]string{"id": id}}
	for {
		result, err := session.CallTool(testutil.NewTimeoutContext(f.t), params)
		testutil.RequireNoError(f.t, err)
		encoded, err := result.MarshalJSON()
		testutil.RequireNoError(f.t, err)
		response, err := harness.ParseToolResult(encoded)
		testutil.RequireNoError(f.t, err)
		if response.State != events.Pending && response.State != events.Started {
			f.assertState(expected, response.State, response.Reason, response.Text)
			return response.ID
		}
		params = &mcp.CallToolParams{Name: "writ_wait", Arguments: map[string]string{"operation": response.ID}}
	}
}

func (f *upgradeFixture) assertState(expected string, state events.State, reason events.Reason, detail string) {
	f.t.Helper()
	if actual := string(state) + " " + string(reason); actual != expected && string(state) != expected {
		f.t.Fatalf("expected %s, got %s: %.500s", expected, actual, detail)
	}
}

func (f *upgradeFixture) assertSameOperation(expectedID, actualID string) {
	f.t.Helper()
	if actualID != expectedID {
		f.t.Errorf("expected operation %s, got %s", expectedID, actualID)
	}
}

func (f *upgradeFixture) assertCommitCount(expected int, server *ledger.Ledger, tool, id string) {
	f.t.Helper()
	if actual := server.CountCommitted(tool, id); actual != expected {
		f.t.Errorf("%s %s took effect %d times, expected %d", tool, id, actual, expected)
	}
}

// connectImportedServer runs the host file's entry as a host would, with the fixture's current binary.
func (f *upgradeFixture) connectImportedServer() *mcp.ClientSession {
	f.t.Helper()
	type hostEntry struct {
		Args []string          `json:"args"`
		Env  map[string]string `json:"env"`
	}
	content, err := os.ReadFile(f.hostFile)
	testutil.RequireNoError(f.t, err)
	entry := harness.DecodeJSON[map[string]map[string]hostEntry](f.t, content)["mcpServers"]["wallet"]
	cmd := f.NewCommand(entry.Args...)
	cmd.Dir = f.projectDir
	for name, value := range entry.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, nil).Connect(f.t.Context(), &mcp.CommandTransport{Command: cmd}, nil)
	testutil.RequireNoError(f.t, err)
	f.t.Cleanup(func() { _ = session.Close() })
	return session
}

func (f *upgradeFixture) formatLargeArgs() string {
	return fmt.Sprintf(`{"id":"large","value":%q}`, f.largeValue)
}

func newUpgradeFixture(t *testing.T) *upgradeFixture {
	outputDir := t.TempDir()
	f := &upgradeFixture{
		t: t, bank: ledger.Start(t), wallet: ledger.NewStdio(t, testutil.MustBuildProgram(t, "simulation/cmd/ledger")), projectDir: t.TempDir(),
		backupPath: filepath.Join(outputDir, "backup"), exportPath: filepath.Join(outputDir, "export"),
	}
	for range 8000 { // about 200 KB that does not compress below the inline limit
		f.largeValue += rand.Text()
	}
	f.Writ = harness.New(t, fmt.Sprintf(upgradeConfig, f.bank.URL))
	f.Program = findFormat1Binary(t)
	command := harness.DecodeJSON[[]string](t, f.wallet.Command)
	f.hostFile = f.WriteFile("mcp.json", fmt.Sprintf(`{"mcpServers": {"wallet": {"command": %q, "args": [%q]}}}`, command[0], command[1]))
	f.MustRun("import", f.hostFile)
	f.Start()
	f.clerkToken, f.leaseholderToken = f.MintAgentToken("ann", "clerk"), f.MintAgentToken("ann", "leaseholder")

	f.recordOutcomes()
	f.MustRun("archive", "--older-than", "0s")
	f.recordAuthority()
	f.recordImportedServer()
	f.MustRun("erase", "--subject", "bob")
	f.Stop()

	f.MustRun("audit", "export", "--disclose", f.exportPath)
	f.MustRun("backup", f.backupPath)
	f.trustFlags = []string{
		"--key", strings.Join(strings.Fields(f.MustRun("audit", "key")), " "),
		"--checkpoint", f.WriteFile("checkpoint", f.MustRun("audit", "checkpoint")+"\n"),
	}
	f.Program = ""
	return f
}

func (f *upgradeFixture) recordOutcomes() {
	f.paidID = f.assertCall("committed", f.clerkToken, "pay", `{"id":"paid","amount":1}`, "paid").ID
	f.largeID = f.assertCall("committed", f.clerkToken, "put", f.formatLargeArgs(), "large").ID
	f.erasedID = f.assertCall("committed", f.MintAgentToken("bob", "clerk"), "pay", `{"id":"erased","amount":1,"memo":"bobs-secret"}`, "erased").ID
	f.assertKeylessCall("committed", "close", `{"id":"closed"}`)
	for _, tool := range []string{"close", "pay", "put"} {
		f.bank.InjectFaults(tool, "unknown", fault.InternalAfter)
	}
	f.unknownID = f.assertKeylessCall("outcome_unknown", "close", `{"id":"unknown"}`)
	f.assertCall("outcome_unknown", f.clerkToken, "pay", `{"id":"unknown","amount":1}`, "unknown pay")
	f.assertCall("outcome_unknown", f.clerkToken, "put", `{"id":"unknown","value":1}`, "unknown put")
}

// assertOutcomesPreserved checks what recordOutcomes stored. All of it also survives a restore.
func (f *upgradeFixture) assertOutcomesPreserved() {
	f.assertSameOperation(f.paidID, f.assertCall("committed", f.clerkToken, "pay", `{"id":"paid","amount":1}`, "paid").ID)
	f.assertCall("not_started idempotency_conflict", f.clerkToken, "pay", `{"id":"other","amount":1}`, "paid")
	f.assertCall("not_started already_done", f.clerkToken, "pay", `{"id":"paid","amount":2}`, "paid again")
	f.assertKeylessCall("committed already_done", "close", `{"id":"closed"}`)

	f.assertSameOperation(f.unknownID, f.assertKeylessCall("outcome_unknown", "close", `{"id":"unknown"}`))
	f.assertCall("not_started once_held", f.clerkToken, "pay", `{"id":"unknown","amount":2}`, "unknown pay again")
	f.assertCall("not_started object_busy", f.clerkToken, "put", `{"id":"unknown","value":2}`, "unknown put again")

	large := f.assertCall("committed", f.clerkToken, "put", f.formatLargeArgs(), "large")
	if f.assertSameOperation(f.largeID, large.ID); !strings.Contains(string(large.Result), f.largeValue) {
		f.t.Errorf("the large result has %d bytes, and lacks its value", len(large.Result))
	}
	erased, err := f.ConnectBus(f.MintAgentToken("bob", "clerk")).Find(testutil.NewTimeoutContext(f.t), "erased")
	if testutil.RequireNoError(f.t, err); erased.ID != f.erasedID || erased.State != events.Committed || strings.Contains(string(erased.Result), "bobs-secret") {
		f.t.Errorf("the erased subject's operation is %+v", erased)
	}
	for _, call := range [][2]string{{"pay", "paid"}, {"put", "large"}, {"close", "closed"}, {"close", "unknown"}, {"pay", "unknown"}, {"put", "unknown"}} {
		f.assertCommitCount(1, f.bank, call[0], call[1])
	}
}

func (f *upgradeFixture) recordAuthority() {
	ctx := testutil.NewTimeoutContext(f.t)
	_, err := f.ConnectBus(f.leaseholderToken).Call(ctx, api.Intent{Tool: "get", Args: []byte(`{"id":"leased"}`), Lease: "1h"})
	testutil.RequireNoError(f.t, err)
	delegated, err := f.ConnectBus(f.clerkToken).Delegate(ctx, events.Delegation{Actor: "junior", TTL: "30m", Budgets: map[string]string{"usd": "100"}})
	testutil.RequireNoError(f.t, err)
	f.budgetToken = delegated.AccessToken
	f.assertCall("committed", f.budgetToken, "pay", `{"id":"budget 1","amount":60}`, "budget 1")
	f.waitingID = f.assertCall("awaiting_approval", f.clerkToken, "refund", `{"id":"paid"}`, "waiting").ID
	f.MustRun("approve", "--for", "1h", "--tools", "set", "--uses", "2")
	f.assertCall("committed", f.clerkToken, "set", `{"id":"standing","value":1}`, "standing 1")
	f.MustRun("pause", "--actor", "intern")
}

func (f *upgradeFixture) assertAuthorityPreserved() {
	f.assertCall("not_started object_leased", f.clerkToken, "put", `{"id":"leased","value":1}`, "leased 1")
	f.assertCall("committed", f.leaseholderToken, "put", `{"id":"leased","value":2}`, "leased 2")
	f.assertCall("not_started budget_exhausted", f.budgetToken, "pay", `{"id":"budget 2","amount":41}`, "budget 2")
	f.assertCall("committed", f.budgetToken, "pay", `{"id":"budget 3","amount":40}`, "budget 3")
	f.assertCall("committed", f.clerkToken, "set", `{"id":"standing","value":2}`, "standing 2")
	f.assertCall("awaiting_approval", f.clerkToken, "set", `{"id":"standing","value":3}`, "standing 3")
	f.assertCall("not_started paused", f.MintAgentToken("ann", "intern"), "pay", `{"id":"paused","amount":1}`, "paused")

	f.assertCommitCount(0, f.bank, "refund", "paid")
	f.MustRun("approve", f.waitingID)
	approved, err := f.ConnectBus(f.clerkToken).Wait(testutil.NewTimeoutContext(f.t), f.waitingID)
	testutil.RequireNoError(f.t, err)
	f.assertState("committed", approved.State, approved.Reason, approved.Detail)
	f.assertCommitCount(1, f.bank, "refund", "paid")
}

func (f *upgradeFixture) recordImportedServer() {
	session := f.connectImportedServer()
	f.MustRun("approve", f.assertImportedCall("awaiting_approval", session, "use", "first"), "--for", "1h")
	f.wallet.InjectFaults("use", "unknown", fault.InternalAfter)
	f.importedUnknownID = f.assertImportedCall("outcome_unknown", session, "use", "unknown")
	f.importedWaitingID = f.assertImportedCall("awaiting_approval", session, "refund", "waiting")
	testutil.RequireNoError(f.t, session.Close())
}

func (f *upgradeFixture) assertImportedServerPreserved() {
	session := f.connectImportedServer()
	f.assertSameOperation(f.importedUnknownID, f.assertImportedCall("outcome_unknown", session, "use", "unknown"))
	f.assertCommitCount(1, f.wallet, "use", "unknown")
	f.assertImportedCall("committed", session, "use", "under the standing approval")
	f.assertSameOperation(f.importedWaitingID, f.assertImportedCall("awaiting_approval", session, "refund", "waiting"))
	f.MustRun("approve", f.importedWaitingID)
	testutil.WaitUntil(f.t, "the imported server's approved call", func() bool { return f.wallet.CountCommitted("refund", "waiting") == 1 })
	testutil.RequireNoError(f.t, session.Close())
}

// assertAuditPasses verifies and replays the log, or the export if one is named.
func (f *upgradeFixture) assertAuditPasses(export ...string) {
	f.t.Helper()
	f.MustRun(slices.Concat([]string{"audit", "verify"}, export, f.trustFlags)...)
	replayArgs := []string{"audit", "replay", "--json"}
	if len(export) > 0 {
		replayArgs = slices.Concat(replayArgs, export, f.trustFlags)
	}
	assertReplayPasses(f.t, f.MustRun(replayArgs...))
}

// assertFormat1BinaryRefuses checks that the release tells the user to upgrade, and changes nothing in the data directory.
func (f *upgradeFixture) assertFormat1BinaryRefuses(w *harness.Writ, args ...string) {
	f.t.Helper()
	testutil.RequireNoError(f.t, os.MkdirAll(w.DataDir, 0o700))
	before := hashFiles(f.t, w.DataDir)
	w.Program = findFormat1Binary(f.t)
	if output := w.Run(args...); output.ExitCode != 1 || !strings.Contains(output.Stderr, "upgrade writ") {
		f.t.Errorf("the format 1 release ran %q: %s", args, output)
	}
	if w.Program = ""; !maps.Equal(before, hashFiles(f.t, w.DataDir)) {
		f.t.Errorf("the format 1 release changed the data directory in %q", args)
	}
}

func TestUpgradeOpensFormat1DataDirectory(t *testing.T) {
	t.Parallel()
	f := newUpgradeFixture(t)
	f.assertAuditPasses(f.exportPath)
	if log := f.MustRun(append([]string{"audit", "log", f.exportPath, "--disclose", "--json"}, f.trustFlags...)...); !strings.Contains(log, f.largeValue) || strings.Contains(log, "bobs-secret") {
		t.Error("the export lacks the large payload, or holds the erased one")
	}

	// An offline command does not switch, so the release can still take the directory back.
	offlineBackup := f.backupPath + "-offline"
	if f.MustRun("backup", "--unencrypted", offlineBackup); readBundleFormat(t, offlineBackup) != "writ backup 1" {
		t.Error("a backup before the switch is not in version 1")
	}

	f.Start()
	f.assertOutcomesPreserved()
	f.assertAuthorityPreserved()
	f.assertImportedServerPreserved()
	f.assertAuditPasses()
	f.Stop()

	newBackup, newExport := f.backupPath+"-2", f.exportPath+"-2"
	f.MustRun("backup", "--unencrypted", newBackup)
	f.MustRun("audit", "export", "--disclose", newExport)
	f.MustRun("archive", "--older-than", "0s")
	f.assertAuditPasses(newExport)
	bundles, err := filepath.Glob(filepath.Join(f.DataDir, "archive", "*.zip"))
	testutil.RequireNoError(t, err)
	formatCounts := map[string]int{}
	for _, path := range append(bundles, newBackup) {
		formatCounts[readBundleFormat(t, path)]++
	}
	if expected := map[string]int{"writ archive 1": 1, "writ archive 2": 1, "writ snapshot 2": 1, "writ backup 2": 1}; !maps.Equal(formatCounts, expected) {
		t.Errorf("the files have the formats %v, expected %v", formatCounts, expected)
	}
	f.assertFormat1BinaryRefuses(f.Writ, "serve", "--config", f.ConfigPath, "--listen", "127.0.0.1:0")
	f.assertFormat1BinaryRefuses(f.Writ, "restore", "--replace", f.backupPath)
	f.assertFormat1BinaryRefuses(harness.New(t, ""), "restore", "--without-erasures", newBackup)
	f.assertFormat1BinaryRefuses(harness.New(t, ""), append([]string{"audit", "verify", newExport}, f.trustFlags...)...)
}

func TestUpgradeRestoresFormat1Backup(t *testing.T) {
	t.Parallel()
	f := newUpgradeFixture(t)
	erasuresPath := filepath.Join(f.DataDir, "erasures")
	f.Writ = harness.New(t, fmt.Sprintf(upgradeConfig, f.bank.URL))
	f.MustRun("restore", f.backupPath, "--erasures", erasuresPath)
	f.Start()
	f.MustRun("resume", "--effects")
	f.clerkToken = f.MintAgentToken("ann", "clerk") // a restore voids every token
	f.assertOutcomesPreserved()
	f.assertCall("outcome_unknown restored", f.clerkToken, "refund", `{"id":"paid"}`, "waiting")
	f.assertAuditPasses()
}
