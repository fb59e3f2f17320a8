package testutil

import (
	"io/fs"
	"path/filepath"
)

// MeasureDirectorySize returns the total size in bytes of the files under dir.
// It ignores files that are deleted while it runs.
func MeasureDirectorySize(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		return nil
	})
	return size
}
