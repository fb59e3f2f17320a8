// Package harness runs the built writ binary for a test:
//
//	w := harness.Start(t, "upstreams: {bank: {url: "+bank.URL+"}}")
//
// All processes are stopped when the test ends. If the test failed, the server's log is printed.
package harness

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"writ/simulation/testutil"
	"writ/simulation/testutil/process"
)

// Writ is a data directory and the server that runs on it.
type Writ struct {
	// DataDir is the data directory. ConfigPath is the configuration file, or empty if there is none.
	DataDir, ConfigPath string
	// Args is appended to the arguments that the harness passes to writ serve.
	Args []string
	// Env is added to the environment of the server and of every command.
	Env []string
	// Program, if set, is the writ binary to run instead of the one from testutil.FindWritBinary.
	Program string
	// URL, NATSURL and PID describe the running server. URL stays the same across restarts.
	URL, NATSURL string
	PID          int

	t       testing.TB
	workDir string
	child   *process.Child
}

// Start runs writ serve with config, which is YAML or empty, and waits until it is ready.
func Start(t testing.TB, config string, args ...string) *Writ {
	t.Helper()
	w := New(t, config, args...)
	w.Start()
	return w
}

// New is like Start, but does not start the server.
func New(t testing.TB, config string, args ...string) *Writ {
	t.Helper()
	workDir := t.TempDir()
	w := &Writ{DataDir: filepath.Join(workDir, "data"), Args: args, t: t, workDir: workDir}
	if config != "" {
		w.WriteConfig(config)
	}
	t.Cleanup(func() {
		w.Kill()
		if t.Failed() {
			log := w.ReadLog()
			t.Logf("the log of writ serve ends:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return w
}

// WithTest returns a copy of w that reports failures to t, for use in a subtest. The copy must not be stopped or started.
func (w *Writ) WithTest(t testing.TB) *Writ {
	clone := *w
	clone.t = t
	return &clone
}

// WriteConfig replaces the configuration file.
func (w *Writ) WriteConfig(config string) {
	w.t.Helper()
	w.ConfigPath = w.WriteFile("writ.yaml", config)
}

// WriteFile atomically writes the file name in the parent of the data directory, and returns its path.
func (w *Writ) WriteFile(name, content string) string {
	w.t.Helper()
	path := filepath.Join(w.workDir, name)
	w.requireNoError(os.WriteFile(path+".new", []byte(content), 0o600))
	w.requireNoError(os.Rename(path+".new", path))
	return path
}

// Start starts the server and waits until it is ready.
func (w *Writ) Start() {
	w.t.Helper()
	testutil.WaitUntil(w.t, "writ's port to be free", func() bool {
		logOffset := len(w.ReadLog())
		err := w.startServer()
		// While writ was down, the kernel may have assigned its port to another test's connection.
		if err != nil && !strings.Contains(w.ReadLog()[logOffset:], "address already in use") {
			w.t.Fatal(err)
		}
		return err == nil
	})
}

func (w *Writ) startServer() error {
	w.t.Helper()
	listenAddress := "127.0.0.1:0"
	if w.URL != "" {
		_, listenAddress, _ = strings.Cut(w.URL, "://")
	}
	args := []string{"serve", "--data", w.DataDir, "--listen", listenAddress}
	if w.ConfigPath != "" {
		args = append(args, "--config", w.ConfigPath)
	}
	log, err := os.OpenFile(filepath.Join(w.workDir, "serve.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	w.requireNoError(err)
	defer func() { _ = log.Close() }()
	cmd := w.NewCommand(append(args, w.Args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	w.child, err = process.Start(cmd)
	w.requireNoError(err)
	isReady := false
	testutil.WaitUntil(w.t, "writ serve to be ready", func() bool {
		isReady = w.readServerInfo(w.child.PID())
		return isReady || !w.child.IsRunning()
	})
	if !isReady {
		return errors.Join(fmt.Errorf("writ serve exited before it was ready (process %d)", w.child.PID()), w.child.Wait())
	}
	return nil
}

// readServerInfo sets URL, NATSURL and PID from server.json. It returns false if the file is missing or was not written by process
// pid.
func (w *Writ) readServerInfo(pid int) bool {
	var server struct {
		URL     string `json:"url"`
		NATSURL string `json:"nats"`
		PID     int    `json:"pid"`
	}
	data, err := os.ReadFile(filepath.Join(w.DataDir, "server.json"))
	if err != nil || json.Unmarshal(data, &server) != nil || server.PID != pid {
		return false
	}
	w.URL, w.NATSURL, w.PID = server.URL, server.NATSURL, pid
	return true
}

// Kill kills the server, as kill -9 does, if it is running.
func (w *Writ) Kill() { w.child.Kill() }

// Stop interrupts the server, and fails the test unless it exits with status 0.
func (w *Writ) Stop() {
	w.t.Helper()
	w.Signal(os.Interrupt)
	ctx, cancel := context.WithTimeout(context.Background(), testutil.WaitTimeout)
	defer cancel()
	if err := w.child.WaitOrKill(ctx); err != nil {
		w.t.Fatalf("writ serve did not stop cleanly: %v", err)
	}
}

// Signal sends sig to the server.
func (w *Writ) Signal(sig os.Signal) {
	w.t.Helper()
	if !w.child.IsRunning() {
		w.t.Fatalf("cannot send signal %q: writ serve is not running", sig)
	}
	w.child.Signal(sig)
}

// Restart kills the server if it is running, and starts it again with the same data directory and port.
func (w *Writ) Restart() {
	w.t.Helper()
	w.Kill()
	w.Start()
}

// ReadLog returns the output of all runs of the server.
func (w *Writ) ReadLog() string {
	data, _ := os.ReadFile(filepath.Join(w.workDir, "serve.log")) // The file does not exist before the first start.
	return string(data)
}

func (w *Writ) requireNoError(err error) {
	w.t.Helper()
	testutil.RequireNoError(w.t, err)
}

// NewCommand returns an unstarted writ command for w's data directory. It is killed when the test ends.
func (w *Writ) NewCommand(args ...string) *exec.Cmd {
	w.t.Helper()
	program := w.Program
	if program == "" {
		program = testutil.RequireWritBinary(w.t)
	}
	cmd := exec.CommandContext(w.t.Context(), program, args...)
	cmd.Dir = w.workDir
	cmd.Env = append(testutil.BuildWritEnv(w.DataDir), w.Env...)
	return cmd
}
