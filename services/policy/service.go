package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"writ/bus"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/bus/transport"
	"writ/events"
	"writ/events/logentry"
	"writ/projections"
	"writ/projections/pebblestore"
)

// Options configure one instance of the policy service.
type Options struct {
	// Bus and Transport are required only by Run.
	Bus       *bus.Bus
	Transport transport.Transport
	Logs      *eventlog.Store
	Vault     events.Vault
	DataDir   *datadir.Dir
	Partition int
	// Dir is the projection's directory, which may be deleted between runs.
	Dir string
	// Name identifies this instance in the log.
	Name   string
	Logger *slog.Logger
	// Leadership, if set, is shared by the instances of one node, so that leaders are balanced across nodes.
	Leadership *Leadership
	// OnAppend, if set, is called after each entry that this instance appends. It must return quickly, and must not modify
	// records.
	OnAppend func(records []*events.Record, duration time.Duration)
	// OnApprovalWaitsEnded, if set, is called after each appended entry that ends waits for approval. It must not block.
	OnApprovalWaitsEnded func([]ApprovalWait)
}

type service struct {
	Options
	log      *eventlog.Log
	subjects transport.Subjects
	store    *pebblestore.Store
	state    *projections.State
	// head is the last entry that is both durable and applied to state.
	head logentry.Head
}

// Run follows a partition as a standby, and becomes its leader whenever there is none, until ctx is done. Any error other than
// ctx's indicates a failure of the log or the disk, after which writ must stop.
func Run(ctx context.Context, opts Options) (err error) {
	s, err := openService(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.store.Close()) }()
	var snapshotGroup sync.WaitGroup
	defer snapshotGroup.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	snapshotGroup.Go(func() { s.runSnapshotLoop(ctx) })
	for {
		if err := s.runStandby(ctx); err != nil {
			return err
		}
		if err := s.runLeader(ctx); !errors.Is(err, eventlog.ErrConflict) {
			return err
		}
		s.Logger.Info("another instance has become the leader", "partition", s.Partition)
		if err := s.reloadState(); err != nil {
			return err
		}
	}
}

// openService opens the log and the projection. If the projection is unreadable, it is deleted and later rebuilt from the log.
func openService(ctx context.Context, opts Options) (_ *service, err error) {
	opts.Leadership = cmp.Or(opts.Leadership, new(Leadership))
	s := &service{Options: opts, subjects: transport.BuildSubjects(opts.Partition)}
	if s.log, err = opts.Logs.Open(ctx, opts.Partition); err != nil {
		return nil, err
	}
	if err := s.initializeFromSnapshot(ctx); err != nil {
		return nil, err
	}
	if err = s.openStore(); err == nil && s.isBehindArchive() {
		err = errors.Join(fmt.Errorf("the projection ends at entry %d, before the last archived entry %d, and a newer snapshot exists", s.head.Seq, s.log.LastArchivedSeq()), s.store.Close())
	} else if err == nil {
		return s, nil
	} else if events.IsResourceError(err) { // the projection is intact
		return nil, err
	}
	s.Logger.Warn("rebuilding the projection from the log", "cause", err)
	if err := os.RemoveAll(s.Dir); err != nil {
		return nil, err
	}
	if err := s.initializeFromSnapshot(ctx); err != nil {
		return nil, err
	}
	return s, s.openStore()
}

// isBehindArchive reports whether the projection's next entry is archived and a newer snapshot exists. Starting from that snapshot
// requires no archive file.
func (s *service) isBehindArchive() bool {
	newest, err := s.log.FindLatestSnapshot()
	return err == nil && s.head.Seq < min(newest.Seq, s.log.LastArchivedSeq())
}

func (s *service) openStore() (err error) {
	if s.store, err = pebblestore.Open(s.Dir, s.Logger); err != nil {
		return err
	}
	s.store.ObserveErrors(func(err error) { s.DataDir.SetFileError(s.Dir, err) })
	if err = s.reloadState(); err != nil {
		return errors.Join(err, s.store.Close())
	}
	return nil
}

// reloadState loads the state from the store, which discards all unsaved changes.
func (s *service) reloadState() (err error) {
	if s.state, err = projections.Open(s.store); err == nil {
		s.setHead(s.state.Head())
	}
	return err
}

func (s *service) setHead(head logentry.Head) {
	s.head = head
	s.Leadership.appliedSeqByPartition.Store(s.Partition, head.Seq)
}
