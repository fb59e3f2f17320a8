package eventlog

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/events"
	"writ/events/fileformat"
	"writ/events/logentry"
)

// ErrNoEntry indicates that the log has no entry with the requested sequence yet.
var ErrNoEntry = errors.New("the log has no such entry")

// StreamPrefix is the prefix of each partition's stream name, followed by the partition number.
const StreamPrefix = "WRIT_LOG_"

// Log is one partition's chain of entries. It is safe for concurrent use.
type Log struct {
	store         *Store
	partition     int
	streamName    string
	subject       string
	macKey        []byte
	verifier      *logentry.Verifier
	highWaterMark *highWaterMark
	// archivedSeq is the highest sequence that is known to have been purged from the stream.
	archivedSeq atomic.Uint64
	// unreadableArchiveSeq is the last archived entry that could not be read, or 0.
	unreadableArchiveSeq atomic.Uint64

	mu          sync.Mutex
	followers   map[*follower]struct{}
	unsubscribe func() error
}

// buildStreamConfig returns the stream's configuration. It permits purging, which Archive needs. An entry that is purged but not
// archived counts as corruption.
func (l *Log) buildStreamConfig() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: l.streamName, Subjects: []string{l.subject}, Storage: jetstream.FileStorage,
		Discard: jetstream.DiscardNew, DenyDelete: true, AllowDirect: true,
		RePublish: &jetstream.RePublish{Source: l.subject, Destination: l.formatLiveSubject()},
	}
}

func (l *Log) openStream(ctx context.Context) error {
	stream, err := l.store.streams.Open(ctx, l.buildStreamConfig())
	if err != nil {
		return err
	}
	state := stream.CachedInfo().State
	archivedSeq := max(state.FirstSeq, 1) - 1
	if err := l.verifyArchiveChain(ctx, archivedSeq); err != nil {
		return err
	}
	head, err := l.ReadHead(ctx)
	var corruption *CorruptionError
	if errors.As(err, &corruption) || archivedSeq+state.Msgs != state.LastSeq {
		// The log is inconsistent, and only a full read can find the first corrupt entry.
		if err := l.Read(ctx, logentry.Head{}, End, discardEntry); err != nil {
			return err
		}
	}
	if err == nil && l.verifier.AcceptsRevokedKey() {
		// Only a read in order shows whether the head follows an entry that has the current key.
		err = l.Read(ctx, l.highWaterMark.getHead(), End, discardEntry)
	}
	if err == nil {
		l.highWaterMark.advance(head)
	}
	return err
}

func discardEntry(*logentry.Entry) error { return nil }

// verifyArchiveChain checks that the stream, which lacks the entries up to archivedSeq, continues the archive files. A missing or
// corrupt file is only logged: readers of its entries get the error.
func (l *Log) verifyArchiveChain(ctx context.Context, archivedSeq uint64) error {
	l.archivedSeq.Store(archivedSeq)
	archiveEndSeq, err := l.FindArchiveEnd()
	switch {
	case err != nil:
		return err
	case max(archiveEndSeq, archivedSeq) == 0:
		return nil
	}
	// Archiving writes a snapshot first. Without any file, there is no evidence that the entries were archived rather than
	// deleted.
	if snapshot, err := l.FindLatestSnapshot(); err == nil && archiveEndSeq == 0 && snapshot.Path == "" {
		return l.newCorruptionError(1, errEntryMissing)
	}
	var lastArchived *logentry.Entry
	if archiveEndSeq < archivedSeq {
		err = l.newCorruptionError(archiveEndSeq+1, errEntryMissing)
	} else {
		lastArchived, err = l.readArchived(archiveEndSeq)
	}
	if errors.Is(err, events.ErrArchiveUnavailable) {
		l.store.logger.Error("old results and the audit are unavailable until an archive file is restored", "error", l.CheckArchives())
		return nil
	} else if err != nil {
		return err
	}
	next, err := l.readExisting(ctx, archiveEndSeq+1) // the newest entry is never archived
	if err == nil && next.PrevHash != lastArchived.Head.Hash {
		return l.newCorruptionError(archiveEndSeq, fmt.Errorf("hash chain mismatch: entry %d in stream %s does not reference archived entry %d in %s", archiveEndSeq+1, l.streamName, archiveEndSeq, l.store.getArchiveDir()))
	}
	return err
}

// readStreamState returns the stream's state according to its leader.
func (l *Log) readStreamState(ctx context.Context) (jetstream.StreamState, error) {
	stream, err := l.store.streams.Lookup(ctx, l.streamName)
	if err != nil {
		return jetstream.StreamState{}, err
	}
	return stream.CachedInfo().State, nil
}

// Partition returns the partition's number.
func (l *Log) Partition() int { return l.partition }

// ReadHead returns the head of the newest entry, after verifying that the log still contains this node's high-water mark.
func (l *Log) ReadHead(ctx context.Context) (logentry.Head, error) {
	mark := l.highWaterMark.getHead()
	lastSeq, err := l.readLastSeq(ctx, mark.Seq)
	switch {
	case err != nil:
		return logentry.Head{}, err
	case lastSeq < mark.Seq:
		return logentry.Head{}, l.newTruncationError(lastSeq, mark.Seq)
	}
	if err := l.VerifyHead(ctx, mark); err != nil {
		return logentry.Head{}, err
	}
	if lastSeq == mark.Seq {
		return mark, nil
	}
	e, err := l.readExisting(ctx, lastSeq)
	if err != nil {
		return logentry.Head{}, err
	}
	return e.Head, nil
}

// Get returns the entry seq with its MAC, partition and sequence verified, or ErrNoEntry.
func (l *Log) Get(ctx context.Context, seq uint64) (*logentry.Entry, error) {
	if seq == 0 {
		return nil, ErrNoEntry
	}
	e, err := l.readEntry(ctx, seq)
	if !errors.Is(err, ErrNoEntry) {
		return e, err
	}
	mark := l.highWaterMark.getHead().Seq
	lastSeq, err := l.readLastSeq(ctx, mark)
	switch {
	case err != nil:
		return nil, err
	case seq > max(lastSeq, mark):
		return nil, ErrNoEntry
	}
	return l.readExisting(ctx, seq)
}

// VerifyHead returns a *CorruptionError unless the log contains head.
func (l *Log) VerifyHead(ctx context.Context, head logentry.Head) error {
	if head.Seq == 0 {
		return nil
	}
	e, err := l.readExisting(ctx, head.Seq)
	if err == nil && e.Head != head {
		return l.newCorruptionError(head.Seq, errHeadMismatch)
	}
	return err
}

// readExisting returns the entry seq, which is known to have been written. Its absence is corruption.
func (l *Log) readExisting(ctx context.Context, seq uint64) (*logentry.Entry, error) {
	e, err := bus.RetryStaleRead(ctx, l.store.streams, ErrNoEntry, func(context.Context) (*logentry.Entry, error) { return l.readEntry(ctx, seq) })
	if errors.Is(err, ErrNoEntry) {
		return nil, l.newCorruptionError(seq, errEntryMissing)
	}
	return e, err
}

// readEntry returns the entry seq from the stream, or else from an archive file, which is written before the stream is purged.
func (l *Log) readEntry(ctx context.Context, seq uint64) (*logentry.Entry, error) {
	if seq > l.archivedSeq.Load() {
		if e, err := l.readFromStream(ctx, seq); !errors.Is(err, ErrNoEntry) {
			return e, err
		}
		// Another node may have archived the entry.
		if state, err := l.readStreamState(ctx); err == nil && state.FirstSeq > seq {
			l.archivedSeq.Store(state.FirstSeq - 1)
		}
	}
	return l.readArchived(seq)
}

// readArchived returns the entry seq from an archive file, or ErrNoEntry.
func (l *Log) readArchived(seq uint64) (*logentry.Entry, error) {
	entries, err := l.readArchiveChunk(seq)
	if err != nil {
		return nil, err
	}
	return l.decodeEntry(seq, entries[0])
}

// readFromStream requests the entry seq from the stream's leader. The client library would use any replica, and a lagging one
// would make the entry appear lost.
func (l *Log) readFromStream(ctx context.Context, seq uint64) (*logentry.Entry, error) {
	raw, err := bus.RetryValue(ctx, l.store.streams, func(ctx context.Context) ([]byte, error) {
		return bus.GetMessageFromLeader(ctx, l.store.streams.JetStream(), l.streamName, fmt.Appendf(nil, `{"seq":%d}`, seq), ErrNoEntry,
			jetstream.JSErrCodeMessageNotFound, jetstream.JSErrCodeStreamNotFound)
	})
	if err != nil {
		return nil, fmt.Errorf("get entry %d of partition %d: %w", seq, l.partition, err)
	}
	return l.decodeEntry(seq, raw)
}

// readLastSeq returns the stream's last sequence. minSeq is a sequence known to exist. The caller must determine it before the
// call, or a concurrent append would make the log appear truncated.
func (l *Log) readLastSeq(ctx context.Context, minSeq uint64) (uint64, error) {
	isAuthoritative := l.store.streams.NewAuthoritativeCheck()
	lastSeq, err := bus.RetryValue(ctx, l.store.streams, func(ctx context.Context) (lastSeq uint64, err error) {
		stream, err := l.store.streams.JetStream().Stream(ctx, l.streamName)
		if err == nil {
			lastSeq = stream.CachedInfo().State.LastSeq
		} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
			return 0, err
		}
		// A store whose fsync failed may count an entry that is not durable.
		if lastSeq < minSeq && !isAuthoritative() || l.store.streams.HasFailedStore() && lastSeq != l.highWaterMark.getHead().Seq {
			return 0, bus.ErrStaleResponse
		}
		return lastSeq, nil
	})
	if err != nil {
		return 0, fmt.Errorf("read the last sequence of partition %d: %w", l.partition, err)
	}
	return lastSeq, nil
}

// decodeEntry decodes raw, and verifies its MAC and that it is entry seq of this partition.
func (l *Log) decodeEntry(seq uint64, raw []byte) (*logentry.Entry, error) {
	e, err := l.verifier.Open(raw)
	if errors.Is(err, fileformat.ErrNewerFormat) {
		return nil, fmt.Errorf("entry %d of partition %d: %w", seq, l.partition, err)
	}
	if err == nil {
		err = e.CheckFollows(l.partition, logentry.Head{Seq: seq - 1, Hash: e.PrevHash})
	}
	if err != nil {
		return nil, l.newCorruptionError(seq, err)
	}
	return e, nil
}
