package eventlog

import (
	"context"
	"errors"
	"fmt"

	"writ/events/logentry"
)

// Import creates a partition's log from the entries that readEntries passes, in order, to its
// callback. The first archivedCount entries go to archive files, and the rest to the stream.
// The stream must not exist, and no other process may write to it.
func (s *Store) Import(ctx context.Context, partition int, archivedCount uint64, readEntries func(visit func(*logentry.Entry) error) error) error {
	l := s.OpenUnchecked(partition)
	config := l.buildStreamConfig()
	if archivedCount > 0 {
		config.FirstSeq = archivedCount + 1
	}
	if _, err := s.streams.Open(ctx, config); err != nil {
		return err
	}
	archives, publisher := &archiveWriter{store: s, partition: partition}, s.streams.NewBulkPublisher(l.streamName, archivedCount)
	defer archives.discardFile()
	var importedHead logentry.Head
	if err := readEntries(func(e *logentry.Entry) error {
		if importedHead = e.Head; e.Head.Seq <= archivedCount {
			return archives.addEntry(ctx, e)
		}
		return publisher.Add(ctx, l.subject, e.Raw)
	}); err != nil {
		return err
	}
	if err := errors.Join(archives.commitFile(ctx), publisher.Flush(ctx)); err != nil {
		return err
	}
	l, err := s.Open(ctx, partition)
	if err != nil {
		return err
	}
	head, err := l.ReadHead(ctx)
	if err == nil && head != importedHead {
		return fmt.Errorf("concurrent write to stream %s during the restore: its head is entry %d (%x), expected entry %d (%x); stop all nodes and run writ restore again",
			l.streamName, head.Seq, head.Hash[:4], importedHead.Seq, importedHead.Hash[:4])
	}
	return err
}
