package sandbox

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// launcherName is the argv[0] that makes this binary act as the launcher. argv[1] is a
	// launchRequest, and the rest is the server's argv.
	launcherName = "writ-sandbox"
	// exitLaunchFailed is the exit code that shells use for a program that cannot be executed.
	exitLaunchFailed = 126
)

type launchRequest struct {
	Mode            Mode
	ProtectedInodes []inode
	// Program is the server's executable. If it is empty, the launcher only tests that Mode works.
	Program []byte
}

// inode identifies a protected path to the launcher. Path is a byte slice because paths need not be valid UTF-8.
type inode struct {
	Path           []byte
	Device, Number uint64
}

// The launcher runs in init, so that every binary which can call Wrap, tests included, is also the launcher.
func init() {
	if len(os.Args) < 2 || os.Args[0] != launcherName {
		return
	}
	runtime.LockOSThread() // capabilities belong to the thread that calls execve
	if err := runLauncher(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, launcherName+":", err)
		os.Exit(exitLaunchFailed)
	}
	os.Exit(0)
}

func runLauncher(encodedRequest string, argv []string) error {
	var request launchRequest
	if err := json.Unmarshal([]byte(encodedRequest), &request); err != nil {
		return err
	}
	var paths []string
	for _, expected := range request.ProtectedInodes {
		path := string(expected.Path)
		var actual unix.Stat_t
		if err := unix.Lstat(path, &actual); err != nil {
			return fmt.Errorf("check whether %s was moved or replaced after writ started: %w; restart writ", path, err)
		}
		if actual.Dev != expected.Device || actual.Ino != expected.Number {
			return fmt.Errorf("%s was moved or replaced after writ started: restart writ (got device %d and inode %d, expected device %d and inode %d)",
				path, actual.Dev, actual.Ino, expected.Device, expected.Number)
		}
		paths = append(paths, path)
	}
	restrict := mountOverPaths
	if request.Mode == Landlock {
		restrict = restrictWithLandlock
	}
	if err := errors.Join(restrict(paths), dropCapabilities()); err != nil || len(request.Program) == 0 {
		return err
	}
	return fmt.Errorf("execute %s: %w", request.Program, syscall.Exec(string(request.Program), argv, os.Environ()))
}

// dropCapabilities removes, for this thread and the programs that it executes, the capabilities with
// which root could unmount, open a file by handle, or read another process's memory and environment.
func dropCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("read the process's capabilities with capget: %w", err)
	}
	canEditBoundingSet := sets[0].Effective&(1<<unix.CAP_SETPCAP) != 0 // false only under Landlock, where no_new_privs has the same effect
	for _, capability := range []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_PTRACE, unix.CAP_DAC_READ_SEARCH, unix.CAP_PERFMON} {
		if canEditBoundingSet {
			if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) { // EINVAL: the kernel is older than the capability
				return fmt.Errorf("drop capability %d: %w", capability, err)
			}
		}
		sets[capability/32].Effective &^= 1 << (capability % 32)
		sets[capability/32].Permitted &^= 1 << (capability % 32)
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // this also clears the ambient set
	return os.NewSyscallError("capset", unix.Capset(&header, &sets[0]))
}

func wrapCommand(cmd *exec.Cmd, mode Mode, protectedPaths []protectedPath) error {
	request := launchRequest{Mode: mode, Program: []byte(cmd.Path)}
	for _, protected := range protectedPaths {
		stat := protected.info.Sys().(*syscall.Stat_t)
		request.ProtectedInodes = append(request.ProtectedInodes, inode{[]byte(protected.path), stat.Dev, stat.Ino})
	}
	encodedRequest, err := json.Marshal(request)
	if err != nil {
		return err
	}
	// /proc/self/exe stays valid after an upgrade has replaced the binary on disk.
	cmd.Path, cmd.Args = "/proc/self/exe", append([]string{launcherName, string(encodedRequest)}, cmd.Args...)
	if mode == Namespace {
		cmd.SysProcAttr, err = newNamespaceAttributes()
	}
	return err
}

// DetectMode returns the best mode that this kernel allows. If that is not Namespace, the error gives the reason.
func DetectMode() (Mode, error) { return detectModeOnce() }

var detectModeOnce = sync.OnceValues(func() (Mode, error) {
	errNamespace := probeMode(Namespace)
	if errNamespace == nil {
		return Namespace, nil
	}
	if errLandlock := probeMode(Landlock); errLandlock != nil {
		return Off, errors.Join(errNamespace, errLandlock)
	}
	return Landlock, errNamespace
})

// probeMode runs the launcher without a server. No cheaper test is reliable: AppArmor, for example, lets a process create a user
// namespace and then denies the mount.
func probeMode(mode Mode) error {
	info, err := os.Stat("/dev") // substitute for the data directory
	cmd := &exec.Cmd{Dir: "/", Env: []string{}}
	if err == nil {
		err = wrapCommand(cmd, mode, []protectedPath{{"/dev", info}})
	}
	var output []byte
	if err == nil {
		output, err = cmd.CombinedOutput()
	}
	if err != nil {
		return fmt.Errorf("%s: %w %s", mode, err, bytes.TrimSpace(output))
	}
	return nil
}
