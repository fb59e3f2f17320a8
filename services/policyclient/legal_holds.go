package policyclient

import (
	"context"
	"slices"

	"writ/events"
)

// A legal hold is recorded in partition 0, which decides retention erasures, and in its tenant's partition, which decides the
// erasure of a subject.

// ListLegalHolds returns the active holds of all tenants.
func (c *Client) ListLegalHolds(ctx context.Context) (*events.LegalHolds, error) {
	result, err := c.QueryPartition(ctx, 0, events.Query{Topic: events.TopicLegalHolds})
	if err != nil {
		return nil, err
	}
	return result.LegalHolds, nil
}

// PlaceLegalHold returns once no erasure can be recorded for the payloads that hold covers.
func (c *Client) PlaceLegalHold(ctx context.Context, hold events.LegalHold) error {
	route, err := c.ResolveRoute(ctx, hold.Tenant)
	if err != nil {
		return err
	}
	return sendInOrder(ctx, events.System{PlaceLegalHold: &hold}, c.primaryPartition(), route.partition)
}

// ReleaseLegalHold ends hold. Partition 0 is last, so that the hold stays listed if the release fails.
func (c *Client) ReleaseLegalHold(ctx context.Context, hold events.LegalHold) error {
	route, err := c.ResolveRoute(ctx, hold.Tenant)
	if err != nil {
		return err
	}
	return sendInOrder(ctx, events.System{ReleaseLegalHold: &hold}, route.partition, c.primaryPartition())
}

// sendInOrder sends system to each distinct one of partitions, and stops at the first error.
func sendInOrder(ctx context.Context, system events.System, partitions ...*partition) error {
	for _, p := range slices.Compact(partitions) {
		if _, err := p.sendSystemCommand(ctx, system); err != nil {
			return err
		}
	}
	return nil
}
