// Package bustest starts a real bus, log store and vault for tests, and provides
// the helpers that the tests of those packages share.
package bustest

import (
	"errors"
	"testing"

	"writ/bus"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/bus/vault"
	"writ/events/keyring"
	"writ/simulation/testutil"
)

// StartBus starts a bus that closes when the test ends. It defaults opts.Dir to a temporary
// directory and opts.Keyring to that directory's keyring, so reusing Dir after Close is a restart.
func StartBus(t testing.TB, opts bus.Options) *bus.Bus {
	t.Helper()
	b, err := bus.Start(t.Context(), applyDefaults(t, opts))
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, b.Close()) })
	return b
}

// Storage is a bus with its log store and vault.
type Storage struct {
	*bus.Bus
	Keyring *keyring.Keyring
	Logs    *eventlog.Store
	Vault   *vault.Vault
}

// StartStorage is StartBus, and also opens the log store and the vault.
func StartStorage(t testing.TB, opts bus.Options) *Storage {
	t.Helper()
	opts = applyDefaults(t, opts)
	s := &Storage{Bus: StartBus(t, opts), Keyring: opts.Keyring}
	var err error
	s.Logs, err = eventlog.NewStore(s.Streams(), s.DataDir(), s.Keyring, opts.Logger)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, s.Logs.Close()) })
	s.Vault = s.OpenVault(t)
	return s
}

// StartStorageInFormat is StartStorage on dir, with the log's format set to format.
func StartStorageInFormat(t testing.TB, dir string, format int) *Storage {
	t.Helper()
	s := StartStorage(t, bus.Options{Dir: dir})
	s.DataDir().SetFormat(format)
	return s
}

// Close closes the log store and the bus before the test ends.
func (s *Storage) Close() error { return errors.Join(s.Logs.Close(), s.Bus.Close()) }

// OpenLog opens the log of partition 0.
func (s *Storage) OpenLog(t testing.TB) *eventlog.Log {
	t.Helper()
	log, err := s.Logs.Open(t.Context(), 0)
	testutil.RequireNoError(t, err)
	return log
}

// OpenVault opens a vault as another node would: on the same streams, with empty caches.
func (s *Storage) OpenVault(t testing.TB) *vault.Vault {
	t.Helper()
	v, err := vault.Open(t.Context(), s.Streams(), s.Keyring, s.DataDir())
	testutil.RequireNoError(t, err)
	return v
}

func applyDefaults(t testing.TB, opts bus.Options) bus.Options {
	t.Helper()
	if opts.Dir == "" {
		opts.Dir = t.TempDir()
	}
	if opts.Keyring == nil {
		var err error
		opts.Keyring, err = datadir.OpenKeyring(opts.Dir, true)
		testutil.RequireNoError(t, err)
	}
	return opts
}
