package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

const accountAPIDescription = `{"openapi":"3.1.0","info":{"title":"notes","version":"1"},"paths":{
	"/profile":{"get":{"operationId":"get_profile"}},"/posts":{"post":{"operationId":"create_post"}}}}`

// accountAPIFixture is a REST API with the auth mode per_subject. It is its own issuer, and has one preregistered client. An
// authorization code is the name of an account, which always gets the same access token and no refresh token.
type accountAPIFixture struct {
	*harness.Writ
	t *testing.T
	// rejectsTokens makes the API respond with status 401.
	rejectsTokens atomic.Bool
}

func startAccountAPI(t *testing.T) *accountAPIFixture {
	t.Parallel()
	f, mux := &accountAPIFixture{t: t}, http.NewServeMux()
	respond := func(w http.ResponseWriter, format string, args ...any) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, format, args...)
	}
	mux.HandleFunc("GET /.well-known/oauth-authorization-server", func(w http.ResponseWriter, r *http.Request) {
		respond(w, `{"issuer":"%[1]s","authorization_endpoint":"%[1]s/authorize","token_endpoint":"%[1]s/token",
			"code_challenge_methods_supported":["S256"],"token_endpoint_auth_methods_supported":["client_secret_basic"]}`, "http://"+r.Host)
	})
	mux.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		if id, secret, _ := r.BasicAuth(); id != "registered" || secret != "registered-secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		respond(w, `{"access_token":"token-of-%s","token_type":"Bearer"}`, r.FormValue("code"))
	})
	mux.HandleFunc("/v1/", func(w http.ResponseWriter, r *http.Request) {
		account, hasToken := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer token-of-")
		if !hasToken || f.rejectsTokens.Load() {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.SetCookie(w, &http.Cookie{Name: "account", Value: account})
		respond(w, `{"account":%q,"cookie_count":%d,"echo":"token-of-ann and token-of-%s"}`, account, len(r.Cookies()), account)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	f.Writ = harness.New(t, "")
	f.WriteConfig(fmt.Sprintf(`upstreams:
  notes:
    openapi: %q
    url: %[2]s/v1
    auth: {mode: per_subject, client_id: registered, client_secret: registered-secret, issuer: "%[2]s"}
    tools: {create_post: {facts: {profile: {tool: get_profile, args: {}}}}}
rules: [{tools: [create_post], when: facts.profile.account == subject, then: allow}]`, f.WriteFile("notes.json", accountAPIDescription), server.URL))
	f.Start()
	return f
}

// connectAccount connects the account that has the name of subject.
func (f *accountAPIFixture) connectAccount(subject string) {
	f.t.Helper()
	user := f.MintUserToken(subject)
	response := f.SendHTTP(user, "POST", "/v1/accounts/notes/connect", "{}")
	if response.Status == 200 {
		state := testutil.Must(url.Parse(harness.DecodeJSON[api.AccountAuthorization](f.t, response.Body).URL)).Query().Get("state")
		response = f.SendHTTP(user, "POST", "/v1/accounts/notes/finish", fmt.Sprintf(`{"query":"code=%s&state=%s"}`, subject, state))
	}
	if response.Status != 200 {
		f.t.Fatalf("connecting the account of %s: got %v, expected status 200", subject, response)
	}
}

func (f *accountAPIFixture) callTool(subject, tool string) harness.MCPResponse {
	return f.CallTool(f.MintAgentToken(subject, "bot"), tool, "{}")
}

func (f *accountAPIFixture) assertUsesOwnAccount(subject, tool string) {
	f.t.Helper()
	response := f.callTool(subject, tool)
	if response.State != events.Committed || !strings.Contains(response.Text, `"account":"`+subject+`","cookie_count":0`) || strings.Contains(response.String(), "token-of-") {
		f.t.Errorf("%s of %s: got %v, expected the subject's account, no cookie and no token", tool, subject, response.HTTPResponse)
	}
}

func (f *accountAPIFixture) assertLoginRequired(subject string) {
	f.t.Helper()
	if response := f.callTool(subject, "get_profile"); response.Reason != events.LoginRequired {
		f.t.Errorf("a call of %s got %v, expected login_required", subject, response.HTTPResponse)
	}
}

func TestOpenAPICallsAndLookupsUseOwnAccount(t *testing.T) {
	f := startAccountAPI(t)
	for _, subject := range []string{"ann", "bob"} {
		f.assertLoginRequired(subject)
		f.connectAccount(subject)
		f.assertUsesOwnAccount(subject, "create_post")
	}
	if response := f.SendHTTP(f.MintUserToken("ann"), "POST", "/v1/accounts/notes/connect", "{}", agenthost.Header, "codex"); response.Status != 403 {
		t.Errorf("a user token inside an agent host got %v, expected status 403", response)
	}

	f.rejectsTokens.Store(true)
	f.callTool("ann", "get_profile")
	f.assertLoginRequired("ann")
	f.rejectsTokens.Store(false)
	f.connectAccount("ann")
	f.assertUsesOwnAccount("ann", "get_profile")

	_, link, _ := strings.Cut(strings.TrimSpace(f.MustRun("console")), "#")
	signedIn := f.SendHTTP("", "POST", "/session/link", fmt.Sprintf(`{"link":%q}`, link))
	cookie, _, _ := strings.Cut(signedIn.Header.Get("Set-Cookie"), ";")
	operatorPage := f.SendHTTP("", "GET", api.AccountsPagePath, "", "Cookie", cookie, "Writ-Session-Key", harness.DecodeJSON[map[string]string](t, signedIn.Body)["key"])
	assertContains(t, string(operatorPage.Body), "writ console --subject")
}

func TestLoginsSurviveKeyRevocationButNotErasureOrRestore(t *testing.T) {
	f, backupPath := startAccountAPI(t), filepath.Join(t.TempDir(), "backup")
	f.connectAccount("ann")
	f.connectAccount("bob")
	f.MustRun("keys", "revoke")
	f.assertUsesOwnAccount("ann", "get_profile")
	f.MustRun("erase", "--subject", "bob")
	f.assertLoginRequired("bob")

	f.MustRun("backup", backupPath)
	f.Stop()
	f.MustRun("restore", "--replace", backupPath)
	f.Start()
	f.assertLoginRequired("ann")
	f.connectAccount("ann")
	f.assertUsesOwnAccount("ann", "get_profile")
}
