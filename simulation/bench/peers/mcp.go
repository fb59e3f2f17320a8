package main

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	mcpRevision = "2026-07-28"
	keyMetaName = "writ/key"
)

var implementation = &mcp.Implementation{Name: "bench", Version: "1"}

// newToolHandler serves the tool in the SDK's fastest mode: stateless, with JSON responses and no schema validation.
func newToolHandler(handler mcp.ToolHandler) http.Handler {
	s := mcp.NewServer(implementation, nil)
	s.AddTool(&mcp.Tool{Name: toolName, InputSchema: jsontext.Value(toolSchema)}, handler)
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s }, &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true})
}

func newTextResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

func newToolServer(counter *effectCounter) http.Handler {
	return newToolHandler(func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		counter.recordEffect(r.Params.Arguments)
		return newTextResult(toolResultText), nil
	})
}

// newGateway returns a handler that forwards calls through one shared session. If dsn is not empty, it commits to that database
// before and after each call.
func newGateway(ctx context.Context, toolURL, dsn string) (http.Handler, error) {
	session, err := mcp.NewClient(implementation, nil).Connect(ctx, &mcp.StreamableClientTransport{Endpoint: toolURL, HTTPClient: httpClient, DisableStandaloneSSE: true}, nil)
	if err != nil {
		return nil, err
	}
	forward := func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return session.CallTool(ctx, &mcp.CallToolParams{Name: toolName, Arguments: r.Params.Arguments})
	}
	if dsn == "" {
		return newToolHandler(forward), nil
	}
	var pool *pgxpool.Pool
	if pool, err = newPool(ctx, dsn, poolSize); err != nil {
		return nil, err
	}
	return newToolHandler(func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		key, _ := r.Params.Meta[keyMetaName].(string)
		text, err := runAtMostOnce(ctx, pool, key, r.Params.Arguments, func() (string, error) {
			result, err := forward(ctx, r)
			if err != nil {
				return "", err
			}
			return result.Content[0].(*mcp.TextContent).Text, nil
		})
		return newTextResult(text), err
	}), nil
}

// newMCPCaller returns a function that posts raw requests, so that the callers' cost is low and equal for every gateway.
func newMCPCaller(url, token string) func(context.Context, string, []byte) error {
	header := http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Authorization": {"Bearer " + token},
		"Mcp-Protocol-Version": {mcpRevision}, "Mcp-Method": {"tools/call"}, "Mcp-Name": {toolName},
	}
	return func(ctx context.Context, key string, args []byte) error {
		body := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s,"_meta":{%q:%q,`+
			`"io.modelcontextprotocol/protocolVersion":%q,"io.modelcontextprotocol/clientCapabilities":{}}}}`, toolName, args, keyMetaName, key, mcpRevision)
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header = header
		if body, err = sendRequest(request); err == nil && (!bytes.Contains(body, []byte(`"`+toolResultText+`"`)) || bytes.Contains(body, []byte(`"isError":true`))) {
			err = fmt.Errorf("expected a successful tool result, got %s", body)
		}
		return err
	}
}
