package planner

import (
	"context"
	"encoding/json/v2"
	"log/slog"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/services/ingress"
	"writ/services/ingress/ingresstest"
)

// submitPlan submits the plan in sourceJSON, and returns a run for its assignment.
func submitPlan(t *testing.T, f *ingresstest.Fixture, sourceJSON string) *planRun {
	t.Helper()
	source := new(api.Plan)
	if err := json.Unmarshal([]byte(sourceJSON), source); err != nil {
		t.Fatal(err)
	}
	view, err := f.SubmitAndWait(ingresstest.NewAgent("ann"), &ingress.Request{Plan: source, Key: "key", Protocol: events.ProtocolBus}, false)
	if err != nil || view.State != events.Started {
		t.Fatalf("SubmitAndWait() = %+v, %v; want a started plan", view, err)
	}
	p := &Planner{ingress: f.Service, logger: slog.New(slog.DiscardHandler), ctx: t.Context(), publish: func(string, []byte) error { return nil }}
	return p.newPlanRun(view.ID, *view.Op.Work, func(ctx context.Context) (*events.Command, error) {
		record, err := f.Policy.ReadRecord(ctx, view.Op.Tenant, view.Op.CallRef)
		if err != nil {
			return nil, err
		}
		return &record.Command, nil
	})
}

// assertReport checks report's outcome and reason, and the states of its steps, which wantStates lists separated by spaces.
func assertReport(t *testing.T, f *ingresstest.Fixture, report events.Report, wantOutcome events.Outcome, wantReason events.Reason, wantStates string) {
	t.Helper()
	var result api.PlanResult
	encoded, err := f.Vault.Open(report.Result)
	if err == nil {
		err = json.Unmarshal(encoded, &result)
	}
	if err != nil {
		t.Fatalf("decode the result of %+v: %v", report, err)
	}
	var states []string
	for _, step := range result.Structured.Steps {
		states = append(states, string(step.State))
	}
	if got := strings.Join(states, " "); report.Outcome != wantOutcome || report.Reason != wantReason || got != wantStates {
		t.Errorf("got %v (%s: %s) with steps %q, want %v (%s) with steps %q", report.Outcome, report.Reason, report.Detail, got, wantOutcome, wantReason, wantStates)
	}
}

const (
	payA        = `{"name":"a","tool":"pay","args":{"id":"a"}}`
	payB        = `{"name":"b","tool":"pay","args":{"id":"b"}}`
	failingStep = `{"name":"f","tool":"pay","args":{"id":"failing"}}`
)

func TestExecutePlan(t *testing.T) {
	for _, test := range []struct {
		name, source              string
		wantOutcome               events.Outcome
		wantReason                events.Reason
		wantStates, wantToolCalls string
	}{
		{"sequential steps", `{"steps":[` + payA + `,` + payB + `]}`, events.Succeeded, "", "committed committed", "pay:a pay:b"},
		{
			"computed argument", `{"parallel":2,"steps":[{"name":"c","tool":"pay","computed":{"id":"steps.a.id + 'x'"}},` + payA + `]}`,
			events.Succeeded, "", "committed committed", "pay:a pay:ax",
		},
		{
			"expression error", `{"steps":[` + payA + `,{"name":"c","tool":"pay","computed":{"id":"steps.a.missing"}}]}`,
			events.Errored, events.StepFailed, "committed not_started", "pay:a",
		},
		{
			"failure without compensation", `{"steps":[` + payA + `,` + failingStep + `,` + payB + `]}`,
			events.Errored, events.StepFailed, "committed failed not_started", "pay:a pay:failing",
		},
		{
			"compensation in reverse order", `{"compensate":true,"steps":[` + payA + `,` + payB + `,` + failingStep + `]}`,
			events.PlanCompensated, events.StepFailed, "compensated compensated failed", "pay:a pay:b pay:failing refund:b refund:a",
		},
		{
			"undeclared compensation", `{"compensate":true,"steps":[` + payA + `,{"name":"r","tool":"refund","args":{"id":"r"}},` + failingStep + `]}`,
			events.Errored, events.StepFailed, "compensated committed failed", "pay:a refund:r pay:failing refund:a",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := ingresstest.Start(t)
			assertReport(t, f, submitPlan(t, f, test.source).executePlan(), test.wantOutcome, test.wantReason, test.wantStates)
			f.AssertToolCalls(t, test.wantToolCalls)
		})
	}
}

func TestReleasedPlanResumesFromLog(t *testing.T) {
	f := ingresstest.Start(t)
	first := submitPlan(t, f, `{"steps":[`+payA+`,`+payB+`]}`)
	first.planner.publish = func(string, []byte) error { first.releasePlan(); return nil }
	if report := first.executePlan(); report.Outcome != events.NotSent {
		t.Fatalf("got outcome %v after the release, want %v", report.Outcome, events.NotSent)
	}
	f.AssertToolCalls(t, "pay:a")

	work := first.work
	work.CallRef = work.ID // A later assignment refers to the record that accepted the plan.
	assertReport(t, f, first.planner.newPlanRun(first.planID, work, first.readCommand).executePlan(), events.Succeeded, "", "committed committed")
	f.AssertToolCalls(t, "pay:a pay:b")
}

func TestCancelledPlanCancelsStepAwaitingApproval(t *testing.T) {
	f := ingresstest.Start(t)
	run := submitPlan(t, f, `{"steps":[{"name":"a","tool":"pay","args":{"id":"a","amount":101}},`+payB+`]}`)
	run.planner.publish = func(string, []byte) error {
		if run.deadlineCtx.Err() == nil {
			if _, err := f.Policy.SendAction(t.Context(), run.Caller, events.Action{Verb: events.Cancel, Target: run.ID}); err != nil {
				t.Errorf("cancel the plan: %v", err)
			}
			run.cancelPlan()
		}
		return nil
	}
	assertReport(t, f, run.executePlan(), events.Errored, events.Cancelled, "not_started not_started")
	f.AssertToolCalls(t, "")
}
