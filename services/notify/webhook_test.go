package notify

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"writ/events"
	"writ/services/config"
)

func TestParseRetryAfter(t *testing.T) {
	now := time.Date(2027, 1, 5, 18, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-5": 0, "120": 2 * time.Minute, "99999999999999999999": time.Hour,
		"Tue, 05 Jan 2027 18:20:00 GMT": 20 * time.Minute, "Tue, 05 Jan 2027 17:00:00 GMT": 0, "Fri, 05 Jan 2029 18:00:00 GMT": time.Hour,
	} {
		if got := parseRetryAfter(value, now); got != want {
			t.Errorf("parseRetryAfter(%q) = %s, want %s", value, got, want)
		}
	}
}

func TestWebhookStopsAfterGoneOrRetryAfterDate(t *testing.T) {
	for status, retryAfter := range map[int]string{http.StatusGone: "", http.StatusTooManyRequests: time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)} {
		var requestCount atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requestCount.Add(1)
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(status)
		}))
		t.Cleanup(server.Close)
		s := New(newTestOptions())
		for _, opID := range []string{"op1", "op2", "op3"} {
			if err := s.Reload(t.Context(), config.Notify{Desktop: "off", Webhooks: []config.Webhook{{URL: server.URL, Secret: testSecret}}}); err != nil {
				t.Fatal(err)
			}
			s.channels[0].sendDue(t.Context(), buildNotifications([]*events.Op{newAwaitingApprovalOp(opID, "default")}), &s.opts)
		}
		if got := requestCount.Load(); got != 1 {
			t.Errorf("got %d requests to an endpoint with status %d, want 1", got, status)
		}
	}
}
