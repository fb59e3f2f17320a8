package sealing

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"sync"

	"writ/events"
	"writ/events/keyring"
)

// Hasher implements the Hash method of events.Vault. It is safe for concurrent use.
type Hasher struct {
	loadTenantKey func(tenant string) []byte
	// poolsByTenant maps a tenant to a *sync.Pool of *hashState with that tenant's key.
	poolsByTenant sync.Map
}

type hashState struct {
	mac hash.Hash
	buf [512]byte
}

// NewHasher returns a Hasher that derives its keys from keys.
func NewHasher(keys *keyring.Keyring) *Hasher {
	return NewHasherFunc(func(tenant string) []byte { return keys.DerivePermanentKey("hash " + tenant) })
}

// NewHasherFunc returns a Hasher that obtains each tenant's key from loadTenantKey.
func NewHasherFunc(loadTenantKey func(tenant string) []byte) *Hasher {
	return &Hasher{loadTenantKey: loadTenantKey}
}

// DeriveTenantKey returns the key of tenant's hashes. An auditor needs it to replay that tenant's decisions.
func (h *Hasher) DeriveTenantKey(tenant string) []byte { return h.loadTenantKey(tenant) }

// Hash returns HashWithKey of parts with tenant's key.
func (h *Hasher) Hash(tenant string, parts ...string) events.Hash {
	stored, ok := h.poolsByTenant.Load(tenant)
	if !ok {
		key := h.DeriveTenantKey(tenant)
		stored, _ = h.poolsByTenant.LoadOrStore(tenant, &sync.Pool{New: func() any { return &hashState{mac: hmac.New(sha256.New, key)} }})
	}
	pool := stored.(*sync.Pool)
	state := pool.Get().(*hashState)
	defer pool.Put(state)
	return state.hashParts(parts)
}

// HashWithKey returns the first 16 bytes of the HMAC-SHA-256 of parts, each prefixed with its length.
func HashWithKey(key []byte, parts ...string) events.Hash {
	return (&hashState{mac: hmac.New(sha256.New, key)}).hashParts(parts)
}

func (s *hashState) hashParts(parts []string) events.Hash {
	input := s.buf[:0]
	for _, part := range parts {
		input = append(binary.AppendUvarint(input, uint64(len(part))), part...)
	}
	s.mac.Reset()
	s.mac.Write(input)
	return events.Hash(s.mac.Sum(s.buf[:0]))
}
