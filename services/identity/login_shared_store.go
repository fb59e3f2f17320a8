package identity

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"time"
)

const sharedKeyPrefix = "shared."

// sharedLoginStore is the loginStore of the logins that `writ login` creates. A key is a login ID. A single node keeps them in its
// data directory, where commands can use them while it is stopped. A cluster moves each file into records.
type sharedLoginStore struct {
	files   loginFiles
	records *recordStore
	// usesRecords is nil in a command that runs without a node. Once it has returned true, it always does.
	usesRecords func() bool
	// moveMu is held for writing while a file is moved, so that no access to that file is in progress.
	moveMu sync.RWMutex
}

// runWithStore calls action with the store that holds loginID, and its key there.
func (s *sharedLoginStore) runWithStore(ctx context.Context, loginID string, action func(store loginStore, key string) error) error {
	s.moveMu.RLock()
	if !s.isClustered() {
		defer s.moveMu.RUnlock()
		return action(s.files, loginID)
	}
	s.moveMu.RUnlock()
	if err := s.moveFile(ctx, loginID); err != nil {
		return err
	}
	return action(s.records, sharedKeyPrefix+loginID)
}

func (s *sharedLoginStore) isClustered() bool { return s.usesRecords != nil && s.usesRecords() }

// moveFile moves the file of loginID, if there is one, into records. Of several nodes' logins, the newest is kept. A file without a
// creation time counts as older than any login with one, and such files are ordered by their last renewal.
func (s *sharedLoginStore) moveFile(ctx context.Context, loginID string) error {
	if _, err := os.Stat(s.files.buildPath(loginID)); err != nil {
		return nil
	}
	s.moveMu.Lock()
	defer s.moveMu.Unlock()
	return s.files.moveLogin(loginID, func(login *storedLogin) error {
		return s.records.updateLogin(ctx, sharedKeyPrefix+loginID, func(stored *storedLogin) *storedLogin {
			if stored == nil || login.CreatedAt.After(stored.CreatedAt) || stored.CreatedAt.IsZero() && stored.hasToken() && login.Token.Expiry.After(stored.Token.Expiry) {
				return login
			}
			return nil
		})
	})
}

func (s *sharedLoginStore) loadLogin(ctx context.Context, loginID string) (login *storedLogin, err error) {
	err = s.runWithStore(ctx, loginID, func(store loginStore, key string) (err error) {
		login, err = store.loadLogin(ctx, key)
		return err
	})
	return login, err
}

func (s *sharedLoginStore) updateLogin(ctx context.Context, loginID string, update func(*storedLogin) *storedLogin) error {
	return s.runWithStore(ctx, loginID, func(store loginStore, key string) error { return store.updateLogin(ctx, key, update) })
}

// MoveLoginFiles moves the shared logins in the data directory into the cluster's store. On a single node it does nothing.
func (c *Credentials) MoveLoginFiles(ctx context.Context) error {
	if !c.sharedLogins.isClustered() {
		return nil
	}
	var errs []error
	for _, loginID := range c.sharedLogins.files.listLoginIDs() {
		errs = append(errs, c.sharedLogins.moveFile(ctx, loginID))
	}
	return errors.Join(errs...)
}

// ForgetSharedLogin deletes the shared login loginID, or returns ErrNoLogin. A cluster keeps the time of the deletion, so that an
// older file of a node that was down does not restore the login.
func (c *Credentials) ForgetSharedLogin(ctx context.Context, loginID string) error {
	fileErr := c.sharedLogins.files.deleteLogin(loginID)
	if !c.sharedLogins.isClustered() || fileErr != nil && !errors.Is(fileErr, ErrNoLogin) {
		return fileErr
	}
	err := c.sharedLogins.updateLogin(ctx, loginID, func(stored *storedLogin) *storedLogin {
		if stored.hasToken() {
			fileErr = nil
		}
		return &storedLogin{CreatedAt: time.Now()}
	})
	return cmp.Or(err, fileErr)
}
