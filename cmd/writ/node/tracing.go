package node

import (
	"context"

	"writ/bus/tracing"
	"writ/services/policy"
)

// startTracing creates the node's tracer, which stays nil unless the environment enables traces.
func (n *Node) startTracing(ctx context.Context) (err error) {
	if n.tracer, err = tracing.NewFromEnvironment(ctx); err != nil {
		return err
	}
	n.closers = append(n.closers, func() error {
		if err := n.tracer.Shutdown(); err != nil {
			n.Logger.Warn("some spans were not exported", "error", err)
		}
		return nil
	})
	return nil
}

// exportApprovalWaits creates a span for each of waits in the background. The times and the parent come from the log, so a wait may
// have begun under another leader.
func (n *Node) exportApprovalWaits(waits []policy.ApprovalWait) {
	n.runService("tracing", func(ctx context.Context) error {
		for _, wait := range waits {
			record, err := n.PolicyClient.ReadRecord(ctx, wait.Tenant, wait.CallRef)
			if err != nil {
				n.Logger.Warn("the span of an approval wait was not exported", "operation", wait.OpID, "error", err)
				continue
			}
			span, _ := n.tracer.StartSpan(tracing.Context{Traceparent: record.Command.Call.Traceparent}, tracing.SpanOptions{
				Action: "await_approval", Tool: wait.Tool, Tenant: wait.Tenant, StartedAt: wait.StartedAt.Time(),
			})
			span.RecordOperation(wait.OpID, wait.State, wait.Reason)
			span.EndAt(wait.EndedAt.Time())
		}
		return nil
	})
}
