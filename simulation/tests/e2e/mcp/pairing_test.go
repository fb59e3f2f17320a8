package mcp

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// forEachRevisionPair runs test for each combination of server revision, client revision and client transport (HTTP or the stdio
// bridge).
func forEachRevisionPair(t *testing.T, test func(*testing.T, *harness.Writ, *toolServer, *sdk.ClientSession, *notificationLog)) {
	for _, server := range harness.MCPRevisions {
		for _, client := range harness.MCPRevisions {
			for _, transport := range []string{"http", "stdio"} {
				t.Run(client+" over "+transport+" to "+server, func(t *testing.T) {
					t.Parallel()
					p, h := newToolServer(t, server, "peer"), new(notificationLog)
					w := harness.Start(t, allowAllRules+p.formatConfig(""))
					if transport == "http" {
						test(t, w, p, w.ConnectMCP(w.MintAgentToken("ann", "host"), client, h.newClientOptions()), h)
					} else {
						test(t, w, p, connectThroughBridge(t, w, client, h), h)
					}
				})
			}
		}
	}
}

func connectThroughBridge(t *testing.T, w *harness.Writ, revision string, h *notificationLog) *sdk.ClientSession {
	template := w.NewCommand("connect")
	cmd := exec.Command(template.Path, template.Args[1:]...) // This command has no context: the SDK stops it by closing its standard input.
	cmd.Env = append(template.Environ(), "WRIT_TOKEN="+w.MintAgentToken("ann", "host"))
	c := requireValue(sdk.NewClient(&sdk.Implementation{Name: "host", Version: "1"}, h.newClientOptions()).
		Connect(t.Context(), &sdk.CommandTransport{Command: cmd}, &sdk.ClientSessionOptions{ProtocolVersion: revision}))(t)
	t.Cleanup(func() { _ = c.Close() })
	if got := c.InitializeResult().ProtocolVersion; got != revision {
		t.Fatalf("asked for %s and got %s", revision, got)
	}
	return c
}

func TestFeaturesOnAllRevisionPairs(t *testing.T) {
	forEachRevisionPair(t, func(t *testing.T, w *harness.Writ, p *toolServer, c *sdk.ClientSession, h *notificationLog) {
		ctx := t.Context()
		paid := callTool(t, c, &sdk.CallToolParams{Name: "pay", Arguments: map[string]any{"id": int64(9007199254740993)}})
		if paid.State != events.Committed || paid.Text != `paid {"id":9007199254740993}` {
			t.Errorf("pay: %s", paid.Result)
		}
		requireValue(c.ListTools(ctx, nil))(t) // The tool list tells the client which arguments to mirror in headers.
		if got := callTool(t, c, &sdk.CallToolParams{Name: "pay", Arguments: map[string]any{"region": "Åland"}}); got.IsError {
			t.Errorf("an argument that is mirrored in a header: %s", got.Result)
		}
		if got := callTool(t, c, &sdk.CallToolParams{Name: "interview"}); got.Text != "q0;q1;" || got.Replayed || p.getCount("interviewed") != 1 {
			t.Errorf("two rounds of input: %s", got.Result)
		}
		assertProgressAndLogs(t, c, h)
		assertCancellation(t, w, p, c, h)
		assertSubscriptions(t, p, c, h)
	})
}

func assertProgressAndLogs(t *testing.T, c *sdk.ClientSession, h *notificationLog) {
	meta := sdk.Meta{"progressToken": "noisy", "io.modelcontextprotocol/logLevel": "warning"}
	if c.InitializeResult().ProtocolVersion == harness.MCP2025 {
		if err := c.SetLoggingLevel(t.Context(), &sdk.SetLoggingLevelParams{Level: "warning"}); err != nil { //nolint:staticcheck // hosts in use still do
			t.Fatal(err)
		}
	}
	callTool(t, c, &sdk.CallToolParams{Name: "read_noisily", Meta: meta})
	h.waitForText(t, "at error, noisy=1, noisy=2, noisy=3")
	if strings.Contains(h.String(), "debug") {
		t.Errorf("a message below the level came through: %s", h)
	}
}

// assertCancellation checks that a cancelled read stops, and that a cancelled effect still commits.
func assertCancellation(t *testing.T, w *harness.Writ, p *toolServer, c *sdk.ClientSession, h *notificationLog) {
	for _, tool := range []string{"pay_slowly", "read_slowly"} {
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_, _ = c.CallTool(ctx, &sdk.CallToolParams{Name: tool, Meta: sdk.Meta{"progressToken": tool, "writ/key": tool}})
		}()
		h.waitForText(t, tool+"=1")
		cancel()
	}
	token := w.MintAgentToken("ann", "host")
	assertOutcome := func(key string, state events.State, reason events.Reason) {
		t.Helper()
		var got harness.MCPResponse
		testutil.WaitUntil(t, key+" ends", func() bool {
			got = w.CallTool(token, "writ_wait", `{"key":"`+key+`"}`)
			return !got.State.IsRunning()
		})
		if got.State != state || got.Reason != reason {
			t.Errorf("%s: %s", key, got.Result)
		}
	}
	testutil.WaitUntil(t, "the read stops", func() bool { return p.getCount("cancelled read_slowly") == 1 })
	assertOutcome("read_slowly", events.Failed, events.Cancelled)
	close(p.release)
	assertOutcome("pay_slowly", events.Committed, "")
	if p.getCount("pay_slowly") != 1 || p.getCount("cancelled pay_slowly") != 0 {
		t.Errorf("the effect ran %d times, and was cancelled %d times", p.getCount("pay_slowly"), p.getCount("cancelled pay_slowly"))
	}
}

func assertSubscriptions(t *testing.T, p *toolServer, c *sdk.ClientSession, h *notificationLog) {
	if err := c.Subscribe(t.Context(), &sdk.SubscribeParams{URI: "peer://note"}); err != nil {
		t.Fatal(err)
	}
	testutil.WaitUntil(t, "the change notifications", func() bool {
		_ = p.ResourceUpdated(t.Context(), &sdk.ResourceUpdatedNotificationParams{URI: "peer://note"})
		if !strings.Contains(h.String(), "prompts changed") {
			p.addPrompt("later", "")
		}
		return strings.Contains(h.String(), "updated peer://note") && strings.Contains(h.String(), "prompts changed")
	})
	if prompts := requireValue(c.ListPrompts(t.Context(), nil))(t).Prompts; !slices.ContainsFunc(prompts, func(p *sdk.Prompt) bool { return p.Name == "later" }) {
		t.Errorf("the new prompt is not among %d", len(prompts))
	}
}

func TestBridgeSurvivesServerRestart(t *testing.T) {
	for _, revision := range harness.MCPRevisions {
		t.Run(revision, func(t *testing.T) {
			t.Parallel()
			p, h := newToolServer(t, harness.MCP2026, "peer"), new(notificationLog)
			w := harness.Start(t, allowAllRules+p.formatConfig(""))
			c := connectThroughBridge(t, w, revision, h)
			first := callTool(t, c, &sdk.CallToolParams{Name: "pay"})
			if err := c.Subscribe(t.Context(), &sdk.SubscribeParams{URI: "peer://note"}); err != nil {
				t.Fatal(err)
			}
			// Without this record, the identical call would get the outcome as undelivered.
			testutil.WaitUntil(t, "the delivery record", func() bool {
				return strings.Contains(w.MustRun("audit", "log", "--json", "--op", first.ID), `"delivered"`)
			})
			w.Restart()
			if again := callTool(t, c, &sdk.CallToolParams{Name: "pay"}); again.Reason != events.AlreadyDone || again.ID != first.ID {
				t.Errorf("the same call again: %s", again.Result)
			}
			if got := callTool(t, c, &sdk.CallToolParams{Name: "interview"}); got.Text != "q0;q1;" {
				t.Errorf("input: %s", got.Result)
			}
			testutil.WaitUntil(t, "the subscription works again", func() bool {
				_ = p.ResourceUpdated(t.Context(), &sdk.ResourceUpdatedNotificationParams{URI: "peer://note"})
				return strings.Contains(h.String(), "updated peer://note")
			})
		})
	}
}
