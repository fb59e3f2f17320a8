package eventlog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/bus/bundle"
	"writ/bus/datadir"
	"writ/events"
	"writ/events/logentry"
)

const (
	// targetArchiveBytes is the uncompressed size at which a new archive file is started.
	targetArchiveBytes = 256 << 20
	// probeSubject carries a request that every node look for a file in its archive directory. Only nodes that cannot find the
	// file respond.
	probeSubject = "writ.archive.probe"
)

var errAfterCutoff = errors.New("the entry is newer than the archive cutoff")

// Archive moves the entries that were decided before cutoff from the stream to archive files, and returns the first and last
// sequence moved. The newest entry always remains in the stream. Each file is verified and durable before its entries are purged.
func (l *Log) Archive(ctx context.Context, cutoff events.Time) (firstSeq, lastSeq uint64, err error) {
	state, err := l.readStreamState(ctx)
	if err != nil {
		return 0, 0, err
	}
	firstSeq = max(state.FirstSeq, 1)
	if lastSeq = firstSeq - 1; state.LastSeq <= firstSeq {
		return firstSeq, lastSeq, nil
	}
	var after logentry.Head
	if firstSeq > 1 {
		e, err := l.readExisting(ctx, firstSeq-1)
		if err != nil {
			return firstSeq, lastSeq, err
		}
		after = e.Head
	}
	w := &archiveWriter{store: l.store, partition: l.partition, onCommit: func(seq uint64) error {
		if err := l.purgeEntries(ctx, seq); err != nil {
			return err
		}
		lastSeq = seq
		return nil
	}}
	defer w.discardFile()
	err = l.Read(ctx, after, state.LastSeq-1, func(e *logentry.Entry) error {
		if len(e.Frames) > 0 {
			if r, err := e.Frames[len(e.Frames)-1].DecodeRecord(); err != nil {
				return err
			} else if r.Time >= cutoff {
				return errAfterCutoff
			}
		}
		return w.addEntry(ctx, e)
	})
	if err == nil || errors.Is(err, errAfterCutoff) {
		err = w.commitFile(ctx)
	}
	return firstSeq, lastSeq, err
}

// purgeEntries deletes the entries up to and including lastSeq from the stream.
func (l *Log) purgeEntries(ctx context.Context, lastSeq uint64) error {
	err := l.store.streams.Retry(ctx, func(ctx context.Context) error {
		stream, err := l.store.streams.JetStream().Stream(ctx, l.streamName)
		if err != nil {
			return err
		}
		return stream.Purge(ctx, jetstream.WithPurgeSequence(lastSeq+1))
	})
	if err == nil {
		l.archivedSeq.Store(lastSeq)
	}
	return err
}

// archiveWriter writes consecutive entries to archive files of about targetArchiveBytes each.
type archiveWriter struct {
	store     *Store
	partition int
	// onCommit, if set, is called with each file's last sequence once the file is durable and visible to every node.
	onCommit func(lastSeq uint64) error

	pendingFile        *datadir.PendingFile
	chunks             ChunkWriter
	prevHead, lastHead logentry.Head
	byteCount          int
}

func (w *archiveWriter) addEntry(ctx context.Context, e *logentry.Entry) (err error) {
	if w.pendingFile == nil {
		if w.pendingFile, err = w.store.createPendingFile(); err != nil {
			return err
		}
		if err := w.store.checkArchiveDirShared(ctx, filepath.Base(w.pendingFile.Path())); err != nil {
			return err
		}
		if w.chunks.out, err = bundle.NewWriter(w.pendingFile, archiveFormat.WithVersion(w.store.dataDir.Format()), w.store.keys); err != nil {
			return err
		}
		w.prevHead, w.byteCount = logentry.Head{Seq: e.Head.Seq - 1, Hash: e.PrevHash}, 0
	}
	w.lastHead, w.byteCount = e.Head, w.byteCount+len(e.Raw)
	if err := w.chunks.Add(e); err != nil || w.byteCount < targetArchiveBytes {
		return err
	}
	return w.commitFile(ctx)
}

func (w *archiveWriter) commitFile(ctx context.Context) error {
	if w.pendingFile == nil {
		return nil
	}
	defer w.discardFile()
	if err := errors.Join(w.chunks.Flush(), w.chunks.out.Close()); err != nil {
		return err
	}
	if err := w.verifyFile(ctx); err != nil {
		return fmt.Errorf("verify the new archive file for entries %d to %d of partition %d: %w", w.prevHead.Seq+1, w.lastHead.Seq, w.partition, err)
	}
	name := fmt.Sprintf(archiveNameFormat, w.partition, w.prevHead.Seq+1, w.lastHead.Seq)
	if err := w.pendingFile.Commit(filepath.Join(w.store.getArchiveDir(), name)); err != nil || w.onCommit == nil {
		return err
	}
	return w.onCommit(w.lastHead.Seq)
}

func (w *archiveWriter) verifyFile(ctx context.Context) error {
	r, err := bundle.Open(w.pendingFile.Path(), archiveFormat)
	if err != nil {
		return err
	}
	lastHead, err := ReadChunks(r, w.store.keys, w.partition, w.prevHead, func(*logentry.Entry) error { return ctx.Err() })
	if err == nil && lastHead != w.lastHead {
		err = errEntryMissing
	}
	return errors.Join(err, r.Close())
}

func (w *archiveWriter) discardFile() {
	if w.pendingFile != nil {
		w.pendingFile.Discard()
		w.pendingFile = nil
	}
}

// checkArchiveDirShared returns an error if a running node cannot see the file called name in its archive directory.
func (s *Store) checkArchiveDirShared(ctx context.Context, name string) error {
	if !s.streams.IsClustered() {
		return nil
	}
	requestCtx, cancel := context.WithTimeout(ctx, bus.AttemptTimeout)
	defer cancel()
	response, err := s.streams.JetStream().Conn().RequestWithContext(requestCtx, probeSubject, []byte(name))
	switch {
	case err == nil:
		return fmt.Errorf("%s is not the same directory as %s: every node reads archived entries, so mount or link one shared directory at both paths", response.Data, s.getArchiveDir())
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, nats.ErrNoResponders):
		return ctx.Err()
	}
	return err
}

func (s *Store) handleProbe(m *nats.Msg) {
	if _, err := os.Stat(filepath.Join(s.getArchiveDir(), filepath.Base(string(m.Data)))); err != nil {
		host, _ := os.Hostname()                                             // the path is useful even without a host name
		_ = m.Respond(fmt.Appendf(nil, "%s on %s", s.getArchiveDir(), host)) // if this is lost, the node reports the missing file when it reads it
	}
}
