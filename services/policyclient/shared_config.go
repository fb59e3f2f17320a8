package policyclient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"writ/events"
)

const (
	// syncInterval is the time between two checks of partition 0 for a new shared configuration.
	syncInterval = time.Second
	// syncTimeout limits one attempt to copy the shared configuration to the other partitions.
	syncTimeout = 5 * time.Second
)

func (c *Client) runSyncLoop() {
	c.trySyncPartitions(c.ctx)
	for events.Sleep(c.ctx, syncInterval) {
		c.trySyncPartitions(c.ctx)
	}
}

// trySyncPartitions calls syncPartitions and ignores its error, because the sync loop of every client retries.
func (c *Client) trySyncPartitions(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	_ = c.syncPartitions(ctx)
}

// syncPartitions updates the catalog cache and the open partitions from partition 0, and copies
// its shared configuration to targets. Without targets, it copies to all partitions.
func (c *Client) syncPartitions(ctx context.Context, targets ...*partition) error {
	layout, err := c.primaryPartition().sendSystemCommand(ctx, events.System{})
	if err != nil {
		return err
	}
	if cached := c.CachedCatalog(); cached != nil && cached.Version < layout.CatalogVersion {
		if _, err := c.fetchCatalog(ctx, layout.CatalogVersion); err != nil {
			return err
		}
	}
	if err := c.openPartitions(ctx, layout.PartitionCount); err != nil {
		return err
	}
	if targets == nil {
		targets = c.listPartitions()
	}
	return errors.Join(forEachPartition(targets, func(p *partition) error {
		if err := c.copySharedConfig(ctx, p, layout.SharedConfigChangedAt); err != nil {
			return fmt.Errorf("partition %d has not received the change to the shared configuration yet; the change is copied once the partition has a leader: %w", p.index, err)
		}
		return nil
	})...)
}

// copySharedConfig ensures that p has partition 0's shared configuration of changedAt, or a newer one.
func (c *Client) copySharedConfig(ctx context.Context, p *partition, changedAt events.Time) error {
	if p == c.primaryPartition() || events.Time(p.syncedAt.Load()) >= changedAt {
		return nil
	}
	layout, err := p.sendSystemCommand(ctx, events.System{})
	if err != nil {
		return err
	}
	if layout.SharedConfigChangedAt < changedAt {
		response, err := c.primaryPartition().sendAndWait(ctx, &events.Command{Query: &events.Query{Topic: events.TopicSharedConfig}})
		if err != nil {
			return err
		}
		if _, err := p.sendSystemCommand(ctx, events.System{SharedConfig: response.QueryResult.SharedConfig}); err != nil {
			return err
		}
	}
	p.syncedAt.Store(int64(changedAt))
	return nil
}
