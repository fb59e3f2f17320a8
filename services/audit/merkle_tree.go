package audit

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/bits"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"writ/events"
	"writ/events/keyring"
)

// tagSize is chosen so that a leaf fits in one SHA-256 block.
const tagSize = 14

// A tenantTag binds a leaf to its record's tenant. Recognizing it requires that tenant's salt, so an auditor learns only that a
// withheld record belongs to some other tenant. A record shared by all tenants has the zero tag.
type tenantTag [tagSize]byte

type tenantSalt [32]byte

func (s *tenantSalt) computeTag(ref events.Ref) tenantTag {
	var b [len(s) + 8]byte
	copy(b[:], s[:])
	binary.BigEndian.PutUint64(b[len(s):], uint64(ref))
	sum := sha256.Sum256(b[:])
	return tenantTag(sum[:])
}

// A merkleLeaf is the concatenation of a record's ref, its tenant tag, and its computeRecordDigest.
type merkleLeaf [8 + tagSize + sha256.Size]byte

func newLeaf(ref events.Ref, t tenantTag, digest [sha256.Size]byte) (l merkleLeaf) {
	binary.BigEndian.PutUint64(l[:], uint64(ref))
	copy(l[8:], t[:])
	copy(l[8+tagSize:], digest[:])
	return l
}

func (l *merkleLeaf) computeHash() tlog.Hash { return tlog.RecordHash(l[:]) }

// maxCachedSalts limits a tagger's memory use.
const maxCachedSalts = 4096

// tagger computes tenant tags from an installation's keyring. It is not safe for concurrent use.
type tagger struct {
	keys          *keyring.Keyring
	saltsByTenant map[string]*tenantSalt
}

func newTagger(keys *keyring.Keyring) *tagger { return &tagger{keys, map[string]*tenantSalt{}} }

func (t *tagger) getSalt(tenant string) *tenantSalt {
	s := t.saltsByTenant[tenant]
	if s == nil {
		if len(t.saltsByTenant) == maxCachedSalts {
			clear(t.saltsByTenant)
		}
		s = (*tenantSalt)(t.keys.DerivePermanentKey("audit salt " + tenant))
		t.saltsByTenant[strings.Clone(tenant)] = s
	}
	return s
}

func (t *tagger) computeTag(tenant string, ref events.Ref) tenantTag {
	if tenant == "" {
		return tenantTag{}
	}
	return t.getSalt(tenant).computeTag(ref)
}

func (t *tagger) buildLeaf(tenant string, ref events.Ref, record []byte) merkleLeaf {
	return newLeaf(ref, t.computeTag(tenant, ref), computeRecordDigest(record))
}

// decodeTenant returns the Tenant of an encoded record. Unlike codec.Decode, it is safe on untrusted input.
func decodeTenant(record []byte) (string, error) {
	s := fieldReader{rest: record}
	if s.readMapHeader() > 0 && s.readString() == "n" {
		if tenant := s.readString(); !s.needsFullDecode {
			return tenant, nil
		}
	}
	return "", fmt.Errorf(`malformed record of %d bytes: expected a map with the tenant as its first field (key "n", string value)`, len(record))
}

// minStoredLevel is the lowest tree level whose hashes are stored. A proof recomputes the lower levels from the log.
const minStoredLevel = 8

// subtreeNode is the hash of a complete subtree and its tlog.StoredHashIndex.
type subtreeNode struct {
	index int64
	hash  tlog.Hash
}

// merkleFrontier is the right edge of a Merkle tree, which suffices to append leaves and compute the root.
type merkleFrontier struct {
	Size int64 `msgpack:"n"`
	// Hashes holds the hash of one complete subtree per set bit of Size, largest first.
	Hashes []tlog.Hash `msgpack:"h"`
}

// addLeaf appends the leaf hash h. If completed is not nil, the subtrees at or above minStoredLevel that the leaf completes are
// appended to it.
func (f *merkleFrontier) addLeaf(h tlog.Hash, completed *[]subtreeNode) {
	for level := 1; level <= bits.TrailingZeros64(uint64(f.Size+1)); level++ {
		last := len(f.Hashes) - 1
		h, f.Hashes = tlog.NodeHash(f.Hashes[last], h), f.Hashes[:last]
		if level >= minStoredLevel && completed != nil {
			*completed = append(*completed, subtreeNode{tlog.StoredHashIndex(level, f.Size>>level), h})
		}
	}
	f.Hashes = append(f.Hashes, h)
	f.Size++
}

func (f *merkleFrontier) computeTree() tlog.Tree {
	if f.Size == 0 {
		return tlog.Tree{Hash: sha256.Sum256(nil)}
	}
	root := f.Hashes[len(f.Hashes)-1]
	for i := len(f.Hashes) - 2; i >= 0; i-- {
		root = tlog.NodeHash(f.Hashes[i], root)
	}
	return tlog.Tree{N: f.Size, Hash: root}
}
