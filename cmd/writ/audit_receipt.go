package main

import (
	"bytes"

	"github.com/spf13/cobra"

	"writ/events/auditapi"
	"writ/services/audit"
)

func newAuditReceiptCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "receipt OP FILE", Short: "Write one operation's records, payloads and proofs to a file that can be verified offline", Args: cobra.ExactArgs(2)}
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := createOutputFile(args[1])
		if err != nil {
			return err
		}
		defer file.Discard()
		return a.runWithLog(cmd.Context(), func(source auditSource) error {
			var receipt bytes.Buffer
			if err := source.Client(cmd.Context(), source.principal, &auditapi.Request{Topic: auditapi.TopicReceipt, Op: args[0]}, &receipt); err != nil {
				return err
			}
			keys, err := source.fetchOwnKeys(cmd.Context())
			if err != nil {
				return err
			}
			result, err := (&audit.Verifier{TrustedKeys: keys}).VerifyReceipt(bytes.NewReader(receipt.Bytes()))
			if err != nil {
				return err
			}
			if _, err := receipt.WriteTo(file); err != nil {
				return err
			}
			if err := file.Commit(args[1]); err != nil {
				return err
			}
			result.AddUnprovedClaim(unpinnedKeyClaim)
			return printAuditResult(cmd, *asJSON, result)
		})
	}
	return cmd
}
