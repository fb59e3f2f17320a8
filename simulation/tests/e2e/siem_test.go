package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	"google.golang.org/protobuf/proto"

	"writ/events/api"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// siemReceiver collects the events that are posted to /ocsf and /otlp, as "ID SUMMARY".
type siemReceiver struct {
	t            *testing.T
	mu           sync.Mutex
	isDown       bool
	bodies       string
	eventsByPath map[string][]string
}

func (s *siemReceiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || s.isDown || r.Header.Get("Authorization") != "Bearer siem-credential" {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	s.bodies += string(body)
	if r.URL.Path == "/ocsf" {
		for _, event := range harness.DecodeJSONSequence[struct {
			Message  string `json:"message"`
			Metadata struct {
				UID string `json:"uid"`
			} `json:"metadata"`
		}](s.t, string(body)) {
			s.addEvent(r.URL.Path, event.Metadata.UID, event.Message)
		}
		return
	}
	var logs logspb.LogsData
	if err := proto.Unmarshal(body, &logs); err != nil {
		s.t.Error(err)
		return
	}
	for _, record := range logs.GetResourceLogs()[0].GetScopeLogs()[0].GetLogRecords() {
		s.addEvent(r.URL.Path, record.GetAttributes()[0].GetValue().GetStringValue(), record.GetBody().GetStringValue())
	}
}

func (s *siemReceiver) addEvent(path, id, summary string) {
	s.eventsByPath[path] = append(s.eventsByPath[path], id+" "+summary)
}

func (s *siemReceiver) setDown(isDown bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isDown = isDown
}

func TestSIEMReceivesEveryRecordInOrder(t *testing.T) {
	t.Parallel()
	receiver := &siemReceiver{t: t, eventsByPath: map[string][]string{}}
	server := httptest.NewServer(receiver)
	t.Cleanup(server.Close)
	b := startBank(t, "", allowAllRules+fmt.Sprintf(`audit:
  siem:
    - {url: "%s/ocsf", format: ocsf, headers: {Authorization: Bearer siem-credential}}
    - {url: "%[1]s/otlp", format: otlp, headers: {Authorization: Bearer siem-credential}}`, server.URL))
	waitForDelivery := func() {
		testutil.WaitUntil(t, "both endpoints to have every record", func() bool { return strings.Count(b.Run("doctor").Stdout, "has every record") == 2 })
	}
	b.call("committed", api.Intent{Tool: "pay", Args: []byte(`{"id":"sealed-argument"}`), Key: "first", Run: "sealed-run", Turn: "1"})
	waitForDelivery()

	receiver.setDown(true)
	missed := b.call("committed", newIntentForID("pay", "second"))
	testutil.WaitUntil(t, "doctor to report the outage", func() bool {
		return strings.Count(b.Run("doctor").Stdout, "behind; the last attempt failed: the endpoint returned status 503") == 2
	})
	assertContains(t, b.SendHTTP("", http.MethodGet, "/metrics", "").Body, `writ_siem_failing{siem="1"} 1`, `writ_siem_lag_seconds{siem="0"}`)
	b.Stop()
	receiver.setDown(false)
	b.Start()
	records := b.searchAudit()
	waitForDelivery()

	receiver.mu.Lock()
	defer receiver.mu.Unlock()
	for _, path := range []string{"/ocsf", "/otlp"} {
		// The endpoint accepted no batch whose cursor was not saved before the restart, so there is no duplicate.
		received := receiver.eventsByPath[path]
		if len(received) < len(records) || len(slices.Compact(slices.Sorted(slices.Values(received)))) != len(received) || !slices.EqualFunc(received[:len(records)], records, func(event string, r auditapi.Record) bool {
			return strings.HasPrefix(event, r.RecordID.String()+".") && strings.HasSuffix(event, " "+r.Summary)
		}) {
			t.Errorf("%s: got %q, want the %d records of the log once each, in order", path, received, len(records))
		}
	}
	if strings.Contains(receiver.bodies, "sealed-") || !strings.Contains(receiver.bodies, missed.ID) {
		t.Errorf("want operation %s and no payload, got %q", missed.ID, receiver.bodies)
	}
}
