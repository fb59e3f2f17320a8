package ingress_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"writ/bus/inflight"
	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
	"writ/services/ingress"
	"writ/services/ingress/ingresstest"
)

var ann = ingresstest.NewAgent("ann")

func newRequest(tool, key, args string) *ingress.Request {
	return &ingress.Request{Tool: tool, Key: key, Args: []byte(args), Protocol: events.ProtocolBus}
}

// mustRunCall runs request as ann, and fails the test unless its operation reaches wantState.
func mustRunCall(t *testing.T, f *ingresstest.Fixture, request *ingress.Request, wantState events.State) *ingress.OperationView {
	t.Helper()
	view, err := f.RunCall(t.Context(), ann, request)
	if err != nil || view.State != wantState {
		t.Fatalf("RunCall(%s) = %+v, %v; want state %s", request.Tool, view, err, wantState)
	}
	return view
}

func TestRunCallReturnsOutcome(t *testing.T) {
	for _, test := range []struct {
		name, tool, args string
		wantState        events.State
		wantReason       events.Reason
		wantResult       string
		wantDetail       string
	}{
		{name: "success", tool: "pay", args: `{"id":"a"}`, wantState: events.Committed, wantResult: `"structuredContent":{"id":"a"}`},
		{name: "tool error", tool: "pay", args: `{"id":"failing"}`, wantState: events.Failed, wantResult: `"isError":true`},
		{name: "approval required", tool: "pay", args: `{"id":"a","amount":101}`, wantState: events.AwaitingApproval},
		{name: "unknown tool", tool: "steal", args: `{}`, wantState: events.NotStarted, wantReason: events.UnknownTool},
		{name: "schema violation", tool: "pay", args: `{"id":7}`, wantState: events.NotStarted, wantReason: events.InvalidArguments, wantDetail: "/id"},
		{name: "duplicate member", tool: "pay", args: `{"id":"a","id":"b"}`, wantState: events.NotStarted, wantReason: events.InvalidArguments, wantDetail: "id"},
	} {
		t.Run(test.name, func(t *testing.T) {
			view := mustRunCall(t, ingresstest.Start(t), newRequest(test.tool, "key", test.args), test.wantState)
			if test.wantReason != "" && (view.Reason != test.wantReason || view.Next != ingress.FindAdvice(test.wantReason)) {
				t.Errorf("got reason %q with advice %q, want %q with its advice", view.Reason, view.Next, test.wantReason)
			}
			if !strings.Contains(string(view.Result), test.wantResult) || !strings.Contains(view.Detail, test.wantDetail) {
				t.Errorf("got result %s and detail %q, want %q and %q in them", view.Result, view.Detail, test.wantResult, test.wantDetail)
			}
		})
	}
}

func TestSubmitRefusesInvalidRequest(t *testing.T) {
	oversizedName := strings.Repeat("x", ingress.MaxNameBytes+1)
	for _, test := range []struct {
		name       string
		intent     api.Intent
		wantCode   events.Reason
		wantDetail string
	}{
		{"missing tool", api.Intent{}, events.RequestIncomplete, "no tool"},
		{"oversized key", api.Intent{Tool: "pay", Key: oversizedName}, events.InvalidRequest, "key has 257 bytes"},
		{"invalid UTF-8", api.Intent{Tool: "pay", Correlation: "\xff"}, events.InvalidRequest, "correlation is not valid UTF-8"},
		{"lease without unit", api.Intent{Tool: "pay", Lease: "30"}, events.InvalidRequest, "with a unit"},
		{"lease above maximum", api.Intent{Tool: "pay", Lease: "9999h"}, events.InvalidRequest, "lease is 9999h"},
		{"oversized baggage", api.Intent{Tool: "pay", Baggage: strings.Repeat("x", ingress.MaxMetaBytes)}, events.InvalidRequest, "limit is 16 KiB"},
		{"plan with fence", api.Intent{Plan: new(api.Plan), Fence: 1}, events.InvalidRequest, "its own fence"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := ingresstest.Start(t).SubmitAndWait(ann, &ingress.Request{Intent: test.intent}, false)
			ingresstest.AssertRefusal(t, err, test.wantCode, test.wantDetail)
		})
	}
}

type exhaustedBus struct {
	ingresstest.HealthyBus
	storageErr error
}

func (exhaustedBus) HasCapacity() bool     { return false }
func (b exhaustedBus) CheckStorage() error { return b.storageErr }

func TestSubmitNamesCauseOfMissingCapacity(t *testing.T) {
	for wantDetail, storageErr := range map[string]error{"local disk is full": errors.New("local disk is full"), "a NATS server": nil} {
		f := ingresstest.Start(t)
		f.Bus = exhaustedBus{storageErr: storageErr}
		_, err := f.SubmitAndWait(ann, newRequest("pay", "key", `{"id":"a"}`), true)
		ingresstest.AssertRefusal(t, err, events.Overloaded, wantDetail)
		if _, overloadedCount, _ := f.CountCalls(); overloadedCount != 1 {
			t.Errorf("got %d overloaded calls, want 1", overloadedCount)
		}
	}
}

func TestRunCallWithUsedKeyRunsNothing(t *testing.T) {
	f := ingresstest.Start(t)
	first := mustRunCall(t, f, newRequest("pay", "key", `{"id":"a"}`), events.Committed)
	if replay := mustRunCall(t, f, newRequest("pay", "key", `{ "id": "a" }`), events.Committed); replay.ID != first.ID || !replay.Replayed {
		t.Errorf("got operation %s with Replayed %t, want a replay of %s", replay.ID, replay.Replayed, first.ID)
	}
	conflict := mustRunCall(t, f, newRequest("pay", "key", `{"id":"b"}`), events.NotStarted)
	if conflict.Reason != events.IdempotencyConflict || !slices.Equal(conflict.Differs, []string{"/id"}) {
		t.Errorf("got reason %s and differences %v, want idempotency_conflict and [/id]", conflict.Reason, conflict.Differs)
	}
	f.AssertToolCalls(t, "pay:a")
}

func TestLoadResultOpensDeferredResult(t *testing.T) {
	f := ingresstest.Start(t)
	id := strings.Repeat("x", inflight.MaxUnreservedBytes)
	view := mustRunCall(t, f, newRequest("echo", "", `{"id":"`+id+`"}`), events.Committed)
	if view.Result != nil || view.Deferred == nil {
		t.Fatalf("got a result of %d bytes, want a deferred result", len(view.Result))
	}
	reservation, err := f.LoadResult(t.Context(), ann, view)
	defer reservation.Release()
	if got := mcpwire.Split(view.Result).GetObject("structuredContent").GetString("id"); err != nil || got != id {
		t.Errorf("got an id of %d bytes and error %v, want %d bytes", len(got), err, len(id))
	}
}

func TestFollowOperationEmitsUntilEnd(t *testing.T) {
	f := ingresstest.Start(t)
	opID := mustRunCall(t, f, newRequest("pay", "key", `{"id":"a","amount":101}`), events.AwaitingApproval).ID
	var states []events.State
	err := f.FollowOperation(t.Context(), ann, "", "key", func(view *ingress.OperationView) {
		if states = append(states, view.State); len(states) > 1 {
			return
		}
		if _, err := f.Policy.SendAction(t.Context(), ingresstest.NewUser("ann"), events.Action{Verb: events.Approve, Target: opID}); err != nil {
			t.Fatal(err)
		}
	})
	if want := []events.State{events.AwaitingApproval, events.Committed}; err != nil || !slices.Equal(states, want) {
		t.Errorf("got states %v and error %v, want %v", states, err, want)
	}
}

func TestAwaitOperationReturnsLastViewWhenCancelled(t *testing.T) {
	f := ingresstest.Start(t)
	started, err := f.SubmitAndWait(ann, newRequest("pay", "key", `{"id":"hanging"}`), false)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if view, err := f.AwaitOperation(ctx, ann, started, ingress.HasEnded); err != nil || view.State != events.Started {
		t.Errorf("AwaitOperation() = %+v, %v; want state started", view, err)
	}
}
