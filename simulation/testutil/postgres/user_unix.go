//go:build unix

package postgres

import (
	"os"
	"os/exec"
	"syscall"
)

// nobodyID is the user and group ID under which the server runs if the caller is root, because PostgreSQL does not run as root.
const nobodyID = 65534

func chownToServerUser(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobodyID, nobodyID)
}

func dropRootPrivileges(cmd *exec.Cmd) {
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
	}
}
