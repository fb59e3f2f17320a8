package eventlog

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/bus/internal/wake"
	"writ/bus/retry"
	"writ/events/logentry"
)

const (
	// maxQueuedEntries bounds the live entries queued for a follower. Beyond it, the follower reads from the stream.
	maxQueuedEntries = 128
	// maxDeliveryDelay is the longest that an entry is queued if wakeImmediately returns false for it.
	maxDeliveryDelay = 10 * time.Millisecond
)

// pollPolicy schedules an idle follower's checks for a missed entry. A single server never drops
// live entries, so there the interval backs off while no entry is appended.
var pollPolicy = retry.Policy{InitialDelay: time.Second, MaxDelay: 30 * time.Second}

// follower is the state of one call of Follow.
type follower struct {
	log             *Log
	wakeImmediately func(*logentry.Entry) bool
	visit           func(*logentry.Entry) error
	// head is the last entry passed to visit. Entries up to startSeq were in the log before the follower started.
	head     logentry.Head
	startSeq uint64

	wakeup chan struct{}
	// delayTimer wakes the follower for entries that do not wake it immediately.
	delayTimer *time.Timer
	// pollTimer sets isPollDue. polledHead is the value of head at the previous poll.
	pollTimer   *time.Timer
	isPollDue   atomic.Bool
	pollBackoff retry.Backoff
	polledHead  logentry.Head

	// queue and hasGap are guarded by Log.mu. hasGap makes the follower read from the stream.
	queue  []*logentry.Entry
	hasGap bool
}

// Follow calls visit, in order, for every verified entry that follows the head after: first those in the stream, and then each as
// it is appended. It delivers only durable entries, and a slow visit delays no other follower. It survives reconnections, and
// returns only with ctx's error, visit's error, bus.ErrClosed or a *CorruptionError. Followers share entries: visit may retain
// them, but must not modify them.
//
// An entry for which wakeImmediately returns true is delivered at once. Others may be delayed by up to maxDeliveryDelay, because
// waking a follower costs more than processing an entry.
func (l *Log) Follow(ctx context.Context, after logentry.Head, wakeImmediately func(*logentry.Entry) bool, visit func(*logentry.Entry) error) error {
	f := &follower{log: l, wakeImmediately: wakeImmediately, visit: visit, head: after, wakeup: make(chan struct{}, 1), pollBackoff: pollPolicy.NewBackoff(), polledHead: after}
	signal := func() { wake.Signal(f.wakeup) }
	f.delayTimer = time.AfterFunc(maxDeliveryDelay, signal)
	defer f.delayTimer.Stop()
	f.pollTimer = time.AfterFunc(f.pollBackoff.NextDelay(), func() { f.isPollDue.Store(true); signal() })
	defer f.pollTimer.Stop()
	defer context.AfterFunc(ctx, signal)()
	defer context.AfterFunc(l.store.ctx, signal)()
	if err := l.addFollower(f); err != nil {
		return err
	}
	defer l.removeFollower(f)

	f.startSeq = l.highWaterMark.getHead().Seq
	err := f.readToEnd(ctx)
	for err == nil {
		<-f.wakeup
		err = f.processWakeup(ctx)
	}
	return err
}

// processWakeup delivers the queued entries, and reads from the stream if it detects a gap.
func (f *follower) processWakeup(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	} else if f.log.store.ctx.Err() != nil {
		return bus.ErrClosed
	}
	hasGap, err := f.deliverQueued()
	if err == nil && !hasGap && f.isPollDue.Swap(false) {
		hasGap, err = f.pollIfIdle(ctx)
	}
	if err != nil || !hasGap {
		return err
	}
	defer wake.Signal(f.wakeup) // a poll may still be due
	return f.readToEnd(ctx)
}

func (f *follower) deliverEntry(e *logentry.Entry) error {
	f.head = e.Head
	return f.visit(e)
}

func (f *follower) readToEnd(ctx context.Context) error {
	return f.log.Read(ctx, f.head, End, func(e *logentry.Entry) error {
		if e.Head.Seq > f.startSeq { // a projection rebuild must not evict recent entries
			f.log.store.cache.addEntry(f.log.partition, e.Head, e.Raw)
		}
		return f.deliverEntry(e)
	})
}

func (f *follower) deliverQueued() (hasGap bool, err error) {
	queue, hasGap := f.log.takeQueue(f)
	for _, e := range queue {
		if e.CheckFollows(f.log.partition, f.head) != nil {
			hasGap = hasGap || e.Head.Seq > f.head.Seq
			continue
		}
		f.log.highWaterMark.advance(e.Head)
		if err := f.deliverEntry(e); err != nil {
			return false, err
		}
	}
	return hasGap, nil
}

// pollIfIdle compares head with the stream's last sequence if no entry has arrived since the previous poll. A live entry can be
// lost, and if it was the last one, no later entry reveals the gap.
func (f *follower) pollIfIdle(ctx context.Context) (hasGap bool, err error) {
	isIdle := f.head == f.polledHead
	if !isIdle || f.log.store.streams.IsClustered() {
		f.pollBackoff.Reset()
	}
	f.polledHead = f.head
	defer f.pollTimer.Reset(f.pollBackoff.NextDelay())
	if !isIdle {
		return false, nil
	}
	lastSeq, err := f.log.readLastSeq(ctx, 0)
	return lastSeq != f.head.Seq, err
}

// BatchedDelivery is the wakeImmediately argument of Follow for a follower that tolerates delay.
func BatchedDelivery(*logentry.Entry) bool { return false }

func (l *Log) takeQueue(f *follower) (queue []*logentry.Entry, hasGap bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	queue, hasGap, f.queue, f.hasGap = f.queue, f.hasGap, nil, false
	return queue, hasGap
}

// formatLiveSubject returns the subject on which the stream republishes an entry. That happens only once the entry is durable:
// after the fsync on a single server, and after the Raft commit in a cluster.
func (l *Log) formatLiveSubject() string { return "writ.live." + strconv.Itoa(l.partition) }

// addFollower registers f. In a cluster all followers of l share one subscription, so each entry is verified once. A single node
// needs no subscription, because Append passes each entry to enqueueEntry.
func (l *Log) addFollower(f *follower) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.store.ctx.Err() != nil {
		return bus.ErrClosed
	}
	if len(l.followers) == 0 && l.store.streams.IsClustered() {
		sub, err := l.store.appends.Conn().Subscribe(l.formatLiveSubject(), l.handleLiveMessage)
		if err != nil {
			return fmt.Errorf("follow partition %d: %w", l.partition, err)
		}
		l.unsubscribe = sub.Unsubscribe
		// Once the server has the subscription, no entry can be missed between a read and the live entries. If the flush fails,
		// pollIfIdle detects any missed entry.
		_ = l.store.appends.Conn().FlushTimeout(bus.AttemptTimeout)
	}
	l.followers[f] = struct{}{}
	return nil
}

func (l *Log) removeFollower(f *follower) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.followers, f)
	if len(l.followers) == 0 && l.store.streams.IsClustered() {
		_ = l.unsubscribe() // fails only if the connection is closed
	}
}

// handleLiveMessage queues a republished entry for every follower. An invalid message makes the followers read from the stream,
// which alone determines whether the log is corrupt.
func (l *Log) handleLiveMessage(msg *nats.Msg) {
	var e *logentry.Entry
	seq, err := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
	if err == nil {
		e, _ = l.decodeEntry(seq, msg.Data)
	}
	if e != nil {
		l.store.cache.addEntry(l.partition, e.Head, e.Raw)
	}
	l.enqueueEntry(e)
}

// enqueueEntry queues the durable entry e for every follower. A nil e makes them read from the stream.
func (l *Log) enqueueEntry(e *logentry.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for f := range l.followers {
		if e == nil || len(f.queue) == maxQueuedEntries {
			f.hasGap = true
		} else {
			f.queue = append(f.queue, e)
		}
		if f.hasGap || f.wakeImmediately(e) || len(f.queue) == maxQueuedEntries/2 {
			wake.Signal(f.wakeup)
		} else if len(f.queue) == 1 {
			f.delayTimer.Reset(maxDeliveryDelay)
		}
	}
}
