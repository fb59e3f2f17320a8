package sandbox

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// newNamespaceAttributes starts the launcher in a new user and mount namespace, with unchanged ids.
// The user namespace also denies the server ptrace access to every process outside it, and thus
// /proc/PID/root, cwd, fd, mem and environ.
func newNamespaceAttributes() (*syscall.SysProcAttr, error) {
	uid, gid := os.Geteuid(), os.Getegid()
	attributes := &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP},
	}
	if uid != 0 {
		return attributes, nil
	}
	// Root keeps its access to other users' files only if their ids are mapped.
	var err error
	if attributes.UidMappings, err = readIdentityMappings("/proc/self/uid_map"); err != nil {
		return nil, err
	}
	setgroups, _ := os.ReadFile("/proc/self/setgroups") // a namespace cannot allow what its parent denies
	attributes.GidMappingsEnableSetgroups = strings.HasPrefix(string(setgroups), "allow")
	attributes.GidMappings, err = readIdentityMappings("/proc/self/gid_map")
	return attributes, err
}

// readIdentityMappings maps each id range in the uid_map or gid_map at path to itself.
func readIdentityMappings(path string) ([]syscall.SysProcIDMap, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var mappings []syscall.SysProcIDMap
	for line := range strings.Lines(string(text)) {
		var firstID, parentID, count int
		if _, err := fmt.Sscan(line, &firstID, &parentID, &count); err != nil {
			return nil, fmt.Errorf("parse %s: %w", path, err)
		}
		mappings = append(mappings, syscall.SysProcIDMap{ContainerID: firstID, HostID: firstID, Size: count})
	}
	return mappings, nil
}

// mountOverPaths replaces each directory with an empty read-only one, and each file with /dev/null.
// Mounts do not propagate out of a namespace that a new user namespace owns.
func mountOverPaths(paths []string) error {
	workingDirectory, errWorkingDirectory := unix.Getwd()
	for _, path := range paths {
		var err error
		if isRegularFile(path) {
			err = unix.Mount(os.DevNull, path, "", unix.MS_BIND, "")
		} else {
			err = unix.Mount("writ", path, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0555")
		}
		if err != nil {
			return fmt.Errorf("mount over %s: %w", path, err)
		}
		// A working directory keeps referring to the directory below the mount until it is resolved again.
		if errWorkingDirectory != nil || isWithin(workingDirectory, path) {
			if err := os.Chdir(path); err != nil {
				return err
			}
		}
	}
	return nil
}
