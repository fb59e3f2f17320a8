//go:build !linux

package process

import (
	"errors"
	"os/exec"
	"time"
)

// setParentDeathSignal does nothing: only Linux can kill a child when its parent exits.
func setParentDeathSignal(*exec.Cmd) {}

// Pause requires Linux, and panics on other systems.
func (*Child) Pause() { panic(errors.ErrUnsupported) }

// Resume requires Linux, and does nothing on other systems.
func (*Child) Resume() {}

// FailFileWrites requires Linux, and returns errors.ErrUnsupported on other systems.
func (*Child) FailFileWrites() error { return errors.ErrUnsupported }

// ReadCPUTime requires Linux, and returns zero on other systems.
func ReadCPUTime(int) time.Duration { return 0 }

// ReadResidentMemory requires Linux, and returns zero on other systems.
func ReadResidentMemory(int) int64 { return 0 }

// ReadPeakMemory requires Linux, and returns zero on other systems.
func ReadPeakMemory(int) int64 { return 0 }

// ReadProportionalMemory requires Linux, and returns zero on other systems.
func ReadProportionalMemory(int) int64 { return 0 }
