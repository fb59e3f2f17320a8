package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/events/auditapi"
	"writ/services/config/configfile"
)

func newAuditReplayCommand(a *app) *cobra.Command {
	return newReplayCommand(a, "replay [FILE]", "Re-evaluate every recorded decision, and report any that differ", func() ([]byte, error) { return nil, nil })
}

func newAuditWhatIfCommand(a *app) *cobra.Command {
	var path string
	cmd := newReplayCommand(a, "what-if --config CONFIG [FILE]", "List the recorded decisions that another configuration would have changed", func() ([]byte, error) {
		file, err := configfile.Load(path)
		if err == nil && a.serverURL == "" {
			file, err = hosts.AddImportedUpstreams(file, a.dataDir)
		}
		if err != nil {
			return nil, err
		}
		return file.MarshalPolicy(), nil
	})
	cmd.Flags().StringVar(&path, "config", localserver.ConfigFile, "configuration file to evaluate")
	return cmd
}

func newReplayCommand(a *app, use, short string, loadPolicy func() ([]byte, error)) *cobra.Command {
	var stopAt string
	var asJSON bool
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.MaximumNArgs(1)}
	trust := addTrustFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		req := &auditapi.Request{Topic: auditapi.TopicReplay}
		if stopAt != "" && req.RecordID.UnmarshalText([]byte(stopAt)) != nil {
			if err := (timeValue{&req.Until}).Set(stopAt); err != nil {
				return newUsageError("--at: %w; or a record ID such as 0:12.3", err)
			}
		}
		if req.Policy, err = loadPolicy(); err != nil {
			return err
		}
		return a.runWithLogOrExport(cmd, args, trust, func(source auditSource) error { return printReplay(cmd, source, req, asJSON) })
	}
	cmd.Flags().StringVar(&stopAt, "at", "", "stop after this record ID, or at this time")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each difference, followed by the summary")
	return cmd
}

func printReplay(cmd *cobra.Command, source auditSource, req *auditapi.Request, asJSON bool) error {
	bar := newProgressBar("replaying")
	lastUpdate, err := source.WatchReplay(cmd.Context(), source.principal, req, func(update *auditapi.ReplayUpdate) error {
		if update.Difference == nil {
			bar.drawProgress(update.DoneCount, update.TotalCount)
			return nil
		}
		bar.clearLine()
		return printAuditResult(cmd, asJSON, update.Difference)
	})
	if bar.clearLine(); err != nil {
		return err
	}
	summary := lastUpdate.Summary
	if req.Policy != nil {
		summary.CountsByState, summary.OpenOps = nil, nil // These describe the recorded state, not the other policy's.
	}
	if err := printAuditResult(cmd, asJSON, summary); err != nil || req.Policy != nil || summary.DifferentCount == 0 {
		return err
	}
	return fmt.Errorf("%d recorded decisions differ from the decisions replayed with the recorded policy", summary.DifferentCount)
}
