package ingress_test

import (
	"strings"
	"testing"

	"writ/events"
	"writ/services/ingress"
	"writ/services/ingress/ingresstest"
)

func TestCreateGrantRefusesInvalidTerms(t *testing.T) {
	for _, test := range []struct {
		name       string
		terms      events.GrantTerms
		objects    []string
		wantDetail string
	}{
		{"misspelt tool", events.GrantTerms{Tools: []string{"refnud"}}, nil, `"refnud" matches no tool`},
		{"too many scopes", events.GrantTerms{Scopes: make([]string, ingress.MaxListLength+1)}, nil, "scopes has 1001 items"},
		{"oversized purpose", events.GrantTerms{Purpose: strings.Repeat("x", ingress.MaxNameBytes+1)}, nil, "purpose has 257 bytes"},
		{"object without type", events.GrantTerms{}, []string{"17"}, "type:id"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := ingresstest.Start(t).CreateGrant(t.Context(), ann, test.terms, events.Delegation{Objects: test.objects})
			ingresstest.AssertRefusal(t, err, events.InvalidRequest, test.wantDetail)
		})
	}
}

func TestListToolsFollowsGrantUntilRevoked(t *testing.T) {
	f := ingresstest.Start(t)
	delegate, err := f.CreateGrant(t.Context(), ann, events.GrantTerms{Actor: "helper", Tools: []string{"echo"}}, events.Delegation{})
	if err != nil {
		t.Fatal(err)
	}
	if tools, err := f.ListTools(t.Context(), delegate); err != nil || len(tools) != 1 || tools[0].Name != "echo" {
		t.Errorf("got %d tools and error %v, want only echo", len(tools), err)
	}
	if revocation, err := f.RevokeGrant(t.Context(), ann, delegate.GrantID); err != nil || revocation.Grant != delegate.GrantID {
		t.Fatalf("RevokeGrant() = %+v, %v; want grant %s", revocation, err, delegate.GrantID)
	}
	_, err = f.ListTools(t.Context(), delegate)
	ingresstest.AssertRefusal(t, err, events.GrantInvalid, "")
}
