//go:build unix

package upstream

import (
	"cmp"
	"errors"
	"io/fs"
	"os/exec"
	"syscall"
)

// watchdogScript leads a child's process group and kills the group when its stdin closes. The kernel closes that pipe when writ
// exits, even on SIGKILL. A parent-death signal would reach only the direct child, and under npx the server is two levels below
// it.
const watchdogScript = `trap '' TERM; read _; kill -TERM 0; sleep 1; kill -KILL 0`

// startInGroup starts cmd so that neither it nor its descendants outlive this process. killGroup terminates them earlier.
func startInGroup(cmd *exec.Cmd) (killGroup func(), err error) {
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript)
	watchdog.Env = []string{"PATH=/usr/bin:/bin"}
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	watchdogStdin, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
	cmd.SysProcAttr.Setpgid = true
	if err := watchdog.Start(); errors.Is(err, fs.ErrNotExist) {
		// A container image without a shell. All processes exit with the container.
		return func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }, cmd.Start()
	} else if err != nil {
		return nil, err
	}
	killGroup = func() {
		_ = watchdogStdin.Close()
		go func() { _ = watchdog.Wait() }()
	}
	cmd.SysProcAttr.Pgid = watchdog.Process.Pid
	if err := cmd.Start(); err != nil {
		killGroup()
		return nil, err
	}
	return killGroup, nil
}
