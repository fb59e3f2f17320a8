package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"writ/bus/durable"
	"writ/events"
	"writ/events/fileformat"
	"writ/events/logentry"
)

var dirFormat = fileformat.FileFormat{Kind: "data directory", Version: logentry.FormatVersion}

// FormatSource provides the log's current format version. *Dir implements it.
type FormatSource interface {
	// Format returns the format version in which this node may write entries and payloads.
	Format() int
}

// Format implements FormatSource.
func (d *Dir) Format() int { return max(int(d.format.Load()), events.Format1) }

// SetFormat records that the log has switched to format, and updates the format file so that an
// older build rejects the directory. It ignores a format that is not newer than d.Format().
func (d *Dir) SetFormat(format int) {
	for {
		current := d.format.Load()
		if format <= max(int(current), events.Format1) {
			return
		}
		if d.format.CompareAndSwap(current, int32(format)) {
			break
		}
	}
	// A failure is not fatal: each entry carries its format too, and the next start writes the file again.
	if err := d.writeFormatFile(format); err != nil {
		d.opts.Logger.Warn("could not write the data directory's format version", "format", format, "error", err)
	}
}

func (d *Dir) writeFormatFile(format int) error {
	path, line := d.Join(formatFile), dirFormat.WithVersion(format).FormatHeader()
	if current, err := os.ReadFile(path); err == nil && string(current) == line {
		return nil
	}
	return durable.Replace(path, []byte(line))
}

// HasFormat1Log reports whether the data directory at path holds a log that has not switched to format 2.
func HasFormat1Log(path string) bool {
	line, err := os.ReadFile(filepath.Join(path, formatFile))
	return err == nil && string(line) == dirFormat.WithVersion(events.Format1).FormatHeader()
}

// checkFormat returns an error if this build cannot read the data directory at path.
// A directory that has never held a log has no format file, and is accepted.
func checkFormat(path string) error {
	line, err := os.ReadFile(filepath.Join(path, formatFile))
	if err == nil {
		err = dirFormat.CheckHeader(string(line))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("check the format of data directory %s: %w", path, err)
	}
	return nil
}
