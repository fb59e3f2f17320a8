package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"writ/events/auditapi"
	"writ/services/console/render"
)

func newAuditStatsCommand(a *app) *cobra.Command {
	req, step := auditapi.Request{Topic: auditapi.TopicStats}, time.Minute
	var asJSON bool
	cmd := &cobra.Command{
		Use: "stats", Short: "Show counts of calls and outcomes over time, with latency and lag", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			req.StepSeconds = int(step.Seconds())
			return a.runWithLog(cmd.Context(), func(source auditSource) error {
				stats, err := auditapi.Fetch[auditapi.Stats](cmd.Context(), source.Client, source.principal, &req)
				if err != nil {
					return err
				}
				if asJSON {
					return auditapi.WriteJSONLine(cmd.OutOrStdout(), stats)
				}
				p := newPrinter(cmd.OutOrStdout(), false)
				p.printStats(stats)
				return p.Flush()
			})
		},
	}
	cmd.Flags().Var(timeValue{&req.Since}, "since", "start at this time, date or duration ago (default 1h)")
	cmd.Flags().Var((*durationValue)(&step), "step", "length of each interval")
	cmd.Flags().StringVar(&req.Tenant, "tenant", "", "only this tenant's calls")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// printStats prints one row for each interval that has any calls or outcomes, and then the totals by upstream and tool.
func (p *printer) printStats(stats *auditapi.Stats) {
	var columnNames []string
	for _, name := range render.CountColumnNames {
		columnNames = append(columnNames, strings.ToUpper(name))
	}
	rows := [][]string{slices.Concat([]string{"FROM (UTC)"}, columnNames, []string{"LAG"})}
	for _, point := range stats.Points {
		if point.Counts != (auditapi.Counts{}) {
			rows = append(rows, slices.Concat([]string{point.Start.Time().Format(time.DateTime)}, render.FormatCounts(point.Counts), []string{render.FormatMillis(point.MaxLagMillis)}))
		}
	}
	if len(rows) == 1 {
		p.printHint("There were no calls.")
		return
	}
	p.printTable(rows)
	rows = [][]string{append([]string{"UPSTREAM AND TOOL"}, columnNames...)}
	for _, row := range render.BuildCountRows(stats) {
		if row.Level == "tool" {
			row.Name = "  " + row.Name
		}
		rows = append(rows, append([]string{row.Name}, row.Cells...))
	}
	p.printLine(stylePlain, "")
	p.printTable(rows)
	p.printHint("Times are in milliseconds.")
}
