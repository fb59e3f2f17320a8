// Package local implements transport.Transport with channels, for a node that
// shares its bus with no other process. Batches are not encoded: going through
// the embedded NATS server would cost three copies and five goroutine switches each.
package local

import (
	"context"
	"errors"
	"slices"
	"sync"

	"writ/bus/transport"
)

// maxQueuedBatches bounds each subscriber's queue. Further batches are dropped.
const maxQueuedBatches = 4096

var errNotDelivered = errors.New("the subject has no subscriber with free queue capacity")

// Transport is the in-process transport.Transport.
type Transport struct {
	mu              sync.Mutex
	queuesBySubject map[string][]chan transport.Delivery
}

// New returns a transport without subscribers.
func New() *Transport { return &Transport{queuesBySubject: map[string][]chan transport.Delivery{}} }

// Publish implements transport.Transport. It returns an error if no subscriber accepted delivery.
func (t *Transport) Publish(subject string, delivery transport.Delivery) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := errNotDelivered
	for _, queue := range t.queuesBySubject[subject] {
		select {
		case queue <- delivery:
			err = nil
		default:
		}
	}
	return err
}

// Subscribe implements transport.Transport.
func (t *Transport) Subscribe(ctx context.Context, subject string, handle func(transport.Delivery)) error {
	queue := make(chan transport.Delivery, maxQueuedBatches)
	t.mu.Lock()
	t.queuesBySubject[subject] = append(t.queuesBySubject[subject], queue)
	t.mu.Unlock()
	context.AfterFunc(ctx, func() { t.removeQueue(subject, queue) })
	go func() {
		for delivery := range queue {
			if ctx.Err() == nil {
				handle(delivery)
			}
		}
	}()
	return nil
}

// CountReconnects implements transport.Transport. There is no connection, so it returns 0.
func (*Transport) CountReconnects() uint64 { return 0 }

func (t *Transport) removeQueue(subject string, queue chan transport.Delivery) {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(queue)
	remaining := slices.DeleteFunc(t.queuesBySubject[subject], func(other chan transport.Delivery) bool { return other == queue })
	if t.queuesBySubject[subject] = remaining; len(remaining) == 0 {
		delete(t.queuesBySubject, subject)
	}
}
