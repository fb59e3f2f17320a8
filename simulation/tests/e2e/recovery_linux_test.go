package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sys/unix"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
)

// gatedServer has one tool, export, whose calls block until release.
type gatedServer struct {
	url, result string
	callCount   atomic.Int32
	release     func()
}

func startGatedServer(t *testing.T, resultBytes int) *gatedServer {
	random, gate := make([]byte, resultBytes), make(chan struct{})
	for i := range random {
		random[i] = "ghijklmnopqrstuvwxyz "[rand.N(21)]
	}
	s := &gatedServer{result: string(random), release: sync.OnceFunc(func() { close(gate) })}
	tools := mcp.NewServer(&mcp.Implementation{Name: "gated"}, nil)
	tools.AddTool(&mcp.Tool{Name: "export", InputSchema: map[string]any{"type": "object"}}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		s.callCount.Add(1)
		<-gate
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: s.result}}}, nil
	})
	server := fault.NewServer(tools)
	server.Start()
	t.Cleanup(server.Close)
	t.Cleanup(s.release)
	s.url = server.URL
	return s
}

// readinessClient keeps its connections alive, so it works while a server can accept no new one.
// http.DefaultTransport would not, because closing any httptest.Server closes its idle connections.
var readinessClient = http.Client{Timeout: testutil.WaitTimeout, Transport: new(http.Transport)}

func waitForReadiness(t *testing.T, w *harness.Writ, status int) string {
	t.Helper()
	var body []byte
	testutil.WaitUntil(t, fmt.Sprint("/readyz to answer ", status), func() bool {
		response, err := readinessClient.Get(w.URL + "/readyz")
		testutil.RequireNoError(t, err)
		body, err = io.ReadAll(response.Body)
		testutil.RequireNoError(t, errors.Join(err, response.Body.Close()))
		return response.StatusCode == status
	})
	return string(body)
}

func TestBufferedOutcomeIsRecordedAfterWriteError(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ resultBytes, fileLimit int }{
		"log":           {resultBytes: 16, fileLimit: 0},
		"payload store": {resultBytes: 400 << 10, fileLimit: 128 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startGatedServer(t, c.resultBytes)
			w := harness.Start(t, fmt.Sprintf("upstreams: {files: {url: %q}}\n%s", server.url, allowAllRules))
			token, ctx := w.MintAgentToken("ann", "clerk"), testutil.NewTimeoutContext(t)
			agent := w.ConnectBus(token)
			go func() { _, _ = w.TryCallTool(token, "export", `{"id":"held"}`, `"writ/key":"held"`) }()
			testutil.WaitUntil(t, "the call to reach the tool", func() bool { return server.callCount.Load() == 1 })

			restoreLimit := testutil.SetSoftLimit(t, w.PID, unix.RLIMIT_FSIZE, uint64(c.fileLimit))
			server.release()
			if body := waitForReadiness(t, w, http.StatusServiceUnavailable); !strings.Contains(body, "file too large") {
				t.Errorf("/readyz does not name the cause: %s", body)
			}
			if a := w.CallTool(token, "export", `{"id":"new"}`); a.State != events.NotStarted || a.Reason != events.Overloaded {
				t.Errorf("expected not_started and overloaded during the outage, got %s", a.Body)
			}
			waitForMetric(t, w, "writ_write_failed 1")
			if out := w.Run("doctor"); out.ExitCode != 1 || !strings.Contains(out.Stdout, "file too large") {
				t.Errorf("doctor does not name the cause: %s", out)
			}

			restoreLimit()
			waitForReadiness(t, w, http.StatusOK)
			if a := w.CallTool(token, "export", `{"id":"held"}`, `"writ/key":"held"`); a.State != events.Committed || a.Text != server.result {
				t.Errorf("expected the held result, got %.300s", a.Body)
			}
			newStateAssertion(t, "committed")(agent.Call(ctx, newIntentForID("export", "after")))
			if count := server.callCount.Load(); count != 2 {
				t.Errorf("expected 2 calls at the tool, got %d", count)
			}
			waitForMetric(t, w, "writ_write_failed 0")
			waitForMetric(t, w, `writ_outcomes_total{state="outcome_unknown"} 0`)
			w.MustRun("doctor")
			w.Restart()
			w.MustRun("audit", "verify")
		})
	}
}

// The first call of a subject writes to the key stream, and then to the log and its head file.
func TestRecoveryFromResourceLimit(t *testing.T) {
	t.Parallel()
	for name, resource := range map[string]int{"file size": unix.RLIMIT_FSIZE, "open files": unix.RLIMIT_NOFILE} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startBank(t, "", allowAllRules)
			waitForReadiness(t, b.Writ, http.StatusOK)
			restoreLimit := testutil.SetSoftLimit(t, b.PID, resource, 0)
			answered := make(chan struct{})
			go func() {
				defer close(answered)
				_, _ = b.agent.Call(b.ctx, newIntentForID("pay", "first"))
			}()
			waitForReadiness(t, b.Writ, http.StatusServiceUnavailable)
			restoreLimit()
			waitForReadiness(t, b.Writ, http.StatusOK)
			<-answered
			first, err := b.agent.Call(b.ctx, newIntentForID("pay", "first"))
			testutil.RequireNoError(t, err)
			expectedCount, known := map[events.State]int{events.Committed: 1, events.NotStarted: 0}[first.State]
			if count := b.ledger.CountCommitted("pay", "first"); !known || count != expectedCount {
				t.Errorf("the call is %s, with %d payments", first.State, count)
			}
			newStateAssertion(t, "committed")(b.agent.Call(b.ctx, newIntentForID("pay", "second")))
			b.MustRun("audit", "verify")
		})
	}
}
