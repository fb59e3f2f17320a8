package slow

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// The tool responds only after the client has received a comment, so a proxy would have seen data while the tool was silent.
func TestSilentToolCallGetsKeepAlive(t *testing.T) {
	t.Parallel()
	keepAliveReceived := make(chan struct{})
	server := mcp.NewServer(&mcp.Implementation{Name: "silent"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "build"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		select {
		case <-keepAliveReceived:
		case <-t.Context().Done():
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "built"}}}, nil, nil
	})
	upstream := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(upstream.Close)
	w := harness.Start(t, "rules: [{then: allow}]\nupstreams: {silent: {url: "+upstream.URL+"}}")

	request := testutil.Must(http.NewRequestWithContext(testutil.NewTimeoutContext(t), http.MethodPost, w.URL+"/mcp",
		strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"build"}}`)))
	request.Header = http.Header{
		"Authorization": {"Bearer " + w.MintAgentToken("ann", "agent")}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
	}
	response, err := http.DefaultClient.Do(request)
	testutil.RequireNoError(t, err)
	defer func() { _ = response.Body.Close() }()
	body := bufio.NewReader(response.Body)
	if line, err := body.ReadString('\n'); line != ":\n" || response.Header.Get("X-Accel-Buffering") != "no" {
		t.Fatalf("got the line %q, %v and the headers %v; expected a comment in a stream that nginx does not buffer", line, err, response.Header)
	}
	close(keepAliveReceived)
	if rest, err := io.ReadAll(body); err != nil || !strings.Contains(string(rest), `"text":"built"`) {
		t.Errorf("got %s, %v; expected the tool's result", rest, err)
	}
}
