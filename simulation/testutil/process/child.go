// Package process starts, signals, stops and measures the child processes of tests and benchmarks.
package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

// Child is a started process. A nil *Child represents a process that was never started:
// it is not running, and Signal and Kill do nothing.
type Child struct {
	cmd     *exec.Cmd
	exited  chan struct{}
	waitErr error // valid once exited is closed
}

// Start starts cmd and waits for it in the background, so the caller must not call cmd.Wait.
// A pipe from cmd.StdoutPipe is therefore closed as soon as the child exits.
// On Linux the kernel kills the child if the current process exits first, for example after a test timeout.
func Start(cmd *exec.Cmd) (*Child, error) {
	setParentDeathSignal(cmd)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &Child{cmd: cmd, exited: make(chan struct{})}
	go func() {
		c.waitErr = cmd.Wait()
		close(c.exited)
	}()
	return c, nil
}

// PID returns the child's process ID.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// IsRunning reports whether the child has been started and has not exited.
func (c *Child) IsRunning() bool {
	if c == nil {
		return false
	}
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// Wait waits until the child exits, and returns the result of exec.Cmd.Wait. It may be called more than once.
func (c *Child) Wait() error {
	<-c.exited
	return c.waitErr
}

// Signal sends sig to the child if it is running.
func (c *Child) Signal(sig os.Signal) {
	if c.IsRunning() {
		_ = c.cmd.Process.Signal(sig) // The child may have exited since the check.
	}
}

// Kill kills the child, as kill -9 does, and waits until it has exited.
func (c *Child) Kill() {
	if c.IsRunning() {
		c.Signal(os.Kill)
		<-c.exited
	}
}

// WaitOrKill is like Wait, but kills the child if ctx is done before it exits.
func (c *Child) WaitOrKill(ctx context.Context) error {
	select {
	case <-c.exited:
		return c.waitErr
	case <-ctx.Done():
		c.Kill()
		return fmt.Errorf("killed process %d: %w", c.PID(), ctx.Err())
	}
}
