package policy

import (
	"context"
	"errors"

	"writ/bus/eventlog"
	"writ/events"
)

// RecordRestore appends restore and then followUps to a partition that was just loaded from a backup. No instance may be running,
// so that no decision precedes the restore record. It returns the record's time, which is later than after.
func RecordRestore(ctx context.Context, opts Options, after events.Time, restore events.Restore, followUps ...events.System) (restoredAt events.Time, err error) {
	s, err := openService(ctx, opts)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, s.store.Close()) }()
	if err := s.catchUp(ctx); err != nil {
		return 0, err
	}
	meta := s.state.Meta()
	if restore.GapStart == 0 {
		restore.GapStart = meta.Clock
	}
	// A restore invalidates credentials issued before its timestamp, so restoredAt must exceed meta.Clock,
	// meta.SharedConfigChangedAt and after, even if the local clock is behind.
	restoredAt = max(events.Now(), meta.Clock+1, meta.SharedConfigChangedAt+1, after+1)

	records := eventlog.NewRecordReader(s.log)
	core := NewCore(s.state, s.head.Seq, s.Vault, func(ref events.Ref) (*events.Record, error) { return records.Get(ctx, ref) })
	var errs []error
	core.OnError = func(err error) { errs = append(errs, err) }
	for _, system := range append([]events.System{{Restore: &restore}}, followUps...) {
		core.HandleCommand(restoredAt, &events.Command{System: &system}, Address{})
	}
	for b := core.TakeBatch(restoredAt); b != nil; b = core.TakeBatch(restoredAt) {
		if s.head, err = s.log.Append(ctx, s.head, b.Frames); err != nil {
			return 0, err
		}
		if b.Snapshot != nil {
			errs = append(errs, b.Snapshot.Write(s.head))
			core.MarkSaved()
		}
	}
	return restoredAt, errors.Join(append(errs, s.state.Save(s.head))...)
}
