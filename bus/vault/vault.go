// Package vault seals and opens payloads. It stores the sealing keys, and the payloads
// that are too large for a record, in JetStream, and erases a subject by destroying its keys.
package vault

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"writ/bus"
	"writ/bus/datadir"
	"writ/events"
	"writ/events/keyring"
	"writ/events/sealing"
)

const (
	// MaxInlinePayload is the size in bytes of the largest plaintext that is sealed inline in its record.
	MaxInlinePayload = 1 << 10
	// maxInlinePayloadFormat1 is the same limit before the log switches to format 2.
	maxInlinePayloadFormat1 = 64 << 10
	// payloadTimeout bounds one read or write of a payload store. It exceeds the duration of a leader election.
	payloadTimeout = 30 * time.Second
	// maxSealsPerKey limits a key's use, so that a collision of random nonces stays improbable.
	maxSealsPerKey = 1 << 30
	maxCachedKeys  = 1 << 16
)

// Vault is the events.Vault that all nodes share. A key seals only for one tenant and subject, on one UTC day, in the process that
// created it, so nodes never need to agree on a key. Any node can open payloads with any key.
type Vault struct {
	*sealing.Hasher
	streams  *bus.Streams
	formats  datadir.FormatSource
	keyStore *keyStore
	now      func() time.Time

	// blobs holds the stored payloads of format 1, and segments those of format 2.
	blobs    *blobStore
	segments segmentStore
	reader   *segmentReader
	writer   *segmentWriter

	keysByID           *lru.Cache[string, *sealing.Key] // nil for a destroyed key
	currentKeysByOwner *lru.Cache[keyOwner, *currentKey]
	keyLoads           singleflight.Group
	operationKeys      operationKeyCache
}

type keyOwner struct{ tenant, subject string }

type currentKey struct {
	id  string
	day int64
	// format is the log format in which the key seals. A key is replaced when the format changes, because
	// disclosing a format 1 key would otherwise open the format 2 payloads whose keys derive from it.
	format    int
	sealCount atomic.Int64
}

// Open opens the vault, creating its streams if necessary. The vault works until the bus closes.
func Open(ctx context.Context, streams *bus.Streams, keys *keyring.Keyring, formats datadir.FormatSource) (v *Vault, err error) {
	v = &Vault{Hasher: sealing.NewHasher(keys), streams: streams, formats: formats, now: time.Now}
	if keys.IsExecutorCredential() {
		v.Hasher = sealing.NewHasherFunc(func(tenant string) []byte { return fetchHashKey(streams, tenant) })
	}
	v.operationKeys.seed = maphash.MakeSeed()
	if v.keysByID, err = lru.New[string, *sealing.Key](maxCachedKeys); err != nil {
		return nil, err
	}
	if v.currentKeysByOwner, err = lru.New[keyOwner, *currentKey](maxCachedKeys); err != nil {
		return nil, err
	}
	if v.keyStore, err = openKeyStore(ctx, streams, keys); err != nil {
		return nil, err
	}
	if v.blobs, err = openBlobStore(ctx, streams); err != nil {
		return nil, err
	}
	if v.segments, err = openSegmentStream(ctx, streams); err != nil {
		return nil, err
	}
	v.reader = newSegmentReader(v.segments)
	v.writer = newSegmentWriter(streams.Context(), v.segments, v.reader.cache)
	return v, v.keyStore.watchTombstones(ctx, v.markDestroyed)
}

func computeEpochDay(t time.Time) int64 { return t.Unix() / (24 * 60 * 60) }

func (o keyOwner) computeHash(h *sealing.Hasher) events.Hash {
	return h.Hash(o.tenant, "key owner", o.subject)
}

func (v *Vault) markDestroyed(id string) {
	v.keysByID.Add(id, nil)
	v.operationKeys.evictKeys(id)
}

// InlineLimit returns the size of the largest plaintext that Seal currently stores inline, without writing to a payload store.
func (v *Vault) InlineLimit() int {
	if v.formats.Format() < events.Format2 {
		return maxInlinePayloadFormat1
	}
	return MaxInlinePayload
}

// Seal implements events.Vault. It waits for the disk only for a subject's first payload of the day, and for a payload larger than
// InlineLimit.
func (v *Vault) Seal(tenant, subject, operationID string, plaintext []byte) (events.Sealed, error) {
	return v.sealPayload(tenant, subject, operationID, plaintext, MaxInlinePayload)
}

// SealInline is like Seal, but never writes to the payload store in format 2. It is for a payload that is sent and not recorded.
func (v *Vault) SealInline(tenant, subject, operationID string, plaintext []byte) (events.Sealed, error) {
	return v.sealPayload(tenant, subject, operationID, plaintext, len(plaintext))
}

func (v *Vault) sealPayload(tenant, subject, operationID string, plaintext []byte, maxInlineBytes int) (sealed events.Sealed, err error) {
	format := v.formats.Format()
	key, err := v.getOrCreateSealingKey(keyOwner{tenant, subject}, format)
	if err != nil {
		return events.Sealed{}, fmt.Errorf("create a sealing key: %w", err)
	}
	if format < events.Format2 {
		return v.sealFormat1(key, plaintext)
	}
	if operationID == "" {
		operationID = events.NewID() // the payload gets its own derived key
	}
	if key, err = v.operationKeys.deriveKey(key, operationID); err != nil {
		return events.Sealed{}, err
	}
	if len(plaintext) <= maxInlineBytes {
		sealed, err = key.Seal(rand.Reader, plaintext, nil)
	} else {
		sealed, err = v.sealToSegments(key, plaintext)
	}
	if err != nil {
		return events.Sealed{}, err
	}
	sealed.OpID = operationID
	return sealed, nil
}

func (v *Vault) sealToSegments(key *sealing.Key, plaintext []byte) (events.Sealed, error) {
	sealed, err := key.SealCompressed(plaintext)
	if err != nil {
		return sealed, err
	}
	ctx, cancel := context.WithTimeout(v.streams.Context(), 2*payloadTimeout)
	defer cancel()
	if sealed, err = v.writer.writePayload(ctx, sealed); err != nil {
		return sealed, err
	}
	// If the key was destroyed during the write, DestroyKeys may have missed the new segment.
	if parent, isCached := v.keysByID.Peek(key.ID()); isCached && parent == nil && !v.streams.UsesExecutorCredential() {
		err = v.segments.deleteSegments(ctx, key.ID())
	}
	return sealed, err
}

func (v *Vault) sealFormat1(key *sealing.Key, plaintext []byte) (events.Sealed, error) {
	sealed, err := key.Seal(rand.Reader, plaintext, nil)
	if err != nil || len(plaintext) <= maxInlinePayloadFormat1 {
		return sealed, err
	}
	ctx, cancel := context.WithTimeout(v.streams.Context(), bus.DefaultTimeout)
	defer cancel()
	for isAuthoritative := v.streams.NewAuthoritativeCheck(); ; {
		stored, err := v.blobs.putBlob(ctx, sealed)
		if !bus.IsTransientError(err) || isAuthoritative() || !events.Sleep(ctx, bus.PollInterval) {
			return stored, err
		}
	}
}

func (v *Vault) getOrCreateSealingKey(owner keyOwner, format int) (*sealing.Key, error) {
	day := computeEpochDay(v.now())
	if key := v.useCurrentKey(owner, day, format); key != nil {
		return key, nil
	}
	ownerHash := owner.computeHash(v.Hasher)
	return v.loadKeyOnce(ownerHash.String()+"."+strconv.Itoa(format), func(ctx context.Context) (*sealing.Key, error) {
		if key := v.useCurrentKey(owner, day, format); key != nil {
			return key, nil
		}
		key, err := v.keyStore.createKey(ctx, ownerHash, day)
		if err == nil {
			v.keysByID.ContainsOrAdd(key.ID(), key)
			v.currentKeysByOwner.Add(owner, &currentKey{id: key.ID(), day: day, format: format})
		}
		return key, err
	})
}

// useCurrentKey counts one use of owner's current key and returns it, or returns nil if a new key is needed.
func (v *Vault) useCurrentKey(owner keyOwner, day int64, format int) *sealing.Key {
	current, ok := v.currentKeysByOwner.Get(owner)
	if !ok || current.day != day || current.format != format || current.sealCount.Add(1) > maxSealsPerKey {
		return nil
	}
	key, _ := v.keysByID.Get(current.id)
	return key
}

// loadKeyOnce calls load once for all concurrent callers with the same name, and returns its result to each.
func (v *Vault) loadKeyOnce(name string, load func(context.Context) (*sealing.Key, error)) (*sealing.Key, error) {
	key, err, _ := v.keyLoads.Do(name, func() (any, error) {
		ctx, cancel := context.WithTimeout(v.streams.Context(), bus.DefaultTimeout)
		defer cancel()
		return load(ctx)
	})
	return key.(*sealing.Key), err
}

// Open implements events.Vault. It returns events.ErrKeyMissing for a key that is absent without a tombstone.
func (v *Vault) Open(s events.Sealed) ([]byte, error) {
	if s.IsZero() {
		return nil, nil
	}
	key, err := v.lookupKey(s.KeyID)
	if err != nil {
		return nil, err
	}
	if s.OpID != "" {
		if key, err = v.operationKeys.deriveKey(key, s.OpID); err != nil {
			return nil, err
		}
	}
	data, err := v.ReadCiphertext(s)
	if err != nil {
		return nil, err
	}
	return key.OpenPayload(s, data)
}

// CheckKey returns the error that Open would return for the key of s, without decrypting anything.
func (v *Vault) CheckKey(s events.Sealed) error {
	_, err := v.lookupKey(s.KeyID)
	return err
}

func (v *Vault) lookupKey(id string) (*sealing.Key, error) {
	if key, isCached := v.keysByID.Get(id); key != nil {
		return key, nil
	} else if isCached {
		return nil, events.ErrErased
	}
	return v.loadKeyOnce(id, func(ctx context.Context) (*sealing.Key, error) {
		key, err := v.keyStore.loadKey(ctx, id)
		if err == nil || errors.Is(err, events.ErrErased) {
			// Add would overwrite a tombstone that arrived during the load.
			v.keysByID.ContainsOrAdd(id, key)
		}
		return key, err
	})
}

// ReadCiphertext returns the ciphertext of s, whether inline or stored. The caller must not modify it.
func (v *Vault) ReadCiphertext(s events.Sealed) ([]byte, error) {
	if s.BlobHash == "" {
		return s.Data, nil
	}
	return v.readStoredCiphertext(s, v.streams.NewNotFoundCheck(), v.reader.getSegment)
}

// readStoredCiphertext reads a stored payload of either format, using getSegment for format 2. It retries a failed read until
// isConfirmed returns true.
func (v *Vault) readStoredCiphertext(s events.Sealed, isConfirmed func() bool, getSegment func(context.Context, segmentID) ([]byte, error)) (data []byte, err error) {
	// A cluster confirms a denial only after payloadTimeout.
	ctx, cancel := context.WithTimeout(v.streams.Context(), payloadTimeout+bus.AttemptTimeout)
	defer cancel()
	for {
		if s.Segment == 0 {
			data, err = v.blobs.getBlob(ctx, s)
		} else {
			data, err = assembleCiphertext(ctx, s, getSegment)
		}
		if err == nil {
			return data, nil
		}
		// The key and its payloads may have been destroyed since the key was looked up.
		if isErased, _ := v.keyStore.hasTombstone(ctx, s.KeyID); isErased {
			return nil, events.ErrErased
		}
		// A lagging replica or a deposed leader reports a new payload as missing or truncated.
		if isConfirmed() {
			return nil, err
		}
		if !events.Sleep(ctx, bus.PollInterval) {
			// err is not wrapped, so that an unconfirmed denial does not match ErrPayloadCorrupt.
			return nil, fmt.Errorf("%w (last attempt: %s)", ctx.Err(), err.Error())
		}
	}
}

// DiscloseKey returns the secret that opens s, for sealing.NewSealKey. In format 2 the secret opens only the payloads of s.OpID.
// In format 1 it opens all that one subject sealed on one day. DestroyKeys cannot revoke a disclosed secret.
func (v *Vault) DiscloseKey(ctx context.Context, s events.Sealed) (secret [sealing.KeySize]byte, err error) {
	if s.OpID != "" {
		key, err := v.lookupKey(s.KeyID)
		if err != nil {
			return secret, err
		}
		return key.DeriveOperationSecret(s.OpID)
	}
	shares, err := v.keyStore.readShares(ctx, s.KeyID)
	if err != nil {
		return secret, err
	}
	return v.keyStore.deriveSecret(s.KeyID, shares)
}

// RetireKeys makes this node seal with new keys, so that disclosing the old ones exposes no later payload.
func (v *Vault) RetireKeys() { v.currentKeysByOwner.Purge() }

// ListKeys returns the sorted IDs of a subject's keys.
func (v *Vault) ListKeys(ctx context.Context, tenant, subject string) ([]string, error) {
	return v.keyStore.listKeys(ctx, keyOwner{tenant, subject}.computeHash(v.Hasher).String(), math.MaxInt64)
}

// PrepareErasure returns the IDs of a subject's keys, and stops this node from sealing with them. It destroys nothing: the caller
// records the IDs in the log, and then passes them to DestroyKeys.
func (v *Vault) PrepareErasure(ctx context.Context, tenant, subject string) ([]string, error) {
	keyIDs, err := v.ListKeys(ctx, tenant, subject)
	v.currentKeysByOwner.Remove(keyOwner{tenant, subject})
	return keyIDs, err
}

// ListExpiredKeys returns the sorted IDs of the keys whose UTC day ended at or before cutoff.
func (v *Vault) ListExpiredKeys(ctx context.Context, cutoff time.Time) ([]string, error) {
	return v.keyStore.listKeys(ctx, "*", computeEpochDay(cutoff))
}

// DestroyKeys overwrites the keys on disk and deletes their stored payloads. Open then returns events.ErrErased for their
// payloads: immediately on this node, and on other nodes once the tombstones arrive. After an error or a crash, call it again.
func (v *Vault) DestroyKeys(ctx context.Context, keyIDs []string) error {
	for _, id := range keyIDs {
		if err := checkKeyID(id); err != nil {
			return err
		}
	}
	for _, id := range keyIDs {
		if err := v.keyStore.writeTombstone(ctx, id); err != nil {
			return fmt.Errorf("record the destruction of key %s: %w", id, err)
		}
		v.markDestroyed(id)
	}
	// The keys are deleted last, so that PrepareErasure and ListExpiredKeys return them until their payloads are gone.
	if err := v.blobs.deleteBlobs(ctx, keyIDs); err != nil {
		return err
	}
	for _, id := range keyIDs {
		if err := v.segments.deleteSegments(ctx, id); err != nil {
			return fmt.Errorf("delete the payloads of key %s: %w", id, err)
		}
		if err := v.keyStore.overwriteShares(ctx, id); err != nil {
			return fmt.Errorf("destroy key %s: %w", id, err)
		}
	}
	return nil
}

// ClearCache frees the cache of payload segments.
func (v *Vault) ClearCache() { v.reader.cache.clear() }
