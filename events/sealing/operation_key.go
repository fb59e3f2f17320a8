package sealing

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"

	"writ/events"
)

// DeriveOperationSecret returns the secret of the key that seals the payloads of operationID in format 2. The result reveals
// neither k nor the key of another operation. It equals HKDF-Expand, whose single block is one HMAC of the info and the byte 1;
// package hkdf would allocate a new HMAC for every operation.
func (k *Key) DeriveOperationSecret(operationID string) ([KeySize]byte, error) {
	state, _ := k.derivationPool.Get().(*hashState)
	if state == nil {
		state = &hashState{mac: hmac.New(sha256.New, k.secret[:])}
	}
	defer k.derivationPool.Put(state)
	state.mac.Reset()
	_, err := state.mac.Write(append(append(append(state.buf[:0], "writ operation "...), operationID...), 1))
	return [KeySize]byte(state.mac.Sum(state.buf[:0])), err
}

// The zstd encoder and decoder are created on first use. Each allows one concurrent call per CPU.
var (
	getEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(512<<10),
			zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
	})
	getDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
	})
)

// SealCompressed compresses plaintext with zstd, and encrypts the result in place.
func (k *Key) SealCompressed(plaintext []byte) (events.Sealed, error) {
	encoder, err := getEncoder()
	if err != nil {
		return events.Sealed{}, fmt.Errorf("create the zstd encoder: %w", err)
	}
	nonceSize := k.aead.NonceSize()
	buffer := encoder.EncodeAll(plaintext, make([]byte, nonceSize, nonceSize+len(plaintext)/4+k.aead.Overhead()))
	nonce := buffer[:nonceSize]
	_, _ = rand.Read(nonce) // crypto/rand never returns an error
	return events.Sealed{KeyID: k.id, Data: k.aead.Seal(nonce, nonce, buffer[nonceSize:], nil), Size: len(plaintext), Compressed: true}, nil
}

// OpenPayload returns the plaintext of s, given its ciphertext. If s.OpID is set, k must be that operation's key.
func (k *Key) OpenPayload(s events.Sealed, ciphertext []byte) ([]byte, error) {
	decrypted, err := k.Open(ciphertext, nil)
	if err != nil || !s.Compressed {
		return decrypted, err
	}
	decoder, err := getDecoder()
	if err != nil {
		return nil, fmt.Errorf("create the zstd decoder: %w", err)
	}
	// The decoder's fast path writes in blocks of 16 bytes, and needs that much spare capacity.
	plaintext, err := decoder.DecodeAll(decrypted, make([]byte, 0, s.Size+16))
	if err != nil {
		return nil, fmt.Errorf("decompress a payload of %d bytes: %w", s.Size, err)
	}
	return plaintext, nil
}
