// Package maintenance backs up, archives and restores a data directory's log, and opens its audit service while no server is
// running.
package maintenance

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"writ/bus/backup"
	"writ/bus/datadir"
	"writ/cmd/writ/node/storage"
	"writ/events"
	"writ/services/policy"
)

// Runner runs backup and archive jobs on a log, either inside the running node or in an offline command.
type Runner struct {
	stores  *storage.Stores
	dataDir string
	logger  *slog.Logger
	// archiveMu is held during Archive, which needs exclusive use of the scratch directory.
	archiveMu sync.Mutex
}

// NewRunner returns a Runner for the log that stores holds in dataDir.
func NewRunner(stores *storage.Stores, dataDir string, logger *slog.Logger) *Runner {
	return &Runner{stores: stores, dataDir: dataDir, logger: logger}
}

// Backup writes a backup to w. It includes the data directory's keyring if includeKeyring is true.
func (r *Runner) Backup(ctx context.Context, w io.Writer, includeKeyring bool, opts backup.Options) error {
	if includeKeyring {
		stored, err := datadir.ReadStoredKeyring(r.dataDir)
		if err != nil {
			return err
		}
		// Until it restarts, a node accepts the admin key of a revoked keyring, whose holder must not receive the new keyring.
		if fileEpoch, loadedEpoch := stored.Keyring.Epoch(), r.stores.Keyring.Epoch(); fileEpoch != loadedEpoch {
			return fmt.Errorf("the keyring file is in epoch %d, but the running node uses epoch %d: run writ keys reload first", fileEpoch, loadedEpoch)
		}
		opts.Keyring, opts.WasKeyringWrapped = stored.Keyring, stored.KMSKey != ""
	}
	return backup.Write(ctx, w, backup.Source{DataDir: r.stores.Bus.DataDir(), Logs: r.stores.Logs, Vault: r.stores.Vault, Keyring: r.stores.Keyring}, opts)
}

// ArchiveResult is the result of Archive for one partition.
type ArchiveResult struct {
	Partition int `json:"partition"`
	// MovedCount is the number of entries that this run moved. ArchivedCount is the total number now in archive files.
	MovedCount    uint64 `json:"moved"`
	ArchivedCount uint64 `json:"archived"`
	// SnapshotSeq is the sequence number of the last entry in the new snapshot.
	SnapshotSeq uint64 `json:"snapshot"`
}

// Archive takes a snapshot of each partition, and moves the entries older than before to archive files. It writes a JSON array of
// ArchiveResult to w.
func (r *Runner) Archive(ctx context.Context, before events.Time, w io.Writer) error {
	if !r.archiveMu.TryLock() {
		return errors.New("another archive job is already running on this node")
	}
	defer r.archiveMu.Unlock()
	partitionCount, err := r.stores.Logs.CountPartitions(ctx)
	if err != nil {
		return err
	}
	results := make([]ArchiveResult, partitionCount)
	for partition := range results {
		if results[partition], err = r.archivePartition(ctx, partition, before); err != nil {
			return fmt.Errorf("archive partition %d: %w", partition, err)
		}
	}
	return json.MarshalWrite(w, results)
}

func (r *Runner) archivePartition(ctx context.Context, partition int, before events.Time) (result ArchiveResult, err error) {
	// The snapshot is built independently of any running projection, so any node can create it.
	scratchDir := filepath.Join(r.dataDir, "state", "snapshot")
	if err := os.RemoveAll(scratchDir); err != nil {
		return result, err
	}
	result.Partition = partition
	result.SnapshotSeq, err = policy.CreateSnapshot(ctx, policy.Options{
		Logs: r.stores.Logs, Vault: r.stores.Vault, DataDir: r.stores.Bus.DataDir(), Partition: partition, Dir: scratchDir, Logger: r.logger,
	})
	if err = errors.Join(err, os.RemoveAll(scratchDir)); err != nil {
		return result, err
	}
	log, err := r.stores.Logs.Open(ctx, partition)
	if err != nil {
		return result, err
	}
	first, last, err := log.Archive(ctx, before)
	result.MovedCount, result.ArchivedCount = last+1-first, last
	return result, err
}
