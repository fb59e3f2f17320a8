package gateway

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

func TestErrorViewClaimsNotStartedOnlyIfCertain(t *testing.T) {
	g := &Gateway{Logger: slog.New(slog.DiscardHandler)}
	notFoundErr, internalErr := &events.Refusal{Code: events.NotFound}, errors.New("connection closed")
	for _, test := range []struct {
		name       string
		view       *ingress.OperationView
		wantState  events.State
		wantReason events.Reason
	}{
		{"refusal before submission", g.buildErrorView(notFoundErr, ""), events.NotStarted, events.NotFound},
		{"refusal after submission", g.buildErrorView(notFoundErr, "op"), events.OutcomeUnknown, events.NotFound},
		{"error before submission", g.buildErrorView(internalErr, ""), events.NotStarted, events.NoAnswer},
		{"error after submission", g.buildErrorView(internalErr, "op"), events.OutcomeUnknown, events.NoAnswer},
		{"wait for unknown key", g.buildWaitErrorView(notFoundErr, ""), events.NotStarted, events.NotFound},
		{"wait for unknown ID", g.buildWaitErrorView(notFoundErr, "op"), events.OutcomeUnknown, events.NotFound},
		{"error while waiting for key", g.buildWaitErrorView(internalErr, ""), events.OutcomeUnknown, events.NoAnswer},
	} {
		if test.view.State != test.wantState || test.view.Reason != test.wantReason {
			t.Errorf("%s: got %s (%s), want %s (%s)", test.name, test.view.State, test.view.Reason, test.wantState, test.wantReason)
		}
	}
}

func TestBuildToolResult(t *testing.T) {
	const textResult, arrayResult = `{"content":[{"type":"text","text":"paid"}]}`, `{"structuredContent":[1]}`
	for _, test := range []struct {
		name        string
		isModern    bool
		state       events.State
		reason      events.Reason
		result      string
		wantIsError bool
		want        string
	}{
		{name: "committed", state: events.Committed, result: textResult, want: textResult},
		{name: "array for modern client", isModern: true, state: events.Committed, result: arrayResult, want: arrayResult},
		{name: "array for legacy client", state: events.Committed, result: arrayResult, want: `{"content":[{"type":"text","text":"[1]"}]}`},
		{name: "refused", state: events.NotStarted, reason: events.PolicyDenied, wantIsError: true, want: "not_started (policy_denied). Nothing ran."},
		{name: "awaiting approval", state: events.AwaitingApproval, wantIsError: true, want: "call writ_wait with"},
		{name: "failed without result", state: events.Failed, wantIsError: true, want: "may have done part of its work"},
		{name: "duplicate call", state: events.Committed, reason: events.AlreadyDone, result: textResult, wantIsError: true, want: "call writ_repeat with"},
	} {
		t.Run(test.name, func(t *testing.T) {
			view := ingress.BuildSummary(&events.Op{ID: "op", State: test.state, Reason: test.reason, IsEffect: true, Details: &events.OpDetails{Approval: new(events.Approval)}})
			if test.result != "" {
				view.Result = []byte(test.result)
			}
			result, rpcError := (&request{isModern: test.isModern}).buildToolResult(view)
			if rpcError != nil || result.IsTrue("isError") != test.wantIsError || !strings.Contains(string(result.Encode()), test.want) {
				t.Errorf("got result %s and error %s, want isError %t and %s", result.Encode(), rpcError, test.wantIsError, test.want)
			}
		})
	}
}

func TestBuildMethodResultMapsErrorCodes(t *testing.T) {
	for _, test := range []struct {
		name     string
		isModern bool
		reason   events.Reason
		// upstreamCode is 0 if the upstream returned no error.
		upstreamCode, wantCode int
	}{
		{"policy refusal", false, events.PolicyDenied, 0, codeRefused},
		{"unknown resource", false, events.NotFound, 0, mcpwire.CodeInvalidParams},
		{"legacy code for legacy client", false, "", mcpwire.CodeLegacyNoResource, mcpwire.CodeLegacyNoResource},
		{"legacy code for modern client", true, "", mcpwire.CodeLegacyNoResource, mcpwire.CodeInvalidParams},
		{"error in writ's request", true, "", mcpwire.CodeHeaderMismatch, codeRefused},
	} {
		t.Run(test.name, func(t *testing.T) {
			view := ingress.BuildSummary(&events.Op{State: events.NotStarted, Reason: test.reason})
			if test.upstreamCode != 0 {
				view.Error = mcpwire.EncodeError(test.upstreamCode, "upstream error", nil)
			}
			_, rpcError := (&request{isModern: test.isModern}).buildMethodResult(view)
			if got := mcpwire.ParseErrorCode(rpcError); got != test.wantCode {
				t.Errorf("got code %d, want %d", got, test.wantCode)
			}
		})
	}
}
