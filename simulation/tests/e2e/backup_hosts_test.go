package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

func TestRestorePreservesImportedServerRegistry(t *testing.T) {
	t.Parallel()
	d := importHostConfig(t, fmt.Sprintf(`"bank": {"url": %q}`, ledger.Start(t).URL), allowAllRules)
	d.openSession("bank", t.TempDir()).callUntilCommitted("pay", `{"id":"a"}`)
	backup, restored := filepath.Join(t.TempDir(), "backup"), harness.New(t, "")
	d.MustRun("backup", backup)
	restored.MustRun("restore", "--without-erasures", "--identity", d.WriteFile("backup.key", d.MustRun("keys", "backup-key")), backup)
	registry := filepath.Join("hosts", "servers.json")
	if got, want := readFileOrEmpty(filepath.Join(restored.DataDir, registry)), readFileOrEmpty(filepath.Join(d.DataDir, registry)); got == "" || got != want {
		t.Fatalf("got the registry %q, want %q", got, want)
	}
}
