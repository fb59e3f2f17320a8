package main

import (
	"time"

	"github.com/prometheus/procfs"

	"writ/simulation/testutil/process"
)

// readMachineCPUTime returns the CPU time of the whole machine, which includes the callers and all background work. It is zero
// except on Linux.
func readMachineCPUTime() time.Duration {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	stat, _ := proc.Stat()
	t := stat.CPUTotal
	return time.Duration((t.User + t.Nice + t.System + t.IRQ + t.SoftIRQ) * float64(time.Second))
}

// sumResidentMemory returns the total memory of the processes pids in bytes, counting shared pages once.
func sumResidentMemory(pids []int) (size int64) {
	for _, pid := range pids {
		size += process.ReadProportionalMemory(pid)
	}
	return size
}
