package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	_ "gocloud.dev/secrets/awskms"       // registers awskms://
	_ "gocloud.dev/secrets/localsecrets" // registers base64key://

	"writ/bus/datadir"
	"writ/bus/kms"
	"writ/cmd/writ/localserver"
)

func newKeysWrapCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "wrap [URL]", Short: "Encrypt the keyring file with a KMS key", Args: cobra.MaximumNArgs(1),
		Long: "Encrypt the keyring file with the KMS key at URL, such as hashivault://writ. The default is " + kms.URLVariable + ".\n" +
			"From then on, the server and every local command need access to that key.",
		RunE: func(cmd *cobra.Command, args []string) error {
			key := kms.Key(append(args, os.Getenv(kms.URLVariable))[0])
			if key == "" {
				return newUsageError("expected the URL of a KMS key, as an argument or in %s", kms.URLVariable)
			}
			if err := a.setKMSKey(cmd, key); err != nil {
				return err
			}
			advice := "Earlier copies of the file are not encrypted: if one may survive, run writ keys revoke."
			if key.String() != string(key) {
				advice += " The URL is not stored: set " + kms.URLVariable + " for every command."
			} else if override := kms.Key(os.Getenv(kms.URLVariable)); override != "" && override != key {
				advice += " Unset " + kms.URLVariable + ", which names another key and overrides the file."
			}
			if err := a.sendAdminCommand(cmd.Context(), "keys", nil, io.Discard); err != nil && !errors.Is(err, localserver.ErrNotRunning) {
				cmd.PrintErrf("Warning: the running node cannot read the wrapped keyring: %v\nRestart it with access to the KMS key. Until then, backups, rotations and revocations fail.\n", err)
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s is wrapped with %s.\n%s\n", datadir.KeyringPath(a.dataDir), key, advice)
			return err
		},
	}
}

func newKeysUnwrapCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "unwrap", Short: "Store the keyring file in plaintext again", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.setKMSKey(cmd, ""); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s is in plaintext.\n", datadir.KeyringPath(a.dataDir))
			return err
		},
	}
}

// setKMSKey rewrites the keyring file with key, or in plaintext if key is empty, and records that.
func (a *app) setKMSKey(cmd *cobra.Command, key kms.Key) error {
	if err := a.requireOperator(); err != nil {
		return err
	}
	if _, err := datadir.OpenCredential(a.dataDir, false); err != nil {
		return err
	}
	if err := datadir.UpdateStoredKeyring(a.dataDir, func(stored *datadir.StoredKeyring) error {
		stored.KMSKey = key
		return nil
	}); err != nil {
		return err
	}
	if key == "" {
		return a.recordAdminAct(cmd.Context(), newOperatorAct(actKeyringUnwrapped))
	}
	return a.recordAdminAct(cmd.Context(), newOperatorAct(actKeyringWrapped))
}
