package vault

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"writ/events"
)

const (
	maxCachedSegmentBytes = 16 << 20
	// maxConcurrentReads bounds the number of reads in flight, each of at most 1 MiB.
	maxConcurrentReads = 32
)

// segmentCache holds the most recently written or read segments. The leader and the executor open a call's arguments right after
// they are sealed, and the ingress does the same with its result.
type segmentCache struct {
	mu        sync.Mutex
	segments  *simplelru.LRU[segmentID, []byte]
	byteCount int
}

func newSegmentCache() *segmentCache {
	c := new(segmentCache)
	c.segments, _ = simplelru.NewLRU(math.MaxInt, func(_ segmentID, data []byte) { c.byteCount -= estimateCacheBytes(data) }) // fails only for a size below 1
	return c
}

// estimateCacheBytes returns the memory that caching data takes, including the list element and the map entry.
func estimateCacheBytes(data []byte) int { return cap(data) + 192 }

func (c *segmentCache) addSegment(s segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.segments.Remove(s.id)
	c.segments.Add(s.id, s.data)
	for c.byteCount += estimateCacheBytes(s.data); c.byteCount > maxCachedSegmentBytes; {
		c.segments.RemoveOldest()
	}
}

func (c *segmentCache) getSegment(id segmentID) ([]byte, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.segments.Get(id)
}

func (c *segmentCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.segments.Purge()
}

// segmentReader reads segments through a cache. Concurrent readers of one segment share one request.
type segmentReader struct {
	store     segmentStore
	cache     *segmentCache
	readSlots *semaphore.Weighted
	requests  singleflight.Group
}

func newSegmentReader(store segmentStore) *segmentReader {
	return &segmentReader{store: store, cache: newSegmentCache(), readSlots: semaphore.NewWeighted(maxConcurrentReads)}
}

// getSegment returns the data of the segment id. The caller must not modify it.
func (r *segmentReader) getSegment(ctx context.Context, id segmentID) ([]byte, error) {
	if data, ok := r.cache.getSegment(id); ok {
		return data, nil
	}
	data, err, _ := r.requests.Do(id.String(), func() (any, error) {
		if err := r.readSlots.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer r.readSlots.Release(1)
		data, err := r.store.getSegment(ctx, id)
		if err == nil {
			r.cache.addSegment(segment{id, data})
		}
		return data, err
	})
	if err != nil {
		return nil, err
	}
	return data.([]byte), nil
}

// listSegments returns the IDs of the segments that hold the ciphertext of s.
func listSegments(s events.Sealed) []segmentID {
	ids := make([]segmentID, (s.Offset+s.Length+maxSegmentBytes-1)/maxSegmentBytes)
	for i := range ids {
		ids[i] = segmentID{s.KeyID, s.Segment + uint64(i)}
	}
	return ids
}

// assembleCiphertext returns the ciphertext of s, after checking it against s.BlobHash. The result may alias a segment.
func assembleCiphertext(ctx context.Context, s events.Sealed, getSegment func(context.Context, segmentID) ([]byte, error)) ([]byte, error) {
	var data []byte
	ids, end := listSegments(s), s.Offset+s.Length
	if len(ids) > 1 {
		data = make([]byte, 0, end)
	}
	for _, id := range ids {
		part, err := getSegment(ctx, id)
		if err != nil {
			return nil, fmt.Errorf("read segment %s of payload %s: %w", id, s.BlobHash, err)
		}
		if len(ids) == 1 {
			data = part
		} else {
			data = append(data, part[:min(len(part), end-len(data))]...)
		}
	}
	if len(data) < end {
		return nil, fmt.Errorf("%w: the segments of payload %s have %d bytes, expected at least %d", ErrPayloadCorrupt, s.BlobHash, len(data), end)
	}
	if digest := computeHexDigest(data[s.Offset:end]); digest != s.BlobHash {
		return nil, fmt.Errorf("%w: the content of payload %s does not match its hash: the computed hash is %s", ErrPayloadCorrupt, s.BlobHash, digest)
	}
	return data[s.Offset:end:end], nil
}
