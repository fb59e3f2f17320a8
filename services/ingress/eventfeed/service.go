// Package eventfeed derives the state changes of operations from the log, for event streams and webhooks. It stores nothing: a
// cursor is a position in the log, so every node can continue any stream. Package decide determines who sees which event.
package eventfeed

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"writ/bus/inflight"
	"writ/bus/transport"
	"writ/events"
	"writ/services/policyclient"
)

const (
	// maxConcurrentScans limits the chunks that a node reads from the log at a time.
	maxConcurrentScans = 2
	// maxCachedRoots limits the cache of root grants.
	maxCachedRoots = 1 << 14
)

// Options holds the dependencies of a Service. All are required.
type Options struct {
	Policy *policyclient.Client
	Logs   transport.LogOpener
	Vault  events.Vault
}

// Service serves the events of all partitions on one node. It follows a partition's log only while that has readers. It is safe for
// concurrent use.
type Service struct {
	opts Options
	// ctx is the service's lifetime.
	ctx            context.Context
	scanSemaphore  chan struct{}
	rootsByGrantID *lru.Cache[[2]string, *events.Grant]
	// restoredAt caches the time of the last restore, which cannot change while a node runs.
	restoredAt atomic.Pointer[events.Time]

	mu                  sync.Mutex
	feedsByPartition    map[int]*partitionFeed
	streamCountsByOwner map[inflight.Owner]int
	streamCount         int
}

// New returns a Service that works until ctx is done.
func New(ctx context.Context, opts Options) *Service {
	roots, _ := lru.New[[2]string, *events.Grant](maxCachedRoots) // New fails only for a size below 1.
	return &Service{
		opts: opts, ctx: ctx, scanSemaphore: make(chan struct{}, maxConcurrentScans), rootsByGrantID: roots,
		feedsByPartition: map[int]*partitionFeed{}, streamCountsByOwner: map[inflight.Owner]int{},
	}
}

// acquireFeed returns the feed of partition, and starts it if necessary. The caller must call releaseFeed.
func (s *Service) acquireFeed(partition int) *partitionFeed {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.feedsByPartition[partition]
	if f == nil || f.ctx.Err() != nil {
		f = startPartitionFeed(s, partition)
		s.feedsByPartition[partition] = f
	}
	f.readerCount++
	f.idleTimer.Stop()
	return f
}

func (s *Service) releaseFeed(f *partitionFeed) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.readerCount--; f.readerCount == 0 {
		f.idleTimer.Reset(feedIdleTimeout)
	}
}

// stopIdleFeed stops f and frees its cache, unless it has a reader.
func (s *Service) stopIdleFeed(f *partitionFeed) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.readerCount == 0 && s.feedsByPartition[f.partition] == f {
		f.cancel(errors.New("the event feed is idle"))
		delete(s.feedsByPartition, f.partition)
	}
}

// loadRestoreTime returns when the log was last restored, or 0. A restore always includes partition 0.
func (s *Service) loadRestoreTime(ctx context.Context) (events.Time, error) {
	if cached := s.restoredAt.Load(); cached != nil {
		return *cached, nil
	}
	result, err := s.opts.Policy.QueryPartition(ctx, 0, events.Query{Topic: events.TopicSharedConfig})
	if err != nil {
		return 0, err
	}
	s.restoredAt.Store(new(result.SharedConfig.RestoredAt))
	return result.SharedConfig.RestoredAt, nil
}

// fetchOp returns the current state of the operation opID, and the root of its grant, which may be nil.
func (s *Service) fetchOp(ctx context.Context, partition int, opID string) (op *events.Op, root *events.Grant, err error) {
	result, err := s.opts.Policy.QueryPartition(ctx, partition, events.Query{Topic: events.TopicOpWithRoot, OpID: opID})
	if err != nil { // Not wrapped: a refusal of this internal query is no response to the reader's request.
		return nil, nil, errors.New("query operation " + opID + ": " + err.Error())
	}
	if len(result.Grants) > 0 {
		root = result.Grants[0]
	}
	return result.Ops[0], root, nil
}
