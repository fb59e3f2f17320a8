package upstream

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events/mcpwire"
	"writ/services/config"
	"writ/simulation/testutil"
)

func writeResult(w http.ResponseWriter, id []byte, result string) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(mcpwire.Message{ID: id, Result: []byte(result)}.Append(nil))
}

func formatTextResult(text string) string {
	return fmt.Sprintf(`{"content":[{"type":"text","text":%q}]}`, text)
}

func TestCookiesAreNeverSharedBetweenSubjects(t *testing.T) {
	for _, c := range []struct{ revision, instance, handshakeCookie string }{
		{mcpwire.ModernRevision, "", ""}, {mcpwire.LegacyRevision, "", "node=7"}, {mcpwire.LegacyRevision, "shared", "node=7"},
	} {
		var callCount atomic.Int32
		next := interceptToolCalls(c.revision, func(w http.ResponseWriter, r *http.Request, id []byte) {
			if _, err := r.Cookie("user"); err != nil {
				w.Header().Set("Set-Cookie", fmt.Sprint("user=", callCount.Add(1)))
			}
			writeResult(w, id, formatTextResult(r.Header.Get("Cookie")))
		})
		cfg := startHTTPUpstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get(mcpwire.HeaderSession) == "" && r.Header.Get(mcpwire.HeaderMethod) != mcpwire.CallTool {
				w.Header().Set("Set-Cookie", "node=7")
			}
			next.ServeHTTP(w, r)
		}))
		cfg.Instance = c.instance
		s := newTestServer(t, cfg, Options{})
		for i, subject := range []string{"ann", "bob", "ann", "bob"} {
			r, want := newToolCall("echo", `{}`), c.handshakeCookie
			if r.Subject = subject; i >= 2 {
				want = strings.TrimPrefix(fmt.Sprint(want, "; user=", i-1), "; ")
			}
			if got := extractText(s.Do(t.Context(), r)); got != want {
				t.Errorf("%+v, call %d by %s: got the cookies %q, want %q", c, i, subject, got, want)
			}
		}
	}
}

func TestLostSessionIsReplacedBeforeCall(t *testing.T) {
	for _, status := range []int{http.StatusGone, http.StatusInternalServerError, http.StatusServiceUnavailable} {
		var lostID atomic.Value
		next := newPeerHandler(mcpwire.LegacyRevision, false)
		s := newTestServer(t, startHTTPUpstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get(mcpwire.HeaderSession) == lostID.Load() {
				w.WriteHeader(status)
				return
			}
			next.ServeHTTP(w, r)
		})), Options{})
		first := extractText(s.Do(t.Context(), newToolCall("identify", `{}`)))
		lostID.Store(strings.Fields(first)[1])
		s.acquireNewestSlot().session.link.(*httpLink).lastConfirmedAt.Store(0) // as after 5 idle seconds
		if r := s.Do(t.Context(), newToolCall("identify", `{}`)); r.Outcome != Completed || extractText(r) == first {
			t.Errorf("after status %d: got %s, want a result from a new session", status, extractText(r))
		}
	}
}

func TestSSEUpstreamNeverResendsInterruptedCall(t *testing.T) {
	peer, streamBroken := newPeer("2024-11-05"), make(chan struct{})
	server := httptest.NewServer(mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return peer }, nil))
	t.Cleanup(server.Close)
	var callCount atomic.Int32
	mcp.AddTool(peer, &mcp.Tool{Name: "pay"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		callCount.Add(1)
		server.CloseClientConnections()
		close(streamBroken)
		return nil, nil, nil
	})
	s := newTestServer(t, config.Upstream{URL: server.URL}, Options{})
	if r := s.Do(t.Context(), newToolCall("pay", `{}`)); r.Outcome != Unknown {
		t.Errorf("got %s, want an unknown outcome", extractText(r))
	}
	<-streamBroken
	testutil.WaitUntil(t, "a new session", func() bool { return s.Do(t.Context(), newToolCall("identify", `{}`)).Outcome == Completed })
	if callCount.Load() != 1 {
		t.Errorf("pay ran %d times, want 1", callCount.Load())
	}
}

func TestSSEEndpointAtAnotherOriginIsRefused(t *testing.T) {
	var otherOriginCount atomic.Int32
	otherOrigin := startHTTPUpstream(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { otherOriginCount.Add(1) }))
	cfg := startHTTPUpstream(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", mcpwire.EventStreamType)
		_, _ = fmt.Fprintf(w, "event: endpoint\ndata: %s\n\n", otherOrigin.URL)
	}))
	if _, err := newTestServer(t, cfg, Options{}).ListTools(t.Context()); err == nil || !strings.Contains(err.Error(), "another origin") || otherOriginCount.Load() != 0 {
		t.Errorf("got %v after %d requests to the other origin, want a refusal and none", err, otherOriginCount.Load())
	}
}

func TestSlotLimitIsConfigurableAndLogged(t *testing.T) {
	var log bytes.Buffer
	cfg := newChildConfig(mcpwire.LegacyRevision)
	cfg.MaxInstances = 1
	s, r := newTestServer(t, cfg, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}), newToolCall("identify", `{}`)
	s.Do(t.Context(), r)
	r.Subject = "bob"
	if got := s.Do(t.Context(), r); got.Outcome != NotSent || !strings.Contains(log.String(), "max_instances=1") {
		t.Errorf("got %s and the log %q, want a refusal that is logged", extractText(got), log.String())
	}
}

func TestServerTaskIsPolledToItsResult(t *testing.T) {
	const inputRequired = `{"status":"input_required","pollIntervalMs":1,"inputRequests":{"name":{"method":"elicitation/create","params":{}}}}`
	for _, c := range []struct {
		lastState string
		want      Outcome
	}{
		{`{"status":"completed","result":` + formatTextResult("done") + `}`, Completed},
		{`{"status":"failed","error":{"code":-32020,"message":"m"}}`, Unknown},
		{`{"status":"working","pollIntervalMs":1}`, Unknown},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var callCount, pollCount, updateCount, cancelCount atomic.Int32
		cfg := startHTTPUpstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			m, result := mcpwire.Split(body).ToMessage(), `{}`
			switch m.Method {
			case mcpwire.Discover:
				result = `{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}}`
			case "tools/list":
				result = `{"tools":[{"name":"research"}]}`
			case mcpwire.CallTool:
				if callCount.Add(1); bytes.Contains(body, []byte(mcpwire.TasksExtension)) {
					result = `{"resultType":"task","taskId":"t1","status":"working","pollIntervalMs":1}`
				}
			case "tasks/update":
				updateCount.Add(1)
			case "tasks/cancel":
				cancelCount.Add(1)
			case "tasks/get":
				switch result = c.lastState; pollCount.Add(1) {
				case 1:
					w.WriteHeader(http.StatusBadGateway)
					return
				case 2, 3:
					result = inputRequired
				case 5:
					cancel()
				}
			}
			writeResult(w, m.ID, result)
		}))
		r := newToolCall("research", `{}`)
		r.GetInput = func(context.Context, []byte) ([]byte, error) { return []byte(`{"name":{"action":"accept"}}`), nil }
		got := newTestServer(t, cfg, Options{}).Do(ctx, r)
		if got.Outcome != c.want || c.want == Completed && extractText(got) != "done" || callCount.Load() != 1 || updateCount.Load() != 1 {
			t.Errorf("%s: got %s after %d calls and %d updates, want %v after one of each", c.lastState, extractText(got), callCount.Load(), updateCount.Load(), c.want)
		}
		if ctx.Err() != nil {
			testutil.WaitUntil(t, "the task to be cancelled", func() bool { return cancelCount.Load() == 1 })
		}
	}
}
