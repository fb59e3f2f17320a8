package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"writ/events/auditapi"
)

func newAuditLogCommand(a *app) *cobra.Command {
	var query auditapi.Query
	var lastCount int
	var follow, asJSON, asCSV bool
	cmd := &cobra.Command{Use: "log [FILE]", Short: "Print the records of the log, or of an export file", Args: cobra.MaximumNArgs(1)}
	trust := addTrustFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if lastCount < 0 || follow && (len(args) > 0 || query.Until != 0) {
			return newUsageError("--last must not be negative, and --follow cannot be combined with an export file or --until")
		}
		newRecordPrinter := auditapi.NewTextPrinter
		if asJSON {
			newRecordPrinter = auditapi.NewJSONLinesPrinter
		} else if asCSV {
			newRecordPrinter = auditapi.NewCSVPrinter
		}
		return a.runWithLogOrExport(cmd, args, trust, func(source auditSource) error {
			if follow && !source.isLive {
				return errors.New("--follow requires a running server, but the source is an export file or a stopped server's log: start a server with writ serve, or omit --follow")
			}
			err := printLog(cmd.Context(), source, query, lastCount, follow, newRecordPrinter(cmd.OutOrStdout()))
			if follow && cmd.Context().Err() != nil {
				return nil
			}
			return err
		})
	}
	flags := cmd.Flags()
	flags.Var(timeValue{&query.Since}, "since", "only records since this time, date or duration ago")
	flags.Var(timeValue{&query.Until}, "until", "only records until this time, date or duration ago")
	flags.StringVar(&query.Tenant, "tenant", "", "only this tenant's records")
	flags.StringVar(&query.Subject, "subject", "", "only records of calls made on behalf of this subject")
	flags.StringVar(&query.Actor, "actor", "", "only this agent's records")
	flags.StringVar(&query.Principal, "by", "", "only actions by this user or agent, such as approvals, and calls under their standing approvals")
	flags.StringVar(&query.Tool, "tool", "", "only calls of this tool")
	flags.StringVar(&query.Object, "object", "", "only records about this object, as TYPE:ID or ID")
	flags.StringVar(&query.Once, "once", "", "only calls with this once value, or with this JSON array of values")
	flags.StringVar(&query.IdempotencyKey, "idempotency-key", "", "only calls with this idempotency key")
	flags.StringVar(&query.Run, "run", "", "only calls in the run with this name")
	flags.StringVar(&query.Find, "find", "", "only records with this operation ID, key, once value, object, run, trace or correlation ID")
	flags.StringVar(&query.Event, "event", "", "only events of this kind that concern no operation, such as admin_act or token_minted")
	flags.StringVar(&query.Trace, "trace", "", "only records with this trace ID")
	flags.StringVar(&query.Correlation, "correlation", "", "only records with this correlation ID")
	flags.StringVar(&query.Op, "op", "", "only this operation's records")
	flags.StringVar((*string)(&query.State), "state", "", "only records that moved an operation into this state")
	flags.StringVar((*string)(&query.Reason), "reason", "", "only records with this reason")
	flags.BoolVar(&query.Disclose, "disclose", false, "include arguments, results and facts")
	flags.IntVarP(&lastCount, "last", "n", 0, "only the last N records")
	flags.BoolVarP(&follow, "follow", "f", false, "keep printing new records as they are appended")
	flags.BoolVar(&asJSON, "json", false, "print JSON, one object per line")
	flags.BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	return cmd
}

func printLog(ctx context.Context, source auditSource, query auditapi.Query, lastCount int, follow bool, printRecords auditapi.Printer) error {
	query.Limit = auditapi.MaxLimit
	if lastCount > 0 {
		records, endCursor, err := fetchLastRecords(ctx, source, query, lastCount)
		if err != nil {
			return err
		}
		if err := printRecords(records); err != nil || !follow {
			return err
		}
		query.Cursor = endCursor
	}
	// Printing one page overlaps with fetching the next.
	query.Wait = follow
	pages := make(chan []auditapi.Record)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(pages)
		for hasMore := true; hasMore; {
			page, err := source.Search(ctx, source.principal, query)
			if err != nil {
				return err
			}
			select {
			case pages <- page.Records:
			case <-ctx.Done():
				return ctx.Err()
			}
			query.Cursor, hasMore = page.NextCursor, page.HasMore || follow
		}
		return nil
	})
	group.Go(func() error {
		for records := range pages {
			if err := printRecords(records); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

// fetchLastRecords returns the last count records that match query, oldest first, and the cursor that follows them.
func fetchLastRecords(ctx context.Context, source auditSource, query auditapi.Query, count int) (records []auditapi.Record, endCursor string, err error) {
	for hasMore := true; hasMore && len(records) < count; {
		query.NewestFirst, query.Limit = true, min(count-len(records), auditapi.MaxLimit)
		page, err := source.Search(ctx, source.principal, query)
		if err != nil {
			return nil, "", err
		}
		if endCursor == "" {
			endCursor = page.EndCursor
		}
		records, query.Cursor, hasMore = append(records, page.Records...), page.NextCursor, page.HasMore
	}
	records = records[:min(count, len(records))]
	slices.Reverse(records)
	return records, endCursor, nil
}

func newAuditExplainCommand(a *app) *cobra.Command {
	var disclose, asJSON bool
	cmd := &cobra.Command{Use: "explain OP [FILE]", Short: "Show one operation's full history, from its grant to its outcome", Args: cobra.RangeArgs(1, 2)}
	trust := addTrustFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// The history includes what approvers saw, if the reader is entitled to see payloads.
		isEntitled := len(args) > 1 || os.Getenv("WRIT_TOKEN") == ""
		req := &auditapi.Request{Topic: auditapi.TopicExplain, Op: args[0], Disclose: disclose || isEntitled}
		return a.runWithLogOrExport(cmd, args[1:], trust, func(source auditSource) error {
			history, err := auditapi.Fetch[auditapi.OperationHistory](cmd.Context(), source.Client, source.principal, req)
			if err != nil {
				return err
			}
			for _, records := range [][]auditapi.Record{history.Authority, history.Approval, history.Records} {
				for i := 0; i < len(records) && !disclose; i++ {
					records[i].Payloads = nil
				}
			}
			return printAuditResult(cmd, asJSON, history)
		})
	}
	cmd.Flags().BoolVar(&disclose, "disclose", false, "include every record's payloads")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func printAuditResult[T fmt.Stringer](cmd *cobra.Command, asJSON bool, result T) error {
	if asJSON {
		return auditapi.WriteJSONLine(cmd.OutOrStdout(), result)
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), result)
	return err
}
