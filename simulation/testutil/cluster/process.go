package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"time"

	"writ/simulation/testutil"
	"writ/simulation/testutil/process"
)

// Process is a writ node or a NATS server that can be stopped, paused and restarted.
type Process struct {
	// Child is the most recent run. It is nil before the first call of Start.
	*process.Child
	Name string
	// Dir is the data directory, and Address is the HTTP address.
	Dir, Address string
	// Program is run with Args, and with Env added to its environment. All three may change between runs.
	Program   string
	Args, Env []string

	readinessPath, logPath string
}

// Start starts the process without waiting until it is ready.
func (p *Process) Start() error {
	logFile, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	cmd := exec.Command(p.Program, p.Args...)
	// Hiding the *os.File makes exec use a pipe, so that the process can still log after FailFileWrites.
	logWriter := struct{ io.Writer }{logFile}
	cmd.Stdout, cmd.Stderr, cmd.Env = logWriter, logWriter, append(os.Environ(), p.Env...)
	child, err := process.Start(cmd)
	if err != nil {
		return errors.Join(err, logFile.Close())
	}
	_, _ = fmt.Fprintf(logFile, "--- started with PID %d at %s\n", child.PID(), time.Now().Format(time.TimeOnly))
	p.Child = child
	go func() { _, _ = child.Wait(), logFile.Close() }()
	return nil
}

// ReadLog returns the output of all runs of the process.
func (p *Process) ReadLog() string {
	output, _ := os.ReadFile(p.logPath) // The file does not exist before the first start.
	return string(output)
}

// SendGet sends a GET request for path to the process. If the request fails, status is 0 and body is the error text.
func (p *Process) SendGet(path string) (status int, body string) {
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get("http://" + p.Address + path)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(content)
}

// WaitUntilReady waits until the readiness endpoint returns 200. It returns an error if the process exits or ctx is done first.
func (p *Process) WaitUntilReady(ctx context.Context) error {
	var status int
	var body string
	testutil.PollUntil(ctx, func() bool {
		status, body = p.SendGet(p.readinessPath)
		return status == http.StatusOK || !p.IsRunning()
	})
	switch {
	case status == http.StatusOK:
		return nil
	case !p.IsRunning():
		log := p.ReadLog()
		return fmt.Errorf("%s exited; end of its log: %s", p.Name, log[max(0, len(log)-1500):])
	default:
		return fmt.Errorf("%s is not ready: GET %s returned status %d, expected 200: %s", p.Name, p.readinessPath, status, body)
	}
}

// Stop sends SIGTERM, and returns an error unless the process exits with status 0 before ctx is done.
func (p *Process) Stop(ctx context.Context) error {
	p.Signal(syscall.SIGTERM)
	if err := p.WaitOrKill(ctx); err != nil {
		return fmt.Errorf("%s did not exit with status 0 after SIGTERM: %w", p.Name, err)
	}
	return nil
}
