package ingress_test

import (
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/services/decide"
	"writ/services/ingress"
	"writ/services/ingress/ingresstest"
)

// newRunRequest returns the only call of a turn of the run "chat".
func newRunRequest(turn, tool, args string, seenOpIDs ...string) *ingress.Request {
	r := newRequest(tool, "key of "+turn, args)
	r.Run, r.Turn, r.Seen = "chat", turn, seenOpIDs
	return r
}

func TestRunFieldsAreValidated(t *testing.T) {
	for expectedDetail, intent := range map[string]api.Intent{
		"run requires turn":         {Run: "r"},
		"turn and seen require run": {Turn: "t"},
		"seen require run":          {Seen: []string{"a"}},
		"run has 257 bytes":         {Run: strings.Repeat("r", 257), Turn: "t"},
		"turn is not valid UTF-8":   {Run: "r", Turn: "\xff"},
		"seen[1] has 65 bytes":      {Run: "r", Turn: "t", Seen: []string{"a", strings.Repeat("b", 65)}},
		"seen has 10001 items":      {Run: "r", Turn: "t", Seen: make([]string, decide.MaxRunEffects+1)},
	} {
		intent.Tool, intent.Key = "pay", "key"
		_, err := ingresstest.Start(t).RunCall(t.Context(), ann, &ingress.Request{Intent: intent})
		ingresstest.AssertRefusal(t, err, events.InvalidRequest, expectedDetail)
	}
}

func TestBlockedCallShowsResultOnlyAfterHandoverCheck(t *testing.T) {
	f := ingresstest.Start(t)
	first := mustRunCall(t, f, newRunRequest("1", "pay", `{"id":"a","amount":101}`), events.AwaitingApproval)
	if _, err := f.Policy.SendAction(t.Context(), ingresstest.NewUser("ann"), events.Action{Verb: events.Approve, Target: first.ID}); err != nil {
		t.Fatal(err)
	}
	otherAgent := *ann
	otherAgent.Actor, otherAgent.GrantID = "chatbot", "chatbot"
	for principal, expectsResult := range map[*events.Principal]bool{ann: true, &otherAgent: false} {
		blocked, err := f.RunCall(t.Context(), principal, newRunRequest("2", "pay", `{"id":"b"}`))
		if err != nil || blocked.Reason != events.UnseenEffect || blocked.Earlier != first.ID || blocked.Run != "chat" || len(blocked.Unseen) != 1 {
			t.Fatalf("%s got %+v, %v; expected a call that %s blocks", principal.Actor, blocked, err, first.ID)
		}
		if effect := blocked.Unseen[0]; effect.State != events.Committed || (effect.Result != nil) != expectsResult {
			t.Errorf("%s got the unseen effect %+v; expected committed, with a result: %t", principal.Actor, effect, expectsResult)
		}
	}
	f.AssertToolCalls(t, "pay:a")
}

func TestEditInheritsRun(t *testing.T) {
	f := ingresstest.Start(t)
	original := mustRunCall(t, f, newRunRequest("1", "pay", `{"id":"a","amount":101}`), events.AwaitingApproval)
	edited, err := f.ApproveWithEdits(t.Context(), ingresstest.NewUser("ann"), original.ID, ingress.Edit{Args: []byte(`{"id":"a","amount":5}`)})
	if err != nil || edited.Run != "chat" {
		t.Fatalf("ApproveWithEdits = %+v, %v; expected an operation in the run chat", edited, err)
	}
	if blocked := mustRunCall(t, f, newRunRequest("2", "pay", `{"id":"a","amount":101}`), events.NotStarted); blocked.Earlier != edited.ID {
		t.Errorf("the original call is blocked by %q, expected %s", blocked.Earlier, edited.ID)
	}
}

func TestDryRunOmitsPayloads(t *testing.T) {
	f := ingresstest.Start(t)
	first := mustRunCall(t, f, newRunRequest("1", "pay", `{"id":"a"}`), events.Committed)
	runDry := func(r *ingress.Request, expectedState events.State) *ingress.OperationView {
		r.DryRun = true
		return mustRunCall(t, f, r, expectedState)
	}
	if view := runDry(newRunRequest("2", "pay", `{"id":"a"}`), events.Committed); view.ID != first.ID || !view.DryRun || !view.Replayed || view.Result != nil || view.Reason != "" {
		t.Errorf("an identical dry run got %+v, expected %s without its result", view, first.ID)
	}
	if view := runDry(newRunRequest("2", "pay", `{"id":"b"}`), events.NotStarted); view.ID != "" || len(view.Unseen) != 1 || view.Unseen[0].Result != nil {
		t.Errorf("a blocked dry run got %+v, expected no ID and one unseen effect without its result", view)
	}
	if view := runDry(newRunRequest("1", "pay", `{"id":"b"}`), events.NotStarted); view.Reason != events.IdempotencyConflict || view.Differs != nil {
		t.Errorf("a conflicting dry run got %+v, expected idempotency_conflict without differs", view)
	}
	runDry(newRequest("pay", "", `{"id":"c"}`), events.Started)
	f.AssertToolCalls(t, "pay:a")
}
