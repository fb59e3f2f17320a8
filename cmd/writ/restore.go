package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"writ/bus/backup"
	"writ/bus/datadir"
	"writ/bus/kms"
	"writ/cmd/writ/maintenance"
	"writ/events/fileformat"
	"writ/services/console/render"
)

func init() { commandFactories = append(commandFactories, newRestoreCommand) }

func newRestoreCommand(a *app) *cobra.Command {
	var opts maintenance.RestoreOptions
	var checkOnly bool
	var keyFlags backupKeyFlags
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Restore a backup; invalidates all tokens and pauses effects", Args: cobra.ExactArgs(1),
		Long: "Verify a backup and restore it. writ must be stopped. What happened after the backup is unknown, so a restore invalidates\n" +
			"all tokens, grants and approvals, marks open effects outcome_unknown, and pauses effects until you run writ resume --effects.\n" +
			"Erasures made after the backup are applied again, from the file `erasures` in the data directory or from --erasures.\n" +
			"If the data directory has no keyring, an encrypted backup requires --identity, --passphrase-file or --kms.\n\n" +
			"For a cluster, stop every node, and move its data directory, and any NATS server's store, aside. Give each node an empty\n" +
			"directory with the keyring. Start the NATS servers, or all members but one with --services none. Run this on the\n" +
			"remaining node, with its cluster flags and an --erasures for each old node. Then start all nodes as usual.",
	}
	m := a.bindMaintenanceCommand(cmd)
	keyFlags.addDecryptionFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&checkOnly, "check", false, "verify the backup without restoring it")
	flags.BoolVar(&opts.Replace, "replace", false, "move the data directory's existing log aside, instead of failing")
	flags.StringArrayVar(&opts.ErasureFiles, "erasures", nil, "the erasures file of an old data directory (repeatable)")
	flags.BoolVar(&opts.WithoutErasures, "without-erasures", false, "restore without any erasures file; this undoes the erasures made after the backup")
	cmd.MarkFlagsMutuallyExclusive("erasures", "without-erasures")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		backup, err := a.openBackup(cmd.Context(), args[0], &keyFlags)
		if err != nil {
			return err
		}
		defer func() { _ = backup.Close() }()
		if checkOnly {
			return m.reportBackup(args[0], backup, "")
		}
		opts.Bus, opts.Author = m.buildBusOptions(), getOperatorSubject()
		if backup.WasKeyringWrapped {
			backup.RestoreKMSKey = kms.Key(keyFlags.kmsURL)
		}
		result, err := maintenance.Restore(cmd.Context(), backup, opts)
		if err != nil {
			return err
		}
		if stored, err := datadir.ReadStoredKeyring(a.dataDir); err == nil && backup.WasKeyringWrapped && stored.KMSKey == "" {
			cmd.PrintErrln("Warning: the keyring was wrapped by a KMS key, and is now in plaintext. Run writ keys wrap.")
		}
		p := m.newPrinter()
		return errors.Join(printResult(p, restoreSummary{summarizeBackup(backup), result}, func() {
			p.printBackup(args[0], backup)
			p.printRestoreResult(result, "writ --data "+shellescape.Quote(a.dataDir))
		}), p.Flush())
	}
	return cmd
}

type restoreSummary struct {
	Backup                    backupSummary `json:"backup"`
	maintenance.RestoreResult `json:",inline"`
}

// openBackup opens and verifies a backup, using the data directory's keyring if it has a readable one.
func (a *app) openBackup(ctx context.Context, path string, keyFlags *backupKeyFlags) (*backup.Backup, error) {
	keys, err := datadir.OpenKeyring(a.dataDir, false)
	if errors.Is(err, fileformat.ErrNewerFormat) || errors.Is(err, fs.ErrPermission) || errors.Is(err, kms.ErrRequestFailed) {
		return nil, err
	}
	identities, err := keyFlags.loadIdentities()
	if err != nil {
		return nil, err
	}
	opened, err := backup.Open(ctx, path, keys, identities...)
	if errors.Is(err, backup.ErrNoDecryptionKey) {
		return nil, fmt.Errorf("%s: %w. Pass --identity with the stored output of writ keys backup-key or another age identity file, or --passphrase-file, or --kms", path, err)
	}
	if _, isPathError := errors.AsType[*fs.PathError](err); err != nil && !isPathError {
		err = fmt.Errorf("%s is not a usable backup: %w", path, err)
	}
	return opened, err
}

func (p *printer) printRestoreResult(result maintenance.RestoreResult, commandPrefix string) {
	p.printLine(styleBold, "Restored. All earlier tokens, grants and approvals are now invalid, and effects are paused.")
	if result.ErasuresUnknown {
		p.printRow("erasures", styleRed, "unknown: any erasure made after the backup is undone until you repeat it")
		p.printRow("keyring", styleYellow, "if it was revoked after the backup, the leaked keys may be valid again: run writ keys revoke before you start writ")
	} else {
		p.printRow("erasures", stylePlain, render.FormatCount(result.ReappliedErasureCount, "later erasure")+" applied again")
	}
	if result.KeysRevokedAgain {
		p.printRow("keyring", styleYellow, "it was revoked after the backup, so the restore replaced it with a new one: see writ audit key and writ keys backup-key")
	}
	if len(result.ReplacedDirs) > 0 {
		p.printRow("replaced", styleYellow, strings.Join(result.ReplacedDirs, ", "))
		p.printRow("", stylePlain, "Erasures do not apply to these directories or to backups: delete them once you no longer need them.")
	}
	p.printLine(stylePlain, "writ has no record of effects after the backup, and would run them again on request. Start writ, and then:")
	p.printLine(stylePlain, "  %s inbox              list the operations that were open; settle each with writ resolve", commandPrefix)
	p.printLine(stylePlain, "  %s legal-hold list    check the legal holds: any that was placed after the backup is lost", commandPrefix)
	p.printLine(stylePlain, "  %s resume --effects   allow effects again, after checking the tools' own records", commandPrefix)
}
