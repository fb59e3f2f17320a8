// Package keyring holds an installation's root secret and signing keys, and derives all other keys from the root.
//
// A rotation adds signing keys, and invalidates nothing. A revocation follows a leak: it starts a new epoch, with a new root and new
// signing keys. Choose the method that derives a key by what must happen to the key at a revocation:
//
//   - [Keyring.Derive] is for credentials: anything that writ accepts as proof, such as a session, a refresh token or a MAC. The
//     key is replaced, so everything that was made with the old key is rejected.
//   - [Keyring.ListDataKeys] is for stored data that must stay readable. New data gets a new key, and the old keys still decrypt.
//   - [Keyring.DerivePermanentKey] is for names and keyed hashes, which must never change. A leak discloses the key for good, so it
//     must not authenticate a caller or encrypt anything.
package keyring

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/fileformat"
)

// A file has the lowest version that can represent it, so that an older build reads a keyring that was never revoked.
const (
	initialVersion = 1
	keyringVersion = 2
)

// Keyring holds an installation's secrets: a root secret, generations of signing keys, and the roots of revoked epochs. It is immutable.
type Keyring struct{ file keyringFile }

type keyringFile struct {
	Version int      `json:"version"`
	Root    [32]byte `json:"root"`
	// Generations is ordered newest first.
	Generations []generation `json:"generations"`
	// Prepared holds keys that only verify, so that every node of a cluster can receive them before any node signs with them.
	Prepared []generation `json:"next,omitempty"`
	// Revoked is ordered oldest first, so its index is the epoch.
	Revoked []revokedEpoch `json:"revoked,omitempty"`
	// ExportedKeys is set only in an executor credential. It maps labels to the installation's keys, newest first.
	ExportedKeys map[string][][32]byte `json:"executor,omitempty"`
}

// generation holds the seeds of one set of signing keys. The seeds are random, not derived from the root, so a leaked keyring does
// not reveal later generations.
type generation struct {
	Created   events.Time            `json:"created"`
	TokenSeed [ed25519.SeedSize]byte `json:"token"`
	AuditSeed [ed25519.SeedSize]byte `json:"audit"`
}

// New returns a keyring with a random root and one generation of signing keys.
func New() *Keyring {
	return NewFromRoot(generateSecret()).Rotate()
}

// NewFromRoot returns a keyring that derives keys from root. It has no signing keys until it is rotated.
func NewFromRoot(root [32]byte) *Keyring {
	return &Keyring{file: keyringFile{Version: initialVersion, Root: root}}
}

// PrepareRotation returns a keyring that also accepts the keys with which the result of Rotate will sign.
func (k *Keyring) PrepareRotation() *Keyring {
	file := k.file
	if !k.HasPreparedKeys() {
		file.Prepared = []generation{{Created: events.Now(), TokenSeed: generateSecret(), AuditSeed: generateSecret()}}
	}
	return &Keyring{file: file}
}

// HasPreparedKeys reports whether k has keys that verify but do not sign yet.
func (k *Keyring) HasPreparedKeys() bool { return len(k.file.Prepared) > 0 }

// Rotate returns a keyring that signs with a new generation, and still verifies with all of k's keys. It uses the prepared keys if
// k has any.
func (k *Keyring) Rotate() *Keyring {
	file := k.PrepareRotation().file
	file.Generations, file.Prepared = slices.Concat(file.Prepared, file.Generations), nil
	return &Keyring{file: file}
}

// Generation returns the number of the generation that signs, starting at 1. It counts the generations of revoked epochs too.
func (k *Keyring) Generation() int { return len(k.ListRevokedAuditKeys()) + len(k.file.Generations) }

// IsSameInstallation reports whether k and other started with the same root.
func (k *Keyring) IsSameInstallation(other *Keyring) bool { return k.getRoot(0) == other.getRoot(0) }

// DescendsFrom reports whether k is the result of zero or more rotations and revocations of older.
func (k *Keyring) DescendsFrom(older *Keyring) bool {
	if k.Epoch() < older.Epoch() || k.getRoot(older.Epoch()) != older.file.Root {
		return false
	}
	rotationCount := len(k.file.Generations) - len(older.file.Generations)
	return k.Epoch() > older.Epoch() || rotationCount >= 0 && slices.Equal(k.file.Generations[rotationCount:], older.file.Generations)
}

func generateSecret() (secret [32]byte) {
	_, _ = rand.Read(secret[:]) // crypto/rand never returns an error
	return secret
}

// Parse decodes the output of Export. Its errors never quote data.
func Parse(data []byte) (*Keyring, error) {
	var file keyringFile
	err := json.Unmarshal(data, &file)
	if file.Version > keyringVersion {
		return nil, fileformat.NewVersionError(file.Version, keyringVersion)
	}
	const advice = "restore the file from a backup"
	var zero [32]byte
	switch {
	case err != nil: // Not wrapped: err could quote a secret.
		return nil, errors.New("the keyring file is malformed JSON: " + advice)
	case file.Version < initialVersion:
		return nil, fmt.Errorf("the keyring file has version %d, expected %d to %d: %s", file.Version, initialVersion, keyringVersion, advice)
	case file.Root == zero:
		return nil, errors.New("the keyring file has no root secret: " + advice)
	case len(file.Generations) == 0:
		return nil, errors.New("the keyring file has no signing keys: " + advice)
	}
	for i, g := range slices.Concat(file.Generations, file.Prepared) {
		if g.TokenSeed == zero {
			return nil, fmt.Errorf("the generation at index %d of the keyring file lacks a signing key seed for tokens: %s", i, advice)
		}
		if g.AuditSeed == zero {
			return nil, fmt.Errorf("the generation at index %d of the keyring file lacks a signing key seed for the audit log: %s", i, advice)
		}
	}
	if i := slices.IndexFunc(file.Revoked, func(e revokedEpoch) bool { return e.Root == zero }); i >= 0 {
		return nil, fmt.Errorf("the revoked epoch at index %d of the keyring file has no root secret: %s", i, advice)
	}
	return &Keyring{file: file}, nil
}

// Export returns the content of the keyring file, with every secret in plaintext.
func (k *Keyring) Export() ([]byte, error) { return json.Marshal(k.file, jsontext.WithIndent("  ")) }

// Format implements fmt.Formatter, so that printing a keyring never reveals its secrets.
func (Keyring) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "keyring") }

// Derive returns the 32-byte credential key for label. A revocation replaces it, and a rotation does not. It reveals nothing about
// the key of another label.
func (k *Keyring) Derive(label string) []byte { return k.ListDataKeys(label)[0] }

// ListDataKeys returns the 32-byte keys for label of all epochs, newest first. Encrypt with the first key, and decrypt with any.
// Whoever has a revoked keyring can make data that a later element decrypts, so never use those for input from a caller.
func (k *Keyring) ListDataKeys(label string) [][]byte {
	keys := k.findExportedKeys(label)
	if keys != nil {
		return keys
	}
	for epoch := k.Epoch(); epoch >= 0; epoch-- {
		keys = append(keys, k.deriveKey(epoch, label))
	}
	return keys
}

// DerivePermanentKey returns the 32-byte key for label that neither a rotation nor a revocation changes.
func (k *Keyring) DerivePermanentKey(label string) []byte { return k.deriveKey(0, label) }

func (k *Keyring) deriveKey(epoch int, label string) []byte {
	root := k.getRoot(epoch)
	key, err := hkdf.Expand(sha256.New, root[:], "writ "+label, sha256.Size)
	if err != nil {
		panic(err) // hkdf.Expand fails only for an invalid key length
	}
	return key
}

// DeriveMACKey returns the key that authenticates log entries.
func (k *Keyring) DeriveMACKey() []byte { return k.Derive(EntryMACLabel) }

// EntryMACLabel is the label of the keys that authenticate log entries.
const EntryMACLabel = "entry mac"

// ListTokenKeys returns the signing keys of the embedded issuer. Sign with the first key, and verify with any. It omits
// revoked keys.
func (k *Keyring) ListTokenKeys() []ed25519.PrivateKey {
	return k.listSigningKeys(func(g generation) []byte { return g.TokenSeed[:] })
}

// signingLabelPrefix precedes a token type in the label of its signing key.
const signingLabelPrefix = "signs "

// ListSigningKeys returns the keys for tokens of one type, which are derived from those of ListTokenKeys.
func (k *Keyring) ListSigningKeys(tokenType string) (keys []ed25519.PrivateKey) {
	seeds := k.findExportedKeys(signingLabelPrefix + tokenType)
	if seeds == nil {
		for _, tokenKey := range k.ListTokenKeys() {
			seed, err := hkdf.Key(sha256.New, tokenKey.Seed(), nil, "writ "+signingLabelPrefix+tokenType, ed25519.SeedSize)
			if err != nil {
				panic(err) // hkdf.Key fails only for an invalid key length
			}
			seeds = append(seeds, seed)
		}
	}
	for _, seed := range seeds {
		keys = append(keys, ed25519.NewKeyFromSeed(seed))
	}
	return keys
}

// ListAuditKeys returns the signing keys for audit checkpoints. Sign with the first key, and verify with any. It omits
// revoked keys, so any of the keys may vouch for another.
func (k *Keyring) ListAuditKeys() []ed25519.PrivateKey {
	return k.listSigningKeys(func(g generation) []byte { return g.AuditSeed[:] })
}

func (k *Keyring) listSigningKeys(selectSeed func(generation) []byte) []ed25519.PrivateKey {
	var keys []ed25519.PrivateKey
	for _, g := range slices.Concat(k.file.Generations, k.file.Prepared) {
		keys = append(keys, ed25519.NewKeyFromSeed(selectSeed(g)))
	}
	return keys
}

// ListSecrets returns every secret of k in the base64 encoding of the keyring file, so that the content filter can redact them.
func (k *Keyring) ListSecrets() []string {
	secrets := []string{base64.RawStdEncoding.EncodeToString(k.file.Root[:])}
	for _, keys := range k.file.ExportedKeys {
		for _, key := range keys {
			secrets = append(secrets, base64.RawStdEncoding.EncodeToString(key[:]))
		}
	}
	for _, e := range k.file.Revoked {
		secrets = append(secrets, base64.RawStdEncoding.EncodeToString(e.Root[:]))
	}
	for _, g := range slices.Concat(k.file.Generations, k.file.Prepared) {
		secrets = append(secrets, base64.RawStdEncoding.EncodeToString(g.TokenSeed[:]), base64.RawStdEncoding.EncodeToString(g.AuditSeed[:]))
	}
	return secrets
}
