package vault

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	maxSegmentBytes = 1 << 20
	// maxBatchBytes and maxBatchSegments bound one call of putSegments.
	maxBatchBytes    = 4 << 20
	maxBatchSegments = 512
)

// ErrPayloadCorrupt indicates that a payload that a record references is missing from its store, or does not match its hash.
var ErrPayloadCorrupt = errors.New("the payload store is corrupt")

var errSegmentMissing = fmt.Errorf("%w: the segment is missing", ErrPayloadCorrupt)

// segmentID identifies a segment. A key seals in only one process, so that process can number the key's segments.
type segmentID struct {
	keyID  string
	number uint64
}

func (id segmentID) String() string { return id.keyID + "." + strconv.FormatUint(id.number, 10) }

// parseSegmentID parses the output of segmentID.String.
func parseSegmentID(name string) (segmentID, error) {
	keyID, digits, _ := strings.Cut(name, ".")
	number, err := strconv.ParseUint(digits, 10, 64)
	if err = errors.Join(err, checkKeyID(keyID)); err != nil {
		return segmentID{}, fmt.Errorf("invalid segment ID %.60q: %w", name, err)
	}
	return segmentID{keyID, number}, nil
}

// segment is an immutable block of at most maxSegmentBytes of ciphertext: several complete payloads, or part of a larger one. It
// belongs to one sealing key, so erasure deletes segments and never rewrites one.
type segment struct {
	id   segmentID
	data []byte
}

// segmentStore is the storage backend of format 2 payloads. Its methods are idempotent and safe for concurrent use.
type segmentStore interface {
	// putSegments returns once all segments are as durable as the log. After an error, any of them may be stored.
	putSegments(ctx context.Context, segments []segment) error
	// getSegment returns a segment's data, or errSegmentMissing.
	getSegment(ctx context.Context, id segmentID) ([]byte, error)
	// deleteSegments deletes every segment of a sealing key.
	deleteSegments(ctx context.Context, keyID string) error
}

// countBatchSegments returns how many leading segments fit in one call of putSegments.
func countBatchSegments(segments []segment) int {
	byteCount := 0
	for i, s := range segments {
		if byteCount += len(s.data); byteCount > maxBatchBytes || i == maxBatchSegments {
			return i
		}
	}
	return len(segments)
}
