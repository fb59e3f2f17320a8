package e2e

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

func formatAuditConfig(l *ledger.Ledger, limit string) string {
	return `
approvals: {hold: 1ms}
audit: {checkpoints: {every: 20ms, file: kept.txt}}
upstreams: {bank: {url: ` + l.URL + `, tenants: [default, acme], tools: {pay: {object: {type: payment, id: args.id}}}}}
rules:
  - {name: small, tools: [pay], when: args.amount <= ` + limit + `, then: allow}
  - {name: large, tools: [pay], when: args.amount > ` + limit + `, then: approve}
`
}

// auditFixture is a server with three committed payments: a small one and an approved large one by dana, and a small one by zed in
// tenant acme.
type auditFixture struct {
	*harness.Writ
	t                              *testing.T
	bank                           *ledger.Ledger
	danaToken                      string
	smallOpID, largeOpID, acmeOpID string
}

const auditSecret = "a-secret-of-danas"

func startAuditFixture(t *testing.T) *auditFixture {
	t.Parallel()
	a := &auditFixture{t: t, bank: ledger.Start(t)}
	a.Writ = harness.Start(t, formatAuditConfig(a.bank, "50"))
	a.danaToken = a.MintAgentToken("dana", "helper")
	a.smallOpID = a.paySmallAmount().ID
	a.acmeOpID = a.CallTool(a.MintAgentToken("zed", "helper", "--tenant", "acme"), "pay", `{"id":"zeds-own","amount":5}`).ID
	a.largeOpID = a.CallTool(a.danaToken, "pay", `{"id":"big","amount":9007199254740993}`, `"writ/key":"=1+1"`).ID
	assertExit(t, a.RunAs(a.MintUserToken("dana"), "approve", a.largeOpID), 0)
	testutil.WaitUntil(t, "the approved payment", func() bool { return len(a.queryRecords("--op", a.largeOpID, "--state", "committed")) == 1 })
	return a
}

func (a *auditFixture) paySmallAmount() harness.MCPResponse {
	return a.CallTool(a.danaToken, "pay", `{"id":"`+auditSecret+`","amount":40}`, `"writ/key":"k1"`)
}

func (a *auditFixture) queryRecords(args ...string) []auditapi.Record {
	return harness.DecodeJSONSequence[auditapi.Record](a.t, a.MustRun(append([]string{"audit", "log", "--json"}, args...)...))
}

// runWithoutDataDir runs a command with an empty data directory, as an external auditor would.
func (a *auditFixture) runWithoutDataDir(args ...string) harness.CommandResult {
	return a.Run(append(args, "--data", a.t.TempDir())...)
}

func TestAuditCommandsReportHistory(t *testing.T) {
	a := startAuditFixture(t)
	for _, stop := range []func(){func() {}, a.Stop} {
		stop()
		assertExit(t, a.Run("audit", "log"), 0, "helper (for dana) called pay; awaiting approval, required by rule large", "dana approved", "committed")
		assertExit(t, a.Run("audit", "explain", a.largeOpID), 0, "configuration loaded by operator:", "args.amount > 50", "approved by dana", "9007199254740993")
		assertExit(t, a.Run("audit", "explain", "nothing"), 1, "not_found")
		assertExit(t, a.Run("audit", "verify"), 0, "verified")
		assertExit(t, a.Run("audit", "replay"), 0, " 0 different")
		assertExit(t, a.Run("audit", "what-if", "--config", a.WriteFile("new.yaml", formatAuditConfig(a.bank, "10"))), 0, a.smallOpID, "now: awaiting approval", " 1 different")
		if got := a.queryRecords("--object", "payment:big", "--state", "started", "--since", "1h"); len(got) != 1 || got[0].ID != a.largeOpID {
			t.Errorf("%+v", got)
		}
	}
	if got := a.queryRecords("--last", "1", "--subject", "zed"); len(got) != 1 || got[0].ID != a.acmeOpID || got[0].State != events.Committed {
		t.Errorf("%+v", got)
	}
	if all := a.MustRun("audit", "log", "--json"); strings.Contains(all, auditSecret) || strings.Contains(all, a.danaToken) {
		t.Error("a payload or a token is in the records")
	}
	rows, err := csv.NewReader(strings.NewReader(a.MustRun("audit", "log", "--csv", "--op", a.largeOpID))).ReadAll()
	if err != nil || !slices.Contains(rows[1], "'=1+1") {
		t.Errorf("%q: %v", rows, err)
	}
	assertExit(t, a.Run("audit", "log", "--since", "soon"), 2)
	assertExit(t, a.Run("audit", "log", "--follow"), 1, "requires a running server")
	assertExit(t, a.RunAs(a.danaToken, "audit", "log"), 1, "writ serve")
}

func TestAuditStatsCountByTenant(t *testing.T) {
	a := startAuditFixture(t)
	for tenant, want := range map[string]int64{"default": 2, "acme": 1} {
		var committed int64
		for _, point := range harness.DecodeJSON[auditapi.Stats](t, a.MustRun("audit", "stats", "--tenant", tenant, "--json")).Points {
			committed += point.CommittedCount
		}
		if committed != want {
			t.Errorf("%d calls of %s committed, want %d", committed, tenant, want)
		}
	}
	assertExit(t, a.Run("audit", "stats", "--since", "2d", "--step", "1h"), 0, "COMMITTED")
}

func TestAuditLogFollowStreamsRecords(t *testing.T) {
	a := startAuditFixture(t)
	follow := a.NewCommand("audit", "log", "--follow", "--json", "--state", "committed", "--last", "1")
	out, err := follow.StdoutPipe()
	if err != nil || follow.Start() != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(out)
	for _, next := range []func() string{func() string { return a.largeOpID }, func() string { return a.CallTool(a.danaToken, "pay", `{"id":"later","amount":1}`).ID }} {
		if want := next(); !lines.Scan() || harness.DecodeJSON[auditapi.Record](t, lines.Text()).ID != want {
			t.Fatalf("want %s, got %q", want, lines.Text())
		}
	}
}

func TestAuditCommandsReadExport(t *testing.T) {
	a := startAuditFixture(t)
	key, export := a.MustRun("audit", "key"), filepath.Join(t.TempDir(), "log.writ")
	delivered := filepath.Join(filepath.Dir(a.ConfigPath), "kept.txt")
	testutil.WaitUntil(t, "a delivered checkpoint", func() bool { info, err := os.Stat(delivered); return err == nil && info.Size() > 0 })
	checkpointFile := a.WriteFile("copy.txt", string(readFile(t, delivered))+a.MustRun("audit", "checkpoint")+"\n")
	a.MustRun("audit", "export", export, "--disclose")

	assertExit(t, a.runWithoutDataDir("audit", "verify", export, "--key", key, "--checkpoint", checkpointFile), 0, "verified", "saved checkpoints")
	assertExit(t, a.runWithoutDataDir("audit", "verify", export), 1, "no trusted key")
	assertExit(t, a.runWithoutDataDir("audit", "explain", a.largeOpID, export, "--key", a.WriteFile("key.txt", key)), 0, "dana approved", "9007199254740993")
	assertExit(t, a.runWithoutDataDir("audit", "log", export, "--key", key, "--disclose", "--op", a.smallOpID), 0, auditSecret)
	assertExit(t, a.runWithoutDataDir("audit", "replay", export, "--key", key), 0, " 0 different\n")
	assertExit(t, a.runWithoutDataDir("audit", "what-if", export, "--key", key, "--config", a.WriteFile("new.yaml", formatAuditConfig(a.bank, "10"))), 0, a.smallOpID, " 1 different")

	record := a.queryRecords("--op", a.largeOpID)[0]
	proofs := a.WriteFile("proofs", a.MustRun("audit", "prove", record.RecordID.String())+"\n"+a.MustRun("audit", "prove", "--checkpoint", checkpointFile))
	assertExit(t, a.runWithoutDataDir("audit", "prove", "--check", proofs, "--key", key), 0, "proved: record "+record.RecordID.String())

	changed := bytes.Replace(readFile(t, export), []byte("=1+1"), []byte("=1+2"), 1)
	entry, _, _ := strings.Cut(record.RecordID.Ref.String(), ".")
	assertExit(t, a.runWithoutDataDir("audit", "verify", a.WriteFile("changed", string(changed)), "--key", key), 1, "entry "+entry+" of partition 0")
	assertExit(t, a.runWithoutDataDir("audit", "log", a.WriteFile("changed", string(changed)), "--key", key), 1, "entry "+entry+" of partition 0")
	a.CallTool(a.danaToken, "pay", `{"id":"later","amount":1}`)
	assertExit(t, a.Run("audit", "verify", export, "--checkpoint", a.WriteFile("newer", a.MustRun("audit", "checkpoint"))), 1, "the log was truncated")
}

func TestAuditorIsRestrictedToOwnTenant(t *testing.T) {
	a := startAuditFixture(t)
	auditor, export := a.MintUserToken("ada", "--tenant", "acme", "--role", "auditor"), filepath.Join(t.TempDir(), "acme.writ")
	if out := a.RunAs(auditor, "audit", "log", "--json"); !strings.Contains(out.Stdout, a.acmeOpID) || strings.Contains(out.Stdout, "dana") {
		t.Error(out)
	}
	assertExit(t, a.RunAs(auditor, "audit", "export", export), 0, "tenant acme")
	if file := readFile(t, export); !bytes.Contains(file, []byte(a.acmeOpID)) || bytes.Contains(file, []byte("dana")) {
		t.Error("the export lacks acme's operation, or contains another tenant's subject")
	}
	assertExit(t, a.Run("audit", "verify", export), 0, "verified")
	assertExit(t, a.RunAs(auditor, "audit", "explain", a.acmeOpID), 0, "committed")
	assertExit(t, a.RunAs(auditor, "audit", "explain", a.smallOpID), 1, "not_found")
	awaiting := a.CallTool(a.MintAgentToken("zed", "helper", "--tenant", "acme"), "pay", `{"id":"held","amount":500}`).ID
	for _, args := range [][]string{
		{"approve", awaiting}, {"erase", "--subject", "zed", "--tenant", "acme"}, {"audit", "export", export, "--disclose"}, {"audit", "log", "--tenant", "default"},
	} {
		assertExit(t, a.RunAs(auditor, args...), 1)
	}
	if response := a.CallTool(auditor, "pay", `{"id":"adas","amount":1}`); response.State == events.Committed || a.bank.CountReceived("pay", "adas") > 0 {
		t.Errorf("the auditor paid: %+v", response)
	}
	for token, status := range map[string]int{"": http.StatusUnauthorized, a.danaToken: http.StatusForbidden, auditor: http.StatusOK} {
		if r := a.SendHTTP(token, http.MethodGet, "/v1/audit/stats?step=60", ""); r.Status != status {
			t.Error(r)
		}
	}
	example := exec.CommandContext(t.Context(), testutil.MustBuildProgram(t, "simulation/examples/auditor"), a.NATSURL)
	example.Env = append(os.Environ(), "WRIT_TOKEN="+auditor)
	assertExit(t, harness.RunCommand(t, example), 0, `"pay" ran for "zed", under rule "small"`, " 0 findings")
}

// walkFiles calls visit with the path and content of each regular file below dir.
func walkFiles(t *testing.T, dir string, visit func(path string, content []byte)) {
	if err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		visit(path, content)
		return err
	}); err != nil {
		t.Fatal(err)
	}
}

func TestErasureDestroysPayloadsAndKeepsRecords(t *testing.T) {
	a := startAuditFixture(t)
	waiting := a.CallTool(a.danaToken, "pay", `{"id":"waiting","amount":500}`).ID
	// An approver's note and a standing approval's objects are sealed under the subject's key, so they are erased too.
	a.MustRun("deny", a.CallTool(a.danaToken, "pay", `{"id":"denied","amount":500}`).ID, "--note", "too much for "+auditSecret)
	a.MustRun("approve", "--for", "1h", "--subject", "dana", "--tools", "put", "--objects", "record:"+auditSecret)
	assertExit(t, a.Run("audit", "log", "--disclose"), 0, auditSecret, "too much for")
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(a.DataDir, "serve.log.1"), []byte("last output: "+auditSecret), 0o600))
	assertExit(t, a.Run("erase", "--subject", "dnaa"), 1, "nothing was erased")
	assertExit(t, a.Run("erase", "--subject", "dana"), 0, "erased")
	before := a.queryRecords("--subject", "dana")

	a.Kill()
	walkFiles(t, a.DataDir, func(path string, content []byte) {
		if bytes.Contains(content, []byte(auditSecret)) {
			t.Errorf("%s contains the erased payload", path)
		}
	})
	if err := os.RemoveAll(filepath.Join(a.DataDir, "state")); err != nil {
		t.Fatal(err)
	}
	a.Start()
	if after := a.queryRecords("--subject", "dana"); !slices.EqualFunc(before, after, func(x, y auditapi.Record) bool { return x.RecordID == y.RecordID && x.Summary == y.Summary }) {
		t.Errorf("before the rebuild %+v\nafter %+v", before, after)
	}
	export := filepath.Join(t.TempDir(), "log.writ")
	assertExit(t, a.Run("audit", "export", export, "--disclose"), 0, "erasures on record: 1")
	for _, from := range [][]string{nil, {export}} {
		if shown := a.MustRun(append([]string{"audit", "log", "--disclose"}, from...)...); strings.Contains(shown, auditSecret) || !strings.Contains(shown, "(erased)") || !strings.Contains(shown, "zeds-own") {
			t.Error(shown)
		}
		assertExit(t, a.Run(append([]string{"audit", "verify"}, from...)...), 0)
		assertExit(t, a.Run(append([]string{"audit", "replay"}, from...)...), 0, " 0 different", "were erased")
	}
	if retry := a.paySmallAmount(); retry.ID != a.smallOpID || retry.State != events.Committed || strings.Contains(retry.Text, auditSecret) || a.bank.CountReceived("pay", auditSecret) != 1 {
		t.Errorf("the retry got %+v, and the tool %d calls", retry, a.bank.CountReceived("pay", auditSecret))
	}
	a.Run("approve", waiting)
	testutil.WaitUntil(t, "the end of the waiting call", func() bool { return len(a.queryRecords("--op", waiting, "--reason", "erased")) == 1 })
	if a.bank.CountReceived("pay", "waiting") > 0 {
		t.Error("a call ran without its arguments")
	}
}

func TestAuditRejectsCorruptLog(t *testing.T) {
	a := startAuditFixture(t)
	entry, _, _ := strings.Cut(a.queryRecords("--op", a.largeOpID)[0].RecordID.Ref.String(), ".")
	a.Stop()
	walkFiles(t, filepath.Join(a.DataDir, "log"), func(path string, content []byte) {
		if err := os.WriteFile(path, bytes.Replace(content, []byte("=1+1"), []byte("=1+2"), 1), 0o600); err != nil {
			t.Fatal(err)
		}
	})
	assertExit(t, a.Run("audit", "verify"), 1, "corrupt at entry "+entry)
	assertExit(t, a.Run("audit", "export", filepath.Join(t.TempDir(), "log.writ")), 1, "corrupt")
}
