package vault

import (
	"context"
	"errors"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"writ/events"
	"writ/events/codec"
)

// ErrKnownLoss indicates that a payload is missing, and that an earlier salvage has already reported the loss.
var ErrKnownLoss = errors.New("the payload was lost before an earlier salvage")

// PayloadChecker reads the stored payloads of many records and verifies their hashes. It has its own cache, so that it reads what
// is on disk and evicts nothing that calls need. It is not safe for concurrent use.
type PayloadChecker struct {
	vault  *Vault
	reader *segmentReader
	// isErasedByKeyID caches whether a key has a tombstone.
	isErasedByKeyID map[string]bool
	// isConfirmed is shared by all reads, so that a cluster waits for lagging servers once rather than for each lost payload.
	isConfirmed func() bool
}

// NewPayloadChecker returns a checker for one pass over the log.
func (v *Vault) NewPayloadChecker() *PayloadChecker {
	getNotFoundCheck := sync.OnceValue(v.streams.NewNotFoundCheck)
	return &PayloadChecker{
		vault: v, reader: newSegmentReader(v.segments), isErasedByKeyID: map[string]bool{},
		isConfirmed: func() bool { return getNotFoundCheck()() },
	}
}

// CheckRecord returns an error if a stored payload of encodedRecord is missing or modified, unless it was erased or a salvage has
// reported its loss.
func (c *PayloadChecker) CheckRecord(ctx context.Context, encodedRecord []byte) error {
	payloads, err := codec.ListStoredPayloads(encodedRecord)
	for _, s := range payloads {
		if _, err := c.ReadObjects(ctx, s); err != nil && !errors.Is(err, events.ErrErased) && !errors.Is(err, ErrKnownLoss) {
			return err
		}
	}
	return err
}

// ReadObjects returns the objects that hold s, by their exported names. It may return events.ErrErased or ErrKnownLoss.
func (c *PayloadChecker) ReadObjects(ctx context.Context, s events.Sealed) (objectsByName map[string][]byte, err error) {
	isErased, isCached := c.isErasedByKeyID[s.KeyID]
	if !isCached {
		if isErased, err = c.vault.keyStore.hasTombstone(ctx, s.KeyID); err != nil {
			return nil, err
		}
		if len(c.isErasedByKeyID) >= maxCachedKeys {
			clear(c.isErasedByKeyID)
		}
		c.isErasedByKeyID[s.KeyID] = isErased
	}
	if isErased {
		return nil, events.ErrErased
	}
	objectsByName = map[string][]byte{}
	data, err := c.vault.readStoredCiphertext(s, c.isConfirmed, func(ctx context.Context, id segmentID) (data []byte, err error) {
		data, err = c.reader.getSegment(ctx, id)
		objectsByName[SegmentPrefix+id.String()] = data
		return data, err
	})
	switch {
	case err == nil && s.Segment == 0:
		objectsByName[BlobPrefix+formatBlobName(s)] = data
	case errors.Is(err, jetstream.ErrObjectNotFound): // a salvage in format 1 left no marker
		err = ErrKnownLoss
	case err != nil && !errors.Is(err, events.ErrErased):
		if _, markerErr := c.vault.segments.getSegment(ctx, computeLossMarkerID(s)); markerErr == nil {
			err = ErrKnownLoss
		}
	}
	return objectsByName, err
}

// computeLossMarkerID returns the ID of the empty segment with which a salvage records that s is lost. Its number is the first 64
// bits of s.BlobHash with the top bit set, which no writer's counter reaches.
func computeLossMarkerID(s events.Sealed) segmentID {
	number, _ := strconv.ParseUint(s.BlobHash[:16], 16, 64) // BlobHash is a SHA-256 in hex
	return segmentID{s.KeyID, number | 1<<63}
}
