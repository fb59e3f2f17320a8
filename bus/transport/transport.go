// Package transport carries commands to partition leaders, and their responses back.
//
// A [Transport] delivers message batches on a best-effort basis: package local
// within one process, and package nats across a cluster. [Sender] adds batching
// and resending. [Worker] builds on it to receive jobs from the log and report
// their outcomes. [Relay] forwards tool servers' notifications.
package transport

import (
	"context"

	"github.com/nats-io/nats.go"

	"writ/events"
	"writ/events/logentry"
)

// targetBatchBytes is the encoded size at which SendMessages starts a new batch.
const targetBatchBytes = 256 << 10

// Transport delivers each message batch at most once to every current subscriber of a subject.
// Any batch may be lost. Implementations are safe for concurrent use.
type Transport interface {
	// Publish sends delivery without waiting for its receivers. A receiver may share delivery's
	// memory, so the caller must not modify it afterwards. If subject has no subscriber, Publish either
	// returns an error, or the subscriber of delivery.ReplySubject receives a Delivery without a batch.
	Publish(subject string, delivery Delivery) error
	// Subscribe calls handle for each batch published to subject, in order and on one goroutine, until ctx is done.
	Subscribe(ctx context.Context, subject string, handle func(Delivery)) error
	// CountReconnects returns how often the connection was reestablished. Each time, batches may have been lost.
	CountReconnects() uint64
}

// Delivery is a message batch with its reply subject. A nil MessageBatch indicates
// that an earlier batch had no subscriber, or that this one could not be decoded.
type Delivery struct {
	*events.MessageBatch
	ReplySubject string
}

// PubSub is plain NATS messaging in the services account. *bus.Bus implements it.
type PubSub interface {
	// Conn returns the node's shared connection.
	Conn() *nats.Conn
	// Subscribe calls handle, in order, for each message on subject until ctx is done.
	Subscribe(ctx context.Context, subject string, handle nats.MsgHandler) error
	// IsClustered reports whether other nodes share the bus.
	IsClustered() bool
}

// SendMessages publishes messages in batches of about targetBatchBytes, or one empty batch if there are
// none. seq is the newest durable entry that the sender has observed. The caller must not modify messages afterwards.
func SendMessages(t Transport, subject, replySubject string, seq uint64, messages []events.Message) error {
	for {
		count := 0
		for byteCount := 0; count < len(messages) && byteCount < targetBatchBytes; count++ {
			byteCount += messages[count].Msgsize()
		}
		err := t.Publish(subject, Delivery{&events.MessageBatch{Seq: seq, Messages: messages[:count], Format: logentry.FormatVersion}, replySubject})
		if messages = messages[count:]; err != nil || len(messages) == 0 {
			return err
		}
	}
}
