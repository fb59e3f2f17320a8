package node

import (
	"context"
	"time"

	"writ/events"
)

// retentionSource implements audit.RetentionSource.
type retentionSource struct{ node *Node }

// GetRetention waits until the node has started, so that a longer retention in the node's configuration file is recorded before
// the first sweep.
func (s retentionSource) GetRetention(ctx context.Context) (time.Duration, error) {
	for !s.node.hasStarted.Load() {
		if !events.Sleep(ctx, 100*time.Millisecond) {
			return 0, ctx.Err()
		}
	}
	catalog, err := s.node.PolicyClient.ReloadCatalog(ctx)
	if err != nil {
		return 0, err
	}
	return catalog.Source.Settings.Retention(), nil
}

func (s retentionSource) ListLiveOperations(ctx context.Context) ([]*events.Op, error) {
	return s.node.listOps(ctx, events.TopicLive)
}
