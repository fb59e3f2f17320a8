package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"writ/bus/datadir"
	"writ/cmd/writ/localserver"
	"writ/events"
	"writ/events/keyring"
)

// The administrative acts on the keyring.
const (
	actRotationPrepared           events.AdminActKind = "keyring_rotation_prepared"
	actKeyringRotated             events.AdminActKind = "keyring_rotated"
	actKeyringRevoked             events.AdminActKind = "keyring_revoked"
	actKeyringWrapped             events.AdminActKind = "keyring_wrapped"
	actKeyringUnwrapped           events.AdminActKind = "keyring_unwrapped"
	actBackupKeyExported          events.AdminActKind = "backup_key_exported"
	actExecutorCredentialExported events.AdminActKind = "executor_credential_exported"
)

func newKeyringAct(kind events.AdminActKind, generation int) events.AdminAct {
	return newOperatorAct(kind).WithDetail("generation", strconv.Itoa(generation))
}

func init() {
	commandFactories = append(commandFactories, func(a *app) *cobra.Command {
		return newParentCommand("keys", "Create, rotate, revoke and protect the keyring",
			newKeysInitCommand(a), newKeysRotateCommand(a), newKeysRevokeCommand(a), newKeysReloadCommand(a),
			newKeysWrapCommand(a), newKeysUnwrapCommand(a), newKeysBackupKeyCommand(a), newKeysExportExecutorCommand(a))
	})
}

func newKeysInitCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "init", Short: "Create the keyring if there is none, and print its path; each cluster node needs a copy", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := datadir.OpenKeyring(a.dataDir, true); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), datadir.KeyringPath(a.dataDir))
			return err
		},
	}
}

// updateKeyring replaces the data directory's keyring, which must exist, with the result of update.
func (a *app) updateKeyring(update func(*keyring.Keyring) (*keyring.Keyring, error)) (*keyring.Keyring, error) {
	if err := a.requireOperator(); err != nil {
		return nil, err
	}
	if _, err := datadir.OpenKeyring(a.dataDir, false); err != nil {
		return nil, err
	}
	return datadir.UpdateKeyring(a.dataDir, update)
}

func newKeysRotateCommand(a *app) *cobra.Command {
	var prepare bool
	cmd := &cobra.Command{
		Use: "rotate", Short: "Switch to new signing and sealing keys; existing signatures stay valid", Args: cobra.NoArgs,
		Long: "Use new keys to sign tokens and checkpoints and to seal payloads. Everything signed with the old keys stays valid,\n" +
			"so after a leak run writ keys revoke instead.\n\n" +
			"In a cluster, every node must accept a key before any node uses it. First run this command with --prepare, copy the keyring\n" +
			"to every node, and run writ keys reload on each. Then run it without --prepare, and copy and reload again.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys, err := a.updateKeyring(func(keys *keyring.Keyring) (*keyring.Keyring, error) {
				switch {
				case prepare:
					return keys.PrepareRotation(), nil
				case datadir.IsClusterNode(a.dataDir) && !keys.HasPreparedKeys():
					return nil, fmt.Errorf("generation %d is not prepared, so the other cluster nodes would reject the new keys: run writ keys rotate --prepare first", keys.Generation()+1)
				}
				return keys.Rotate(), nil
			})
			if err != nil {
				return err
			}
			path, out, act := datadir.KeyringPath(a.dataDir), cmd.OutOrStdout(), newKeyringAct(actKeyringRotated, keys.Generation())
			if prepare {
				act = newKeyringAct(actRotationPrepared, keys.Generation()+1)
				_, err = fmt.Fprintf(out, "Generation %d is prepared. Copy %s to every other node and run writ keys reload there; then run writ keys rotate here.\n", keys.Generation()+1, path)
			} else {
				_, err = fmt.Fprintf(out, "Generation %d signs from now on. Give auditors the output of writ audit key, and update every copy of %s.\n", keys.Generation(), path)
			}
			err = errors.Join(err, a.recordAdminAct(cmd.Context(), act))
			if reloadErr := a.sendAdminCommand(cmd.Context(), "keys", nil, out); reloadErr != nil && !errors.Is(reloadErr, localserver.ErrNotRunning) {
				return fmt.Errorf("the running node has not loaded the new keys; retry with writ keys reload: %w", reloadErr)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&prepare, "prepare", false, "add the new keys without signing with them yet")
	return cmd
}

func newKeysReloadCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "reload", Short: "Make the running node reload its keyring, after a rotation or a revocation on another node", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.sendAdminCommand(cmd.Context(), "keys", nil, cmd.OutOrStdout())
		},
	}
}
