//go:build !windows

package localserver

import "syscall"

// newDetachedAttributes starts a process in a new session, so that signals to its parent's process group do not reach it.
func newDetachedAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
