package projections

import (
	"strings"

	"writ/events/codec"
)

// A journal allocates a new slab of at most maxSlabBytes when its current slab has fewer than minFreeSlabBytes left.
const maxSlabBytes, minFreeSlabBytes = 64 << 10, 1 << 10

// journal holds one table's encoded rows in write order. Keys and values are allocated from slabs. The rows are indexed lazily,
// because a replay rarely reads them.
type journal struct {
	rows      []Row
	keySlab   strings.Builder
	valueSlab []byte
	// lastIndexByKey maps a key to the index of its last row in rows[:indexedCount].
	lastIndexByKey map[string]int
	indexedCount   int
}

// appendRow encodes v and appends it to j under prefix+key. A nil v is a deletion.
func appendRow[T any](j *journal, prefix, key string, v *T) {
	if j.keySlab.Cap()-j.keySlab.Len() < len(prefix)+len(key) {
		j.keySlab.Reset()
		j.keySlab.Grow(j.computeSlabSize())
	}
	start := j.keySlab.Len()
	j.keySlab.WriteString(prefix)
	j.keySlab.WriteString(key)
	row := Row{Key: j.keySlab.String()[start:]}
	if v != nil {
		if cap(j.valueSlab) < minFreeSlabBytes {
			j.valueSlab = make([]byte, 0, j.computeSlabSize())
		}
		value := codec.Append(j.valueSlab, v)
		row.Value, j.valueSlab = value[:len(value):len(value)], value[len(value):]
	}
	j.rows = append(j.rows, row)
}

// computeSlabSize returns a size that grows with the row count, because most tables change only a few rows between snapshots.
func (j *journal) computeSlabSize() int { return min(2*minFreeSlabBytes+64*len(j.rows), maxSlabBytes) }

// updateIndex indexes the rows appended since its last call, and returns lastIndexByKey, whose keys omit prefix.
func (j *journal) updateIndex(prefix string) map[string]int {
	if j.lastIndexByKey == nil && len(j.rows) > 0 {
		j.lastIndexByKey = make(map[string]int, cap(j.rows))
	}
	for ; j.indexedCount < len(j.rows); j.indexedCount++ {
		j.lastIndexByKey[j.rows[j.indexedCount].Key[len(prefix):]] = j.indexedCount
	}
	return j.lastIndexByKey
}
