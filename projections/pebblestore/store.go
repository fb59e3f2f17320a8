// Package pebblestore implements projections.Store on disk, with Pebble.
package pebblestore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"writ/projections"
)

// Store is a projections.Store in a directory. It is safe for concurrent use.
type Store struct {
	db            *pebble.DB
	dir           string
	writerOptions sstable.WriterOptions
	// isCorrupt is set once Pebble has detected a checksum mismatch or a missing file.
	isCorrupt *atomic.Bool
	reader    pointReader
	fs        *retryFS
}

// corruptionMarkerFile prevents a corrupt store from being opened again. Pebble verifies a block only when it reads it, so opening
// would otherwise succeed.
const corruptionMarkerFile = "DAMAGED"

var errCorrupt = errors.New("the projection on disk is corrupt; the next start rebuilds it from the log")

// Open opens the store in dir, creating it if necessary.
func Open(dir string, logger *slog.Logger) (*Store, error) {
	markerPath, isCorrupt := filepath.Join(dir, corruptionMarkerFile), new(atomic.Bool)
	if _, err := os.Stat(markerPath); err == nil {
		return nil, fmt.Errorf("the projection in %s is marked as corrupt", dir)
	}
	fs := &retryFS{FS: vfs.Default, logger: logger}
	opts := &pebble.Options{
		FS: fs,
		// writ's log serves as the write-ahead log: after a crash the store reflects a prefix of it, and the rest is replayed.
		DisableWAL:                  true,
		CacheSize:                   48 << 20,
		MemTableSize:                16 << 20,
		MemTableStopWritesThreshold: 4,
		// Most keys are random, so a compaction rewrites a whole level. This threshold batches eight flushes per compaction.
		L0CompactionThreshold: 16,
		L0StopWritesThreshold: 64,
		FormatMajorVersion:    pebble.FormatValueSeparation,
		Logger:                pebbleLogger{logger},
	}
	opts.EventListener = &pebble.EventListener{BackgroundError: func(err error) {
		logger.Error("cannot write the projection", "dir", dir, "error", err)
		time.Sleep(250 * time.Millisecond) // Pebble retries immediately, which would flood the process log.
	}}
	// By default Pebble exits the process on corruption, and would do so again after each restart.
	opts.EventListener.DataCorruption = func(info pebble.DataCorruptionInfo) {
		if !isCorrupt.Swap(true) {
			logger.Error(errCorrupt.Error(), "file", info.Path, "error", errors.Join(info.Details, os.WriteFile(markerPath, nil, 0o600)))
		}
	}
	opts.Levels[0] = pebble.LevelOptions{
		BlockSize:    16 << 10,
		FilterPolicy: bloom.FilterPolicy(10),
		Compression:  func() *sstable.CompressionProfile { return sstable.FastestCompression },
	}
	opts.TargetFileSizes[0] = 8 << 20
	db, err := pebble.Open(dir, opts)
	if err != nil {
		return nil, fmt.Errorf("open %s (a cache of the log, which is safe to delete): %w", dir, err)
	}
	opts.EnsureDefaults()
	fs.isRetryEnabled.Store(true)
	return &Store{db: db, dir: dir, writerOptions: opts.MakeWriterOptions(0, db.TableFormat()), isCorrupt: isCorrupt, fs: fs}, nil
}

// ObserveErrors registers observer, which is called with the error when the store blocks on disk space or file descriptors, and
// with nil when it resumes. observer must not use the store.
func (s *Store) ObserveErrors(observer func(error)) {
	s.fs.mu.Lock()
	defer s.fs.mu.Unlock()
	s.fs.observer = observer
}

// Get implements projections.Store.
func (s *Store) Get(key string) ([]byte, error) { return s.reader.getValue(s.db, key) }

// Scan implements projections.Store.
func (s *Store) Scan(from, to string, visit func(string, []byte) bool) error {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: []byte(from), UpperBound: []byte(to)})
	if err != nil {
		return err
	}
	for ok := it.First(); ok && visit(string(it.Key()), it.Value()); {
		ok = it.Next()
	}
	return it.Close()
}

// Write implements projections.Store.
func (s *Store) Write(rows []projections.Row) error {
	if s.isCorrupt.Load() {
		return errCorrupt
	}
	defer s.reader.invalidateIterator()
	// Sorted rows make memtable inserts faster, because each search starts at the previous insert.
	if rows = sortAndDeduplicate(rows); len(rows) >= minIngestRows {
		return s.ingestRows(rows)
	}
	batch := s.db.NewBatch()
	for _, r := range rows {
		var err error
		if r.Value == nil {
			err = batch.Delete([]byte(r.Key), nil)
		} else {
			err = batch.Set([]byte(r.Key), r.Value, nil)
		}
		if err != nil {
			return errors.Join(err, batch.Close())
		}
	}
	return errors.Join(batch.Commit(pebble.NoSync), batch.Close())
}

// CreateCheckpoint creates a store in dir, which must not exist, with all rows written so far. It uses hard links if the file
// system supports them.
func (s *Store) CreateCheckpoint(ctx context.Context, dir string) error {
	flushed, err := s.db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		return s.db.Checkpoint(dir)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close flushes the memtable, so that the next start has no entries to replay, and closes the store. The flush has a timeout,
// because Pebble retries a failing flush indefinitely.
func (s *Store) Close() error {
	s.fs.isRetryEnabled.Store(false)
	s.reader.invalidateIterator()
	flushed, err := s.db.AsyncFlush()
	if err == nil {
		select {
		case <-flushed:
		case <-time.After(10 * time.Second):
		}
	}
	return errors.Join(err, s.db.Close())
}

type pebbleLogger struct{ *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any)  { l.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Errorf(format string, args ...any) { l.Error(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Fatalf(format string, args ...any) {
	pebble.DefaultLogger.Fatalf(format, args...)
}
