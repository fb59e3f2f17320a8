// Package logentry implements the stored format of a log entry: a header that continues the hash chain, the encoded records, and a
// MAC. See docs/format.md.
package logentry

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/codec"
	"writ/events/fileformat"
)

// FormatVersion is the newest entry format that this build reads.
const FormatVersion = events.Format2

// The size limits of one entry, which both writers and readers enforce.
const (
	// MaxEntrySize is the maximum stored size in bytes: 4 MiB of records, plus framing overhead.
	MaxEntrySize = 5 << 20
	// MaxFrames is the maximum number of frames.
	MaxFrames = 1 << 16
)

const (
	entryHeaderSize = 2 + 4 + 8 + 16 + sha256.Size
	entryMACSize    = sha256.Size
)

// The errors for an invalid entry.
var (
	ErrBadMAC         = errors.New("entry MAC mismatch")
	ErrMalformedEntry = errors.New("malformed entry")
	ErrEntryTooLarge  = errors.New("the entry is too large")
)

// Frame is one record in an entry.
type Frame struct {
	// WorkerIDs lists the workers that must read the record, so that other workers can skip it without decoding.
	WorkerIDs []string
	// Data is the encoded record.
	Data []byte
	// Decoded optionally caches the record from which this process encoded Data. It is not stored.
	Decoded *events.Record
}

// DecodeRecord returns the frame's record. The caller must not modify it, because it may be f.Decoded.
func (f *Frame) DecodeRecord() (*events.Record, error) {
	if f.Decoded != nil {
		return f.Decoded, nil
	}
	return codec.Decode[events.Record](f.Data)
}

// Head identifies an entry and, through the hash chain, every earlier entry. The zero Head identifies an empty log. The field
// names are part of the projection's stored cursor.
type Head struct {
	Seq  uint64
	Hash [32]byte
}

// CommitID is a random value for each append, by which a writer recognizes its own entry after an ambiguous failure.
type CommitID [16]byte

// Entry is one atomic append to a partition's log. It is read-only: Frames aliases Raw, and adjacent frames may share one
// WorkerIDs slice.
type Entry struct {
	Partition int
	// Head holds the entry's sequence and the SHA-256 of Raw.
	Head Head
	// PrevHash is the hash of the previous entry.
	PrevHash [32]byte
	CommitID CommitID
	Frames   []Frame
	// Raw is the stored bytes.
	Raw []byte
}

// Format returns the format version in e's header.
func (e *Entry) Format() int { return int(binary.BigEndian.Uint16(e.Raw)) }

// CheckFollows returns an error unless e belongs to partition and directly follows head in the hash chain.
func (e *Entry) CheckFollows(partition int, head Head) error {
	switch {
	case e.Partition != partition:
		return fmt.Errorf("entry belongs to partition %d, expected %d", e.Partition, partition)
	case e.Head.Seq != head.Seq+1:
		return fmt.Errorf("entry sequence is %d, expected %d", e.Head.Seq, head.Seq+1)
	case e.PrevHash != head.Hash:
		return fmt.Errorf("hash chain mismatch: entry %d does not reference the hash of entry %d: PrevHash is %x, expected %x", e.Head.Seq, head.Seq, e.PrevHash, head.Hash)
	}
	return nil
}

// DecodeRecords decodes every frame of e. Call it only after e's MAC or signature has been verified.
func (e *Entry) DecodeRecords() (records []*events.Record, err error) {
	records = make([]*events.Record, len(e.Frames))
	for i, frame := range e.Frames {
		if records[i], err = codec.Decode[events.Record](frame.Data); err != nil {
			return nil, fmt.Errorf("record %s: %w", events.NewRef(e.Head.Seq, i), err)
		}
	}
	return records, nil
}

// Encode returns the stored bytes and the Head of the entry that follows previous. The entry's format version is the highest that
// the Decoded record of any frame requires.
func Encode(macKey []byte, partition int, previous Head, commitID CommitID, frames []Frame) ([]byte, Head, error) {
	if len(frames) > MaxFrames {
		return nil, Head{}, fmt.Errorf("%w: %d frames, and the limit is %d", ErrEntryTooLarge, len(frames), MaxFrames)
	}
	maxSize, format := entryHeaderSize+binary.MaxVarintLen32+entryMACSize, events.Format1
	for _, f := range frames {
		if f.Decoded != nil {
			format = max(format, f.Decoded.ComputeFormat())
		}
		maxSize += 2*binary.MaxVarintLen32 + len(f.Data)
		for _, workerID := range f.WorkerIDs {
			maxSize += binary.MaxVarintLen32 + len(workerID)
		}
	}
	raw := make([]byte, 0, maxSize)
	raw = binary.BigEndian.AppendUint16(raw, uint16(format))
	raw = binary.BigEndian.AppendUint32(raw, uint32(partition))
	raw = binary.BigEndian.AppendUint64(raw, previous.Seq+1)
	raw = append(append(raw, commitID[:]...), previous.Hash[:]...)
	raw = binary.AppendUvarint(raw, uint64(len(frames)))
	for _, f := range frames {
		raw = binary.AppendUvarint(raw, uint64(len(f.WorkerIDs)))
		for _, workerID := range f.WorkerIDs {
			raw = append(binary.AppendUvarint(raw, uint64(len(workerID))), workerID...)
		}
		raw = append(binary.AppendUvarint(raw, uint64(len(f.Data))), f.Data...)
	}
	if size := len(raw) + entryMACSize; size > MaxEntrySize {
		return nil, Head{}, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrEntryTooLarge, size, MaxEntrySize)
	}
	head, hasher := Head{Seq: previous.Seq + 1}, sha256.New()
	hasher.Write(raw)
	mac := computeMAC(macKey, hasher.Sum(head.Hash[:0]))
	hasher.Write(mac)
	hasher.Sum(head.Hash[:0])
	return append(raw, mac...), head, nil
}

// computeMAC returns the MAC of an entry's body. It is computed over the body's digest, so that the body is read only once.
func computeMAC(macKey, bodyDigest []byte) []byte {
	mac := hmac.New(sha256.New, macKey)
	mac.Write(bodyDigest)
	return mac.Sum(nil)
}

// Open verifies the MAC of raw, and then decodes the entry. Every format version ends in the same MAC, so corruption cannot cause
// fileformat.ErrNewerFormat.
func Open(macKey, raw []byte) (*Entry, error) {
	e, _, err := openWithAnyKey([][]byte{macKey}, raw)
	return e, err
}

// openWithAnyKey is like Open, and also returns the index of the key in macKeys that authenticates raw.
func openWithAnyKey(macKeys [][]byte, raw []byte) (e *Entry, keyIndex int, err error) {
	if len(raw) < entryMACSize {
		return nil, 0, ErrMalformedEntry
	}
	var hash [32]byte
	end, hasher := len(raw)-entryMACSize, sha256.New()
	hasher.Write(raw[:end])
	hasher.Sum(hash[:0])
	if keyIndex = slices.IndexFunc(macKeys, func(key []byte) bool { return hmac.Equal(computeMAC(key, hash[:]), raw[end:]) }); keyIndex < 0 {
		return nil, 0, ErrBadMAC
	}
	hasher.Write(raw[end:])
	hasher.Sum(hash[:0])
	if e, err = decodeHeader(raw, hash); err != nil {
		return nil, 0, err
	}
	if err := e.DecodeFrames(); err != nil {
		return nil, 0, err
	}
	return e, keyIndex, nil
}

func decodeHeader(raw []byte, hash [32]byte) (*Entry, error) {
	if len(raw) < 2 {
		return nil, ErrMalformedEntry
	}
	version := binary.BigEndian.Uint16(raw)
	if version > FormatVersion {
		return nil, fileformat.NewVersionError(int(version), FormatVersion)
	}
	if version == 0 || len(raw) <= entryHeaderSize+entryMACSize || len(raw) > MaxEntrySize {
		return nil, ErrMalformedEntry
	}
	return &Entry{
		Partition: int(binary.BigEndian.Uint32(raw[2:])),
		Head:      Head{Seq: binary.BigEndian.Uint64(raw[6:]), Hash: hash},
		CommitID:  CommitID(raw[14:]),
		PrevHash:  [32]byte(raw[30:]),
		Raw:       raw,
	}, nil
}

// DecodeFrames sets e.Frames from e.Raw. It is safe on untrusted input, and allocates in proportion to its size. Decoding the
// records is not safe: do that only after verifying a signature over the entry's hash.
func (e *Entry) DecodeFrames() error {
	r := frameReader{remaining: e.Raw[entryHeaderSize : len(e.Raw)-entryMACSize]}
	frameCount := r.readLength()
	if frameCount > MaxFrames {
		return ErrMalformedEntry
	}
	frames := make([]Frame, frameCount)
	var workerIDs []string
	for i := range frames {
		if n := r.readLength(); n > 0 {
			workerIDs = r.readWorkerIDs(n, workerIDs)
			frames[i].WorkerIDs = workerIDs
		}
		frames[i].Data = r.readBytes()
	}
	if r.isMalformed || len(r.remaining) > 0 {
		return ErrMalformedEntry
	}
	e.Frames = frames
	return nil
}

// frameReader returns zero values after its first failure, so the caller checks isMalformed once, at the end.
type frameReader struct {
	remaining   []byte
	isMalformed bool
}

// readLength reads a varint count of items that each occupy at least one of the remaining bytes.
func (r *frameReader) readLength() int {
	n, width := binary.Uvarint(r.remaining)
	if width <= 0 || n > uint64(len(r.remaining)-width) {
		r.remaining, r.isMalformed = nil, true
		return 0
	}
	r.remaining = r.remaining[width:]
	return int(n)
}

func (r *frameReader) readBytes() []byte {
	n := r.readLength()
	b := r.remaining[:n:n]
	r.remaining = r.remaining[n:]
	return b
}

// readWorkerIDs reads n worker IDs. If they equal previous, which is common, it returns previous without allocating.
func (r *frameReader) readWorkerIDs(n int, previous []string) []string {
	start := *r
	if n == len(previous) && !slices.ContainsFunc(previous, func(workerID string) bool { return string(r.readBytes()) != workerID }) {
		return previous
	}
	*r = start
	workerIDs := make([]string, n)
	for i := range workerIDs {
		workerIDs[i] = string(r.readBytes())
	}
	return workerIDs
}
