package identity

import (
	"crypto/elliptic"
	"encoding/base64"
	"errors"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"pgregory.net/rapid"

	"writ/events"
	"writ/events/keyring"
	"writ/services/config"
	"writ/simulation/testutil"
)

var agentPrincipal = events.Principal{Subject: "dana", Actor: "triage"}

func TestEmbeddedTokenRoundTripsPrincipal(t *testing.T) {
	keys := keyring.New()
	want := events.Principal{
		Tenant: "acme", Subject: "dana", Workload: "runtime", Actor: "worker", Delegators: []string{"planner"}, Scopes: []string{"a"},
		Roles: []string{"r"}, GrantID: "g", Delegated: true, Upstreams: []string{"shop"}, ClientID: "window", Expires: events.Now().Add(time.Minute),
	}
	token := testutil.Must(NewIssuer(keys).Mint(want, time.Hour))
	// The token stays valid after a change of port and a key rotation.
	got := testutil.Must(testutil.Must(NewVerifier(NewIssuer(keys.Rotate()), "http://127.0.0.1:1", config.Identity{})).Verify(t.Context(), token))
	if !reflect.DeepEqual(*got, want) {
		t.Errorf("got %+v, want %+v", *got, want)
	}
	if _, err := newTestVerifier().Verify(t.Context(), token); !errors.Is(err, ErrInvalid) {
		t.Errorf("token of another installation: got %v, want ErrInvalid", err)
	}
}

func TestMintRejectsInvalidPrincipals(t *testing.T) {
	issuer := NewIssuer(keyring.New())
	for name, p := range map[string]events.Principal{
		"no subject":                 {Actor: "a"},
		"no actor":                   {Subject: "s"},
		"user token with actor":      {Subject: "s", Actor: "a", IsUser: true},
		"delegated user token":       {Subject: "s", IsUser: true, Delegated: true, GrantID: "g"},
		"agent with operator role":   {Subject: "s", Actor: "a", Roles: []string{events.RoleOperator}},
		"escape sequence in subject": {Subject: "s\x1b[2J", Actor: "a"},
	} {
		if _, err := issuer.Mint(p, time.Hour); err == nil {
			t.Errorf("%s: got nil, want an error", name)
		}
	}
}

func TestCachedTokenExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newTestVerifier()
		token := testutil.Must(v.issuer.Mint(agentPrincipal, time.Second))
		p := testutil.Must(v.Verify(t.Context(), token))
		if other := testutil.Must(v.Verify(t.Context(), testutil.Must(v.issuer.Mint(agentPrincipal, time.Hour)))); other.GrantID == p.GrantID {
			t.Errorf("two root tokens both got grant ID %s, want distinct IDs", p.GrantID)
		}

		time.Sleep(time.Second) // advances the fake clock
		if _, err := v.Verify(t.Context(), token); err == nil || !strings.Contains(err.Error(), "expired") {
			t.Errorf("Verify after the expiry: got %v, want an expiry error", err)
		}
	})
}

func TestModifiedTokenIsRejectedOrEquivalent(t *testing.T) {
	v := newTestVerifier()
	token := testutil.Must(v.issuer.Mint(agentPrincipal, time.Hour))
	want := testutil.Must(v.Verify(t.Context(), token))
	rapid.Check(t, func(rt *rapid.T) {
		modified := []byte(token)
		modified[rapid.IntRange(0, len(token)-1).Draw(rt, "at")] = rapid.Byte().Draw(rt, "to")
		if got, err := v.Verify(t.Context(), string(modified)); err == nil && !reflect.DeepEqual(got, want) {
			rt.Fatalf("modified token: got principal %+v, want %+v or an error", got, want)
		}
	})
}

func TestVerifyExternalTokens(t *testing.T) {
	idp := newFakeProvider(t)
	v := newTestVerifier(config.Issuer{URL: idp.URL})
	unixAfter := func(d time.Duration) int64 { return time.Now().Add(d).Unix() }
	hmac := testutil.Must(testutil.Must(testutil.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: make([]byte, 32)}, nil)).Sign([]byte("{}"))).CompactSerialize())
	for _, c := range []struct{ name, token, wantError string }{
		{"RFC 9068", idp.signToken("at+jwt", nil), ""},
		{"plain JWT", idp.signToken("JWT", nil), ""},
		{"several audiences", idp.signToken("JWT", claimSet{"aud": []string{"x", testBaseURL}}), ""},
		{"issuer clock skew", idp.signToken("JWT", claimSet{"nbf": unixAfter(30 * time.Second), "iat": unixAfter(30 * time.Second)}), ""},
		{"nbf in the future", idp.signToken("JWT", claimSet{"nbf": unixAfter(time.Hour)}), "not valid yet"},
		{"expired", idp.signToken("JWT", claimSet{"exp": unixAfter(-time.Second)}), "expired"},
		{"no expiry", idp.signToken("JWT", claimSet{"exp": nil}), "no expiry"},
		{"another audience", idp.signToken("at+jwt", claimSet{"aud": testBaseURL + "0"}), "another audience"},
		{"no audience", idp.signToken("at+jwt", claimSet{"aud": nil}), "another audience"},
		{"ID token", idp.signToken("JWT", claimSet{"nonce": "n"}), "not an access token"},
		{"ID token by claim", idp.signToken("JWT", claimSet{"typ": "ID"}), "not an access token"},
		{"logout token", idp.signToken("logout+jwt", nil), "not an access token"},
		{"bound to a key", idp.signToken("at+jwt", claimSet{"cnf": claimSet{"jkt": "x"}}), "cnf"},
		{"embedded type with external key", idp.signToken(callerTokenType, claimSet{"writ": agentPrincipal}), "not issued by this writ"},
		{"no subject", idp.signToken("JWT", claimSet{"sub": nil}), "no subject"},
		{"reserved operator subject", idp.signToken("JWT", claimSet{"sub": "operator:root"}), "operator"},
		{"unknown issuer", newFakeProvider(t).signToken("JWT", nil), "identity.issuers"},
		{"signed by another issuer", newFakeProvider(t).signToken("JWT", claimSet{"iss": idp.URL}), "signature"},
		{"shared secret", hmac, "public-key"},
		{"unsigned", "eyJhbGciOiJub25lIn0.e30.", "public-key"},
	} {
		_, err := v.Verify(t.Context(), c.token)
		if c.wantError == "" && err != nil || c.wantError != "" && (!errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), c.wantError)) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.wantError)
		}
	}
	if _, err := newTestVerifier(config.Issuer{URL: idp.URL, Algorithms: []string{"RS256"}}).Verify(t.Context(), idp.signToken("JWT", nil)); !errors.Is(err, ErrInvalid) {
		t.Errorf("unlisted algorithm: got %v, want ErrInvalid", err)
	}
}

func TestClaimsMapping(t *testing.T) {
	idp := newFakeProvider(t)
	defaultVerifier := newTestVerifier(config.Issuer{URL: idp.URL})
	mappingVerifier := newTestVerifier(config.Issuer{URL: idp.URL, Tenants: []string{"eu-*"}, Claims: config.Claims{
		Tenant: "claims.org", Subject: "claims.customer", Roles: "claims.groups", IsUser: `claims.client_id == "console"`,
	}})
	buildOrgClaims := func(overrides claimSet) claimSet {
		c := claimSet{"org": "eu-1", "customer": 9007199254740993, "groups": []string{"operator", "finance"}}
		maps.Copy(c, overrides)
		return c
	}
	const id = "9007199254740993"
	for name, c := range map[string]struct {
		v      *Verifier
		claims claimSet
		want   *events.Principal
	}{
		"defaults": {defaultVerifier, claimSet{"scope": "a b", "roles": []string{"finance"}, "person": true, "tenant": "acme"},
			&events.Principal{Issuer: idp.URL, Tenant: "default", Subject: "dana", Workload: "host", Actor: "host", Scopes: []string{"a", "b"}}},
		"user token": {mappingVerifier, buildOrgClaims(claimSet{"client_id": "console", "scp": []string{"a"}}),
			&events.Principal{Issuer: idp.URL, Tenant: "eu-1", Subject: id, Workload: "console", IsUser: true, Roles: []string{"finance"}, Scopes: []string{"a"}}},
		"act claim overrides claims.person": {mappingVerifier, buildOrgClaims(claimSet{"client_id": "console", "scp": "a", "act": claimSet{"sub": "y", "act": claimSet{"sub": "x"}}}),
			&events.Principal{Issuer: idp.URL, Tenant: "eu-1", Subject: id, Workload: "console", Actor: "y", Delegators: []string{"x"}, Roles: []string{"finance"}, Scopes: []string{"a"}}},
		"untrusted tenant": {mappingVerifier, buildOrgClaims(claimSet{"org": "us-1"}), nil},
		"missing claim":    {mappingVerifier, buildOrgClaims(claimSet{"customer": nil}), nil},
	} {
		got, err := c.v.Verify(t.Context(), idp.signToken("JWT", c.claims))
		if got != nil {
			got.GrantID, got.Expires, got.IssuedAt = "", 0, 0
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v (%v), want %+v", name, got, err, c.want)
		}
	}
}

// If (r, s) is a valid ECDSA signature, so is (r, -s). Both must yield the same grant ID, or a holder could evade revocation.
func TestGrantIDIgnoresSignatureMalleability(t *testing.T) {
	idp := newFakeProvider(t)
	v := newTestVerifier(config.Issuer{URL: idp.URL})
	token := idp.signToken("JWT", nil)
	signatureOffset := strings.LastIndex(token, ".") + 1
	signature := testutil.Must(base64.RawURLEncoding.DecodeString(token[signatureOffset:]))
	new(big.Int).Sub(elliptic.P256().Params().N, new(big.Int).SetBytes(signature[32:])).FillBytes(signature[32:])
	getGrantID := func(token string) string { return testutil.Must(v.Verify(t.Context(), token)).GrantID }
	if getGrantID(token) != getGrantID(token[:signatureOffset]+base64.RawURLEncoding.EncodeToString(signature)) || getGrantID(token) == getGrantID(idp.signToken("JWT", nil)) {
		t.Error("want equal grant IDs for equal payloads and different grant IDs for different payloads")
	}
}

func TestVerifyRejectsSubjectWithReservedPrefix(t *testing.T) {
	a, b := newFakeProvider(t), newFakeProvider(t)
	v := newTestVerifier(config.Issuer{URL: a.URL}, config.Issuer{URL: b.URL, SubjectPrefix: "partner:"})
	if p := testutil.Must(v.Verify(t.Context(), b.signToken("JWT", nil))); p.Subject != "partner:dana" || p.Workload != "partner:host" {
		t.Errorf("got %+v, want subject and workload with the prefix partner:", p)
	}
	if _, err := v.Verify(t.Context(), a.signToken("JWT", claimSet{"sub": "partner:dana"})); !errors.Is(err, ErrInvalid) {
		t.Errorf("subject with another issuer's prefix: got %v, want ErrInvalid", err)
	}
}

func TestVerifyAcrossKeyRotationOutageAndReload(t *testing.T) {
	t.Parallel()
	idp := newFakeProvider(t)
	v := newTestVerifier(config.Issuer{URL: idp.URL})
	verify := func(token string) error { _, err := v.Verify(t.Context(), token); return err }
	requireError := func(step string, got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Fatalf("%s: got %v, want %v", step, got, want)
		}
	}
	idp.isDown.Store(true)
	requireError("issuer unavailable before the first fetch", verify(idp.signToken("JWT", nil)), ErrUnavailable)
	idp.isDown.Store(false)
	requireError("issuer available", verify(idp.signToken("JWT", nil)), nil)

	removedKeyToken := idp.signToken("JWT", nil)
	idp.rotateKey()
	token := idp.signToken("JWT", nil)
	requireError("rotated key", verify(token), nil)
	initialFetchCount, startTime := idp.fetchCount.Load(), time.Now()
	var verifications sync.WaitGroup
	for range 50 {
		verifications.Go(func() {
			if err := verify(removedKeyToken); !errors.Is(err, ErrInvalid) {
				t.Errorf("removed key: got %v, want ErrInvalid", err)
			}
		})
	}
	verifications.Wait()
	if n := idp.fetchCount.Load() - initialFetchCount; float64(n) > time.Since(startTime).Seconds()+1 {
		t.Errorf("invalid tokens caused %d fetches, want at most one per second", n)
	}

	idp.isDown.Store(true)
	requireError("reload", v.Reload(buildIdentityConfig(config.Issuer{URL: idp.URL, SubjectPrefix: "x:"})), nil)
	requireError("issuer unavailable with cached keys", verify(idp.signToken("JWT", nil)), nil)
	if v.Reload(buildIdentityConfig(config.Issuer{URL: "ftp://x"})) == nil {
		t.Fatal("Reload with an invalid issuer URL: got nil, want an error")
	}
	requireError("after a failed reload", verify(token), nil)
	requireError("reload", v.Reload(config.Identity{}), nil)
	requireError("a cached token of a removed issuer", verify(token), ErrInvalid)
}

func TestCheckConfigRejectsInvalidSettings(t *testing.T) {
	const a, b = "https://a.example", "https://b.example"
	buildUpstreamFile := func(u config.Upstream) config.File {
		return config.File{Upstreams: map[string]config.Upstream{"u": u}}
	}
	buildIssuersFile := func(i ...config.Issuer) config.File { return config.File{Identity: buildIdentityConfig(i...)} }
	for want, file := range map[string]config.File{
		"https":              buildIssuersFile(config.Issuer{URL: "http://a.example"}),
		"subject_prefix":     buildIssuersFile(config.Issuer{URL: a}, config.Issuer{URL: b, SharedSubjects: true}),
		"claims.tenant":      buildIssuersFile(config.Issuer{URL: a, Tenants: []string{"*"}}),
		"HS256":              buildIssuersFile(config.Issuer{URL: a, Algorithms: []string{"HS256"}}),
		"claim":              buildIssuersFile(config.Issuer{URL: a, Claims: config.Claims{Subject: "args.sub"}}),
		"scim.token":         buildIssuersFile(config.Issuer{URL: a, SCIM: &config.SCIM{Token: "short", Subject: "userName"}}),
		"identity.url":       {Identity: config.Identity{URL: a + "/mcp"}},
		"requires client_id": buildUpstreamFile(config.Upstream{Auth: config.Auth{Mode: "client_credentials"}}),
		"headers":            buildUpstreamFile(config.Upstream{OwnerKit: true, Headers: map[string]string{"authorization": "x"}}),
		`"wirt"`:             buildUpstreamFile(config.Upstream{Auth: config.Auth{Mode: "wirt"}}),
	} {
		if err := CheckConfig(&file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if file := buildIssuersFile(config.Issuer{URL: a}, config.Issuer{URL: b, Tenants: []string{"acme"}}); CheckConfig(&file) != nil {
		t.Errorf("issuers with disjoint tenants: got %v, want nil", CheckConfig(&file))
	}
}

func TestAuthenticateAndScopeChallenges(t *testing.T) {
	idp := newFakeProvider(t)
	v := newTestVerifier(config.Issuer{URL: idp.URL})
	sendRequest := func(token string) (int, string) {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "http://elsewhere.example/mcp", nil)
		r.Header.Set("Authorization", "bearer "+token)
		if p, ok := v.Authenticate(w, r); ok {
			v.ChallengeScope(w, r, p, "write")
		}
		return w.Code, w.Header().Get("WWW-Authenticate")
	}
	const metadata = `resource_metadata="` + testBaseURL + `/.well-known/oauth-protected-resource/mcp"`
	const stepUpChallenge = `Bearer error="insufficient_scope", scope="read write", ` + metadata
	signReadToken := func() string { return idp.signToken("JWT", claimSet{"scope": "read"}) }
	firstToken := signReadToken()
	for n, c := range []struct {
		token     string
		status    int
		challenge string
	}{
		{"", 401, "Bearer " + metadata}, {"x", 401, `Bearer error="invalid_token", ` + metadata},
		{firstToken, 403, stepUpChallenge}, {signReadToken(), 403, stepUpChallenge}, {signReadToken(), 403, stepUpChallenge}, {signReadToken(), 403, ""}, {firstToken, 403, stepUpChallenge},
	} {
		if status, challenge := sendRequest(c.token); status != c.status || challenge != c.challenge {
			t.Errorf("request %d: got %d %q, want %d %q", n, status, challenge, c.status, c.challenge)
		}
	}
}

func BenchmarkVerifyCachedToken(b *testing.B) {
	v := newTestVerifier()
	token := testutil.Must(v.issuer.Mint(agentPrincipal, time.Hour))
	for b.Loop() {
		testutil.Must(v.Verify(b.Context(), token))
	}
}
