package slow

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

func TestAlertRulesPassPromtool(t *testing.T) {
	t.Parallel()
	rules, err := os.ReadFile(testutil.ResolvePath("docs", "examples", "deploy", "alerts.yaml"))
	testutil.RequireNoError(t, err)
	exported, err := os.ReadFile(testutil.ResolvePath("cmd", "writ", "node", "metrics.go"))
	testutil.RequireNoError(t, err)
	for _, name := range regexp.MustCompile(`\bwrit_\w+`).FindAllString(string(rules), -1) {
		if !regexp.MustCompile(`"` + name + `"`).Match(exported) {
			t.Errorf("a rule reads %s, which no node exports", name)
		}
	}
	if out := harness.RunCommand(t, exec.Command(testutil.RequireProgram(t, "promtool"), "test", "rules", "testdata/alerts.yaml")); out.ExitCode != 0 {
		t.Error(out)
	}
}
