package audit

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sort"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/codec"
	"writ/events/logentry"
)

// Limits at which a partitionView clears its caches.
const (
	maxCachedBytes    = 32 << 20
	maxCachedSegments = 64
)

var errIndexMismatch = errors.New("the audit index does not match the log: stop writ and delete state/audit in the data directory")

// partitionView is a snapshot of one partition that serves one request. It addresses a record by its position in the partition,
// which is also the index of its Merkle leaf.
type partitionView struct {
	ctx         context.Context
	index       *partitionIndex
	openSegment *segment
	// backlogCount is the number of entries that were not yet indexed when the request arrived.
	backlogCount uint64

	segmentsByNumber  map[int64]*segment
	lastSegment       *segment
	entriesBySeq      map[uint64]*logentry.Entry
	recordsByPosition map[int64]*storedRecord
	approvalsByID     map[string]grantedApproval
	cachedByteCount   int
}

// storedRecord is a decoded record with its location and stored bytes.
type storedRecord struct {
	*events.Record
	position int64
	recordID auditapi.RecordID
	data     []byte
}

func newView(ctx context.Context, x *partitionIndex, openSegment *segment) *partitionView {
	return &partitionView{
		ctx: ctx, index: x, openSegment: openSegment, lastSegment: openSegment, approvalsByID: map[string]grantedApproval{},
		segmentsByNumber: map[int64]*segment{}, entriesBySeq: map[uint64]*logentry.Entry{}, recordsByPosition: map[int64]*storedRecord{},
	}
}

func (v *partitionView) countRecords() int64 { return v.openSegment.getEndPosition() }

func (v *partitionView) readRow(kind byte, parts ...int64) ([]byte, error) {
	return v.index.store.Get(buildRowKey(v.index.partition, kind, parts...))
}

func (v *partitionView) loadHeader(number int64) (*segmentHeader, error) {
	if number == v.openSegment.Number {
		return &v.openSegment.segmentHeader, nil
	}
	raw, err := v.readRow(rowHeader, number)
	if raw == nil {
		return nil, errors.Join(errIndexMismatch, err)
	}
	return codec.Decode[segmentHeader](raw)
}

func (v *partitionView) loadSegment(number int64) (*segment, error) {
	if number == v.openSegment.Number {
		return v.openSegment, nil
	}
	if s := v.segmentsByNumber[number]; s != nil {
		return s, nil
	}
	h, err := v.loadHeader(number)
	if err != nil {
		return nil, err
	}
	entries, err := v.readRow(rowEntries, number)
	if entries == nil {
		return nil, errors.Join(errIndexMismatch, err)
	}
	if len(v.segmentsByNumber) == maxCachedSegments {
		clear(v.segmentsByNumber)
	}
	v.segmentsByNumber[number] = &segment{segmentHeader: *h, entries: entries}
	return v.segmentsByNumber[number], nil
}

// findFirstSegment returns the first segment for which predicate is true, or the open segment if there is none. The predicate must
// be monotonic.
func (v *partitionView) findFirstSegment(predicate func(*segmentHeader) bool) (*segment, error) {
	var loadErr error
	number := sort.Search(int(v.openSegment.Number), func(n int) bool {
		h, err := v.loadHeader(int64(n))
		loadErr = errors.Join(loadErr, err)
		return err != nil || predicate(h)
	})
	if loadErr != nil {
		return nil, loadErr
	}
	return v.loadSegment(int64(number))
}

func (v *partitionView) findSegment(position int64) (*segment, error) {
	if position >= v.openSegment.FirstPosition {
		return v.openSegment, nil
	}
	if position < v.lastSegment.FirstPosition || position >= v.lastSegment.getEndPosition() {
		s, err := v.findFirstSegment(func(h *segmentHeader) bool { return h.getEndPosition() > position })
		if err != nil {
			return nil, err
		}
		v.lastSegment = s
	}
	return v.lastSegment, nil
}

// findEntryByTime returns the position range [first, end) of the first entry whose maximum record time is at or after t.
func (v *partitionView) findEntryByTime(t events.Time) (first, end int64, err error) {
	s, err := v.findFirstSegment(func(h *segmentHeader) bool { return h.MaxTime >= t })
	if err != nil {
		return 0, 0, err
	}
	i := sort.Search(s.entries.len(), func(i int) bool { return s.entries.getMaxTime(i) >= t })
	return s.getEntryPosition(i), s.getEntryPosition(i + 1), nil
}

func (s *segment) getEntryPosition(i int) int64 {
	if i >= s.entries.len() {
		return s.getEndPosition()
	}
	return s.FirstPosition + int64(s.entries.getFirstOffset(i))
}

// readRecordByRef returns the record at ref, or nil if there is none.
func (v *partitionView) readRecordByRef(ref events.Ref) (*storedRecord, error) {
	s := v.lastSegment
	if !s.contains(ref) {
		var err error
		if s, err = v.findFirstSegment(func(h *segmentHeader) bool { return h.Head.Seq >= ref.Seq() }); err != nil || !s.contains(ref) {
			return nil, err
		}
	}
	i := int(ref.Seq() - s.PrevSeq - 1)
	if position := s.getEntryPosition(i) + int64(ref.Index()); position < s.getEntryPosition(i+1) {
		return v.readRecord(position)
	}
	return nil, nil
}

// loadEntries reads the entries first through last into the cache with one scan.
func (v *partitionView) loadEntries(first, last uint64) error {
	if v.cachedByteCount > maxCachedBytes {
		clear(v.entriesBySeq)
		clear(v.recordsByPosition)
		v.cachedByteCount = 0
	}
	return v.index.source.Scan(v.ctx, first, last, func(e *logentry.Entry) error {
		v.entriesBySeq[e.Head.Seq] = e
		v.cachedByteCount += len(e.Raw)
		return nil
	})
}

// readRecord returns the record at position, or nil if an export withholds it.
func (v *partitionView) readRecord(position int64) (*storedRecord, error) {
	if r := v.recordsByPosition[position]; r != nil {
		return r, nil
	}
	s, err := v.findSegment(position)
	if err != nil {
		return nil, err
	}
	ref := s.findRef(position)
	if v.entriesBySeq[ref.Seq()] == nil {
		if err := v.loadEntries(ref.Seq(), ref.Seq()); err != nil {
			return nil, err
		}
	}
	e := v.entriesBySeq[ref.Seq()]
	if e == nil || ref.Index() >= len(e.Frames) {
		return nil, errIndexMismatch
	}
	data := e.Frames[ref.Index()].Data
	if data == nil {
		return nil, nil
	}
	record, err := codec.Decode[events.Record](data)
	if err != nil {
		return nil, fmt.Errorf("decode record %s: %w", ref, err)
	}
	v.recordsByPosition[position] = &storedRecord{record, position, auditapi.RecordID{Partition: v.index.partition, Ref: ref}, data}
	return v.recordsByPosition[position], nil
}

// condition requires a record to have term in field.
type condition struct {
	field indexField
	term  indexTerm
	// changesOnly excludes records that refer to an operation without changing it.
	changesOnly bool
}

func (v *partitionView) readPostings(number int64, bucket int) ([]byte, error) {
	if number == v.openSegment.Number {
		return v.openSegment.postings[bucket], nil
	}
	return v.readRow(rowPostings, number, int64(bucket))
}

// matchOffsets returns the ascending offsets of the records in segment number that satisfy all termSets and conditions.
func (v *partitionView) matchOffsets(number int64, conditions []condition, termSets ...termSet) (found []int, err error) {
	findMatching := func(i int) ([]int, error) {
		if i < len(termSets) {
			return v.findSetOffsets(number, termSets[i])
		}
		c := conditions[i-len(termSets)]
		bucket, err := v.readPostings(number, c.term.computeBucket(c.field))
		return findOffsets(bucket, c.term, !c.changesOnly), err
	}
	for i := range len(termSets) + len(conditions) {
		matching, err := findMatching(i)
		if err != nil {
			return nil, err
		}
		if i > 0 {
			matching = slices.DeleteFunc(found, func(offset int) bool {
				_, isInBoth := slices.BinarySearch(matching, offset)
				return !isInBoth
			})
		}
		if found = matching; len(found) == 0 {
			break
		}
	}
	return found, nil
}

// findCandidates returns the ascending positions in [from, to) of the records in segment number that may satisfy all conditions
// and termSets.
func (v *partitionView) findCandidates(number int64, conditions []condition, termSets []termSet, from, to int64) ([]int64, error) {
	isUnfiltered := len(conditions)+len(termSets) == 0
	offsets, err := v.matchOffsets(number, conditions, termSets...)
	if err != nil || len(offsets) == 0 && !isUnfiltered {
		return nil, err
	}
	s, err := v.loadSegment(number)
	if err != nil {
		return nil, err
	}
	v.lastSegment = s
	var positions []int64
	for p := max(from, s.FirstPosition); isUnfiltered && p < min(to, s.getEndPosition()); p++ {
		positions = append(positions, p)
	}
	for _, offset := range offsets {
		if p := s.FirstPosition + int64(offset); from <= p && p < to {
			positions = append(positions, p)
		}
	}
	return positions, nil
}

// readAheadCount is the number of candidate records that one read prefetches if their positions are dense.
const readAheadCount = 32

// findRecords yields the records at positions [from, to) that may satisfy all conditions and termSets. It stops after the first
// error.
func (v *partitionView) findRecords(conditions []condition, from, to int64, backward bool, termSets ...termSet) iter.Seq2[*storedRecord, error] {
	return func(yield func(*storedRecord, error) bool) {
		if from >= to {
			return
		}
		start, step := from, int64(1)
		if backward {
			start, step = to-1, -1
		}
		s, err := v.findSegment(start)
		if err != nil {
			yield(nil, err)
			return
		}
		for number := s.Number; number >= 0 && number <= v.openSegment.Number; number += step {
			positions, err := v.findCandidates(number, conditions, termSets, from, to)
			if err = errors.Join(err, v.ctx.Err()); err != nil {
				yield(nil, err)
				return
			}
			if backward {
				slices.Reverse(positions)
			}
			if !v.yieldRecords(positions, yield) {
				return
			}
			// Only segments with candidates are loaded. Scanning past the range through the others is cheaper than loading their
			// bounds.
			if s := v.segmentsByNumber[number]; s != nil && (backward && s.FirstPosition <= from || !backward && s.getEndPosition() >= to) {
				return
			}
		}
	}
}

func (v *partitionView) yieldRecords(positions []int64, yield func(*storedRecord, error) bool) bool {
	for i, position := range positions {
		var r *storedRecord
		err := v.prefetchEntries(position, positions[min(i+readAheadCount, len(positions))-1], len(positions)-i)
		if err == nil {
			r, err = v.readRecord(position)
		}
		if (r != nil || err != nil) && (!yield(r, err) || err != nil) {
			return false
		}
	}
	return true
}

// prefetchEntries loads the entries from position through lastPosition, which are in the same segment, if at least half of their records
// are candidates.
func (v *partitionView) prefetchEntries(position, lastPosition int64, remainingCount int) error {
	s, err := v.findSegment(position)
	if err != nil {
		return err
	}
	startSeq, endSeq := s.findRef(position).Seq(), s.findRef(lastPosition).Seq()
	if v.entriesBySeq[startSeq] != nil || max(position-lastPosition, lastPosition-position) > 2*int64(min(remainingCount, readAheadCount)) {
		return nil
	}
	return v.loadEntries(min(startSeq, endSeq), max(startSeq, endSeq))
}

// findCatalogChange returns the last catalogChange for upstream before position. If there is none, the result's Position is -1.
func (v *partitionView) findCatalogChange(upstream string, position int64) (catalogChange, error) {
	s, err := v.findSegment(position)
	if err != nil {
		return catalogChange{}, err
	}
	for _, found := range slices.Backward(s.CatalogChanges) {
		if found.Upstream == upstream && found.Position < position {
			return found, nil
		}
	}
	return catalogChange{Position: -1}, nil
}
