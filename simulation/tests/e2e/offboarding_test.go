package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// assertTokenResult calls a read with token on every protocol, and expects the state or reason expected.
func assertTokenResult(t *testing.T, w *harness.Writ, description, token, expected string) {
	t.Helper()
	for protocol, call := range newProtocolCallers(t, w) {
		if actual := call(token, "echo", `{}`); actual != expected {
			t.Errorf("%s, over %s: got %s, expected %s", description, protocol, actual, expected)
		}
	}
}

func TestRevokeSubjectEndsTokensVotesAndStandingApprovals(t *testing.T) {
	f := startApprovalFixture(t)
	used, unused, otherTenant := f.MintAgentToken("fay", "bot"), f.MintAgentToken("fay", "bot"), f.MintAgentToken("fay", "bot", "--tenant", "acme")
	voter, unusedVoter, auditor := f.MintUserToken("fay", "--role", "finance"), f.MintUserToken("fay", "--role", "finance"), f.MintUserToken("fay", "--role", "auditor")
	delegated := strings.TrimSpace(requireSuccess(t, f.RunAs(used, "delegate", "--actor", "child")))
	ownCall := f.submit(delegated, formatIntentJSON("pay", `{"id":"own","amount":5}`), events.AwaitingApproval)
	refund := f.submitForApproval("refund", `{"id":"r","amount":900}`)
	requireSuccess(t, f.RunAs(voter, "approve", refund))
	if response := f.SendHTTP(voter, "POST", "/v1/standings", `{"subject":"dana","tools":["pay"],"for":"1h"}`); response.Status != 200 {
		t.Fatal(response)
	}
	for _, token := range []string{f.agentToken, f.MintUserToken("finn", "--role", "finance")} {
		assertExit(t, f.RunAs(token, "revoke", "--subject", "fay"), 1, "operator token")
	}

	assertContains(t, f.MustRun("revoke", "--subject", "Fay"), "check the spelling")
	assertContains(t, f.MustRun("revoke", "--subject", "fay"), "revoked all tokens of fay")
	f.waitForState(ownCall, events.NotStarted)
	f.Restart()
	for description, token := range map[string]string{"a used token": used, "an unused token": unused, "a delegated token": delegated} {
		assertTokenResult(t, f.Writ, description, token, "grant_invalid")
	}
	assertExit(t, f.RunAs(unusedVoter, "approve", refund), 1, "revoked")
	assertExit(t, f.RunAs(auditor, "audit", "log"), 1, "revoked")
	for _, request := range [][2]string{{"GET", "/v1/me"}, {"POST", "/v1/links"}} {
		if response := f.SendHTTP(unusedVoter, request[0], request[1], ""); response.Status != 401 {
			t.Errorf("%v: got %v, expected status 401", request, response)
		}
	}
	requireSuccess(t, f.RunAs(f.MintUserToken("finn", "--role", "finance"), "approve", refund))
	f.assertAwaitingApproval(refund)
	f.submitPaymentForApproval("no longer covered")
	grants := harness.DecodeJSONSequence[api.Grant](t, f.MustRun("grants", "--subject", "fay", "--json"))
	for _, grant := range grants {
		if grant.Subject != "fay" || grant.RevokedAt == 0 {
			t.Errorf("got grant %+v, expected only revoked grants of fay", grant)
		}
	}
	if response := f.SendHTTP(otherTenant, "GET", "/v1/me", ""); response.Status != 200 || len(grants) < 4 {
		t.Errorf("the same name in another tenant: %v; %d grants listed, expected at least 4", response, len(grants))
	}
	assertTokenResult(t, f.Writ, "a later token", f.MintAgentToken("fay", "bot"), "committed")
	assertContains(t, f.MustRun("audit", "log", "--subject", "fay"), "revoked all tokens of fay")
	f.MustRun("audit", "replay")
}

func TestDisabledOrPausedSubjectIsRefusedUntilReleased(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, "act_for: [{workload: support, subjects: ['*']}]\nupstreams: {bank: {url: "+ledger.Start(t).URL+"}}")
	workload, erin := strings.TrimSpace(w.MustRun("token", "--workload", "support", "--actor", "bot")), w.MintAgentToken("erin", "bot")
	actFor := func() harness.CommandResult {
		return w.RunAs(workload, "delegate", "--actor", "bot", "--subject", "fay")
	}
	exchanged := strings.TrimSpace(requireSuccess(t, actFor()))

	w.MustRun("pause", "--subject", "fay")
	assertTokenResult(t, w, "the paused subject", exchanged, "paused")
	assertTokenResult(t, w, "another subject", erin, "committed")
	w.MustRun("resume", "--subject", "fay")
	assertTokenResult(t, w, "the resumed subject", exchanged, "committed")

	w.MustRun("revoke", "--subject", "fay", "--disable")
	whileDisabled := w.MintAgentToken("fay", "bot")
	assertExit(t, actFor(), 1, "disabled")
	assertTokenResult(t, w, "a new token of the disabled subject", w.MintAgentToken("fay", "bot"), "grant_invalid")
	w.MustRun("enable", "--subject", "fay")
	assertTokenResult(t, w, "a token from before", exchanged, "grant_invalid")
	assertTokenResult(t, w, "a token from in between", whileDisabled, "grant_invalid")
	assertTokenResult(t, w, "a new exchange", strings.TrimSpace(requireSuccess(t, actFor())), "committed")
}

func TestSCIMDeactivationDisablesSubject(t *testing.T) {
	t.Parallel()
	const (
		usersPath   = "/scim/corp/v2/Users"
		userFormat  = `{"schemas":["urn:ietf:params:scim:schemas:core:2.0:User"],"userName":%q,"externalId":%q,"name":{"givenName":"A"},"active":%t}`
		patchFormat = `{"schemas":["urn:ietf:params:scim:api:messages:2.0:PatchOp"],"Operations":[%s]}`
	)
	scimToken := strings.Repeat("s", 32)
	config := `identity: {issuers: {corp: {url: "https://login.example.com", subject_prefix: "corp:", scim: {token: ` + scimToken + `, subject: externalId}}}}`
	w := harness.Start(t, config)
	send := func(method, path, body string, expectedStatus int) string {
		t.Helper()
		response := w.SendHTTP(scimToken, method, usersPath+path, body)
		if response.Status != expectedStatus {
			t.Fatalf("%s %s: got %v, expected status %d", method, path, response, expectedStatus)
		}
		return string(response.Body)
	}
	create := func(name, externalID string) (path string) {
		return "/" + harness.DecodeJSON[map[string]any](t, send("POST", "", fmt.Sprintf(userFormat, name, externalID, true), 201))["id"].(string)
	}
	assertEnabled := func(step string, expected bool) {
		t.Helper()
		if response := w.SendHTTP(w.MintAgentToken("corp:u1", "bot"), "GET", "/v1/me", ""); (response.Status == 200) != expected {
			t.Errorf("%s: got %v, expected enabled=%t", step, response, expected)
		}
	}
	if response := w.SendHTTP(strings.Repeat("x", 32), "GET", usersPath, ""); response.Status != 401 {
		t.Errorf("another token: got %v, expected status 401", response)
	}
	filter := "?filter=" + url.QueryEscape(`userName eq "Fay@example.com"`)
	assertContains(t, send("GET", filter, "", 200), `"totalResults":0`)
	fay := create("fay@example.com", "u1")
	create("erin@example.com", "u2")
	assertContains(t, send("GET", filter, "", 200), `"totalResults":1`, `"externalId":"u1"`)
	assertContains(t, send("GET", "?count=1&startIndex=2", "", 200), `"totalResults":2`)
	send("POST", "", fmt.Sprintf(userFormat, "FAY@example.com", "u3", true), 409)
	send("POST", "", fmt.Sprintf(userFormat, "finn@example.com", "", true), 400)

	for provider, request := range map[string][2]string{
		"Okta's PATCH":     {"PATCH", fmt.Sprintf(patchFormat, `{"op":"replace","value":{"active":false}}`)},
		"Entra ID's PATCH": {"PATCH", fmt.Sprintf(patchFormat, `{"op":"Replace","path":"emails[type eq \"work\"].value","value":"a@example.com"},{"op":"Replace","path":"active","value":"False"}`)},
		"PUT":              {"PUT", fmt.Sprintf(userFormat, "fay@example.com", "u1", false)},
	} {
		assertEnabled("before "+provider, true)
		assertContains(t, send(request[0], fay, request[1], 200), `"active":false`)
		assertEnabled(provider, false)
		send("PUT", fay, fmt.Sprintf(userFormat, "fay@example.com", "u1", true), 200)
	}
	w.MustRun("revoke", "--subject", "corp:u1", "--disable")
	send("PUT", fay, fmt.Sprintf(userFormat, "fay@example.com", "u1", true), 200)
	assertEnabled("a routine update after the operator's decision", false)
	w.MustRun("enable", "--subject", "corp:u1")

	send("DELETE", fay, "", 204)
	assertEnabled("DELETE", false)
	rehired := create("fay@example.com", "u1")
	send("DELETE", fay, "", 404)
	assertEnabled("a repeated DELETE of the former user", true)
	assertContains(t, w.MustRun("audit", "log", "--subject", "corp:u1"), "issuer:corp disabled corp:u1")

	w = harness.Start(t, config) // has no stored users, as after a restore
	send("PATCH", rehired, fmt.Sprintf(patchFormat, `{"op":"replace","path":"active","value":false}`), 200)
	assertEnabled("an id that is not stored", false)
}

func TestSCIMDeactivationWithRenameDisablesFormerSubject(t *testing.T) {
	t.Parallel()
	scimToken := strings.Repeat("s", 32)
	w := harness.Start(t, `identity: {issuers: {corp: {url: "https://login.example.com", scim: {token: `+scimToken+`, subject: userName}}}}`)
	created := w.SendHTTP(scimToken, "POST", "/scim/corp/v2/Users", `{"schemas":["urn:ietf:params:scim:schemas:core:2.0:User"],"userName":"fay"}`)
	// The second ID is not stored, as after a restore.
	for subject, id := range map[string]string{"fay": harness.DecodeJSON[map[string]any](t, created.Body)["id"].(string), "erin": "unstored.ZXJpbg"} {
		for _, step := range []struct {
			userName       string
			isActive       bool
			expectedStatus int
		}{{"deleted-" + subject, false, 401}, {subject, true, 200}} {
			patched := w.SendHTTP(scimToken, "PATCH", "/scim/corp/v2/Users/"+id, fmt.Sprintf(
				`{"schemas":["urn:ietf:params:scim:api:messages:2.0:PatchOp"],"Operations":[{"op":"replace","value":{"userName":%q,"active":%t}}]}`, step.userName, step.isActive))
			if response := w.SendHTTP(w.MintAgentToken(subject, "bot"), "GET", "/v1/me", ""); patched.Status != 200 || response.Status != step.expectedStatus {
				t.Errorf("after %v, a new token of %s got %v, expected status %d", patched, subject, response, step.expectedStatus)
			}
		}
	}
}

func TestRevokeSubjectEndsSignInLinksAndUsedTokensWithFutureIssueTime(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"active":true,"sub":"fay","aud":"writ","iat":%d,"exp":%d}`, time.Now().Add(time.Hour).Unix(), time.Now().Add(2*time.Hour).Unix())
	}))
	defer issuer.Close()
	w := harness.Start(t, fmt.Sprintf(`identity: {issuers: {corp: {url: %[1]q, audience: writ, skew: 2h, introspection: {url: %[1]q, client_id: writ, client_secret: introspection-secret}}}}`, issuer.URL))
	requireSuccess(t, w.RunAs("opaque", "delegate", "--actor", "child"))
	requireSuccess(t, w.RunAs("opaque", "audit", "log"))
	_, link, _ := strings.Cut(strings.TrimSpace(w.MustRun("console", "--subject", "fay")), "#")

	w.MustRun("revoke", "--subject", "fay")
	if response := w.SendHTTP("", "POST", "/session/link", fmt.Sprintf(`{"link":%q}`, link)); response.Status != 401 || !strings.Contains(response.String(), "revoked") {
		t.Errorf("the sign-in link got %v, expected status 401 for the revocation", response)
	}
	assertExit(t, w.RunAs("opaque", "audit", "log"), 1, "revoked")
}

func TestOpaqueTokensAndBackChannelLogoutWithRealIssuer(t *testing.T) {
	t.Parallel()
	issuer := startOIDCProvider(t, 3600, "OPAQUE=true")
	w := harness.Start(t, fmt.Sprintf(`identity: {issuers: {corp: {url: %q, claims: {subject: claims.customer}, sign_in: {client_id: console},
  introspection: {client_id: runtime, client_secret: runtime-secret}}}}
upstreams: {bank: {url: %s}}`, issuer, ledger.Start(t).URL))
	assertTokenResult(t, w, "an opaque token", fetchWorkloadToken(t, issuer, w.URL+"/mcp"), "committed")
	for _, token := range []string{fetchWorkloadToken(t, issuer, "https://other.example/mcp"), "unknown"} {
		if response := w.SendHTTP(token, "GET", "/v1/me", ""); response.Status != 401 {
			t.Errorf("got %v, expected status 401", response)
		}
	}

	begun := harness.DecodeJSON[map[string]string](t, w.SendHTTP("", "POST", "/session/begin", `{"issuer":"corp"}`).Body)
	query := followRedirects(t, begun["page"], w.URL).RawQuery
	signedIn := w.SendHTTP("", "POST", "/session/finish", fmt.Sprintf(`{"pending":%q,"query":%q}`, begun["pending"], query))
	cookie, _, _ := strings.Cut(signedIn.Header.Get("Set-Cookie"), ";")
	getSessionStatus := func() int {
		return w.SendHTTP("", "GET", "/v1/tools", "", "Cookie", cookie, "Writ-Session-Key", harness.DecodeJSON[map[string]string](t, signedIn.Body)["key"]).Status
	}
	agent := w.MintAgentToken("alice", "bot")
	forged := w.SendHTTP("", "POST", "/oauth/backchannel-logout", "logout_token="+agent, "Content-Type", "application/x-www-form-urlencoded")
	if status := getSessionStatus(); status != 200 || forged.Status != 400 {
		t.Fatalf("before the logout: session status %d, expected 200; an invalid logout token got %v, expected status 400", status, forged)
	}
	followRedirects(t, issuer+"/logout?uri="+url.QueryEscape(w.URL+"/oauth/backchannel-logout"), "")
	testutil.WaitUntil(t, "the session to end", func() bool { return getSessionStatus() == 401 })
	assertTokenResult(t, w, "after the logout", agent, "grant_invalid")
}

func TestConsoleDisablesAndEnablesSubject(t *testing.T) {
	f := startApprovalFixture(t)
	waitingCall := f.submitPaymentForApproval("waiting")
	tab := f.signIn()
	tab.Navigate(f.URL+"/grants?subject=dana", "#revoke-subject")
	tab.Click("#revoke-subject [name=disable]")
	tab.Click("#revoke-subject button")
	tab.WaitForText("#revoke-subject .confirming", "Revoke all tokens of this subject?")
	tab.Click("#revoke-subject button")
	tab.WaitForText("#toast", "Revoked all tokens")
	f.waitForState(waitingCall, events.NotStarted)
	assertTokenResult(t, f.Writ, "a new token", f.MintAgentToken("dana", "bot"), "grant_invalid")
	tab.Click("#enable-subject button")
	tab.WaitForText("#toast", "can get new tokens")
	assertTokenResult(t, f.Writ, "a token after enabling", f.MintAgentToken("dana", "bot"), "committed")
}
