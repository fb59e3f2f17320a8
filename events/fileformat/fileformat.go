// Package fileformat identifies the kind and version of stored files, so that a file from a newer writ is rejected
// with a clear error and never misread.
package fileformat

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ErrNewerFormat indicates data in a format version that this build does not support.
var ErrNewerFormat = errors.New("the data was written by a newer writ")

// NewVersionError returns an [ErrNewerFormat] for data in format version, where this build reads up to maxVersion.
func NewVersionError(version, maxVersion int) error {
	return fmt.Errorf("%w, in format %d, and this build reads up to format %d: upgrade writ", ErrNewerFormat, version, maxVersion)
}

// FileFormat is a kind of file, and the newest version of that kind that this build reads.
type FileFormat struct {
	Kind    string
	Version int
}

// WithVersion returns f with Version replaced, for a writer that must match the log's format.
func (f FileFormat) WithVersion(version int) FileFormat { return FileFormat{f.Kind, version} }

// FormatHeader returns the first line of a file in format f, including the newline.
func (f FileFormat) FormatHeader() string { return fmt.Sprintf("writ %s %d\n", f.Kind, f.Version) }

// CheckHeader returns nil if line is the header of a file of f.Kind with a version up to f.Version.
// For a higher version it returns [ErrNewerFormat]. Its errors never quote line, which may be from any file.
func (f FileFormat) CheckHeader(line string) error {
	versionText, hasPrefix := strings.CutPrefix(strings.TrimRight(line, "\r\n"), "writ "+f.Kind+" ")
	switch version, err := strconv.Atoi(versionText); {
	case !hasPrefix:
		return fmt.Errorf("the file is not a writ %s: expected the header line \"writ %[1]s VERSION\"", f.Kind)
	case err != nil || version < 1:
		return fmt.Errorf("the file is not a writ %s: the version in the header line is not a positive integer", f.Kind)
	case version > f.Version:
		return NewVersionError(version, f.Version)
	}
	return nil
}
