package policy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"writ/bus/eventlog"
	"writ/projections"
)

const (
	// A running instance takes a snapshot when the previous one is at least snapshotInterval old and minSnapshotEntries entries
	// behind.
	snapshotInterval      = 24 * time.Hour
	minSnapshotEntries    = 10_000
	snapshotCheckInterval = time.Hour
)

// CreateSnapshot applies the whole log to the projection in opts.Dir, which no running instance may have open. It saves a copy
// from which instances without a projection can start, and returns the sequence of the last entry.
func CreateSnapshot(ctx context.Context, opts Options) (seq uint64, err error) {
	s, err := openService(ctx, opts)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, s.store.Close()) }()
	if err := s.catchUp(ctx); err != nil {
		return 0, err
	}
	return s.head.Seq, s.saveSnapshot(ctx, s.head.Seq)
}

// saveSnapshot copies the store. The store always reflects a prefix of the log, so the writer need not pause.
func (s *service) saveSnapshot(ctx context.Context, seq uint64) error {
	dir := s.Dir + ".copy"
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	err := s.store.CreateCheckpoint(ctx, dir)
	if err == nil {
		err = s.log.SaveSnapshot(ctx, dir, seq)
	}
	return errors.Join(err, os.RemoveAll(dir))
}

func (s *service) runSnapshotLoop(ctx context.Context) {
	for {
		select {
		case <-time.After(snapshotCheckInterval):
		case <-ctx.Done():
			return
		}
		if err := s.saveSnapshotIfDue(ctx, time.Now()); err != nil && ctx.Err() == nil {
			s.Logger.Warn("cannot take a snapshot; a start without state/ will replay more of the log", "partition", s.Partition, "error", err)
		}
	}
}

func (s *service) saveSnapshotIfDue(ctx context.Context, now time.Time) error {
	previous, err := s.log.FindLatestSnapshot()
	if err != nil || now.Sub(previous.TakenAt) < snapshotInterval {
		return err
	}
	head, err := projections.ReadStoredHead(s.store)
	if err != nil || head.Seq < previous.Seq+minSnapshotEntries {
		return err
	}
	return s.saveSnapshot(ctx, head.Seq)
}

// initializeFromSnapshot creates a missing projection directory from the newest snapshot, if that is authentic and belongs to this
// log.
func (s *service) initializeFromSnapshot(ctx context.Context) error {
	if _, err := os.Stat(s.Dir); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	newest, err := s.log.FindLatestSnapshot()
	if err != nil || newest.Path == "" {
		return err
	}
	if err = s.log.LoadSnapshot(ctx, newest, s.Dir); err == nil {
		err = s.verifyStoreHead(ctx)
	}
	if err == nil {
		s.Logger.Info("starting from a snapshot", "partition", s.Partition, "entry", s.head.Seq)
		return nil
	}
	s.Logger.Warn("cannot use the snapshot; replaying the whole log", "file", newest.Path, "cause", err)
	return os.RemoveAll(s.Dir)
}

func (s *service) verifyStoreHead(ctx context.Context) error {
	if err := s.openStore(); err != nil {
		return err
	}
	err := s.log.VerifyHead(ctx, s.head)
	if corruption, ok := errors.AsType[*eventlog.CorruptionError](err); ok {
		// Only the cause is reported: the snapshot is at fault, so the advice for a corrupt log does not apply.
		err = fmt.Errorf("the log does not contain the snapshot's last entry %d: %w", s.head.Seq, corruption.Cause)
	} else if err != nil {
		err = fmt.Errorf("verify the snapshot's last entry %d against the log: %w", s.head.Seq, err)
	}
	return errors.Join(err, s.store.Close())
}
