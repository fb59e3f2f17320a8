package e2e

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// outcomeReceiver is a webhook endpoint that verifies signatures, and records the outcomes that it accepts.
type outcomeReceiver struct {
	mu            sync.Mutex
	isRejecting   bool
	outcomesByKey map[string]api.OutcomeEvent
	// webhookIDsByKey has the webhook-id of the last request for each key, accepted or not.
	webhookIDsByKey map[string]string
}

// startOutcomeReceiver returns a receiver, and the notify section of a configuration that sends it the outcomes of effects.
func startOutcomeReceiver(t *testing.T) (*outcomeReceiver, string) {
	secret := "whsec_" + strings.Repeat("dGVz", 8)
	verifier := testutil.Must(standardwebhooks.NewWebhook(secret))
	receiver := &outcomeReceiver{outcomesByKey: map[string]api.OutcomeEvent{}, webhookIDsByKey: map[string]string{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var payload struct {
			Type string           `json:"type"`
			Data api.OutcomeEvent `json:"data"`
		}
		body, err := io.ReadAll(r.Body)
		if err != nil || json.Unmarshal(body, &payload) != nil || payload.Type != "operation.ended" {
			return
		}
		if err := verifier.Verify(body, r.Header); err != nil {
			t.Errorf("verify %s: %v", body, err)
		}
		receiver.mu.Lock()
		defer receiver.mu.Unlock()
		key, id := payload.Data.Key, r.Header.Get("Webhook-Id")
		if previous, isRetry := receiver.webhookIDsByKey[key]; isRetry && previous != id {
			t.Errorf("the retry for %s has webhook-id %s, want %s", key, id, previous)
		}
		if receiver.webhookIDsByKey[key] = id; receiver.isRejecting {
			w.WriteHeader(http.StatusInternalServerError)
		} else {
			receiver.outcomesByKey[key] = payload.Data
		}
	}))
	t.Cleanup(server.Close)
	return receiver, fmt.Sprintf("notify: {desktop: off, webhooks: [{url: %q, secret: %q, outcomes: effects}]}\n", server.URL, secret)
}

// waitUntil polls condition with r.mu held.
func (r *outcomeReceiver) waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	testutil.WaitUntil(t, description, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return condition()
	})
}

func (r *outcomeReceiver) setRejecting(isRejecting bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isRejecting = isRejecting
}

func TestOutcomeWebhookIsDeliveredAcrossRestarts(t *testing.T) {
	t.Parallel()
	receiver, notifyConfig := startOutcomeReceiver(t)
	bank := ledger.Start(t)
	f := &approvalFixture{Writ: harness.Start(t, formatApprovalConfig(bank)), t: t}
	f.agentToken = f.MintAgentToken("dana", "planner")
	f.submit(f.agentToken, formatPaymentIntent("before-webhook", 1, ""), events.Committed)
	f.WriteConfig(formatApprovalConfig(bank) + notifyConfig)
	f.MustRun("reload")

	receiver.setRejecting(true)
	f.submit(f.agentToken, formatPaymentIntent("first", 1, ""), events.Committed)
	f.submit(f.agentToken, `{"tool":"echo","args":{},"key":"read"}`, events.Committed)
	f.submit(f.MintAgentToken("dana", "planner", "--tenant", "acme"), formatPaymentIntent("other-tenant", 1, ""), events.NotStarted)
	deniedID := f.submit(f.agentToken, formatPaymentIntent("denied", 20, `,"run":"chat","turn":"1","correlation":"ticket-7"`), events.AwaitingApproval)
	f.MustRun("deny", deniedID, "--message", "too much")
	receiver.waitUntil(t, "a rejected delivery", func() bool { return receiver.webhookIDsByKey["first"] != "" })
	f.Kill()
	receiver.setRejecting(false)
	f.Start()
	f.submit(f.agentToken, formatPaymentIntent("last", 1, ""), events.Committed)
	receiver.waitUntil(t, "three outcomes", func() bool { return len(receiver.outcomesByKey) >= 3 })

	receiver.mu.Lock()
	defer receiver.mu.Unlock()
	if keys := slices.Sorted(maps.Keys(receiver.outcomesByKey)); !slices.Equal(keys, []string{"denied", "first", "last"}) {
		t.Errorf("got outcomes for %q, want denied, first and last", keys)
	}
	got := receiver.outcomesByKey["denied"]
	want := api.OutcomeEvent{
		ID: deniedID, Tenant: "default", Upstream: "bank", URL: f.URL + "/operations/" + deniedID, Cursor: got.Cursor, Time: got.Time,
		Operation: deniedID, Tool: "pay", State: events.NotStarted, Reason: events.ApprovalDenied,
		Key: "denied", Run: "chat", Correlation: "ticket-7", Subject: "dana", Actor: "planner", Message: "too much",
	}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
