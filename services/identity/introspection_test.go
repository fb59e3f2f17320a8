package identity

import (
	"errors"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"writ/services/config"
	"writ/simulation/testutil"
)

// startOAuthIssuer returns the settings of an issuer at a path of idp that has only RFC 8414 metadata, and introspects with respond.
func startOAuthIssuer(idp *fakeProvider, respond http.HandlerFunc) config.Issuer {
	issuerURL := idp.URL + "/tenant"
	idp.mux.HandleFunc(serverMetadataPath+"/tenant", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, 200, claimSet{"issuer": issuerURL, "jwks_uri": idp.URL + "/keys", "introspection_endpoint": idp.URL + "/introspect"})
	})
	idp.mux.HandleFunc("POST /introspect", respond)
	return config.Issuer{URL: issuerURL, Introspection: &config.Introspection{ClientID: "writ", ClientSecret: "secret"}}
}

func TestIssuerWithOnlyOAuthMetadata(t *testing.T) {
	idp := newFakeProvider(t)
	issuer := startOAuthIssuer(idp, http.NotFound)
	_, err := newTestVerifier(issuer).Verify(t.Context(), idp.signToken("at+jwt", claimSet{"iss": issuer.URL}))
	testutil.RequireNoError(t, err)
}

func TestIntrospectionChecksResponse(t *testing.T) {
	overridesByToken := map[string]claimSet{
		"valid": {}, "service": {"sub": nil}, "inactive": {"active": false}, "no-audience": {"aud": nil}, "no-expiry": {"exp": nil}, "expired": {"exp": 1},
		"refresh": {"token_type": "refresh_token"}, "keycloak-refresh": {"typ": "Refresh"}, "bound": {"cnf": claimSet{"jkt": "x"}}, "foreign": {"iss": "https://other.example"},
	}
	var requestCount atomic.Int64
	issuer := startOAuthIssuer(newFakeProvider(t), func(w http.ResponseWriter, r *http.Request) {
		overrides, exists := overridesByToken[r.PostFormValue("token")]
		if _, secret, _ := r.BasicAuth(); !exists || secret != "secret" {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		response := claimSet{"active": true, "sub": "dana", "client_id": "host", "aud": testBaseURL, "exp": time.Now().Add(time.Hour).Unix(), "request": requestCount.Add(1)}
		maps.Copy(response, overrides)
		maps.DeleteFunc(response, func(_ string, value any) bool { return value == nil })
		writeJSON(w, 200, response)
	})
	v := newTestVerifier(issuer)
	for token := range overridesByToken {
		expectedSubject := map[string]string{"valid": "dana", "service": "host"}[token]
		if principal, err := v.Verify(t.Context(), token); expectedSubject == "" && !errors.Is(err, ErrInvalid) || expectedSubject != "" && (err != nil || principal.Subject != expectedSubject) {
			t.Errorf("%s: got %+v, %v; expected the subject %q", token, principal, err, expectedSubject)
		}
	}
	if first, second := testutil.Must(v.Verify(t.Context(), "valid")), testutil.Must(newTestVerifier(issuer).Verify(t.Context(), "valid")); first.GrantID != second.GrantID {
		t.Errorf("one token has the grants %s and %s, so it would escape a revocation", first.GrantID, second.GrantID)
	}
	if _, err := v.Verify(t.Context(), "server-error"); !errors.Is(err, ErrUnavailable) || strings.Contains(err.Error(), "server-error") {
		t.Errorf("after status 500: got %v, expected ErrUnavailable without the token", err)
	}
}

func FuzzParseIntrospection(f *testing.F) {
	f.Add([]byte(`{"active":true,"sub":"dana","aud":"` + testBaseURL + `","exp":4000000000,"scope":"a b"}`))
	issuer := newExternalIssuer("a", config.Issuer{URL: "https://login.example.com"}, testBaseURL)
	f.Fuzz(func(t *testing.T, response []byte) {
		if principal, err := issuer.parseIntrospection(response, "token"); err == nil && (principal.IsUser || checkPrincipal(principal) != nil) {
			t.Errorf("accepted %+v", principal)
		}
	})
}
