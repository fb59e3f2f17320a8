package projections

import (
	"bytes"
	"maps"
	"slices"
)

// Store is an ordered key-value store for a projection's rows. It is a cache of the log: after a crash it may lack any number of
// the newest writes, but each Write is atomic.
type Store interface {
	// Get returns the value of key, or nil if key is absent.
	Get(key string) ([]byte, error)
	// Scan visits the keys in [from, to) in order, until visit returns false.
	Scan(from, to string, visit func(key string, value []byte) bool) error
	// Write applies rows atomically. If two rows have the same key, the later one takes precedence.
	Write(rows []Row) error
}

// Row is a key and its new value. A nil value deletes the key.
type Row struct {
	Key   string
	Value []byte
}

// MemoryStore is a Store for replays and simulations. It is not safe for concurrent use.
type MemoryStore map[string][]byte

// Get implements Store.
func (m MemoryStore) Get(key string) ([]byte, error) { return m[key], nil }

// Scan implements Store.
func (m MemoryStore) Scan(from, to string, visit func(string, []byte) bool) error {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if key >= from && key < to && !visit(key, m[key]) {
			break
		}
	}
	return nil
}

// Write implements Store.
func (m MemoryStore) Write(rows []Row) error {
	for _, r := range rows {
		if r.Value == nil {
			delete(m, r.Key)
		} else {
			m[r.Key] = bytes.Clone(r.Value)
		}
	}
	return nil
}
