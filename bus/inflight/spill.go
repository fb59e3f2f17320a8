package inflight

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"
	"sync"
)

const (
	chunkSize = 64 << 10
	// slotSize is the size of a chunk plus its AES-GCM nonce and tag.
	slotSize = chunkSize + 28
)

var slotBuffers = sync.Pool{New: func() any { return new([slotSize]byte) }}

// spillFile stores chunks on disk, encrypted with a key that exists only in memory. All spools share it, so they use one file
// descriptor. The file is unlinked where the system permits, and is closed when it holds no chunk.
type spillFile struct {
	dir          string
	hasDiskSpace func() bool

	mu sync.Mutex
	// file and aead do not change while any slot is allocated.
	file      *os.File
	aead      cipher.AEAD
	slotCount int64
	freeSlots []int64
}

func (f *spillFile) createFile() error {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // crypto/rand never returns an error
	block, err := aes.NewCipher(key)
	if err != nil {
		return err
	}
	if f.aead, err = cipher.NewGCMWithRandomNonce(block); err != nil {
		return err
	}
	if f.file, err = os.CreateTemp(f.dir, "spill-"); err != nil {
		return err
	}
	_ = os.Remove(f.file.Name()) // fails on Windows while the file is open; freeSlot removes it there
	return nil
}

func (f *spillFile) allocateSlot() (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if last := len(f.freeSlots) - 1; last >= 0 {
		slot := f.freeSlots[last]
		f.freeSlots = f.freeSlots[:last]
		return slot, nil
	}
	if f.hasDiskSpace != nil && !f.hasDiskSpace() {
		return 0, fmt.Errorf("free disk space is below the minimum, so the spill file cannot grow beyond %d slots", f.slotCount)
	}
	if f.file == nil {
		if err := f.createFile(); err != nil {
			return 0, err
		}
	}
	f.slotCount++
	return f.slotCount - 1, nil
}

func (f *spillFile) freeSlot(slot int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.freeSlots = append(f.freeSlots, slot); int64(len(f.freeSlots)) == f.slotCount {
		_, _ = f.file.Close(), os.Remove(f.file.Name()) // the file holds no live chunk
		f.file, f.slotCount, f.freeSlots = nil, 0, nil
	}
}

// writeChunk stores chunkSize bytes, and returns their slot.
func (f *spillFile) writeChunk(chunk []byte) (int64, error) {
	slot, err := f.allocateSlot()
	if err != nil {
		return 0, fmt.Errorf("allocate a slot in the spill file: %w", err)
	}
	buffer := slotBuffers.Get().(*[slotSize]byte)
	defer slotBuffers.Put(buffer)
	if _, err := f.file.WriteAt(f.aead.Seal(buffer[:0], nil, chunk, encodeSlot(slot)), slot*slotSize); err != nil {
		f.freeSlot(slot)
		return 0, fmt.Errorf("write slot %d of the spill file: %w", slot, err)
	}
	return slot, nil
}

// appendChunk appends the chunk in slot to dst.
func (f *spillFile) appendChunk(dst []byte, slot int64) ([]byte, error) {
	buffer := slotBuffers.Get().(*[slotSize]byte)
	defer slotBuffers.Put(buffer)
	_, err := f.file.ReadAt(buffer[:], slot*slotSize)
	if err == nil {
		dst, err = f.aead.Open(dst, nil, buffer[:], encodeSlot(slot))
	}
	if err != nil {
		return nil, fmt.Errorf("read slot %d of the spill file: %w", slot, err)
	}
	return dst, nil
}

func encodeSlot(slot int64) []byte { return binary.AppendVarint(nil, slot) }
