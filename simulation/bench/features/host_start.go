package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// maxHostStartLatency is the target for the time that writ connect adds to a host's start. The tool server's own start counts too,
// but takes only a few milliseconds.
const maxHostStartLatency = 100 * time.Millisecond

const (
	initializeRequest = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"host","version":"1"}}}` + "\n"
	listToolsRequest  = `{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n" + `{"jsonrpc":"2.0","id":2,"method":"tools/list"}` + "\n"
)

// measureHostStart measures the time from the start of an imported server's entry to its tool list, while writ is running.
func measureHostStart(f *fixture) {
	f.startDefault()
	program, err := os.Executable()
	f.requireNoError(err)
	newDirectCommand := func() *exec.Cmd { return exec.CommandContext(f.ctx, program, bulkServerArgument) }
	newConnectCommand := func(name string) *exec.Cmd {
		return f.newCommand("", "connect", name, "--", program, bulkServerArgument)
	}
	measureEntry := func(rowName string, runCount int, getEntryName func(n int) string) {
		f.measureRow(row{
			name: rowName, runCount: runCount, maxLatency: maxHostStartLatency,
			run:       func(n int) { f.openHostSession(newConnectCommand(getEntryName(n)))() },
			runDirect: func(int) { f.openHostSession(newDirectCommand())() },
		})
	}
	measureEntry("only session", 30, func(int) string { return "files" })
	closeFirst := f.openHostSession(newConnectCommand("files"))
	measureEntry("second session", 30, func(int) string { return "files" })
	closeFirst()
	measureEntry("new server", 10, func(n int) string { return fmt.Sprint("server", n) })
}

// openHostSession starts cmd as an agent host does, and returns once it has listed its tools.
func (f *fixture) openHostSession(cmd *exec.Cmd) (closeSession func()) {
	cmd.Dir = os.TempDir()
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	f.requireNoError(errors.Join(stdinErr, stdoutErr, cmd.Start()))
	responses := bufio.NewReader(stdout)
	for _, request := range []string{initializeRequest, listToolsRequest} {
		_, writeErr := io.WriteString(stdin, request)
		response, readErr := responses.ReadBytes('\n')
		f.requireNoError(errors.Join(writeErr, readErr))
		f.require(bytes.Contains(response, []byte(`"result"`)), "got %s, expected a result", response)
	}
	return func() {
		f.requireNoError(errors.Join(stdin.Close(), cmd.Wait()))
		f.exitedCPUTime.Add(int64(cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()))
	}
}
