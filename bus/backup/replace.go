package backup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"writ/bus"
	"writ/bus/datadir"
	"writ/bus/durable"
	"writ/bus/kms"
)

// dataDirMover moves a data directory's existing content to subdirectories before a restore.
type dataDirMover struct {
	dataDir string
	// targetName is the base name of the directories that receive the content. targetDirs lists those created so far.
	targetName string
	targetDirs []string
}

// hasFiles reports whether the subdirectory name of the data directory is not empty.
func (m *dataDirMover) hasFiles(name string) bool {
	files, _ := os.ReadDir(filepath.Join(m.dataDir, name)) // an unreadable directory cannot be overwritten either
	return len(files) > 0
}

// listArchiveFiles returns the names of the archive and snapshot files.
func (m *dataDirMover) listArchiveFiles() (names []string) {
	files, _ := os.ReadDir(filepath.Join(m.dataDir, datadir.ArchiveDir)) // as in hasFiles
	for _, f := range files {
		if filepath.Ext(f.Name()) == ".zip" {
			names = append(names, f.Name())
		}
	}
	return names
}

func (m *dataDirMover) moveEntry(parent, name string) error {
	targetDir := filepath.Join(parent, m.targetName)
	if err := durable.MakeDir(targetDir); err != nil {
		return err
	}
	if !slices.Contains(m.targetDirs, targetDir) {
		m.targetDirs = append(m.targetDirs, targetDir)
	}
	return errors.Join(os.Rename(filepath.Join(parent, name), filepath.Join(targetDir, name)), durable.SyncDir(parent))
}

// moveDerivedData moves the high-water marks, projections, archives and snapshots. Archive files stay within the archive
// directory, which may be on another disk.
func (m *dataDirMover) moveDerivedData() error {
	var errs []error
	for _, name := range []string{datadir.HeadsDir, datadir.StateDir} {
		if m.hasFiles(name) {
			errs = append(errs, m.moveEntry(m.dataDir, name))
		}
	}
	for _, name := range m.listArchiveFiles() {
		errs = append(errs, m.moveEntry(filepath.Join(m.dataDir, datadir.ArchiveDir), name))
	}
	return errors.Join(errs...)
}

// prepareDataDir installs opts.Keyring in the data directory, wrapped with kmsKey if that is set. For a single node it also writes
// the restore marker and moves an existing log away.
func prepareDataDir(opts bus.Options, kmsKey kms.Key, mover *dataDirMover, replace bool) error {
	dataDir, err := datadir.Open(datadir.Options{Path: opts.Dir, Mode: opts.Mode(), Restoring: true})
	if err != nil {
		return err
	}
	// A member's JetStream store is not moved: claimStreams checks whether the cluster holds a log.
	isSingleNode := !opts.IsClustered()
	hasData := mover.hasFiles(datadir.HeadsDir) || mover.hasFiles(datadir.StateDir) || len(mover.listArchiveFiles()) > 0 || isSingleNode && mover.hasFiles(filepath.Join(datadir.LogDir, "jetstream"))
	if hasData && !replace {
		err = fmt.Errorf("%s already holds data: choose an empty directory with --data, or add --replace to move that data to a subdirectory", opts.Dir)
	} else if isSingleNode {
		err = durable.Replace(filepath.Join(opts.Dir, datadir.RestoreMarkerFile), nil)
	}
	if err = errors.Join(err, dataDir.Close()); err != nil {
		return err
	}
	if _, err := datadir.OpenKeyring(opts.Dir, false); err != nil && mover.hasFiles(datadir.KeysDir) {
		if err := mover.moveEntry(opts.Dir, datadir.KeysDir); err != nil {
			return err
		}
	}
	err = datadir.UpdateStoredKeyring(opts.Dir, func(stored *datadir.StoredKeyring) error {
		if stored.Keyring == nil || !stored.Keyring.DescendsFrom(opts.Keyring) {
			stored.Keyring, stored.KMSKey = opts.Keyring, cmp.Or(stored.KMSKey, kmsKey)
		}
		return nil
	})
	if err != nil || !isSingleNode || !mover.hasFiles(filepath.Join(datadir.LogDir, "jetstream")) {
		return err
	}
	return mover.moveEntry(opts.Dir, datadir.LogDir)
}
