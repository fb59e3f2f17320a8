//go:build !linux

package sandbox

import (
	"errors"
	"os/exec"
	"runtime"
)

var errUnsupported = errors.New("writ has no sandbox on " + runtime.GOOS)

// DetectMode returns Off, and the reason.
func DetectMode() (Mode, error) { return Off, errUnsupported }

func wrapCommand(*exec.Cmd, Mode, []protectedPath) error { return errUnsupported }
