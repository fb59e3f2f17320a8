package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil/process"
)

const mcpRevision = "2026-07-28"

// caller sends intents with one token over one protocol. send returns when the operation has finished or is awaiting approval.
type caller struct {
	name string
	send func(api.Intent) *api.Operation
}

func (f *fixture) newCallers(token string) []caller {
	return []caller{f.newBusCaller(f.connectBus(token)), f.newHTTPMCPCaller(token), f.newStdioCaller(token), f.newAPICaller(token), f.newCLICaller(token)}
}

// sendExpecting sends intent, and aborts the scenario unless the operation reaches state.
func (f *fixture) sendExpecting(state events.State, c caller, intent api.Intent) *api.Operation {
	op := c.send(intent)
	f.require(op.State == state, "%s over %s has state %s, expected %s: %s %s", intent.Tool, c.name, op.State, state, op.Reason, op.Detail)
	return op
}

// commitIntent sends intent, and aborts the scenario unless it is executed and commits.
func (f *fixture) commitIntent(c caller, intent api.Intent) *api.Operation {
	op := f.sendExpecting(events.Committed, c, intent)
	f.require(!op.Replayed, "%s over %s was replayed, expected a new execution", intent.Tool, c.name)
	return op
}

func newIntent(tool string, n int, args []byte) api.Intent {
	return api.Intent{Tool: tool, Args: args, Key: fmt.Sprint("k", n)}
}

// newCallFunc returns a row function that calls tool through c with small arguments.
func (f *fixture) newCallFunc(c caller, tool string) func(int) {
	return func(n int) { f.commitIntent(c, newIntent(tool, n, buildArguments(n))) }
}

// newDirectFunc returns a row function that calls each of tools in order, without writ.
func (f *fixture) newDirectFunc(tools ...string) func(int) {
	return func(n int) {
		for _, tool := range tools {
			f.callDirect(newIntent(tool, n, buildArguments(n)))
		}
	}
}

func (f *fixture) callDirect(intent api.Intent) { f.parseMCPResponse(f.postMCP(f.toolURL, "", intent)) }

func (f *fixture) newBusCaller(busClient *client.Client) caller {
	return caller{"bus", func(intent api.Intent) *api.Operation {
		op, err := busClient.Call(f.ctx, intent)
		f.requireNoError(err)
		return op
	}}
}

func (f *fixture) newAPICaller(token string) caller {
	return caller{"api", func(intent api.Intent) *api.Operation {
		return decodeJSON[api.Operation](f, f.requestAPI(token, "POST /v1/intents", f.encodeIntent(intent)))
	}}
}

func (f *fixture) newCLICaller(token string) caller {
	return caller{"cli", func(intent api.Intent) *api.Operation {
		cmd := f.newCommand(token, "call", intent.Tool, "-", "--json", "--key", intent.Key)
		cmd.Stdin = bytes.NewReader(intent.Args)
		stdout, err := f.runCommand(cmd)
		f.require(len(stdout) > 0, "%v", err) // The exit code is also nonzero if the call is awaiting approval.
		return decodeJSON[api.Operation](f, stdout)
	}}
}

func (f *fixture) newHTTPMCPCaller(token string) caller {
	return f.newMCPCaller("mcp", func(intent api.Intent) []byte { return f.postMCP(f.url+"/mcp", token, intent) })
}

// newStdioCaller returns a caller that uses writ connect. It is not safe for concurrent use.
func (f *fixture) newStdioCaller(token string) caller {
	cmd := f.newCommand(token, "connect")
	in, stdinErr := cmd.StdinPipe()
	out, stdoutErr := cmd.StdoutPipe()
	f.requireNoError(errors.Join(stdinErr, stdoutErr))
	bridge, err := process.Start(cmd)
	f.requireNoError(err)
	// The bridge must be killed: if it outlived the server, it would start a new one.
	f.bridgePIDs, f.closers = append(f.bridgePIDs, bridge.PID()), append(f.closers, bridge.Kill)
	lines := bufio.NewReaderSize(out, 1<<16)
	return f.newMCPCaller("stdio", func(intent api.Intent) []byte {
		_, err := in.Write(encodeToolCall(intent))
		f.requireNoError(err)
		line, err := lines.ReadBytes('\n')
		f.requireNoError(err)
		return line
	})
}

func (f *fixture) newMCPCaller(name string, exchange func(api.Intent) []byte) caller {
	return caller{name, func(intent api.Intent) *api.Operation {
		op := f.parseMCPResponse(exchange(intent))
		for op.State.IsRunning() && op.State != events.AwaitingApproval {
			op = f.parseMCPResponse(exchange(api.Intent{Tool: "writ_wait", Args: fmt.Appendf(nil, `{"operation":%q}`, op.ID)}))
		}
		return op
	}}
}

func encodeToolCall(intent api.Intent) []byte {
	key := ""
	if intent.Key != "" {
		key = fmt.Sprintf(`"writ/key":%q,`, intent.Key)
	}
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s,"_meta":{%s`+
		`"io.modelcontextprotocol/protocolVersion":%q,"io.modelcontextprotocol/clientCapabilities":{}}}}`+"\n", intent.Tool, []byte(intent.Args), key, mcpRevision)
}

func (f *fixture) postMCP(url, token string, intent api.Intent) []byte {
	body, _ := f.sendHTTP(http.MethodPost, url, encodeToolCall(intent), "Authorization", "Bearer "+token, "Accept", "application/json, text/event-stream",
		"Mcp-Protocol-Version", mcpRevision, "Mcp-Method", "tools/call", "Mcp-Name", intent.Tool)
	if !bytes.HasPrefix(body, []byte("{")) { // The body is an event stream, whose last event is the response.
		body = body[bytes.LastIndex(body, []byte("\ndata:"))+len("\ndata:"):]
	}
	return body
}

func (f *fixture) parseMCPResponse(message []byte) *api.Operation {
	result := decodeJSON[struct {
		Result *struct {
			StructuredContent jsontext.Value `json:"structuredContent"`
			Meta              struct {
				Operation api.Operation `json:"writ/operation"`
			} `json:"_meta"`
		} `json:"result"`
	}](f, message).Result
	f.require(result != nil, "an MCP call failed: %s", message)
	result.Meta.Operation.Result = result.StructuredContent
	return &result.Meta.Operation
}

// requestAPI sends a request to the HTTP API. requestLine has the form "METHOD /path".
func (f *fixture) requestAPI(token, requestLine string, body []byte) []byte {
	method, path, _ := strings.Cut(requestLine, " ")
	responseBody, _ := f.sendHTTP(method, f.url+path, body, "Authorization", "Bearer "+token)
	return responseBody
}

// signInToConsole signs a user in, and returns a function that loads a console page.
func (f *fixture) signInToConsole(token string) func(path string) {
	_, link, _ := strings.Cut(decodeJSON[api.SignInLink](f, f.requestAPI(token, "POST /v1/links", nil)).URL, "#")
	body, header := f.sendHTTP(http.MethodPost, f.url+"/session/link", fmt.Appendf(nil, `{"link":%q}`, link), "Origin", f.url)
	cookie, _, _ := strings.Cut(header.Get("Set-Cookie"), ";")
	key := (*decodeJSON[map[string]string](f, body))["key"]
	return func(path string) {
		f.sendHTTP(http.MethodGet, f.url+path, nil, "Cookie", cookie, "Writ-Session-Key", key)
	}
}

var httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}

// sendHTTP sends a request, and aborts the scenario unless it succeeds. header holds alternating names and values.
func (f *fixture) sendHTTP(method, url string, body []byte, header ...string) ([]byte, http.Header) {
	request, err := http.NewRequestWithContext(f.ctx, method, url, bytes.NewReader(body))
	f.requireNoError(err)
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := httpClient.Do(request)
	f.requireNoError(err)
	responseBody, err := io.ReadAll(response.Body)
	f.requireNoError(cmp.Or(err, response.Body.Close()))
	f.require(response.StatusCode < 300, "%s %s: %s: %s", method, url, response.Status, responseBody)
	return responseBody, response.Header
}

func (f *fixture) encodeIntent(intent api.Intent) []byte {
	text, err := json.Marshal(intent)
	f.requireNoError(err)
	return text
}

func decodeJSON[T any](f *fixture, text []byte) *T {
	v := new(T)
	err := json.Unmarshal(text, v)
	f.require(err == nil, "decode JSON: %v: %s", err, text)
	return v
}
