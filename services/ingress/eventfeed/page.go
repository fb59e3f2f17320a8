package eventfeed

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"writ/events"
	"writ/events/api"
)

const (
	// PollTimeout is the time after which a read returns an empty page.
	PollTimeout = 5 * time.Second
	// maxPageEvents limits the events of one page.
	maxPageEvents = 256
	// maxConcurrentQueries limits the queries that one page has in flight. The leader answers them in batches.
	maxConcurrentQueries = 32
)

// readChanges returns the next changes from c for which isSelected is true, and the cursor that follows them. If there are none
// within timeout, it returns only the cursor.
func (s *Service) readChanges(ctx context.Context, c cursor, timeout time.Duration, isSelected func(*change) (bool, error)) (selected []change, _ cursor, _ error) {
	f := s.acquireFeed(c.partition)
	defer s.releaseFeed(f)
	pollCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for len(selected) == 0 {
		unread, err := f.readChunk(pollCtx, c.next)
		if pollCtx.Err() != nil && err != nil {
			return nil, c, ctx.Err()
		} else if err != nil {
			return nil, c, err
		}
		for i := range unread.changes {
			if isMatch, err := isSelected(&unread.changes[i]); err != nil {
				return nil, c, err
			} else if isMatch {
				selected = append(selected, unread.changes[i])
			}
			if len(selected) == maxPageEvents {
				return selected, c.advancePast(unread.changes[i].position), nil
			}
		}
		c.next = newPositionAfterEntry(unread.lastSeq)
	}
	return selected, c, nil
}

// mapConcurrently returns the results of convert for changes, in order.
func mapConcurrently[T any](changes []change, convert func(*change) (T, error)) ([]T, error) {
	results := make([]T, len(changes))
	var group errgroup.Group
	group.SetLimit(maxConcurrentQueries)
	for i := range changes {
		group.Go(func() (err error) {
			results[i], err = convert(&changes[i])
			return err
		})
	}
	return results, group.Wait()
}

// buildEvent returns the event for c in the stream of streamCursor. It decrypts on every call, so that an erasure applies at once.
func (s *Service) buildEvent(ctx context.Context, streamCursor cursor, c *change) (api.OperationEvent, error) {
	event := api.OperationEvent{
		Cursor: streamCursor.advancePast(c.position).String(), Time: c.time, Operation: c.OpID, Tool: c.op.tool, State: c.State, Reason: c.Reason,
		Key: c.op.key, Correlation: c.op.correlation, Subject: c.op.Subject, Actor: c.op.actor, Successor: c.SuccessorID,
	}
	var err error
	if event.Run, err = s.openText(c.op.runName); err == nil && c.op.hasApproval && c.State != events.AwaitingApproval {
		event.Message, err = s.readMessage(ctx, streamCursor.partition, c)
	}
	return event, err
}

// readMessage returns the operation's current messages that were written at or before c, separated by line breaks.
func (s *Service) readMessage(ctx context.Context, partition int, c *change) (string, error) {
	op, _, err := s.fetchOp(ctx, partition, c.OpID)
	if err != nil {
		return "", err
	}
	var messages []string
	for _, ref := range op.GetDetails().Messages {
		if ref.Record > c.position.ref {
			break
		}
		record, err := s.opts.Policy.ReadPartitionRecord(ctx, partition, ref.Record)
		if errors.Is(err, events.ErrArchiveUnavailable) {
			continue
		} else if err != nil {
			return "", err
		}
		if message, err := s.openText(record.Command.FindMessage()); err != nil {
			return "", err
		} else if message != "" {
			messages = append(messages, message)
		}
	}
	return strings.Join(messages, "\n"), nil
}

// openText returns the plaintext of sealed, or "" if its key no longer exists.
func (s *Service) openText(sealed events.Sealed) (string, error) {
	text, err := s.opts.Vault.Open(sealed)
	if errors.Is(err, events.ErrErased) || errors.Is(err, events.ErrKeyMissing) {
		return "", nil
	}
	return string(text), err
}
