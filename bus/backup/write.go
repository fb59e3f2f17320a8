// Package backup writes, verifies and restores backups. A backup is one file that holds the
// log of every partition, the sealing keys, the stored payloads and optionally the keyring.
package backup

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"slices"

	"writ/bus/bundle"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/bus/vault"
	"writ/events"
	"writ/events/fileformat"
	"writ/events/keyring"
	"writ/events/logentry"
)

var backupFormat = fileformat.FileFormat{Kind: "backup", Version: logentry.FormatVersion}

// The members of a backup other than its chunks, payloads and keyring.
const (
	manifestMember = "manifest.json"
	keysMember     = "keys.jsonl"
)

// Manifest describes the content of a backup.
type Manifest struct {
	// TakenAt is when the backup started. Unless Salvaged is true, the backup contains every earlier record.
	TakenAt    events.Time       `json:"taken"`
	Salvaged   bool              `json:"salvaged,omitzero"`
	Partitions []PartitionExtent `json:"partitions"`
	// KeyCount is the number of sealing keys, PayloadCount the number of payloads stored outside the log, and UnreadableCount the
	// number of payloads that a salvage omitted.
	KeyCount        int `json:"keys"`
	PayloadCount    int `json:"blobs"`
	UnreadableCount int `json:"unreadable,omitzero"`
	// WasKeyringWrapped is true if a KMS key wrapped the file from which the included keyring was read.
	WasKeyringWrapped bool `json:"keyring_wrapped,omitzero"`
}

// PartitionExtent describes how much of a partition a backup contains.
type PartitionExtent struct {
	EntryCount uint64   `json:"entries"`
	HeadHash   [32]byte `json:"hash"`
	// ArchivedCount is the number of entries that were in archive files. A restore archives them again.
	ArchivedCount uint64 `json:"archived,omitzero"`
	// Corruption describes why a salvage could not read the next entry. LostCount is the number of known entries from that one on.
	Corruption string `json:"damage,omitempty"`
	LostCount  uint64 `json:"lost,omitzero"`
}

func (e *PartitionExtent) buildHead() logentry.Head {
	return logentry.Head{Seq: e.EntryCount, Hash: e.HeadHash}
}

// Options configure Write.
type Options struct {
	// Keyring, if set, is included in the backup. WasKeyringWrapped is copied to the manifest.
	Keyring           *keyring.Keyring
	WasKeyringWrapped bool
	// Salvage ends each partition before its first corrupt entry, instead of failing.
	Salvage bool
	// BaseBackup, if set, supplies a salvage with its entries and payloads, so that only corruption after its end loses data.
	BaseBackup *Backup
}

// Source is the storage that Write reads. All fields are required.
type Source struct {
	DataDir *datadir.Dir
	Logs    *eventlog.Store
	Vault   *vault.Vault
	// Keyring authenticates the backup. It is included only if Options.Keyring is set.
	Keyring *keyring.Keyring
}

// writer is the state of one call of Write.
type writer struct {
	Options
	source   Source
	out      *bundle.Writer
	manifest Manifest
	payloads *payloadCopier
}

// Write writes a backup of source to w. Appends may continue concurrently. If reading source fails, Write records the error in the
// backup and returns nil, and Open reports that error.
func Write(ctx context.Context, w io.Writer, source Source, opts Options) error {
	out, err := bundle.NewWriter(w, backupFormat.WithVersion(source.DataDir.Format()), source.Keyring)
	if err != nil {
		return err
	}
	backupWriter := &writer{Options: opts, source: source, out: out, manifest: Manifest{TakenAt: events.Now(), Salvaged: opts.Salvage, WasKeyringWrapped: opts.WasKeyringWrapped}}
	backupWriter.payloads = newPayloadCopier(backupWriter)
	if err := backupWriter.writeMembers(ctx); err != nil {
		if out.Fail(err) != nil {
			return err
		}
		return nil
	}
	return out.Close()
}

func (w *writer) writeMembers(ctx context.Context) error {
	if w.Keyring != nil {
		encodedKeyring, err := w.Keyring.Export()
		if err = errors.Join(err, w.out.Store(datadir.KeyringFile, bytes.NewReader(encodedKeyring)), w.writeHostRegistry()); err != nil {
			return err
		}
	}
	partitionCount, err := w.source.Logs.CountPartitions(ctx)
	if err != nil {
		return err
	}
	if w.BaseBackup != nil {
		partitionCount = max(partitionCount, len(w.BaseBackup.Partitions))
	}
	// Referenced data is durable before its reference, so it is read afterwards: partition 0, which holds the tenant assignments
	// and the shared configuration, after the other partitions; payloads after their entry; and keys after all records.
	w.manifest.Partitions = make([]PartitionExtent, partitionCount)
	for partition := range slices.Backward(w.manifest.Partitions) {
		if err := w.writeLog(ctx, partition); err != nil {
			return err
		}
	}
	if err := w.writeKeys(ctx); err != nil {
		return err
	}
	manifest, err := json.Marshal(w.manifest)
	return errors.Join(err, w.out.Store(manifestMember, bytes.NewReader(manifest)))
}

func (w *writer) writeLog(ctx context.Context, partition int) (err error) {
	// Open rejects a corrupt log, so a salvage reads without the high-water mark.
	l := w.source.Logs.OpenUnchecked(partition)
	if !w.Salvage {
		if l, err = w.source.Logs.Open(ctx, partition); err != nil {
			return err
		}
	}
	extent, chunks := &w.manifest.Partitions[partition], eventlog.NewChunkWriter(w.out)
	addEntry := func(e *logentry.Entry) error {
		extent.EntryCount, extent.HeadHash = e.Head.Seq, e.Head.Hash
		if err := w.payloads.copyPayloads(ctx, e); err != nil {
			return err
		}
		return chunks.Add(e)
	}
	if w.BaseBackup != nil && partition < len(w.BaseBackup.Partitions) {
		if err := w.BaseBackup.readPartition(partition, addEntry); err != nil {
			return err
		}
	}
	err = l.Read(ctx, extent.buildHead(), eventlog.End, addEntry)
	if w.Salvage {
		err = w.recordLoss(ctx, partition, extent, err)
	}
	if err != nil {
		return err
	}
	archiveEndSeq, err := l.FindArchiveEnd()
	extent.ArchivedCount = min(archiveEndSeq, max(extent.EntryCount, 1)-1)
	return errors.Join(err, chunks.Flush())
}

// recordLoss sets extent.Corruption and extent.LostCount for a salvage whose read ended with readErr. It returns readErr if that
// is not a corruption.
func (w *writer) recordLoss(ctx context.Context, partition int, extent *PartitionExtent, readErr error) error {
	corruption, isCorrupt := errors.AsType[*eventlog.CorruptionError](readErr)
	if readErr != nil && !isCorrupt {
		return readErr
	}
	lastSeq, err := w.source.Logs.FindLastKnownSeq(ctx, partition)
	if extent.LostCount = max(lastSeq, extent.EntryCount) - extent.EntryCount; isCorrupt {
		extent.Corruption = corruption.Cause.Error()
	} else if extent.LostCount > 0 {
		extent.Corruption = "the log is truncated"
	}
	return err
}

func (w *writer) writeKeys(ctx context.Context) error {
	messages, err := w.source.Vault.ExportKeys(ctx)
	if err != nil {
		return fmt.Errorf("read the sealing keys: %w", err)
	}
	var lines []byte
	keyIDs := map[string]bool{}
	for _, m := range messages {
		if id, isTombstone := m.ParseKeyID(); !isTombstone {
			keyIDs[id] = true
		}
		line, err := json.Marshal(m)
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	w.manifest.KeyCount = len(keyIDs)
	return w.out.Compress(keysMember, bytes.NewReader(lines))
}
