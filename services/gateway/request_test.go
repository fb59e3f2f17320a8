package gateway

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"writ/bus/inflight"
	"writ/events"
	"writ/events/mcpwire"
)

func TestParseRequest(t *testing.T) {
	const legacyCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay"}}`
	modernCall := strings.Replace(legacyCall, `"pay"`,
		`"pay","_meta":{"`+mcpwire.MetaRevision+`":"`+mcpwire.ModernRevision+`","`+mcpwire.MetaCapabilities+`":{}}`, 1)
	newModernHeaders := func(method, name string) map[string]string {
		return map[string]string{mcpwire.HeaderRevision: mcpwire.ModernRevision, mcpwire.HeaderMethod: method, mcpwire.HeaderName: name}
	}
	for _, test := range []struct {
		name, body string
		headers    map[string]string
		wantModern bool
		// wantStatus is 0 if the request is accepted.
		wantStatus  int
		wantMessage string
	}{
		{name: "legacy call", body: legacyCall},
		{name: "client response", body: `{"jsonrpc":"2.0","id":"a","result":{}}`},
		{name: "modern call", body: modernCall, headers: newModernHeaders("tools/call", "pay"), wantModern: true},
		{name: "wrong content type", body: legacyCall, headers: map[string]string{"Content-Type": "text/plain"}, wantStatus: 415, wantMessage: "Content-Type"},
		{name: "batch", body: "[]", wantStatus: 400, wantMessage: "a batch with at least one"},
		{name: "duplicate member", body: `{"jsonrpc":"2.0","id":1,"id":2,"method":"ping"}`, wantStatus: 400, wantMessage: "not valid JSON"},
		{name: "object as id", body: `{"jsonrpc":"2.0","id":{},"method":"ping"}`, wantStatus: 400, wantMessage: "id must be"},
		{name: "missing jsonrpc", body: `{"id":1,"method":"ping"}`, wantStatus: 400, wantMessage: "2.0"},
		{name: "missing method", body: `{"jsonrpc":"2.0","id":1}`, wantStatus: 400, wantMessage: "a method, result or error"},
		{name: "missing revision header", body: modernCall, wantStatus: 400, wantMessage: mcpwire.HeaderRevision + " header is missing"},
		{name: "unsupported revision", body: legacyCall, headers: map[string]string{mcpwire.HeaderRevision: "2099-01-01"}, wantStatus: 400, wantMessage: "unsupported"},
		{name: "modern call without _meta", body: legacyCall, headers: newModernHeaders("tools/call", "pay"), wantStatus: 400, wantMessage: "_meta lacks"},
		{name: "method header mismatch", body: modernCall, headers: newModernHeaders("ping", "pay"), wantStatus: 400, wantMessage: mcpwire.HeaderMethod + " header does not agree"},
		{name: "name header mismatch", body: modernCall, headers: newModernHeaders("tools/call", "echo"), wantStatus: 400, wantMessage: mcpwire.HeaderName + " header does not agree"},
	} {
		t.Run(test.name, func(t *testing.T) {
			recorder := httptest.NewRecorder()
			req := &request{w: recorder, r: httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/mcp", strings.NewReader(test.body)), principal: new(events.Principal)}
			req.r.Header.Set("Content-Type", "application/json; charset=utf-8")
			for name, value := range test.headers {
				req.r.Header.Set(name, value)
			}
			isAccepted := req.parseRequest(inflight.New(inflight.Options{Dir: t.TempDir()}))
			if test.wantStatus == 0 && (!isAccepted || req.isModern != test.wantModern) {
				t.Errorf("got isModern %t and response %q, want isModern %t and no response", req.isModern, recorder.Body, test.wantModern)
			}
			if test.wantStatus != 0 && (isAccepted || recorder.Code != test.wantStatus || !strings.Contains(recorder.Body.String(), test.wantMessage)) {
				t.Errorf("got response %d %s, want %d with %q", recorder.Code, recorder.Body, test.wantStatus, test.wantMessage)
			}
		})
	}
}

func TestRequestStateIsBoundToRequest(t *testing.T) {
	newToolCall := func(tool, args string) *call {
		return &call{args: []byte(args), req: &request{Method: mcpwire.CallTool, params: mcpwire.NewObject("name", mcpwire.Quote(tool))}}
	}
	state := newToolCall("pay", `{"id":"a"}`).buildRequestState("op", 2)
	for _, test := range []struct {
		name, tool, args, state string
		want                    bool
	}{
		{"equivalent arguments", "pay", `{ "id": "a" }`, state, true},
		{"other arguments", "pay", `{"id":"b"}`, state, false},
		{"other tool", "refund", `{"id":"a"}`, state, false},
		{"altered round", "pay", `{"id":"a"}`, strings.Replace(state, ".2.", ".3.", 1), false},
		{"malformed state", "pay", `{"id":"a"}`, "op", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			if opID, round, ok := newToolCall(test.tool, test.args).parseRequestState(test.state); ok != test.want || ok && (opID != "op" || round != 2) {
				t.Errorf("parseRequestState() = %q, %d, %t; want ok = %t", opID, round, ok, test.want)
			}
		})
	}
}
