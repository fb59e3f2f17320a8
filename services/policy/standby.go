package policy

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus/eventlog"
	"writ/events/logentry"
)

const (
	// A standby pings the leader every one to two pingInterval. It tries to become the leader if the ping has no subscriber, or if
	// no ping was answered for leaderTimeout.
	pingInterval  = 200 * time.Millisecond
	leaderTimeout = 1200 * time.Millisecond
	// A standby takes over from an overloaded leader with probability 1/rebalanceOdds per ping, so that standbys rarely do so
	// simultaneously.
	rebalanceOdds = 16
)

// Leadership records which partitions a node leads, and the last entry that it has applied in each. It is safe for concurrent use.
type Leadership struct{ ledPartitions, appliedSeqByPartition sync.Map }

// LoadAppliedSeq returns the sequence of the last entry of partition that the node has applied.
func (l *Leadership) LoadAppliedSeq(partition int) uint64 {
	stored, _ := l.appliedSeqByPartition.Load(partition)
	seq, _ := stored.(uint64)
	return seq
}

// IsLeader reports whether the node has an open term for partition. Another node may already have replaced it.
func (l *Leadership) IsLeader(partition int) bool {
	_, isLeader := l.ledPartitions.Load(partition)
	return isLeader
}

func (l *Leadership) countLedPartitions() (n int) {
	for range l.ledPartitions.Range {
		n++
	}
	return n
}

// leaderStatus is the result of pinging a partition's leader.
type leaderStatus int

const (
	leaderAlive leaderStatus = iota
	// leaderOverloaded means that the leader's node leads at least two more partitions than this node.
	leaderOverloaded
	leaderUnresponsive
	leaderAbsent
)

// runStandby follows the log until this instance should become the leader, and returns with the whole log applied. Pings only
// avoid futile attempts: the conditional append is the fence.
func (s *service) runStandby(ctx context.Context) error {
	for {
		followCtx, cancel := context.WithCancel(ctx)
		go func() {
			waitForTakeover(followCtx, s.pingLeader)
			cancel()
		}()
		err := s.replayEntries(followCtx, func(ctx context.Context, after logentry.Head, handleEntry func(*logentry.Entry) error) error {
			return s.log.Follow(ctx, after, eventlog.BatchedDelivery, handleEntry)
		})
		if cancel(); !errors.Is(err, context.Canceled) {
			return err
		}
		if err := s.catchUp(ctx); err != nil {
			return err
		}
		// A node that was disconnected finishes catching up only after it reconnects. It must not then replace a leader that is
		// still alive.
		if s.pingLeader(ctx) != leaderAlive {
			return s.catchUp(ctx)
		}
	}
}

func (s *service) catchUp(ctx context.Context) error {
	if ctx.Err() == nil {
		err := s.replayEntries(ctx, func(ctx context.Context, after logentry.Head, handleEntry func(*logentry.Entry) error) error {
			return s.log.Read(ctx, after, eventlog.End, handleEntry)
		})
		if err != nil && !errors.Is(err, ctx.Err()) {
			return err
		}
	}
	if err := s.state.Save(s.head); err != nil {
		return fmt.Errorf("save the projection at entry %d: %w", s.head.Seq, err)
	}
	return ctx.Err()
}

// waitForTakeover calls ping periodically. It returns when ctx is done, or when the leader is absent, has timed out or should be
// replaced to balance the load.
func waitForTakeover(ctx context.Context, ping func(context.Context) leaderStatus) {
	for lastResponseAt := time.Now(); ctx.Err() == nil && time.Since(lastResponseAt) < leaderTimeout; {
		nextPing := time.After(pingInterval + rand.N(pingInterval))
		switch status := ping(ctx); {
		case status == leaderAbsent, status == leaderOverloaded && rand.N(rebalanceOdds) == 0:
			return
		case status != leaderUnresponsive:
			lastResponseAt = time.Now()
		}
		select {
		case <-nextPing:
		case <-ctx.Done():
		}
	}
}

func (s *service) pingLeader(ctx context.Context) leaderStatus {
	ctx, cancel := context.WithTimeout(ctx, 2*pingInterval)
	defer cancel()
	response, err := s.Bus.Conn().RequestWithContext(ctx, s.subjects.PingSubject, nil)
	return classifyPing(response, err, s.Leadership.countLedPartitions())
}

// classifyPing interprets the response or error of a ping, on a node that leads ownPartitionCount partitions.
func classifyPing(response *nats.Msg, err error, ownPartitionCount int) leaderStatus {
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return leaderAbsent
	case err != nil:
		return leaderUnresponsive
	}
	if leaderPartitionCount, _ := strconv.Atoi(string(response.Data)); leaderPartitionCount >= ownPartitionCount+2 {
		return leaderOverloaded
	}
	return leaderAlive
}

// handlePing responds with the number of partitions that this node leads.
func (s *service) handlePing(m *nats.Msg) {
	_ = m.Respond(strconv.AppendInt(nil, int64(s.Leadership.countLedPartitions()), 10)) // the standby pings again
}
