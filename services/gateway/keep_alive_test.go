package gateway

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"writ/events/mcpwire"
)

func TestSilentRequestGetsKeepAlives(t *testing.T) {
	const response = `{"jsonrpc":"2.0","id":1,"result":{}}`
	for duration, want := range map[time.Duration]string{time.Second: response, 70 * time.Second: ":\n\n:\n\n:\n\nevent: message\ndata: " + response + "\n\n"} {
		synctest.Test(t, func(t *testing.T) {
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/mcp", nil)
			r.Header.Set("Accept", "application/json, text/event-stream")
			req := &request{Message: mcpwire.Message{ID: []byte("1")}, w: w, r: r}
			defer req.startKeepAlives().Stop()
			time.Sleep(duration)
			req.respondWithResult(nil)
			if time.Sleep(time.Minute); w.Body.String() != want {
				t.Errorf("after %s: got %q, want %q", duration, w.Body, want)
			}
		})
	}
}
