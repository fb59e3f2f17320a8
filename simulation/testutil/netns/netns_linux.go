package netns

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"writ/simulation/testutil"
)

// isolatedVariable is set in the test process that runs inside the namespace.
const isolatedVariable = "TEST_NETWORK_ISOLATED"

// RunTests runs the tests of m in the namespace. Call it from TestMain.
func RunTests(m *testing.M) error {
	if os.Getenv(isolatedVariable) == "" {
		return runInNamespace()
	}
	if err := enableLoopback(); err != nil {
		return err
	}
	m.Run()
	return nil
}

// runInNamespace runs this test binary again in a new network namespace, without the caller's environment.
func runInNamespace() error {
	writProgram, writErr := testutil.FindWritBinary()
	nodeProgram, nodeErr := exec.LookPath("node")
	if err := errors.Join(writErr, nodeErr); err != nil {
		return err
	}
	cmd := exec.Command(testutil.Must(os.Executable()), os.Args[1:]...)
	cmd.Env = []string{isolatedVariable + "=1", "WRIT_BIN=" + writProgram, "PATH=" + filepath.Dir(nodeProgram) + ":/usr/bin:/bin"}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig is sent when the parent thread exits.
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("run the tests in a network namespace: %w", err)
	}
	return nil
}

// enableLoopback brings up the loopback interface. It fails if any other interface is up.
func enableLoopback() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, networkInterface := range interfaces {
		if networkInterface.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			return fmt.Errorf("network interface %s is up, expected only loopback", networkInterface.Name)
		}
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	request := testutil.Must(unix.NewIfreq("lo"))
	request.SetUint16(unix.IFF_UP)
	return errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request), unix.Close(socket))
}
