package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"writ/events/auditapi"
)

func newAuditApprovalsCommand(a *app) *cobra.Command {
	query := auditapi.Query{OnlyApprovals: true}
	var asJSON, asCSV bool
	cmd := &cobra.Command{Use: "approvals [FILE]", Short: "Report each person's approvals over a period, including standing approvals", Args: cobra.MaximumNArgs(1)}
	trust := addTrustFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var report auditapi.ApprovalReport
		if err := a.runWithLogOrExport(cmd, args, trust, func(source auditSource) error {
			return printLog(cmd.Context(), source, query, 0, false, func(records []auditapi.Record) error { report.AddRecords(records); return nil })
		}); err != nil {
			return err
		}
		rows := report.ListRows(query.Principal)
		if asCSV {
			return auditapi.WriteApprovalsCSV(cmd.OutOrStdout(), rows)
		}
		p := newPrinter(cmd.OutOrStdout(), asJSON)
		if !asJSON {
			p.printApprovalReport(rows)
		}
		for i := 0; asJSON && i < len(rows); i++ {
			if err := printResult(p, rows[i], nil); err != nil {
				return err
			}
		}
		return p.Flush()
	}
	flags := cmd.Flags()
	flags.Var(timeValue{&query.Since}, "since", "start of the period: a time, a date or a duration ago")
	flags.Var(timeValue{&query.Until}, "until", "end of the period; a date means its start")
	flags.StringVar(&query.Tenant, "tenant", "", "only this tenant's approvals")
	flags.StringVar(&query.Principal, "by", "", "only this person's approvals")
	flags.BoolVar(&asJSON, "json", false, "print JSON, one object per line")
	flags.BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	return cmd
}

// printApprovalReport prints rows, which are ordered by person and tenant, and then the totals of each person.
func (p *printer) printApprovalReport(rows []auditapi.Approval) {
	if len(rows) == 0 {
		p.printHint("There were no approvals.")
		return
	}
	table := [][]string{{"PERSON", "TENANT", "TIME (UTC)", "KIND", "OPERATION", "TOOL", "FOR", "VIA"}}
	totals := [][]string{{"PERSON", "TENANT", "APPROVED", "STANDING ISSUED", "CALLS UNDER STANDING", "PLAN STEPS", "WITHDRAWN OR VOID"}}
	counts := map[auditapi.ApprovalKind]int{}
	for i, row := range rows {
		table = append(table, []string{row.Person, row.Tenant, row.Time.Time().Format(time.DateTime), string(row.Kind), row.OpID, row.Tool, row.Subject, string(row.Channel)})
		if counts[row.Kind]++; i+1 == len(rows) || rows[i+1].Person != row.Person || rows[i+1].Tenant != row.Tenant {
			totals = append(totals, []string{
				row.Person, row.Tenant, fmt.Sprint(counts[auditapi.ApprovalVote] + counts[auditapi.ApprovalEdit]), fmt.Sprint(counts[auditapi.ApprovalStandingIssued]),
				fmt.Sprint(counts[auditapi.ApprovalStandingUsed]), fmt.Sprint(counts[auditapi.ApprovalPlanStep]), fmt.Sprint(counts[auditapi.ApprovalWithdrawn] + counts[auditapi.ApprovalVoid]),
			})
			clear(counts)
		}
	}
	p.printTable(table)
	p.printLine(stylePlain, "")
	p.printTable(totals)
}
