package eventlog

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// DropLiveEntries makes the current followers miss every live entry.
func (l *Log) DropLiveEntries() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.followers)
	return nil
}

// ForceReconnect breaks the connections that s uses.
func (s *Store) ForceReconnect() error {
	return errors.Join(s.appends.Conn().ForceReconnect(), s.streams.JetStream().Conn().ForceReconnect())
}

// InterceptAppends calls intercept in place of each publish of Append. send performs the publish.
func (s *Store) InterceptAppends(intercept func(send func() error) error) {
	s.appends = publishInterceptor{s.appends, intercept}
}

type publishInterceptor struct {
	jetstream.JetStream
	intercept func(send func() error) error
}

func (i publishInterceptor) Publish(ctx context.Context, subject string, data []byte, opts ...jetstream.PublishOpt) (ack *jetstream.PubAck, err error) {
	err = i.intercept(func() (err error) {
		ack, err = i.JetStream.Publish(context.WithoutCancel(ctx), subject, data, opts...)
		return err
	})
	return ack, err
}
