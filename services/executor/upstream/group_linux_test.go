package upstream

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"writ/simulation/testutil"
)

func TestDescendantsExitWhenParentIsKilled(t *testing.T) {
	writ := exec.Command(os.Args[0])
	writ.Env = []string{"PEER=parent"}
	out, err := writ.StdoutPipe()
	if err != nil || writ.Start() != nil {
		t.Fatal("cannot start the test binary", err)
	}
	var grandchildPID int
	_, err = fmt.Fscan(out, &grandchildPID)
	isRunning := func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", grandchildPID))
		return err == nil && !bytes.Contains(stat, []byte(") Z "))
	}
	if err != nil || !isRunning() {
		t.Errorf("grandchild process is not running, want it running: %v", err)
	}
	_, _ = writ.Process.Kill(), writ.Wait()
	testutil.WaitUntil(t, "the grandchild to exit", func() bool { return !isRunning() })
}
