package decide_test

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"writ/events"
	"writ/services/config"
	"writ/services/decide"
	"writ/services/decide/policytest"
)

const startTime = events.Time(1_800_000_000_000_000)

// bankTools is the contracts of the single upstream in these tests.
var bankTools = policytest.Tools{"bank": {
	jsontext.Value(`{"name":"get","annotations":{"readOnlyHint":true}}`),
	jsontext.Value(`{"name":"put","annotations":{"idempotentHint":true}}`),
	jsontext.Value(`{"name":"cancel","inputSchema":{"properties":{"id":{"type":"string"},"n":{"type":"number"}}}}`),
	jsontext.Value(`{"name":"pay"}`), jsontext.Value(`{"name":"set"}`), jsontext.Value(`{"name":"click"}`),
}}

// buildBankSource parses configYAML, which starts inside the settings of the upstream bank.
func buildBankSource(configYAML string) (*events.CatalogSource, error) {
	file, err := config.Parse("writ.yaml", []byte("upstreams:\n bank:\n  url: http://bank.invalid\n  "+configYAML))
	if err != nil {
		return nil, err
	}
	return bankTools.BuildCatalogSource(file)
}

// TestScenarios runs the scripts in testdata. After -rewrite, review the diff as a change in behaviour.
//
//	config                                the input is passed to buildBankSource
//	call ID TOOL [as= key= run= …]        the input is the arguments
//	report ID OUTCOME [late reason=]      the input is the payload
//	approve|deny|withdraw|cancel|fetch ID [as= command=], resolve ID STATE
//	token NAME SUBJECT[/ACTOR] ttl=       issues a root token that expires
//	delegate NAME [as= tools= budget= ttl= key= actor=], revoke NAME [as=], stand ID TOOL [uses= when=], unstand ID
//	wait DURATION, lose-executor, server down|up, pause|resume TOOL
//
// as= names a delegate, a token, an agent as SUBJECT/ACTOR, or a user. The default is alice/clerk, or alice for a user's action.
// An outcome is delivered to a waiting caller unless the command has the argument undelivered. With the argument detail,
// the output ends with the detail of the call's operation. The output is the response, unless that is just the new
// operation, followed by each operation that changed.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := new(scriptRunner)
		datadriven.RunTest(t, path, s.runCommand)
	})
}

type scriptRunner struct {
	*policytest.Partition
	*datadriven.TestData
	delegatesByName map[string]*events.Principal
}

func (s *scriptRunner) getArg(i int) string { return s.CmdArgs[i].Key }

func (s *scriptRunner) getOption(name string) string {
	if arg, ok := s.Arg(name); ok {
		return strings.Join(arg.Vals, ",")
	}
	return ""
}

func (s *scriptRunner) getIntOption(name string) int {
	n, _ := strconv.Atoi(s.getOption(name))
	return n
}

func (s *scriptRunner) resolveSender(fallback string) *events.Principal {
	return s.resolvePrincipal(cmp.Or(s.getOption("as"), fallback))
}

// computeExpiry returns the end of the option ttl, or zero if the command has no such option.
func (s *scriptRunner) computeExpiry() events.Time {
	ttl, err := time.ParseDuration(s.getOption("ttl"))
	if err != nil {
		return 0
	}
	return s.Now.Add(ttl)
}

func (s *scriptRunner) resolvePrincipal(name string) *events.Principal {
	if principal := s.delegatesByName[name]; principal != nil {
		return principal
	}
	subject, actor, isAgent := strings.Cut(name, "/")
	principal := &events.Principal{Tenant: events.DefaultTenant, Subject: subject, Actor: actor, IsUser: !isAgent, GrantID: name, Scopes: []string{"write"}}
	if s.HasArg("unscoped") {
		principal.Scopes = nil
	}
	principal.Roles = map[string][]string{"root": {events.RoleOperator}, "fay": {"finance"}, "finn": {"finance"}}[name]
	return principal
}

func (s *scriptRunner) runCommand(t *testing.T, d *datadriven.TestData) string {
	if s.TestData = d; d.Cmd == "config" {
		source, err := buildBankSource(d.Input)
		if err == nil {
			s.Partition, err = policytest.NewPartition(source, startTime)
		}
		if s.delegatesByName = map[string]*events.Principal{}; err != nil {
			d.Fatalf(t, "%v", err)
		}
		return "ok"
	}
	previousCount := len(s.Records)
	s.Now = s.Now.Add(time.Millisecond)
	response, err := s.dispatchCommand()
	var lines []string
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		lines = append(lines, "refused: "+string(refusal.Code))
	} else if err != nil {
		d.Fatalf(t, "%v", err)
	} else if response != nil && response.PredictedOp != nil {
		lines = append(lines, "predicted"+formatOp(response.PredictedOp))
	} else if response != nil && response.Op != nil && (response.Replayed || d.Cmd == "fetch") {
		lines = append(lines, formatResponse(response))
	}
	if d.HasArg("dry-run") && len(s.Records) != previousCount {
		d.Fatalf(t, "a dry run added %d records, expected 0", len(s.Records)-previousCount)
	}
	for _, r := range s.Records[previousCount:] {
		for _, e := range r.Events {
			if e.OpID != "" && !slices.Contains(handoverKinds, e.Kind) && !slices.Contains(lines, formatOp(s.State.FindOp(e.OpID))) {
				lines = append(lines, formatOp(s.State.FindOp(e.OpID)))
			}
		}
	}
	if d.HasArg("detail") && response != nil && response.Op != nil {
		lines = append(lines, response.Op.Detail)
	}
	if response != nil && response.ConfirmDelivery && !d.HasArg("undelivered") {
		if _, err := s.ExecuteCommand(&events.Command{DeliveredOpID: response.Op.ID}); err != nil {
			d.Fatalf(t, "%v", err)
		}
	}
	return cmp.Or(strings.Join(lines, "\n"), "ok")
}

// handoverKinds lists the event kinds that do not change their operation's state.
var handoverKinds = []events.Kind{events.CallAttached, events.OutcomeFetched, events.OutcomeDelivered, events.SubjectTainted}

func formatResponse(response *events.Response) string {
	line := "answered with " + formatOp(response.Op)
	if response.Repeated {
		line += " already_done"
	}
	for _, effect := range response.LaterEffects {
		line += " since=" + effect.OpID
	}
	if response.Withheld {
		line += " withheld"
	}
	return line
}

func formatOp(op *events.Op) string {
	fields := []string{op.ID + ":", string(op.State), string(op.Reason)}
	if op.Work != nil {
		fields = append(fields, map[events.Job]string{events.JobLookup: "(looking up)", events.JobReconcile: "(reconciling)"}[op.Work.Job])
	}
	if op.AttemptCount > 1 {
		fields = append(fields, fmt.Sprint("attempts=", op.AttemptCount))
	}
	if op.GetDetails().InDoubt {
		fields = append(fields, "in doubt")
	}
	if op.Reason == events.UnseenEffect {
		fields = append(fields, "unseen="+strings.Join(op.Details.Run.UnseenOpIDs, ","))
	}
	if op.GetDetails().HasAlarm {
		fields = append(fields, "alarm")
	}
	return strings.Join(strings.Fields(strings.Join(fields, " ")), " ")
}

func (s *scriptRunner) dispatchCommand() (response *events.Response, err error) {
	sendAction := func(principal string, action events.Action) (*events.Response, error) {
		return s.ExecuteCommand(&events.Command{ID: s.getOption("command"), Principal: s.resolveSender(principal), Action: &action})
	}
	switch verb := events.Verb(s.Cmd); verb {
	case "call":
		return s.submitCall()
	case "report":
		return nil, s.reportOutcome()
	case "fetch":
		return s.ExecuteCommand(&events.Command{Principal: s.resolveSender("alice/clerk"), Fetch: &events.Fetch{OpID: s.getArg(0)}})
	case "wait":
		delay, err := time.ParseDuration(s.getArg(0))
		s.Now = s.Now.Add(delay)
		return nil, errors.Join(err, s.AdvanceAll())
	case "server":
		worker := &events.Worker{ID: "worker", Upstreams: []string{"bank"}}
		if s.getArg(0) == "down" {
			worker.UnreachableUpstreams = worker.Upstreams
		}
		return s.ExecuteCommand(&events.Command{System: &events.System{Worker: worker}})
	case "lose-executor":
		_, errLeave := s.ExecuteCommand(&events.Command{System: &events.System{DepartedWorkerID: "worker"}})
		_, errJoin := s.ExecuteCommand(&events.Command{System: &events.System{Worker: &events.Worker{ID: "worker", Upstreams: []string{"bank"}}}})
		return nil, errors.Join(errLeave, errJoin)
	case "token":
		principal := s.resolvePrincipal(s.getArg(1))
		principal.GrantID, principal.Expires = s.getArg(0), s.computeExpiry()
		s.delegatesByName[s.getArg(0)] = principal
		return nil, nil
	case events.Delegate:
		terms := events.GrantTerms{Actor: cmp.Or(s.getOption("actor"), s.getArg(0)), Tools: strings.Fields(s.getOption("tools")), Expires: s.computeExpiry()}
		if budget := s.getOption("budget"); budget != "" {
			terms.Budgets = []events.Amount{{Budget: "usd", Value: budget}}
		}
		action := events.Action{Verb: verb, Terms: &terms}
		if s.HasArg("key") {
			action.DelegationKey = &events.DelegationKey{KeyHash: s.Vault.Hash(events.DefaultTenant, s.getOption("key"))}
		}
		if response, err = sendAction("alice/clerk", action); err == nil {
			s.delegatesByName[s.getArg(0)] = response.QueryResult.Principal
		}
		return nil, err
	case events.Revoke:
		return sendAction("root", events.Action{Verb: verb, Target: s.delegatesByName[s.getArg(0)].GrantID})
	case events.CreateStandingApproval:
		terms := &events.StandingApproval{Tools: []string{s.getArg(1)}, MaxUses: s.getIntOption("uses"), Condition: s.Input, Expires: startTime.Add(time.Hour)}
		return s.ExecuteCommand(&events.Command{ID: s.getArg(0), Principal: s.resolveSender("alice"), Action: &events.Action{Verb: verb, StandingApproval: terms}})
	case events.PauseCalls, events.ResumeCalls:
		return sendAction("root", events.Action{Verb: verb, Pause: &events.Pause{Tool: s.getArg(0)}})
	case events.Resolve:
		return sendAction("root", events.Action{Verb: verb, Target: s.getArg(0), ResolvedState: events.State(s.getArg(1))})
	default:
		return sendAction("alice", events.Action{Verb: verb, Target: s.getArg(0)})
	}
}

func (s *scriptRunner) submitCall() (*events.Response, error) {
	principal := s.resolveSender("alice/clerk")
	call, _, err := s.PrepareCall(principal, s.getArg(1), "", []byte(cmp.Or(s.Input, "{}")), s.getOption("key"))
	if err != nil {
		return nil, err
	}
	call.Options = &events.CallOptions{ApprovalID: s.getOption("approval"), RepeatsOpID: s.getOption("repeats"), EditsOpID: s.getOption("edits")}
	if s.HasArg("expect") {
		call.Options.ExpectedVersion = new(uint64(s.getIntOption("expect")))
	}
	call.Options.LeaseSeconds = s.getIntOption("lease")
	call.Interactive, call.DryRun, call.Options.CompensatesOpID = s.HasArg("interactive"), s.HasArg("dry-run"), s.getOption("compensates")
	if s.HasArg("run") {
		call.Run = decide.BuildRun(s.Vault, principal, s.getOption("run"), s.getOption("turn"), strings.Split(s.getOption("seen"), ","))
	}
	if s.HasArg("account") {
		call.Options.Accounts = []events.AccountBinding{{Upstream: "bank", AccountID: s.getOption("account")}}
	}
	if s.HasArg("bus") {
		call.Protocol = events.ProtocolBus
	}
	if call.Options.EditsOpID != "" {
		call.Options.OriginalCaller, principal = principal, &events.Principal{Tenant: principal.Tenant, Subject: principal.Subject, IsUser: true, GrantID: principal.Subject}
	}
	return s.ExecuteCommand(&events.Command{ID: s.getArg(0), Principal: principal, Call: call})
}

var outcomesByName = map[string]events.Outcome{"ok": events.Succeeded, "error": events.Errored, "unsent": events.NotSent, "unknown": events.Indeterminate, "pending": events.ResultPending}

// reportOutcome ends the operation's current work or, with the argument late, its oldest unreported attempt.
func (s *scriptRunner) reportOutcome() error {
	op := s.State.FindOp(s.getArg(0))
	work := op.Work
	if s.HasArg("late") && len(op.UnreportedAttempts) > 0 {
		work = &op.UnreportedAttempts[0]
	}
	if work == nil {
		return fmt.Errorf("operation %s in state %s has no work to report (late: %t, unreported attempts: %d)", op.ID, op.State, s.HasArg("late"), len(op.UnreportedAttempts))
	}
	if s.HasArg("reason") {
		_, err := s.ExecuteCommand(&events.Command{Report: &events.Report{OpID: op.ID, WorkID: work.ID, Outcome: outcomesByName[s.getArg(1)], Reason: events.Reason(s.getOption("reason"))}})
		return err
	}
	err := s.ReportOutcome(op, work.ID, outcomesByName[s.getArg(1)], []byte(cmp.Or(s.Input, `{"content":[]}`)))
	if err == nil && op.IsEffect && !s.HasArg("undelivered") {
		_, err = s.ExecuteCommand(&events.Command{DeliveredOpID: op.ID})
	}
	return err
}
