package policyclient

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"writ/events"
)

const (
	// MaxPartitions limits the number of partitions.
	MaxPartitions = 256
	// maxCachedRoutes limits the route cache, which is cleared when it is full.
	maxCachedRoutes = 1 << 17
)

type partition struct {
	index   int
	sender  Sender
	records RecordReader
	// syncedAt is the timestamp of the newest shared configuration that the partition has acknowledged.
	syncedAt atomic.Int64
}

// sendAndWait returns the response to cmd. If that is a refusal, it also returns the refusal as the error.
func (p *partition) sendAndWait(ctx context.Context, cmd *events.Command) (*events.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, responseTimeout)
	defer cancel()
	response, err := p.sender.SendAndWait(ctx, cmd)
	if err == nil && response.Refusal != nil {
		return response, response.Refusal
	}
	return response, err
}

// sendSystemCommand returns the layout in the response. The zero system changes nothing, and only reads the layout.
func (p *partition) sendSystemCommand(ctx context.Context, system events.System) (*events.PartitionLayout, error) {
	response, err := p.sendAndWait(ctx, &events.Command{System: &system})
	if err != nil {
		return nil, err
	}
	return response.PartitionLayout, nil
}

// Route connects one tenant to its assigned partition.
type Route struct {
	// PendingCallCount is the number of the tenant's calls that await a response on this node. The sender of the calls maintains it.
	PendingCallCount atomic.Int64

	partition *partition
}

// Send sends cmd without blocking, and calls done once. A refusal is part of the response, not an error. done must not block.
func (r *Route) Send(cmd *events.Command, done func(*events.Response, error)) {
	r.partition.sender.Send(cmd, time.Now().Add(responseTimeout), done)
}

// FindCachedRoute returns tenant's route, or nil if it is not cached. It does not block.
func (c *Client) FindCachedRoute(tenant string) *Route {
	cached, _ := c.routesByTenant.Load(tenant)
	route, _ := cached.(*Route)
	return route
}

// ResolveRoute returns tenant's route. Partition 0 assigns a partition to a tenant that has none.
func (c *Client) ResolveRoute(ctx context.Context, tenant string) (*Route, error) {
	if route := c.FindCachedRoute(tenant); route != nil {
		return route, nil
	}
	layout, err := c.primaryPartition().sendSystemCommand(ctx, events.System{AssignTenant: tenant})
	if err != nil {
		return nil, err
	}
	if err := c.openPartitions(ctx, layout.PartitionCount); err != nil {
		return nil, err
	}
	// A new partition needs the policy, and the record of any restore, before it decides a command.
	assigned := c.listPartitions()[layout.AssignedPartition]
	if err := c.copySharedConfig(ctx, assigned, layout.SharedConfigChangedAt); err != nil {
		return nil, err
	}
	if c.resolvedRouteCount.Add(1)%maxCachedRoutes == 0 {
		c.routesByTenant.Clear()
	}
	route, _ := c.routesByTenant.LoadOrStore(tenant, &Route{partition: assigned})
	return route.(*Route), nil
}

func (c *Client) listPartitions() []*partition { return *c.partitions.Load() }

// primaryPartition returns partition 0, which assigns tenants and decides the shared configuration.
func (c *Client) primaryPartition() *partition { return c.listPartitions()[0] }

// PartitionCount returns the number of partitions. It can lag behind partition 0 by syncInterval.
func (c *Client) PartitionCount() int { return len(c.listPartitions()) }

// SetPartitionCount adds partitions until there are count, and returns once each has a leader. Only new tenants are assigned to them.
func (c *Client) SetPartitionCount(ctx context.Context, count int) error {
	layout, err := c.primaryPartition().sendSystemCommand(ctx, events.System{})
	if err != nil {
		return err
	}
	if count < layout.PartitionCount {
		return &events.Refusal{Code: events.InvalidRequest, Detail: fmt.Sprintf("the partition count %d is below the current %d; partitions cannot be removed", count, layout.PartitionCount)}
	}
	if count > MaxPartitions {
		return &events.Refusal{Code: events.InvalidRequest, Detail: fmt.Sprintf("the partition count %d exceeds the maximum of %d", count, MaxPartitions)}
	}
	// The streams are created first, so that no tenant is assigned to a partition without one.
	if err := c.openPartitions(ctx, count); err != nil {
		return err
	}
	if _, err := c.primaryPartition().sendSystemCommand(ctx, events.System{PartitionCount: count}); err != nil {
		return err
	}
	return c.syncPartitions(ctx)
}

// openPartitions opens partitions until count are open.
func (c *Client) openPartitions(ctx context.Context, count int) error {
	if c.PartitionCount() >= count {
		return nil
	}
	c.openMu.Lock()
	defer c.openMu.Unlock()
	for index := c.PartitionCount(); index < count; index++ {
		sender, records, err := c.connector.OpenPartition(ctx, c.ctx, index, c.inboxChanged.broadcastChange)
		if err != nil {
			return err
		}
		c.partitions.Store(new(append(slices.Clip(c.listPartitions()), &partition{index: index, sender: sender, records: records})))
	}
	return nil
}

// forEachPartition calls visit for all partitions concurrently, so that one without a leader delays no other.
// It returns the errors in the order of partitions.
func forEachPartition(partitions []*partition, visit func(*partition) error) []error {
	errs := make([]error, len(partitions))
	var wg sync.WaitGroup
	for i, p := range partitions {
		wg.Go(func() { errs[i] = visit(p) })
	}
	wg.Wait()
	return errs
}
