package harness

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/simulation/testutil"
)

// The revisions of MCP that writ serves.
const (
	MCP2025 = "2025-11-25"
	MCP2026 = "2026-07-28"
)

// MCPRevisions lists the revisions of MCP that writ serves.
var MCPRevisions = []string{MCP2025, MCP2026}

// BearerTransport is an http.RoundTripper that sends its value, unless empty, as a bearer token.
type BearerTransport string

// RoundTrip implements http.RoundTripper.
func (b BearerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if b != "" {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+string(b))
	}
	return http.DefaultTransport.RoundTrip(r)
}

// ConnectMCP connects the Go SDK's client with the given MCP revision. options has at most one element.
func (w *Writ) ConnectMCP(token, revision string, options ...*mcp.ClientOptions) *mcp.ClientSession {
	w.t.Helper()
	client := mcp.NewClient(&mcp.Implementation{Name: "harness", Version: "1"}, append(options, nil)[0])
	session, err := client.Connect(w.t.Context(),
		&mcp.StreamableClientTransport{Endpoint: w.URL + "/mcp", HTTPClient: &http.Client{Transport: BearerTransport(token)}, MaxRetries: -1},
		&mcp.ClientSessionOptions{ProtocolVersion: revision})
	w.requireNoError(err)
	w.t.Cleanup(func() { _ = session.Close() }) // The server may have exited.
	if got := session.InitializeResult().ProtocolVersion; got != revision {
		w.t.Fatalf("requested MCP revision %s, got %s", revision, got)
	}
	return session
}

// HTTPResponse is an HTTP response with its complete body.
type HTTPResponse struct {
	Status int
	Header http.Header
	Body   []byte
}

func (r HTTPResponse) String() string { return fmt.Sprintf("HTTP %d %s", r.Status, r.Body) }

// SendHTTP sends a request for path to the server. A non-empty body is sent as JSON. header holds alternating names and values.
func (w *Writ) SendHTTP(token, method, path, body string, header ...string) HTTPResponse {
	w.t.Helper()
	response, err := w.TrySendHTTP(token, method, path, body, header...)
	w.requireNoError(err)
	return response
}

// TrySendHTTP is like SendHTTP, but returns errors. Use it from another goroutine, or if the server may be killed.
func (w *Writ) TrySendHTTP(token, method, path, body string, header ...string) (HTTPResponse, error) {
	request, err := http.NewRequestWithContext(w.t.Context(), method, w.URL+path, strings.NewReader(body))
	if err != nil {
		return HTTPResponse{}, err
	}
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := (&http.Client{Transport: BearerTransport(token), Timeout: testutil.WaitTimeout}).Do(request)
	if err != nil {
		return HTTPResponse{}, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	return HTTPResponse{response.StatusCode, response.Header, data}, err
}

// Operation is the writ/operation member of a result's _meta.
type Operation struct {
	ID       string        `json:"id"`
	State    events.State  `json:"state"`
	Reason   events.Reason `json:"reason"`
	Replayed bool          `json:"replayed"`
	Version  uint64        `json:"version"`
}

// MCPResponse is the response to an MCP request. JSON values are kept as raw text, so numbers lose no precision.
type MCPResponse struct {
	// HTTPResponse.Body is the JSON-RPC message, even if it arrived as a server-sent event.
	HTTPResponse
	// Either Result or Error is set, unless the request was rejected at the HTTP level.
	Result, Error jsontext.Value
	// The remaining fields are parsed from the result of a tool call. Text joins its text blocks.
	Operation
	IsError           bool
	Text              string
	StructuredContent jsontext.Value
}

// CallTool calls tool with MCP 2026-07-28. arguments is sent verbatim, even if it is not valid JSON, and so is each member of
// _meta in meta, such as `"writ/key":"k"`.
func (w *Writ) CallTool(token, tool, arguments string, meta ...string) MCPResponse {
	w.t.Helper()
	mcpResponse, err := w.TryCallTool(token, tool, arguments, meta...)
	w.requireNoError(err)
	return mcpResponse
}

// TryCallTool is like CallTool, but returns errors. Use it from another goroutine, or if the server may be killed.
func (w *Writ) TryCallTool(token, tool, arguments string, meta ...string) (MCPResponse, error) {
	return w.sendMCPRequest(token, "tools/call", fmt.Sprintf(`"name":%q,"arguments":%s,`, tool, arguments), meta, "Mcp-Name", tool)
}

// SendMCP sends an MCP request that has no parameters, such as tools/list.
func (w *Writ) SendMCP(token, method string) MCPResponse {
	w.t.Helper()
	mcpResponse, err := w.sendMCPRequest(token, method, "", nil)
	w.requireNoError(err)
	return mcpResponse
}

func (w *Writ) sendMCPRequest(token, method, params string, meta []string, header ...string) (MCPResponse, error) {
	meta = append([]string{`"io.modelcontextprotocol/protocolVersion":"` + MCP2026 + `"`, `"io.modelcontextprotocol/clientCapabilities":{}`}, meta...)
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s"_meta":{%s}}}`, method, params, strings.Join(meta, ","))
	response, err := w.TrySendHTTP(token, http.MethodPost, "/mcp", body,
		append(header, "Accept", "application/json, text/event-stream", "MCP-Protocol-Version", MCP2026, "Mcp-Method", method)...)
	if err != nil {
		return MCPResponse{}, err
	}
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		for line := range bytes.Lines(response.Body) {
			if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
				response.Body = bytes.TrimSpace(data)
			}
		}
	}
	var message struct {
		Result jsontext.Value `json:"result"`
		Error  jsontext.Value `json:"error"`
	}
	if err := json.Unmarshal(response.Body, &message); err != nil && response.Status == http.StatusOK {
		return MCPResponse{}, fmt.Errorf("decode JSON-RPC message: %w: %s", err, response)
	}
	if message.Result == nil {
		return MCPResponse{HTTPResponse: response, Error: message.Error}, nil
	}
	mcpResponse, err := ParseToolResult(message.Result)
	mcpResponse.HTTPResponse = response
	return mcpResponse, err
}

// ParseToolResult parses the JSON result of a tools/call request.
func ParseToolResult(result []byte) (MCPResponse, error) {
	var fields struct {
		Meta struct {
			Operation Operation `json:"writ/operation"`
		} `json:"_meta"`
		Content []struct {
			Text string `json:"text"`
		} `json:"content"`
		StructuredContent jsontext.Value `json:"structuredContent"`
		IsError           bool           `json:"isError"`
	}
	err := json.Unmarshal(result, &fields)
	var texts []string
	for _, block := range fields.Content {
		texts = append(texts, block.Text)
	}
	return MCPResponse{
		Status: http.StatusOK, Body: result, Result: result, Operation: fields.Meta.Operation,
		IsError: fields.IsError, Text: strings.Join(texts, "\n"), StructuredContent: fields.StructuredContent,
	}, err
}
