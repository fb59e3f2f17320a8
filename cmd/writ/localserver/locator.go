package localserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"writ/cmd/writ/bridge"
)

const (
	// idleTimeout is how long an on-demand server keeps running after its last host session has closed.
	idleTimeout = 30 * time.Minute
	// startTimeout is long enough to rebuild the state from a large log.
	startTimeout      = 5 * time.Minute
	startPollInterval = 20 * time.Millisecond
	// maxQuotedLogBytes is how much of a failed server's log its start error includes.
	maxQuotedLogBytes = 2000
)

const initialConfig = `# Configuration of the writ server that your agent hosts share. After a change, run: writ reload
approvals: {ttl: 15m}

# Without rules, read-only tools run immediately and all other tools wait for your approval.
# To configure an imported server, list it by name:
#
# imported:
#   playwright: {repeat: run, untrusted: true}
# rules:
#   - {tools: [browser_run_code_unsafe], then: deny}
`

// EnsureConfig returns the path of the on-demand server's configuration file, which it creates if necessary.
func EnsureConfig(dataDir string) (string, error) {
	path := filepath.Join(dataDir, ConfigFile)
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return "", err
	}
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return path, err
	}
	return path, os.WriteFile(path, []byte(initialConfig), 0o600)
}

// Locator finds or starts the server of DataDir, for one `writ connect` process.
type Locator struct {
	DataDir string
	// wasStartedManually is true if the server that FindOrStart last found was not an on-demand server.
	wasStartedManually bool
}

// getCustomConfigMarker returns the path of the file that names the configuration
// of the last server found. The file is absent if that was the default configuration.
func (l *Locator) getCustomConfigMarker() string {
	return filepath.Join(l.DataDir, "hosts", "own-config")
}

// FindOrStart returns the server's URL, and starts an on-demand server if none is running.
// If the previous server was started manually, it returns bridge.ErrServerDown instead: an
// on-demand server would prevent that server's restart, and serve calls without its rules.
func (l *Locator) FindOrStart(ctx context.Context) (string, error) {
	server, err := Find(l.DataDir)
	if err == nil {
		l.wasStartedManually = !server.OnDemand
		return server.URL, l.recordConfigPath(server.ConfigPath)
	} else if !errors.Is(err, ErrNotRunning) {
		return "", err
	}
	customConfig, _ := os.ReadFile(l.getCustomConfigMarker())
	if _, err := os.Stat(string(customConfig)); err == nil {
		return "", fmt.Errorf("%w: start writ serve with %s again. To let agent hosts start writ automatically, without that file's rules, delete %s",
			bridge.ErrServerDown, customConfig, l.getCustomConfigMarker())
	} else if l.wasStartedManually {
		return "", fmt.Errorf("%w: start writ serve again, or restart this MCP server in the agent host", bridge.ErrServerDown)
	}
	return startOnDemand(ctx, l.DataDir)
}

func (l *Locator) recordConfigPath(configPath string) error {
	marker := l.getCustomConfigMarker()
	switch recorded, _ := os.ReadFile(marker); {
	case configPath == filepath.Join(l.DataDir, ConfigFile):
		return os.RemoveAll(marker)
	case configPath == "" || configPath == string(recorded):
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Dir(marker), 0o700), os.WriteFile(marker, []byte(configPath), 0o600))
}

// startOnDemand starts a server on dataDir, unless another process does so first, and returns its URL once it is ready.
func startOnDemand(ctx context.Context, dataDir string) (string, error) {
	configPath, err := EnsureConfig(dataDir)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	// An agent host runs `writ connect` for all its servers concurrently, and only one of them may start writ.
	startLock := flock.New(filepath.Join(dataDir, "start.lock"), flock.SetPermissions(0o600))
	if _, err := startLock.TryLockContext(ctx, startPollInterval); err != nil {
		return "", fmt.Errorf("wait for another writ connect process to start the server: %w", err)
	}
	defer func() { _ = startLock.Close() }()
	for exited := (<-chan error)(nil); ; {
		if server, err := Find(dataDir); !errors.Is(err, ErrNotRunning) {
			return server.URL, err
		}
		if exited == nil {
			if exited, err = spawnServer(dataDir, configPath); err != nil {
				return "", err
			}
		}
		select {
		case err := <-exited:
			return "", err
		case <-ctx.Done():
			return "", fmt.Errorf("writ has not finished starting on %s (the timeout is %s): %w", dataDir, startTimeout, ctx.Err())
		case <-time.After(startPollInterval):
		}
	}
}

// spawnServer runs `writ serve` detached from this process and its agent host.
// When the server exits, exited receives an error with the end of its log.
func spawnServer(dataDir, configPath string) (exited <-chan error, err error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	logPath := filepath.Join(dataDir, logFile)
	_ = os.Rename(logPath, filepath.Join(dataDir, previousLogFile)) // The file does not exist at the first start.
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(program, "serve", "--data", dataDir, "--config", configPath, "--listen", chooseListenAddress(dataDir), "--idle", idleTimeout.String())
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = dataDir, log, log, newDetachedAttributes()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(assignment string) bool {
		return strings.HasPrefix(assignment, "WRIT_UPSTREAM_") || strings.HasPrefix(assignment, "WRIT_TOKEN=")
	})
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	done := make(chan error, 1)
	go func() {
		_ = cmd.Wait()
		output, _ := os.ReadFile(logPath)
		done <- fmt.Errorf("writ did not start (%s): %s", logPath, strings.TrimSpace(string(output[max(len(output)-maxQuotedLogBytes, 0):])))
	}()
	return done, nil
}

// chooseListenAddress returns DefaultListen for the default data directory if that port is free, and otherwise an ephemeral port.
func chooseListenAddress(dataDir string) string {
	if IsDefaultDataDir(dataDir) && IsAddressFree(DefaultListen) {
		return DefaultListen
	}
	return "127.0.0.1:0"
}

// IsAddressFree reports whether a TCP listener can bind to address now.
func IsAddressFree(address string) bool {
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}
