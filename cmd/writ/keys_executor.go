package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"writ/bus/datadir"
	"writ/cmd/writ/node"
)

func newKeysExportExecutorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "export-executor FILE", Short: "Write a credential that runs only an executor, and cannot issue tokens or write the log", Args: cobra.ExactArgs(1),
		Long: "Write a credential for an executor on its own machine. Install it there as keys/keyring.json in the data directory, and run\n" +
			"writ serve --services executor --nats URL. It still decrypts all payloads, so treat it as a secret.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.requireOperator(); err != nil {
				return err
			}
			keys, err := datadir.OpenKeyring(a.dataDir, false)
			if err != nil {
				return err
			}
			file, err := createOutputFile(args[0])
			if err != nil {
				return err
			}
			defer file.Discard()
			content, err := node.ExportExecutorCredential(keys).Export()
			if err == nil {
				_, err = file.Write(content)
			}
			if err = errors.Join(err, a.recordAdminAct(cmd.Context(), newKeyringAct(actExecutorCredentialExported, keys.Generation()))); err != nil {
				return err
			}
			if err := file.Commit(args[0]); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. Install it as keys/keyring.json in the executor's data directory, with mode 0600.\n", args[0])
			return err
		},
	}
}
