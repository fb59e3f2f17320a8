// Package policyclient is a node's client of the policy service. It routes each command to the leader of the
// right partition, caches the catalog, and copies the shared configuration from partition 0 to the others.
//
// An error of type *events.Refusal is the leader's response. After any other error, the command may have been recorded.
package policyclient

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"writ/events"
)

// responseTimeout limits the wait for the response to a command. It is longer than a leader failover.
const responseTimeout = 30 * time.Second

// Client sends commands to the leaders of all partitions. It is safe for concurrent use.
type Client struct {
	// ctx is the client's lifetime.
	ctx       context.Context
	connector Connector

	// openMu serializes the writers of partitions.
	openMu     sync.Mutex
	partitions atomic.Pointer[[]*partition]

	// routesByTenant maps a tenant's name to its *Route.
	routesByTenant     sync.Map
	resolvedRouteCount atomic.Int64

	catalogs     catalogCache
	inboxChanged changeSignal
}

// New returns a Client that is valid until ctx is done.
func New(ctx context.Context, connector Connector) (*Client, error) {
	c := &Client{ctx: ctx, connector: connector}
	c.partitions.Store(new([]*partition))
	if err := c.openPartitions(ctx, 1); err != nil {
		return nil, err
	}
	go c.runSyncLoop()
	// If a reload fails, the leader reports the next call's catalog as stale, which causes another.
	return c, connector.SubscribeCatalog(ctx, func() { _, _ = c.ReloadCatalog(ctx) })
}

// SendCommand sends cmd to the partition of its caller's tenant, and waits for the response.
// If the leader refuses cmd, SendCommand returns both the response and the refusal.
func (c *Client) SendCommand(ctx context.Context, cmd *events.Command) (*events.Response, error) {
	return c.sendToTenant(ctx, cmd.ResolveCaller().Tenant, cmd)
}

func (c *Client) sendToTenant(ctx context.Context, tenant string, cmd *events.Command) (*events.Response, error) {
	route, err := c.ResolveRoute(ctx, tenant)
	if err != nil {
		return nil, err
	}
	return route.partition.sendAndWait(ctx, cmd)
}

// SendAction sends action with principal's authority, and waits for the response.
func (c *Client) SendAction(ctx context.Context, principal *events.Principal, action events.Action) (*events.Response, error) {
	cmd := &events.Command{ID: events.NewID(), Principal: principal, Action: &action}
	if principal.IsOperator() {
		return c.sendOperatorAction(ctx, cmd)
	}
	return c.SendCommand(ctx, cmd)
}

// Query returns the part of query's result that principal may see. A nil principal is one of writ's own services, which sees everything.
func (c *Client) Query(ctx context.Context, principal *events.Principal, query events.Query) (*events.Response, error) {
	cmd := &events.Command{Principal: principal, Query: &query}
	if principal == nil || principal.IsOperator() && query.Topic != events.TopicGrantChain {
		return c.queryAllPartitions(ctx, cmd)
	}
	return c.SendCommand(ctx, cmd)
}

// FetchGrantChain returns principal's grant and its ancestors. It returns a refusal if the credential is no longer valid.
func (c *Client) FetchGrantChain(ctx context.Context, principal *events.Principal) ([]*events.Grant, error) {
	response, err := c.Query(ctx, principal, events.Query{Topic: events.TopicGrantChain})
	if err != nil {
		return nil, err
	}
	return response.QueryResult.Grants, nil
}

// CheckCredential returns a refusal if principal's token is no longer valid.
func (c *Client) CheckCredential(ctx context.Context, principal *events.Principal) error {
	_, err := c.FetchGrantChain(ctx, principal)
	return err
}

// FetchSubjectRevocation returns the last revocation of subject in tenant, or the zero value.
func (c *Client) FetchSubjectRevocation(ctx context.Context, tenant, subject string) (events.SubjectRevocation, error) {
	tools, err := c.LoadCatalog(ctx)
	if err != nil || tools.Format < events.Format2 { // A leader of the previous release does not know the topic.
		return events.SubjectRevocation{}, err
	}
	response, err := c.sendToTenant(ctx, tenant, &events.Command{Query: &events.Query{Topic: events.TopicSubjectRevocation, Tenant: tenant, Subject: subject}})
	if err != nil {
		return events.SubjectRevocation{}, err
	}
	return *response.QueryResult.SubjectRevocation, nil
}

// SendSystemCommand sends a command of one of writ's own services, and returns once it is durable.
// A change to the shared configuration has then reached every partition that has a leader.
func (c *Client) SendSystemCommand(ctx context.Context, system events.System) (*events.Response, error) {
	cmd := &events.Command{System: &system}
	if erasure := system.Erasure; erasure != nil && erasure.Tenant != "" {
		return c.sendToTenant(ctx, erasure.Tenant, cmd)
	}
	response, err := c.primaryPartition().sendAndWait(ctx, cmd)
	if err == nil && max(response.PartitionLayout.PartitionCount, system.PartitionCount) > 1 {
		c.trySyncPartitions(ctx)
	}
	return response, err
}

// ReadRecord returns the record at ref in the log of tenant's partition.
func (c *Client) ReadRecord(ctx context.Context, tenant string, ref events.Ref) (*events.Record, error) {
	route, err := c.ResolveRoute(ctx, tenant)
	if err != nil {
		return nil, err
	}
	return route.partition.records.Get(ctx, ref)
}
