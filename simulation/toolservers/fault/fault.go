// Package fault injects failures into an MCP tool server, before or after a call commits.
package fault

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Fault is a failure of one call, before or after the tool commits. The empty Fault injects nothing.
type Fault string

// The faults.
const (
	// StallBefore and StallAfter block until the test releases the call, even if the caller has disconnected.
	StallBefore Fault = "stall_before"
	StallAfter  Fault = "stall_after"
	// FailBefore and FailAfter respond with an isError result.
	FailBefore Fault = "fail_before"
	FailAfter  Fault = "fail_after"
	// InternalBefore and InternalAfter respond with JSON-RPC error -32603.
	InternalBefore Fault = "internal_before"
	InternalAfter  Fault = "internal_after"
	// DisconnectBefore and DisconnectAfter close the HTTP connection, or exit the process of a stdio server.
	DisconnectBefore Fault = "cut_before"
	DisconnectAfter  Fault = "cut_after"
)

// ErrorMessage is the text of every injected error.
const ErrorMessage = "injected fault"

// Apply handles call by running commit, and injects f before or after it. A stall fault blocks until stall returns.
func (f Fault) Apply(call *mcp.CallToolRequest, stall func(), commit func() (*mcp.CallToolResult, error)) (result *mcp.CallToolResult, err error) {
	kind, phase, _ := strings.Cut(string(f), "_")
	if phase != "before" {
		result, err = commit()
	}
	switch kind {
	case "stall":
		if stall(); phase == "before" {
			return commit()
		}
	case "fail":
		return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: ErrorMessage}}}, nil
	case "cut":
		disconnectCaller(call)
		fallthrough
	case "internal":
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: ErrorMessage}
	}
	return result, err
}

// connectionHeader identifies a request's connection. The SDK exposes only the HTTP headers to a tool handler.
const connectionHeader = "Fault-Connection"

var connectionsByID sync.Map // formatConnectionID -> net.Conn

type connectionKey struct{}

func formatConnectionID(c net.Conn) string {
	return c.LocalAddr().String() + " " + c.RemoteAddr().String()
}

func disconnectCaller(call *mcp.CallToolRequest) {
	if call.Extra == nil || call.Extra.Header == nil {
		os.Exit(1)
	}
	if conn, ok := connectionsByID.Load(call.Extra.Header.Get(connectionHeader)); ok {
		_ = conn.(net.Conn).Close()
	}
}

// NewServer returns an unstarted loopback HTTP server for tools that supports the disconnect faults.
func NewServer(tools *mcp.Server) *httptest.Server {
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true, MaxRequestBodyBytes: 64 << 20})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set(connectionHeader, r.Context().Value(connectionKey{}).(string))
		handler.ServeHTTP(w, r)
	}))
	server.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		connectionsByID.Store(formatConnectionID(c), c)
		return context.WithValue(ctx, connectionKey{}, formatConnectionID(c))
	}
	server.Config.ConnState = func(c net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			connectionsByID.CompareAndDelete(formatConnectionID(c), c)
		}
	}
	return server
}
