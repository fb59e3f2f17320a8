// Package durable writes files and directories so that they survive a power failure.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Replace atomically and durably replaces the file at path with content, with mode 0600. A crash leaves either the old content or
// the new.
func Replace(path string, content []byte) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return writeAndRename(f, content, 0o600, path)
}

// ReplaceUserFile is Replace for an existing file in a directory that writ does not own. It follows a symbolic link, preserves the
// file's mode, and overwrites no other file.
func ReplaceUserFile(path string, content []byte) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(target), ".writ-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }() // After the rename, this file does not exist.
	return writeAndRename(f, content, info.Mode().Perm(), target)
}

func writeAndRename(f *os.File, content []byte, mode fs.FileMode, path string) error {
	_, err := f.Write(content)
	if err := errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// MakeDir durably creates dir and its missing parents, with mode 0700.
func MakeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := MakeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the directory entries of dir durable.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
