package policy

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"writ/events"
	"writ/events/logentry"
)

const (
	// replaySaveRowThreshold is the number of unsaved rows at which a replay saves the projection.
	replaySaveRowThreshold = 1 << 18
	// readAheadEntryCount is the capacity of the decode queue and of the apply queue.
	readAheadEntryCount = 64
)

// replayEntries applies the entries that readEntries produces, and returns its error after all of them are applied. Reading,
// decoding, applying and saving run in separate goroutines.
func (s *service) replayEntries(ctx context.Context, readEntries func(context.Context, logentry.Head, func(*logentry.Entry) error) error) (err error) {
	type decodedEntry struct {
		head    logentry.Head
		records []*events.Record
		err     error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rawEntries, decodedEntries, after := make(chan *logentry.Entry, readAheadEntryCount), make(chan decodedEntry, readAheadEntryCount), s.head
	var readGroup, saveGroup errgroup.Group
	readGroup.Go(func() error {
		defer close(rawEntries)
		return readEntries(ctx, after, func(e *logentry.Entry) error { rawEntries <- e; return nil })
	})
	go func() {
		defer close(decodedEntries)
		for e := range rawEntries {
			records, err := e.DecodeRecords()
			decodedEntries <- decodedEntry{e.Head, records, err}
		}
	}()
	waitForSave := func() error {
		err := saveGroup.Wait()
		s.state.MarkSaved()
		return err
	}
	for e := range decodedEntries {
		if err = cmp.Or(err, e.err); err == nil {
			err = s.state.ApplyRecords(e.head.Seq, e.records)
		}
		if s.setHead(e.head); err == nil && s.state.CountUnsavedRows() >= replaySaveRowThreshold {
			if err = waitForSave(); err == nil {
				snapshot := s.state.TakeSnapshot()
				saveGroup.Go(func() error { return snapshot.Write(e.head) })
			}
		}
		if err != nil {
			cancel()
		}
	}
	return cmp.Or(err, waitForSave(), readGroup.Wait())
}
