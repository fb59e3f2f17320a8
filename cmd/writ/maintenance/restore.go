package maintenance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"writ/bus"
	"writ/bus/backup"
	"writ/bus/datadir"
	"writ/cmd/writ/localserver"
	"writ/events"
	"writ/services/policy"
)

// maxRepeatedRevocations bounds the work that an erasure list can cause.
const maxRepeatedRevocations = 1000

// RestoreOptions configure Restore.
type RestoreOptions struct {
	// Bus gives the data directory, the cluster if there is one, and the logger.
	Bus bus.Options
	// Replace allows a restore over an existing log, which is moved aside.
	Replace bool
	// ErasureFiles are erasure lists to apply in addition to the data directory's own. If none of the lists covers the time after
	// the backup, WithoutErasures must be set.
	ErasureFiles    []string
	WithoutErasures bool
	Author          string
}

// RestoreResult describes a completed restore.
type RestoreResult struct {
	// ReappliedErasureCount is the number of later erasures that were applied again. ErasuresUnknown is true if no list covered
	// the time after the backup.
	ReappliedErasureCount int  `json:"erased"`
	ErasuresUnknown       bool `json:"erasures_unknown,omitzero"`
	// ReplacedDirs are the directories to which the previous log was moved.
	ReplacedDirs []string `json:"aside,omitempty"`
	// KeysRevokedAgain is true if the keyring had been revoked since the backup, so the restore replaced it with a new one.
	KeysRevokedAgain bool `json:"keys_revoked_again,omitzero"`
}

// Restore makes source the log of a data directory or a cluster. No node can serve that log until the restore is recorded in every
// partition.
func Restore(ctx context.Context, source *backup.Backup, opts RestoreOptions) (result RestoreResult, err error) {
	listed, isCovered, err := opts.readErasures(source)
	if err != nil {
		return result, err
	}
	erasures := listed.Erasures
	if result.KeysRevokedAgain = listed.KeyEpoch > source.Keyring.Epoch(); result.KeysRevokedAgain && opts.Bus.IsClustered() {
		return result, fmt.Errorf("the keyring is in epoch %d, but an erasure list shows that it was revoked, up to epoch %d: give every node the current keyring, or run writ keys revoke and give them the result",
			source.Keyring.Epoch(), listed.KeyEpoch)
	} else if result.KeysRevokedAgain {
		source.Keyring = source.Keyring.Revoke(opts.Author)
		for source.Keyring.Epoch() < min(listed.KeyEpoch, maxRepeatedRevocations) {
			source.Keyring = source.Keyring.Revoke(opts.Author)
		}
	}
	partitionZeroCommands, err := buildLayoutCommands(ctx, source)
	if err != nil {
		return result, err
	}
	unrecorded := source.ApplyErasures(erasures)
	for _, e := range unrecorded {
		partitionZeroCommands = append(partitionZeroCommands, events.System{Erasure: e, IsErasureReapplied: true})
	}
	result.ReappliedErasureCount, result.ErasuresUnknown = len(unrecorded), !isCovered

	restoration, err := backup.Restore(ctx, opts.Bus, source, opts.Replace)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, restoration.Close()) }()
	result.ReplacedDirs = restoration.ReplacedDirs
	list := datadir.NewErasureList(datadir.ErasuresPath(opts.Bus.Dir), source.Keyring)
	if err := errors.Join(list.Add(erasures...), list.AddKeyEpoch(source.Keyring.Epoch())); err != nil {
		return result, err
	}
	// Partition 0 is restored last, because the others accept its shared configuration only if that is newer than theirs.
	var restoredAt events.Time
	for partition := range slices.Backward(source.Partitions) {
		restoreCommand, extraCommands := events.Restore{Author: opts.Author, ErasuresUnknown: !isCovered}, []events.System(nil)
		if !source.Salvaged {
			restoreCommand.GapStart = source.TakenAt
		}
		if partition == 0 {
			extraCommands = partitionZeroCommands
		}
		policyOptions := policy.Options{Logs: restoration.Logs, Vault: restoration.Vault, DataDir: restoration.DataDir(), Partition: partition, Dir: localserver.GetPolicyStateDir(opts.Bus.Dir, partition), Logger: opts.Bus.Logger}
		if restoredAt, err = policy.RecordRestore(ctx, policyOptions, restoredAt, restoreCommand, extraCommands...); err != nil {
			return result, fmt.Errorf("record the restore in partition %d: %w", partition, err)
		}
	}
	if err := restoration.Logs.RefreshFormat(ctx); err != nil {
		return result, err
	}
	return result, restoration.Finish(ctx)
}

// buildLayoutCommands returns the commands that restore what a salvage may have truncated from partition 0: the partition count,
// and the assignment of each tenant that has records in another partition. They do not change what partition 0 has already
// recorded.
func buildLayoutCommands(ctx context.Context, source *backup.Backup) ([]events.System, error) {
	commands := []events.System{{PartitionCount: len(source.Partitions)}}
	for partition := 1; source.Salvaged && partition < len(source.Partitions); partition++ {
		tenants, err := source.ListTenants(ctx, partition)
		if err != nil {
			return nil, err
		}
		for _, tenant := range tenants {
			commands = append(commands, events.System{AssignTenant: tenant, RestoredPartition: partition})
		}
	}
	return commands, nil
}

// readErasures reads all erasure lists, and reports whether one covers the time after the backup. The data directory's own list
// counts only if it was created before the backup, because a newer one may come from a start on an empty disk. A list in
// ErasureFiles always counts.
func (o *RestoreOptions) readErasures(source *backup.Backup) (merged datadir.ErasureListContent, isCovered bool, err error) {
	ownPath := datadir.ErasuresPath(o.Bus.Dir)
	paths := o.ErasureFiles
	if _, err := os.Lstat(ownPath); !errors.Is(err, fs.ErrNotExist) {
		paths = append([]string{ownPath}, paths...)
	}
	for _, path := range paths {
		listed, err := datadir.ReadErasures(path, source.Keyring)
		if err != nil {
			return datadir.ErasureListContent{}, false, fmt.Errorf("%w\nReplace that erasure list with an intact copy; if there is none, move it away and add --without-erasures", err)
		}
		merged.Erasures, merged.KeyEpoch = append(merged.Erasures, listed.Erasures...), max(merged.KeyEpoch, listed.KeyEpoch)
		isCovered = isCovered || listed.CreatedAt < source.TakenAt || slices.Contains(o.ErasureFiles, path)
	}
	if !isCovered && !o.WithoutErasures {
		return datadir.ErasureListContent{}, false, fmt.Errorf("no erasure list covers the time since %s, so restoring would undo any erasure made after the backup. Pass --erasures with the file named erasures "+
			"from the data directory that was in use since then, or a copy of it.\nIf that file is lost, add --without-erasures, and erase those subjects again", source.TakenAt)
	}
	return merged, isCovered, nil
}
