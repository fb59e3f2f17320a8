package main

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"writ/cmd/writ/localserver"
	"writ/events"
	"writ/events/api"
	"writ/services/config"
	"writ/services/decide/policytest"
)

// explanation is a verdict with the condition of the rule that produced it.
type explanation struct {
	// Recorded is true if the verdict comes from the log, and false if it was evaluated against a configuration file.
	Recorded bool `json:"recorded"`
	*policytest.Verdict
	When config.Expr `json:"when,omitempty"`
}

func newPolicyExplainCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "explain (TOOL [ARGS] | --op OP)", Short: "Show which check or rule decides a call, and why",
		Long: "Show which check or rule decides a call, and why. No tool is called: --object and --facts supply the lookup results.\n" +
			"With --op, show what decided a recorded operation, and re-evaluate it against the configuration file if there is one.\n" +
			"JSON can be given inline, as @FILE, or as - for standard input.",
	}
	var call policytest.Call
	flags, source := cmd.Flags(), addPolicyFlags(cmd)
	opID, asJSON := flags.String("op", "", "explain this recorded operation"), flags.Bool("json", false, "print JSON, one object per line")
	flags.StringVar(&call.Caller.Subject, "subject", "someone", "user on whose behalf the agent acts")
	flags.StringVar(&call.Caller.Actor, "actor", "agent", "name of the agent")
	flags.StringVar(&call.Caller.Tenant, "tenant", events.DefaultTenant, "tenant of the subject")
	flags.StringVar(&call.Caller.Workload, "workload", "", "name of the software that holds the token")
	flags.StringVar(&call.Caller.Purpose, "purpose", "", "purpose of the grant")
	flags.StringArrayVar(&call.Caller.Scopes, "scope", nil, "scope of the token (repeatable)")
	flags.StringArrayVar(&call.Caller.Roles, "role", nil, "role of the token (repeatable)")
	flags.StringArrayVar(&call.Caller.Delegators, "delegator", nil, "agent that delegated to this one, outermost first (repeatable)")
	flags.StringVar(&call.Upstream, "upstream", "", "upstream, for an MCP method or an imported server's tool")
	flags.BoolVar(&call.Keyless, "keyless", false, "assume that the call has no idempotency key")
	flags.BoolVar(&call.Tainted, "tainted", false, "assume that the subject has read from an untrusted source")
	flags.BoolVar(&call.Missing, "missing", false, "assume that the object lookup returns an error")
	flags.Var(timeValue{&call.Now}, "now", "evaluate at this time")
	quotaUsed := flags.StringToString("quota-used", nil, "amount already charged to the call's key, as QUOTA=AMOUNT (repeatable)")
	object, facts := flags.String("object", "", "result of the object lookup, as JSON"), flags.String("facts", "", "results of the other lookups by name, as JSON")
	result := flags.String("result", "", "result of the tool, as JSON, to check whether the caller would receive it")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > 2:
			return fmt.Errorf("got %d command-line arguments, expected at most 2: a tool and its arguments as JSON", len(args))
		case len(args) > 0 && *opID != "":
			return fmt.Errorf("got both a tool (%q) and --op (%q): specify either a tool and its arguments, or an operation with --op", args[0], *opID)
		case len(args) == 0 && *opID == "":
			return errors.New("got neither a tool nor --op: specify either a tool and its arguments, or an operation with --op")
		}
		return rejectEmptyValues(cmd, args)
	}
	for _, name := range []string{"subject", "actor", "tenant", "workload", "purpose", "scope", "role", "delegator", "upstream", "keyless", "missing", "now", "object", "facts", "result", "quota-used"} {
		cmd.MarkFlagsMutuallyExclusive("op", name)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		p := newPrinter(cmd.OutOrStdout(), *asJSON)
		if *opID != "" {
			return errors.Join(a.explainRecorded(cmd, p, *opID, *source, call.Tainted), p.Flush())
		}
		readJSON := func(flagValue string) (value jsontext.Value) {
			if flagValue != "" && err == nil {
				value, err = readArguments(cmd, flagValue)
			}
			return value
		}
		call.Tool, call.Args, call.Object, call.Result = args[0], readJSON(append(args, "")[1]), readJSON(*object), readJSON(*result)
		if factsJSON := readJSON(*facts); factsJSON != nil && json.Unmarshal(factsJSON, &call.Facts) != nil {
			return newUsageError(`--facts must be a JSON object, such as {"payment": {"amount": 5}}`)
		}
		if err != nil {
			return err
		}
		if call.QuotaUsed, err = parseQuotaUsage(*quotaUsed); err != nil {
			return err
		}
		return errors.Join(a.explainCall(cmd, p, *source, &call), p.Flush())
	}
	return cmd
}

// parseQuotaUsage parses the amounts of --quota-used.
func parseQuotaUsage(textByQuota map[string]string) (map[string]config.Decimal, error) {
	amountsByQuota := map[string]config.Decimal{}
	for name, text := range textByQuota {
		var amount config.Decimal
		if err := amount.UnmarshalText([]byte(text)); err != nil {
			return nil, newUsageError("--quota-used %s=%s: %v", name, text, err)
		}
		amountsByQuota[name] = amount
	}
	return amountsByQuota, nil
}

func (a *app) explainCall(cmd *cobra.Command, p *printer, source policySource, call *policytest.Call) error {
	catalogSource, err := a.loadCatalogSource(cmd, source)
	if err != nil {
		return err
	}
	verdict, errCall := policytest.Evaluate(catalogSource, call, events.Now())
	policy, errPolicy := config.ParsePolicy(catalogSource.Policy)
	if err := errors.Join(errCall, errPolicy); err != nil {
		return err
	}
	e := explanation{Verdict: verdict}
	for i, rule := range slices.Backward(policy.Rules) {
		if cmp.Or(rule.Name, fmt.Sprint("rule ", i+1)) == verdict.Rule {
			e.When = rule.Condition
		}
	}
	return p.printExplanation(call.Tool+", under "+cmp.Or(source.configPath, localserver.ConfigFile), e)
}

// explainRecorded prints an operation's recorded verdict, and then re-evaluates the call from its recorded caller, arguments and
// facts. Only re-evaluation can show a rule's error, which the log omits because it may quote a payload.
func (a *app) explainRecorded(cmd *cobra.Command, p *printer, opID string, source policySource, tainted bool) error {
	c, err := a.newAPIClient()
	if err != nil {
		return err
	}
	op, err := getJSON[api.Inspection](cmd.Context(), c, buildOperationPath(opID))
	if err != nil {
		return err
	}
	verdict := policytest.NewVerdict(&events.Op{State: op.State, Reason: op.Reason, Detail: op.Detail, Rule: op.Rule, Details: &events.OpDetails{Approval: op.Approval, Claim: events.Claim{Quotas: op.Quotas}}})
	if err := p.printExplanation(op.Tool+", as recorded for "+op.ID, explanation{Recorded: true, Verdict: verdict}); err != nil {
		return err
	}
	if _, err := os.Stat(localserver.ConfigFile); source.configPath == "" && err != nil || op.Erased || op.Args == nil || op.Tool == events.PlanTool {
		return nil
	}
	caller := op.Caller
	call := &policytest.Call{
		Caller: policytest.Caller{Tenant: caller.Tenant, Subject: caller.Subject, Workload: caller.Workload, Actor: caller.Actor, Delegators: caller.Delegators, Scopes: caller.Scopes, Roles: caller.Roles},
		Tool:   op.Tool, Upstream: op.Upstream, Args: op.Args, Keyless: op.Key == "", Object: op.Object, Tainted: tainted, Now: op.Created, FromRecord: true,
	}
	call.QuotaUsed = map[string]config.Decimal{}
	for _, charge := range op.Quotas {
		if charge.IsExceeded() {
			call.QuotaUsed[charge.Name] = config.Decimal(charge.Used)
		}
	}
	call.Missing = op.Reason == events.ObjectNotAuthorized && op.Object == nil && op.Facts == nil
	if op.Facts != nil {
		if err := json.Unmarshal(op.Facts, &call.Facts); err != nil {
			return err
		}
	}
	if err := a.explainCall(cmd, p, source, call); err != nil {
		return fmt.Errorf("cannot re-evaluate the operation %s: %w", op.ID, err)
	}
	return nil
}

func (p *printer) printExplanation(title string, e explanation) error {
	return printResult(p, e, func() {
		p.printLine(styleBold, "%s", title)
		p.printRow("decision", map[policytest.Decision]string{policytest.Allow: styleGreen, policytest.Approve: styleYellow, policytest.Deny: styleRed, policytest.Withhold: styleRed}[e.Decision], string(e.Decision))
		p.printRow("reason", stylePlain, string(e.Reason))
		p.printRow("check", stylePlain, e.Check)
		p.printRow("rule", stylePlain, e.Rule)
		p.printRow("when", stylePlain, string(e.When))
		p.printRow("quotas", stylePlain, events.FormatQuotaCharges(e.Quotas))
		p.printRow("why", stylePlain, e.Detail)
		p.printRow("error", styleRed, e.Error)
	})
}
