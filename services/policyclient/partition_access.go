package policyclient

import (
	"context"

	"writ/events"
)

// Partition returns the index of the route's partition.
func (r *Route) Partition() int { return r.partition.index }

// QueryPartition runs query for one of writ's own services in the partition with that index, which must be below PartitionCount.
func (c *Client) QueryPartition(ctx context.Context, index int, query events.Query) (*events.QueryResult, error) {
	response, err := c.listPartitions()[index].sendAndWait(ctx, &events.Command{Query: &query})
	if err != nil {
		return nil, err
	}
	return response.QueryResult, nil
}

// ReadPartitionRecord returns the record at ref in the partition with that index, which must be below PartitionCount.
func (c *Client) ReadPartitionRecord(ctx context.Context, index int, ref events.Ref) (*events.Record, error) {
	return c.listPartitions()[index].records.Get(ctx, ref)
}
