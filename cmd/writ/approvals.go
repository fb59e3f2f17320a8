package main

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/api"
	"writ/services/console/render"
)

// defaultListLimit is the number of operations that a list shows without --limit or --json.
const defaultListLimit = 20

func init() {
	commandFactories = append(commandFactories, newApprovalsCommand, newInboxCommand, newApproveCommand, newStandingCommand)
}

func newApprovalsCommand(a *app) *cobra.Command {
	cmd := newListCommand(a, "approvals", "List the calls that await approval, with exactly what each would do", "Nothing awaits approval.")
	watch, runList := cmd.Flags().Bool("watch", false, "show calls as they arrive, and decide each with one key press"), cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *watch {
			return a.watchApprovals(cmd)
		}
		return runList(cmd, args)
	}
	return cmd
}

func newInboxCommand(a *app) *cobra.Command {
	return newListCommand(a, "inbox", "List everything that needs your attention: approvals, unknown outcomes, alarms and withheld tools", "Nothing needs your attention.")
}

// newListCommand returns a command that prints the operations at /v1/name as cards, or emptyMessage if there are none.
func newListCommand(a *app, name, short, emptyMessage string) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs}
	limit := cmd.Flags().Uint("limit", 0, fmt.Sprintf("maximum number of operations to show (default %d; all with --json)", defaultListLimit))
	after := cmd.Flags().String("after", "", "start the list after this operation")
	runName := cmd.Flags().String("run", "", "show only the operations of this run")
	getLimits := addFullFlag(cmd, render.ListLimits)
	return a.bindAPICommand(cmd, func(s *invocation, _ []string) error {
		remainingCount, shownCount, hintsNeeded := int(*limit), 0, map[bool]bool{}
		host, enclosingHost := detectAgentHost(), ""
		if remainingCount <= 0 {
			remainingCount = map[bool]int{false: defaultListLimit, true: 1 << 30}[s.asJSON]
		}
		for cursor := *after; ; {
			query := url.Values{"limit": {strconv.Itoa(min(remainingCount, 1000))}, "after": {cursor}, "run": {*runName}}
			page, err := getJSON[api.Inbox](s.ctx, s.apiClient, "/v1/"+name+"?"+query.Encode())
			if err != nil {
				return err
			}
			for _, op := range page.Operations {
				if err := printResult(s.printer, op, func() { s.printCard(op, getLimits()); s.printLine(stylePlain, "") }); err != nil {
					return err
				}
				if kind := agenthost.FindCommonKind(host, op.Caller.Host); kind != "" {
					enclosingHost = kind
				} else {
					hintsNeeded[op.State == events.AwaitingApproval] = true
				}
			}
			if remainingCount, shownCount, cursor = remainingCount-len(page.Operations), shownCount+len(page.Operations), page.Next; cursor != "" && remainingCount > 0 {
				continue
			}
			if cursor != "" {
				s.printHint("Showing %s of %s. For more: writ %s --after %s%s", render.FormatNumber(shownCount), render.FormatNumber(page.Total), name, cursor,
					map[bool]string{true: ", with the same --run"}[*runName != ""])
			}
			if enclosingHost != "" {
				s.printHint("This command is running inside %s, so it cannot approve or deny calls from %[1]s. Use a terminal outside that agent host.", enclosingHost)
			}
			hasWithheldTools := false
			if name == "inbox" && *runName == "" && *after == "" {
				if hasWithheldTools, err = s.printWithheldTools(); err != nil {
					return err
				}
			}
			if enclosingHost == "" && !hasWithheldTools || len(hintsNeeded) > 0 {
				s.printListHints(hintsNeeded[true], hintsNeeded[false], emptyMessage)
			}
			return nil
		}
	})
}

func (i *invocation) printListHints(hasApprovals, hasUnsettled bool, emptyMessage string) {
	if hasApprovals {
		i.printHint("Run writ approve OP or writ deny OP. To also allow later calls of that tool: writ approve OP --for 8h")
	}
	if hasUnsettled {
		i.printHint("Check in the tool's own service whether the effect happened, then run: writ resolve OP --as committed|not_started")
	}
	if !hasApprovals && !hasUnsettled {
		i.printHint("%s", emptyMessage)
	}
}

// addFullFlag adds --full to cmd, and returns a function that gives the display limits once the flags are parsed.
func addFullFlag(cmd *cobra.Command, defaultLimits render.DisplayLimits) func() render.DisplayLimits {
	full := cmd.Flags().Bool("full", false, "show all values without truncation")
	return func() render.DisplayLimits {
		if *full {
			return render.NoLimits
		}
		return defaultLimits
	}
}

func newApproveCommand(a *app) *cobra.Command {
	var request api.ApproveRequest
	var standingRequest api.StandingApprovalRequest
	cmd := &cobra.Command{
		Use:   "approve [OP...]",
		Short: "Approve calls, edit and approve one, or create a standing approval",
		Example: "  writ approve OP\n  writ approve OP --args '{\"amount\": 40}'\n  writ approve OP --for 8h\n" +
			"  writ approve --for 1h --tools 'browser_*' --uses 200\n  writ approve --for 1h --tools refund --when 'args.amount <= 50'",
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Note, "note", "", noteFlagUsage)
	flags.StringVar(&request.Message, "message", "", messageFlagUsage)
	editedArgs := flags.String("args", "", "approve these arguments instead of the call's: JSON, @FILE, or - for standard input")
	timeout := addDurationFlag(flags, "wait", 0, "wait this long for the outcome, and fail unless the call commits")
	duration := addDurationFlag(flags, "for", 0, "create a standing approval for this duration; with OP, it covers that call's agent and, by default, its tool")
	flags.StringSliceVar(&standingRequest.Tools, "tools", nil, "with --for: tool names or patterns to cover")
	maxUses := flags.Int("uses", 0, "with --for: maximum number of calls to cover (default 1000)")
	flags.StringVar(&standingRequest.Condition, "when", "", "with --for: CEL condition that each call must satisfy")
	flags.StringSliceVar(&standingRequest.Objects, "objects", nil, "with --for: only these objects, as type:id")
	flags.BoolVar(&standingRequest.SkipWaiting, "skip-waiting", false, "with --for: do not approve the other calls that already await approval")
	flags.StringVar(&standingRequest.Tenant, "tenant", "", "with --for and no OP: the tenant")
	flags.StringVar(&standingRequest.Subject, "subject", "", "with --for and no OP: cover only this subject's agents")
	flags.StringSliceVar(&standingRequest.Actors, "actor", nil, "with --for and no OP: cover only this agent and its delegates")
	cmd.PreRunE = func(cmd *cobra.Command, ops []string) (err error) {
		for _, name := range []string{"tools", "uses", "when", "objects", "skip-waiting", "tenant", "subject", "actor"} {
			if flags.Changed(name) && !flags.Changed("for") {
				return newUsageError("--%s applies to a standing approval, which needs a duration: add --for, such as --for 8h", name)
			}
		}
		if flags.Changed("uses") {
			standingRequest.MaxUses = maxUses
		}
		switch {
		case flags.Changed("for") && (*duration <= 0 || len(ops) > 1):
			return newUsageError("--for requires a positive duration and at most one operation")
		case flags.Changed("for"):
			standingRequest.Duration, request.StandingApproval = duration.String(), &standingRequest
		case len(ops) == 0:
			return newUsageError("specify the operation to approve: writ approvals lists them")
		case flags.Changed("args") && len(ops) > 1:
			return newUsageError("--args requires exactly one operation")
		case flags.Changed("args"):
			request.Args, err = readArguments(cmd, *editedArgs)
		}
		return err
	}
	cmd.MarkFlagsMutuallyExclusive("args", "for")
	cmd.MarkFlagsMutuallyExclusive("message", "for")
	return a.bindAPICommand(cmd, func(s *invocation, ops []string) error {
		if len(ops) > 0 {
			return runForEach(ops, func(id string) error { return s.approveOperation(id, &request, *timeout) })
		}
		standing, err := postJSON[api.StandingApprovalInfo](s.ctx, s.apiClient, "/v1/standings", standingRequest)
		if err != nil {
			return err
		}
		return printResult(s.printer, standing, func() { s.printStandingApproval(standing, false) })
	})
}

// runForEach calls action for every ID, even after a failure, and joins the errors.
func runForEach(ids []string, action func(id string) error) error {
	var errs []error
	for _, id := range ids {
		if err := action(id); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", id, err))
		}
	}
	return errors.Join(errs...)
}

func (i *invocation) approveOperation(id string, request *api.ApproveRequest, timeout time.Duration) error {
	op, err := postJSON[api.ApproveResponse](i.ctx, i.apiClient, buildOperationPath(id)+"/approve", request)
	if err != nil {
		return err
	}
	if timeout > 0 {
		finished, err := i.waitForOperation(buildOperationPath(op.ID)+"?", timeout)
		if err != nil {
			return err
		}
		op.Operation = finished.Operation
	}
	err = printResult(i.printer, op, func() {
		i.printActionResult("approved", &op.Operation)
		if op.ID != id {
			i.printRow("replaces", stylePlain, id)
		}
		if op.State == events.AwaitingApproval && op.Approval != nil {
			i.printRow("approved by", styleGreen, strings.Join(render.ListVoters(op.Approval), ", "))
			i.printRow("needs", styleYellow, "approval by "+render.DescribeApprovers(op.Approval.Quorums, "its subject"))
		}
		if op.StandingApproval != nil {
			i.printStandingApproval(op.StandingApproval, true)
		}
	})
	if err == nil && timeout > 0 {
		return checkOutcome(&op.Operation)
	}
	return err
}

func newStandingCommand(a *app) *cobra.Command {
	runList := func(s *invocation, _ []string) error {
		response, err := getJSON[api.StandingApprovalList](s.ctx, s.apiClient, "/v1/standings")
		if err != nil {
			return err
		}
		if len(response.StandingApprovals) == 0 {
			s.printHint("There are no standing approvals. To create one: writ approve --for DURATION --tools PATTERN")
		}
		for _, standing := range response.StandingApprovals {
			err = errors.Join(err, printResult(s.printer, standing, func() { s.printStandingApproval(&standing, false); s.printLine(stylePlain, "") }))
		}
		return err
	}
	runRevoke := func(s *invocation, ids []string) error {
		return runForEach(ids, func(id string) error {
			if _, err := postJSON[emptyBody](s.ctx, s.apiClient, "/v1/standings/"+escapePathSegment(id)+"/revoke", emptyBody{}); err != nil {
				return err
			}
			return printResult(s.printer, map[string]string{"revoked": id}, func() { s.printLine(stylePlain, "revoked %s", id) })
		})
	}
	cmd := a.bindAPICommand(&cobra.Command{Use: "standing", Short: "List the active standing approvals", Args: cobra.NoArgs}, runList)
	cmd.AddCommand(
		a.bindAPICommand(&cobra.Command{Use: "list", Short: cmd.Short, Args: cobra.NoArgs}, runList),
		a.bindAPICommand(&cobra.Command{Use: "revoke ID...", Short: "Revoke standing approvals", Args: cobra.MinimumNArgs(1)}, runRevoke),
	)
	return cmd
}
