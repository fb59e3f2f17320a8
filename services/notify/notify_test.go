package notify

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"writ/events"
	"writ/services/config"
)

var testSecret = "whsec_" + strings.Repeat("dGVz", 8)

type receivedRequest struct {
	header http.Header
	body   string
}

func newAwaitingApprovalOp(id, tenant string) *events.Op {
	return &events.Op{ID: id, Tenant: tenant, Subject: "ann", Actor: "<!channel>", Tool: "pay", State: events.AwaitingApproval}
}

func newTestOptions(inbox ...*events.Op) Options {
	return Options{
		IsSender:  func() bool { return true },
		ListInbox: func(context.Context) ([]*events.Op, error) { return inbox, nil },
		ReadArguments: func(context.Context, *events.Op) ([]byte, string, error) {
			return []byte(`{"to":9007199254740993}`), "<!channel> urgent", nil
		},
		BuildPageURL: func(op string) string { return "https://writ.example/ops/" + op },
		Logger:       slog.New(slog.DiscardHandler),
		PollInterval: time.Nanosecond,
	}
}

// startReceiver starts a webhook endpoint that responds with statuses in order, and then with 200. It returns the URL and a
// channel of the received requests.
func startReceiver(t *testing.T, statuses ...int) (string, chan receivedRequest) {
	got, statusQueue := make(chan receivedRequest, 100), make(chan int, 100)
	for _, s := range statuses {
		statusQueue <- s
	}
	close(statusQueue)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- receivedRequest{r.Header, string(body)}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(max(<-statusQueue, http.StatusOK))
	}))
	t.Cleanup(server.Close)
	return server.URL, got
}

func TestWebhookIsSignedAndRetriedUntilDelivered(t *testing.T) {
	url, got := startReceiver(t, http.StatusInternalServerError, http.StatusTemporaryRedirect)
	inbox := []*events.Op{newAwaitingApprovalOp("other", "acme"), newAwaitingApprovalOp("op1", "default")}
	s, cfg := New(newTestOptions()), config.Notify{Desktop: "off", Webhooks: []config.Webhook{{URL: url, Secret: testSecret}}}
	for range 10 {
		if err := s.Reload(t.Context(), cfg); err != nil {
			t.Fatal(err)
		}
		c := s.channels[0]
		c.sendDue(t.Context(), buildNotifications(inbox), &s.opts)
		// Skip the retry delay.
		for id, state := range c.deliveriesByID {
			state.nextAttemptAt = time.Time{}
			c.deliveriesByID[id] = state
		}
	}
	if len(got) != 3 {
		t.Fatalf("got %d requests, want 3: two failures and one delivery", len(got))
	}
	verifier, _ := standardwebhooks.NewWebhook(testSecret)
	for range 3 {
		d := <-got
		if err := verifier.Verify([]byte(d.body), d.header); err != nil || d.header.Get("Webhook-Id") != "op1_requested_0" {
			t.Errorf("got headers %v and verification error %v, want a valid signature and ID op1_requested_0", d.header, err)
		}
		if !strings.Contains(d.body, `"type":"approval.requested"`) || strings.Contains(d.body, "arguments") || strings.Contains(d.body, "urgent") {
			t.Errorf("got body %s, want type approval.requested and no arguments", d.body)
		}
	}
}

func TestUnresponsiveWebhookDoesNotBlockOthers(t *testing.T) {
	unresponsive := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
	t.Cleanup(unresponsive.Close)
	url, got := startReceiver(t)
	opts := newTestOptions(newAwaitingApprovalOp("op1", "default"))
	opts.PollInterval = time.Millisecond
	s := New(opts)
	if err := s.Reload(t.Context(), config.Notify{Desktop: "off", Webhooks: []config.Webhook{{URL: unresponsive.URL, Secret: testSecret}, {URL: url, Format: "slack", IncludeArguments: true}}}); err != nil {
		t.Fatal(err)
	}
	go s.Run(t.Context())
	want := `{"text":"writ: pay is awaiting approval. https://writ.example/ops/op1","blocks":[` +
		`{"type":"section","text":{"type":"plain_text","text":"pay at , called by <!channel> for ann, is awaiting approval."}},` +
		`{"type":"section","text":{"type":"plain_text","text":"{\"to\":9007199254740993}"}},` +
		`{"type":"section","text":{"type":"plain_text","text":"The agent's justification, unverified: <!channel> urgent"}},`
	if d := <-got; !strings.HasPrefix(d.body, want) {
		t.Errorf("got body %s, want prefix %s", d.body, want)
	}
}

func TestCheckConfigRejectsInvalidWebhooks(t *testing.T) {
	for _, hook := range []config.Webhook{
		{URL: "https://a.example"}, {URL: "https://a.example", Secret: "whsec_c2hvcnQ="}, {URL: "http://a.example", Secret: testSecret},
		{URL: "https://a.example", Format: "slack", Outcomes: "all"},
	} {
		if CheckConfig(config.Notify{Webhooks: []config.Webhook{hook}}) == nil {
			t.Errorf("Check(%+v): got nil, want an error", hook)
		}
	}
}

func TestSanitizeNameReplacesSpecialCharacters(t *testing.T) {
	const want = "zoë _b___x________"
	if got := sanitizeName("zoë <b>$(x)\"@\n\u202e]]>"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
