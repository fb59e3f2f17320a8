// Package storage opens the bus, the log store and the vault together, for a running node or an offline command.
package storage

import (
	"context"
	"errors"

	"writ/bus"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/bus/vault"
	"writ/events/keyring"
)

// Stores is a started bus with the log store and the vault that were opened on it.
// A service receives only the fields that it uses.
type Stores struct {
	Bus   *bus.Bus
	Logs  *eventlog.Store
	Vault *vault.Vault
	// Keyring is the keyring with which they were opened.
	Keyring *keyring.Keyring
}

// Open starts the bus, and opens the log store and the vault. ctx bounds only the startup.
func Open(ctx context.Context, opts bus.Options) (*Stores, error) {
	if err := datadir.CheckKeyringNotRevoked(opts.Dir, opts.Keyring); err != nil {
		return nil, err
	}
	b, err := bus.Start(ctx, opts)
	if err != nil {
		return nil, err
	}
	s := &Stores{Bus: b, Keyring: opts.Keyring}
	if s.Vault, err = vault.Open(ctx, b.Streams(), opts.Keyring, b.DataDir()); err == nil {
		s.Logs, err = eventlog.NewStore(b.Streams(), b.DataDir(), opts.Keyring, opts.Logger)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return s, nil
}

// Close saves the logs' high-water marks, and then stops the bus, which unlocks the data directory.
func (s *Stores) Close() error { return errors.Join(s.Logs.Close(), s.Bus.Close()) }
