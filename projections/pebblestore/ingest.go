package pebblestore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"writ/projections"
)

const (
	// minIngestRows is the row count from which a write bypasses the memtable, as the writes of a rebuild do.
	minIngestRows = 1 << 15
	// maxIngestFileBytes is the size of keys and values at which an ingested file is closed.
	maxIngestFileBytes = 2 << 20
)

// sortAndDeduplicate returns the last row of each key, in key order. For cache locality it sorts a compact array of 16-byte key
// prefixes instead of the rows.
func sortAndDeduplicate(rows []projections.Row) []projections.Row {
	type sortKey struct {
		prefixHigh, prefixLow uint64
		rowIndex              int
	}
	sortKeys := make([]sortKey, len(rows))
	for i, r := range rows {
		var prefix [16]byte
		copy(prefix[:], r.Key)
		sortKeys[i] = sortKey{binary.BigEndian.Uint64(prefix[:]), binary.BigEndian.Uint64(prefix[8:]), i}
	}
	compareKeys := func(a, b sortKey) int {
		switch {
		case a.prefixHigh != b.prefixHigh:
			return cmp.Compare(a.prefixHigh, b.prefixHigh)
		case a.prefixLow != b.prefixLow:
			return cmp.Compare(a.prefixLow, b.prefixLow)
		}
		return strings.Compare(rows[a.rowIndex].Key, rows[b.rowIndex].Key)
	}
	slices.SortFunc(sortKeys, func(a, b sortKey) int { return cmp.Or(compareKeys(a, b), a.rowIndex-b.rowIndex) })
	sorted := make([]projections.Row, 0, len(rows))
	for i, key := range sortKeys {
		if i+1 == len(sortKeys) || compareKeys(key, sortKeys[i+1]) != 0 {
			sorted = append(sorted, rows[key.rowIndex])
		}
	}
	return sorted
}

// minIngestRows atomically adds sorted rows as SSTables. Each file is small and holds rows of one table. Operation IDs increase, so
// most files of the operations table overlap no other file, and are never compacted.
func (s *Store) ingestRows(rows []projections.Row) error {
	// Ingested files are durable immediately, so earlier writes must be flushed first.
	if err := s.db.Flush(); err != nil {
		return err
	}
	var paths []string
	for len(rows) > 0 {
		rowCount := 0
		for size := 0; rowCount < len(rows) && size < maxIngestFileBytes && rows[rowCount].Key[0] == rows[0].Key[0]; rowCount++ {
			size += len(rows[rowCount].Key) + len(rows[rowCount].Value)
		}
		path := filepath.Join(s.dir, "ingest-"+strconv.Itoa(len(paths)))
		if err := s.writeSSTable(path, rows[:rowCount]); err != nil {
			return err
		}
		paths, rows = append(paths, path), rows[rowCount:]
	}
	return s.db.Ingest(context.Background(), paths)
}

func (s *Store) writeSSTable(path string, rows []projections.Row) error {
	file, err := s.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	w := sstable.NewWriter(objstorageprovider.NewFileWritable(file), s.writerOptions)
	var key []byte
	for _, r := range rows {
		if key = append(key[:0], r.Key...); r.Value == nil {
			err = w.Delete(key)
		} else {
			err = w.Set(key, r.Value)
		}
		if err != nil {
			break
		}
	}
	return errors.Join(err, w.Close())
}
