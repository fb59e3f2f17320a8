package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

func TestMetricsAndDoctorReportState(t *testing.T) {
	t.Parallel()
	bank := ledger.Start(t)
	config := fmt.Sprintf("upstreams: {private_bank: {url: %q, prefix: private_, tenants: [private_tenant]}}\nrules: [{then: allow}]\n", bank.URL)
	w := harness.Start(t, config)
	assertDoctor := func(code int, wantText string) {
		t.Helper()
		if out := w.Run("doctor"); out.ExitCode != code || !strings.Contains(out.Stdout, wantText) {
			t.Errorf("want exit %d and %q, got %s", code, wantText, out)
		}
	}
	assertDoctor(0, "partition 0: ")

	token := w.MintAgentToken("private_subject", "private_agent", "--tenant", "private_tenant")
	bank.InjectFaults("pay", "lost", fault.DisconnectAfter)
	if w.CallTool(token, "private_pay", `{"id":"1"}`).State != events.Committed || w.CallTool(token, "private_pay", `{"id":"lost"}`).State != events.OutcomeUnknown {
		t.Fatal("want one committed payment and one with an unknown outcome")
	}
	for _, line := range []string{
		`writ_calls_total{answer="answered"} 2`, `writ_outcomes_total{state="committed"} 1`, `writ_open_operations{state="outcome_unknown"} 1`,
		`writ_partition_led{partition="0"} 1`, `writ_lag_entries{partition="0",service="audit"} 0`, `writ_room 1`,
	} {
		testutil.WaitUntil(t, line, func() bool {
			return strings.Contains(string(w.SendHTTP("", "GET", "/metrics", "").Body), "\n"+line+"\n")
		})
	}
	if r := w.SendHTTP("", "GET", "/metrics", ""); strings.Contains(string(r.Body), "private") {
		t.Errorf("/metrics exposes a tenant, subject, tool or upstream name: %v", r)
	}
	if r := w.SendHTTP(token, "POST", "/admin/health", ""); r.Status != 401 {
		t.Errorf("an agent got %v", r)
	}

	assertDoctor(1, "1 unknown outcome")
	w.WriteConfig(strings.Replace(config, "allow", "deny", 1))
	assertDoctor(1, "differs from the active configuration")
	w.WriteConfig(config + "rule: []\n")
	assertDoctor(1, "would fail to restart")
	for _, path := range []string{w.DataDir, filepath.Join(w.DataDir, "keys"), filepath.Join(w.DataDir, "keys", "keyring.json")} {
		if err := os.Chmod(path, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	w.Kill()
	assertDoctor(1, "every user of this machine can read the keyring")
	assertDoctor(1, "writ is not running")
}
