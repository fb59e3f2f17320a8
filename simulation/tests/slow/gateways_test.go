package slow

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// startElicitingServer starts a server whose tool confirm requests input from its caller before it returns, and returns its URL.
func startElicitingServer(t *testing.T) string {
	tools := mcp.NewServer(&mcp.Implementation{Name: "confirming", Version: "1"}, nil)
	tools.AddTool(&mcp.Tool{Name: "confirm", InputSchema: jsontext.Value(`{"type":"object"}`)}, func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if response, ok := call.Params.InputResponses["sure"].(*mcp.ElicitResult); ok {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: response.Action}}}, nil
		}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": &mcp.ElicitParams{Message: "Sure?", RequestedSchema: jsontext.Value(`{"type":"object","properties":{}}`)}}}, nil
	})
	server := fault.NewServer(tools)
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func TestTwoGatewaysServeOneClient(t *testing.T) {
	t.Parallel()
	bank := ledger.Start(t)
	s := newClusterFixture(t, fmt.Sprintf(`
approvals: {hold: 100ms}
upstreams: {bank: {url: %q}, asking: {url: %q}}
rules: [{tools: [pay, confirm], then: allow}]`, bank.URL, startElicitingServer(t)))
	testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), nil))
	gateways := []*cluster.Process{s.addNode("gateway0", "gateway"), s.addNode("gateway1", "gateway")}
	backend := s.addNode("back", "policy,executor,console,audit")
	s.startProcesses(s.Nodes...)

	// The load balancer alternates between the gateways while both are running.
	var requestCount atomic.Int64
	balancer := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		p := gateways[requestCount.Add(1)%2]
		if !p.IsRunning() {
			p = gateways[1]
		}
		r.SetURL(&url.URL{Scheme: "http", Host: p.Address})
	}})
	t.Cleanup(balancer.Close)
	session := s.newHTTPClient(balancer.Listener.Addr().String()).ConnectMCP(s.mintToken(), harness.MCP2026, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{}}, nil
		},
	})
	call := func(tool, args string, want events.State) harness.MCPResponse {
		t.Helper()
		for {
			result, err := session.CallTool(testutil.NewTimeoutContext(t), &mcp.CallToolParams{Name: tool, Arguments: jsontext.Value(args)})
			testutil.RequireNoError(t, err)
			text, err := json.Marshal(result)
			testutil.RequireNoError(t, err)
			a, err := harness.ParseToolResult(text)
			if testutil.RequireNoError(t, err); a.State == want {
				return a
			} else if a.State != events.Pending && a.State != events.Started {
				t.Fatalf("%s: got %s, want %s", tool, text, want)
			}
			tool, args = "writ_wait", fmt.Sprintf(`{"operation":%q}`, a.ID)
		}
	}

	first := call("pay", `{"id":"1"}`, events.Committed)
	// Without this record, the other gateway would return the outcome as undelivered.
	testutil.WaitUntil(t, "the delivery record", func() bool {
		records, err := s.RunCommand(t.Context(), backend.Dir, "audit", "log", "--json", "--op", first.ID)
		return err == nil && strings.Contains(records, `"delivered"`)
	})
	if again := call("pay", `{"id":"1"}`, events.Committed); again.ID != first.ID || again.Reason != events.AlreadyDone {
		t.Errorf("the repeat got %v", again.HTTPResponse)
	}
	if a := call("confirm", `{}`, events.Committed); a.Text != "accept" {
		t.Errorf("the question's answer became %v", a.HTTPResponse)
	}
	waiting := call("refund", `{"id":"1"}`, events.AwaitingApproval)
	if again := call("refund", `{"id":"1"}`, events.AwaitingApproval); again.ID != waiting.ID {
		t.Errorf("the other gateway asked for another approval: %v", again.HTTPResponse)
	}
	gateways[0].Kill()
	_, err := s.RunCommand(t.Context(), backend.Dir, "approve", waiting.ID)
	testutil.RequireNoError(t, err)
	call("writ_wait", fmt.Sprintf(`{"operation":%q}`, waiting.ID), events.Committed)
	if effects := bank.ListEffects(); len(effects) != 2 {
		t.Errorf("the bank did %v", effects)
	}
}
