package process

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func setParentDeathSignal(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

// Pause suspends the child with SIGSTOP. Its connections stay open.
func (c *Child) Pause() { c.Signal(syscall.SIGSTOP) }

// Resume continues a child that Pause suspended.
func (c *Child) Resume() { c.Signal(syscall.SIGCONT) }

// FailFileWrites simulates a full disk: every later file write by the child fails, with EFBIG instead of ENOSPC.
func (c *Child) FailFileWrites() error {
	return unix.Prlimit(c.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil)
}

// ReadCPUTime returns the user and system CPU time of process pid, or zero if there is no such process.
func ReadCPUTime(pid int) time.Duration {
	const cpuClockSched = 2
	var cpuTime unix.Timespec
	// The clock ID is the one that clock_getcpuclockid(3) returns. /proc/PID/stat has a resolution of only 10 ms.
	if unix.ClockGettime(int32(^pid<<3|cpuClockSched), &cpuTime) != nil {
		return 0
	}
	return time.Duration(cpuTime.Nano())
}

// ReadResidentMemory returns the resident set size of process pid in bytes, or zero if there is no such process.
func ReadResidentMemory(pid int) int64 { return readMemoryField(pid, "status", "VmRSS") }

// ReadPeakMemory is like ReadResidentMemory, but returns the maximum since the process started.
func ReadPeakMemory(pid int) int64 { return readMemoryField(pid, "status", "VmHWM") }

// ReadProportionalMemory is like ReadResidentMemory, but divides each shared page among the processes that map it.
func ReadProportionalMemory(pid int) int64 { return readMemoryField(pid, "smaps_rollup", "Pss") }

// readMemoryField returns the value of field in /proc/pid/file, converted from KiB to bytes.
func readMemoryField(pid int, file, field string) int64 {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	_, value, _ := strings.Cut(string(content), "\n"+field+":")
	var kibibytes int64
	_, _ = fmt.Sscan(value, &kibibytes) // value is empty if the process has exited.
	return kibibytes << 10
}
