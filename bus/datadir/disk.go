package datadir

import (
	"errors"
	"fmt"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"
)

// MinFreeBytes is the default free disk space below which new calls are refused.
// The remaining space is reserved for outcomes and revocations.
const MinFreeBytes = 256 << 20

const (
	probeFile = "write-probe"
	// probeFileBytes is the size of a JetStream block file.
	probeFileBytes = 8 << 20
	// minSpareDescriptors is the number of file descriptors that the NATS server needs to reopen its stores.
	minSpareDescriptors = 32
)

// ReadFreeBytes returns the free space on the directory's disk.
func (d *Dir) ReadFreeBytes() (uint64, error) { return readFreeBytes(d.Path()) }

func readFreeBytes(path string) (uint64, error) {
	usage, err := vfs.Default.GetDiskUsage(path)
	return usage.AvailBytes, err
}

// CheckWritable returns an error unless the disk has minFreeBytes free, the process has
// spare file descriptors, and a file as large as a JetStream block can be written and synced.
func (d *Dir) CheckWritable(minFreeBytes uint64) error {
	if freeBytes, err := d.ReadFreeBytes(); err != nil {
		return err
	} else if freeBytes < minFreeBytes {
		return fmt.Errorf("%s has %s free, expected at least %s", d.Path(), humanize.IBytes(freeBytes), humanize.IBytes(minFreeBytes))
	}
	if err := d.CheckDescriptors(); err != nil {
		return err
	}
	file, err := os.OpenFile(d.Join(probeFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(make([]byte, 4096), probeFileBytes)
	return errors.Join(err, file.Sync(), file.Close(), os.Remove(file.Name()))
}

// CheckDescriptors returns an error unless the process can open minSpareDescriptors more files.
func (d *Dir) CheckDescriptors() error {
	for range minSpareDescriptors {
		file, err := os.Open(d.Path())
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
	}
	return nil
}

// SetFileError records that path, a Pebble store or a high-water mark file, cannot be written.
// A nil err records that path has recovered.
func (d *Dir) SetFileError(path string, err error) {
	if err == nil {
		d.errorsByPath.Delete(path)
	} else {
		d.errorsByPath.Store(path, err)
	}
}

// FindFileError returns the error of any path that has not recovered, or nil.
func (d *Dir) FindFileError() error {
	for _, err := range d.errorsByPath.Range {
		return err.(error)
	}
	return nil
}
