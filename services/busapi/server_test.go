package busapi

import (
	"encoding/json/v2"
	"errors"
	"strings"
	"testing"

	"writ/bus"
	"writ/events"
	"writ/events/api"
	"writ/services/ingress/ingresstest"
)

// testServer is a Server whose responses arrive on a channel.
type testServer struct {
	*Server
	responses chan string
}

func newTestServer(t *testing.T) *testServer {
	t.Helper()
	s := &testServer{newServer(t.Context(), Options{Ingress: ingresstest.Start(t).Service}), make(chan string, 8)}
	s.sendResponse = func(_ bus.Request, data []byte) error { s.responses <- string(data); return nil }
	return s
}

// sendRequest returns the first response to a request by the subject ann.
func (s *testServer) sendRequest(verb, body string) string {
	s.buildHandlers()[verb](bus.Request{Principal: ingresstest.NewAgent("ann"), Verb: verb, Data: []byte(body)})
	return <-s.responses
}

func TestVerbResponses(t *testing.T) {
	for _, test := range []struct{ name, verb, body, want string }{
		{"call", api.VerbCall, `{"tool":"pay","key":"new","args":{"id":"b"}}`, `"state":"committed"`},
		{"call with deferred result", api.VerbCall, `{"tool":"echo","args":{"id":"` + strings.Repeat("x", 1<<20) + `end"}}`, `xend"}`},
		{"submit", api.VerbSubmit, `{"tool":"pay","key":"new","args":{"id":"b"}}`, `"state":"started"`},
		{"submit plan", api.VerbSubmit, `{"key":"new","plan":{"steps":[{"name":"a","tool":"echo","args":{"id":"a"}}]}}`, `"steps":[{"name":"a"`},
		{"status by key", api.VerbStatus, `{"key":"committed"}`, `"structuredContent":{"id":"a"}`},
		{"status of unknown key", api.VerbStatus, `{"key":"unknown"}`, `"reason":"not_found"`},
		{"status without target", api.VerbStatus, ``, "by its id or by its key"},
		{"wait for ended operation", api.VerbWait, `{"operation":"OP_ID"}`, `"state":"committed"`},
		{"cancel by key", api.VerbCancel, `{"key":"awaiting"}`, `"reason":"cancelled"`},
		{"repeat", api.VerbRepeat, `{"operation":"OP_ID"}`, `"earlier":"OP_ID"`},
		{"compensate", api.VerbCompensate, `{"operation":"OP_ID"}`, `"tool":"refund"`},
		{"list tools", api.VerbListTools, ``, `"name":"refund"`},
		{"revoke own grant", api.VerbRevoke, ``, `"grant":"agent-ann"`},
		{"syntax error", api.VerbCall, `{"tool":`, "not valid JSON"},
		{"unknown member", api.VerbCall, `{"tool":"pay","kye":"k"}`, `the call request is invalid: unknown name \"kye\" at \"/kye\"`},
		{"wrong type", api.VerbCall, `{"tool":7}`, "expected a string"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newTestServer(t)
			s.sendRequest(api.VerbCall, `{"tool":"pay","key":"awaiting","args":{"id":"a","amount":101}}`)
			var committed api.Operation
			if err := json.Unmarshal([]byte(s.sendRequest(api.VerbCall, `{"tool":"pay","key":"committed","args":{"id":"a"}}`)), &committed); err != nil {
				t.Fatal(err)
			}
			replacer := strings.NewReplacer("OP_ID", committed.ID)
			if got, want := s.sendRequest(test.verb, replacer.Replace(test.body)), replacer.Replace(test.want); !strings.Contains(got, want) {
				t.Errorf("got response %.300s, want %s in it", got, want)
			}
		})
	}
}

func TestFollowEndsWithEmptyResponse(t *testing.T) {
	s := newTestServer(t)
	s.sendRequest(api.VerbCall, `{"tool":"pay","key":"key","args":{"id":"a"}}`)
	if first, last := s.sendRequest(api.VerbFollow, `{"key":"key"}`), <-s.responses; !strings.Contains(first, `"committed"`) || last != "" {
		t.Errorf("got responses %q and %q, want a committed operation and an empty response", first, last)
	}
}

func TestInternalErrorRequestsResend(t *testing.T) {
	s := newTestServer(t)
	s.respondError(bus.Request{}, errors.New("connection closed"))
	var response api.RefusalResponse
	if err := json.Unmarshal([]byte(<-s.responses), &response); err != nil {
		t.Fatal(err)
	}
	ingresstest.AssertRefusal(t, response.Refusal, events.NoAnswer, "again unchanged")
	if got := response.Refusal.RetryAfter; got != retryAfterMillis {
		t.Errorf("got RetryAfter %d, want %d", got, retryAfterMillis)
	}
}
