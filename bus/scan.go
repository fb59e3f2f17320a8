package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"writ/events"
)

const (
	scanPageSize = 8192
	// scanPageTimeout bounds one page. A whole scan has no deadline, because its duration grows with the stream.
	scanPageTimeout = 30 * time.Second
)

// ScannedMessage is one message of a scan.
type ScannedMessage struct {
	Sequence uint64
	Subject  string
	Data     []byte
}

// Scan calls visit, in order, for each message that matches filter, from firstSequence to the end of stream. It uses one consumer,
// and replaces it after a failure. The messages must be small.
func (s *Streams) Scan(ctx context.Context, stream jetstream.Stream, filter string, firstSequence uint64, visit func(ScannedMessage)) error {
	nextSequence := firstSequence
	for lastProgressAt := time.Now(); ; {
		startSequence := nextSequence
		err := scanWithConsumer(ctx, stream, filter, startSequence, func(m ScannedMessage) {
			nextSequence = m.Sequence + 1
			visit(m)
		})
		if nextSequence > startSequence {
			lastProgressAt = time.Now()
		}
		if err == nil || ctx.Err() != nil || s.bus.ctx.Err() != nil || time.Since(lastProgressAt) > scanPageTimeout {
			return err
		}
		events.Sleep(ctx, PollInterval)
	}
}

func scanWithConsumer(ctx context.Context, stream jetstream.Stream, filter string, firstSequence uint64, visit func(ScannedMessage)) error {
	createCtx, cancel := context.WithTimeout(ctx, scanPageTimeout)
	defer cancel()
	consumer, err := stream.CreateConsumer(createCtx, jetstream.ConsumerConfig{
		FilterSubject: filter, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: firstSequence,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: scanPageTimeout,
	})
	if err != nil {
		return err
	}
	// If the deletion fails, InactiveThreshold removes the consumer.
	defer func() { _ = stream.DeleteConsumer(ctx, consumer.CachedInfo().Name) }()
	var deliveredCount uint64
	for {
		page, err := consumer.FetchNoWait(scanPageSize)
		if err != nil {
			return err
		}
		pageStartCount := deliveredCount
		for message := range page.Messages() {
			metadata, err := message.Metadata()
			if err != nil {
				return err
			}
			if deliveredCount++; metadata.Sequence.Consumer != deliveredCount {
				return fmt.Errorf("scan %s: the message's consumer sequence is %d, expected %d", filter, metadata.Sequence.Consumer, deliveredCount)
			}
			visit(ScannedMessage{metadata.Sequence.Stream, message.Subject(), message.Data()})
		}
		if err := errors.Join(page.Error(), ctx.Err()); err != nil {
			return err
		}
		if deliveredCount-pageStartCount == scanPageSize {
			continue
		}
		// The client library also ends a page early, without an error, when the server is slow or unreachable.
		infoCtx, cancel := context.WithTimeout(ctx, scanPageTimeout)
		info, err := consumer.Info(infoCtx)
		cancel()
		switch {
		case err != nil:
			return err
		case info.Delivered.Consumer != deliveredCount:
			return fmt.Errorf("scan %s: the consumer delivered %d messages, but %d were received", filter, info.Delivered.Consumer, deliveredCount)
		case info.NumPending == 0:
			return nil
		case deliveredCount == pageStartCount && !events.Sleep(ctx, PollInterval):
			return ctx.Err()
		}
	}
}

// PurgeSubject deletes the messages of stream that match filter.
func (s *Streams) PurgeSubject(ctx context.Context, stream jetstream.Stream, filter string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	return s.Retry(ctx, func(ctx context.Context) error { return stream.Purge(ctx, jetstream.WithPurgeSubject(filter)) })
}
