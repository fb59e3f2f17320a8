package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"writ/bus/datadir"
	"writ/cmd/writ/activity"
	"writ/events"
	"writ/events/auditapi"
	"writ/services/console/render"
)

func init() { commandFactories = append(commandFactories, newActivityCommand) }

func newActivityCommand(a *app) *cobra.Command {
	filter := auditapi.Filter{Since: events.Now().Add(-24 * time.Hour)}
	cmd := &cobra.Command{
		Use: "activity [--since yesterday]", Short: "List recent calls and what they acted on, by project and host", Args: cobra.NoArgs,
		PreRunE: rejectEmptyValues,
	}
	flags := cmd.Flags()
	flags.Var(timeValue{&filter.Since}, "since", "only calls since this time, date or duration ago, or since today or yesterday")
	flags.Lookup("since").DefValue = "24h"
	flags.StringVar(&filter.Subject, "subject", "", "only calls made on behalf of this subject")
	effectsOnly, asJSON := flags.Bool("effects", false, "omit reads"), flags.Bool("json", false, "print JSON, one object per line")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.runWithCallLog(cmd.Context(), func(source auditSource) error {
			// Only the operator may read arguments from the log.
			calls, err := collectCalls(cmd.Context(), source, filter, os.Getenv("WRIT_TOKEN") == "")
			if err != nil {
				return err
			}
			p := newPrinter(cmd.OutOrStdout(), *asJSON)
			return errors.Join(p.printActivity(slices.DeleteFunc(calls, func(c *activity.Call) bool { return *effectsOnly && !c.IsEffect })), p.Flush())
		})
	}
	return cmd
}

// runWithCallLog is runWithLog for the commands that follow writ import, whose users do not run writ serve.
func (a *app) runWithCallLog(ctx context.Context, use func(auditSource) error) error {
	err := a.runWithLog(ctx, use)
	if errors.Is(err, datadir.ErrNoKeyring) {
		return fmt.Errorf("no call has been recorded in %s: after writ import, restart your agent host, or choose another directory with --data", a.dataDir)
	}
	return err
}

// collectCalls returns the calls whose records match filter, oldest first.
func collectCalls(ctx context.Context, source auditSource, filter auditapi.Filter, withArguments bool) ([]*activity.Call, error) {
	var collector activity.Collector
	query := auditapi.Query{Filter: filter, Disclose: withArguments, PayloadName: events.ArgumentsPayloadName}
	err := printLog(ctx, source, query, 0, false, collector.AddRecords)
	return collector.Calls, err
}

// formatCallOrigin returns the heading of call's group: its project and host, or else its subject and workload.
func formatCallOrigin(call *activity.Call) string {
	parts := []string{call.Project, call.Host}
	if call.Project == "" {
		parts = []string{call.Subject, call.Workload, call.Host}
	}
	if call.Tenant != events.DefaultTenant {
		parts = append(parts, "tenant "+call.Tenant)
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

func (p *printer) printActivity(calls []*activity.Call) error {
	if p.asJSON {
		for _, call := range calls {
			if err := printResult(p, call, nil); err != nil {
				return err
			}
		}
		return nil
	}
	var origins []string
	rowsByOrigin, requestCount := map[string][][]string{}, 0
	for _, call := range calls {
		origin := formatCallOrigin(call)
		if rowsByOrigin[origin] == nil {
			origins, rowsByOrigin[origin] = append(origins, origin), [][]string{{"  TIME", "OPERATION", "AGENT", "TOOL", "OUTCOME", "TARGET"}}
		}
		if call.RequestedApproval {
			requestCount++
		}
		rowsByOrigin[origin] = append(rowsByOrigin[origin], []string{
			"  " + call.Time.Time().Local().Format("Jan _2 15:04"), call.ID, call.Actor, call.Tool, describeCallOutcome(call), formatCallTargets(call),
		})
	}
	for _, origin := range origins {
		p.printLine(styleBold, "%s", origin)
		p.printTable(rowsByOrigin[origin])
		p.printLine(stylePlain, "")
	}
	p.printHint("%s, of which %s requested approval", render.FormatCount(len(calls), "call"), render.FormatNumber(requestCount))
	if requestCount > 2 {
		p.printHint("For rules that would have spared approvals, run: writ policy suggest")
	}
	return nil
}

func describeCallOutcome(call *activity.Call) string {
	switch {
	case call.State == events.NotStarted:
		return cmp.Or(string(call.Reason), string(call.State))
	case call.State == events.Committed && len(call.Approvers) > 0:
		return "committed, approved"
	}
	return string(call.State)
}

// formatCallTargets shows paths relative to the call's project.
func formatCallTargets(call *activity.Call) string {
	targets := slices.Clone(call.Targets)
	for i := 0; i < len(targets) && call.Project != ""; i++ {
		targets[i] = strings.TrimPrefix(targets[i], call.Project+"/")
	}
	return strings.Join(targets, "  ")
}
