package bus

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// ttlStore is a stream that holds one expiring value for each key. A key is one subject token.
type ttlStore struct {
	streams       *Streams
	stream        jetstream.Stream
	subjectPrefix string
}

func openTTLStore(ctx context.Context, streams *Streams, streamName, subjectPrefix string, storage jetstream.StorageType, maxBytes int64) (ttlStore, error) {
	stream, err := streams.Open(ctx, jetstream.StreamConfig{
		Name: streamName, Subjects: []string{subjectPrefix + "*"}, Storage: storage,
		MaxMsgsPerSubject: 1, MaxBytes: maxBytes, Discard: jetstream.DiscardNew, AllowMsgTTL: true,
	})
	return ttlStore{streams: streams, stream: stream, subjectPrefix: subjectPrefix}, err
}

// putValue stores value under key for at least ttl.
func (s ttlStore) putValue(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return s.streams.Retry(ctx, func(ctx context.Context) error {
		_, err := s.streams.js.Publish(ctx, s.subjectPrefix+key, value, withMinimumTTL(ttl))
		return err
	})
}

// withMinimumTTL keeps a message for at least ttl. JetStream accepts only whole seconds.
func withMinimumTTL(ttl time.Duration) jetstream.PublishOpt {
	return jetstream.WithMsgTTL(ttl.Truncate(time.Second) + time.Second)
}
