package e2e

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2/clientcredentials"

	"writ/cmd/writ/shop"
	"writ/events"
	"writ/events/keyring"
	"writ/services/config"
	"writ/services/identity"
	"writ/simulation/testutil/signin"
)

var startOIDCProvider = signin.StartProvider

// followRedirects requests page and follows its redirects, stopping before a URL with the prefix stop. It returns the last URL.
func followRedirects(t *testing.T, page, stop string) *url.URL {
	jar, _ := cookiejar.New(nil)
	var last *url.URL
	browser := &http.Client{Jar: jar, CheckRedirect: func(r *http.Request, _ []*http.Request) error {
		if last = r.URL; stop != "" && strings.HasPrefix(last.String(), stop) {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	resp, err := browser.Get(page)
	if err != nil {
		t.Errorf("browse: %v", err)
		return new(url.URL)
	}
	defer func() { _ = resp.Body.Close() }()
	if body, _ := io.ReadAll(resp.Body); resp.StatusCode >= 400 {
		t.Errorf("browse: %s: %s", resp.Status, body)
	}
	return last
}

// fetchWorkloadToken returns a client-credentials token of the workload "runtime" for resource.
func fetchWorkloadToken(t *testing.T, issuer, resource string) string {
	client := clientcredentials.Config{
		ClientID: "runtime", ClientSecret: "runtime-secret", TokenURL: issuer + "/token",
		Scopes: []string{"orders:cancel"}, EndpointParams: url.Values{"resource": {resource}},
	}
	token, err := client.Token(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return token.AccessToken
}

// startOIDCShop starts a shop that accepts only tokens of issuer with the shop as audience. listTokens returns the distinct tokens
// that it accepted.
func startOIDCShop(t *testing.T, issuer string) (address string, listTokens func() []string) {
	mux, orders := http.NewServeMux(), shop.NewInMemory()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	address = server.URL + "/mcp"
	verifier := oidc.NewVerifier(issuer, oidc.NewRemoteKeySet(context.Background(), issuer+"/jwks"), &oidc.Config{ClientID: address})
	var mu sync.Mutex
	var tokens []string
	mux.HandleFunc("/.well-known/oauth-protected-resource/mcp", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"resource":%q,"authorization_servers":[%q],"scopes_supported":["orders:read"]}`, address, issuer)
	})
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if _, err := verifier.Verify(r.Context(), token); err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mu.Lock()
		if !slices.Contains(tokens, token) {
			tokens = append(tokens, token)
		}
		mu.Unlock()
		orders.ServeHTTP(w, r)
	})
	return address, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(tokens)
	}
}

func TestLoginIsStoredRefreshedAndBoundToURL(t *testing.T) {
	t.Parallel()
	// A 9 s token is due for refresh immediately, and each refresh token is valid once.
	issuer := startOIDCProvider(t, 9, "REFRESH=true")
	address, _ := startOIDCShop(t, issuer)
	for named, want := range map[string]string{"": "requires issuer", issuer + "/another": "does not match"} {
		upstream := config.Upstream{URL: address, Auth: config.Auth{ClientID: "registered", ClientSecret: "secret", Issuer: named}}
		if err := identity.Login(t.Context(), t.TempDir(), "shop", upstream, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a secret for the issuer %q: %v", named, err)
		}
	}
	for _, clientID := range []string{"", "registered"} {
		dir, upstream := t.TempDir(), config.Upstream{URL: address, Auth: config.Auth{ClientID: clientID}}
		var browser sync.WaitGroup
		err := identity.Login(t.Context(), dir, "shop", upstream, func(page string) { browser.Go(func() { followRedirects(t, page, "") }) })
		if browser.Wait(); err != nil {
			t.Fatalf("client %q: %v", clientID, err)
		}
		credential := func(u config.Upstream) string {
			file := &config.File{Upstreams: map[string]config.Upstream{"shop": u}}
			got, err := identity.NewCredentials(identity.NewIssuer(keyring.New()), "", dir, file).GetAuthorization(t.Context(), "shop", identity.Claims{})
			if err != nil {
				t.Fatal(err)
			}
			return got
		}
		if first := credential(upstream); first == "" || first == credential(upstream) {
			t.Error("the login was not renewed")
		}
		if credential(config.Upstream{URL: address + "/elsewhere"}) != "" {
			t.Error("the login followed the upstream to another address")
		}
		_ = filepath.Walk(filepath.Join(dir, "logins"), func(path string, info fs.FileInfo, err error) error {
			if err != nil || info.Mode()&0o077 != 0 && runtime.GOOS != "windows" {
				t.Errorf("%s is not private: %v", path, err)
			}
			return nil
		})
		if err := identity.Logout(dir, "shop", upstream); err != nil || credential(upstream) != "" {
			t.Errorf("logout: %v", err)
		}
	}
}

func TestSignInYieldsUserWithoutOperatorRole(t *testing.T) {
	t.Parallel()
	const redirectURL = "http://127.0.0.1/callback"
	issuer := startOIDCProvider(t, 3600)
	signIn := func(when config.Expr, otherBrowser bool, omittedParams ...string) (*events.Principal, error) {
		v, err := identity.NewVerifier(identity.NewIssuer(keyring.New()), "http://127.0.0.1", config.Identity{Issuers: map[string]config.Issuer{
			"corp": {URL: issuer, Claims: config.Claims{Subject: "claims.customer", Roles: "claims.groups"}, SignIn: &config.SignIn{ClientID: "console", Condition: when}},
		}})
		if err != nil {
			t.Fatal(err)
		}
		page, pending, err := v.BeginSignIn(t.Context(), "corp", redirectURL)
		if otherBrowser {
			_, pending, err = v.BeginSignIn(t.Context(), "corp", redirectURL)
		}
		if err != nil {
			t.Fatal(err)
		}
		response := followRedirects(t, page, redirectURL).Query()
		for _, name := range omittedParams {
			response.Del(name)
		}
		return v.FinishSignIn(t.Context(), pending, response)
	}
	if p, err := signIn("", false); err != nil || !p.IsUser || p.Subject != "alice" || !slices.Equal(p.Roles, []string{"finance"}) {
		t.Errorf("got %+v, %v", p, err)
	}
	if p, err := signIn(`"admins" in claims.groups`, false); err == nil {
		t.Errorf("against sign_in.when: %+v", p)
	}
	if p, err := signIn("", false, "iss"); err == nil {
		t.Errorf("without the iss that the issuer promised: %+v", p)
	}
	if p, err := signIn("", true); err == nil {
		t.Errorf("with another browser's answer: %+v", p)
	}
}
