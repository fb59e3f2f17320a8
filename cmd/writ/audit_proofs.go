package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"writ/bus/datadir"
	"writ/events/auditapi"
	"writ/events/canon"
	"writ/services/audit"
)

func newAuditKeyCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "key", Short: "Print the public keys that verify checkpoints and exports, current signing key first", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.serverURL != "" {
				return a.printAuditList(cmd, auditapi.TopicKeys)
			}
			keyring, err := datadir.OpenKeyring(a.dataDir, false)
			if err != nil {
				return err
			}
			keys, err := audit.ListPublicKeys(keyring)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(keys, "\n"))
			}
			return err
		},
	}
}

func newAuditCheckpointCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "checkpoint", Short: "Print a signed checkpoint of each partition, to save for later verification", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.printAuditList(cmd, auditapi.TopicCheckpoints) },
	}
}

func (a *app) printAuditList(cmd *cobra.Command, topic auditapi.Topic) error {
	return a.runWithLog(cmd.Context(), func(source auditSource) error {
		list, err := auditapi.Fetch[[]string](cmd.Context(), source.Client, source.principal, &auditapi.Request{Topic: topic})
		if err != nil {
			return err
		}
		var out strings.Builder
		for _, item := range *list {
			for line := range strings.Lines(item) {
				out.WriteString(canon.EscapeInvisible(strings.TrimSuffix(line, "\n")) + "\n")
			}
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), out.String())
		return err
	})
}

func newAuditProveCommand(a *app) *cobra.Command {
	var proofsPath string
	cmd := &cobra.Command{
		Use:   "prove (RECORD | --checkpoint FILE | --check FILE)",
		Short: "Prove that the log contains a record or extends saved checkpoints, or check such proofs offline",
		Args:  cobra.MaximumNArgs(1),
	}
	trust := addTrustFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args)+min(len(trust.checkpointFiles), 1)+min(len(proofsPath), 1) != 1 {
			return newUsageError("specify exactly one of: a record ID such as 0:12.3, --checkpoint, or --check")
		}
		var requests []auditapi.Request
		if len(args) > 0 {
			requests = []auditapi.Request{{Topic: auditapi.TopicProve}}
			if err := requests[0].RecordID.UnmarshalText([]byte(args[0])); err != nil {
				return usageError{err}
			}
		}
		verifier, err := trust.buildVerifier(a)
		if err != nil {
			return err
		}
		if proofsPath != "" {
			return checkProofs(cmd, verifier.TrustedKeys, proofsPath)
		}
		for _, checkpoint := range verifier.SavedCheckpoints {
			requests = append(requests, auditapi.Request{Topic: auditapi.TopicProve, OlderCheckpoint: checkpoint})
		}
		return a.runWithLog(cmd.Context(), func(source auditSource) error {
			for _, request := range requests {
				proof, err := verifier.TrustedKeys.FetchProof(cmd.Context(), source.Client, source.principal, &request)
				if err != nil {
					return err
				}
				if err := auditapi.WriteJSONLine(cmd.OutOrStdout(), proof); err != nil {
					return err
				}
			}
			return nil
		})
	}
	cmd.Flags().StringVar(&proofsPath, "check", "", "file of proofs to check, as printed by this command")
	return cmd
}

func checkProofs(cmd *cobra.Command, trust *audit.TrustedKeys, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	statements, err := trust.CheckProofs(text)
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(statements, "\n"))
	}
	return err
}
