package policyclient

import (
	"context"

	"writ/events"
)

// AuthorizeWorker returns a refusal unless principal may serve upstream as a worker now. address, unless it is empty, must be the
// upstream's recorded address.
func (c *Client) AuthorizeWorker(ctx context.Context, principal *events.Principal, upstream, address string) error {
	_, err := c.SendCommand(ctx, &events.Command{Principal: principal, Query: &events.Query{Topic: events.TopicWorkerAccess, Upstream: upstream, UpstreamAddress: address}})
	return err
}
