package identity

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"writ/bus/durable"
)

// loginFiles is the loginStore in a data directory. A key is a login ID.
type loginFiles struct{ directory string }

func newLoginFiles(dataDir string) loginFiles { return loginFiles{filepath.Join(dataDir, "logins")} }

func (f loginFiles) buildPath(loginID string) string {
	return filepath.Join(f.directory, loginID+".json")
}

func (f loginFiles) listLoginIDs() (loginIDs []string) {
	entries, _ := os.ReadDir(f.directory) // the directory does not exist before the first login
	for _, entry := range entries {
		if loginID, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			loginIDs = append(loginIDs, loginID)
		}
	}
	return loginIDs
}

// readFile returns nil if there is no file.
func (f loginFiles) readFile(loginID string) (*storedLogin, error) {
	raw, err := os.ReadFile(f.buildPath(loginID))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var login storedLogin
	if json.Unmarshal(raw, &login) != nil || login.Token == nil { // The decoding error could quote a token.
		return nil, fmt.Errorf("the stored login file logins/%s.json is corrupt: expected a JSON object with a token", loginID)
	}
	return &login, nil
}

// writeFile replaces the file atomically and durably, because a rotated refresh token is stored nowhere else. The caller must hold
// the file lock.
func (f loginFiles) writeFile(loginID string, login *storedLogin) error {
	raw, err := json.Marshal(login)
	if err != nil {
		return err
	}
	return durable.Replace(f.buildPath(loginID), raw)
}

func (f loginFiles) runWithFileLock(loginID string, action func() error) error {
	if err := os.MkdirAll(f.directory, 0o700); err != nil {
		return err
	}
	lock := flock.New(f.buildPath(loginID) + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	return errors.Join(action(), lock.Unlock())
}

func (f loginFiles) loadLogin(_ context.Context, loginID string) (*storedLogin, error) {
	return f.readFile(loginID)
}

func (f loginFiles) updateLogin(_ context.Context, loginID string, update func(*storedLogin) *storedLogin) error {
	return f.runWithFileLock(loginID, func() error {
		login, err := f.readFile(loginID)
		if err != nil {
			return err
		}
		if login = update(login); login == nil {
			return nil
		}
		return f.writeFile(loginID, login)
	})
}

func (f loginFiles) saveLogin(loginID string, login *storedLogin) error {
	return f.runWithFileLock(loginID, func() error { return f.writeFile(loginID, login) })
}

func (f loginFiles) deleteLogin(loginID string) error {
	err := f.runWithFileLock(loginID, func() error { return os.Remove(f.buildPath(loginID)) })
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNoLogin
	}
	return err
}

// moveLogin passes the login in the file to store, and then deletes the file. It does nothing if there is no file.
func (f loginFiles) moveLogin(loginID string, store func(*storedLogin) error) error {
	return f.runWithFileLock(loginID, func() error {
		login, err := f.readFile(loginID)
		if login == nil {
			return err
		}
		if err := store(login); err != nil {
			return err
		}
		return os.Remove(f.buildPath(loginID))
	})
}
