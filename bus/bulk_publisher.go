package bus

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A BulkPublisher flushes when its queue reaches either limit.
const (
	maxBulkMessages = 256
	maxBulkBytes    = 4 << 20
)

// BulkPublisher appends messages to a stream that has no other writer. Each message carries its expected sequence, so many can be
// in flight and a retry cannot duplicate one.
type BulkPublisher struct {
	streams    *Streams
	streamName string
	// lastSeq is the stream sequence that precedes the first queued message.
	lastSeq     uint64
	queue       []nats.Msg
	queuedBytes int
}

// NewBulkPublisher returns a publisher that appends to the named stream, whose last sequence is lastSeq.
func (s *Streams) NewBulkPublisher(streamName string, lastSeq uint64) *BulkPublisher {
	return &BulkPublisher{streams: s, streamName: streamName, lastSeq: lastSeq}
}

// Add queues a message, and calls Flush if the queue is full.
func (p *BulkPublisher) Add(ctx context.Context, subject string, data []byte) error {
	p.queue, p.queuedBytes = append(p.queue, nats.Msg{Subject: subject, Data: data}), p.queuedBytes+len(data)
	if len(p.queue) < maxBulkMessages && p.queuedBytes < maxBulkBytes {
		return nil
	}
	return p.Flush(ctx)
}

// Flush publishes the queued messages, and returns nil once all of them are durable.
func (p *BulkPublisher) Flush(ctx context.Context) error {
	endSeq := p.lastSeq + uint64(len(p.queue))
	err := p.streams.Retry(ctx, func(ctx context.Context) error {
		stream, err := p.streams.js.Stream(ctx, p.streamName)
		if err != nil {
			return err
		}
		var acks []jetstream.PubAckFuture
		for seq := max(stream.CachedInfo().State.LastSeq, p.lastSeq); seq < endSeq; seq++ {
			m := &p.queue[seq-p.lastSeq]
			ack, err := p.streams.js.PublishAsync(m.Subject, m.Data, jetstream.WithExpectLastSequence(seq), jetstream.WithRetryAttempts(0))
			if err != nil {
				return err
			}
			acks = append(acks, ack)
		}
		return waitForAcks(ctx, acks)
	})
	p.lastSeq, p.queue, p.queuedBytes = endSeq, p.queue[:0], 0
	return err
}

// wrongSequenceCodes are the errors with which a single server and a cluster reject an unexpected last sequence.
var wrongSequenceCodes = []jetstream.ErrorCode{jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant}

func isWrongLastSequence(err error) bool {
	apiErr, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(wrongSequenceCodes, apiErr.ErrorCode)
}

func waitForAcks(ctx context.Context, acks []jetstream.PubAckFuture) error {
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			// An earlier attempt stored more messages than the stream's state showed.
			if isWrongLastSequence(err) {
				return errors.Join(ErrStaleResponse, err)
			}
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
