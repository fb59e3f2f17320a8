// Package nats implements transport.Transport with core NATS messages, for a node in a cluster.
package nats

import (
	"context"
	"slices"

	natsclient "github.com/nats-io/nats.go"

	"writ/bus/datadir"
	"writ/bus/transport"
	"writ/events"
	"writ/events/codec"
)

// Transport is the transport.Transport of a cluster. Each batch is one msgpack-encoded NATS message.
type Transport struct {
	bus      transport.PubSub
	formats  datadir.FormatSource
	prefetch func(*events.MessageBatch)
}

// New returns a transport that uses b. It passes each received batch to prefetch before the
// subscriber's handler, so that stored arguments can be read ahead. prefetch must not block.
func New(b transport.PubSub, formats datadir.FormatSource, prefetch func(*events.MessageBatch)) *Transport {
	return &Transport{bus: b, formats: formats, prefetch: prefetch}
}

// Publish implements transport.Transport.
func (t *Transport) Publish(subject string, delivery transport.Delivery) error {
	return t.bus.Conn().PublishMsg(&natsclient.Msg{Subject: subject, Reply: delivery.ReplySubject, Data: codec.Encode(delivery.MessageBatch)})
}

// Subscribe implements transport.Transport.
func (t *Transport) Subscribe(ctx context.Context, subject string, handle func(transport.Delivery)) error {
	return t.bus.Subscribe(ctx, subject, func(msg *natsclient.Msg) {
		batch, _ := codec.Decode[events.MessageBatch](msg.Data) // a no-responders status message has no body
		if batch != nil {
			dropOutdatedMessages(batch, t.formats.Format())
			t.prefetch(batch)
		}
		handle(transport.Delivery{MessageBatch: batch, ReplySubject: msg.Reply})
	})
}

// CountReconnects implements transport.Transport.
func (t *Transport) CountReconnects() uint64 { return t.bus.Conn().Stats().Reconnects }

// dropOutdatedMessages removes all messages except workers' reports if the sender of batch cannot read
// logFormat. Such a node was unreachable during the format switch, and would fingerprint calls by the older rules.
func dropOutdatedMessages(batch *events.MessageBatch, logFormat int) {
	if max(batch.Format, events.Format1) >= logFormat {
		return
	}
	batch.Messages = slices.DeleteFunc(batch.Messages, func(message events.Message) bool {
		return message.Command == nil || message.Command.Report == nil
	})
}
