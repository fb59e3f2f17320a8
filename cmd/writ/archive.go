package main

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"writ/cmd/writ/maintenance"
	"writ/events"
	"writ/services/config"
	"writ/services/console/render"
)

func init() { commandFactories = append(commandFactories, newArchiveCommand) }

func newArchiveCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "archive", Short: "Take a snapshot, and move old log entries to compressed files", Args: cobra.NoArgs,
		Long: "Take a snapshot of each partition, and move its old entries from JetStream to files in archive/ in the data directory.\n" +
			"writ may be running. The files remain part of the log. archive/ may be a symbolic link or a mount point, and the nodes\n" +
			"of a cluster must share it. The cluster flags are needed only if no node is running on the data directory.",
	}
	m := a.bindMaintenanceCommand(cmd)
	minAge := addDurationFlag(cmd.Flags(), "older-than", config.DefaultRetention, "archive the entries that are older than this")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		before, response := events.Now().Add(-*minAge), new(bytes.Buffer)
		if err := m.runJob("archive", url.Values{"before": {fmt.Sprint(int64(before))}}, response, func(runner *maintenance.Runner) error {
			return runner.Archive(cmd.Context(), before, response)
		}); err != nil {
			return err
		}
		var results []maintenance.ArchiveResult
		p, err := m.newPrinter(), json.Unmarshal(response.Bytes(), &results)
		for _, result := range results {
			err = errors.Join(err, printResult(p, result, func() {
				p.printLine(stylePlain, "partition %d: moved %s entries (%s archived in total); the snapshot ends at entry %s",
					result.Partition, render.FormatNumber(result.MovedCount), render.FormatNumber(result.ArchivedCount), render.FormatNumber(result.SnapshotSeq))
			}))
		}
		return errors.Join(err, p.Flush(), a.recordAdminAct(cmd.Context(), newOperatorAct("log_archived").WithDetail("before", before.String())))
	}
	return cmd
}
