package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/projections"
	"writ/simulation/testutil"
)

// countingSource is an in-memory entrySource that counts the entries read from it.
type countingSource struct {
	entries   []*logentry.Entry
	readCount int
}

func (s *countingSource) Scan(_ context.Context, first, last uint64, fn func(*logentry.Entry) error) error {
	for _, entry := range s.entries[first-1 : last] {
		s.readCount++
		if err := fn(entry); err != nil {
			return err
		}
	}
	return nil
}

// appendRecords adds segmentCapacity records to s and x, in entries of 512 records.
func (s *countingSource) appendRecords(t *testing.T, x *partitionIndex, makeRecord func(i int) *events.Record) {
	for start := 0; start < segmentCapacity; start += 512 {
		entry := &logentry.Entry{Head: logentry.Head{Seq: uint64(len(s.entries) + 1)}}
		for i := range 512 {
			entry.Frames = append(entry.Frames, logentry.Frame{Data: codec.Encode(makeRecord(start + i))})
		}
		s.entries = append(s.entries, entry)
		testutil.Must(0, x.indexEntry(t.Context(), entry))
	}
}

func TestIndexUsesStoredOpTermsAfterRestart(t *testing.T) {
	store, source := projections.MemoryStore{}, new(countingSource)
	source.appendRecords(t, testutil.Must(openIndex(0, source, store)), func(i int) *events.Record {
		id := fmt.Sprint("op", i)
		record := &events.Record{Tenant: "acme", Events: []events.Event{{Kind: events.CallAccepted, OpID: id}}}
		record.Command = events.Command{ID: id, Principal: newAgent("acme", fmt.Sprint("user", i%4)), Call: &events.Call{Tool: "refund"}}
		if i%2 == 0 {
			record.Events = append(record.Events, events.Event{Kind: events.OpSettled, OpID: id, State: events.OutcomeUnknown})
		}
		return record
	})
	isOpTermsRow := func(key string, _ []byte) bool { return key[3] == rowOpTerms }
	legacyStore := maps.Clone(store) // as written by a release that predates those rows
	maps.DeleteFunc(legacyStore, isOpTermsRow)

	firstEntries := source.entries
	for _, c := range []struct {
		store        projections.MemoryStore
		maxReadCount int
	}{{store, 0}, {legacyStore, len(firstEntries)}} {
		source := &countingSource{entries: slices.Clone(firstEntries)}
		x := testutil.Must(openIndex(0, source, c.store))
		source.appendRecords(t, x, func(i int) *events.Record {
			return &events.Record{Tenant: "acme", Events: []events.Event{{Kind: events.OpSettled, OpID: fmt.Sprint("op", i), State: events.Failed}}}
		})
		if source.readCount > c.maxReadCount {
			t.Errorf("expected at most %d entries to be read, got %d", c.maxReadCount, source.readCount)
		}
		offsets := testutil.Must(testutil.Must(x.takeView(t.Context())).matchOffsets(1, []condition{{field: fieldSubject, term: hashTerm("user1")}}))
		if len(offsets) != segmentCapacity/4 {
			t.Errorf("expected %d outcomes under the subject, got %d", segmentCapacity/4, len(offsets))
		}
		for key, value := range c.store {
			if isOpTermsRow(key, value) {
				t.Fatalf("got row %q for a settled operation, want it deleted", key)
			}
		}
	}
}
