package eventfeed

import (
	"context"

	"writ/events/api"
)

// PartitionCount returns the number of partitions. Each has its own cursors.
func (s *Service) PartitionCount() int { return s.opts.Policy.PartitionCount() }

// ReadEndCursor returns the cursor at the current end of partition.
func (s *Service) ReadEndCursor(ctx context.Context, partition int) (string, error) {
	end, err := s.resolveCursor(ctx, partition, "")
	return end.String(), err
}

// ReadOutcomes returns the next outcomes in partition after the cursor after, and the cursor that follows them. It waits for at most
// PollTimeout. It is for writ's own services: only isSelected restricts the operations. An invalid cursor is a refusal.
func (s *Service) ReadOutcomes(ctx context.Context, partition int, after string, isSelected func(tenant string, isEffect bool) bool) ([]api.OutcomeEvent, string, error) {
	start, err := s.resolveCursor(ctx, partition, after)
	if err != nil {
		return nil, "", err
	}
	changes, next, err := s.readChanges(ctx, start, PollTimeout, func(c *change) (bool, error) {
		return !c.State.IsRunning() && isSelected(c.op.Tenant, c.op.isEffect), nil
	})
	if err != nil {
		return nil, "", err
	}
	outcomes, err := mapConcurrently(changes, func(c *change) (api.OutcomeEvent, error) {
		event, err := s.buildEvent(ctx, start, c)
		return api.OutcomeEvent{ID: c.OpID, OperationEvent: event, Tenant: c.op.Tenant, Upstream: c.op.upstream}, err
	})
	return outcomes, next.String(), err
}
