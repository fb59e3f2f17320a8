package e2e

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/testutil/signin"
)

// signInWithLink returns the session of the link that writ console prints with flags.
func signInWithLink(t *testing.T, w *harness.Writ, flags ...string) *signin.Session {
	t.Helper()
	return signin.NewSession(t, w.URL).RedeemLink(w.MustRun(append([]string{"console"}, flags...)...))
}

func fetchTokenPrincipal(t *testing.T, w *harness.Writ, token string) events.Principal {
	t.Helper()
	return harness.DecodeJSON[events.Principal](t, w.SendHTTP(token, "GET", "/v1/me", "").Body)
}

// assertHostRevoked checks that the access token and the refresh token of tokens are both refused.
func assertHostRevoked(t *testing.T, w *harness.Writ, host *signin.Client, tokens signin.TokenResponse) {
	t.Helper()
	if got := w.SendHTTP(tokens.AccessToken, "GET", "/v1/grants", ""); got.Status != http.StatusUnauthorized {
		t.Errorf("the access token got %s, want HTTP 401", got)
	}
	if got := host.RefreshTokens(tokens.RefreshToken); got.Error != "invalid_grant" && got.Error != "invalid_client" {
		t.Errorf("the refresh token got %+v, want a refusal", got)
	}
}

func TestSDKClientsSignInWithOnlyTheAddress(t *testing.T) {
	t.Parallel()
	orders := startShop(t)
	w := harness.Start(t, allowAllRules+orders.config)

	session := signInWithLink(t, w, "--subject", "alice")
	handler := testutil.Must(auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{ClientName: "Go SDK", RedirectURIs: []string{signin.RedirectURI}}},
		AuthorizationCodeFetcher: func(_ context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			response := session.AllowRequest(args.URL).Query()
			return &auth.AuthorizationResult{Code: response.Get("code"), State: response.Get("state"), Iss: response.Get("iss")}, nil
		},
	}))
	connection, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: w.URL + "/mcp", OAuthHandler: handler}, nil)
	testutil.RequireNoError(t, err)
	defer connection.Close()
	if result, err := connection.CallTool(t.Context(), &mcp.CallToolParams{Name: "get_order", Arguments: map[string]string{"order_id": "1"}}); err != nil || result.IsError {
		t.Errorf("the Go SDK got %+v, %v", result, err)
	}

	out := harness.RunCommand(t, exec.Command("node", testutil.RequireNodePath(t, "authorize.mjs"), w.URL+"/mcp", w.MintUserToken("alice", "--scope", "orders:cancel")))
	if out.ExitCode != 0 {
		t.Fatal(out)
	}
	if result, err := harness.ParseToolResult(harness.DecodeJSON[map[string]jsontext.Value](t, out.Stdout)["cancel"]); err != nil || result.State != events.Committed {
		t.Errorf("the TypeScript SDK got %s", out)
	}
	orders.assertEffectCount(t, 1)
	if hosts := session.ListHosts(); len(hosts) != 2 || hosts[0].Actor != "host:go-sdk" || hosts[1].Actor != "host:unnamed" {
		t.Errorf("got the hosts %+v, want one for each SDK", hosts)
	}
}

func TestHostGetsNoMoreThanAnAgentOfItsUser(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, allowAllRules+startShop(t).config)
	host := signin.RegisterClient(t, w.URL, "Claude Code (shop)")
	alice := signInWithLink(t, w, "--subject", "alice", "--tenant", "acme", "--scope", "a,b", "--role", "finance")
	for requested, want := range map[string]string{"": "a b", "openid offline_access": "a b", "b c": "b", "c": ""} {
		tokens := host.ObtainTokens(alice, "scope", requested)
		if got := strings.Join(fetchTokenPrincipal(t, w, tokens.AccessToken).Scopes, " "); got != want || tokens.Scope != want {
			t.Errorf("scope %q: the token has %q and the response %q, want %q", requested, got, tokens.Scope, want)
		}
	}
	token := host.ObtainTokens(alice).AccessToken
	agent := fetchTokenPrincipal(t, w, token)
	if agent.IsUser || agent.Subject != "alice" || agent.Tenant != "acme" || agent.Actor != "host:claude-code" || agent.Host != "claude-code" || agent.Workload != "" {
		t.Errorf("the host is %+v", agent)
	}
	delegated := host.PostForm(api.TokenPath, "grant_type", api.GrantTypeExchange, "subject_token", token, "subject_token_type", api.TokenTypeAccess, "actor", "helper")
	if got := harness.DecodeJSON[api.TokenResponse](t, delegated.Body); got.Expires != agent.Expires {
		t.Errorf("token exchange: got %s, want the expiry of the access token, %s", delegated, agent.Expires)
	}
	if got := fetchTokenPrincipal(t, w, host.ObtainTokens(signInWithLink(t, w)).AccessToken); got.IsUser || len(got.Roles) > 0 || api.IsOperator(got.Subject) {
		t.Errorf("the operator's host is %+v", got)
	}

	_, request := alice.OpenConsentPage(host.BuildAuthorizationURL())
	consent := fmt.Sprintf(`{"request":%q,"allow":true}`, request)
	for name, token := range map[string]string{"the host": token, "an agent": w.MintAgentToken("alice", "bot"), "an auditor": w.MintUserToken("ann", "--role", "auditor")} {
		if got := w.SendHTTP(token, "POST", "/v1/hosts/consent", consent); got.Status != http.StatusForbidden {
			t.Errorf("consent by %s: got %s, want HTTP 403", name, got)
		}
	}
	if got := w.RunAs(w.MintUserToken("bob"), "console", "--subject", "alice"); got.ExitCode == 0 {
		t.Errorf("a user created another user's link: %s", got)
	}
	w.Env = []string{"CLAUDECODE=1"}
	for _, flags := range [][]string{nil, {"--subject", "alice"}} {
		if got := signInWithLink(t, w, flags...).PostJSON("/v1/hosts/consent", jsontext.Value(consent)); got.Status != http.StatusForbidden {
			t.Errorf("consent with a link from inside a host, with flags %q: got %s, want HTTP 403", flags, got)
		}
	}
}

func TestEachKindOfRevocationEndsBothTokensOfAHost(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, allowAllRules+startShop(t).config)
	host, operator := signin.RegisterClient(t, w.URL, "Editor"), signInWithLink(t, w)
	bystander := signInWithLink(t, w, "--subject", "bystander")
	bystanderTokens := host.ObtainTokens(bystander)
	type connection struct {
		api.ConnectedHost
		user           *signin.Session
		code           string
		first, current signin.TokenResponse
	}
	for name, revoke := range map[string]func(c connection){
		"by-user":        func(c connection) { c.user.PostJSON("/v1/hosts/"+c.ID+"/revoke", struct{}{}) },
		"by-operator":    func(c connection) { operator.PostJSON("/v1/hosts/"+c.ID+"/revoke", struct{}{}) },
		"by-grant":       func(c connection) { w.MustRun("revoke", c.Grant) },
		"by-offboarding": func(c connection) { w.MustRun("revoke", "--subject", c.Subject) },
		"refresh-logout": func(c connection) { host.PostForm(api.RevocationPath, "token", c.current.RefreshToken) },
		"access-logout":  func(c connection) { host.PostForm(api.RevocationPath, "token", c.current.AccessToken) },
		"code-reuse":     func(c connection) { assertOAuthError(t, "a reused code", host.RedeemCode(c.code), "invalid_grant") },
		"refresh-reuse": func(c connection) {
			assertOAuthError(t, "a reused refresh token", host.RefreshTokens(c.first.RefreshToken), "invalid_grant")
		},
	} {
		c := connection{user: signInWithLink(t, w, "--subject", "alice")}
		c.code = c.user.AllowRequest(host.BuildAuthorizationURL()).Query().Get("code")
		c.first = host.RedeemCode(c.code)
		c.current, c.ConnectedHost = host.RefreshTokens(c.first.RefreshToken), c.user.ListHosts()[0]
		if got := bystander.PostJSON("/v1/hosts/"+c.ID+"/revoke", struct{}{}); got.Status != http.StatusNotFound {
			t.Errorf("%s: revocation by another user: got %s, want HTTP 404", name, got)
		}
		if got := w.CallTool(c.current.AccessToken, "get_order", `{"order_id":"1"}`); got.State != events.Committed {
			t.Fatalf("%s: before the revocation, got %s", name, got.HTTPResponse)
		}
		revoke(c)
		if got := w.CallTool(c.first.AccessToken, "get_order", `{"order_id":"1"}`); got.Status != http.StatusUnauthorized {
			t.Errorf("%s: a call with the first access token got %s, expected HTTP 401", name, got.HTTPResponse)
		}
		assertHostRevoked(t, w, host, c.current)
	}
	if hosts := operator.ListHosts(); len(hosts) != 1 || hosts[0].Subject != "bystander" {
		t.Errorf("the operator sees %+v, want only the bystander's host", hosts)
	}
	for _, want := range []string{"token minted by operator:", "host connected by alice", "host revoked by alice", "host revoked by operator:", "refresh token was reused"} {
		testutil.WaitUntil(t, "the audit log to contain "+want, func() bool { return strings.Contains(w.MustRun("audit", "log"), want) })
	}
	w.Restart()
	if got := host.RefreshTokens(bystanderTokens.RefreshToken); got.AccessToken == "" {
		t.Errorf("after a restart, the bystander's host got %+v", got)
	}
	tokens := host.ObtainTokens(bystander)
	w.MustRun("keys", "revoke")
	assertHostRevoked(t, w, host, tokens)
}

func TestHostSignsInThroughIssuerWithoutRegistration(t *testing.T) {
	t.Parallel()
	rest := allowAllRules + startShop(t).config
	config := signin.FormatIssuerConfig(signin.StartProvider(t, 3600, "REGISTRATION=false")) + rest
	w := harness.Start(t, config)
	forger := signin.NewSession(t, w.URL)
	pending, response := forger.VisitIssuer("corp")
	response.Set("state", "forged")
	if got := forger.PostJSON("/session/finish", map[string]string{"pending": pending, "query": response.Encode()}); got.Status != http.StatusUnauthorized {
		t.Errorf("a forged state: got %s, want HTTP 401", got)
	}

	host := signin.RegisterClient(t, w.URL, "Editor")
	tokens := host.ObtainTokens(signin.NewSession(t, w.URL).SignInAtIssuer("corp"))
	if got := fetchTokenPrincipal(t, w, tokens.AccessToken); got.Subject != "alice" || got.Issuer == "" || got.IsUser || !slices.Equal(got.Roles, []string{"finance"}) {
		t.Errorf("the host is %+v", got)
	}
	for _, next := range []string{rest, config} { // Adding the issuer again restores nothing.
		w.WriteConfig(next)
		w.MustRun("reload")
		assertHostRevoked(t, w, host, tokens)
	}
}

func TestAdvertisedIssuerFollowsConfiguration(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, allowAllRules)
	const a, b = "a: {url: 'http://127.0.0.1:1/a', subject_prefix: a}", "b: {url: 'http://127.0.0.1:1/b'"
	for identity, want := range map[string]string{
		"{}":                                 w.URL,
		"{issuers: {" + a + ", " + b + "}}}": "http://127.0.0.1:1/a http://127.0.0.1:1/b",
		"{issuers: {" + a + ", " + b + ", sign_in: {client_id: c}}}}":               w.URL,
		"{advertise: b, issuers: {" + a + ", " + b + ", sign_in: {client_id: c}}}}": "http://127.0.0.1:1/b",
		"{advertise: embedded, issuers: {" + a + "}}":                               w.URL,
	} {
		w.WriteConfig("identity: " + identity)
		w.MustRun("reload")
		metadata := harness.DecodeJSON[oauthex.ProtectedResourceMetadata](t, w.SendHTTP("", "GET", "/.well-known/oauth-protected-resource/mcp", "").Body)
		registration := w.SendHTTP("", "POST", api.RegistrationPath, `{"redirect_uris":["`+signin.RedirectURI+`"]}`)
		if got := strings.Join(metadata.AuthorizationServers, " "); got != want || (registration.Status == http.StatusCreated) != (want == w.URL) {
			t.Errorf("%s: advertises %q, want %q; a registration gets %s", identity, got, want, registration)
		}
	}
	w.WriteConfig("identity: {advertise: crop}")
	if got := w.Run("reload"); !strings.Contains(got.Stderr, `identity.advertise`) {
		t.Errorf("an unknown issuer name: got %s", got)
	}
}

func TestOperatorPagesThroughAllHosts(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, "")
	host, operator := signin.RegisterClient(t, w.URL, "Editor"), signInWithLink(t, w)
	alice, bob := signInWithLink(t, w, "--subject", "alice"), signInWithLink(t, w, "--subject", "bob", "--tenant", "acme")
	for range 100 {
		host.ObtainTokens(alice)
	}
	host.ObtainTokens(bob)
	_, request := alice.OpenConsentPage(host.BuildAuthorizationURL())
	if got := alice.PostJSON("/v1/hosts/consent", api.ConsentRequest{Request: request, Allow: true}); !strings.Contains(got.String(), "100 connected hosts") {
		t.Errorf("host 101: got %s, want a refusal", got)
	}
	for query, want := range map[string]int{"": 101, "subject=alice": 100, "subject=bob&tenant=acme": 1, "subject=bob": 0} {
		var ids []string
		for page := (api.ConnectedHostList{}); ; {
			page = harness.DecodeJSON[api.ConnectedHostList](t, operator.SendRequest("GET", "/v1/hosts?after="+page.Next+"&"+query, "").Body)
			for _, listed := range page.Hosts {
				ids = append(ids, listed.ID)
			}
			if page.Next == "" {
				break
			}
		}
		if len(ids) != want || len(slices.Compact(slices.Sorted(slices.Values(ids)))) != want {
			t.Errorf("query %q: got %d hosts, want %d distinct ones", query, len(ids), want)
		}
	}
	if got := bob.SendRequest("GET", "/v1/hosts?subject=alice&tenant=default", ""); got.Status != http.StatusForbidden || len(bob.ListHosts()) != 1 {
		t.Errorf("another user's hosts: got %.200s, want HTTP 403", got)
	}
}
