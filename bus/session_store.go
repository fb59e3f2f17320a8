package bus

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	sessionStream        = "WRIT_TICKETS"
	sessionSubjectPrefix = "writ.ticket."
	maxSessionStoreBytes = 64 << 20
)

// SessionStore holds small expiring values that all nodes share, such as the console's
// sessions. A key is one subject token. It is safe for concurrent use.
type SessionStore struct{ store ttlStore }

// OpenSessionStore opens the session store, creating its stream if necessary.
func (b *Bus) OpenSessionStore(ctx context.Context) (*SessionStore, error) {
	store, err := openTTLStore(ctx, b.streams, sessionStream, sessionSubjectPrefix, jetstream.FileStorage, maxSessionStoreBytes)
	if err != nil {
		return nil, err
	}
	return &SessionStore{store}, nil
}

// Put stores value under key for at least ttl.
func (s *SessionStore) Put(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if err := s.store.putValue(ctx, key, value, ttl); err != nil {
		return fmt.Errorf("write to the session store: %w", err)
	}
	return nil
}

// Get returns the value under key, or nil if there is none.
func (s *SessionStore) Get(ctx context.Context, key string) ([]byte, error) {
	msg, err := s.findMessage(ctx, key)
	if msg == nil {
		return nil, err
	}
	return msg.Data, nil
}

// Take deletes and returns the value under key. Among concurrent callers at most one receives the value, and the others nil.
func (s *SessionStore) Take(ctx context.Context, key string) ([]byte, error) {
	msg, err := s.findMessage(ctx, key)
	if msg == nil {
		return nil, err
	}
	// All replicas apply deletions in the same order, and only the first succeeds.
	// A publish with an expected subject sequence would be checked by the leader alone.
	if err := s.store.stream.DeleteMsg(ctx, msg.Sequence); err != nil {
		if remaining, findErr := s.findMessage(ctx, key); remaining == nil && findErr == nil {
			return nil, nil
		}
		return nil, fmt.Errorf("delete from the session store: %w", err)
	}
	return msg.Data, nil
}

func (s *SessionStore) findMessage(ctx context.Context, key string) (*jetstream.RawStreamMsg, error) {
	msg, err := s.store.streams.FindLastMessage(ctx, s.store.stream, sessionSubjectPrefix+key)
	if err != nil {
		return nil, fmt.Errorf("read from the session store: %w", err)
	}
	return msg, nil
}
