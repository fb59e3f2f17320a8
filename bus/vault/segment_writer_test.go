package vault

import (
	"bytes"
	"context"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
)

// discardingSegmentStore acknowledges every write without storing it.
type discardingSegmentStore struct{ segmentStore }

func (discardingSegmentStore) putSegments(context.Context, []segment) error { return nil }

func TestSegmentCacheDoesNotRetainCompressionBuffer(t *testing.T) {
	cache := newSegmentCache()
	writer := newSegmentWriter(t.Context(), discardingSegmentStore{}, cache)
	ciphertext := append(make([]byte, 0, 1<<20), "ciphertext"...)
	sealed, err := writer.writePayload(t.Context(), events.Sealed{KeyID: "key", Data: ciphertext})
	testutil.RequireNoError(t, err)
	cached, _ := cache.getSegment(segmentID{sealed.KeyID, sealed.Segment})
	if !bytes.Equal(cached, ciphertext) {
		t.Fatalf("got cached segment %q, want %q", cached, ciphertext)
	}
	if &cached[0] == &ciphertext[0] {
		t.Fatalf("got a cached segment that aliases a buffer of %d bytes, want a copy", cap(ciphertext))
	}
}
