// Package sandbox starts stdio tool servers so that they cannot reach writ's data directory.
//
// On Linux, writ executes its own binary as a launcher, which restricts itself and then executes
// the server. Other operating systems have no sandbox.
package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Mode is a mechanism that denies access to the data directory. The zero Mode selects the result of DetectMode.
type Mode string

// Values of the configuration key "sandbox".
const (
	// Namespace mounts an empty file system over the data directory, in a private user and mount namespace.
	Namespace Mode = "namespace"
	// Landlock allows access to everything but the data directory. Its rules can only allow whole subtrees,
	// so a server cannot create, rename or delete entries directly in an ancestor of the data directory.
	Landlock Mode = "landlock"
	Off      Mode = "off"
)

// Sandbox protects one data directory. A nil Sandbox protects nothing.
type Sandbox struct {
	protectedPaths []protectedPath
}

// protectedPath is a directory or a file to protect.
type protectedPath struct {
	// path has no symbolic link in it.
	path string
	// info identifies the inode, so that the launcher detects a protected path that was renamed or replaced.
	info fs.FileInfo
}

// New returns a sandbox for dataDirectory, or nil if that does not exist. It also protects the
// subdirectories and the keyring where symbolic links move them out of dataDirectory.
func New(dataDirectory string) (*Sandbox, error) {
	entries, err := os.ReadDir(dataDirectory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	paths := []string{dataDirectory}
	for _, entry := range entries {
		path := filepath.Join(dataDirectory, entry.Name())
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			paths = append(paths, path)
		}
	}
	s := new(Sandbox)
	for _, path := range append(paths, filepath.Join(dataDirectory, "keys", "keyring.json")) {
		resolved, err := resolvePath(path)
		if errors.Is(err, fs.ErrNotExist) || err == nil && s.contains(resolved) {
			continue
		} else if err != nil {
			return nil, err
		}
		info, err := os.Stat(resolved)
		if err != nil {
			return nil, err
		}
		s.protectedPaths = append(s.protectedPaths, protectedPath{resolved, info})
	}
	return s, nil
}

// Wrap changes cmd, which has not been started, so that it runs in the sandbox.
func (s *Sandbox) Wrap(cmd *exec.Cmd, mode Mode) error {
	if s == nil || cmd.Err != nil {
		return cmd.Err
	}
	if mode = ResolveMode(mode); mode == Off {
		return nil
	}
	toAbsolute := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return cmp.Or(cmd.Dir, ".") + string(filepath.Separator) + path
	}
	if _, err := exec.LookPath(toAbsolute(cmd.Path)); err != nil {
		return err
	}
	for _, argument := range append([]string{cmd.Path}, cmd.Args[1:]...) {
		if path, err := resolvePath(toAbsolute(argument)); err == nil && s.contains(path) && isRegularFile(path) {
			return fmt.Errorf("%s is inside writ's data directory, which tool servers cannot read: move it elsewhere", path)
		}
	}
	return wrapCommand(cmd, mode, s.protectedPaths)
}

// ResolveMode returns configured, or the detected mode if configured is empty.
func ResolveMode(configured Mode) Mode {
	if configured != "" {
		return configured
	}
	mode, _ := DetectMode()
	return mode
}

func (s *Sandbox) contains(path string) bool {
	return slices.ContainsFunc(s.protectedPaths, func(protected protectedPath) bool { return isWithin(path, protected.path) })
}

// isWithin reports whether path is directory or below it. Both are clean and absolute.
func isWithin(path, directory string) bool {
	const separator = string(filepath.Separator)
	return strings.HasPrefix(path+separator, strings.TrimSuffix(directory, separator)+separator)
}

func isRegularFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func resolvePath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}
