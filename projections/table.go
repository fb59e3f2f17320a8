package projections

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"writ/events/codec"
)

// maxCachedRows is the default capacity of a table's read cache.
const maxCachedRows = 1 << 15

// table is a typed view of the store's rows under one key prefix, overlaid with the unsaved changes. A nil value represents an
// absent row.
type table[T any] struct {
	state  *State
	prefix string
	// The unsaved layers, from newest to oldest: dirty rows are decoded and may change again, encoded rows wait for the next
	// snapshot, and saving rows belong to the snapshot that is being written.
	dirtyRows               map[string]*T
	encodedRows, savingRows *journal
	// cache holds decoded clean rows. It is nil for tables that are rarely read twice.
	cache map[string]*T
	// cacheCapacity is the size at which cache is cleared.
	cacheCapacity int
}

// anyTable is the part of table that is independent of the row type.
type anyTable interface {
	appendSnapshotRows(rows []Row) []Row
	markSaved()
	countUnsavedRows() int
}

func newTable[T any](s *State, prefix string, useCache bool) *table[T] {
	t := &table[T]{state: s, prefix: prefix, dirtyRows: map[string]*T{}, encodedRows: new(journal), savingRows: new(journal)}
	if useCache {
		t.cache, t.cacheCapacity = map[string]*T{}, maxCachedRows
	}
	s.tables = append(s.tables, t)
	return t
}

func (t *table[T]) getFromMemory(key string) (*T, bool) {
	if v, ok := t.dirtyRows[key]; ok {
		return v, true
	}
	if v, ok := t.cache[key]; ok {
		return v, true
	}
	for _, j := range [...]*journal{t.encodedRows, t.savingRows} {
		if i, ok := j.updateIndex(t.prefix)[key]; ok {
			return t.decodeRow(j.rows[i].Value, nil), true
		}
	}
	return nil, false
}

// get returns the row at key, or nil. A caller that modifies the row must call put.
func (t *table[T]) get(key string) *T {
	if v, ok := t.getFromMemory(key); ok {
		return v
	}
	raw, err := t.state.store.Get(t.prefix + key)
	v := t.decodeRow(raw, err)
	if t.state.err == nil {
		t.cacheRow(key, v)
	}
	return v
}

func (t *table[T]) decodeRow(raw []byte, err error) *T {
	var v *T
	if err == nil && raw != nil {
		v, err = codec.Decode[T](raw)
	}
	if err != nil {
		t.state.setError(fmt.Errorf("read table %q: %w", t.prefix, err))
	}
	return v
}

func (t *table[T]) cacheRow(key string, v *T) {
	if t.cache == nil {
		return
	}
	if len(t.cache) >= t.cacheCapacity {
		clear(t.cache)
	}
	t.cache[key] = v
}

func (t *table[T]) put(key string, v *T) { t.dirtyRows[key] = v }

// putEncoded is like put, for a row that is unlikely to change again. It encodes v immediately, while v is in the CPU cache.
func (t *table[T]) putEncoded(key string, v *T) {
	delete(t.dirtyRows, key)
	appendRow(t.encodedRows, t.prefix, key, v)
	t.cacheRow(key, v)
}

// getForUpdate returns the row at key, creating it if absent, and marks it dirty so that the caller may modify it.
func (t *table[T]) getForUpdate(key string) *T {
	v := t.get(key)
	if v == nil {
		v = new(T)
	}
	t.put(key, v)
	return v
}

// scan yields, in key order, the rows whose key is keyPrefix followed by a suffix greater than after.
func (t *table[T]) scan(keyPrefix, after string) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		t.scanRange(keyPrefix+after+"\x00", keyPrefix+"\xff")(func(_ string, v *T) bool { return yield(v) })
	}
}

// scanRange yields, in order, the keys in [from, to) and their rows.
func (t *table[T]) scanRange(from, to string) iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		unsavedKeys, shouldContinue := t.listUnsavedKeys(from, to), true
		// yieldUnsavedUpTo yields the unsaved rows up to and including key, and reports whether key was among them.
		yieldUnsavedUpTo := func(key string) (found bool) {
			for ; shouldContinue && len(unsavedKeys) > 0 && unsavedKeys[0] <= key; unsavedKeys = unsavedKeys[1:] {
				found = unsavedKeys[0] == key
				if v, _ := t.getFromMemory(unsavedKeys[0]); v != nil {
					shouldContinue = yield(unsavedKeys[0], v)
				}
			}
			return found
		}
		err := t.state.store.Scan(t.prefix+from, t.prefix+to, func(key string, raw []byte) bool {
			if !yieldUnsavedUpTo(strings.TrimPrefix(key, t.prefix)) && shouldContinue {
				v := t.decodeRow(raw, nil)
				shouldContinue = v != nil && yield(strings.TrimPrefix(key, t.prefix), v)
			}
			return shouldContinue
		})
		t.decodeRow(nil, err)
		yieldUnsavedUpTo(to)
	}
}

// listUnsavedKeys returns the sorted keys in [from, to) whose current values may be missing from the store.
func (t *table[T]) listUnsavedKeys(from, to string) (keys []string) {
	for _, layer := range [...]iter.Seq[string]{maps.Keys(t.dirtyRows), maps.Keys(t.encodedRows.updateIndex(t.prefix)), maps.Keys(t.savingRows.updateIndex(t.prefix))} {
		for key := range layer {
			if from <= key && key < to {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (t *table[T]) countUnsavedRows() int { return len(t.dirtyRows) + len(t.encodedRows.rows) }

func (t *table[T]) appendSnapshotRows(rows []Row) []Row {
	for key, v := range t.dirtyRows {
		t.putEncoded(key, v)
	}
	t.dirtyRows = map[string]*T{}
	t.savingRows, t.encodedRows = t.encodedRows, &journal{rows: make([]Row, 0, len(t.encodedRows.rows))}
	return append(rows, t.savingRows.rows...)
}

func (t *table[T]) markSaved() { t.savingRows = new(journal) }
