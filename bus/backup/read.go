package backup

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"filippo.io/age"

	"writ/bus/bundle"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/bus/kms"
	"writ/bus/vault"
	"writ/events"
	"writ/events/codec"
	"writ/events/keyring"
	"writ/events/logentry"
	"writ/events/sealing"
)

const maxKeyringBytes = 1 << 20

// Backup is an open backup file that has passed verification.
type Backup struct {
	Manifest
	// Keyring is the keyring passed to Open, or the backup's own if that has a later generation or none was passed. HasKeyring is
	// true if the backup contains a keyring.
	Keyring    *keyring.Keyring
	HasKeyring bool
	// KeyEpoch is the epoch of the keyring with which the backup was written.
	KeyEpoch    int
	IsEncrypted bool
	// RestoreKMSKey, if the caller sets it, wraps the keyring file that Restore writes.
	RestoreKMSKey kms.Key

	file        *bundle.Reader
	keyMessages []vault.KeyMessage
	// erasedKeyIDs is the set of keys that the backup's records or ApplyErasures mark as destroyed.
	erasedKeyIDs map[string]bool
}

// Open reads the whole backup at path, and verifies its MAC, every entry's MAC and each partition's hash chain. If keys is nil it
// uses the backup's own keyring, which detects corruption but not forgery. Verification errors do not include path.
// identities and the backup keys of keys decrypt an encrypted backup.
func Open(ctx context.Context, path string, keys *keyring.Keyring, identities ...age.Identity) (*Backup, error) {
	b := &Backup{Keyring: keys, erasedKeyIDs: map[string]bool{}}
	if err := b.openFile(path, identities); err != nil {
		return nil, err
	}
	if err := b.verifyContent(ctx); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Close closes the file.
func (b *Backup) Close() error { return b.file.Close() }

func (b *Backup) readMember(name string, maxBytes int) ([]byte, error) {
	members := b.file.ListMembers(name)
	if len(members) != 1 {
		return nil, fmt.Errorf("the backup has %d members with the name prefix %s, expected 1", len(members), name)
	}
	return members[0].ReadAll(maxBytes)
}

func (b *Backup) verifyContent(ctx context.Context) (err error) {
	if err := b.chooseKeyring(); err != nil {
		return err
	}
	if b.KeyEpoch, err = b.file.VerifyAnyEpoch(ctx, b.Keyring); err != nil {
		return err
	}
	manifest, err := b.readMember(manifestMember, math.MaxInt)
	if err = errors.Join(err, json.Unmarshal(manifest, &b.Manifest)); err != nil {
		return err
	}
	lines, err := b.readMember(keysMember, math.MaxInt)
	if err != nil {
		return err
	}
	for line := range bytes.Lines(lines) {
		b.keyMessages = append(b.keyMessages, vault.KeyMessage{})
		if err := json.Unmarshal(line, &b.keyMessages[len(b.keyMessages)-1]); err != nil {
			return err
		}
	}
	for partition := range b.Partitions {
		if err := b.readPartition(partition, func(e *logentry.Entry) error { return errors.Join(b.collectErasedKeys(e), ctx.Err()) }); err != nil {
			return err
		}
	}
	return nil
}

func (b *Backup) chooseKeyring() error {
	if b.HasKeyring = len(b.file.ListMembers(datadir.KeyringFile)) > 0; !b.HasKeyring {
		if b.Keyring == nil {
			return fmt.Errorf("the backup was made without the keyring: first copy the keyring to %s/%s in the data directory", datadir.KeysDir, datadir.KeyringFile)
		}
		return nil
	}
	encoded, err := b.readMember(datadir.KeyringFile, maxKeyringBytes)
	if err != nil {
		return fmt.Errorf("the backup's keyring is corrupt: %w", err)
	}
	included, err := keyring.Parse(encoded)
	switch {
	case err != nil:
		return fmt.Errorf("parse the backup's keyring: %w", err)
	case b.Keyring != nil && !included.IsSameInstallation(b.Keyring):
		return fmt.Errorf("the backup belongs to another installation: the root key in its %s differs from the data directory's; choose an empty directory with --data", datadir.KeyringFile)
	case b.Keyring == nil || included.Generation() > b.Keyring.Generation() && included.DescendsFrom(b.Keyring):
		b.Keyring = included
	}
	return nil
}

// readPartition calls visit, in order, for each verified entry of partition.
func (b *Backup) readPartition(partition int, visit func(*logentry.Entry) error) error {
	head, err := eventlog.ReadChunks(b.file, b.Keyring, partition, logentry.Head{}, visit)
	if err == nil && head != b.Partitions[partition].buildHead() {
		expected := b.Partitions[partition].buildHead()
		return fmt.Errorf("the head of partition %d (entry %d, hash %x) does not match the manifest's (entry %d, hash %x)", partition, head.Seq, head.Hash[:4], expected.Seq, expected.Hash[:4])
	}
	return err
}

func (b *Backup) collectErasedKeys(e *logentry.Entry) error {
	for _, frame := range e.Frames {
		if !bytes.Contains(frame.Data, []byte(events.KeysErased)) {
			continue
		}
		r, err := frame.DecodeRecord()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(r.Events, func(e events.Event) bool { return e.Kind == events.KeysErased }) {
			for _, id := range r.Command.System.Erasure.KeyIDs {
				b.erasedKeyIDs[id] = true
			}
		}
	}
	return nil
}

// ApplyErasures excludes the keys of erasures from a restore. It returns those erasures that affect the backup and are missing
// from its records, reduced to the affected keys. The caller must record them again.
func (b *Backup) ApplyErasures(erasures []*events.Erasure) (unrecorded []*events.Erasure) {
	presentKeyIDs, keyIDsByOwner := map[string]bool{}, map[string][]string{}
	for _, m := range b.keyMessages {
		id, isTombstone := m.ParseKeyID()
		if presentKeyIDs[id] = true; !isTombstone {
			keyIDsByOwner[m.ParseOwnerHash()] = append(keyIDsByOwner[m.ParseOwnerHash()], id)
		}
	}
	hasher := sealing.NewHasher(b.Keyring)
	for _, e := range erasures {
		reduced, keyIDs := &events.Erasure{Tenant: e.Tenant, Subject: e.Subject, RequestedAt: e.RequestedAt}, e.KeyIDs
		if e.RequestedAt > b.TakenAt { // an earlier restore may have omitted keys that this backup contains
			keyIDs = slices.Concat(keyIDs, keyIDsByOwner[vault.HashOwner(hasher, e.Tenant, e.Subject)])
		}
		for _, id := range keyIDs {
			if presentKeyIDs[id] && !b.erasedKeyIDs[id] {
				b.erasedKeyIDs[id], reduced.KeyIDs = true, append(reduced.KeyIDs, id)
			}
		}
		if len(reduced.KeyIDs) > 0 {
			unrecorded = append(unrecorded, reduced)
		}
	}
	return unrecorded
}

// ListTenants returns the sorted tenants that have a call in partition.
func (b *Backup) ListTenants(ctx context.Context, partition int) ([]string, error) {
	tenants := map[string]bool{}
	err := b.readPartition(partition, func(e *logentry.Entry) error {
		for _, frame := range e.Frames {
			if r, err := codec.Decode[events.Record](frame.Data); err != nil {
				return err
			} else if r.Command.Call != nil && r.Tenant != "" {
				tenants[r.Tenant] = true
			}
		}
		return ctx.Err()
	})
	return slices.Sorted(maps.Keys(tenants)), err
}
