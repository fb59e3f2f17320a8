package localserver

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

const (
	// ConfigFile is the default name of the configuration file, in the working directory or the data directory.
	ConfigFile = "writ.yaml"
	// logFile receives the output of a server that was started on demand, and previousLogFile has that of its previous run.
	logFile         = "serve.log"
	previousLogFile = "serve.log.1"
)

// ResolveDataDir returns dir as an absolute path, or the default data directory if dir is empty.
// The default is never the working directory, which a file system tool may expose to agents.
func ResolveDataDir(dir string) (string, error) {
	if dir != "" {
		return filepath.Abs(dir)
	}
	if stateDir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(stateDir) {
		return filepath.Join(stateDir, "writ"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: specify a data directory with --data", err)
	}
	switch runtime.GOOS {
	case "darwin":
		return filepath.Join(home, "Library", "Application Support", "writ"), nil
	case "windows":
		return filepath.Join(home, "AppData", "Local", "writ"), nil
	}
	return filepath.Join(home, ".local", "state", "writ"), nil
}

// IsDefaultDataDir reports whether dataDir is the directory that commands use without --data.
func IsDefaultDataDir(dataDir string) bool {
	defaultDir, err := ResolveDataDir("")
	return err == nil && dataDir == defaultDir
}

// GetPolicyStateDir returns the directory of the policy service's projection of a partition.
func GetPolicyStateDir(dataDir string, partition int) string {
	return filepath.Join(dataDir, "state", fmt.Sprint("policy-", partition))
}

// GetAuditStateDir returns the directory of the audit service's index.
func GetAuditStateDir(dataDir string) string { return filepath.Join(dataDir, "state", "audit") }

// TruncateLogs empties the log files of an on-demand server. It is part of an
// erasure, because a crashed upstream's stderr may contain call arguments.
func TruncateLogs(dataDir string) error {
	for _, name := range []string{logFile, previousLogFile} {
		if err := os.Truncate(filepath.Join(dataDir, name), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
