package ledger

import (
	"fmt"
	"net"
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/simulation/toolservers/fault"
)

// Start returns a new ledger that is served over HTTP at its URL until the test ends.
func Start(t testing.TB) *Ledger {
	t.Helper()
	l := New(t)
	l.Serve(t, l.NewServer(), "127.0.0.1:0")
	return l
}

// Serve serves tools over HTTP at address until the test ends, and sets l.URL.
func (l *Ledger) Serve(t testing.TB, tools *mcp.Server, address string) {
	t.Helper()
	server := fault.NewServer(tools)
	_ = server.Listener.Close()
	var err error
	if server.Listener, err = net.Listen("tcp", address); err != nil {
		t.Fatal(err)
	}
	server.Start()
	l.URL = server.URL + "/mcp"
	t.Cleanup(func() {
		_ = l.Close() // Stalled calls would block server.Close.
		server.CloseClientConnections()
		server.Close()
	})
}

// NewStdio returns a new ledger whose Command runs program, a build of simulation/cmd/ledger, on the ledger's journal.
func NewStdio(t testing.TB, program string) *Ledger {
	t.Helper()
	l := New(t)
	l.Command = fmt.Sprintf("[%q, %q]", program, l.file.Name())
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// New returns an empty ledger that is not served.
func New(t testing.TB) *Ledger {
	t.Helper()
	l, err := Open(filepath.Join(t.TempDir(), "ledger.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	return l
}
