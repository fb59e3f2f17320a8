package node

import (
	"context"
	"io"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/audit"
)

// newAuditClient returns a client of any audit instance. Before a request for statistics, it records the calls that this node has
// refused as overloaded, so that the response includes them.
func (n *Node) newAuditClient() auditapi.Client {
	client := audit.NewClient(n.Bus.Conn())
	return func(ctx context.Context, principal *events.Principal, req *auditapi.Request, w io.Writer) error {
		if req.Topic == auditapi.TopicStats && (principal.IsOperator() || principal.HasRole(events.RoleAuditor)) {
			n.recordRefusals(ctx, &n.overloadedCalls)
		}
		return client(ctx, principal, req, w)
	}
}
