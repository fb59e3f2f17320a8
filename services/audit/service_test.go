package audit

import (
	"bytes"
	"encoding/json/v2"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus"
	"writ/events"
	"writ/events/auditapi"
	"writ/services/config"
	"writ/simulation/testutil"
)

func TestTwoInstancesDeliverConsistentCheckpoints(t *testing.T) {
	f := newFixture(t)
	c := NewClient(f.bus.Conn())
	if _, err := c.Search(t.Context(), operator, auditapi.Query{}); getRefusalReason(err) != auditapi.ReasonUnavailable {
		t.Errorf("without an instance: got %v, want audit_unavailable", err)
	}
	var postCount atomic.Int64
	var lastPosted atomic.Pointer[string]
	webhook := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if postCount.Add(1) <= 2 || r.Header.Get("Authorization") != "Bearer hook" {
			rw.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		lastPosted.Store(new(string(testutil.Must(io.ReadAll(r.Body)))))
	}))
	defer webhook.Close()
	path := filepath.Join(t.TempDir(), "checkpoints")
	var stops []func()
	for _, s := range []*Service{f.service, f.openService("other")} {
		s.Reload(config.Audit{Checkpoints: config.Checkpoints{
			Interval: config.Duration(5 * time.Millisecond), File: path, Webhook: webhook.URL, Headers: map[string]string{"Authorization": "Bearer hook"},
		}})
		stops = append(stops, f.startService(s))
	}
	for i := range 30 {
		op := f.callRefund(newAgent("acme", "dana"), strings.Repeat("k", i+1), 5)
		testutil.Must(c.Explain(t.Context(), operator, op))
	}
	f.commitRefunds(1500, 3)
	testutil.WaitUntil(t, "a webhook delivery", func() bool { return lastPosted.Load() != nil })
	for _, stop := range stops[1:] {
		stop()
	}
	var file bytes.Buffer
	testutil.Must(0, c(t.Context(), operator, &auditapi.Request{Topic: auditapi.TopicExport}, &file))
	stops[0]()
	saved, fragments, err := ParseCheckpoints(string(testutil.Must(os.ReadFile(path))))
	if err != nil || len(fragments) > 0 {
		t.Fatalf("got fragments %+v and error %v, want neither", fragments, err)
	}
	result := testutil.Must(f.newVerifier(append(saved, *lastPosted.Load())...).Verify(&file))
	if !slices.Contains(saved, result.Checkpoints[0]) {
		t.Errorf("the last checkpoint is not among the %d delivered", len(saved))
	}
}

func TestFeedServesLongPollToAuditor(t *testing.T) {
	f := newFixture(t)
	f.startService(f.service)
	const token = "acme"
	conn := testutil.Must(nats.Connect(f.bus.URL(), nats.Token(token), nats.CustomInboxPrefix("writ.inbox."+bus.CallerID(token))))
	defer conn.Close()
	sendQuery := func(query string) []byte {
		return testutil.Must(conn.Request("writ.v1."+bus.CallerID(token)+"."+FeedVerb, []byte(query), time.Minute)).Data
	}
	for _, invalidQuery := range []string{`{"tenant":"zeta"}`, `{"disclose":true}`, `{"subjcet":"x"}`, `[`} {
		if response := sendQuery(invalidQuery); !bytes.HasPrefix(response, []byte(`{"refusal":{"reason":`)) {
			t.Errorf("query %s: got %s, want a refusal", invalidQuery, response)
		}
	}
	response := make(chan []byte)
	go func() { response <- sendQuery(`{"wait":true,"tool":"refund"}`) }()
	f.callRefund(newAgent("zeta", "zed"), "z", 5)
	op := f.callRefund(newAgent("acme", "dana"), "a", 5)
	var page auditapi.Page
	if testutil.Must(0, json.Unmarshal(<-response, &page)); len(page.Records) != 1 || page.Records[0].ID != op || page.Records[0].State != events.Started {
		t.Errorf("got page %+v, want one record of the started operation", page)
	}
}

func TestOpenRebuildsCorruptIndex(t *testing.T) {
	f := newFixture(t)
	f.callRefund(newAgent("acme", "dana"), "a", 5)
	before := f.fetchCheckpoints()
	testutil.Must(0, f.service.Close())
	for _, path := range testutil.Must(filepath.Glob(filepath.Join(f.service.opts.Dir, "*"))) {
		testutil.Must(0, os.WriteFile(path, []byte("corrupt"), 0o600))
	}
	if f.service = f.openService("audit"); !slices.Equal(f.fetchCheckpoints(), before) {
		t.Errorf("got checkpoints %q, want %q", f.fetchCheckpoints(), before)
	}
}
