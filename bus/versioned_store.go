package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"writ/events"
)

const (
	// writeIDHeader lets a retry recognize an earlier attempt whose acknowledgement was lost.
	writeIDHeader = "Writ-Write-Id"
	tombstoneTTL  = time.Minute
)

// ErrVersionConflict means that a key's version was not the expected one, so nothing was written.
var ErrVersionConflict = errors.New("the stored value has changed")

var storeKeyPattern = regexp.MustCompile(`^[\w=-]+(\.[\w=-]+)*$`)

// VersionedStore is a durable key-value store with compare-and-swap, which all nodes share. It does not encrypt its values, and backups
// omit it. A key is a dot-separated list of tokens of letters, digits, '_', '=' and '-'. It is safe for concurrent use.
type VersionedStore struct {
	streams       *Streams
	stream        jetstream.Stream
	streamName    string
	subjectPrefix string
	// writeLock prevents conflicts among this node's own writes.
	writeLock *semaphore.Weighted
}

// VersionedEntry is one key of a VersionedStore.
type VersionedEntry struct {
	Key     string
	Value   []byte
	Version uint64
}

// OpenVersionedStore opens the store with the lower-case name, creating its stream if necessary. A write that would exceed maxBytes
// fails. maxBytes must not change once the stream exists.
func (b *Bus) OpenVersionedStore(ctx context.Context, name string, maxBytes int64) (*VersionedStore, error) {
	s := &VersionedStore{streams: b.streams, streamName: "WRIT_STORE_" + strings.ToUpper(name), subjectPrefix: "writ.store." + name + ".", writeLock: semaphore.NewWeighted(1)}
	var err error
	s.stream, err = b.streams.Open(ctx, jetstream.StreamConfig{
		Name: s.streamName, Subjects: []string{s.subjectPrefix + ">"}, Storage: jetstream.FileStorage,
		MaxMsgsPerSubject: 1, MaxBytes: maxBytes, Discard: jetstream.DiscardNew, AllowMsgTTL: true,
	})
	return s, err
}

func checkStoreKey(key string) error {
	if !storeKeyPattern.MatchString(key) {
		return fmt.Errorf("invalid store key %.80q: expected a match for %s", key, storeKeyPattern)
	}
	return nil
}

// findMessage returns the newest message of key. That of an absent or deleted key has no data, and the sequence 0.
func (s *VersionedStore) findMessage(ctx context.Context, key string) (*jetstream.RawStreamMsg, error) {
	if err := checkStoreKey(key); err != nil {
		return new(jetstream.RawStreamMsg), err
	}
	msg, err := s.streams.FindLastMessage(ctx, s.stream, s.subjectPrefix+key)
	if msg == nil || len(msg.Data) == 0 {
		return new(jetstream.RawStreamMsg), err
	}
	return msg, nil
}

// Get returns the value of key and its version, or nil and 0 if there is none.
func (s *VersionedStore) Get(ctx context.Context, key string) (value []byte, version uint64, err error) {
	msg, err := s.findMessage(ctx, key)
	return msg.Data, msg.Sequence, err
}

// Put stores value, which must not be empty, if key has expectedVersion. It returns the new version, or ErrVersionConflict. An absent key
// has the version 0. The value expires after ttl, unless that is 0.
func (s *VersionedStore) Put(ctx context.Context, key string, value []byte, expectedVersion uint64, ttl time.Duration) (version uint64, err error) {
	if len(value) == 0 {
		return 0, fmt.Errorf("the value for store key %.80q is empty", key)
	}
	if err := s.writeLock.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer s.writeLock.Release(1)
	writeID := events.NewID()
	return RetryValue(ctx, s.streams, func(ctx context.Context) (uint64, error) {
		// The condition is on the whole stream, because JetStream's per-subject condition is unsafe with replicas.
		stream, err := s.streams.js.Stream(ctx, s.streamName)
		if err != nil {
			return 0, err
		}
		switch current, err := s.findMessage(ctx, key); {
		case err != nil:
			return 0, err
		case current.Header.Get(writeIDHeader) == writeID:
			return current.Sequence, nil
		case current.Sequence != expectedVersion:
			return 0, ErrVersionConflict
		}
		options := []jetstream.PublishOpt{jetstream.WithExpectLastSequence(stream.CachedInfo().State.LastSeq)}
		if ttl > 0 {
			options = append(options, withMinimumTTL(ttl))
		}
		ack, err := s.streams.js.PublishMsg(ctx, &nats.Msg{Subject: s.subjectPrefix + key, Data: value, Header: nats.Header{writeIDHeader: {writeID}}}, options...)
		if isWrongLastSequence(err) {
			return 0, ErrStaleResponse
		} else if err != nil {
			return 0, err
		}
		return ack.Sequence, nil
	})
}

// Delete removes key, if it exists. It writes an empty message, so that a concurrent Put cannot restore the value.
func (s *VersionedStore) Delete(ctx context.Context, key string) error {
	if err := checkStoreKey(key); err != nil {
		return err
	}
	return s.streams.Retry(ctx, func(ctx context.Context) error {
		_, err := s.streams.js.Publish(ctx, s.subjectPrefix+key, nil, withMinimumTTL(tombstoneTTL))
		return err
	})
}

// buildFilter returns the subject filter for the keys that begin with the tokens of keyPrefix and have at least one more.
func (s *VersionedStore) buildFilter(keyPrefix string) (string, error) {
	if keyPrefix = strings.TrimSuffix(keyPrefix, "."); keyPrefix == "" {
		return s.subjectPrefix + ">", nil
	}
	return s.subjectPrefix + keyPrefix + ".>", checkStoreKey(keyPrefix)
}

// FindNext returns the entry with the lowest version above afterVersion among those that List returns for keyPrefix, or nil. It reads no
// other entry.
func (s *VersionedStore) FindNext(ctx context.Context, keyPrefix string, afterVersion uint64) (*VersionedEntry, error) {
	filter, err := s.buildFilter(keyPrefix)
	if err != nil {
		return nil, err
	}
	for {
		msg, err := RetryValue(ctx, s.streams, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
			return s.stream.GetMsg(ctx, afterVersion+1, jetstream.WithGetMsgSubject(filter))
		})
		switch {
		case errors.Is(err, jetstream.ErrMsgNotFound):
			return nil, nil
		case err != nil:
			return nil, err
		case len(msg.Data) > 0:
			return &VersionedEntry{Key: strings.TrimPrefix(msg.Subject, s.subjectPrefix), Value: msg.Data, Version: msg.Sequence}, nil
		}
		afterVersion = msg.Sequence
	}
}

// List returns the entries whose keys begin with the tokens of keyPrefix and have at least one more, ordered by key. An empty
// keyPrefix selects all entries.
func (s *VersionedStore) List(ctx context.Context, keyPrefix string) ([]VersionedEntry, error) {
	filter, err := s.buildFilter(keyPrefix)
	if err != nil {
		return nil, err
	}
	entriesByKey := map[string]VersionedEntry{}
	err = s.streams.Scan(ctx, s.stream, filter, 1, func(m ScannedMessage) {
		if key := strings.TrimPrefix(m.Subject, s.subjectPrefix); len(m.Data) == 0 {
			delete(entriesByKey, key)
		} else {
			entriesByKey[key] = VersionedEntry{Key: key, Value: m.Data, Version: m.Sequence}
		}
	})
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(entriesByKey), func(a, b VersionedEntry) int { return cmp.Compare(a.Key, b.Key) }), nil
}
