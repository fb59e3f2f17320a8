package audit

import (
	"encoding/json/v2"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"writ/events"
	"writ/events/auditapi"
	"writ/projections"
	"writ/projections/pebblestore"
	"writ/simulation/testutil"
)

func FuzzParseOnceParts(f *testing.F) {
	for _, seed := range []string{`["a",17]`, `[]`, `[null]`, `["\ud800"]`, `pay_17`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if parts := parseOnceParts(value); parts != nil && !slices.Equal(parseOnceParts(string(testutil.Must(json.Marshal(parts)))), parts) {
			t.Errorf("the parts %q of %q do not survive a round trip", parts, value)
		}
	})
}

func TestPaddedSubjectCannotReadItsTrimmedSpelling(t *testing.T) {
	f := newFixture(t)
	f.callRefund(newAgent("acme", "dana"), "a", 5)
	ownOpID := f.callRefund(newAgent("acme", "dana "), "b", 5)
	for principal, want := range map[*events.Principal]int{newUser("acme", "dana "): 1, newUser("acme", "dana"): 1, operator: 2} {
		found := searchAllPages(t, f.client(), principal, auditapi.Query{Subject: "dana ", Tool: " refund\t"})
		if len(found) != want || principal != operator && (found[0].ID == ownOpID) != (principal.Subject == "dana ") {
			t.Errorf("%q: got %+v, want %d records", principal.Subject, found, want)
		}
	}
}

func TestHashedValuesAreFoundInStoredSegments(t *testing.T) {
	f := newFixture(t)
	f.sendAction(newUser("acme", "dana"), events.Action{Verb: events.CreateStandingApproval, StandingApproval: &events.StandingApproval{Tools: []string{"refund"}, MaxUses: 2, Expires: events.Now().Add(time.Hour)}})
	opID := f.reportSuccess(f.callRefund(newAgent("acme", "dana"), "old", 200), emptyResult)
	f.batchSize = 512
	for range segmentCapacity {
		f.executeCommand(&events.Command{System: &events.System{LeaderID: "leader"}})
	}
	f.batchSize = 1
	laterOpID := f.callRefund(newAgent("acme", "dana"), "new", 200)
	f.fetchCheckpoints()
	testutil.Must(0, f.service.Close())
	f.service = f.openService("audit")

	if found := searchAllPages(t, f.client(), operator, auditapi.Query{Object: "old", State: events.Committed}); len(found) != 1 || found[0].ID != opID {
		t.Errorf("object without its type and tenant: got %+v, want operation %s", found, opID)
	}
	if found := searchAllPages(t, f.client(), operator, auditapi.Query{Principal: "dana", Tool: "refund"}); len(found) != 2 || found[0].ID != opID || found[1].ID != laterOpID {
		t.Errorf("calls under a standing approval: got %+v, want operations %s and %s", found, opID, laterOpID)
	}
}

func TestIndexInAnotherLayoutIsDeleted(t *testing.T) {
	f := newFixture(t)
	opID := f.callRefund(newAgent("acme", "dana"), "a", 5)
	oldKey := "\x01\x00\x00l"
	store := testutil.Must(pebblestore.Open(filepath.Join(f.dir, "state", "old"), slog.New(slog.DiscardHandler)))
	testutil.Must(0, store.Write([]projections.Row{{Key: oldKey, Value: []byte("header")}}))
	testutil.Must(0, store.Close())
	service := f.openService("old")
	if found := searchAllPages(t, service.ServeRequest, operator, auditapi.Query{IdempotencyKey: "a"}); len(found) != 1 || found[0].ID != opID || testutil.Must(service.store.Get(oldKey)) != nil {
		t.Errorf("got %+v, want operation %s and no row of layout 1", found, opID)
	}
}

func TestLatencyPercentileIsNeverRoundedDown(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		micros := rapid.SliceOfN(rapid.Int64Range(0, 1<<36), 1, 200).Draw(t, "latencies")
		var counts callCounts
		for _, latency := range micros {
			counts.addLatency(time.Duration(latency) * time.Microsecond)
		}
		slices.Sort(micros)
		for _, percentile := range []int{50, 99} {
			exact := float64(micros[(len(micros)*percentile+99)/100-1]) / 1000
			if got := counts.computePercentile(int64(percentile)); got < exact || got > exact*33/32 {
				t.Fatalf("percentile %d: got %v ms, want %v ms or up to 1/32 more", percentile, got, exact)
			}
		}
	})
}
