//go:build !unix

package postgres

import "os/exec"

func chownToServerUser(string) error { return nil }

func dropRootPrivileges(*exec.Cmd) {}
