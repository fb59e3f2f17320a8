package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"writ/events"
	"writ/events/api"
	"writ/events/canon"
	"writ/services/console/render"
)

const (
	// operatorCallTTL is the lifetime of the operator token for a call. It must exceed the call's wait for approval.
	operatorCallTTL = 24 * time.Hour
	// maxLongPollTimeout is the longest wait of one HTTP request.
	maxLongPollTimeout = 30 * time.Second

	noteFlagUsage    = "note to record in the audit log; the agent does not see it"
	messageFlagUsage = "message that the agent reads with the outcome"
)

func init() {
	commandFactories = append(commandFactories,
		newActionCommandFactory("deny", "denied", "Deny calls that have not started"),
		newActionCommandFactory("withdraw", "withdrew approval of", "Withdraw your approval of calls that have not started"),
		newActionCommandFactory("cancel", "cancelled", "Cancel calls or plans; an effect that has already started continues"),
		newActionCommandFactory("release", "released", "Release the leases that operations hold"),
		newDerivedCommandFactory("repeat", "Deliberately run a finished operation again"),
		newDerivedCommandFactory("compensate", "Undo an effect, with the compensation configured for its tool"),
		newOpCommand, newResolveCommand, newCallCommand,
	)
}

// newActionCommandFactory returns the factory of a command that posts verb to each operation given.
func newActionCommandFactory(verb, pastTense, short string) func(*app) *cobra.Command {
	return func(a *app) *cobra.Command {
		var request api.DenyRequest // Without a message, it encodes like an api.NoteRequest.
		cmd := &cobra.Command{Use: verb + " OP...", Short: short, Args: cobra.MinimumNArgs(1)}
		cmd.Flags().StringVar(&request.Note, "note", "", noteFlagUsage)
		if verb == "deny" {
			cmd.Flags().StringVar(&request.Message, "message", "", messageFlagUsage)
		}
		return a.bindAPICommand(cmd, func(s *invocation, ids []string) error {
			return runForEach(ids, func(id string) error {
				op, err := postJSON[api.Operation](s.ctx, s.apiClient, buildOperationPath(id)+"/"+verb, request)
				if err != nil {
					return err
				}
				return printResult(s.printer, op, func() {
					if verb == "cancel" && op.State != events.NotStarted {
						s.printActionResult("requested cancellation of", op)
					} else {
						s.printActionResult(pastTense, op)
					}
				})
			})
		})
	}
}

func newResolveCommand(a *app) *cobra.Command {
	var resolution api.Resolution
	cmd := &cobra.Command{
		Use: "resolve OP --as committed|not_started", Short: "Record what happened to an operation whose outcome is unknown", Args: cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			if resolution.State != events.Committed && resolution.State != events.NotStarted {
				return newUsageError("--as must be committed (the effect happened) or not_started (it did not)")
			}
			return nil
		},
	}
	cmd.Flags().StringVar((*string)(&resolution.State), "as", "", "committed if the effect happened; not_started if it did not, which allows the call to be made again")
	cmd.Flags().StringVar(&resolution.Note, "note", "", "your evidence, to record in the audit log")
	return a.bindAPICommand(cmd, func(s *invocation, ids []string) error {
		op, err := postJSON[api.Operation](s.ctx, s.apiClient, buildOperationPath(ids[0])+"/resolve", resolution)
		if err != nil {
			return err
		}
		return printResult(s.printer, op, func() { s.printActionResult("resolved", op) })
	})
}

func newOpCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "op (OP | --key KEY)", Short: "Show one operation: its state, caller, arguments and result"}
	key := cmd.Flags().String("key", "", "find the operation by its idempotency key")
	subject := cmd.Flags().String("subject", "", "with --key: the subject that used the key (default: your own)")
	tenant := cmd.Flags().String("tenant", "", "with --key: the subject's tenant")
	timeout := addDurationFlag(cmd.Flags(), "wait", 0, "wait this long for the operation to finish")
	original := cmd.Flags().Bool("original", false, "print an effect's unfiltered result as JSON; this access is recorded")
	getLimits := addFullFlag(cmd, render.DetailLimits)
	cmd.Args = func(_ *cobra.Command, ids []string) error {
		switch {
		case len(ids) > 1:
			return fmt.Errorf("got %d operation IDs: specify exactly one operation", len(ids))
		case len(ids) == 1 && *key != "":
			return fmt.Errorf("got both an operation ID (%q) and --key (%q): specify exactly one operation", ids[0], *key)
		case len(ids) == 0 && *key == "":
			return errors.New("got neither an operation ID nor --key: specify exactly one operation, by its ID or with --key")
		}
		return nil
	}
	return a.bindAPICommand(cmd, func(s *invocation, ids []string) error {
		path := "/v1/operations?" + url.Values{"key": {*key}, "subject": {*subject}, "tenant": {*tenant}}.Encode() + "&"
		if len(ids) == 1 {
			path = buildOperationPath(ids[0]) + "?"
		}
		op, err := s.waitForOperation(path, *timeout)
		if hasRefusalReason(err, events.NotFound) && *key != "" && *subject == "" && s.isOperator() {
			return fmt.Errorf("%w\nidempotency keys are scoped to a subject: specify the subject with --subject", err)
		} else if err != nil {
			return err
		}
		if *original {
			return s.printOriginal(op.ID)
		}
		return printResult(s.printer, op, func() { s.printCard(op, getLimits()) })
	})
}

// printOriginal prints the unfiltered MCP result, or JSON-RPC error, of an effect.
func (i *invocation) printOriginal(id string) error {
	original, err := postJSON[api.OriginalResult](i.ctx, i.apiClient, buildOperationPath(id)+"/original", emptyBody{})
	if err != nil {
		return err
	}
	i.asJSON = true // JSON output escapes invisible characters without changing the value.
	if original.Error != nil {
		return printResult(i.printer, original.Error, nil)
	}
	return printResult(i.printer, original.Result, nil)
}

// hasRefusalReason reports whether err is a refusal with the given reason.
func hasRefusalReason(err error, reason events.Reason) bool {
	refusal, ok := errors.AsType[*events.Refusal](err)
	return ok && refusal.Code == reason
}

// waitForOperation returns the operation at path, which must end in ? or &, once it has finished or timeout has passed.
func (i *invocation) waitForOperation(path string, timeout time.Duration) (*api.Inspection, error) {
	for deadline := time.Now().Add(timeout); ; {
		pollTimeout := min(max(time.Until(deadline), 0), maxLongPollTimeout).Truncate(time.Millisecond)
		op, err := getJSON[api.Inspection](i.ctx, i.apiClient, path+"wait="+pollTimeout.String())
		if err != nil || !op.State.IsRunning() || pollTimeout < maxLongPollTimeout {
			return op, err
		}
	}
}

// checkOutcome returns an error unless op has taken effect.
func checkOutcome(op *api.Operation) error {
	if op.State.HasTakenEffect() || op.DryRun && op.State.IsRunning() {
		return nil
	}
	return fmt.Errorf("%s: the operation is %s", cmp.Or(string(op.Reason), "not done"), op.State)
}

// readArguments reads a JSON document that is given inline, as @FILE, or as - for standard input.
func readArguments(cmd *cobra.Command, value string) (args []byte, err error) {
	if path, isFile := strings.CutPrefix(value, "@"); isFile {
		args, err = os.ReadFile(path)
	} else if args = []byte(value); value == "-" {
		args, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), canon.MaxBytes+1))
	}
	if err == nil {
		_, err = canon.Canonicalize(args)
	}
	if err != nil {
		return nil, newUsageError("cannot read the JSON arguments: %w", err)
	}
	return args, nil
}

func newCallCommand(a *app) *cobra.Command {
	var intent api.Intent
	cmd := &cobra.Command{
		Use: "call TOOL [ARGS]", Short: "Call a tool through writ", Args: cobra.RangeArgs(1, 2),
		Long:    "Call a tool through writ. ARGS is JSON, @FILE, or - for standard input. The exit code is 0 only if the call committed or, with --dry-run, would not be refused.",
		Example: `  writ call refund '{"payment_id": "p1", "amount": 20}' --key refund-p1 --wait 5m`,
	}
	flags := cmd.Flags()
	flags.StringVar(&intent.Key, "key", "", "idempotency key; rerunning the command with the same key is safe (default: a new key)")
	expectedVersion := flags.Uint64("expect", 0, "version that the tool's object must have")
	flags.StringVar(&intent.Lease, "lease", "", "lease the tool's object for this long")
	flags.Uint64Var(&intent.Fence, "fence", 0, "fencing number of the lease that you hold")
	flags.StringVar(&intent.Approval, "approval", "", "ID of the approval that the call relies on")
	flags.StringVar(&intent.Correlation, "correlation", "", "ID by which the audit groups related calls")
	flags.StringVar(&intent.Run, "run", "", "name of the conversation or task that the call belongs to; requires --turn")
	flags.StringVar(&intent.Turn, "turn", "", "ID of the model response that made the call")
	flags.StringSliceVar(&intent.Seen, "seen", nil, "IDs of the run's operations whose outcomes you have seen")
	flags.StringVar(&intent.Justification, "justification", "", "why the call is needed, for its approver")
	flags.BoolVar(&intent.DryRun, "dry-run", false, "show the state that the call would reach, without recording or running it")
	reportOutcome := addOutcomeFlags(cmd)
	cmd.PreRunE = func(cmd *cobra.Command, args []string) (err error) {
		if flags.Changed("expect") {
			intent.Expect = expectedVersion
		}
		if intent.Tool = args[0]; len(args) == 2 {
			intent.Args, err = readArguments(cmd, args[1])
		}
		return err
	}
	return a.bindAPICommand(cmd, func(s *invocation, _ []string) error {
		intent.Key, s.tokenTTL = cmp.Or(intent.Key, events.NewID()), operatorCallTTL
		op, err := postJSON[api.Operation](s.ctx, s.apiClient, "/v1/intents", intent)
		if _, isRefusal := errors.AsType[*events.Refusal](err); err != nil && !intent.DryRun && (!isRefusal || hasRefusalReason(err, events.NoAnswer)) {
			return fmt.Errorf("%w\nthe call may have run: retry only with --key %s", err, intent.Key)
		} else if err != nil {
			return err
		}
		return reportOutcome(s, op)
	})
}

// newDerivedCommandFactory returns the factory of a command that creates a new operation from an existing one.
func newDerivedCommandFactory(verb, short string) func(*app) *cobra.Command {
	return func(a *app) *cobra.Command {
		cmd := &cobra.Command{
			Use: verb + " OP", Short: short, Args: cobra.ExactArgs(1),
			Long: short + ". This creates a new call, which is authorized like any other, so it requires a token of the operation's subject.",
		}
		var request api.DeriveRequestBody
		cmd.Flags().StringVar(&request.Key, "key", "", "idempotency key of the new operation")
		reportOutcome := addOutcomeFlags(cmd)
		return a.bindAPICommand(cmd, func(s *invocation, ids []string) error {
			s.tokenTTL = operatorCallTTL
			op, err := postJSON[api.Operation](s.ctx, s.apiClient, buildOperationPath(ids[0])+"/"+verb, request)
			if hasRefusalReason(err, events.NotFound) && s.isOperator() {
				return fmt.Errorf("%w\nthe operator can do this only for its own operations; for another subject's, set WRIT_TOKEN to the output of: writ token --subject S --person", err)
			} else if err != nil {
				return err
			}
			return reportOutcome(s, op)
		})
	}
}

// addOutcomeFlags adds --wait and --full to a command that creates an operation. The returned function waits for the operation,
// prints it, and returns an error unless it took effect.
func addOutcomeFlags(cmd *cobra.Command) func(*invocation, *api.Operation) error {
	timeout := addDurationFlag(cmd.Flags(), "wait", 0, "if the call needs approval, wait this long for the outcome")
	getLimits := addFullFlag(cmd, render.DetailLimits)
	return func(s *invocation, op *api.Operation) error {
		if op.State.IsRunning() && *timeout > 0 && !op.DryRun {
			cmd.PrintErrf("%s is %s; waiting\n", op.ID, op.State)
			finished, err := s.waitForOperation(buildOperationPath(op.ID)+"?", *timeout)
			if err != nil {
				return err
			}
			op = &finished.Operation
		}
		return cmp.Or(printResult(s.printer, op, func() {
			s.printCard(&api.Inspection{Operation: *op}, getLimits())
			if op.DryRun {
				s.printRow("dry run", stylePlain, "nothing was recorded or run")
			} else if op.Replayed {
				s.printRow("replayed", stylePlain, "this is the recorded outcome of an earlier call; nothing ran again")
			}
			s.printRow("next", stylePlain, op.Next)
		}), checkOutcome(op))
	}
}
