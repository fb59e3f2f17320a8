package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/audit"
)

// unpinnedKeyClaim is what a verification with the log's own keys cannot establish.
const unpinnedKeyClaim = "that the signing key is the one that you expect: it was read from this installation, not given with --key"

func newAuditVerifyCommand(a *app) *cobra.Command {
	var asJSON bool
	var witnesses witnessFlags
	cmd := &cobra.Command{Use: "verify [FILE]", Short: "Verify the log, an export or a receipt against public keys, saved checkpoints and witnesses", Args: cobra.MaximumNArgs(1)}
	trust, passkeyTrust := addTrustFlags(cmd), addPasskeyTrustFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		verifier, err := trust.buildVerifier(a)
		if err != nil {
			return err
		}
		if err := witnesses.configureVerifier(verifier); err != nil {
			return err
		}
		if err := passkeyTrust.configureVerifier(verifier); err != nil {
			return err
		}
		bar := newProgressBar("verifying")
		verifier.OnProgress = bar.drawProgress
		var result verificationResult
		if len(args) > 0 {
			result, err = verifyFile(cmd.Context(), verifier, args[0])
		} else {
			verifier.WitnessedSince = max(verifier.WitnessedSince, events.Now().Add(-audit.MaxWitnessClockSkew))
			err = a.runWithLog(cmd.Context(), func(source auditSource) (err error) {
				result, err = verifier.FetchAndVerify(cmd.Context(), source.Client, source.principal, auditapi.Query{}, io.Discard)
				return err
			})
		}
		if bar.clearLine(); err != nil {
			return err
		}
		if len(trust.keys) == 0 {
			result.AddUnprovedClaim(unpinnedKeyClaim)
		}
		return errors.Join(printAuditResult(cmd, asJSON, result), checkFailures(result))
	}
	cmd.Flags().StringVar(&witnesses.policyPath, "witnesses", "", "witness policy file, whose quorum must have cosigned the checkpoints")
	cmd.Flags().Var(timeValue{&witnesses.since}, "witnessed-since", "with --witnesses: reject cosignatures from before this time, date or duration ago")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// verificationResult is an *auditapi.VerifyResult or an *auditapi.ReceiptResult.
type verificationResult interface {
	fmt.Stringer
	AddUnprovedClaim(claim string)
}

// checkFailures returns an error if result, whose records are authentic, reports failed checks.
func checkFailures(result verificationResult) error {
	switch r := result.(type) {
	case *auditapi.VerifyResult:
		if r.Passkeys != nil && len(r.Passkeys.Failures) > 0 {
			return fmt.Errorf("the log is intact, but %d of its passkey checks failed", len(r.Passkeys.Failures)+r.Passkeys.OmittedCount)
		}
	case *auditapi.ReceiptResult:
		if len(r.Failures) > 0 {
			return fmt.Errorf("the receipt is intact, but %d of its approval checks failed", len(r.Failures))
		}
	}
	return nil
}

type witnessFlags struct {
	policyPath string
	since      events.Time
}

func (w *witnessFlags) configureVerifier(verifier *audit.Verifier) error {
	if w.policyPath == "" {
		if w.since != 0 {
			return newUsageError("--witnessed-since requires --witnesses")
		}
		return nil
	}
	text, err := os.ReadFile(w.policyPath)
	if err != nil {
		return err
	}
	if verifier.Witnesses, err = audit.ParseWitnessPolicy(text); err != nil {
		return fmt.Errorf("%s: %w", w.policyPath, err)
	}
	verifier.WitnessedSince = w.since
	return nil
}

// verifyFile verifies the export or the receipt at path.
func verifyFile(ctx context.Context, verifier *audit.Verifier, path string) (verificationResult, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	verifier.ExportFile = file
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = file.Close() }) // Closing the file also stops Verify after an interrupt.
	content := bufio.NewReader(file)
	if prefix, _ := content.Peek(len(audit.ReceiptPrefix)); string(prefix) == audit.ReceiptPrefix { // Verify reports a short or unreadable file.
		return verifier.VerifyReceipt(content)
	}
	return verifier.Verify(content)
}

func newAuditExportCommand(a *app) *cobra.Command {
	var query auditapi.Query
	var asJSON bool
	cmd := &cobra.Command{
		Use: "export FILE", Short: "Write the log to one file that can be verified offline", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if query.Subject != "" && !query.Disclose {
				return newUsageError("--subject requires --disclose: it limits which payloads are disclosed, and an export always contains all of a tenant's records")
			}
			return a.runWithLog(cmd.Context(), func(source auditSource) error {
				result, err := writeVerifiedExport(cmd.Context(), source, query, args[0])
				if err != nil {
					return err
				}
				return printAuditResult(cmd, asJSON, result)
			})
		},
	}
	cmd.Flags().StringVar(&query.Tenant, "tenant", "", "export only this tenant's records, and those that all tenants share")
	cmd.Flags().BoolVar(&query.Disclose, "disclose", false, "include the keys that decrypt arguments, results and facts")
	cmd.Flags().StringVar(&query.Subject, "subject", "", "with --disclose: include only this subject's keys")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// writeVerifiedExport creates the file at path only after the export has been verified. It trusts source's own keys, because it
// checks only that the copy is intact.
func writeVerifiedExport(ctx context.Context, source auditSource, query auditapi.Query, path string) (*auditapi.VerifyResult, error) {
	file, err := createOutputFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Discard()
	trust, err := source.fetchOwnKeys(ctx)
	if err != nil {
		return nil, err
	}
	bar := newProgressBar("exporting")
	defer bar.clearLine()
	result, err := (&audit.Verifier{TrustedKeys: trust, OnProgress: bar.drawProgress}).FetchAndVerify(ctx, source.Client, source.principal, query, file)
	if err != nil {
		return nil, err
	}
	result.AddUnprovedClaim(unpinnedKeyClaim)
	return result, file.Commit(path)
}

// fetchOwnKeys returns the public keys that s itself reports.
func (s auditSource) fetchOwnKeys(ctx context.Context) (*audit.TrustedKeys, error) {
	keys, err := auditapi.Fetch[[]string](ctx, s.Client, s.principal, &auditapi.Request{Topic: auditapi.TopicKeys})
	if err != nil {
		return nil, err
	}
	return audit.NewTrustedKeys(*keys)
}
