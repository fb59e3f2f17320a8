package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"writ/bus/datadir"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/maintenance"
	"writ/events"
	"writ/events/auditapi"
	"writ/services/audit"
)

func init() {
	commandFactories = append(commandFactories, func(a *app) *cobra.Command {
		cmd := newParentCommand("audit", "Read, verify, export and replay the audit log",
			newAuditLogCommand(a), newAuditExplainCommand(a), newAuditVerifyCommand(a), newAuditExportCommand(a), newAuditReceiptCommand(a), newAuditReplayCommand(a),
			newAuditWhatIfCommand(a), newAuditStatsCommand(a), newAuditApprovalsCommand(a), newAuditKeyCommand(a), newAuditCheckpointCommand(a), newAuditProveCommand(a),
			newAuditPasskeysCommand(a))
		cmd.SuggestFor = []string{"log", "logs", "history"}
		for _, subcommand := range cmd.Commands() {
			run := subcommand.RunE
			subcommand.PreRunE, subcommand.RunE = rejectEmptyValues, func(cmd *cobra.Command, args []string) error {
				err := run(cmd, args)
				if err != nil && cmd.Context().Err() != nil {
					return fmt.Errorf("%s was interrupted: %w", cmd.CommandPath(), context.Cause(cmd.Context())) // err only results from the interrupt.
				}
				return err
			}
		}
		return cmd
	})
}

// auditSource reads the log of a running server, of a stopped server's data directory, or of an export.
type auditSource struct {
	auditapi.Client
	// principal is the reader of a stopped server's log. It is nil for the other sources.
	principal *events.Principal
	// isLive is true if a running server responds to the requests.
	isLive bool
}

// runWithLog calls use with the running server's audit service or, if no server is running, with one opened on the data directory.
func (a *app) runWithLog(ctx context.Context, use func(auditSource) error) error {
	client, err := a.newAPIClient()
	if err == nil {
		return use(auditSource{Client: client.sendAuditRequest, isLive: true})
	}
	// Only the operator may read the data directory, and setting WRIT_TOKEN means not acting as the operator.
	if !errors.Is(err, localserver.ErrNotRunning) || os.Getenv("WRIT_TOKEN") != "" {
		return err
	}
	operator := newOperatorPrincipal()
	return maintenance.RunOfflineAudit(ctx, a.dataDir, func(c auditapi.Client) error { return use(auditSource{Client: c, principal: operator}) })
}

// runWithLogOrExport calls use with the export in files[0], or behaves like runWithLog if files is empty.
func (a *app) runWithLogOrExport(cmd *cobra.Command, files []string, t *trustFlags, use func(auditSource) error) error {
	if len(files) == 0 {
		if len(t.keys)+len(t.checkpointFiles) > 0 {
			return newUsageError("--key and --checkpoint require an export file; to check the live log against them, run writ audit verify")
		}
		return a.runWithLog(cmd.Context(), use)
	}
	verifier, err := t.buildVerifier(a)
	if err != nil {
		return err
	}
	progress := newProgressBar("reading")
	verifier.OnProgress = progress.drawProgress
	export, err := audit.OpenExport(cmd.Context(), files[0], *verifier)
	if progress.clearLine(); err != nil {
		return err
	}
	defer func() { _ = export.Close() }() // Close only removes a temporary directory.
	return use(auditSource{Client: export.ServeRequest})
}

// trustFlags are the public keys and the saved checkpoints against which a log or an export is verified.
type trustFlags struct{ keys, checkpointFiles []string }

func addTrustFlags(cmd *cobra.Command) *trustFlags {
	t := new(trustFlags)
	cmd.Flags().StringArrayVar(&t.keys, "key", nil, "trusted public key, or a file of keys (default: the data directory's keys)")
	cmd.Flags().StringArrayVar(&t.checkpointFiles, "checkpoint", nil, "file of previously saved checkpoints (repeatable)")
	return t
}

func (t *trustFlags) buildVerifier(a *app) (*audit.Verifier, error) {
	var keys []string
	for _, value := range t.keys {
		if text, err := os.ReadFile(value); err == nil {
			value = string(text)
		}
		keys = append(keys, strings.Fields(value)...)
	}
	if len(t.keys) == 0 {
		keyring, err := datadir.OpenKeyring(a.dataDir, false)
		if err != nil {
			return nil, fmt.Errorf("%w\n%w", audit.ErrNoKey, err)
		}
		if keys, err = audit.ListPublicKeys(keyring); err != nil {
			return nil, err
		}
	}
	trust, err := audit.NewTrustedKeys(keys)
	if err != nil {
		return nil, fmt.Errorf("--key: %w", err)
	}
	checkpoints, err := t.readCheckpoints()
	return &audit.Verifier{TrustedKeys: trust, SavedCheckpoints: checkpoints}, err
}

func (t *trustFlags) readCheckpoints() (notesRead []string, err error) {
	for _, path := range t.checkpointFiles {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		notes, fragments, err := audit.ParseCheckpoints(string(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for _, fragment := range fragments {
			fmt.Fprintf(os.Stderr, "warning: %s, line %d: skipped a fragment that is not a complete checkpoint\n", path, fragment.Line)
		}
		notesRead = append(notesRead, notes...)
	}
	return notesRead, nil
}
