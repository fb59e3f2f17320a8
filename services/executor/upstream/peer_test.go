package upstream

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events/mcpwire"
	"writ/services/config"
)

// TestMain runs the test binary as a tool server or as a parent process if PEER is set.
func TestMain(m *testing.M) {
	switch role := os.Getenv("PEER"); role {
	case "":
		os.Exit(m.Run())
	case "broken":
		fmt.Fprintln(os.Stderr, "cannot log in with", os.Getenv("API_KEY"))
		os.Exit(3)
	case "sleep":
		time.Sleep(2 * time.Minute)
	case "parent":
		r := New("peer", newChildConfig(mcpwire.ModernRevision), Options{}).Do(context.Background(), newToolCall("spawn", `{}`))
		fmt.Println(extractText(r))
		time.Sleep(2 * time.Minute)
	default:
		fmt.Println("a banner that is not JSON")
		_ = newPeer(role).Run(context.Background(), &mcp.StdioTransport{})
	}
}

// newPeer returns an SDK-based server that supports only revision.
func newPeer(revision string) *mcp.Server {
	s := mcp.NewServer(&mcp.Implementation{Name: "peer", Version: "1.0"}, &mcp.ServerOptions{
		PageSize: 3, SupportedProtocolVersions: []string{revision},
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
	})
	s.AddResource(&mcp.Resource{Name: "r", URI: "test://r"}, nil)
	newTextResult := func(format string, a ...any) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf(format, a...)}}}
	}
	schema := json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"},"id":{"maximum":9007199254740993}}}`)
	addTool := func(name string, h func(context.Context, *mcp.CallToolRequest) *mcp.CallToolResult) {
		s.AddTool(&mcp.Tool{Name: name, InputSchema: schema}, func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if result := h(ctx, r); result != nil {
				return result, nil
			}
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "after acting"}
		})
	}
	type (
		c      = context.Context
		req    = *mcp.CallToolRequest
		result = *mcp.CallToolResult
	)
	var cancelledCount atomic.Int32
	addTool("echo", func(_ c, r req) result { return &mcp.CallToolResult{StructuredContent: r.Params.Arguments} })
	addTool("identify", func(_ c, r req) result { return newTextResult("%d %s", os.Getpid(), r.Session.ID()) })
	addTool("env", func(c, req) result { return newTextResult("%s", os.Environ()) })
	addTool("oversized", func(c, req) result { r := newTextResult("%s", strings.Repeat("x", 1<<20)); r.IsError = true; return r })
	addTool("reject", func(c, req) result { return nil })
	addTool("exit", func(c, req) result { os.Exit(1); return nil })
	addTool("cancelled", func(c, req) result { return newTextResult("%d", cancelledCount.Load()) })
	addTool("slow", func(ctx c, r req) result {
		_ = r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken(), Progress: 1})
		<-ctx.Done()
		cancelledCount.Add(1)
		return newTextResult("stopped")
	})
	addTool("elicit", func(_ c, r req) result {
		if elicited, ok := r.Params.InputResponses["name"].(*mcp.ElicitResult); ok {
			return newTextResult("hello %v %s", elicited.Content["name"], r.Params.RequestState)
		}
		form := json.RawMessage(`{"type":"object","properties":{"name":{"type":"string"}}}`)
		return &mcp.CallToolResult{RequestState: "again", InputRequests: mcp.InputRequestMap{"name": &mcp.ElicitParams{Message: "Name?", RequestedSchema: form}}}
	})
	addTool("change", func(ctx c, _ req) result {
		addTool("added", func(c, req) result { return newTextResult("new") })
		_ = s.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: "test://r"})
		return newTextResult("changed")
	})
	addTool("spawn", func(c, req) result {
		cmd := exec.Command(os.Args[0])
		cmd.Env = []string{"PEER=sleep"}
		if cmd.Start() != nil {
			return nil
		}
		return newTextResult("%d", cmd.Process.Pid)
	})
	return s
}

func newChildConfig(role string) config.Upstream {
	return config.Upstream{Command: []string{os.Args[0]}, Env: map[string]string{"PEER": role, "API_KEY": "sesame-1234"}}
}

func startHTTPUpstream(t *testing.T, h http.Handler) config.Upstream {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return config.Upstream{URL: server.URL}
}

func newPeerHandler(revision string, plainJSON bool) http.Handler {
	s := newPeer(revision)
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s },
		&mcp.StreamableHTTPOptions{Stateless: revision == mcpwire.ModernRevision, JSONResponse: plainJSON, PropagateRequestCancellation: true})
}

// runForEachTransport runs test for each transport and revision.
func runForEachTransport(t *testing.T, test func(*testing.T, config.Upstream)) {
	for _, revision := range []string{mcpwire.ModernRevision, mcpwire.LegacyRevision, "2025-06-18"} {
		t.Run("stdio "+revision, func(t *testing.T) { t.Parallel(); test(t, newChildConfig(revision)) })
		t.Run("http "+revision, func(t *testing.T) { t.Parallel(); test(t, startHTTPUpstream(t, newPeerHandler(revision, false))) })
	}
}

func newTestServer(t *testing.T, cfg config.Upstream, opts Options) *Server {
	s := New("peer", cfg, opts)
	t.Cleanup(s.Close)
	return s
}

func newToolCall(tool, args string) Request {
	return Request{Tenant: "default", Subject: "ann", Method: mcpwire.CallTool, Name: tool, Args: []byte(args)}
}

func extractText(r Response) string {
	content := mcpwire.SplitArray(mcpwire.Split(r.Result).Get("content"))
	if len(content) == 0 {
		return fmt.Sprintf("(%v: %s)", r.Outcome, r.Detail)
	}
	return mcpwire.Split(content[0]).GetString("text")
}
