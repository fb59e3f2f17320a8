package eventfeed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"

	"writ/bus/eventlog"
	"writ/events"
	"writ/events/logentry"
)

const (
	// chunkEntryCount is the number of entries in a chunk. The first entry of chunk n has the sequence n*chunkEntryCount + 1.
	chunkEntryCount = 64
	// maxCachedChunks and maxCachedChanges limit a feed's cache of complete chunks.
	maxCachedChunks  = 1024
	maxCachedChanges = 1 << 16
	// feedIdleTimeout is the time without a reader after which a feed stops.
	feedIdleTimeout = time.Minute
	// wakeDelay is the minimum time between two wakeups of a waiting reader, so that their cost does not grow with the append rate.
	wakeDelay = 20 * time.Millisecond
)

// chunk holds the changes of consecutive entries up to lastSeq. Existing elements of changes are never modified.
type chunk struct {
	changes []change
	lastSeq uint64
}

// partitionFeed follows one partition's log for all readers on a node. Readers pull from it, so a slow one delays no other. A reader
// that is behind the cache reads chunks from the log, and shares them with the other readers.
type partitionFeed struct {
	service   *Service
	partition int
	// ctx is done when the feed has stopped or failed.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// readerCount and idleTimer are guarded by Service.mu.
	readerCount int
	idleTimer   *time.Timer
	scanGroup   singleflight.Group

	mu sync.Mutex
	// tail is the incomplete chunk at the end of the log. tailChanged is closed when it next changes.
	tail              chunk
	tailChanged       chan struct{}
	chunksByNumber    *simplelru.LRU[uint64, chunk]
	cachedChangeCount int
}

func startPartitionFeed(s *Service, partition int) *partitionFeed {
	f := &partitionFeed{service: s, partition: partition, tailChanged: make(chan struct{})}
	f.ctx, f.cancel = context.WithCancelCause(s.ctx)
	f.idleTimer = time.AfterFunc(feedIdleTimeout, func() { s.stopIdleFeed(f) })
	// NewLRU fails only for a size below 1.
	f.chunksByNumber, _ = simplelru.NewLRU(maxCachedChunks, func(_ uint64, c chunk) { f.cachedChangeCount -= len(c.changes) })
	go func() { f.cancel(fmt.Errorf("follow partition %d: %w", partition, f.followLog())) }()
	return f
}

// followLog extends f.tail with every entry from the start of the log's last chunk. It returns only with an error.
func (f *partitionFeed) followLog() error {
	log, err := f.service.opts.Logs.Open(f.ctx, f.partition)
	if err != nil {
		return err
	}
	head, err := log.ReadHead(f.ctx)
	if err != nil {
		return err
	}
	var start logentry.Head
	if startSeq := head.Seq - head.Seq%chunkEntryCount; startSeq > 0 {
		entry, err := log.Get(f.ctx, startSeq)
		if err != nil {
			return err
		}
		start = entry.Head
	}
	f.publishTail(chunk{lastSeq: start.Seq})
	x := newExtractor(f.service, f.partition)
	return log.Follow(f.ctx, start, eventlog.BatchedDelivery, func(entry *logentry.Entry) error {
		changes, err := x.appendChanges(f.ctx, f.getTail().changes, entry)
		if err != nil {
			return err
		}
		if entry.Head.Seq%chunkEntryCount == 0 {
			f.cacheChunk(chunk{changes, entry.Head.Seq})
			changes = nil
		}
		f.publishTail(chunk{changes, entry.Head.Seq})
		return nil
	})
}

func (f *partitionFeed) getTail() chunk {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.tail
}

func (f *partitionFeed) publishTail(tail chunk) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.tailChanged)
	f.tail, f.tailChanged = tail, make(chan struct{})
}

func computeChunkNumber(seq uint64) uint64 { return (seq - 1) / chunkEntryCount }

func (f *partitionFeed) cacheChunk(c chunk) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.chunksByNumber.Remove(computeChunkNumber(c.lastSeq))
	f.chunksByNumber.Add(computeChunkNumber(c.lastSeq), c)
	for f.cachedChangeCount += len(c.changes); f.cachedChangeCount > maxCachedChanges && f.chunksByNumber.Len() > 1; {
		f.chunksByNumber.RemoveOldest()
	}
}

// readChunk returns the part of a chunk that starts at next. It waits until the log has the entry of next, or ctx is done.
func (f *partitionFeed) readChunk(ctx context.Context, next position) (c chunk, err error) {
	seq := next.ref.Seq()
	for {
		f.mu.Lock()
		tail, tailChanged := f.tail, f.tailChanged
		cached, isCached := f.chunksByNumber.Get(computeChunkNumber(seq))
		f.mu.Unlock()
		switch {
		case isCached:
			c = cached
		case computeChunkNumber(seq) < computeChunkNumber(tail.lastSeq+1):
			if c, err = f.scanChunk(ctx, computeChunkNumber(seq)); errors.Is(err, errScanAbandoned) && ctx.Err() == nil {
				continue
			}
		case seq <= tail.lastSeq:
			c = tail
		default:
			select {
			case <-tailChanged:
				events.Sleep(ctx, wakeDelay)
				continue
			case <-ctx.Done():
				return chunk{}, ctx.Err()
			case <-f.ctx.Done():
				return chunk{}, context.Cause(f.ctx)
			}
		}
		start, _ := slices.BinarySearchFunc(c.changes, next, func(c change, p position) int { return c.position.compareTo(p) })
		return chunk{c.changes[start:], c.lastSeq}, err
	}
}

var errScanAbandoned = errors.New("the reader that requested the scan left before it started")

// scanChunk reads a complete chunk from the log, and caches it. Concurrent callers share one scan, which outlasts ctx once it has started.
func (f *partitionFeed) scanChunk(ctx context.Context, number uint64) (chunk, error) {
	results := f.scanGroup.DoChan(strconv.FormatUint(number, 10), func() (any, error) {
		select {
		case f.service.scanSemaphore <- struct{}{}:
			defer func() { <-f.service.scanSemaphore }()
		case <-ctx.Done():
			return chunk{}, errScanAbandoned
		}
		c, x := chunk{lastSeq: (number + 1) * chunkEntryCount}, newExtractor(f.service, f.partition)
		log, err := f.service.opts.Logs.Open(f.ctx, f.partition)
		if err != nil {
			return c, err
		}
		if err = log.Scan(f.ctx, number*chunkEntryCount+1, c.lastSeq, func(entry *logentry.Entry) (err error) {
			c.changes, err = x.appendChanges(f.ctx, c.changes, entry)
			return err
		}); err == nil {
			f.cacheChunk(c)
		}
		return c, err
	})
	select {
	case result := <-results:
		return result.Val.(chunk), result.Err
	case <-ctx.Done():
		return chunk{}, ctx.Err()
	}
}
