package conformance

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

func TestOfficialSuitePasses(t *testing.T) {
	node := testutil.RequireProgram(t, "node")
	suite := testutil.RequireNodePath(t, "node_modules", "@modelcontextprotocol", "conformance", "dist", "index.js")
	server := t.TempDir() + "/everything-server"
	build := exec.Command("go", "build", "-o", server, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the SDK's server: %v\n%s", err, out)
	}
	for _, revision := range harness.MCPRevisions {
		t.Run(revision, func(t *testing.T) {
			// The suite repeats identical calls on purpose, so the repeat guard is disabled.
			w := harness.Start(t, fmt.Sprintf("rules: [{then: allow}]\nupstreams: {suite: {%s, repeat: run}}", startUpstream(t, server, revision)))
			cmd := exec.Command(node, suite, "server", "--url", startAuthProxy(t, w)+"/mcp", "--requirements", revision, "--timeout", "20000")
			cmd.Dir = t.TempDir()
			out := harness.RunCommand(t, cmd)
			_, summary, _ := strings.Cut(out.Stdout, "SUMMARY")
			if t.Log(summary); out.ExitCode != 0 || !strings.Contains(summary, "passed") {
				t.Fatalf("the suite ended with %d\n%s", out.ExitCode, out.Stderr)
			}
		})
	}
}

// startUpstream returns the upstream settings for server. For a legacy revision it starts server over HTTP, because it sends
// requests to the client only in an HTTP session.
func startUpstream(t *testing.T, server, revision string) string {
	if revision == harness.MCP2026 {
		return fmt.Sprintf("command: [%q]", server)
	}
	free := httptest.NewServer(nil)
	free.Close()
	cmd := exec.CommandContext(t.Context(), server, "-stateless=false", "-http", free.Listener.Addr().String())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	testutil.WaitUntil(t, "the server listens", func() bool {
		c, err := net.Dial("tcp", free.Listener.Addr().String())
		return err == nil && c.Close() == nil
	})
	return "url: " + free.URL
}

// startAuthProxy starts a proxy that only adds a bearer token, which the suite cannot send, and returns its URL.
func startAuthProxy(t *testing.T, w *harness.Writ) string {
	target, err := url.Parse(w.URL)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.FlushInterval = harness.BearerTransport(w.MintAgentToken("ann", "suite")), -1
	proxy.ErrorLog = log.New(io.Discard, "", 0) // The suite disconnects from streams on purpose.
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server.URL
}
