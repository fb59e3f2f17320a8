package datadir

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"filippo.io/age"

	"writ/bus/kms"
	"writ/events/keyring"
)

const wrappedKeyringVersion = 2

// wrappedKeyringFile is a keyring file that a KMS key encrypts.
type wrappedKeyringFile struct {
	Version int `json:"version"`
	// KMS is the result of kms.Key.String, which contains no secret.
	KMS string `json:"kms"`
	// Encrypted is an age file whose plaintext is the unwrapped keyring file.
	Encrypted []byte `json:"encrypted"`
}

// StoredKeyring is the content of a keyring file.
type StoredKeyring struct {
	Keyring *keyring.Keyring
	// KMSKey wraps the file. It is empty for a plaintext file.
	KMSKey kms.Key
}

type unwrappedKeyring struct {
	content []byte
	stored  StoredKeyring
}

// lastUnwrapped caches the last wrapped file that this process read or wrote, so that it unwraps at most once for each version of the file.
var lastUnwrapped atomic.Pointer[unwrappedKeyring]

// decodeKeyring parses a keyring file, and decrypts it if it is wrapped.
func decodeKeyring(content []byte) (stored StoredKeyring, err error) {
	var file wrappedKeyringFile
	if json.Unmarshal(content, &file) != nil || file.KMS == "" || file.Version != wrappedKeyringVersion {
		stored.Keyring, err = keyring.Parse(content) // it also reports a malformed or newer file
		return stored, err
	}
	if cached := lastUnwrapped.Load(); cached != nil && bytes.Equal(cached.content, content) {
		return cached.stored, nil
	}
	if stored.KMSKey = kms.Key(cmp.Or(os.Getenv(kms.URLVariable), file.KMS)); !stored.KMSKey.IsComplete() {
		return stored, fmt.Errorf("%w: the keyring is wrapped with a %s key, so set %s to that key's URL", kms.ErrRequestFailed, file.KMS, kms.URLVariable)
	}
	var plaintext []byte
	reader, err := age.Decrypt(bytes.NewReader(file.Encrypted), stored.KMSKey)
	if err == nil {
		plaintext, err = io.ReadAll(reader)
	}
	if err != nil {
		return stored, fmt.Errorf("unwrap the keyring: %w", err)
	}
	if stored.Keyring, err = keyring.Parse(plaintext); err == nil {
		lastUnwrapped.Store(&unwrappedKeyring{content, stored})
	}
	return stored, err
}

func encodeKeyring(stored StoredKeyring) ([]byte, error) {
	plaintext, err := stored.Keyring.Export()
	if err != nil || stored.KMSKey == "" {
		return plaintext, err
	}
	file := wrappedKeyringFile{Version: wrappedKeyringVersion, KMS: stored.KMSKey.String()}
	reader, err := age.EncryptReader(bytes.NewReader(plaintext), stored.KMSKey)
	if err == nil {
		file.Encrypted, err = io.ReadAll(reader)
	}
	if err != nil {
		return nil, fmt.Errorf("wrap the keyring: %w", err)
	}
	return json.Marshal(file, jsontext.WithIndent("  "))
}
