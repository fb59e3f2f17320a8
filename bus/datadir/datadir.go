// Package datadir manages a node's data directory: its layout, lock, format
// version and disk state, the keyring file, and the erasure list.
// docs/format.md describes the files.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"

	"writ/bus/durable"
	"writ/events"
)

// The names of files and subdirectories in a data directory.
const (
	KeysDir = "keys"
	// KeyringFile is in KeysDir.
	KeyringFile = "keyring.json"
	// LogDir holds the embedded NATS server's store.
	LogDir = "log"
	// HeadsDir holds the high-water mark of each partition.
	HeadsDir   = "heads"
	ArchiveDir = "archive"
	StateDir   = "state"
	// RestoreMarkerFile exists while a restore of a single node is incomplete.
	RestoreMarkerFile = "restoring"

	formatFile   = "format"
	erasuresFile = "erasures"
	// modeFile and lockFile are in LogDir.
	modeFile = "mode"
	lockFile = "lock"
)

var (
	// ErrLocked indicates that another process holds the data directory's lock.
	ErrLocked = errors.New("another writ process has locked this data directory")
	// ErrRestoreIncomplete indicates that a restore has started and not finished.
	ErrRestoreIncomplete = errors.New("a restore is in progress or was interrupted: wait for it to finish, or run writ restore again with --replace")
)

// Mode identifies where a node's log is stored. Its value is the content of the mode file.
type Mode string

// The deployment modes.
const (
	ModeSingleNode      Mode = "a single node"
	ModeClusterMember   Mode = "a member of a cluster (--peers)"
	ModeExternalCluster Mode = "a node of an external cluster (--nats)"
)

// Options configure Open. Path and Mode are required.
type Options struct {
	Path string
	Mode Mode
	// Restoring permits opening a directory that contains RestoreMarkerFile.
	Restoring bool
	// Logger receives warnings. Nil discards them.
	Logger *slog.Logger
}

// Dir is a data directory that this process has locked. It is safe for concurrent use.
type Dir struct {
	opts Options
	lock *flock.Flock
	// format is the highest version passed to SetFormat, or 0.
	format atomic.Int32
	// errorsByPath maps each Pebble store or high-water mark file that cannot be written to its error.
	errorsByPath sync.Map
}

// Open locks the data directory, creating it if necessary. It rejects a
// directory that was used in another mode: a cluster member that ran alone
// would fork the log, and could run an effect twice.
func Open(opts Options) (*Dir, error) {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	d := &Dir{opts: opts}
	if err := checkFormat(opts.Path); err != nil {
		return nil, err
	}
	if _, err := os.Stat(d.Join(RestoreMarkerFile)); err == nil && !opts.Restoring {
		return nil, fmt.Errorf("%s exists: %w", d.Join(RestoreMarkerFile), ErrRestoreIncomplete)
	}
	if err := durable.MakeDir(d.Join(LogDir)); err != nil {
		return nil, err
	}
	d.lock = flock.New(d.Join(LogDir, lockFile))
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("lock %s: %w", d.Join(LogDir), err)
	} else if !locked {
		return nil, fmt.Errorf("%w (%s): stop that process, or choose another directory with --data", ErrLocked, opts.Path)
	}
	storedMode, err := readMode(opts.Path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && storedMode == opts.Mode {
		return d, nil
	} else if err == nil {
		err = fmt.Errorf("%s belongs to %s, and cannot serve as %s: use the original flags, or migrate the log with writ backup and writ restore", opts.Path, storedMode, opts.Mode)
	}
	return nil, errors.Join(err, d.Close())
}

// Close releases the lock.
func (d *Dir) Close() error { return d.lock.Unlock() }

// Path returns Options.Path.
func (d *Dir) Path() string { return d.opts.Path }

// Join returns the path of a file or subdirectory in d.
func (d *Dir) Join(elements ...string) string {
	return filepath.Join(d.opts.Path, filepath.Join(elements...))
}

// Initialize creates HeadsDir, the format file and the mode file where they are
// missing. From then on, Open rejects any other mode.
func (d *Dir) Initialize() error {
	return errors.Join(
		durable.MakeDir(d.Join(HeadsDir)),
		writeFileIfMissing(d.Join(formatFile), dirFormat.WithVersion(events.Format1).FormatHeader()),
		writeFileIfMissing(d.Join(LogDir, modeFile), string(d.opts.Mode)),
	)
}

// IsClusterNode reports whether the data directory at path was initialized for a node of a cluster.
func IsClusterNode(path string) bool {
	mode, err := readMode(path)
	return err == nil && mode != ModeSingleNode
}

func readMode(path string) (Mode, error) {
	content, err := os.ReadFile(filepath.Join(path, LogDir, modeFile))
	return Mode(content), err
}

func writeFileIfMissing(path, content string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.Replace(path, []byte(content))
}
