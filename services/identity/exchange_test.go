package identity

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
)

// postExchange posts a valid exchange request with extraParams appended. It returns the response, and the terms and objects that
// were passed to RecordGrantFunc.
func postExchange(v *Verifier, extraParams string) (*httptest.ResponseRecorder, *events.GrantTerms, []string) {
	var terms *events.GrantTerms
	var objects []string
	x := NewExchange(v, func(_ context.Context, parent *events.Principal, t events.GrantTerms, d events.Delegation) (*events.Principal, error) {
		terms, objects = &t, d.Objects
		child := *parent
		child.Actor, child.Delegated = t.Actor, true
		return &child, nil
	})
	form := url.Values{"grant_type": {api.GrantTypeExchange}, "subject_token_type": {api.TokenTypeAccess}, "subject_token": {testutil.Must(v.issuer.Mint(agentPrincipal, time.Hour))}}
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, TokenPath, strings.NewReader(form.Encode()+"&"+extraParams))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	x.ServeHTTP(w, r)
	return w, terms, objects
}

func TestExchangePassesAllLimitsToGrant(t *testing.T) {
	w, terms, objects := postExchange(newTestVerifier(), "actor=w&scope=a+b&tools=x,y*&object=order:1&object=order:2&when=true&purpose=p&ttl=1m&depth=0&max_calls=3&budget=usd=0.10&resource="+testBaseURL)
	if w.Code != 200 || w.Header().Get("Cache-Control") != "no-store" || terms.Expires.Sub(events.Now()) > time.Minute || terms.Expires == 0 {
		t.Fatalf("got status %d, body %s, terms %+v; want 200, no-store and an expiry within one minute", w.Code, w.Body, terms)
	}
	want := events.GrantTerms{Actor: "w", Scopes: []string{"a", "b"}, Tools: []string{"x", "y*"}, Condition: "true", Purpose: "p", Expires: terms.Expires,
		Depth: new(int), MaxCalls: 3, Budgets: []events.Amount{{Budget: "usd", Value: "0.10"}}}
	if !reflect.DeepEqual(*terms, want) || len(objects) != 2 {
		t.Errorf("got terms %+v and objects %v, want %+v and two objects", *terms, objects, want)
	}
}

func TestExchangeRejectsMalformedLimits(t *testing.T) {
	v := newTestVerifier()
	for _, extraParams := range []string{
		"tool=x", "tools=", "tools=x&tools=y", "scope=", "when=", "object=", "max_calls=0", "max_calls=many", "ttl=10", "ttl=-1m", "depth=x",
		"budget=5", "budget=a=1&budget=a=2", "resource=https://shop.example", "when=%zz", "actor_token=x", "subject=%1b",
	} {
		if w, terms, _ := postExchange(v, "actor=w&"+extraParams); w.Code != 400 || terms != nil {
			t.Errorf("%s: got status %d, body %s; want 400 and no grant", extraParams, w.Code, w.Body)
		}
	}
}

func FuzzExchange(f *testing.F) {
	f.Add("actor=w&tools=a,b&budget=usd=1&ttl=1h")
	v := newTestVerifier()
	f.Fuzz(func(t *testing.T, extraParams string) {
		if w, terms, _ := postExchange(v, extraParams); w.Code != 400 && (w.Code != 200 || terms == nil) {
			t.Errorf("got status %d, body %s; want 400, or 200 with a grant", w.Code, w.Body)
		}
	})
}

func TestExchangeTakesActorFromActorToken(t *testing.T) {
	v := newTestVerifier()
	encodeActorToken := func(p events.Principal) string {
		return "actor_token_type=" + api.TokenTypeAccess + "&actor_token=" + testutil.Must(v.issuer.Mint(p, time.Hour))
	}
	helper := events.Principal{Subject: "erin", Actor: "helper"}
	if w, terms, _ := postExchange(v, encodeActorToken(helper)); w.Code != 200 || terms.Actor != "helper" || terms.Subject != "" {
		t.Errorf("got status %d, body %s; want 200 and a grant for actor helper", w.Code, w.Body)
	}
	for _, extraParams := range []string{
		encodeActorToken(helper) + "&actor=other", encodeActorToken(events.Principal{Subject: "erin", IsUser: true}), encodeActorToken(events.Principal{Tenant: "acme", Subject: "erin", Actor: "helper"}),
	} {
		if w, terms, _ := postExchange(v, extraParams); w.Code != 400 || terms != nil {
			t.Errorf("got status %d, body %s; want 400 and no grant", w.Code, w.Body)
		}
	}
}
