package pebblestore

import (
	"errors"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// pointReader reuses one iterator for all lookups between two writes, because opening an iterator costs as much as a seek.
type pointReader struct {
	mu   sync.Mutex
	iter *pebble.Iterator
}

func (r *pointReader) getValue(db *pebble.DB, key string) (value []byte, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.iter == nil {
		// Unlike DB.Get, a prefix seek can use the bloom filters of the last level, which holds most keys.
		if r.iter, err = db.NewIter(&pebble.IterOptions{UseL6Filters: true}); err != nil {
			return nil, err
		}
	}
	if r.iter.SeekPrefixGE([]byte(key)) {
		value = append([]byte{}, r.iter.Value()...)
	}
	if err := r.iter.Error(); err != nil {
		err, r.iter = errors.Join(err, r.iter.Close()), nil
		return nil, err
	}
	return value, nil
}

// invalidateIterator closes the iterator, so that the next getValue sees all writes so far.
func (r *pointReader) invalidateIterator() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.iter != nil {
		_ = r.iter.Close() // get has already returned any iterator error
		r.iter = nil
	}
}
