package eventlog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"writ/bus/bundle"
	"writ/bus/durable"
	"writ/events/fileformat"
	"writ/events/logentry"
)

const (
	snapshotNameFormat   = "snapshot-%d-%d.zip"
	snapshotMemberPrefix = "state/"
)

var snapshotFormat = fileformat.FileFormat{Kind: "snapshot", Version: logentry.FormatVersion}

// Snapshot is a copy of a projection's files, stored in the archive directory. Like the projection, it can be rebuilt from the
// log.
type Snapshot struct {
	Path string
	// Seq is an entry that the snapshot includes. The snapshot may include a few later ones.
	Seq     uint64
	TakenAt time.Time
}

func (l *Log) listSnapshots() (snapshots []Snapshot, err error) {
	names, err := l.store.listArchiveDir()
	for _, name := range names {
		s, partition := Snapshot{Path: filepath.Join(l.store.getArchiveDir(), name)}, 0
		_, _ = fmt.Sscanf(name, snapshotNameFormat, &partition, &s.Seq) // the comparison below detects a parse failure
		if name != fmt.Sprintf(snapshotNameFormat, l.partition, s.Seq) {
			continue
		}
		if info, err := os.Stat(s.Path); err == nil {
			s.TakenAt = info.ModTime()
			snapshots = append(snapshots, s)
		}
	}
	return snapshots, err
}

// FindLatestSnapshot returns the partition's newest snapshot, or the zero Snapshot if there is none.
func (l *Log) FindLatestSnapshot() (newest Snapshot, err error) {
	snapshots, err := l.listSnapshots()
	for _, s := range snapshots {
		if s.TakenAt.After(newest.TakenAt) {
			newest = s
		}
	}
	return newest, err
}

// SaveSnapshot stores the files in dir, which include the entry seq, as the partition's snapshot, and deletes earlier snapshots.
func (l *Log) SaveSnapshot(ctx context.Context, dir string, seq uint64) error {
	oldSnapshots, err := l.listSnapshots()
	if err != nil {
		return err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	pending, err := l.store.createPendingFile()
	if err != nil {
		return err
	}
	defer pending.Discard()
	out, err := bundle.NewWriter(pending, snapshotFormat.WithVersion(l.store.dataDir.Format()), l.store.keys)
	if err != nil {
		return err
	}
	for _, entry := range files {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if err := errors.Join(out.Store(snapshotMemberPrefix+entry.Name(), file), file.Close(), ctx.Err()); err != nil {
			return err
		}
	}
	path := filepath.Join(l.store.getArchiveDir(), fmt.Sprintf(snapshotNameFormat, l.partition, seq))
	if err := out.Close(); err != nil {
		return err
	}
	if err := pending.Commit(path); err != nil {
		return err
	}
	for _, s := range oldSnapshots {
		if s.Path == path {
			continue
		}
		if err := os.Remove(s.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// LoadSnapshot verifies s and extracts its files into dir, which must not exist. The caller must verify that the log contains the
// extracted projection's head.
func (l *Log) LoadSnapshot(ctx context.Context, s Snapshot, dir string) error {
	r, err := bundle.Open(s.Path, snapshotFormat)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	if err := r.Verify(ctx, l.store.keys); err != nil {
		return err
	}
	tempDir := dir + ".part"
	if err := errors.Join(os.RemoveAll(tempDir), durable.MakeDir(tempDir)); err != nil {
		return err
	}
	for _, m := range r.ListMembers(snapshotMemberPrefix) {
		if err := errors.Join(extractMember(m, filepath.Join(tempDir, filepath.Base(m.Name))), ctx.Err()); err != nil {
			return errors.Join(err, os.RemoveAll(tempDir))
		}
	}
	if err := durable.SyncDir(tempDir); err != nil {
		return err
	}
	return os.Rename(tempDir, dir)
}

func extractMember(m bundle.Member, path string) error {
	content, err := m.Open()
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}
