package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"writ/bus/durable"
	"writ/events/keyring"
)

// ErrNoKeyring indicates that writ has never run on a data directory.
var ErrNoKeyring = errors.New("no keyring exists")

// OpenKeyring is like OpenCredential, but rejects an executor credential.
func OpenKeyring(dataDir string, create bool) (*keyring.Keyring, error) {
	keys, err := OpenCredential(dataDir, create)
	if err == nil && keys.IsExecutorCredential() {
		return nil, fmt.Errorf("%s is an executor credential, and this command requires the keyring: run it on another node", KeyringPath(dataDir))
	}
	return keys, err
}

// OpenCredential reads the keyring or the executor credential of dataDir. If create is true and the directory has neither a keyring nor a log, it durably
// creates one. Concurrent processes all receive the same keyring.
func OpenCredential(dataDir string, create bool) (*keyring.Keyring, error) {
	if err := checkFormat(dataDir); err != nil {
		return nil, err
	}
	path := KeyringPath(dataDir)
	// The keyring is created before the log, so checking in the opposite order cannot mistake a concurrent first start for a lost
	// keyring.
	_, logErr := os.Stat(filepath.Join(dataDir, LogDir))
	stored, err := ReadStoredKeyring(dataDir)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return stored.Keyring, err
	case logErr == nil:
		return nil, fmt.Errorf("%s holds a log, but its keys are missing: put back a copy of %s, which restoring a backup into an empty directory also yields, or choose another directory with --data", dataDir, path)
	case !create:
		return nil, fmt.Errorf("%w in %s: run `writ serve` there first, or choose another directory with --data", ErrNoKeyring, dataDir)
	}
	return UpdateKeyring(dataDir, func(keys *keyring.Keyring) (*keyring.Keyring, error) {
		if keys == nil {
			keys = keyring.New()
		}
		return keys, nil
	})
}

// CheckKeyringNotRevoked returns an error if the erasure list of dataDir has a later epoch than keys. Such a keyring would accept
// revoked credentials, or report every later entry as corrupt, so that a salvage would discard them.
func CheckKeyringNotRevoked(dataDir string, keys *keyring.Keyring) error {
	listed, _ := ReadErasures(ErasuresPath(dataDir), keys) // The list is optional, and the audit service reports a corrupt one.
	if listed.KeyEpoch <= keys.Epoch() {
		return nil
	}
	return fmt.Errorf("%s is a revoked keyring: its epoch is %d, expected %d. Put back the file that writ keys revoke wrote; if that is lost, restore a backup",
		KeyringPath(dataDir), keys.Epoch(), listed.KeyEpoch)
}

// KeyringPath returns the path of the keyring file in dataDir.
func KeyringPath(dataDir string) string { return filepath.Join(dataDir, KeysDir, KeyringFile) }

// ReadStoredKeyring reads the keyring file of dataDir.
func ReadStoredKeyring(dataDir string) (StoredKeyring, error) {
	path := KeyringPath(dataDir)
	content, err := os.ReadFile(path)
	if err != nil {
		return StoredKeyring{}, err
	}
	stored, err := decodeKeyring(content)
	if err != nil {
		return StoredKeyring{}, fmt.Errorf("read %s: %w", path, err)
	}
	return stored, nil
}

// UpdateKeyring durably replaces the keyring of dataDir with the result of update, which receives the current keyring or nil. A
// wrapped file stays wrapped.
func UpdateKeyring(dataDir string, update func(*keyring.Keyring) (*keyring.Keyring, error)) (keys *keyring.Keyring, err error) {
	err = UpdateStoredKeyring(dataDir, func(stored *StoredKeyring) (err error) {
		keys, err = update(stored.Keyring)
		stored.Keyring = keys
		return err
	})
	return keys, err
}

// UpdateStoredKeyring calls update with the content of the keyring file, or the zero value if there is none, and durably stores
// any change. A file lock serializes concurrent updates.
func UpdateStoredKeyring(dataDir string, update func(*StoredKeyring) error) error {
	path := KeyringPath(dataDir)
	if err := durable.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	current, err := ReadStoredKeyring(dataDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	updated := current
	if err := update(&updated); err != nil || updated == current {
		return err
	}
	encoded, err := encodeKeyring(updated)
	if err != nil {
		return err
	}
	if updated.KMSKey != "" { // This process's environment may lack the new key's URL, or name the previous key.
		lastUnwrapped.Store(&unwrappedKeyring{encoded, updated})
	}
	return durable.Replace(path, encoded)
}
