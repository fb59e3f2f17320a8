package upstream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"writ/events"
	"writ/events/mcpwire"
)

// maxSubscriptions limits the resource subscriptions of one session. Beyond it, the oldest is dropped.
const maxSubscriptions = 1024

// subscriptionSet holds the resource subscriptions of a session.
type subscriptionSet struct {
	mu             sync.Mutex
	uris           []string
	cancelListener context.CancelFunc // cancels the current subscriptions/listen request
}

// startNotifications opens the channel for notifications that belong to no request.
func (se *session) startNotifications(ctx context.Context) {
	if se.isModern {
		se.subscriptions.mu.Lock()
		defer se.subscriptions.mu.Unlock()
		se.replaceListener(ctx, nil)
	} else if s, ok := se.link.(*httpLink); ok && s.sessionID.Load() != nil {
		s.expectStream()
		go se.reconnectLoop(se.ctx, func() bool { return !errors.Is(s.readStandaloneStream(se.ctx), errNoStream) })
	}
}

// reconnectLoop calls listen repeatedly, with backoff, until listen returns false, the link fails or ctx is done. It reports a
// tool list change at each reconnection, because notifications may have been missed.
func (se *session) reconnectLoop(ctx context.Context, listen func() (shouldReconnect bool)) {
	for backoff := reconnectPolicy.NewBackoff(); ; {
		startedAt := time.Now()
		if !listen() || se.link.checkHealth() != nil {
			return
		}
		if time.Since(startedAt) > reconnectPolicy.MaxDelay {
			backoff.Reset()
		}
		if !events.Sleep(ctx, backoff.NextDelay()) {
			return
		}
		se.server.reportToolsChanged(se.owner)
	}
}

// replaceListener sends subscriptions/listen for uris, and cancels the previous one after the server acknowledges it. The caller
// holds c.subscriptions.mu.
func (se *session) replaceListener(ctx context.Context, uris []string) Response {
	var filter mcpwire.Object
	for _, kind := range []string{"tools", "prompts", "resources"} {
		if se.capabilities.GetObject(kind).IsTrue("listChanged") {
			filter = filter.With(kind+"ListChanged", []byte("true"))
		}
	}
	if len(uris) > 0 {
		quoted := make([][]byte, len(uris))
		for i, uri := range uris {
			quoted[i] = mcpwire.Quote(uri)
		}
		filter = filter.With("resourceSubscriptions", mcpwire.EncodeArray(quoted...))
	}
	listenCtx, cancel := context.WithCancel(se.ctx)
	acknowledged, responses := make(chan struct{}, 1), make(chan Response, 1)
	if filter == nil {
		acknowledged <- struct{}{}
	} else {
		go se.reconnectLoop(listenCtx, func() bool {
			x := se.newExchange(listenCtx, mcpwire.Listen, mcpwire.Object{{Name: "notifications", Value: filter.Encode()}}, &Request{})
			x.acknowledged = acknowledged
			r := se.link.roundTrip(listenCtx, x)
			select {
			case responses <- r:
			default:
			}
			return true
		})
	}
	r := Response{Detail: "the server did not accept the subscription"}
	select {
	case <-acknowledged:
		if se.subscriptions.cancelListener != nil {
			se.subscriptions.cancelListener()
		}
		se.subscriptions.cancelListener = cancel
		return Response{Outcome: Completed, Result: emptyObject}
	case response := <-responses:
		r.Error = response.Error
	case <-ctx.Done():
	case <-time.After(auxiliaryTimeout):
	}
	cancel()
	return r
}

// updateSubscription handles resources/subscribe and resources/unsubscribe in either revision.
func (se *session) updateSubscription(ctx context.Context, r *Request) Response {
	uri := mcpwire.Split(r.Args).GetString("uri")
	subscriptions := &se.subscriptions
	subscriptions.mu.Lock()
	defer subscriptions.mu.Unlock()
	uris := slices.DeleteFunc(slices.Clone(subscriptions.uris), func(u string) bool { return u == uri })
	if r.Method == mcpwire.Subscribe {
		uris = append(uris[max(0, len(uris)+1-maxSubscriptions):], uri)
	}
	var resp Response
	switch {
	case !se.isModern:
		resp = se.sendCall(ctx, r, toolMetadata{})
	case !se.capabilities.GetObject("resources").IsTrue("subscribe"):
		resp = Response{Outcome: NotSent, Detail: "the server does not support resource subscriptions"}
	default:
		resp = se.replaceListener(ctx, uris)
	}
	if resp.Outcome == Completed {
		subscriptions.uris = uris
	}
	return resp
}

// copySubscriptions subscribes c to the resources of previous, the session that c replaces.
func (se *session) copySubscriptions(previous *session) {
	previous.subscriptions.mu.Lock()
	uris := previous.subscriptions.uris
	previous.subscriptions.mu.Unlock()
	for _, uri := range uris {
		se.updateSubscription(se.ctx, &Request{Method: mcpwire.Subscribe, Args: mcpwire.Object{{Name: "uri", Value: mcpwire.Quote(uri)}}.Encode()})
	}
}
