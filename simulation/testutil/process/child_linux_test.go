package process

import (
	"context"
	"errors"
	"os/exec"
	"testing"

	"writ/simulation/testutil"
)

func startShell(t *testing.T, script string) *Child {
	t.Helper()
	child, err := Start(exec.Command("sh", "-c", script))
	testutil.RequireNoError(t, err)
	t.Cleanup(child.Kill)
	return child
}

func TestWaitReturnsExitStatus(t *testing.T) {
	child := startShell(t, "exit 3")
	err := child.Wait()
	if exitErr, ok := errors.AsType[*exec.ExitError](err); !ok || exitErr.ExitCode() != 3 || child.IsRunning() {
		t.Errorf("got error %v and IsRunning %t, want exit status 3 and false", err, child.IsRunning())
	}
}

func TestWaitOrKillKillsAfterCancellation(t *testing.T) {
	child := startShell(t, "exec sleep 600")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := child.WaitOrKill(ctx); !errors.Is(err, context.Canceled) || child.IsRunning() {
		t.Errorf("got error %v and IsRunning %t, want context.Canceled and false", err, child.IsRunning())
	}
}

func TestResourceUsageIsPositiveUntilExit(t *testing.T) {
	child := startShell(t, "while :; do :; done")
	readUsage := func() [4]int64 {
		pid := child.PID()
		return [4]int64{int64(ReadCPUTime(pid)), ReadResidentMemory(pid), ReadPeakMemory(pid), ReadProportionalMemory(pid)}
	}
	testutil.WaitUntil(t, "positive CPU time and memory sizes", func() bool {
		usage := readUsage()
		return min(usage[0], usage[1], usage[2], usage[3]) > 0
	})
	child.Kill()
	if got := readUsage(); got != [4]int64{} {
		t.Errorf("got usage %v after Kill, want all zero", got)
	}
}
