package identity

import (
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"writ/events/credential"
	"writ/events/keyring"
	"writ/services/config"
	"writ/simulation/testutil"
)

const shopURL = "https://shop.example/mcp"

func newTestCredentials(t testing.TB, issuer *Issuer, auth config.Auth) *Credentials {
	return NewCredentials(issuer, testBaseURL, t.TempDir(), &config.File{Upstreams: map[string]config.Upstream{"shop": {URL: shopURL, Auth: auth}}})
}

func readCredential(issuer *Issuer, token string) (p credential.Payload, err error) {
	err = verifyClaims(issuer.loadUpstreamSigner, testutil.Must(jose.ParseSignedCompact(strings.TrimPrefix(token, "Bearer "), publicKeyAlgorithms)), &p)
	return p, err
}

func TestMintedCredentialBindsCallAndIsNotCallerToken(t *testing.T) {
	v := newTestVerifier()
	token := testutil.Must(newTestCredentials(t, v.issuer, config.Auth{Mode: "writ"}).GetAuthorization(t.Context(), "shop", Claims{
		Tenant: "acme", Subject: "dana", Actor: "c", Delegators: []string{"a", "b"}, Operation: "op", Tool: "refund", Arguments: []byte(`{"b": 1.0, "a": 2}`),
	}))
	p := testutil.Must(readCredential(v.issuer, token))
	actor, delegators := p.Act.Flatten()
	if p.Audience != shopURL || p.Subject != "dana" || p.Operation != "op" || actor+strings.Join(delegators, "") != "cab" ||
		p.ArgumentsHash != testutil.Must(credential.HashArguments([]byte(`{"a":2,"b":1}`))) || p.Expires-p.IssuedAt != 120 {
		t.Errorf("got payload %+v, want the call's audience, subject, operation, actor chain and arguments hash, and a 120 s lifetime", p)
	}
	if _, err := v.Verify(t.Context(), strings.TrimPrefix(token, "Bearer ")); !errors.Is(err, ErrInvalid) {
		t.Errorf("Verify(upstream credential): got %v, want ErrInvalid", err)
	}
	if _, err := readCredential(v.issuer, testutil.Must(v.issuer.Mint(agentPrincipal, time.Hour))); err == nil {
		t.Error("verifying a caller token with the published keys: got nil, want an error")
	}
}

func TestCredentialsCacheFetchedTokens(t *testing.T) {
	idp, issuer := newFakeProvider(t), NewIssuer(keyring.New())
	var lastForm atomic.Pointer[url.Values]
	idp.mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		if _, secret, _ := r.BasicAuth(); secret != "right" {
			writeJSON(w, 401, claimSet{"error": "invalid_client", "error_description": "echo " + secret + r.FormValue("client_secret")})
			return
		}
		_ = r.ParseForm()
		lastForm.Store(&r.PostForm)
		writeJSON(w, 200, claimSet{"access_token": rand.Text(), "token_type": "Bearer", "expires_in": 3600})
	})
	auth := config.Auth{Mode: "client_credentials", TokenURL: idp.URL + "/token", ClientID: "writ", ClientSecret: "right"}
	getAuthorization := func(c *Credentials, subject, operation string) string {
		return testutil.Must(c.GetAuthorization(t.Context(), "shop", Claims{Subject: subject, Actor: "a", Operation: operation}))
	}
	if c := newTestCredentials(t, issuer, auth); getAuthorization(c, "dana", "1") != getAuthorization(c, "erin", "2") || lastForm.Load().Get("resource") != shopURL {
		t.Errorf("client credentials: last request %v; want one cached token for all callers, bound to the upstream's URL", lastForm.Load())
	}

	auth.Mode = "token_exchange"
	c := newTestCredentials(t, issuer, auth)
	if dana := getAuthorization(c, "dana", "1"); dana != getAuthorization(c, "dana", "2") || dana == getAuthorization(c, "erin", "3") {
		t.Error("token exchange: want the same token for one subject and different tokens for different subjects")
	}
	if p := testutil.Must(readCredential(issuer, lastForm.Load().Get("subject_token"))); p.Subject != "erin" || p.Audience != auth.TokenURL || p.Act.Subject != "a" {
		t.Errorf("got subject token %+v, want subject erin, actor a and the token URL as audience", p)
	}

	auth.ClientSecret = "hunter2"
	if _, err := newTestCredentials(t, issuer, auth).GetAuthorization(t.Context(), "shop", Claims{}); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want an error that does not contain the client secret", err)
	}
}

func TestCredentialsWithoutStoredLogin(t *testing.T) {
	issuer := NewIssuer(keyring.New())
	if got := testutil.Must(newTestCredentials(t, issuer, config.Auth{}).GetAuthorization(t.Context(), "shop", Claims{})); got != "" {
		t.Errorf("got authorization %q, want none", got)
	}
	if _, err := newTestCredentials(t, issuer, config.Auth{Mode: "login"}).GetAuthorization(t.Context(), "shop", Claims{}); err == nil || !strings.Contains(err.Error(), "writ login shop") {
		t.Errorf("got %v, want an error that suggests writ login shop", err)
	}
}
