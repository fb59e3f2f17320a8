package transport

import (
	"context"

	"github.com/nats-io/nats.go"

	"writ/bus"
	"writ/events/codec"
)

const (
	notificationSubject    = "writ.relay.notice"
	operationSubjectPrefix = "writ.relay.op."
)

// MethodReconnected is the method of a notification that writ itself sends when an upstream's sessions were reestablished and have
// lost their subscriptions.
const MethodReconnected = "writ/reconnected"

// Notification is a tool server's notification in transit from an executor to the gateways. It affects no decision, so it is not
// recorded and may be lost.
type Notification struct {
	// OpID identifies the operation to which the notification belongs, if any.
	OpID     string `msgpack:"o,omitempty"`
	Upstream string `msgpack:"u,omitempty"`
	// Tenant, Subject and ClientID identify the owner of the originating process or session. A field is empty if the session is
	// shared across its values.
	Tenant   string `msgpack:"t,omitempty"`
	Subject  string `msgpack:"s,omitempty"`
	ClientID string `msgpack:"c,omitempty"`
	Method   string `msgpack:"m"`
	Params   []byte `msgpack:"p,omitempty"`
}

// Relay carries notifications from executors to gateways. It always uses NATS. It is safe for concurrent use.
type Relay struct{ bus PubSub }

// NewRelay returns a relay that uses b.
func NewRelay(b PubSub) *Relay { return &Relay{bus: b} }

// Publish sends n to the current subscribers.
func (r *Relay) Publish(n *Notification) {
	subject := notificationSubject
	if n.OpID != "" {
		subject = operationSubjectPrefix + n.OpID
	}
	_ = r.bus.Conn().Publish(subject, codec.Encode(n)) // delivery is best-effort
}

// Subscribe calls handle for each notification that belongs to no operation, until ctx is done.
func (r *Relay) Subscribe(ctx context.Context, handle func(*Notification)) error {
	return r.bus.Subscribe(ctx, notificationSubject, newNotificationHandler(handle))
}

// SubscribeOperation calls handle, in order, for each notification of the operation opID. stop returns after the notifications
// already received have been handled, so that the operation's response does not overtake them.
func (r *Relay) SubscribeOperation(opID string, handle func(*Notification)) (stop func(), err error) {
	messages, stopped := make(chan *nats.Msg, 256), make(chan struct{})
	sub, err := r.bus.Conn().ChanSubscribe(operationSubjectPrefix+opID, messages)
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(stopped)
		for m := <-messages; m != nil; m = <-messages {
			newNotificationHandler(handle)(m)
		}
	}()
	return func() {
		if !r.bus.IsClustered() {
			_ = r.bus.Conn().FlushTimeout(bus.AttemptTimeout) // notifications pass through the server, but local responses do not
		}
		_ = sub.Unsubscribe() // fails only if the connection is closed
		messages <- nil
		<-stopped
	}, nil
}

func newNotificationHandler(handle func(*Notification)) nats.MsgHandler {
	return func(m *nats.Msg) {
		if n, err := codec.Decode[Notification](m.Data); err == nil {
			handle(n)
		}
	}
}
