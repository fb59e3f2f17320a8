package backup

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"writ/bus/durable"
)

const (
	// hostRegistryPath is the file that maps imported servers to their upstream names, under which the log records their
	// protections. It is both a path in the data directory and a member name in a backup.
	hostRegistryPath     = "hosts/servers.json"
	maxHostRegistryBytes = 64 << 20
)

// writeHostRegistry adds the registry to the backup, if it exists. Its commands and URLs may contain credentials, so it is
// included only together with the keyring.
func (w *writer) writeHostRegistry() error {
	content, err := os.ReadFile(w.source.DataDir.Join(hostRegistryPath))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return w.out.Store(hostRegistryPath, bytes.NewReader(content))
}

// restoreHostRegistry writes the backup's registry to dataDir, unless dataDir already has one.
func (b *Backup) restoreHostRegistry(dataDir string) error {
	path := filepath.Join(dataDir, hostRegistryPath)
	if _, err := os.Stat(path); err == nil || len(b.file.ListMembers(hostRegistryPath)) == 0 {
		return nil
	}
	content, err := b.readMember(hostRegistryPath, maxHostRegistryBytes)
	if err = errors.Join(err, durable.MakeDir(filepath.Dir(path))); err != nil {
		return err
	}
	return durable.Replace(path, content)
}
