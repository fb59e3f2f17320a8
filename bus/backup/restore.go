package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/bus/datadir"
	"writ/bus/durable"
	"writ/bus/eventlog"
	"writ/bus/vault"
	"writ/events/logentry"
)

// Restoration is a restore whose data is loaded. Until Finish, no other process can use the
// log, so that the caller can first record the restore in every partition.
type Restoration struct {
	Logs  *eventlog.Store
	Vault *vault.Vault
	// ReplacedDirs are the directories to which the data directory's previous content was moved.
	ReplacedDirs []string

	bus *bus.Bus
}

// Restore loads backup into the data directory, or into the cluster that opts names, which must hold
// no log. It deletes only what an interrupted restore left. Other existing data is an error,
// or with replace is moved to ReplacedDirs. The caller must close the result.
func Restore(ctx context.Context, opts bus.Options, backup *Backup, replace bool) (*Restoration, error) {
	opts.Keyring, opts.Restoring = backup.Keyring, true
	mover := &dataDirMover{dataDir: opts.Dir, targetName: "replaced-" + time.Now().UTC().Format("20060102-150405.000")}
	if err := prepareDataDir(opts, backup.RestoreKMSKey, mover, replace); err != nil {
		return nil, err
	}
	b, err := bus.Start(ctx, opts)
	if err != nil {
		return nil, err
	}
	r := &Restoration{bus: b}
	if r.Logs, err = eventlog.NewStore(b.Streams(), b.DataDir(), opts.Keyring, opts.Logger); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	if err := r.loadBackup(ctx, backup, mover); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	r.ReplacedDirs = mover.targetDirs
	return r, nil
}

// DataDir returns the data directory that is being restored.
func (r *Restoration) DataDir() *datadir.Dir { return r.bus.DataDir() }

// Finish removes the restore markers, so that nodes can open the log.
func (r *Restoration) Finish(ctx context.Context) error {
	if err := r.bus.Streams().Delete(ctx, bus.RestoreMarkerStream); err != nil {
		return err
	}
	if err := os.Remove(r.DataDir().Join(datadir.RestoreMarkerFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.SyncDir(r.DataDir().Path())
}

// Close closes the logs and the bus. Without a preceding Finish, the restore remains incomplete.
func (r *Restoration) Close() error { return errors.Join(r.Logs.Close(), r.bus.Close()) }

func (r *Restoration) loadBackup(ctx context.Context, backup *Backup, mover *dataDirMover) (err error) {
	// The streams are claimed first, so that a cluster that holds a log is rejected before any file is moved.
	if err := claimStreams(ctx, r.bus.Streams()); err != nil {
		return err
	}
	dataDir := r.DataDir()
	if r.Vault, err = vault.Open(ctx, r.bus.Streams(), backup.Keyring, dataDir); err != nil {
		return err
	}
	if err := errors.Join(mover.moveDerivedData(), backup.restoreHostRegistry(dataDir.Path()), dataDir.Initialize()); err != nil {
		return err
	}
	objects := func(yield func(string, func() ([]byte, error)) bool) {
		for _, member := range backup.listPayloadMembers() {
			if !yield(member.Name, func() ([]byte, error) { return member.ReadAll(int(member.UncompressedSize64)) }) {
				return
			}
		}
	}
	if err := r.Vault.Import(ctx, backup.keyMessages, backup.erasedKeyIDs, objects); err != nil {
		return fmt.Errorf("restore the sealing keys and payloads: %w", err)
	}
	for partition, extent := range backup.Partitions {
		readEntries := func(visit func(*logentry.Entry) error) error { return backup.readPartition(partition, visit) }
		if err := r.Logs.Import(ctx, partition, extent.ArchivedCount, readEntries); err != nil {
			return fmt.Errorf("restore partition %d: %w", partition, err)
		}
	}
	return nil
}

// claimStreams creates bus.RestoreMarkerStream, and deletes empty logs and whatever an
// interrupted restore left. It returns an error if JetStream holds any other data of writ.
func claimStreams(ctx context.Context, streams *bus.Streams) error {
	infos, err := bus.RetryValue(ctx, streams, func(ctx context.Context) (infos []*jetstream.StreamInfo, err error) {
		lister := streams.JetStream().ListStreams(ctx)
		for info := range lister.Info() {
			infos = append(infos, info)
		}
		return infos, lister.Err()
	})
	if err != nil {
		return err
	}
	wasInterrupted := slices.ContainsFunc(infos, func(info *jetstream.StreamInfo) bool { return info.Config.Name == bus.RestoreMarkerStream })
	infos = slices.DeleteFunc(infos, func(info *jetstream.StreamInfo) bool {
		return !strings.HasPrefix(info.Config.Name, eventlog.StreamPrefix) && !vault.IsVaultStream(info.Config.Name)
	})
	if i := slices.IndexFunc(infos, func(info *jetstream.StreamInfo) bool { return info.State.LastSeq > 0 }); !wasInterrupted && i >= 0 {
		return fmt.Errorf("the cluster already holds a log (stream %s has last sequence %d), which a restore never replaces: stop every node, move every NATS server's store directory elsewhere, and restore into the empty cluster",
			infos[i].Config.Name, infos[i].State.LastSeq)
	}
	if _, err := streams.Open(ctx, jetstream.StreamConfig{Name: bus.RestoreMarkerStream, Subjects: []string{"writ.restoring"}}); err != nil {
		return err
	}
	for _, info := range infos {
		if wasInterrupted || strings.HasPrefix(info.Config.Name, eventlog.StreamPrefix) {
			if err := streams.Delete(ctx, info.Config.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
