package identity

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json/v2"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"writ/bus"
	"writ/events/keyring"
)

// maxLoginStoreBytes holds about 100,000 logins.
const maxLoginStoreBytes = 256 << 20

// recordStore holds the logins, client registrations and unfinished flows that all nodes share. Each record is encrypted with its
// key as associated data, so it cannot be copied to another subject. Payload keys are not used, because retention destroys them.
type recordStore struct {
	bus *bus.Bus
	// opened is nil until the first use.
	opened atomic.Pointer[bus.VersionedStore]
	// ciphers is ordered newest first.
	ciphers []cipher.AEAD
}

func newRecordStore(b *bus.Bus, keys *keyring.Keyring) (*recordStore, error) {
	s := &recordStore{bus: b}
	for _, key := range keys.ListDataKeys("upstream logins") {
		block, err := aes.NewCipher(key)
		if err != nil {
			return nil, err
		}
		aead, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return nil, err
		}
		s.ciphers = append(s.ciphers, aead)
	}
	return s, nil
}

func (s *recordStore) openStore(ctx context.Context) (*bus.VersionedStore, error) {
	if store := s.opened.Load(); store != nil {
		return store, nil
	}
	store, err := s.bus.OpenVersionedStore(ctx, "logins", maxLoginStoreBytes)
	if err != nil {
		return nil, fmt.Errorf("open the login store: %w", err)
	}
	s.opened.CompareAndSwap(nil, store)
	return s.opened.Load(), nil
}

// decryptRecord returns nil if sealed is empty, or was not encrypted for key by this installation.
func decryptRecord[T any](s *recordStore, key string, sealed []byte) *T {
	for _, aead := range s.ciphers {
		if plaintext, err := aead.Open(nil, nil, sealed, []byte(key)); err == nil {
			if record := new(T); json.Unmarshal(plaintext, record) == nil {
				return record
			}
		}
	}
	return nil
}

// loadRecord returns the record of key, or nil, and its version.
func loadRecord[T any](ctx context.Context, s *recordStore, key string) (*T, uint64, error) {
	store, err := s.openStore(ctx)
	if err != nil {
		return nil, 0, err
	}
	sealed, version, err := store.Get(ctx, key)
	if err != nil {
		return nil, 0, fmt.Errorf("read from the login store: %w", err)
	}
	return decryptRecord[T](s, key, sealed), version, nil
}

// updateRecord is loginStore.updateLogin for any record. The new record expires after ttl, unless that is 0.
func updateRecord[T any](ctx context.Context, s *recordStore, key string, ttl time.Duration, update func(*T) *T) error {
	for {
		record, version, err := loadRecord[T](ctx, s, key)
		if err != nil {
			return err
		}
		if record = update(record); record == nil {
			return nil
		}
		plaintext, err := json.Marshal(record)
		if err != nil {
			return errors.New("the login cannot be encoded as JSON") // err could quote a token.
		}
		_, err = s.opened.Load().Put(ctx, key, s.ciphers[0].Seal(nil, nil, plaintext, []byte(key)), version, ttl)
		if err == nil {
			return nil
		} else if !errors.Is(err, bus.ErrVersionConflict) {
			return fmt.Errorf("write to the login store: %w", err)
		}
	}
}

func (s *recordStore) loadLogin(ctx context.Context, key string) (*storedLogin, error) {
	login, _, err := loadRecord[storedLogin](ctx, s, key)
	return login, err
}

func (s *recordStore) updateLogin(ctx context.Context, key string, update func(*storedLogin) *storedLogin) error {
	return updateRecord(ctx, s, key, 0, update)
}

// takeLogin deletes the record of key, and returns it if it was a login.
func (s *recordStore) takeLogin(ctx context.Context, key string) (*storedLogin, error) {
	login, version, err := loadRecord[storedLogin](ctx, s, key)
	if version == 0 {
		return nil, err
	}
	return login, s.opened.Load().Delete(ctx, key)
}

// listKeys returns the keys below keyPrefix.
func (s *recordStore) listKeys(ctx context.Context, keyPrefix string) (keys []string, err error) {
	store, err := s.openStore(ctx)
	if err != nil {
		return nil, err
	}
	entries, err := store.List(ctx, keyPrefix)
	for _, entry := range entries {
		keys = append(keys, entry.Key)
	}
	return keys, err
}
