package logentry

import (
	"errors"
	"fmt"
	"sync/atomic"
)

// ErrRevokedKey indicates an entry that was made with a keyring after its revocation.
var ErrRevokedKey = errors.New("the entry's MAC key was revoked before the entry was written")

// Verifier opens the entries of one partition, whose MAC key changes at each revocation of the keyring. A key is valid only
// before the first entry that has a newer key. The Verifier learns those positions from the entries that it opens, so that they need
// no storage and a restore cannot make them wrong. It is safe for concurrent use.
type Verifier struct {
	partition int
	macKeys   [][]byte
	// firstSeqs has, for each of macKeys but the oldest, the lowest sequence that is known to have that key, or 0.
	firstSeqs []atomic.Uint64
}

// NewVerifier returns a Verifier for macKeys, which are ordered newest first.
func NewVerifier(macKeys [][]byte, partition int) *Verifier {
	return &Verifier{partition: partition, macKeys: macKeys, firstSeqs: make([]atomic.Uint64, len(macKeys)-1)}
}

// Open is like the function Open. It returns ErrRevokedKey if raw is not before every opened entry that has a newer key.
func (v *Verifier) Open(raw []byte) (*Entry, error) {
	e, keyIndex, err := openWithAnyKey(v.macKeys, raw)
	if err != nil || e.Partition != v.partition { // Entry.CheckFollows reports the partition
		return e, err
	}
	for newerIndex := range keyIndex {
		if firstSeq := v.firstSeqs[newerIndex].Load(); firstSeq != 0 && firstSeq <= e.Head.Seq {
			return nil, fmt.Errorf("%w: entry %d has a newer key than entry %d", ErrRevokedKey, firstSeq, e.Head.Seq)
		}
	}
	v.recordKeyUse(keyIndex, e.Head.Seq)
	return e, nil
}

// RequireCurrentKey records that the entry seq has the newest key. A writer calls it for an entry that it does not read back.
func (v *Verifier) RequireCurrentKey(seq uint64) { v.recordKeyUse(0, seq) }

// AcceptsRevokedKey reports whether the keyring was revoked and no entry is yet known to have the newest key.
func (v *Verifier) AcceptsRevokedKey() bool {
	return len(v.firstSeqs) > 0 && v.firstSeqs[0].Load() == 0
}

func (v *Verifier) recordKeyUse(keyIndex int, seq uint64) {
	for keyIndex < len(v.firstSeqs) {
		firstSeq := v.firstSeqs[keyIndex].Load()
		if firstSeq != 0 && firstSeq <= seq || v.firstSeqs[keyIndex].CompareAndSwap(firstSeq, seq) {
			return
		}
	}
}
