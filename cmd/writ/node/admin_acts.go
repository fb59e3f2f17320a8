package node

import (
	"context"
	"io"
	"net/http"
	"time"

	"writ/bus/datadir"
	"writ/events"
)

// RecordActsCommand is the admin command that records the acts queued in the data directory.
const RecordActsCommand = "record-acts"

const (
	pendingActsPollInterval = 5 * time.Second
	recordActTimeout        = 5 * time.Second
)

// RecordAdminAct returns once act is durable: in the log or, if the log has format 1 or no leader responds within recordActTimeout, in
// the data directory's queue. Services receive it as an option.
func (n *Node) RecordAdminAct(ctx context.Context, act events.AdminAct) error {
	ctx, cancel := context.WithTimeout(ctx, recordActTimeout)
	defer cancel()
	if n.Ingress != nil && n.Bus.DataDir().Format() >= events.Format2 && n.sendAdminAct(ctx, act) == nil {
		return nil
	}
	return datadir.QueueAdminAct(n.Dir, act)
}

func (n *Node) sendAdminAct(ctx context.Context, act events.AdminAct) error {
	_, err := n.PolicyClient.SendSystemCommand(ctx, events.System{AdminAct: &act})
	return err
}

// recordPendingActs moves the queued acts into the log. It leaves them queued until the log has switched to format 2.
func (n *Node) recordPendingActs(ctx context.Context) error {
	if n.Bus.DataDir().Format() < events.Format2 {
		return nil
	}
	return datadir.DrainAdminActs(n.Dir, func(act events.AdminAct) error { return n.sendAdminAct(ctx, act) })
}

// startPendingActs records the queued acts now, on request, and periodically.
func (n *Node) startPendingActs(ctx context.Context) {
	if n.Ingress == nil || n.keys.IsExecutorCredential() {
		return
	}
	var lastMessage string
	drainQueue := func(ctx context.Context) {
		if err := n.recordPendingActs(ctx); err != nil && ctx.Err() == nil && err.Error() != lastMessage {
			lastMessage = err.Error()
			n.Logger.Warn("queued administrative acts are not yet recorded", "error", err)
		}
	}
	drainQueue(ctx)
	n.handleAdminCommand(RecordActsCommand, func(r *http.Request, _ io.Writer) error { return n.recordPendingActs(r.Context()) })
	n.runService("pending acts", func(ctx context.Context) error {
		for events.Sleep(ctx, pendingActsPollInterval) {
			drainQueue(ctx)
		}
		return nil
	})
}
