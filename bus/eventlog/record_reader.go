package eventlog

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"writ/bus"
	"writ/events"
	"writ/events/logentry"
)

// RecordReader reads individual records of one log through a small cache. It is safe for concurrent use.
type RecordReader struct {
	log         *Log
	entryCache  *lru.Cache[uint64, *logentry.Entry]
	recordCache *lru.Cache[events.Ref, *events.Record]
	fetchGroup  singleflight.Group
	logLimiter  rate.Sometimes
}

// NewRecordReader returns a reader of log.
func NewRecordReader(log *Log) *RecordReader {
	entries, _ := lru.New[uint64, *logentry.Entry](32) // fails only for a size below 1
	records, _ := lru.New[events.Ref, *events.Record](256)
	return &RecordReader{log: log, entryCache: entries, recordCache: records, logLimiter: rate.Sometimes{Interval: time.Minute}}
}

// Get returns the record at ref. The record is shared and must not be modified.
func (r *RecordReader) Get(ctx context.Context, ref events.Ref) (*events.Record, error) {
	if record, ok := r.recordCache.Get(ref); ok {
		return record, nil
	}
	entry, err := r.getEntry(ctx, ref.Seq())
	if err != nil {
		return nil, err
	}
	if ref.Index() >= len(entry.Frames) {
		return nil, fmt.Errorf("record %s has index %d, but entry %d has %d records: %w", ref, ref.Index(), ref.Seq(), len(entry.Frames), ErrNoEntry)
	}
	record, err := entry.Frames[ref.Index()].DecodeRecord()
	if err == nil {
		r.recordCache.Add(ref, record)
	}
	return record, err
}

// getEntry returns the entry seq. Concurrent callers share one request, because hundreds of calls may start from the same entry.
func (r *RecordReader) getEntry(ctx context.Context, seq uint64) (*logentry.Entry, error) {
	if entry, ok := r.entryCache.Get(seq); ok {
		return entry, nil
	}
	if raw := r.log.store.cache.getEntry(r.log.partition, seq); raw != nil {
		entry, err := r.log.decodeEntry(seq, raw)
		if err == nil {
			r.entryCache.Add(seq, entry)
		}
		return entry, err
	}
	select {
	case result := <-r.fetchGroup.DoChan(strconv.FormatUint(seq, 10), func() (any, error) { return r.fetchEntry(seq) }):
		return result.Val.(*logentry.Entry), result.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("get entry %d of partition %d: %w", seq, r.log.partition, ctx.Err())
	}
}

func (r *RecordReader) fetchEntry(seq uint64) (*logentry.Entry, error) {
	if entry, ok := r.entryCache.Get(seq); ok { // a concurrent fetch has just finished
		return entry, nil
	}
	ctx, cancel := context.WithTimeout(r.log.store.ctx, 2*bus.DefaultTimeout) // exceeds the wait for a deposed leader's responses
	defer cancel()
	entry, err := r.log.Get(ctx, seq)
	if err == nil {
		r.entryCache.Add(seq, entry)
	} else if _, isCorrupt := errors.AsType[*CorruptionError](err); isCorrupt || errors.Is(err, events.ErrArchiveUnavailable) {
		// The caller receives only a generic error, so the cause is logged for the operator.
		r.logLimiter.Do(func() { r.log.store.logger.Error("could not read an old record", "error", err) })
	}
	return entry, err
}
