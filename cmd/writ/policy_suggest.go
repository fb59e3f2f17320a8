package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"writ/cmd/writ/activity"
	"writ/cmd/writ/suggest"
	"writ/events"
	"writ/events/auditapi"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/console/render"
)

const (
	// maxSuggestionCount limits the printed rules. maxEvaluatedCount limits the replays of the log.
	maxSuggestionCount, maxEvaluatedCount = 5, 20
	// maxExampleCount limits the calls that are printed for one rule.
	maxExampleCount = 5
)

// ruleSuggestion is a candidate rule with its what-if.
type ruleSuggestion struct {
	suggest.Candidate `json:",inline"`
	// Differences are the recorded decisions that the rule would have changed.
	Differences []*auditapi.Difference `json:"what_if"`
}

func newPolicySuggestCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "suggest", Short: "Suggest narrow rules that would have spared the most approvals", Args: cobra.NoArgs, PreRunE: rejectEmptyValues,
		Long: "Suggest narrow rules that would have spared the most approvals, each with its what-if. In a terminal, one key adds a rule\n" +
			"to the configuration. A rule needs at least two separate approvals, and never allows a call that was denied.",
	}
	flags := cmd.Flags()
	configPath := flags.String("config", "", "configuration file (default: that of the local server)")
	acceptedNames := flags.StringSlice("accept", nil, "add the suggested rules with these names")
	asJSON := flags.Bool("json", false, "print JSON, one object per line")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if a.serverURL != "" {
			return newUsageError("--server is not supported, because suggestions need the configuration file: run the command on the server's machine")
		}
		if host := detectAgentHost(); host != "" && len(*acceptedNames) > 0 {
			return fmt.Errorf("a rule cannot be accepted inside the agent host %s: run the command in a terminal of your own", host)
		}
		if *configPath == "" {
			if *configPath, err = a.findLocalConfigPath(); err != nil {
				return err
			}
		}
		file, err := a.loadPolicyConfig(*configPath)
		if err != nil {
			return err
		}
		var calls []*activity.Call
		var suggestions []ruleSuggestion
		if err := a.runWithCallLog(cmd.Context(), func(source auditSource) (err error) {
			if calls, err = collectCalls(cmd.Context(), source, auditapi.Filter{}, true); err == nil {
				suggestions, err = listSuggestions(cmd.Context(), source, file, calls)
			}
			return err
		}); err != nil {
			return err
		}
		dialog := suggestionDialog{app: a, printer: newPrinter(cmd.OutOrStdout(), *asJSON), ctx: cmd.Context(), configPath: *configPath, calls: calls}
		if len(*acceptedNames) > 0 {
			return errors.Join(dialog.acceptNamed(suggestions, *acceptedNames), dialog.Flush())
		}
		return errors.Join(dialog.offerAll(suggestions), dialog.Flush())
	}
	return cmd
}

// listSuggestions returns the candidates that change a recorded decision, and that allow no call that was ever denied.
func listSuggestions(ctx context.Context, source auditSource, file *config.File, calls []*activity.Call) (suggestions []ruleSuggestion, err error) {
	candidates := suggest.ListCandidates(calls)
	if len(candidates) == 0 {
		return nil, nil
	}
	baseline, err := listWhatIfDifferences(ctx, source, file)
	if err != nil {
		return nil, err
	}
	baselineByRecord := map[auditapi.RecordID]string{}
	for _, difference := range baseline {
		baselineByRecord[difference.Record.RecordID] = difference.Replayed
	}
	deniedIDs, toolsWithErasedDenial := map[string]bool{}, map[string]bool{}
	for _, call := range calls {
		if slices.Contains([]events.Reason{events.ApprovalDenied, events.ApprovalEdited, events.PolicyDenied}, call.Reason) {
			deniedIDs[call.ID], toolsWithErasedDenial[call.Tool] = true, toolsWithErasedDenial[call.Tool] || call.Arguments == nil
		}
	}
	for _, candidate := range candidates[:min(len(candidates), maxEvaluatedCount)] {
		if len(suggestions) == maxSuggestionCount || toolsWithErasedDenial[candidate.Rule.Tools[0]] {
			continue
		}
		proposed := *file
		proposed.Rules = append(slices.Clip(file.Rules), candidate.Rule)
		differences, err := listWhatIfDifferences(ctx, source, &proposed)
		if err != nil {
			return nil, err
		}
		differences = slices.DeleteFunc(differences, func(d *auditapi.Difference) bool { return baselineByRecord[d.Record.RecordID] == d.Replayed })
		if len(differences) >= suggest.MinApprovalCount && !slices.ContainsFunc(differences, func(d *auditapi.Difference) bool {
			return deniedIDs[d.Record.ID] || d.Record.State != events.AwaitingApproval
		}) {
			suggestions = append(suggestions, ruleSuggestion{candidate, differences})
		}
	}
	slices.SortStableFunc(suggestions, func(a, b ruleSuggestion) int { return len(b.Differences) - len(a.Differences) })
	return suggestions, nil
}

func listWhatIfDifferences(ctx context.Context, source auditSource, file *config.File) (differences []*auditapi.Difference, err error) {
	request := &auditapi.Request{Topic: auditapi.TopicReplay, Policy: file.MarshalPolicy()}
	_, err = source.WatchReplay(ctx, source.principal, request, func(update *auditapi.ReplayUpdate) error {
		if update.Difference != nil {
			differences = append(differences, update.Difference)
		}
		return nil
	})
	return differences, err
}

// suggestionDialog prints suggestions, and adds the accepted ones to the configuration file.
type suggestionDialog struct {
	*printer
	app        *app
	ctx        context.Context
	configPath string
	calls      []*activity.Call
}

func (d *suggestionDialog) acceptNamed(suggestions []ruleSuggestion, names []string) error {
	for _, name := range names {
		i := slices.IndexFunc(suggestions, func(s ruleSuggestion) bool { return s.Rule.Name == name })
		if i < 0 {
			return fmt.Errorf("no rule named %q is suggested now: run writ policy suggest for the current names", name)
		}
		if err := d.acceptRule(suggestions[i].Rule); err != nil {
			return err
		}
	}
	return nil
}

func (d *suggestionDialog) acceptRule(rule config.Rule) error {
	err := d.app.editConfigFile(d.ctx, d.configPath, func(text []byte) ([]byte, error) { return configfile.AddRule(d.configPath, text, rule) })
	if err == nil {
		d.printHint("Added the rule %s to %s.", rule.Name, d.configPath)
	}
	return err
}

// offerAll prints each suggestion. In a terminal outside an agent host, it asks whether to accept it.
func (d *suggestionDialog) offerAll(suggestions []ruleSuggestion) error {
	if len(suggestions) == 0 {
		d.printHint("No rule is suggested. A rule needs %d separately approved calls of one tool in one directory, repository or site, and no denied call that it would allow.", suggest.MinApprovalCount)
		return nil
	}
	isInteractive := !d.asJSON && term.IsTerminal(int(os.Stdin.Fd())) && detectAgentHost() == ""
	for _, suggestion := range suggestions {
		if err := printResult(d.printer, suggestion, func() { d.printSuggestion(suggestion) }); err != nil {
			return err
		}
		if !isInteractive {
			continue
		}
		switch key, err := d.promptForKey(d.ctx, "y add this rule  n skip it  q quit", "ynq"); {
		case err != nil || key == 'q':
			return err
		case key == 'y':
			if err := d.acceptRule(suggestion.Rule); err != nil {
				return err
			}
		}
	}
	if !isInteractive {
		d.printHint("To add a rule, run: writ policy suggest --accept NAME")
	}
	return nil
}

func (d *suggestionDialog) printSuggestion(suggestion ruleSuggestion) {
	rule := suggestion.Rule
	d.printLine(styleBold, "%s", rule.Name)
	d.printRow("allows", stylePlain, fmt.Sprintf("%s of %s, with %s", rule.Tools[0], rule.Upstreams[0], suggestion.Scope))
	d.printRow("rule", styleFaint, configfile.FormatRule(rule))
	d.printRow("what-if", stylePlain, render.FormatCount(len(suggestion.Differences), "call")+" would have run without approval, and no other decision changes")
	for _, difference := range suggestion.Differences[:min(len(suggestion.Differences), maxExampleCount)] {
		if i := slices.IndexFunc(d.calls, func(c *activity.Call) bool { return c.ID == difference.Record.ID }); i >= 0 {
			call := d.calls[i]
			d.printRow("", stylePlain, fmt.Sprintf("  %s  %s  %s", call.Time.Time().Local().Format(time.DateTime), describeCallOutcome(call), formatCallTargets(call)))
		}
	}
	d.printLine(stylePlain, "")
}
