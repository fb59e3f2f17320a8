// Package localserver finds the writ server that runs on a data directory, and
// starts one on demand for `writ connect`. It also defines the paths in that
// directory which both the server and the commands use.
package localserver

import (
	"crypto/subtle"
	"encoding/json/v2"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"writ/bus/durable"
)

// DefaultListen is the default HTTP address of a server.
const DefaultListen = "127.0.0.1:7420"

// infoFile is the file in the data directory that contains the running server's Info.
const infoFile = "server.json"

// ErrNotRunning means that no server is ready on the data directory.
var ErrNotRunning = errors.New("writ is not running on this data directory")

// Info describes a running server to the commands on the same machine.
type Info struct {
	URL  string `json:"url"`
	NATS string `json:"nats"`
	PID  int    `json:"pid"`
	Origin
}

// Origin describes how a server was started.
type Origin struct {
	// ConfigPath is the absolute path of the server's configuration file, or empty if it has none.
	ConfigPath string `json:"config,omitempty"`
	// OnDemand is true if the server stops when idle, in which case `writ connect` may start it again.
	OnDemand bool `json:"on_demand,omitzero"`
}

// newInfoLock returns the file lock that a server holds while infoFile is valid.
func newInfoLock(dataDir string) *flock.Flock {
	return flock.New(filepath.Join(dataDir, infoFile+".lock"), flock.SetPermissions(0o600))
}

// Publish makes info visible to Find until unpublish is called or the process exits.
func Publish(dataDir string, info Info) (unpublish func() error, err error) {
	text, err := json.Marshal(info)
	if err != nil {
		return nil, err
	}
	path, lock := filepath.Join(dataDir, infoFile), newInfoLock(dataDir)
	if err := durable.Replace(path, text); err != nil {
		return nil, err
	}
	unpublish = func() error { return errors.Join(os.Remove(path), lock.Close()) }
	if err := lock.Lock(); err != nil {
		return nil, errors.Join(err, unpublish())
	}
	return unpublish, nil
}

// Find returns the Info of the server that runs on dataDir, or ErrNotRunning. It ignores
// the file left by a killed server, because another process may now listen on that port.
func Find(dataDir string) (info Info, err error) {
	lock := newInfoLock(dataDir)
	isUnlocked, err := lock.TryRLock()
	if isUnlocked || errors.Is(err, fs.ErrNotExist) {
		return info, errors.Join(ErrNotRunning, lock.Close())
	} else if err != nil {
		return info, err
	}
	text, err := os.ReadFile(filepath.Join(dataDir, infoFile))
	if errors.Is(err, fs.ErrNotExist) {
		return info, ErrNotRunning
	} else if err != nil {
		return info, err
	}
	err = json.Unmarshal(text, &info)
	return info, err
}

// HasBearerKey reports, in constant time, whether r's bearer credential equals key. Local
// commands authenticate with keys derived from the keyring where a token is not sufficient.
func HasBearerKey(r *http.Request, key string) bool {
	credential, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return subtle.ConstantTimeCompare([]byte(credential), []byte(key)) == 1
}
