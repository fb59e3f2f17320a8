package vault

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"writ/events"
)

// maxQueuedBytes bounds the ciphertext that a segmentWriter has accepted and not yet stored. Further callers wait.
const maxQueuedBytes = 32 << 20

// segmentWriter is a group commit: payloads that arrive while one batch is being stored form the next batch.
type segmentWriter struct {
	lifetimeCtx context.Context
	store       segmentStore
	cache       *segmentCache
	queuedBytes *semaphore.Weighted

	mu                sync.Mutex
	lastSegmentNumber uint64
	// batches is the queue. Only its last batch accepts payloads, and a batch leaves it before it is stored.
	batches    []*segmentBatch
	isFlushing bool
}

// segmentBatch is the input of one call of putSegments.
type segmentBatch struct {
	segments  []segment
	byteCount int
	// openSegmentsByKeyID maps a key ID to the index of the segment to which its next payload may be appended.
	openSegmentsByKeyID map[string]int
	// err is set before done is closed.
	done chan struct{}
	err  error
}

func newSegmentWriter(lifetimeCtx context.Context, store segmentStore, cache *segmentCache) *segmentWriter {
	return &segmentWriter{lifetimeCtx: lifetimeCtx, store: store, cache: cache, queuedBytes: semaphore.NewWeighted(maxQueuedBytes)}
}

// writePayload durably stores s.Data, and returns s with Data replaced by the ciphertext's hash and location.
func (w *segmentWriter) writePayload(ctx context.Context, s events.Sealed) (events.Sealed, error) {
	weight := int64(min(len(s.Data), maxQueuedBytes))
	if err := w.queuedBytes.Acquire(ctx, weight); err != nil {
		return events.Sealed{}, fmt.Errorf("queue a payload of %d bytes: %w", s.Size, err)
	}
	defer w.queuedBytes.Release(weight)
	s.BlobHash, s.Length = computeHexDigest(s.Data), len(s.Data)
	var firstErr error
	for _, batch := range w.enqueuePayload(&s) {
		if <-batch.done; firstErr == nil {
			firstErr = batch.err
		}
	}
	if firstErr != nil {
		return events.Sealed{}, fmt.Errorf("store a payload of %d bytes: %w", s.Size, firstErr)
	}
	s.Data = nil
	return s, nil
}

// enqueuePayload sets s.Segment and s.Offset, and returns the batches that hold s.Data.
func (w *segmentWriter) enqueuePayload(s *events.Sealed) (batches []*segmentBatch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isFlushing {
		w.isFlushing = true
		go w.flushBatches()
	}
	batch := w.selectBatch(min(len(s.Data), maxSegmentBytes))
	if index, ok := batch.openSegmentsByKeyID[s.KeyID]; ok && len(batch.segments[index].data)+len(s.Data) <= maxSegmentBytes {
		shared := &batch.segments[index]
		s.Segment, s.Offset = shared.id.number, len(shared.data)
		shared.data, batch.byteCount = append(shared.data, s.Data...), batch.byteCount+len(s.Data)
		return []*segmentBatch{batch}
	}
	s.Segment = w.lastSegmentNumber + 1
	for part := range slices.Chunk(s.Data, maxSegmentBytes) {
		batch = w.selectBatch(len(part))
		w.lastSegmentNumber++
		batch.openSegmentsByKeyID[s.KeyID] = len(batch.segments)
		batch.segments, batch.byteCount = append(batch.segments, segment{segmentID{s.KeyID, w.lastSegmentNumber}, part}), batch.byteCount+len(part)
		batches = append(batches, batch)
	}
	return batches
}

// selectBatch returns the last batch, or a new one if that has no capacity for another segment of byteCount bytes.
func (w *segmentWriter) selectBatch(byteCount int) *segmentBatch {
	if len(w.batches) > 0 {
		if last := w.batches[len(w.batches)-1]; last.byteCount+byteCount <= maxBatchBytes && len(last.segments) < maxBatchSegments {
			return last
		}
	}
	batch := &segmentBatch{openSegmentsByKeyID: map[string]int{}, done: make(chan struct{})}
	w.batches = append(w.batches, batch)
	return batch
}

// flushBatches stores batches, one at a time, until the queue is empty. A failure also fails the
// batches that are queued, so that no caller waits for more than one timeout of an unavailable store.
func (w *segmentWriter) flushBatches() {
	for {
		w.mu.Lock()
		if len(w.batches) == 0 {
			w.isFlushing = false
			w.mu.Unlock()
			return
		}
		batch := w.batches[0]
		w.batches = slices.Delete(w.batches, 0, 1)
		w.mu.Unlock()

		finished := []*segmentBatch{batch}
		err := w.storeBatch(batch)
		if err != nil {
			w.mu.Lock()
			finished, w.batches = append(finished, w.batches...), nil
			w.mu.Unlock()
		}
		for _, batch := range finished {
			batch.err = err
			close(batch.done)
		}
	}
}

func (w *segmentWriter) storeBatch(batch *segmentBatch) error {
	ctx, cancel := context.WithTimeout(w.lifetimeCtx, payloadTimeout)
	defer cancel()
	if err := w.store.putSegments(ctx, batch.segments); err != nil {
		return err
	}
	for _, s := range batch.segments {
		// s.data is a slice of a buffer that is sized for the plaintext. The cache would retain all of it, and count only the slice.
		w.cache.addSegment(segment{s.id, slices.Clone(s.data)})
	}
	return nil
}
