package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"writ/events/auditapi"
	"writ/events/canon"
	"writ/services/audit"
)

// passkeyTrustFlags names the files with which an auditor identifies the holders of passkeys.
type passkeyTrustFlags struct {
	approverKeyFiles, issuerKeyFiles []string
}

func addPasskeyTrustFlags(cmd *cobra.Command) *passkeyTrustFlags {
	flags := new(passkeyTrustFlags)
	cmd.Flags().StringArrayVar(&flags.approverKeyFiles, "approver-keys", nil, "file of kept passkeys, from writ audit passkeys; a signature by any other key fails (repeatable)")
	cmd.Flags().StringArrayVar(&flags.issuerKeyFiles, "issuer-keys", nil, "URL=FILE: an issuer's JSON Web Key Set; its disclosed ID tokens then vouch for passkeys (repeatable)")
	return flags
}

func (f *passkeyTrustFlags) configureVerifier(verifier *audit.Verifier) error {
	for _, path := range f.approverKeyFiles {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := verifier.Passkeys.AddKeptKeys(text); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	for _, value := range f.issuerKeyFiles {
		issuerURL, path, isPair := strings.Cut(value, "=")
		if !isPair {
			return newUsageError("--issuer-keys is %q, expected URL=FILE", value)
		}
		jwks, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := verifier.Passkeys.AddIssuerKeys(issuerURL, jwks); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func newAuditPasskeysCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "passkeys", Short: "Print the approvers' passkeys, to keep for writ audit verify --approver-keys", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.runWithLog(cmd.Context(), func(source auditSource) error {
				trust, err := source.fetchOwnKeys(cmd.Context())
				if err != nil {
					return err
				}
				result, err := (&audit.Verifier{TrustedKeys: trust}).FetchAndVerify(cmd.Context(), source.Client, source.principal, auditapi.Query{}, io.Discard)
				if err != nil || result.Passkeys == nil {
					return err
				}
				return printKeptKeys(cmd.OutOrStdout(), result.Passkeys)
			})
		},
	}
}

// printKeptKeys prints the keys of report that can sign, or could before their removal.
func printKeptKeys(w io.Writer, report *auditapi.PasskeyReport) error {
	for i := range report.Keys {
		if report.Keys[i].Voucher == "" {
			continue
		}
		line, err := audit.FormatKeptKey(&report.Keys[i])
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintln(w, canon.EscapeInvisible(string(line))); err != nil {
			return err
		}
	}
	return nil
}
