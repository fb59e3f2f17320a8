package localserver

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// newDetachedAttributes gives a process its own hidden console, which its children inherit.
func newDetachedAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_NO_WINDOW}
}
