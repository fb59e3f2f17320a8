package eventlog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/events/logentry"
)

// ErrConflict indicates that another writer's entry follows the head that was passed to Append.
var ErrConflict = errors.New("another writer has appended to the log")

// Append writes frames as one entry if the log's head is still prev, and returns the new head. A nil error means that the entry is
// durable. After ErrConflict or logentry.ErrEntryTooLarge, the entry was not written and never will be.
//
// Followers may retain frames, so the caller must not modify them afterwards.
//
// Append retries timeouts and leader elections until ctx is done. After any other error the outcome is unknown, and the caller
// must read the log before making further decisions. The entry can be stored only at prev.Seq+1, so any append at that sequence
// determines the outcome.
func (l *Log) Append(ctx context.Context, prev logentry.Head, frames []logentry.Frame) (logentry.Head, error) {
	if mark := l.highWaterMark.getHead(); mark.Seq == prev.Seq && mark != prev {
		// The server compares only sequences, and would accept an entry that breaks the hash chain.
		return logentry.Head{}, l.newCorruptionError(prev.Seq, errHeadMismatch)
	}
	var commitID logentry.CommitID
	_, _ = rand.Read(commitID[:]) // crypto/rand never returns an error
	raw, head, err := logentry.Encode(l.macKey, l.partition, prev, commitID, frames)
	if err != nil {
		return logentry.Head{}, err
	}
	err = l.store.streams.Retry(ctx, func(attemptCtx context.Context) error {
		ack, err := l.store.appends.Publish(attemptCtx, l.subject, raw, jetstream.WithExpectLastSequence(prev.Seq), jetstream.WithRetryAttempts(0))
		if err == nil && ack.Sequence == head.Seq {
			return nil
		}
		return l.resolveAppend(ctx, prev, commitID, err)
	})
	if err != nil {
		return logentry.Head{}, fmt.Errorf("append entry %d to partition %d: %w", head.Seq, l.partition, err)
	}
	l.verifier.RequireCurrentKey(head.Seq)
	l.highWaterMark.advance(head)
	l.store.cache.addEntry(l.partition, head, raw) // in a cluster too, where the republished entry may arrive late
	if !l.store.streams.IsClustered() {
		l.enqueueEntry(&logentry.Entry{Partition: l.partition, Head: head, PrevHash: prev.Hash, CommitID: commitID, Frames: frames, Raw: raw})
	}
	return head, nil
}

// resolveAppend determines the outcome of a publish that failed with publishErr. A rejected publish needs it too, because the
// sequence may hold an earlier attempt with the same commitID.
func (l *Log) resolveAppend(ctx context.Context, prev logentry.Head, commitID logentry.CommitID, publishErr error) error {
	lastSeq, err := l.readLastSeq(ctx, prev.Seq)
	switch {
	case err != nil:
		return err
	case lastSeq < prev.Seq:
		return l.newTruncationError(lastSeq, prev.Seq)
	case lastSeq == prev.Seq:
		// The absence of an entry proves nothing: the attempt may still be in flight.
		return errors.Join(bus.ErrStaleResponse, publishErr)
	}
	stored, err := l.readExisting(ctx, prev.Seq+1)
	if err == nil && stored.CommitID != commitID {
		return ErrConflict
	}
	return err
}
