package client

import (
	"context"
	"iter"

	"writ/events/api"
)

// EventCursor returns the current cursor. Events with that cursor as query.After yields every later event.
func (c *Client) EventCursor(ctx context.Context) (string, error) {
	page, err := roundTrip[api.EventPage](ctx, c, api.VerbEvents, &api.EventQuery{})
	if err != nil {
		return "", err
	}
	return page.Cursor, nil
}

// Events yields the state changes of the caller's operations that match query, in order and once each. If query.After is empty,
// it starts when the iteration does. It resumes after lost connections and restarts, and ends only with an error: that of ctx,
// ErrUnauthorized, ErrClosed or a refusal. To continue with another client, pass the last event's Cursor as query.After.
func (c *Client) Events(ctx context.Context, query api.EventQuery) iter.Seq2[*api.OperationEvent, error] {
	return func(yield func(*api.OperationEvent, error) bool) {
		for next := query; ; {
			page, err := roundTrip[api.EventPage](ctx, c, api.VerbEvents, &next)
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range page.Events {
				if !yield(&page.Events[i], nil) {
					return
				}
			}
			next.After = page.Cursor
		}
	}
}
