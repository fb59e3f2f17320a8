package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"writ/bus/backup"
	"writ/bus/datadir"
	"writ/cmd/writ/maintenance"
	"writ/events"
	"writ/services/console/render"
)

const actBackupWritten events.AdminActKind = "backup_written"

func init() { commandFactories = append(commandFactories, newBackupCommand) }

func newBackupCommand(a *app) *cobra.Command {
	var opts backup.Options
	var omitKeyring bool
	var baseBackupPath string
	var keyFlags backupKeyFlags
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Write an encrypted, verified backup of the log and its keys to one file", Args: cobra.ExactArgs(1),
		Long: "Write the log, its archives, the sealing keys, stored payloads and the keyring to one new file, and verify it. writ may be running.\n" +
			"By default the file is encrypted with the installation's backup key. Run writ keys backup-key once, and store its output on\n" +
			"another machine: without it, losing the data directory makes the backup unreadable.\n" +
			"The cluster flags are needed only if no node is running on the data directory.",
	}
	m := a.bindMaintenanceCommand(cmd)
	keyFlags.addEncryptionFlags(cmd)
	cmd.Flags().BoolVar(&omitKeyring, "without-keyring", false, "omit the keyring; you must then store keys/keyring.json separately")
	cmd.Flags().BoolVar(&opts.Salvage, "salvage", false, "back up a corrupt log up to its first corrupt entry (writ must be stopped)")
	cmd.Flags().StringVar(&baseBackupPath, "mend", "", "with --salvage: an earlier backup whose entries replace the corrupt ones")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ctx := cmd.Context()
		if baseBackupPath != "" && !opts.Salvage {
			return newUsageError("--mend requires --salvage")
		}
		if _, err := datadir.OpenKeyring(a.dataDir, false); err != nil {
			return err
		}
		encryption, err := keyFlags.selectEncryption(a.dataDir)
		if err != nil {
			return err
		}
		if baseBackupPath != "" {
			if opts.BaseBackup, err = a.openBackup(ctx, baseBackupPath, &keyFlags); err != nil {
				return err
			}
			defer func() { _ = opts.BaseBackup.Close() }()
		}
		backup, err := a.writeVerifiedBackup(ctx, args[0], encryption.recipients, func(w io.Writer) error {
			write := func(runner *maintenance.Runner) error { return runner.Backup(ctx, w, !omitKeyring, opts) }
			if opts.Salvage {
				return m.runOffline(write)
			}
			return m.runJob("backup", url.Values{"keyring": {strconv.FormatBool(!omitKeyring)}}, w, write)
		})
		if err != nil {
			return err
		}
		encryptedTo := strings.Join(encryption.descriptions, ", ")
		act := newOperatorAct(actBackupWritten).WithDetail("encrypted_to", cmp.Or(encryptedTo, "nothing")).WithDetail("includes_keyring", strconv.FormatBool(backup.HasKeyring))
		err = errors.Join(m.reportBackup(args[0], backup, encryptedTo), a.recordAdminAct(ctx, act))
		if encryption.isKeyOnlyLocal {
			cmd.PrintErrln(backupKeyWarning)
		}
		return err
	}
	return cmd
}

// createOutputFile returns a temporary file to be committed at path, which must not exist.
func createOutputFile(path string) (*datadir.PendingFile, error) {
	if _, err := os.Lstat(path); err == nil {
		return nil, fmt.Errorf("%s already exists, and writ never overwrites a file: choose another name", path)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s cannot be written: %w", path, err)
	}
	file, err := datadir.NewPendingFile(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s cannot be written: %w", path, errors.Unwrap(err))
	}
	return file, nil
}

// writeVerifiedBackup calls write on a temporary file, verifies the result, and then renames it to path. It encrypts the file to
// recipients, if there are any.
func (a *app) writeVerifiedBackup(ctx context.Context, path string, recipients []age.Recipient, write func(io.Writer) error) (*backup.Backup, error) {
	file, err := createOutputFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Discard()
	keys, err := datadir.OpenKeyring(a.dataDir, false)
	if err != nil {
		return nil, err
	}
	identities, err := writeEncrypted(file, recipients, write)
	if err != nil {
		return nil, fmt.Errorf("no backup was written: %w", err)
	}
	backup, err := backup.Open(ctx, file.Path(), keys, identities...)
	if err != nil {
		return nil, fmt.Errorf("no backup was written: verify the temporary file for %s: %w", path, err)
	}
	return backup, errors.Join(backup.Close(), file.Commit(path))
}

// writeEncrypted calls write on w, through encryption if there are recipients. It returns the identities that decrypt the result.
func writeEncrypted(w io.Writer, recipients []age.Recipient, write func(io.Writer) error) ([]age.Identity, error) {
	if len(recipients) == 0 {
		return nil, write(w)
	}
	plaintext, identity, err := backup.Encrypt(w, recipients)
	if err != nil {
		return nil, err
	}
	if err := write(plaintext); err != nil {
		return nil, err
	}
	return []age.Identity{identity}, plaintext.Close()
}

// reportBackup prints a summary of backup. encryptedTo describes its recipients, and is empty if they are unknown.
func (m *maintenanceCommand) reportBackup(path string, backup *backup.Backup, encryptedTo string) error {
	p := m.newPrinter()
	return errors.Join(printResult(p, summarizeBackup(backup), func() {
		if p.printBackup(path, backup); encryptedTo != "" {
			p.printRow("encrypted", stylePlain, "to "+encryptedTo)
		}
	}), p.Flush())
}

type backupSummary struct {
	backup.Manifest `json:",inline"`
	HasKeyring      bool `json:"keyring"`
	IsEncrypted     bool `json:"encrypted"`
}

func summarizeBackup(b *backup.Backup) backupSummary {
	return backupSummary{b.Manifest, b.HasKeyring, b.IsEncrypted}
}

func (p *printer) printBackup(path string, b *backup.Backup) {
	p.printLine(styleBold, "%s is a valid backup, taken at %s", path, b.TakenAt)
	for partition, extent := range b.Partitions {
		p.printRow("log", stylePlain, fmt.Sprintf("partition %d: %s entries", partition, render.FormatNumber(extent.EntryCount)))
		if extent.Corruption != "" {
			p.printRow("corrupt", styleRed, fmt.Sprintf("%s more entries are lost, from entry %d on: %s", render.FormatNumber(extent.LostCount), extent.EntryCount+1, extent.Corruption))
		}
	}
	p.printRow("payloads", stylePlain, render.FormatCount(b.KeyCount, "sealing key")+", "+render.FormatCount(b.PayloadCount, "stored payload"))
	if b.UnreadableCount > 0 {
		p.printRow("corrupt", styleRed, render.FormatCount(b.UnreadableCount, "stored payload")+" could not be read")
	}
	switch {
	case !b.HasKeyring:
		p.printRow("keyring", styleYellow, "omitted: restoring this backup requires a copy of keys/keyring.json")
	case b.IsEncrypted:
		p.printRow("keyring", stylePlain, "included, and encrypted with the rest of the file")
	default:
		p.printRow("keyring", styleYellow, "included in plaintext: anyone who can read this file can decrypt payloads and create tokens")
	}
	if b.KeyEpoch < b.Keyring.Epoch() {
		p.printRow("revoked", styleYellow, "the backup is older than a revocation of the keyring, so whoever has the leaked keyring could have modified it")
	}
}
