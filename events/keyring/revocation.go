package keyring

import (
	"crypto/ed25519"
	"slices"

	"writ/events"
)

// revokedEpoch holds what is needed to read the data of an earlier epoch. Its private signing keys are discarded.
type revokedEpoch struct {
	Time   events.Time `json:"time"`
	Author string      `json:"author"`
	Root   [32]byte    `json:"root"`
	// AuditPublicKeys has one key for each generation that signed, newest first.
	AuditPublicKeys [][ed25519.PublicKeySize]byte `json:"audit_public_keys"`
}

// Revoke returns a keyring of the next epoch. Its root and signing keys are random, so k reveals nothing about them.
func (k *Keyring) Revoke(author string) *Keyring {
	revoked := revokedEpoch{Time: events.Now(), Author: author, Root: k.file.Root}
	for _, key := range k.ListAuditKeys()[:len(k.file.Generations)] {
		revoked.AuditPublicKeys = append(revoked.AuditPublicKeys, [ed25519.PublicKeySize]byte(key.Public().(ed25519.PublicKey)))
	}
	file := New().file
	file.Version, file.Revoked = keyringVersion, append(slices.Clone(k.file.Revoked), revoked)
	return &Keyring{file: file}
}

// Epoch returns the number of revocations so far.
func (k *Keyring) Epoch() int { return len(k.file.Revoked) }

// GetLastRevocation returns the revocation that started the current epoch, or the zero value in epoch 0.
func (k *Keyring) GetLastRevocation() events.KeyRevocation {
	if k.Epoch() == 0 {
		return events.KeyRevocation{}
	}
	last := k.file.Revoked[k.Epoch()-1]
	return events.KeyRevocation{Epoch: k.Epoch(), Time: last.Time, Author: last.Author}
}

// ListRevokedAuditKeys returns the public keys that signed checkpoints in earlier epochs, newest first. Anyone may have their
// private keys, so a signature by one proves nothing unless it was stored before the leak.
func (k *Keyring) ListRevokedAuditKeys() []ed25519.PublicKey {
	var keys []ed25519.PublicKey
	for _, e := range slices.Backward(k.file.Revoked) {
		for _, key := range e.AuditPublicKeys {
			keys = append(keys, key[:])
		}
	}
	return keys
}

func (k *Keyring) getRoot(epoch int) [32]byte {
	if epoch == k.Epoch() {
		return k.file.Root
	}
	return k.file.Revoked[epoch].Root
}
