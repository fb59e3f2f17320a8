package hosts

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"writ/bus/durable"
)

// Edit is a planned change to one host configuration file. Apply writes it.
type Edit struct {
	// Path is the file's absolute path, with symbolic links resolved.
	Path    string
	Changes []Change
	// Host is the name of the agent host that uses the file, or empty if the file does not identify one.
	Host string

	oldContent, newContent []byte
	backupDir              string
	documentPaths          []string
}

// IsEmpty reports whether the edit leaves the file unchanged.
func (e *Edit) IsEmpty() bool { return bytes.Equal(e.oldContent, e.newContent) }

// ErrNoServers is wrapped by the error for a file that lists no MCP servers.
var ErrNoServers = errors.New("no servers")

func readHostFile(file string, installation Installation) (*Edit, *document, error) {
	path, err := filepath.Abs(file)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("open the agent host's configuration file: %w", err)
	}
	edit := &Edit{Path: path, backupDir: filepath.Join(installation.DataDir, "hosts", "backups", fmt.Sprintf("%.6x", sha256.Sum256([]byte(path))))}
	if edit.oldContent, err = os.ReadFile(path); err != nil {
		return nil, nil, err
	}
	edit.documentPaths = []string{file, path}
	doc, err := parseDocument(edit.oldContent, edit.documentPaths...)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", file, err)
	}
	entries := doc.listEntries()
	if len(entries) == 0 {
		return nil, nil, fmt.Errorf("%s has %w under mcpServers, servers, mcp, context_servers or mcp_servers: pass the file in which the agent host lists its MCP servers", file, ErrNoServers)
	}
	edit.Host = entries[0].dialect.hostName
	return edit, doc, nil
}

// PlanImport returns the edit that routes each server in a host configuration file through writ. It is idempotent: after Apply, it
// returns an empty edit.
func PlanImport(file string, installation Installation) (*Edit, error) {
	edit, doc, err := readHostFile(file, installation)
	if err != nil {
		return nil, err
	}
	for _, server := range doc.listEntries() {
		edit.Changes = append(edit.Changes, server.wrapCommand(installation))
	}
	edit.newContent, err = doc.encode()
	return edit, err
}

// PlanUndo returns the edit that reverts PlanImport. A file that is unchanged since its import is restored byte for byte.
// Otherwise the later changes are preserved.
func PlanUndo(file string, installation Installation) (*Edit, error) {
	edit, doc, err := readHostFile(file, installation)
	if err != nil {
		return nil, err
	}
	for _, server := range doc.listEntries() {
		if server.isImported() {
			edit.Changes = append(edit.Changes, server.unwrapCommand())
		}
	}
	if original := edit.findOriginal(installation, edit.Changes); original != nil && len(edit.Changes) > 0 {
		edit.newContent = original
		return edit, nil
	}
	edit.newContent, err = doc.encode()
	return edit, err
}

// findOriginal returns the contents of the newest backup that yields exactly the current file when the entries in reverted are
// imported, or nil.
func (e *Edit) findOriginal(installation Installation, reverted []Change) []byte {
	changesByEntry := map[[2]string]Change{}
	for _, change := range reverted {
		changesByEntry[[2]string{change.Project, change.Name}] = change
	}
	backupFiles, _ := os.ReadDir(e.backupDir) // PlanUndo also works without a backup.
	for _, backupFile := range slices.Backward(backupFiles) {
		data, _ := os.ReadFile(filepath.Join(e.backupDir, backupFile.Name()))
		doc, err := parseDocument(data, e.documentPaths...)
		if err != nil || slices.ContainsFunc(doc.listEntries(), serverEntry.isImported) {
			continue
		}
		for _, server := range doc.listEntries() {
			if change, ok := changesByEntry[[2]string{server.project, server.name}]; ok && server.findImportBlocker() == "" {
				installation.DisableHostPrompt = change.IsHostPromptDisabled
				server.rewriteEntry(installation)
			}
		}
		if imported, err := doc.encode(); err == nil && bytes.Equal(imported, e.oldContent) {
			return data
		}
	}
	return nil
}

// Apply writes a backup of the file with mode 0600, then replaces the file atomically, preserving its permissions. It returns the
// backup's path.
func (e *Edit) Apply() (backupPath string, err error) {
	backupPath = filepath.Join(e.backupDir, time.Now().UTC().Format("20060102T150405.000000Z-")+filepath.Base(e.Path))
	if err := errors.Join(writeDataFile(backupPath, e.oldContent), writeDataFile(filepath.Join(e.backupDir, sourcePathFile), []byte(e.Path))); err != nil {
		return "", fmt.Errorf("write a backup of the host configuration %s to %s: %w", e.Path, backupPath, err)
	}
	// Claude Code rewrites its file while it runs, so check for a concurrent change.
	if current, err := os.ReadFile(e.Path); err != nil {
		return "", fmt.Errorf("check the host configuration for a concurrent change: %w", err)
	} else if !bytes.Equal(current, e.oldContent) {
		return "", fmt.Errorf("%s was modified during the import: close the agent host and try again", e.Path)
	}
	return backupPath, durable.ReplaceUserFile(e.Path, e.newContent)
}

// sourcePathFile is the file in each backup directory that contains the path of the imported file.
const sourcePathFile = "source"

// ListImportedFiles returns the path of each host configuration file that was ever imported into dataDir.
func ListImportedFiles(dataDir string) (paths []string) {
	backupDirs, _ := os.ReadDir(filepath.Join(dataDir, "hosts", "backups")) // The directory does not exist before the first import.
	for _, backupDir := range backupDirs {
		if path, err := os.ReadFile(filepath.Join(dataDir, "hosts", "backups", backupDir.Name(), sourcePathFile)); err == nil {
			paths = append(paths, string(path))
		}
	}
	return paths
}

// writeDataFile replaces a file in the data directory, and creates its missing parents.
func writeDataFile(path string, content []byte) error {
	if err := durable.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return durable.Replace(path, content)
}
