// Package sealing implements the cryptography behind events.Vault: payload encryption, per-operation key derivation and keyed
// hashes. It does not store keys, except in MemoryVault.
package sealing

import (
	"crypto/aes"
	"crypto/cipher"
	"fmt"
	"io"
	"sync"

	"writ/events"
)

// KeySize is the length of a Key's secret in bytes.
const KeySize = 32

// Key encrypts with AES-256-GCM and random nonces, so it must seal fewer than 2^32 payloads.
type Key struct {
	id     string
	secret [KeySize]byte
	aead   cipher.AEAD
	// derivationPool holds *hashState values keyed with secret, for DeriveOperationSecret.
	derivationPool sync.Pool
}

// NewKey returns a Key with the given id and secret.
func NewKey(id string, secret [KeySize]byte) (*Key, error) {
	block, err := aes.NewCipher(secret[:])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		return nil, err
	}
	return &Key{id: id, secret: secret, aead: aead}, nil
}

// ID returns the ID that k stores in Sealed.KeyID.
func (k *Key) ID() string { return k.id }

// Seal encrypts plaintext with a nonce read from random. Open requires the same associatedData.
func (k *Key) Seal(random io.Reader, plaintext, associatedData []byte) (events.Sealed, error) {
	nonce := make([]byte, k.aead.NonceSize(), k.aead.NonceSize()+len(plaintext)+k.aead.Overhead())
	if _, err := io.ReadFull(random, nonce); err != nil {
		return events.Sealed{}, fmt.Errorf("generate a nonce: %w", err)
	}
	return events.Sealed{KeyID: k.id, Data: k.aead.Seal(nonce, nonce, plaintext, associatedData), Size: len(plaintext)}, nil
}

// Open authenticates and decrypts ciphertext, which is the Data of an events.Sealed.
func (k *Key) Open(ciphertext, associatedData []byte) ([]byte, error) {
	nonceSize := k.aead.NonceSize()
	if len(ciphertext) < nonceSize {
		return nil, fmt.Errorf("payload authentication failed: the ciphertext has %d bytes, fewer than the %d-byte nonce", len(ciphertext), nonceSize)
	}
	plaintext, err := k.aead.Open(nil, ciphertext[:nonceSize], ciphertext[nonceSize:], associatedData)
	if err != nil {
		return nil, fmt.Errorf("payload authentication failed: the ciphertext was modified, or was not sealed with key %s and this associated data: %w", k.id, err)
	}
	return plaintext, nil
}
