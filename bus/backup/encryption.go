package backup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
	"github.com/cosmos/btcutil/bech32"

	"writ/bus/bundle"
	"writ/events/keyring"
)

// agePrefix starts every age file.
const agePrefix = "age-encryption.org/"

// ErrNoDecryptionKey indicates that a backup is encrypted to none of the available identities.
var ErrNoDecryptionKey = errors.New("the backup is encrypted, and none of the available keys decrypts it")

// DeriveIdentities returns the installation's backup key for each epoch of keys, newest first. Encrypt to the first, and decrypt
// with any. A backup key reveals nothing else about the keyring.
func DeriveIdentities(keys *keyring.Keyring) (identities []*age.X25519Identity, err error) {
	for _, secret := range keys.ListDataKeys("backup identity") {
		// Package age constructs an identity only from its text form.
		text, err := bech32.EncodeFromBase256("age-secret-key-", secret)
		if err != nil {
			return nil, err
		}
		identity, err := age.ParseX25519Identity(strings.ToUpper(text))
		if err != nil {
			return nil, err
		}
		identities = append(identities, identity)
	}
	return identities, nil
}

// Encrypt returns a writer that encrypts to recipients, of which there must be at least one. It also returns an identity for that
// one file, so that the caller can verify it without a recipient's private key.
func Encrypt(w io.Writer, recipients []age.Recipient) (io.WriteCloser, age.Identity, error) {
	first := &fileKeyRecorder{Recipient: recipients[0]}
	plaintext, err := age.Encrypt(w, append([]age.Recipient{first}, recipients[1:]...)...)
	return plaintext, age.NewInjectedFileKeyIdentity(first.fileKey), err
}

// fileKeyRecorder is a recipient that retains the file key that it wraps.
type fileKeyRecorder struct {
	age.Recipient
	fileKey []byte
}

// WrapWithLabels implements age.RecipientWithLabels, by which age rejects unsafe combinations of recipients.
func (r *fileKeyRecorder) WrapWithLabels(fileKey []byte) ([]*age.Stanza, []string, error) {
	r.fileKey = fileKey
	if labelled, ok := r.Recipient.(age.RecipientWithLabels); ok {
		return labelled.WrapWithLabels(fileKey)
	}
	stanzas, err := r.Wrap(fileKey)
	return stanzas, nil, err
}

// openFile opens the bundle at path. It decrypts an encrypted one on demand, with identities or the backup keys of b.Keyring, so
// no plaintext reaches the disk.
func (b *Backup) openFile(path string, identities []age.Identity) (err error) {
	if b.Keyring != nil {
		derived, err := DeriveIdentities(b.Keyring)
		if err != nil {
			return err
		}
		for _, identity := range derived {
			identities = append(identities, identity)
		}
	}
	b.file, err = bundle.OpenDecoded(path, backupFormat, func(file *os.File, size int64) (io.ReaderAt, int64, error) {
		prefix := make([]byte, len(agePrefix))
		_, _ = file.ReadAt(prefix, 0) // package bundle reports an unreadable file
		if b.IsEncrypted = string(prefix) == agePrefix; !b.IsEncrypted {
			return file, size, nil
		}
		plaintext, plaintextSize, err := age.DecryptReaderAt(file, size, identities...)
		if _, isMismatch := errors.AsType[*age.NoIdentityMatchError](err); isMismatch || len(identities) == 0 {
			err = ErrNoDecryptionKey
		} else if err != nil {
			err = fmt.Errorf("decrypt the file, which may be truncated or corrupt: %w", err)
		}
		return plaintext, plaintextSize, err
	})
	return err
}
