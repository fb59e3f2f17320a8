package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

const allowAllRules = "rules: [{then: allow}]\n"

// toolServer is an MCP server built on the SDK that counts its calls and events by name.
type toolServer struct {
	*sdk.Server
	URL     string
	handler http.Handler
	release chan struct{} // closed to unblock the slow tools

	mu     sync.Mutex
	counts map[string]int
}

func (s *toolServer) incrementCount(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[name]++
}

func (s *toolServer) getCount(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[name]
}

type toolHandler = func(context.Context, *sdk.CallToolRequest) *sdk.CallToolResult

func newTextResult(format string, a ...any) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: fmt.Sprintf(format, a...)}}}
}

// addTool adds a tool. It is read-only if name starts with "read".
func (s *toolServer) addTool(name string, h toolHandler) {
	tool := &sdk.Tool{
		Name: name, Annotations: &sdk.ToolAnnotations{ReadOnlyHint: strings.HasPrefix(name, "read")},
		InputSchema: json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`),
	}
	s.AddTool(tool, func(ctx context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		s.incrementCount(name)
		return h(ctx, r), nil
	})
}

// newEmptyToolServer starts an HTTP server that supports only revision, and has no tools.
func newEmptyToolServer(t *testing.T, revision string) *toolServer {
	p := &toolServer{counts: map[string]int{}, release: make(chan struct{})}
	p.Server = sdk.NewServer(&sdk.Implementation{Name: "peer", Version: "1"}, &sdk.ServerOptions{
		SupportedProtocolVersions: []string{revision}, PageSize: 100,
		SubscribeHandler:   func(context.Context, *sdk.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *sdk.UnsubscribeRequest) error { return nil },
		CompletionHandler: func(_ context.Context, r *sdk.CompleteRequest) (*sdk.CompleteResult, error) {
			return &sdk.CompleteResult{Completion: sdk.CompletionResultDetails{Values: []string{r.Params.Ref.Name + r.Params.Ref.URI}}}, nil
		},
	})
	p.handler = sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return p.Server },
		&sdk.StreamableHTTPOptions{Stateless: revision == harness.MCP2026, PropagateRequestCancellation: true})
	server := httptest.NewServer(p.handler)
	t.Cleanup(func() { _ = server.Config.Close() })
	p.URL = server.URL
	return p
}

// newToolServer starts a server with tools, prompts and resources for each protocol feature. Its resource URIs have the given
// scheme.
func newToolServer(t *testing.T, revision, scheme string) *toolServer {
	p := newEmptyToolServer(t, revision)
	read := func(_ context.Context, r *sdk.ReadResourceRequest) (*sdk.ReadResourceResult, error) {
		p.incrementCount("resource")
		return &sdk.ReadResourceResult{Contents: []*sdk.ResourceContents{{URI: r.Params.URI, Text: "from " + scheme}}}, nil
	}
	p.AddResource(&sdk.Resource{Name: "note", URI: scheme + "://note"}, read)
	p.AddResourceTemplate(&sdk.ResourceTemplate{Name: "item", URITemplate: scheme + "://item/{id}"}, read)
	p.addPrompt("greet", scheme)
	p.addTool("pay", func(_ context.Context, r *sdk.CallToolRequest) *sdk.CallToolResult {
		return newTextResult("paid %s", r.Params.Arguments)
	})
	p.addTool("read_meta", func(_ context.Context, r *sdk.CallToolRequest) *sdk.CallToolResult {
		return newTextResult("%v|%v|%v", r.Params.Meta["traceparent"], r.Params.Meta["tracestate"], r.Params.Meta["baggage"])
	})
	p.addTool("read_noisily", func(ctx context.Context, r *sdk.CallToolRequest) *sdk.CallToolResult {
		for _, level := range []sdk.LoggingLevel{"debug", "error"} { //nolint:staticcheck // servers in use still log
			_ = r.Session.Log(ctx, &sdk.LoggingMessageParams{Level: level, Data: "at " + level}) //nolint:staticcheck // servers in use still log
		}
		for step := range 3 {
			sendProgress(ctx, r, step+1)
		}
		return newTextResult("done")
	})
	for _, name := range []string{"read_slowly", "pay_slowly"} {
		p.addTool(name, func(ctx context.Context, r *sdk.CallToolRequest) *sdk.CallToolResult {
			sendProgress(ctx, r, 1)
			select {
			case <-ctx.Done():
				p.incrementCount("cancelled " + name)
			case <-p.release:
			case <-t.Context().Done():
			}
			return newTextResult("finished")
		})
	}
	p.addTool("interview", func(_ context.Context, r *sdk.CallToolRequest) *sdk.CallToolResult {
		entries := r.Params.RequestState
		if response, ok := r.Params.InputResponses["q"].(*sdk.ElicitResult); ok {
			entries += fmt.Sprint(response.Content["word"], ";")
		}
		if strings.Count(entries, ";") == 2 {
			p.incrementCount("interviewed")
			return newTextResult("%s", entries)
		}
		form := json.RawMessage(`{"type":"object","properties":{"word":{"type":"string"}}}`)
		elicitation := &sdk.ElicitParams{Message: fmt.Sprint("q", strings.Count(entries, ";")), RequestedSchema: form}
		return &sdk.CallToolResult{RequestState: entries, InputRequests: sdk.InputRequestMap{"q": elicitation}}
	})
	return p
}

func (s *toolServer) addPrompt(name, text string) {
	s.AddPrompt(&sdk.Prompt{Name: name}, func(context.Context, *sdk.GetPromptRequest) (*sdk.GetPromptResult, error) {
		return &sdk.GetPromptResult{Messages: []*sdk.PromptMessage{{Role: "user", Content: &sdk.TextContent{Text: text}}}}, nil
	})
}

func sendProgress(ctx context.Context, r *sdk.CallToolRequest, step int) {
	if token := r.Params.GetProgressToken(); token != nil {
		_ = r.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: float64(step)})
	}
}

func (s *toolServer) formatConfig(extraSettings string) string {
	return "upstreams: {peer: {url: " + s.URL + extraSettings + "}}\n"
}

// notificationLog records the notifications that a client receives.
type notificationLog struct {
	mu      sync.Mutex
	entries []string
}

func (l *notificationLog) add(a ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, fmt.Sprint(a...))
}

func (l *notificationLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.entries, ", ")
}

func (l *notificationLog) waitForText(t *testing.T, text string) {
	t.Helper()
	testutil.WaitUntil(t, "the notification "+text, func() bool { return strings.Contains(l.String(), text) })
}

// newClientOptions returns options that respond to each elicitation with its own message, and record all notifications in h.
func (l *notificationLog) newClientOptions() *sdk.ClientOptions {
	return &sdk.ClientOptions{
		ElicitationHandler: func(_ context.Context, r *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			return &sdk.ElicitResult{Action: "accept", Content: map[string]any{"word": r.Params.Message}}, nil
		},
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) {
			l.add(r.Params.ProgressToken, "=", r.Params.Progress)
		},
		LoggingMessageHandler:    func(_ context.Context, r *sdk.LoggingMessageRequest) { l.add(r.Params.Data) }, //nolint:staticcheck // hosts in use still listen
		ToolListChangedHandler:   func(context.Context, *sdk.ToolListChangedRequest) { l.add("tools changed") },
		PromptListChangedHandler: func(context.Context, *sdk.PromptListChangedRequest) { l.add("prompts changed") },
		ResourceUpdatedHandler: func(_ context.Context, r *sdk.ResourceUpdatedNotificationRequest) {
			l.add("updated ", r.Params.URI)
		},
	}
}

// requireValue returns a function that fails the test on err and otherwise returns v, as in must(c.ListTools(ctx, nil))(t).
func requireValue[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func callTool(t *testing.T, c *sdk.ClientSession, params *sdk.CallToolParams) harness.MCPResponse {
	t.Helper()
	return requireValue(harness.ParseToolResult(requireValue(json.Marshal(requireValue(c.CallTool(t.Context(), params))(t)))(t)))(t)
}

func listToolNames(t *testing.T, w *harness.Writ, token string) (names []string) {
	t.Helper()
	for _, tool := range harness.DecodeJSON[struct {
		Tools []struct {
			Name string `json:"name"`
		} `json:"tools"`
	}](t, w.SendMCP(token, "tools/list").Result).Tools {
		names = append(names, tool.Name)
	}
	return names
}
