package node

import (
	"context"
	"strings"

	"writ/events"
	"writ/services/config"
	"writ/services/notify"
)

func (n *Node) startNotifier(ctx context.Context, _ *config.File) error {
	cursors, err := n.Bus.OpenSessionStore(ctx)
	if err != nil {
		return err
	}
	service := notify.New(notify.Options{
		IsSender: func() bool { return n.leadership.IsLeader(0) },
		Outcomes: n.Ingress.Events, Cursors: cursors,
		ListInbox: func(ctx context.Context) ([]*events.Op, error) { return n.listOps(ctx, events.TopicInbox) },
		ReadArguments: func(ctx context.Context, op *events.Op) ([]byte, string, error) {
			// A principal that is not a user sees only what the caller sent.
			inspection, err := n.Ingress.BuildInspection(ctx, new(events.Principal), op)
			if err != nil {
				return nil, "", err
			}
			return inspection.Args, inspection.Justification, nil
		},
		ListPasskeyChanges: func(ctx context.Context) ([]events.Passkey, error) {
			response, err := n.PolicyClient.Query(ctx, nil, events.Query{Topic: events.TopicPasskeyChanges})
			if err != nil {
				return nil, err
			}
			return response.QueryResult.Passkeys, nil
		},
		BuildPageURL: n.buildOperationURL,
		Logger:       n.Logger,
	})
	n.reloaders = append(n.reloaders, func(f *config.File) error { return service.Reload(n.ctx, f.Notify) })
	n.runService("notify", func(ctx context.Context) error {
		service.Run(ctx)
		return nil
	})
	return nil
}

// buildOperationURL returns the URL of an operation's console page.
func (n *Node) buildOperationURL(opID string) string {
	return strings.TrimSuffix(n.verifier.Load().URL(), "/") + "/operations/" + opID
}

// listOps returns the operations of all tenants that match topic.
func (n *Node) listOps(ctx context.Context, topic events.Topic) (ops []*events.Op, err error) {
	for query := (events.Query{Topic: topic}); ; {
		response, err := n.PolicyClient.Query(ctx, nil, query)
		if err != nil {
			return nil, err
		}
		ops = append(ops, response.QueryResult.Ops...)
		if query.After = response.QueryResult.NextCursor; query.After == "" {
			return ops, nil
		}
	}
}
