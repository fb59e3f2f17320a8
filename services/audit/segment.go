package audit

import (
	"encoding/binary"
	"maps"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/projections"
)

// segmentCapacity is the number of records or entries at which a segment is closed, after the current entry. Even with
// events.MaxRecords more records, an offset stays below readOnlyFlag.
const segmentCapacity = 1 << 14

// An indexField is a record attribute that can be searched.
type indexField uint8

const (
	// fieldID holds the ID of an operation, a grant or a standing approval.
	fieldID indexField = iota
	fieldTenant
	fieldSubject
	fieldActor
	fieldSender
	fieldTool
	fieldObject
	fieldTrace
	fieldCorrelation
	fieldState
	fieldReason
	fieldKey
	fieldOnce
	fieldRun
	// fieldEvent holds approvalTerm, and the kind of an administrative act or of an event that has no operation ID.
	fieldEvent
	fieldCount
)

// An indexTerm is the hash of a field's value, or zero if the value is empty. Its top byte selects one of the field's buckets, and
// its low four bytes distinguish values within the bucket. A collision only costs an extra read, because every candidate record is
// checked against the filter.
type indexTerm uint64

func hashTerm[S ~string](value S) indexTerm {
	if value == "" {
		return 0
	}
	return indexTerm(xxhash.Sum64String(string(value)) | 1)
}

func toHashTerm(h events.Hash) indexTerm { return indexTerm(binary.BigEndian.Uint64(h[:])) }

const (
	bucketsPerField = 256
	postingSize     = 4 + 2
	// readOnlyFlag is set in the offset of a posting whose record refers to an operation without changing it.
	readOnlyFlag = 1 << 15
)

func (t indexTerm) computeBucket(f indexField) int { return int(f)*bucketsPerField + int(t>>56) }

// segmentHeader describes a segment, a range of consecutive entries that is indexed as a unit.
type segmentHeader struct {
	Number int64 `msgpack:"n"`
	// FirstPosition is the position of the segment's first record in the partition.
	FirstPosition int64 `msgpack:"f"`
	RecordCount   int   `msgpack:"c"`
	// PrevSeq is the sequence number of the entry before the segment. Head identifies the segment's last entry.
	PrevSeq uint64         `msgpack:"a"`
	Head    logentry.Head  `msgpack:"h"`
	MaxTime events.Time    `msgpack:"t"`
	Times   timeHistory    `msgpack:"th,omitempty"`
	Tree    merkleFrontier `msgpack:"r"`
	// RestoredAt is the time of the last restore from a backup.
	RestoredAt events.Time `msgpack:"x,omitempty"`
	// CatalogChanges holds the changes in effect at the segment's start, followed by those within the segment.
	CatalogChanges []catalogChange `msgpack:"s"`
}

// catalogChange locates a record that listed the tools of Upstream or, if Upstream is empty, changed the configuration.
type catalogChange struct {
	Position       int64  `msgpack:"p"`
	Upstream       string `msgpack:"u"`
	ServerRevision string `msgpack:"s"`
}

func (h *segmentHeader) getEndPosition() int64 { return h.FirstPosition + int64(h.RecordCount) }

func (h *segmentHeader) contains(ref events.Ref) bool {
	return h.PrevSeq < ref.Seq() && ref.Seq() <= h.Head.Seq
}

// entryTable has one row per entry of a segment: the offset of the entry's first record, and the maximum record time up to the
// entry's end.
type entryTable []byte

const entryRowSize = 2 + 8

func (t entryTable) len() int { return len(t) / entryRowSize }
func (t entryTable) getFirstOffset(i int) int {
	return int(binary.BigEndian.Uint16(t[i*entryRowSize:]))
}
func (t entryTable) getMaxTime(i int) events.Time {
	return events.Time(binary.BigEndian.Uint64(t[i*entryRowSize+2:]))
}

// segment is the index of a range of entries. Its slices are append-only, so a shallow copy remains valid while the segment grows.
type segment struct {
	segmentHeader
	entries entryTable
	// postings and nodes are empty in a segment that was loaded from the store.
	postings [][]byte
	nodes    []subtreeNode
}

func (s *segment) findRef(position int64) events.Ref {
	offset := int(position - s.FirstPosition)
	i := sort.Search(s.entries.len(), func(i int) bool { return s.entries.getFirstOffset(i) > offset }) - 1
	return events.NewRef(s.PrevSeq+1+uint64(i), offset-s.entries.getFirstOffset(i))
}

// addPosting records that the record at offset has the term t in the field f.
func (s *segment) addPosting(f indexField, t indexTerm, offset int) {
	if t != 0 {
		b := &s.postings[t.computeBucket(f)]
		*b = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(*b, uint32(t)), uint16(offset))
	}
}

// findOffsets returns the ascending offsets of the postings in bucket that have the term t. It skips postings with readOnlyFlag
// unless includeReadOnly is true.
func findOffsets(bucket []byte, t indexTerm, includeReadOnly bool) []int {
	var offsets []int
	for ; len(bucket) >= postingSize; bucket = bucket[postingSize:] {
		if binary.BigEndian.Uint32(bucket) != uint32(t) {
			continue
		}
		if offset := int(binary.BigEndian.Uint16(bucket[4:])); includeReadOnly || offset&readOnlyFlag == 0 {
			offsets = append(offsets, offset&^readOnlyFlag)
		}
	}
	return slices.Compact(offsets)
}

// newNextSegment returns the empty segment that follows the one that h describes.
func (h *segmentHeader) newNextSegment() *segment {
	latestByUpstream := map[string]catalogChange{}
	for _, s := range h.CatalogChanges {
		latestByUpstream[s.Upstream] = s
	}
	return &segment{postings: make([][]byte, int(fieldCount)*bucketsPerField),
		Number: h.Number + 1, FirstPosition: h.getEndPosition(), PrevSeq: h.Head.Seq, Head: h.Head, MaxTime: h.MaxTime, Times: h.Times, RestoredAt: h.RestoredAt,
		Tree: merkleFrontier{h.Tree.Size, slices.Clone(h.Tree.Hashes)}, CatalogChanges: slices.Collect(maps.Values(latestByUpstream))}
}

// Row kinds in the store. Each comment lists the remaining parts of the key.
const (
	rowNewest   = 'l' // none; the value is the header of the newest segment
	rowHeader   = 'h' // segment number
	rowEntries  = 'e' // segment number
	rowPostings = 'p' // segment number, bucket
	rowNode     = 'n' // stored hash index
	rowOpTerms  = 'o' // term of the operation ID
	rowCounts   = 'c' // tenant term, slot number, segment number
	rowScope    = 's' // kind, encoded hashScope
)

// layoutVersion is the first byte of every key, and an index with another value is deleted and rebuilt.
const layoutVersion = 2

func buildRowKey(partition int, kind byte, parts ...int64) string {
	key := append(make([]byte, 0, 32), layoutVersion, byte(partition>>8), byte(partition), kind)
	for _, part := range parts {
		key = binary.BigEndian.AppendUint64(key, uint64(part))
	}
	return string(key)
}

func (s *segment) buildRows(partition int) []projections.Row {
	encodedHeader := codec.Encode(&s.segmentHeader)
	rows := []projections.Row{
		{Key: buildRowKey(partition, rowNewest), Value: encodedHeader},
		{Key: buildRowKey(partition, rowHeader, s.Number), Value: encodedHeader},
		{Key: buildRowKey(partition, rowEntries, s.Number), Value: s.entries},
	}
	for bucket, postings := range s.postings {
		if len(postings) > 0 {
			rows = append(rows, projections.Row{Key: buildRowKey(partition, rowPostings, s.Number, int64(bucket)), Value: postings})
		}
	}
	for i := range s.nodes {
		rows = append(rows, projections.Row{Key: buildRowKey(partition, rowNode, s.nodes[i].index), Value: s.nodes[i].hash[:]})
	}
	return rows
}
