package console

import (
	"net/http"
	"testing"
)

const corsOrigin = "https://app.example"

func TestCORSAllowsOnlyConfiguredOriginsOnAPI(t *testing.T) {
	c := newTestConsole(t, nil)
	c.SetCORSOrigins([]string{corsOrigin})
	for _, test := range []struct {
		name, target, origin, token string
		wantStatus                  int
		wantOrigin, wantVary        string
	}{
		{"preflight", "OPTIONS /v1/operations/x/deny", corsOrigin, "", http.StatusNoContent, corsOrigin, "Origin"},
		{"bearer token", "GET /v1/me", corsOrigin, "user", http.StatusOK, corsOrigin, "Origin"},
		{"readable refusal", "GET /v1/me", corsOrigin, "", http.StatusUnauthorized, corsOrigin, "Origin"},
		{"no origin", "GET /v1/me", "", "user", http.StatusOK, "", "Origin"},
		{"own origin", "GET /v1/me", testURL, "user", http.StatusOK, "", "Origin"},
		{"other port", "OPTIONS /v1/me", corsOrigin + ":8443", "", http.StatusForbidden, "", "Origin"},
		{"other scheme", "GET /v1/me", "http://app.example", "user", http.StatusForbidden, "", "Origin"},
		{"longer host", "GET /v1/me", corsOrigin + ".other.example", "user", http.StatusForbidden, "", "Origin"},
		{"opaque origin", "GET /v1/me", "null", "user", http.StatusForbidden, "", "Origin"},
		{"page", "GET /", corsOrigin, "user", http.StatusForbidden, "", ""},
		{"sign-in", "POST /session/link", corsOrigin, "", http.StatusForbidden, "", ""},
	} {
		got := sendRequest(c, test.target, "", headers{"Origin": test.origin, "Authorization": "Bearer " + test.token})
		header := got.Header()
		if got.Code != test.wantStatus || header.Get("Access-Control-Allow-Origin") != test.wantOrigin || header.Get("Vary") != test.wantVary ||
			header.Get("Access-Control-Allow-Credentials") != "" {
			t.Errorf("%s: got status %d and headers %v, want %+v", test.name, got.Code, header, test)
		}
	}
}

func TestCORSRequestCannotUseSession(t *testing.T) {
	c := newTestConsole(t, nil)
	c.SetCORSOrigins([]string{corsOrigin})
	_, session := redeemNewLink(t, c)
	assertResponse(t, sendRequest(c, "GET /v1/me", "", session), http.StatusOK, "dana")
	session["Origin"] = corsOrigin
	assertResponse(t, sendRequest(c, "GET /v1/me", "", session), http.StatusUnauthorized, "")
}
