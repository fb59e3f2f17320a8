// Package eventlog stores each partition's hash chain of entries in JetStream and
// in archive files. It provides the conditional append, verified reads, live
// following and projection snapshots, and it detects corruption and truncation.
package eventlog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/bus/datadir"
	"writ/events"
	"writ/events/keyring"
	"writ/events/logentry"
)

// Store is one node's access to the logs of all partitions. It is safe for concurrent use.
type Store struct {
	streams *bus.Streams
	dataDir *datadir.Dir
	keys    *keyring.Keyring
	logger  *slog.Logger
	// appends has its own connection, so that an append does not queue behind bulk reads.
	appends jetstream.JetStream
	cache   entryCache

	// ctx is canceled when the store or the bus closes.
	ctx       context.Context
	cancel    context.CancelFunc
	saveLoops sync.WaitGroup
	closeOnce func() error

	// openMu is held while a log opens, which may take as long as reading all of it.
	openMu          sync.Mutex
	mu              sync.Mutex
	logsByPartition map[int]*Log
}

// NewStore returns a store with no open logs. Close it before the bus. A nil logger discards messages.
func NewStore(streams *bus.Streams, dataDir *datadir.Dir, keys *keyring.Keyring, logger *slog.Logger) (*Store, error) {
	appends, err := streams.Connect("appends")
	if err != nil {
		return nil, err
	}
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	s := &Store{streams: streams, dataDir: dataDir, keys: keys, logger: logger, appends: appends, logsByPartition: map[int]*Log{}}
	s.ctx, s.cancel = context.WithCancel(streams.Context())
	s.closeOnce = sync.OnceValue(s.shutdown)
	return s, nil
}

// Close stops all followers and saves each log's high-water mark. It is idempotent.
func (s *Store) Close() error { return s.closeOnce() }

func (s *Store) shutdown() error {
	s.cancel()
	logs := s.listOpenLogs() // registerLog starts no save loop after this
	s.saveLoops.Wait()
	var errs []error
	for _, l := range logs {
		errs = append(errs, l.highWaterMark.save())
	}
	return errors.Join(errs...)
}

// Open returns a partition's log, and creates it if it is new. It returns a *CorruptionError
// if the log has a gap, or ends before or contradicts this node's high-water mark.
// Every call for the same partition returns the same Log.
func (s *Store) Open(ctx context.Context, partition int) (*Log, error) {
	if partition < 0 || partition > math.MaxInt32 {
		return nil, fmt.Errorf("partition %d is out of range: expected 0 to %d", partition, math.MaxInt32)
	}
	s.openMu.Lock()
	defer s.openMu.Unlock()
	if s.ctx.Err() != nil {
		return nil, bus.ErrClosed
	}
	// Only holders of openMu modify logsByPartition, so reading it here does not need mu.
	if l := s.logsByPartition[partition]; l != nil {
		return l, nil
	}
	if err := s.streams.CheckNoRestore(ctx); err != nil {
		return nil, err
	}
	mark, err := s.loadMark(partition)
	if err != nil {
		return nil, err
	}
	l := s.newLog(partition, mark)
	if err := l.openStream(ctx); err != nil {
		return nil, err
	}
	if len(s.logsByPartition) == 0 {
		// The subscription ends when the bus closes the connection.
		if _, err := s.streams.JetStream().Conn().Subscribe(probeSubject, s.handleProbe); err != nil {
			return nil, err
		}
	}
	if err := s.registerLog(l); err != nil {
		return nil, err
	}
	return l, nil
}

// registerLog adds l to the open logs and starts saving its high-water mark, unless the store is closed.
func (s *Store) registerLog(l *Log) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return bus.ErrClosed
	}
	s.logsByPartition[l.partition] = l
	s.saveLoops.Go(func() { l.highWaterMark.runSaveLoop(s.ctx, s.logger, s.dataDir.SetFileError) })
	return nil
}

// OpenUnchecked returns a log for reading only, without the checks of Open and without a
// high-water mark. It does not create the stream. A salvage uses it to read a corrupt log.
func (s *Store) OpenUnchecked(partition int) *Log { return s.newLog(partition, new(highWaterMark)) }

func (s *Store) newLog(partition int, mark *highWaterMark) *Log {
	suffix := strconv.Itoa(partition)
	return &Log{
		store: s, partition: partition, streamName: StreamPrefix + suffix, subject: "writ.log." + suffix,
		macKey: s.keys.DeriveMACKey(), verifier: newVerifier(s.keys, partition), highWaterMark: mark, followers: map[*follower]struct{}{},
	}
}

func newVerifier(keys *keyring.Keyring, partition int) *logentry.Verifier {
	return logentry.NewVerifier(keys.ListDataKeys(keyring.EntryMACLabel), partition)
}

// GetKeyRevocation returns the last revocation of the keyring that authenticates the logs, or the zero value.
func (s *Store) GetKeyRevocation() events.KeyRevocation { return s.keys.GetLastRevocation() }

func (s *Store) loadMark(partition int) (*highWaterMark, error) {
	return loadHighWaterMark(s.dataDir.Join(datadir.HeadsDir, strconv.Itoa(partition)))
}

func (s *Store) listOpenLogs() []*Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.logsByPartition), func(a, b *Log) int { return a.partition - b.partition })
}

// CheckArchives joins the errors of Log.CheckArchives for every open log.
func (s *Store) CheckArchives() error {
	var errs []error
	for _, l := range s.listOpenLogs() {
		errs = append(errs, l.CheckArchives())
	}
	return errors.Join(errs...)
}

// ClearCache frees the cache of recent entries.
func (s *Store) ClearCache() { s.cache.clear() }

// RefreshFormat sets the data directory's format from the newest entry of partition 0. It needs no
// leader and no projection, and does not create the log. It ignores a corrupt entry, which the log's readers report.
func (s *Store) RefreshFormat(ctx context.Context) error {
	if s.dataDir.Format() == logentry.FormatVersion {
		return nil
	}
	l := s.OpenUnchecked(0)
	lastSeq, err := l.readLastSeq(ctx, 0)
	if err != nil || lastSeq == 0 {
		return err
	}
	entry, err := l.readFromStream(ctx, lastSeq)
	if _, isCorrupt := errors.AsType[*CorruptionError](err); isCorrupt || errors.Is(err, ErrNoEntry) {
		return nil
	}
	if err == nil {
		s.dataDir.SetFormat(entry.Format())
	}
	return err
}

// FindLastKnownSeq returns the greater of a partition's last stream sequence and its saved
// high-water mark. It ignores a mark that cannot be read.
func (s *Store) FindLastKnownSeq(ctx context.Context, partition int) (uint64, error) {
	lastSeq, err := s.OpenUnchecked(partition).readLastSeq(ctx, 0)
	if mark, loadErr := s.loadMark(partition); loadErr == nil {
		lastSeq = max(lastSeq, mark.getHead().Seq)
	}
	return lastSeq, err
}
