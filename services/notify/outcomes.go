package notify

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"writ/bus/retry"
	"writ/events"
	"writ/events/api"
	"writ/services/config"
)

const (
	// cursorTTL is how long a webhook's cursor outlasts its last use.
	cursorTTL = 365 * 24 * time.Hour
	// cursorSaveInterval is the interval at which a cursor is saved while no outcome is delivered.
	cursorSaveInterval = 10 * time.Minute
	// maxConcurrentDeliveries limits the requests for one partition's outcomes that a webhook has in flight.
	maxConcurrentDeliveries = 8
)

// OutcomeSource reads the outcomes of operations from the log. *eventfeed.Service implements it.
type OutcomeSource interface {
	PartitionCount() int
	ReadEndCursor(ctx context.Context, partition int) (string, error)
	ReadOutcomes(ctx context.Context, partition int, after string, isSelected func(tenant string, isEffect bool) bool) ([]api.OutcomeEvent, string, error)
}

// CursorStore holds values that all nodes share, and that outlast a restart.
type CursorStore interface {
	Put(ctx context.Context, key string, value []byte, ttl time.Duration) error
	// Get returns nil if key has no value.
	Get(ctx context.Context, key string) ([]byte, error)
}

// outcomeSender posts outcomes to one webhook. The log is its queue, and it saves a partition's cursor only after the webhook has
// accepted every outcome before it.
type outcomeSender struct {
	webhook *webhookSender
	opts    *Options
	// activePartitions is the set of partitions for which deliverPartitionOutcomes runs.
	activePartitions sync.Map
}

// formatCursorKey omits the secret from the key, so that a rotation loses no outcome.
func (s *outcomeSender) formatCursorKey(partition int) string {
	return fmt.Sprintf("webhook-%x-%d", sha256.Sum256(fmt.Appendf(nil, "%q %q", s.webhook.URL, s.webhook.Tenants)), partition)
}

func (s *outcomeSender) saveCursor(ctx context.Context, partition int, cursor string) error {
	return s.opts.Cursors.Put(ctx, s.formatCursorKey(partition), []byte(cursor), cursorTTL)
}

// ensureCursors starts a new webhook at the end of every partition. Partition 0 is saved last, and marks the webhook as known.
func (s *outcomeSender) ensureCursors(ctx context.Context) error {
	if cursor, err := s.opts.Cursors.Get(ctx, s.formatCursorKey(0)); cursor != nil || err != nil {
		return err
	}
	for partition := s.opts.Outcomes.PartitionCount() - 1; partition >= 0; partition-- {
		cursor, err := s.opts.Outcomes.ReadEndCursor(ctx, partition)
		if err == nil {
			err = s.saveCursor(ctx, partition, cursor)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *outcomeSender) loadCursor(ctx context.Context, partition int) (string, error) {
	if err := s.ensureCursors(ctx); err != nil {
		return "", err
	}
	cursor, err := s.opts.Cursors.Get(ctx, s.formatCursorKey(partition))
	if cursor == nil && err == nil {
		return api.StartCursor, nil // The partition is newer than the webhook.
	}
	return string(cursor), err
}

// startPartitions runs deliverPartitionOutcomes in group for each partition for which it does not run yet.
func (s *outcomeSender) startPartitions(ctx context.Context, group *sync.WaitGroup, isEnabled func() bool) {
	for partition := range s.opts.Outcomes.PartitionCount() {
		if _, isActive := s.activePartitions.LoadOrStore(partition, true); !isActive {
			group.Go(func() {
				defer s.activePartitions.Delete(partition)
				s.deliverPartitionOutcomes(ctx, partition, isEnabled)
			})
		}
	}
}

// partitionProgress is the delivery state of one partition.
type partitionProgress struct {
	partition int
	// cursor is empty until it is loaded.
	cursor  string
	savedAt time.Time
	// deliveredCursors is the set of outcomes after cursor that the webhook has accepted.
	deliveredCursors sync.Map
}

// deliverPartitionOutcomes delivers the outcomes of partition until ctx is done or isEnabled returns false.
func (s *outcomeSender) deliverPartitionOutcomes(ctx context.Context, partition int, isEnabled func() bool) {
	progress := &partitionProgress{partition: partition}
	backoff := retry.Policy{InitialDelay: min(s.opts.PollInterval, maxRetryDelay), MaxDelay: maxRetryDelay}.NewBackoff()
	for isEnabled() && events.Sleep(ctx, s.webhook.getPause()) {
		err := s.sendPage(ctx, progress, isEnabled)
		if err == nil {
			backoff.Reset()
		} else if ctx.Err() == nil && isEnabled() {
			s.opts.Logger.Warn("sending outcomes failed and will be retried", "channel", s.webhook.name, "partition", partition, "error", err)
			events.Sleep(ctx, backoff.NextDelay())
		}
	}
}

// sendPage delivers the next outcomes, and then advances progress. A retry reads them again, so that it sends no erased payload.
func (s *outcomeSender) sendPage(ctx context.Context, progress *partitionProgress, isEnabled func() bool) (err error) {
	if progress.cursor == "" {
		if progress.cursor, err = s.loadCursor(ctx, progress.partition); err != nil {
			return err
		}
	}
	outcomes, next, err := s.opts.Outcomes.ReadOutcomes(ctx, progress.partition, progress.cursor, func(tenant string, isEffect bool) bool {
		return (isEffect || s.webhook.Outcomes == config.OutcomesAll) && config.Match(s.webhook.Tenants, tenant)
	})
	if refusal, isRefusal := errors.AsType[*events.Refusal](err); isRefusal && refusal.Code == events.InvalidRequest {
		s.opts.Logger.Warn("a webhook's cursor is not valid for this log, so it continues at the end", "channel", s.webhook.name, "cause", refusal.Detail)
		next, err = s.opts.Outcomes.ReadEndCursor(ctx, progress.partition)
		progress.savedAt = time.Time{}
	}
	if err == nil {
		err = s.postOutcomes(ctx, outcomes, &progress.deliveredCursors, isEnabled)
	}
	if err == nil && (len(outcomes) > 0 || time.Since(progress.savedAt) > cursorSaveInterval) {
		err = s.saveCursor(ctx, progress.partition, next)
		progress.savedAt = time.Now()
	}
	if err == nil {
		progress.cursor = next
		progress.deliveredCursors.Clear()
	}
	return err
}

// postOutcomes posts the outcomes that are not in deliveredCursors, and adds them to it. Those of one operation are posted in order.
// After a failure it starts no other request.
func (s *outcomeSender) postOutcomes(ctx context.Context, outcomes []api.OutcomeEvent, deliveredCursors *sync.Map, isEnabled func() bool) error {
	outcomesByOpID := map[string][]api.OutcomeEvent{}
	for _, outcome := range outcomes {
		outcomesByOpID[outcome.ID] = append(outcomesByOpID[outcome.ID], outcome)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentDeliveries)
	for i := range outcomes {
		opOutcomes := outcomesByOpID[outcomes[i].ID]
		delete(outcomesByOpID, outcomes[i].ID)
		group.Go(func() error {
			for _, outcome := range opOutcomes {
				if _, isDelivered := deliveredCursors.Load(outcome.Cursor); isDelivered {
					continue
				}
				if groupCtx.Err() != nil || !isEnabled() || s.webhook.getPause() > 0 {
					return errors.New("the delivery was interrupted")
				}
				outcome.URL = s.opts.BuildPageURL(outcome.ID)
				body, err := encodePayload("operation.ended", outcome.Time, outcome)
				if err == nil {
					err = s.webhook.postBody(ctx, outcome.ID+"_ended_"+outcome.Cursor, body)
				}
				if err != nil {
					return fmt.Errorf("operation %s: %w", outcome.ID, err)
				}
				deliveredCursors.Store(outcome.Cursor, true)
			}
			return nil
		})
	}
	return group.Wait()
}
