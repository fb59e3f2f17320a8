package ingress_test

import (
	"testing"

	"writ/events"
	"writ/services/ingress"
	"writ/services/ingress/ingresstest"
)

func TestDerivedRequestRunsOnce(t *testing.T) {
	repeatFixture, compensationFixture := ingresstest.Start(t), ingresstest.Start(t)
	for _, test := range []struct {
		fixture       *ingresstest.Fixture
		deriveRequest ingress.DeriveFunc
		wantToolCalls string
	}{
		{repeatFixture, repeatFixture.BuildRepeatRequest, "pay:a pay:a"},
		{compensationFixture, compensationFixture.BuildCompensationRequest, "pay:a refund:a"},
	} {
		original := mustRunCall(t, test.fixture, newRequest("pay", "key", `{"id":"a"}`), events.Committed)
		for range 2 {
			request, err := test.deriveRequest(t.Context(), ann, original.ID, "", events.ProtocolHTTP)
			if err != nil || request.Protocol != events.ProtocolHTTP {
				t.Fatalf("got request %+v and error %v, want a request over HTTP", request, err)
			}
			mustRunCall(t, test.fixture, request, events.Committed)
		}
		test.fixture.AssertToolCalls(t, test.wantToolCalls)
	}
}

func TestBuildCompensationRequestRefuses(t *testing.T) {
	f := ingresstest.Start(t)
	paymentID := mustRunCall(t, f, newRequest("pay", "1", `{"id":"a"}`), events.Committed).ID
	failureID := mustRunCall(t, f, newRequest("pay", "2", `{"id":"failing"}`), events.Failed).ID
	refundID := mustRunCall(t, f, newRequest("refund", "3", `{"id":"b"}`), events.Committed).ID
	unparsedID := mustRunCall(t, f, newRequest("pay", "4", `{"id":"a","id":"b"}`), events.NotStarted).ID
	for _, test := range []struct {
		name, subject, opID string
		wantCode            events.Reason
		wantDetail          string
	}{
		{"empty ID", "ann", "", events.InvalidRequest, "by its id"},
		{"other subject", "bob", paymentID, events.NotFound, ""},
		{"failed operation", "ann", failureID, events.InvalidState, "the operation is failed"},
		{"undeclared compensation", "ann", refundID, events.InvalidRequest, "refund has no compensation"},
		{"unparsed arguments", "ann", unparsedID, events.InvalidRequest, "no recorded arguments"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := f.BuildCompensationRequest(t.Context(), ingresstest.NewAgent(test.subject), test.opID, "", events.ProtocolBus)
			ingresstest.AssertRefusal(t, err, test.wantCode, test.wantDetail)
		})
	}
}

func TestInspectOperationGivesResultOnlyToUser(t *testing.T) {
	f := ingresstest.Start(t)
	const args = `{"id":"a"}`
	opID := mustRunCall(t, f, newRequest("pay", "key", args), events.Committed).ID
	for _, principal := range []*events.Principal{ann, ingresstest.NewUser("ann")} {
		inspection, err := f.InspectOperation(t.Context(), principal, opID)
		if err != nil || string(inspection.Args) != args || (inspection.Result != nil) != principal.IsUser {
			t.Errorf("IsUser %t: got %+v and error %v, want the arguments, and the result only for a user", principal.IsUser, inspection, err)
		}
	}
}
