package events

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
)

// The errors of Vault.Open for a payload whose key does not exist.
var (
	// ErrErased indicates that the key was destroyed by an erasure or by the retention period.
	ErrErased = errors.New("the payload was erased")
	// ErrKeyMissing indicates that the key is missing although no erasure of it is recorded.
	ErrKeyMissing = errors.New("the payload's key is missing, and no erasure of the key is recorded")
)

// Vault encrypts payloads, so that destroying a key erases them from the append-only log. It is safe for concurrent use.
type Vault interface {
	// Seal encrypts plaintext with a key that is derived for operationID from a key exclusive to subject. operationID is empty for
	// a payload that belongs to no operation. The key and the ciphertext are durable when Seal returns.
	Seal(tenant, subject, operationID string, plaintext []byte) (Sealed, error)
	// Open returns the plaintext of a payload, or ErrErased. For the zero Sealed it returns nil.
	Open(Sealed) ([]byte, error)
	// Hash returns a keyed hash of parts. The key is specific to tenant, and is unaffected by key rotation and erasure.
	Hash(tenant string, parts ...string) Hash
}

// Hash is a keyed hash of a value that projections compare but must not store. It is encoded as 16 raw bytes in msgpack, and as a
// hex string in JSON.
type Hash [16]byte

// IsZero reports whether h is unset.
func (h Hash) IsZero() bool { return h == Hash{} }

// String returns h as 32 hex digits.
func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalJSON encodes h as a hex string. Hash must not implement MarshalText, which msgpack would use instead of the raw bytes.
func (h Hash) MarshalJSON() ([]byte, error) { return strconv.AppendQuote(nil, h.String()), nil }

// UnmarshalJSON decodes a string of 32 hex digits.
func (h *Hash) UnmarshalJSON(data []byte) error {
	if len(data) != 2*len(h)+2 || data[0] != '"' || data[len(data)-1] != '"' {
		return fmt.Errorf("invalid hash %.80q: expected a JSON string of 32 hex digits", data)
	}
	_, err := hex.Decode(h[:], data[1:len(data)-1])
	return err
}

// Sealed is an encrypted payload. The ciphertext is in Data or, if BlobHash is set, stored outside the log.
type Sealed struct {
	// KeyID is the opaque ID of the sealing key.
	KeyID string `msgpack:"k,omitempty" json:"key,omitempty"`
	Data  []byte `msgpack:"d,omitempty,zerocopy" json:"data,omitempty"`
	// BlobHash is the hex SHA-256 of a ciphertext that is stored outside the log. It binds that ciphertext to the hash chain.
	BlobHash string `msgpack:"b,omitempty" json:"blob,omitempty"`
	// Size is the length of the plaintext.
	Size int `msgpack:"n,omitempty" json:"size,omitzero"`

	// The remaining fields exist from format 2 on.

	// OpID is the operation for which the encryption key is derived from the key KeyID.
	OpID string `msgpack:"o,omitempty" json:"operation,omitempty"`
	// Compressed reports that the plaintext was compressed with zstd before encryption.
	Compressed bool `msgpack:"z,omitempty" json:"compressed,omitzero"`
	// Segment, Offset and Length locate a stored ciphertext among the segments of KeyID. Segment numbers start at 1.
	Segment uint64 `msgpack:"sg,omitempty" json:"segment,omitzero"`
	Offset  int    `msgpack:"of,omitempty" json:"offset,omitzero"`
	Length  int    `msgpack:"ln,omitempty" json:"length,omitzero"`
}

// IsZero reports whether s holds no payload.
func (s Sealed) IsZero() bool { return s.KeyID == "" }
