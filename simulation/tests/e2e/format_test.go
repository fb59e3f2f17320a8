package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"writ/bus/datadir"
	"writ/events"
	"writ/services/identity"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

const (
	format1Dir = "testdata/format1"
	// longDuration prevents the samples' payloads, approval and grants from expiring.
	longDuration = "876000h"
	// The upstream's address is part of every format 1 fingerprint, so it contains no machine-specific path or port.
	format1Config = `
audit: {retention: ` + longDuration + `}
approvals: {ttl: ` + longDuration + `}
notify: {desktop: off}
upstreams:
  bank:
    command: [sh, -c, 'exec "$LEDGER" "$JOURNAL"']
    cwd: /
    env: {LEDGER: "${LEDGER}", JOURNAL: "${JOURNAL}"}
    tools: {pay: {once: [args.id]}}
rules: [{tools: [pay], then: allow}]
`
)

var (
	format1Payment       = newIntent("pay", `{"id":"p1","amount":9007199254740993}`, "first")
	format1ErasedPayment = newIntent("pay", `{"id":"bobs-secret"}`, "bobs")
)

// format1Facts has the operation ids, delegated token, public keys and checkpoint that were saved with the samples.
type format1Facts struct {
	PaidOpID       string   `json:"paid"`
	WaitingOpID    string   `json:"waiting"`
	ErasedOpID     string   `json:"erased"`
	DelegatedToken string   `json:"delegated"`
	Keys           []string `json:"keys"`
	Checkpoint     string   `json:"checkpoint"`
}

func newFormat1Server(t *testing.T) (*ledger.Ledger, *harness.Writ) {
	testutil.RequireProgram(t, "sh")
	w, journal := harness.New(t, format1Config), filepath.Join(t.TempDir(), "journal")
	l, err := ledger.Open(journal)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	w.Env = []string{"LEDGER=" + testutil.MustBuildProgram(t, "simulation/cmd/ledger"), "JOURNAL=" + journal}
	return l, w
}

// mintClockIndependentToken returns a token that is valid at any clock time, even before the samples were written.
func mintClockIndependentToken(t *testing.T, dir string, p events.Principal) string {
	keys, err := datadir.OpenKeyring(dir, false)
	testutil.RequireNoError(t, err)
	const lifetime = 150 * 365 * 24 * time.Hour
	p.GrantID, p.IssuedAt = events.NewID(), events.Now().Add(lifetime)
	token, err := identity.NewIssuer(keys).Mint(p, lifetime)
	testutil.RequireNoError(t, err)
	return token
}

// TestStoredFormat opens the format 1 samples. A failure means that users of release 0.1.0 cannot upgrade.
func TestStoredFormat(t *testing.T) {
	t.Parallel()
	stored, err := filepath.Abs(format1Dir)
	testutil.RequireNoError(t, err)
	facts := harness.DecodeJSON[format1Facts](t, readFile(t, filepath.Join(stored, "facts.json")))
	export, backup := filepath.Join(stored, "export"), filepath.Join(stored, "backup")
	runWithTrustedKeys := func(w *harness.Writ, args ...string) harness.CommandResult {
		return w.Run(append(args, "--key", strings.Join(facts.Keys, " "), "--checkpoint", w.WriteFile("kept", facts.Checkpoint))...)
	}
	assertStatePreserved := func(t *testing.T, w *harness.Writ, l *ledger.Ledger) *bankFixture {
		assertExit(t, runWithTrustedKeys(w, "audit", "verify"), 0, "verified")
		w.Start()
		if line := string(readFile(t, filepath.Join(w.DataDir, "format"))); line != "writ data directory 2\n" {
			t.Errorf("after the first start, the format file holds %q", line)
		}
		if strings.Contains(w.MustRun("status", "--json"), "effects_only") { // a restore's pause also withholds effects' results
			w.MustRun("resume", "--effects")
		}
		connectAs := func(subject string) *bankFixture {
			token := mintClockIndependentToken(t, w.DataDir, events.Principal{Subject: subject, Actor: "clerk"})
			return &bankFixture{Writ: w, t: t, ctx: testutil.NewTimeoutContext(t), ledger: l, token: token, agent: w.ConnectBus(token)}
		}
		ann, bob := connectAs("ann"), connectAs("bob")
		if op := ann.assertState("committed")(ann.agent.Find(ann.ctx, format1Payment.Key)); op.ID != facts.PaidOpID || !strings.Contains(string(op.Result), "9007199254740993") {
			t.Errorf("the key gave %+v", op)
		}
		if op := bob.assertState("committed")(bob.agent.Find(bob.ctx, format1ErasedPayment.Key)); op.ID != facts.ErasedOpID || strings.Contains(string(op.Result), "secret") {
			t.Errorf("the key gave %+v", op)
		}
		ann.userToken = mintClockIndependentToken(t, w.DataDir, events.Principal{Subject: "ann", IsUser: true})
		return ann
	}

	t.Run("data directory", func(t *testing.T) {
		t.Parallel()
		l, w := newFormat1Server(t)
		testutil.RequireNoError(t, os.CopyFS(w.DataDir, os.DirFS(filepath.Join(stored, "data"))))
		b := assertStatePreserved(t, w, l)
		if again := b.call("committed", format1Payment); again.ID != facts.PaidOpID {
			t.Errorf("a retry gave %+v", again)
		}
		b.call("not_started already_done", newIntentForID("pay", "p1"))
		b.assertCommitCount("pay", "p1", 0)
		subAgent := w.ConnectBus(facts.DelegatedToken)
		b.assertState("committed")(subAgent.Call(b.ctx, newIntentForID("find", "p1")))
		b.assertState("not_started insufficient_scope")(subAgent.Call(b.ctx, newIntentForID("pay", "p2")))
		b.sendAction("approve", facts.WaitingOpID, "{}")
		b.waitForSettled("committed", facts.WaitingOpID)
		b.assertCommitCount("refund", "p1", 1)
	})
	t.Run("backup", func(t *testing.T) {
		t.Parallel()
		l, w := newFormat1Server(t)
		w.MustRun("restore", backup, "--erasures", filepath.Join(stored, "data", "erasures"))
		b := assertStatePreserved(t, w, l)
		b.assertState("outcome_unknown restored")(b.agent.Status(b.ctx, facts.WaitingOpID))
	})
	t.Run("export", func(t *testing.T) {
		t.Parallel()
		w := harness.New(t, "")
		assertExit(t, runWithTrustedKeys(w, "audit", "replay", export), 0, " 0 different")
		assertExit(t, runWithTrustedKeys(w, "audit", "log", export, "--disclose"), 0, "9007199254740993", "junior", "(erased)")
	})
	t.Run("newer", func(t *testing.T) {
		t.Parallel()
		_, w := newFormat1Server(t)
		testutil.RequireNoError(t, os.CopyFS(w.DataDir, os.DirFS(filepath.Join(stored, "data"))))
		setNewerVersion := func(path, version string) (restore func()) {
			content := readFile(t, path)
			testutil.RequireNoError(t, os.WriteFile(path, []byte(strings.Replace(string(content), version+" 1", version+" 9", 1)), 0o600))
			return func() { testutil.RequireNoError(t, os.WriteFile(path, content, 0o600)) }
		}
		serve := []string{"serve", "--config", w.ConfigPath, "--listen", "127.0.0.1:0"}
		copied := w.WriteFile("export", string(readFile(t, export)))
		for _, c := range []struct {
			path, version string
			command       []string
		}{
			{filepath.Join(w.DataDir, "format"), "writ data directory", serve},
			{filepath.Join(w.DataDir, "format"), "writ data directory", []string{"restore", "--replace", backup}},
			{datadir.KeyringPath(w.DataDir), `"version":`, serve},
			{datadir.ErasuresPath(w.DataDir), "writ erasures", []string{"restore", "--replace", backup}},
			{copied, "writ export", []string{"audit", "verify", copied}},
		} {
			restore := setNewerVersion(c.path, c.version)
			assertExit(t, w.Run(c.command...), 1, "written by a newer writ, in format 9", "upgrade writ")
			restore()
		}
	})
}
