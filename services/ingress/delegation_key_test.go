package ingress_test

import (
	"testing"

	"writ/events"
	"writ/services/ingress/ingresstest"
	"writ/simulation/testutil"
)

func createGrant(t *testing.T, f *ingresstest.Fixture, parent *events.Principal, d events.Delegation) (*events.Principal, error) {
	return f.CreateGrant(t.Context(), parent, testutil.Must(d.BuildTerms(events.Now())), d)
}

// renewToken returns the principal of another token for the same identity as principal.
func renewToken(principal *events.Principal) *events.Principal {
	renewed := *principal
	renewed.GrantID = events.NewID()
	return &renewed
}

func revokeGrant(t *testing.T, f *ingresstest.Fixture, principal *events.Principal) {
	t.Helper()
	if _, err := f.RevokeGrant(t.Context(), principal, ""); err != nil {
		t.Fatal(err)
	}
}

func assertPayReason(t *testing.T, f *ingresstest.Fixture, principal *events.Principal, expectedReason events.Reason) {
	t.Helper()
	view, err := f.RunCall(t.Context(), principal, newRequest("pay", events.NewID(), `{"id":"a"}`))
	if err != nil || view.Reason != expectedReason {
		t.Errorf("got %+v, %v; expected the reason %q", view, err, expectedReason)
	}
}

func TestDelegationKeyReturnsSameGrant(t *testing.T) {
	f := ingresstest.Start(t)
	d := events.Delegation{Key: "task", Actor: "helper", Tools: []string{"pay", "echo"}, TTL: "1h"}
	first := testutil.Must(createGrant(t, f, ann, d))
	d.Tools, d.TTL = []string{"echo", "pay"}, "60m"
	if second := testutil.Must(createGrant(t, f, ann, d)); second.GrantID != first.GrantID || second.Expires != first.Expires {
		t.Errorf("a rerun got %+v, expected %+v", second, first)
	}
	otherActor := renewToken(ann)
	otherActor.Actor = "chatbot"
	d.TTL = "2h"
	if _, err := createGrant(t, f, otherActor, d); err != nil {
		t.Errorf("another principal cannot use the same key: %v", err)
	}
	for _, parent := range []*events.Principal{ann, renewToken(ann)} {
		_, err := createGrant(t, f, parent, d)
		ingresstest.AssertRefusal(t, err, events.IdempotencyConflict, first.GrantID)
	}
}

func TestRenewedTokenSharesBudgetAndTTL(t *testing.T) {
	f := ingresstest.Start(t)
	d := events.Delegation{Key: "task", Actor: "helper", MaxCalls: new(int64(2)), TTL: "1h"}
	first := testutil.Must(createGrant(t, f, ann, d))
	assertPayReason(t, f, first, "")
	renewal := testutil.Must(createGrant(t, f, renewToken(ann), d))
	if renewal.Expires != first.Expires {
		t.Errorf("the renewal expires at %s, expected %s", renewal.Expires, first.Expires)
	}
	assertPayReason(t, f, renewal, "")
	for _, holder := range []*events.Principal{first, renewal, testutil.Must(createGrant(t, f, renewToken(ann), d))} {
		assertPayReason(t, f, holder, events.BudgetExhausted)
	}
}

func TestRevocationOfKeyedGrants(t *testing.T) {
	f := ingresstest.Start(t)
	d := events.Delegation{Key: "task", Actor: "helper"}
	var parents, holders [3]*events.Principal
	for i := range parents {
		parents[i] = renewToken(ann)
		holders[i] = testutil.Must(createGrant(t, f, parents[i], d))
	}
	revokeGrant(t, f, parents[0]) // This ends only the grant below that token.
	assertPayReason(t, f, holders[0], events.GrantInvalid)
	assertPayReason(t, f, holders[1], "")

	revokeGrant(t, f, holders[1]) // This ends every grant with the key.
	assertPayReason(t, f, holders[2], events.GrantInvalid)
	_, err := createGrant(t, f, renewToken(ann), d)
	ingresstest.AssertRefusal(t, err, events.GrantInvalid, "was revoked")
}
