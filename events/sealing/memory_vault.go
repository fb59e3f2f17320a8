package sealing

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"

	"writ/events"
	"writ/events/keyring"
)

// MemoryVault is a deterministic events.Vault for simulations and tests. Equal seeds and equal calls produce equal ciphertexts, so
// it provides no confidentiality.
type MemoryVault struct {
	*Hasher
	mu          sync.Mutex
	random      *rand.ChaCha8
	keysByOwner map[[2]string]*Key
	keysByID    map[string]*Key // the value is nil for a destroyed key
}

// NewMemoryVault returns an empty vault whose keys and nonces come from seed.
func NewMemoryVault(seed uint64) *MemoryVault {
	root := sha256.Sum256(binary.BigEndian.AppendUint64(nil, seed))
	return &MemoryVault{
		Hasher:      NewHasher(keyring.NewFromRoot(root)),
		random:      rand.NewChaCha8(root),
		keysByOwner: map[[2]string]*Key{},
		keysByID:    map[string]*Key{},
	}
}

// Seal implements Vault, with one key for each subject.
func (v *MemoryVault) Seal(tenant, subject, _ string, plaintext []byte) (events.Sealed, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	owner := [2]string{tenant, subject}
	key := v.keysByOwner[owner]
	if key == nil || v.keysByID[key.id] == nil {
		var secret [KeySize]byte
		_, _ = v.random.Read(secret[:]) // ChaCha8 never fails
		var err error
		if key, err = NewKey("k"+strconv.Itoa(len(v.keysByID)+1), secret); err != nil {
			return events.Sealed{}, err
		}
		v.keysByOwner[owner], v.keysByID[key.id] = key, key
	}
	return key.Seal(v.random, plaintext, nil)
}

// Open implements Vault.
func (v *MemoryVault) Open(s events.Sealed) ([]byte, error) {
	if s.IsZero() {
		return nil, nil
	}
	v.mu.Lock()
	key, known := v.keysByID[s.KeyID]
	v.mu.Unlock()
	switch {
	case !known:
		return nil, fmt.Errorf("key %s: %w", s.KeyID, events.ErrKeyMissing)
	case key == nil:
		return nil, events.ErrErased
	}
	return key.Open(s.Data, nil)
}

// ListKeyIDs returns the IDs of the keys to pass to DestroyKeys in order to erase subject.
func (v *MemoryVault) ListKeyIDs(tenant, subject string) []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	if key := v.keysByOwner[[2]string{tenant, subject}]; key != nil && v.keysByID[key.id] != nil {
		return []string{key.id}
	}
	return nil
}

// DestroyKeys deletes the keys with keyIDs. Open then returns events.ErrErased for their payloads.
func (v *MemoryVault) DestroyKeys(keyIDs []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, id := range keyIDs {
		v.keysByID[id] = nil
	}
}
