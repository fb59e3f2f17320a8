package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/testutil/signin"
)

func assertOAuthError(t *testing.T, description string, got signin.TokenResponse, want string) {
	t.Helper()
	if got.Error != want || got.Description == "" || got.AccessToken != "" {
		t.Errorf("%s: got %+v, want the error %s with a description", description, got, want)
	}
}

func TestAuthorizationServerRefusesBadInput(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, "")
	const webURI = "https://app.example.com/callback"
	host, alice := signin.RegisterClient(t, w.URL, "Editor", webURI), signInWithLink(t, w, "--subject", "alice")

	for body, want := range map[string]string{
		`{}`: "invalid_redirect_uri", `[]`: "invalid_client_metadata",
		`{"redirect_uris":["http://app.example.com/"]}`:                                    "invalid_redirect_uri",
		`{"redirect_uris":["javascript:alert(1)"]}`:                                        "invalid_redirect_uri",
		`{"redirect_uris":["app://a"],"logo_uri":"` + strings.Repeat("x", 1<<15) + `"}`:    "invalid_client_metadata",
		`{"redirect_uris":["app://a"],"client_name":"` + strings.Repeat("x", 201) + `"}`:   "invalid_client_metadata",
		`{"redirect_uris":[` + strings.Repeat(`"app://aaaaaaaaaaaa",`, 200) + `"app://"]}`: "invalid_redirect_uri",
	} {
		assertOAuthError(t, fmt.Sprintf("registering %.60s", body), harness.DecodeJSON[signin.TokenResponse](t, w.SendHTTP("", "POST", api.RegistrationPath, body).Body), want)
	}

	// These get an error page, because writ must not redirect to the URI. The consent endpoint repeats the checks.
	for _, overrides := range [][]string{
		{"redirect_uri", "https://other.example.com/callback"}, {"redirect_uri", webURI + "/../x"}, {"redirect_uri", "https://app.example.com:8443/callback"},
		{"redirect_uri", "http://127.0.0.1:5000/other"}, {"redirect_uri", "http://other.example.com@127.0.0.1/callback"}, {"redirect_uri", ""},
		{"client_id", "unknown"}, {"client_id", ""}, {"client_id", host.ID[:len(host.ID)-4] + "AAAA"}, {"redirect_uri", webURI, "code_challenge", ""},
	} {
		target := host.BuildAuthorizationURL(overrides...)
		page, consent := alice.SendRequest("GET", target, ""), alice.PostJSON("/v1/hosts/consent", api.ConsentRequest{Request: testutil.Must(url.Parse(target)).RawQuery, Allow: true})
		if page.Status != http.StatusBadRequest || consent.Status != http.StatusBadRequest {
			t.Errorf("%.80q: the page has HTTP %d, and consent gets %s; want HTTP 400", overrides, page.Status, consent)
		}
	}
	for override, want := range map[[2]string]string{
		{"code_challenge_method", "plain"}: "invalid_request", {"code_challenge", ""}: "invalid_request", {"response_type", "token"}: "unsupported_response_type",
		{"resource", "https://other.example.com/mcp"}: "invalid_target", {"prompt", "none"}: "interaction_required",
	} {
		response := testutil.Must(url.Parse(alice.SendRequest("GET", host.BuildAuthorizationURL(override[:]...), "").Header.Get("Location"))).Query()
		if response.Get("error") != want || response.Get("state") != "a&b=c" || response.Get("iss") != w.URL {
			t.Errorf("%q: got the response %v, want the error %s with state and iss", override, response, want)
		}
	}

	page, request := alice.OpenConsentPage(host.BuildAuthorizationURL())
	if !strings.Contains(page.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'") {
		t.Errorf("the consent page can be framed: %v", page.Header)
	}
	for _, header := range [][]string{{"Writ-Session-Key", ""}, {"Writ-Session-Key", "guess"}, {"Origin", "https://app.example.com"}} {
		if got := alice.SendRequest("POST", "/v1/hosts/consent", fmt.Sprintf(`{"request":%q,"allow":true}`, request), header...); got.Status != http.StatusUnauthorized && got.Status != http.StatusForbidden {
			t.Errorf("consent with the cookie and %q: got %s, want a refusal", header, got)
		}
	}

	host.RedirectURI = "http://127.0.0.1:5000/callback" // A loopback URI may have any port.
	code := alice.AllowRequest(host.BuildAuthorizationURL()).Query().Get("code")
	otherHost := signin.RegisterClient(t, w.URL, "Editor", webURI)
	for override, want := range map[[2]string]string{
		{"code_verifier", otherHost.Verifier}: "invalid_grant", {"code_verifier", ""}: "invalid_request", {"redirect_uri", signin.RedirectURI}: "invalid_grant",
		{"client_id", otherHost.ID}: "invalid_grant", {"client_id", "unknown"}: "invalid_client", {"code", host.ID}: "invalid_grant",
		{"resource", "https://other.example.com"}: "invalid_target", {"grant_type", "password"}: "unsupported_grant_type",
	} {
		assertOAuthError(t, fmt.Sprintf("%.40q", override), host.RedeemCode(code, override[:]...), want)
	}
	assertOAuthError(t, "a code as a refresh token", host.RefreshTokens(code), "invalid_grant")
	tokens := host.RedeemCode(code)
	assertOAuthError(t, "another client's refresh token", otherHost.RefreshTokens(tokens.RefreshToken), "invalid_grant")
	otherHost.PostForm(api.RevocationPath, "token", tokens.RefreshToken)
	for _, token := range []string{code, tokens.RefreshToken, host.ID} {
		if got := w.SendHTTP(token, "GET", "/v1/me", ""); got.Status != http.StatusUnauthorized {
			t.Errorf("a signed value that is no access token: got %s, want HTTP 401", got)
		}
	}
	exchange := url.Values{"grant_type": {api.GrantTypeExchange}, "subject_token": {tokens.AccessToken}, "subject_token_type": {api.TokenTypeAccess}, "actor": {"helper"}}
	if got := w.SendHTTP("", "POST", api.TokenPath, exchange.Encode()+"&tools=%zz", "Content-Type", "application/x-www-form-urlencoded"); got.Status != http.StatusBadRequest {
		t.Errorf("a token exchange with a malformed limit: got %s, want HTTP 400", got)
	}
	if got := host.RefreshTokens(tokens.RefreshToken); got.AccessToken == "" {
		t.Errorf("the refused requests ended the connection: %+v", got)
	}
	if log := w.ReadLog(); strings.Contains(log, "oidc_error") || strings.Contains(log, "registered route") {
		t.Errorf("anonymous requests were logged:\n%s", log)
	}
}

func TestRegistrationFloodStoresNothingAndBlocksNobody(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, "")
	host, alice := signin.RegisterClient(t, w.URL, "Editor"), signInWithLink(t, w, "--subject", "alice")
	const registrationCount, uriBytes = 1000, 1000
	sizeBefore := testutil.MeasureDirectorySize(w.DataDir)
	for index := range registrationCount {
		signin.RegisterClient(t, w.URL, fmt.Sprint("flood ", index), "app://"+strings.Repeat("x", uriBytes))
	}
	if growth := testutil.MeasureDirectorySize(w.DataDir) - sizeBefore; growth > registrationCount*uriBytes/2 {
		t.Errorf("the data directory grew by %d bytes", growth)
	}
	host.ObtainTokens(alice)
	signin.RegisterClient(t, w.URL, "Later").ObtainTokens(alice)
}

func TestSignInAtHangingIssuerIsRefused(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	t.Cleanup(issuer.Close)
	w := harness.Start(t, signin.FormatIssuerConfig(issuer.URL))
	if got := signin.NewSession(t, w.URL).PostJSON("/session/begin", map[string]string{"issuer": "corp"}); got.Status != http.StatusUnauthorized {
		t.Errorf("got %s, want HTTP 401", got)
	}
}

func TestClientDocumentIsFetchedUnderEgressPolicy(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the test needs SSL_CERT_FILE to replace the system's certificate authorities")
	}
	var requestCount atomic.Int64
	documents := httptest.NewTLSServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		id, extra := "https://"+r.Host+r.URL.Path, ""
		switch r.URL.Path {
		case "/hang":
			<-r.Context().Done()
		case "/redirect":
			http.Redirect(rw, r, "/valid", http.StatusFound)
		case "/large":
			extra = strings.Repeat(" ", 1<<15)
		case "/mismatch":
			id += "x"
		case "/confidential":
			extra = `,"token_endpoint_auth_method":"private_key_jwt"`
		}
		_, _ = fmt.Fprintf(rw, `{"client_id":%q,"client_name":"Editor","redirect_uris":[%q]%s}`, id, signin.RedirectURI, extra)
	}))
	closeDocuments := sync.OnceFunc(documents.Close)
	t.Cleanup(closeDocuments)
	w := harness.New(t, allowAllRules)
	w.Env = []string{"SSL_CERT_FILE=" + w.WriteFile("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: documents.Certificate().Raw})))}
	w.Start()
	alice, host := signInWithLink(t, w, "--subject", "alice"), signin.NewClient(t, w.URL, documents.URL+"/valid")
	assertPage := func(status int, want string, overrides ...string) {
		t.Helper()
		if page, _ := alice.OpenConsentPage(host.BuildAuthorizationURL(overrides...)); page.Status != status || !strings.Contains(string(page.Body), want) {
			t.Errorf("%q: got %s, want HTTP %d with %q", overrides, page, status, want)
		}
	}
	assertPage(http.StatusBadRequest, "private addresses are denied")
	w.WriteConfig("identity: {hosts: {urls: {allow: [127.0.0.1]}}}")
	w.MustRun("reload")
	signin.NewSession(t, w.URL).OpenConsentPage(host.BuildAuthorizationURL())
	if got := requestCount.Load(); got != 0 {
		t.Errorf("a denied address and an anonymous user caused %d fetches, want 0", got)
	}
	if got := fetchTokenPrincipal(t, w, host.ObtainTokens(alice).AccessToken); got.Workload != host.ID || got.Actor != "host:editor" {
		t.Errorf("the host is %+v", got)
	}
	assertPage(http.StatusBadRequest, "is not registered", "redirect_uri", "http://127.0.0.1/other")
	for path, want := range map[string]string{
		"/hang": "did not respond", "/redirect": "HTTP 302", "/large": "longer than", "/mismatch": "expected its own URL", "/confidential": "expected none", "/a/../valid": "dot segment",
	} {
		assertPage(http.StatusBadRequest, want, "client_id", documents.URL+path)
	}

	closeDocuments()
	assertPage(http.StatusBadRequest, "cannot reach", "redirect_uri", "https://app.example.com/callback")
	assertPage(http.StatusOK, "not verified")
	if got := fetchTokenPrincipal(t, w, host.ObtainTokens(alice).AccessToken); got.Workload != "" {
		t.Errorf("a host whose document is unreachable has the workload %q, want none", got.Workload)
	}
}
