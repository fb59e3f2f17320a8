package eventfeed

import (
	"cmp"
	"context"
	"fmt"

	"writ/events"
	"writ/events/api"
)

// position identifies the change with that index among the changes of the record ref.
type position struct {
	ref   events.Ref
	index uint
}

func (p position) compareTo(other position) int {
	return cmp.Or(cmp.Compare(p.ref, other.ref), cmp.Compare(p.index, other.index))
}

// newPositionAfterEntry returns the first position after the entry seq.
func newPositionAfterEntry(seq uint64) position { return position{ref: events.NewRef(seq+1, 0)} }

// cursor is the first unread position of a partition. It includes the time of the last restore, after which positions are reused.
type cursor struct {
	partition  int
	next       position
	restoredAt events.Time
}

const cursorFormat = "%d-%d-%d-%d"

func (c cursor) String() string {
	return fmt.Sprintf(cursorFormat, c.partition, uint64(c.next.ref), c.next.index, int64(c.restoredAt))
}

// advancePast returns c moved to just after p.
func (c cursor) advancePast(p position) cursor {
	c.next = position{p.ref, p.index + 1}
	return c
}

// resolveCursor returns the cursor for api.EventQuery.After in partition, or a refusal.
func (s *Service) resolveCursor(ctx context.Context, partition int, after string) (c cursor, err error) {
	restoredAt, err := s.loadRestoreTime(ctx)
	if err != nil || after == api.StartCursor {
		return cursor{partition, newPositionAfterEntry(0), restoredAt}, err
	}
	if after == "" {
		lastSeq, err := s.readLastSeq(ctx, partition)
		return cursor{partition, newPositionAfterEntry(lastSeq), restoredAt}, err
	}
	invalidCursor := newInvalidRequest("after is not a cursor of this stream: expected 0 or the cursor of an earlier event, got %.80q", after)
	_, err = fmt.Sscanf(after, cursorFormat, &c.partition, &c.next.ref, &c.next.index, &c.restoredAt)
	switch {
	case err != nil || c.String() != after || c.next.ref.Seq() == 0 || c.restoredAt < 0 || c.restoredAt > restoredAt:
		return c, invalidCursor
	case c.restoredAt < restoredAt:
		return c, newInvalidRequest("after is a cursor from before the log was restored from a backup at %s, and would skip events: "+
			"start again without after, or with after=0", restoredAt)
	case c.partition != partition:
		return c, invalidCursor
	}
	f := s.acquireFeed(partition)
	defer s.releaseFeed(f)
	if c.next.compareTo(newPositionAfterEntry(f.getTail().lastSeq)) <= 0 {
		return c, nil
	}
	lastSeq, err := s.readLastSeq(ctx, partition)
	if err == nil && c.next.compareTo(newPositionAfterEntry(lastSeq)) > 0 {
		err = invalidCursor
	}
	return c, err
}

func (s *Service) readLastSeq(ctx context.Context, partition int) (uint64, error) {
	log, err := s.opts.Logs.Open(ctx, partition)
	if err != nil {
		return 0, err
	}
	head, err := log.ReadHead(ctx)
	return head.Seq, err
}

func newInvalidRequest(format string, args ...any) error {
	return &events.Refusal{Code: events.InvalidRequest, Detail: fmt.Sprintf(format, args...)}
}
