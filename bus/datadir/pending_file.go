package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"writ/bus/durable"
)

// PendingFilePattern matches the temporary name of a PendingFile.
const PendingFilePattern = "writ-*.part"

// PendingFile is a temporary file with mode 0600 that receives its final name only when it is complete and durable.
type PendingFile struct {
	file      *os.File
	committed bool
}

// NewPendingFile creates a temporary file in dir. The caller must call Discard, even after Commit.
func NewPendingFile(dir string) (*PendingFile, error) {
	file, err := os.CreateTemp(dir, PendingFilePattern)
	if err != nil {
		return nil, err
	}
	return &PendingFile{file: file}, nil
}

// Write implements io.Writer. It fails rather than leave less than MinFreeBytes, which a server on the same disk reserves for
// outcomes.
func (f *PendingFile) Write(p []byte) (int, error) {
	dir := filepath.Dir(f.Path())
	if freeBytes, err := readFreeBytes(dir); err == nil && freeBytes < MinFreeBytes+uint64(len(p)) {
		return 0, fmt.Errorf("the disk of %s has %d bytes free, expected at least %d MiB plus the %d bytes to write", dir, freeBytes, MinFreeBytes>>20, len(p))
	}
	return f.file.Write(p)
}

// Path returns the temporary path, which is valid until Commit.
func (f *PendingFile) Path() string { return f.file.Name() }

// Commit syncs and closes the file, and renames it to path, which must be in the same directory.
func (f *PendingFile) Commit(path string) error {
	if err := errors.Join(f.file.Sync(), f.file.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Path(), path); err != nil {
		return err
	}
	f.committed = true
	return durable.SyncDir(filepath.Dir(path))
}

// Discard deletes the file unless it was committed.
func (f *PendingFile) Discard() {
	if !f.committed {
		_ = errors.Join(f.file.Close(), os.Remove(f.Path())) // a leftover file is recognizable by its suffix
	}
}
