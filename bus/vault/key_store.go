package vault

import (
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/events"
	"writ/events/keyring"
	"writ/events/sealing"
)

// A key is stored as two random shares, at writ.key.<id>.<share>.<owner>.<day>, and is derived from both shares and the keyring.
// JetStream marks a message as deleted before overwriting it, so a crash in between leaves its bytes on disk. One such share is
// useless without the other. After a revocation of the keyring, the last share is followed by the keyring's epoch.
const (
	keyStream              = "WRIT_KEYS"
	keySubjectPrefix       = "writ.key."
	tombstoneSubjectPrefix = "writ.erased."
	shareCount             = 2
	keyIDLength            = 16
	sharesSize             = shareCount * sealing.KeySize
	epochSize              = 4
)

// WrappingKeyLabel is the keyring label of the keys from which, with their shares, sealing keys are derived.
const WrappingKeyLabel = "key wrapping"

var keyIDPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile("^[A-Z2-7]{" + strconv.Itoa(keyIDLength) + "}$")
})

// checkKeyID validates id, so that it cannot introduce a wildcard into a NATS subject.
func checkKeyID(id string) error {
	if !keyIDPattern().MatchString(id) {
		return fmt.Errorf("invalid key ID %.40q: expected %d base32 characters", id, keyIDLength)
	}
	return nil
}

// keyStore stores sealing keys, and the tombstones of destroyed keys, in a dedicated stream.
type keyStore struct {
	streams *bus.Streams
	stream  jetstream.Stream
	// wrappingKeys has one key for each epoch of the keyring, newest first.
	wrappingKeys [][]byte
}

func openKeyStore(ctx context.Context, streams *bus.Streams, keys *keyring.Keyring) (*keyStore, error) {
	stream, err := streams.Open(ctx, jetstream.StreamConfig{
		Name: keyStream, Subjects: []string{keySubjectPrefix + ">", tombstoneSubjectPrefix + "*"},
		Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew, DenyPurge: true,
	})
	return &keyStore{streams: streams, stream: stream, wrappingKeys: keys.ListDataKeys(WrappingKeyLabel)}, err
}

// createKey returns a new key once it is durable.
func (s *keyStore) createKey(ctx context.Context, ownerHash events.Hash, day int64) (*sealing.Key, error) {
	// Each attempt creates a different key, so a share that arrives late cannot change a key in use.
	return bus.RetryValue(ctx, s.streams, func(ctx context.Context) (*sealing.Key, error) {
		id := rand.Text()[:keyIDLength]
		shares := make([]byte, sharesSize)
		_, _ = rand.Read(shares) // crypto/rand never returns an error
		var messages []*nats.Msg
		for share := range slices.Chunk(shares, sealing.KeySize) {
			messages = append(messages, &nats.Msg{Subject: fmt.Sprintf("%s%s.%d.%s.%d", keySubjectPrefix, id, len(messages), ownerHash, day), Data: share})
		}
		if epoch := len(s.wrappingKeys) - 1; epoch > 0 {
			shares = binary.BigEndian.AppendUint32(shares, uint32(epoch))
			messages[shareCount-1].Data = shares[sharesSize-sealing.KeySize:]
		}
		if err := publishConcurrently(ctx, s.streams.JetStream(), messages); err != nil {
			return nil, err
		}
		return s.unwrapKey(id, shares)
	})
}

func (s *keyStore) unwrapKey(id string, shares []byte) (*sealing.Key, error) {
	secret, err := s.deriveSecret(id, shares)
	if err != nil {
		return nil, err
	}
	return sealing.NewKey(id, secret)
}

func (s *keyStore) deriveSecret(id string, shares []byte) (secret [sealing.KeySize]byte, err error) {
	var epoch int64
	if len(shares) > sharesSize {
		epoch = int64(binary.BigEndian.Uint32(shares[sharesSize:]))
	}
	index := int64(len(s.wrappingKeys)-1) - epoch
	if index < 0 {
		return secret, fmt.Errorf("key %s belongs to epoch %d, but this node's keyring is in epoch %d: copy the keyring that writ keys revoke wrote", id, epoch, len(s.wrappingKeys)-1)
	}
	derived, err := hkdf.Key(sha256.New, shares, s.wrappingKeys[index], id, len(secret))
	copy(secret[:], derived)
	return secret, err
}

// readShares returns a key's concatenated shares, events.ErrErased or events.ErrKeyMissing.
func (s *keyStore) readShares(ctx context.Context, id string) ([]byte, error) {
	if err := checkKeyID(id); err != nil {
		return nil, err
	}
	return bus.RetryStaleRead(ctx, s.streams, events.ErrKeyMissing, func(context.Context) ([]byte, error) { return s.readSharesOnce(ctx, id) })
}

func (s *keyStore) readSharesOnce(ctx context.Context, id string) ([]byte, error) {
	var shares []byte
	for i := range shareCount {
		msg, err := s.streams.FindLastMessage(ctx, s.stream, fmt.Sprintf("%s%s.%d.>", keySubjectPrefix, id, i))
		if err != nil {
			return nil, err
		}
		if msg != nil {
			shares = append(shares, msg.Data...)
		}
	}
	// The tombstone is written first and read last, so a key that is being destroyed never appears lost.
	switch isErased, err := s.hasTombstone(ctx, id); {
	case err != nil:
		return nil, err
	case isErased:
		return nil, events.ErrErased
	case len(shares) != sharesSize && len(shares) != sharesSize+epochSize:
		return nil, fmt.Errorf("key %s: %w: its shares have %d bytes, expected %d", id, events.ErrKeyMissing, len(shares), sharesSize)
	}
	return shares, nil
}

func (s *keyStore) loadKey(ctx context.Context, id string) (*sealing.Key, error) {
	shares, err := s.readShares(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.unwrapKey(id, shares)
}

func (s *keyStore) hasTombstone(ctx context.Context, id string) (bool, error) {
	tombstone, err := s.streams.FindLastMessage(ctx, s.stream, tombstoneSubjectPrefix+id)
	return tombstone != nil, err
}

// listKeys returns the sorted IDs of the keys of ownerHash, which may be "*", whose day precedes beforeDay. It includes partly
// destroyed keys.
func (s *keyStore) listKeys(ctx context.Context, ownerHash string, beforeDay int64) ([]string, error) {
	var keyIDs []string
	if err := s.streams.Scan(ctx, s.stream, keySubjectPrefix+"*.*."+ownerHash+".*", 1, func(m bus.ScannedMessage) {
		tokens := splitShareSubject(m.Subject)
		if day, err := strconv.ParseInt(tokens[3], 10, 64); err == nil && day < beforeDay {
			keyIDs = append(keyIDs, strings.Clone(tokens[0]))
		}
	}); err != nil {
		return nil, fmt.Errorf("list keys: %w", err)
	}
	slices.Sort(keyIDs)
	return slices.Compact(keyIDs), nil
}

// KeyMessage is a message of the key stream: a key share or a tombstone.
type KeyMessage struct {
	Subject string `json:"subject"`
	Data    []byte `json:"data,omitempty"`
}

// ParseKeyID returns the ID of m's key, and whether m is a tombstone.
func (m *KeyMessage) ParseKeyID() (id string, isTombstone bool) {
	if id, isTombstone = strings.CutPrefix(m.Subject, tombstoneSubjectPrefix); !isTombstone {
		id, _, _ = strings.Cut(strings.TrimPrefix(m.Subject, keySubjectPrefix), ".")
	}
	return id, isTombstone
}

// ParseOwnerHash returns the hash of the tenant and subject that own the share m.
func (m *KeyMessage) ParseOwnerHash() string { return splitShareSubject(m.Subject)[2] }

// splitShareSubject returns the key ID, share index, owner hash and day in a share's subject.
func splitShareSubject(subject string) []string {
	return strings.Split(strings.TrimPrefix(subject, keySubjectPrefix), ".")
}

// listMessages returns every tombstone, and the shares of every key that has none. A tombstone has a higher sequence than its
// shares, so the scan never misses both.
func (s *keyStore) listMessages(ctx context.Context) (messages []KeyMessage, err error) {
	destroyedKeyIDs := map[string]bool{}
	if err := s.streams.Scan(ctx, s.stream, "writ.>", 1, func(scanned bus.ScannedMessage) {
		m := KeyMessage{scanned.Subject, scanned.Data}
		if id, isTombstone := m.ParseKeyID(); isTombstone {
			destroyedKeyIDs[id] = true
		}
		messages = append(messages, m)
	}); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(messages, func(m KeyMessage) bool {
		id, isTombstone := m.ParseKeyID()
		return destroyedKeyIDs[id] && !isTombstone
	}), nil
}

// writeTombstone records that the key id is being destroyed intentionally.
func (s *keyStore) writeTombstone(ctx context.Context, id string) error {
	if isErased, err := s.hasTombstone(ctx, id); err != nil || isErased {
		return err
	}
	return s.streams.Retry(ctx, func(ctx context.Context) error {
		_, err := s.streams.JetStream().Publish(ctx, tombstoneSubjectPrefix+id, nil)
		return err
	})
}

// overwriteShares replaces a key's shares on disk with random bytes.
func (s *keyStore) overwriteShares(ctx context.Context, id string) error {
	var failedSeq uint64
	var deleteErr error
	for {
		share, err := s.streams.FindLastMessage(ctx, s.stream, keySubjectPrefix+id+".>")
		if err != nil || share == nil {
			return err
		}
		if share.Sequence == failedSeq {
			return deleteErr
		}
		// A failure matters only if the share still exists: another node may have deleted it first.
		if deleteErr = s.stream.SecureDeleteMsg(ctx, share.Sequence); deleteErr != nil {
			failedSeq = share.Sequence
		}
	}
}

// watchTombstones calls onTombstone for every tombstone that any node writes from now on, until the bus closes.
func (s *keyStore) watchTombstones(ctx context.Context, onTombstone func(id string)) error {
	if s.streams.UsesExecutorCredential() {
		go s.pollTombstones(s.stream.CachedInfo().State.LastSeq+1, onTombstone)
		return nil
	}
	subscription, err := bus.RetryValue(ctx, s.streams, func(ctx context.Context) (jetstream.ConsumeContext, error) {
		consumer, err := s.stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
			FilterSubjects: []string{tombstoneSubjectPrefix + "*"},
			DeliverPolicy:  jetstream.DeliverByStartSequencePolicy,
			OptStartSeq:    s.stream.CachedInfo().State.LastSeq + 1,
		})
		if err != nil {
			return nil, err
		}
		return consumer.Consume(func(msg jetstream.Msg) { onTombstone(strings.TrimPrefix(msg.Subject(), tombstoneSubjectPrefix)) })
	})
	if err != nil {
		return err
	}
	context.AfterFunc(s.streams.Context(), subscription.Stop)
	return nil
}
