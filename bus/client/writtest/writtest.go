// Package writtest runs a temporary writ server for a test:
//
//	server := writtest.Start(t, `upstreams: {app: {worker: {workload: billing}}}`)
//
// It runs the binary that the environment variable WRIT_BIN names or, if that is not set, writ from PATH.
package writtest

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"writ/bus/client"
)

const (
	// startTimeout limits the wait until the server is ready, and readinessInterval is how often that is checked.
	startTimeout      = time.Minute
	readinessInterval = 10 * time.Millisecond
	// stopTimeout is how long the server has to stop after an interrupt, before it is killed.
	stopTimeout = 5 * time.Second
)

// Server is a running writ server. Its methods fail the test on an error.
type Server struct {
	// URL is the server's HTTP address, and DataDir its data directory.
	URL, DataDir string

	t           testing.TB
	programPath string
}

// Start starts a server on a free loopback port with config, which is YAML, and waits until it is ready. The server and its data are
// removed when the test ends. If the test failed, the server's log is printed.
func Start(t testing.TB, config string) *Server {
	t.Helper()
	programPath, err := exec.LookPath(cmp.Or(os.Getenv("WRIT_BIN"), "writ"))
	if err != nil {
		t.Fatalf("writtest: set WRIT_BIN to the writ binary, or add it to PATH: %v", err)
	}
	directory := t.TempDir()
	s := &Server{DataDir: filepath.Join(directory, "data"), t: t, programPath: programPath}
	configPath := filepath.Join(directory, "writ.yaml")
	s.requireNoError(os.WriteFile(configPath, []byte(config), 0o600))

	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(stop)
	var log strings.Builder
	cmd := s.newCommand(ctx, "serve", "--config", configPath, "--listen", "127.0.0.1:0")
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &log, &log, stopTimeout
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	s.requireNoError(cmd.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // The log has the cause of a failure.
	}()
	t.Cleanup(func() {
		stop()
		if <-exited; t.Failed() {
			t.Logf("the log of writ serve:\n%s", log.String())
		}
	})
	for timeout := time.After(startTimeout); !s.readURL(); {
		select {
		case <-time.After(readinessInterval):
		case <-exited:
			t.Fatal("writtest: writ serve exited before it was ready")
		case <-timeout:
			t.Fatalf("writtest: writ serve was not ready within %s", startTimeout)
		}
	}
	return s
}

// readURL sets s.URL from the file that the server writes once it is ready, and reports whether it exists.
func (s *Server) readURL() bool {
	var info struct {
		URL string `json:"url"`
	}
	data, err := os.ReadFile(filepath.Join(s.DataDir, "server.json"))
	if err != nil || json.Unmarshal(data, &info) != nil {
		return false
	}
	s.URL = info.URL
	return true
}

// newCommand returns a writ command for s.DataDir. It omits the variables that would direct the command to another server.
func (s *Server) newCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.programPath, append([]string{"--data", s.DataDir}, args...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "WRIT_") })
	return cmd
}

// Run runs a writ command as the operator, such as Run("approve", id), and returns its trimmed standard output.
func (s *Server) Run(args ...string) string {
	s.t.Helper()
	var stderr strings.Builder
	cmd := s.newCommand(s.t.Context(), args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("writ %s: %v\n%s%s", strings.Join(args, " "), err, output, stderr.String())
	}
	return strings.TrimSpace(string(output))
}

// Connect returns a client for token. It is closed when the test ends.
func (s *Server) Connect(token string) *client.Client {
	s.t.Helper()
	c, err := client.Connect(s.t.Context(), s.URL, token)
	s.requireNoError(err)
	s.t.Cleanup(c.Close)
	return c
}

// ConnectAgent returns a client for a new token with which actor acts for subject. flags, such as --scope, are passed to writ token.
func (s *Server) ConnectAgent(subject, actor string, flags ...string) *client.Client {
	s.t.Helper()
	return s.Connect(s.Run(append([]string{"token", "--subject", subject, "--actor", actor}, flags...)...))
}

// StartWorker serves tools as upstream, with a new token of workload, until the test ends.
func (s *Server) StartWorker(upstream, workload string, tools ...client.Tool) *client.Worker {
	s.t.Helper()
	c := s.Connect(s.Run("token", "--workload", workload, "--actor", workload))
	worker, err := c.StartWorker(s.t.Context(), client.WorkerOptions{Upstream: upstream}, tools...)
	s.requireNoError(err)
	return worker
}

func (s *Server) requireNoError(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("writtest: %v", err)
	}
}
