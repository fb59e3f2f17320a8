package upstream

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/config"
	"writ/simulation/testutil"
)

func TestDoPreservesNumbersAndEnforcesLimits(t *testing.T) {
	test := func(t *testing.T, cfg config.Upstream) {
		s := newTestServer(t, cfg, Options{})
		listing, err := s.ListTools(t.Context())
		if err != nil || len(listing.Tools) != 11 || listing.Server != "peer 1.0" || !bytes.Contains(listing.Tools[0].Definition, []byte("9007199254740993")) {
			t.Fatalf("got %d tools from server %q, error %v; want 11 from peer 1.0 with exact numbers", len(listing.Tools), listing.Server, err)
		}
		oversized := newToolCall("oversized", `{}`)
		oversized.MaxBytes = 1000
		if r := s.Do(t.Context(), oversized); r.Outcome != TooLarge || !mcpwire.Split(r.Result).IsTrue("isError") || len(r.Result) > 1000 {
			t.Errorf("oversized result: got %v %.200s, want too large with isError", r.Outcome, r.Result)
		}
		if r := s.Do(t.Context(), newToolCall("echo", "{\"id\":\n9007199254740993,\"region\":\"é\"}")); r.Outcome != Completed || !bytes.Contains(r.Result, []byte("9007199254740993")) {
			t.Errorf("echo: got %v %s %s, want the exact number", r.Outcome, r.Result, r.Error)
		}
		if r := s.Do(t.Context(), newToolCall("reject", `{}`)); r.Outcome != Unknown || mcpwire.ParseErrorCode(r.Error) != mcpwire.CodeInvalidParams {
			t.Errorf("handler error: got %v %s, want unknown with invalid params", r.Outcome, r.Error)
		}
		stale := newToolCall("echo", `{}`)
		stale.Revision = "another"
		if r := s.Do(t.Context(), stale); r.Outcome != NotSent {
			t.Errorf("stale revision: got %v, want not sent", r.Outcome)
		}
	}
	runForEachTransport(t, test)
	test(t, startHTTPUpstream(t, newPeerHandler(mcpwire.ModernRevision, true)))
}

func TestDoRelaysProgressAndCancellation(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, cfg config.Upstream) {
		s := newTestServer(t, cfg, Options{})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		r := newToolCall("slow", `{}`)
		r.Meta = map[string]jsontext.Value{mcpwire.MetaProgress: []byte(`"mine"`)}
		r.OnNotification = func(method string, params []byte) {
			if method != mcpwire.Progress || mcpwire.Split(params).GetString(mcpwire.MetaProgress) != "mine" {
				t.Errorf("got %s %s, want progress with the caller's token", method, params)
			}
			cancel()
		}
		if resp := s.Do(ctx, r); resp.Outcome != Unknown {
			t.Fatalf("got outcome %v, want unknown", resp.Outcome)
		}
		testutil.WaitUntil(t, "the tool to be canceled", func() bool { return extractText(s.Do(t.Context(), newToolCall("cancelled", `{}`))) == "1" })
	})
}

func TestDoRelaysInputRequests(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, cfg config.Upstream) {
		s := newTestServer(t, cfg, Options{})
		r := newToolCall("elicit", `{}`)
		if resp := s.Do(t.Context(), r); resp.Outcome != Unknown && !mcpwire.Split(resp.Result).IsTrue("isError") {
			t.Errorf("without GetInput: got %v %s, want a failure", resp.Outcome, resp.Result)
		}
		r.Capabilities = []byte(`{"elicitation":{}}`)
		r.GetInput = func(_ context.Context, requests []byte) ([]byte, error) {
			return fmt.Appendf(nil, `{%q:{"action":"accept","content":{"name":"Ann"}}}`, mcpwire.Split(requests)[0].Name), nil
		}
		if got := extractText(s.Do(t.Context(), r)); got != "hello Ann again" {
			t.Errorf("got %q, want \"hello Ann again\"", got)
		}
	})
}

func TestServerRelaysChangeNotifications(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, cfg config.Upstream) {
		var changed, updated atomic.Bool
		s := newTestServer(t, cfg, Options{OnToolsChanged: func() { changed.Store(true) }, OnNotification: func(_ Scope, method string, _ []byte) {
			updated.CompareAndSwap(false, method == mcpwire.ResourceUpdated)
		}})
		if _, err := s.ListTools(t.Context()); err != nil {
			t.Fatal(err)
		}
		subscribe := newToolCall("", `{"uri":"test://r"}`)
		subscribe.Method = mcpwire.Subscribe
		if r := s.Do(t.Context(), subscribe); r.Outcome != Completed {
			t.Fatalf("subscribe: got %+v, want completed", r)
		}
		testutil.WaitUntil(t, "the tool list and resource notifications", func() bool {
			s.Do(t.Context(), newToolCall("change", `{}`))
			return changed.Load() && updated.Load()
		})
		listing, err := s.ListTools(t.Context())
		if !slices.ContainsFunc(listing.Tools, func(c events.Contract) bool { return c.Name == "added" }) {
			t.Errorf("listing lacks the added tool (error %v)", err)
		}
	})
}

func TestInstanceSettingSelectsSessions(t *testing.T) {
	scopes := []Scope{{"t", "ann", "1"}, {"t", "ann", "2"}, {"t", "bob", "1"}, {"u", "ann", "1"}}
	for instance, want := range map[string]int{"": 3, "client": 4, "shared": 1} {
		for _, cfg := range []config.Upstream{newChildConfig(mcpwire.LegacyRevision), startHTTPUpstream(t, newPeerHandler(mcpwire.LegacyRevision, false))} {
			cfg.Instance = instance
			s, sessions := newTestServer(t, cfg, Options{}), map[string]bool{}
			for _, scope := range slices.Concat(scopes, scopes) {
				r := newToolCall("identify", `{}`)
				r.Scope = scope
				sessions[extractText(s.Do(t.Context(), r))] = true
			}
			if len(sessions) != want {
				t.Errorf("instance %q: got %v, want %d", instance, sessions, want)
			}
		}
	}
}

func TestSlotLimitRejectsNewCallersWithoutEviction(t *testing.T) {
	for limit, cfg := range map[int]config.Upstream{maxProcesses: newChildConfig(mcpwire.LegacyRevision), maxSessions: startHTTPUpstream(t, newPeerHandler(mcpwire.LegacyRevision, false))} {
		cfg.Instance = "client"
		s, sessions := newTestServer(t, cfg, Options{}), map[string]bool{}
		newScope := func(i int) Scope { return Scope{"t", "ann", fmt.Sprint(i)} }
		identifySession := func(i int) Response {
			r := newToolCall("identify", `{}`)
			r.Scope = newScope(i)
			return s.Do(t.Context(), r)
		}
		for i := range limit {
			sessions[extractText(identifySession(i))] = true
		}
		for i := limit; i < 10*limit; i++ {
			if r := identifySession(i); r.Outcome != NotSent || r.Detail != errSlotLimit.Error() {
				t.Fatalf("caller %d with limit %d: got %s, want the slot limit error", i, limit, extractText(r))
			}
		}
		if first := extractText(identifySession(0)); len(sessions) != limit || !sessions[first] {
			t.Errorf("%d callers got %d sessions and the first now has %s, want one stable session each", limit, len(sessions), first)
		}
		s.CloseClientSession(newScope(0))
		if r := identifySession(limit); len(r.Result) == 0 || sessions[extractText(r)] {
			t.Errorf("after a slot was freed: got %s, want a new session", extractText(r))
		}
	}
}

func TestChildProcessLifecycle(t *testing.T) {
	t.Setenv("WRIT_TOKEN", "private")
	t.Setenv("CLOUD_SECRET", "private")
	s := newTestServer(t, newChildConfig(mcpwire.ModernRevision), Options{})
	if env := extractText(s.Do(t.Context(), newToolCall("env", `{}`))); strings.Contains(env, "=private") || !strings.Contains(env, "API_KEY=sesame") {
		t.Errorf("got environment %s, want only inherited and configured variables", env)
	}
	if r := s.Do(t.Context(), newToolCall("exit", `{}`)); r.Outcome != Unknown {
		t.Errorf("exit during a call: got %v, want unknown", r.Outcome)
	}
	if r := s.Do(t.Context(), newToolCall("identify", `{}`)); r.Outcome != Completed {
		t.Errorf("call after the exit: got %+v, want completed", r)
	}

	broken := newTestServer(t, newChildConfig("broken"), Options{Secrets: []string{"sesame-1234"}})
	if _, err := broken.ListTools(t.Context()); err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "cannot log in with [redacted]") {
		t.Errorf("failed start: got %v, want the exit status and redacted output", err)
	}
	if r := broken.Do(t.Context(), newToolCall("identify", `{}`)); r.Outcome != NotSent || strings.Contains(r.Detail, "log in") {
		t.Errorf("call after a failed start: got %+v, want not sent and no program output", r)
	}
	if _, err := newTestServer(t, config.Upstream{Command: []string{"no-such-program"}}, Options{}).ListTools(t.Context()); err == nil || !strings.Contains(err.Error(), "no-such-program") {
		t.Errorf("missing program: got %v, want an error that names it", err)
	}
}

// interceptToolCalls routes tools/call to h, and all other requests to an SDK server.
func interceptToolCalls(revision string, h func(w http.ResponseWriter, r *http.Request, id []byte)) http.Handler {
	next := newPeerHandler(revision, false)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if m := mcpwire.Split(body).ToMessage(); m.Method == mcpwire.CallTool {
			h(w, r, m.ID)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func TestHTTPResponseClassification(t *testing.T) {
	const rpcError = `{"jsonrpc":"2.0","id":ID,"error":{"code":%d,"message":"m"}}`
	for _, c := range []struct {
		status int // 0 aborts the connection
		body   string
		want   Outcome
	}{
		{0, "", Unknown}, {200, "<html>", Unknown}, {202, "", Unknown}, {303, "", Unknown}, {408, "", Unknown}, {500, "", Unknown}, {503, "", Unknown},
		{200, `{"jsonrpc":"2.0","id":999,"result":{}}`, Unknown},
		{200, fmt.Sprintf(rpcError, -32603), Unknown}, {400, fmt.Sprintf(rpcError, -32602), Unknown}, {404, fmt.Sprintf(rpcError, -32601), Unknown},
		{400, fmt.Sprintf(rpcError, -32020), Refused}, {307, "", Refused}, {401, "", Refused}, {429, "", Refused},
	} {
		var callCount atomic.Int32
		cfg := startHTTPUpstream(t, interceptToolCalls(mcpwire.ModernRevision, func(w http.ResponseWriter, _ *http.Request, id []byte) {
			if callCount.Add(1); c.status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, strings.Replace(c.body, "ID", string(id), 1))
		}))
		cfg.Headers = map[string]string{"Idempotency-Key": "k"}
		if r := newTestServer(t, cfg, Options{}).Do(t.Context(), newToolCall("echo", `{}`)); r.Outcome != c.want || callCount.Load() != 1 {
			t.Errorf("%d %s: %v after %d requests, want %v after 1", c.status, c.body, r.Outcome, callCount.Load(), c.want)
		}
	}
}

func TestHandshakeRejectsRedirectLoopsAndCrossOriginRedirects(t *testing.T) {
	var crossOriginCount atomic.Int32
	otherOrigin := startHTTPUpstream(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { crossOriginCount.Add(1) }))
	for _, location := range []string{otherOrigin.URL, "/again"} {
		cfg := startHTTPUpstream(t, http.RedirectHandler(location, http.StatusPermanentRedirect))
		if _, err := newTestServer(t, cfg, Options{}).ListTools(t.Context()); err == nil || !strings.Contains(err.Error(), "final URL") || crossOriginCount.Load() != 0 {
			t.Errorf("redirect to %s: got %v after %d cross-origin requests, want a redirect error and none", location, err, crossOriginCount.Load())
		}
	}
}

func TestUnboundedResultIsTooLarge(t *testing.T) {
	cfg := startHTTPUpstream(t, interceptToolCalls(mcpwire.ModernRevision, func(w http.ResponseWriter, _ *http.Request, _ []byte) {
		_, err := io.WriteString(w, `{"result":{"content":[{"type":"text","text":"`)
		for chunk := bytes.Repeat([]byte("x"), 1<<16); err == nil; {
			_, err = w.Write(chunk)
		}
	}))
	if r := newTestServer(t, cfg, Options{}).Do(t.Context(), newToolCall("echo", `{}`)); r.Outcome != TooLarge {
		t.Fatalf("got %+v, want too large", r)
	}
}

func TestInterruptedStreamResumesWithoutResend(t *testing.T) {
	var callCount atomic.Int32
	server := mcp.NewServer(&mcp.Implementation{Name: "peer"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "pay"}, func(_ context.Context, r *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		r.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: time.Millisecond})
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(callCount.Add(1))}}}, nil, nil
	})
	cfg := startHTTPUpstream(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)}))
	if got := extractText(newTestServer(t, cfg, Options{}).Do(t.Context(), newToolCall("pay", `{}`))); got != "1" || callCount.Load() != 1 {
		t.Fatalf("got %s after %d calls, want 1 after 1", got, callCount.Load())
	}
}

func TestDoHandlesSessionExpiryAndShutdown(t *testing.T) {
	var current atomic.Value
	current.Store(newPeerHandler(mcpwire.LegacyRevision, false))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current.Load().(http.Handler).ServeHTTP(w, r) }))
	s := newTestServer(t, config.Upstream{URL: server.URL + "/?key=sesame"}, Options{})
	first := extractText(s.Do(t.Context(), newToolCall("identify", `{}`)))

	current.Store(newPeerHandler(mcpwire.LegacyRevision, false)) // the new handler does not have the session
	r := s.Do(t.Context(), newToolCall("identify", `{}`))
	if r.Outcome == Refused {
		r = s.Do(t.Context(), newToolCall("identify", `{}`))
	}
	if r.Outcome != Completed || extractText(r) == first {
		t.Fatalf("after session expiry: got %+v, want completed in a new session", r)
	}

	_ = server.Config.Close()
	s.endpoint.transport.CloseIdleConnections()
	if r := s.Do(t.Context(), newToolCall("identify", `{}`)); r.Outcome != NotSent || strings.Contains(r.Detail, "sesame") {
		t.Fatalf("after server shutdown: got %+v, want not sent and no URL secret", r)
	}
}
