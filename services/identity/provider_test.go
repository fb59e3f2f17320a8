package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json/v2"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"writ/events/keyring"
	"writ/services/config"
	"writ/simulation/testutil"
)

const testBaseURL = "http://127.0.0.1:7420"

type claimSet = map[string]any

// fakeProvider is an OpenID Connect issuer that signs arbitrary claims. The end-to-end tests use a third-party provider instead.
type fakeProvider struct {
	*httptest.Server
	mux        *http.ServeMux
	key        atomic.Pointer[jose.JSONWebKey]
	isDown     atomic.Bool
	fetchCount atomic.Int32
}

func newFakeProvider(t *testing.T) *fakeProvider {
	p := &fakeProvider{mux: http.NewServeMux()}
	p.rotateKey()
	p.Server = httptest.NewServer(p.mux)
	t.Cleanup(p.Close)
	p.mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, 200, claimSet{"issuer": p.URL, "jwks_uri": p.URL + "/keys"})
	})
	p.mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		if p.fetchCount.Add(1); p.isDown.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		writeJSON(w, 200, claimSet{"keys": []any{claimSet{"kty": "unknown-key-type"}, p.key.Load().Public()}})
	})
	return p
}

func (p *fakeProvider) rotateKey() {
	p.key.Store(&jose.JSONWebKey{Key: testutil.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: rand.Text()})
}

// signToken signs a valid access token after merging overrides into its claims. A nil value removes the claim.
func (p *fakeProvider) signToken(typ string, overrides claimSet) string {
	body := claimSet{"iss": p.URL, "sub": "dana", "aud": testBaseURL + "/mcp", "exp": time.Now().Add(time.Hour).Unix(), "client_id": "host", "jti": rand.Text()}
	maps.Copy(body, overrides)
	maps.DeleteFunc(body, func(_ string, v any) bool { return v == nil })
	signer := testutil.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: p.key.Load()}, new(jose.SignerOptions).WithType(jose.ContentType(typ))))
	return testutil.Must(testutil.Must(signer.Sign(testutil.Must(json.Marshal(body)))).CompactSerialize())
}

func buildIdentityConfig(issuers ...config.Issuer) config.Identity {
	cfg := config.Identity{Issuers: map[string]config.Issuer{}}
	for n, issuer := range issuers {
		cfg.Issuers[string(rune('a'+n))] = issuer
	}
	return cfg
}

func newTestVerifier(issuers ...config.Issuer) *Verifier {
	return testutil.Must(NewVerifier(NewIssuer(keyring.New()), testBaseURL, buildIdentityConfig(issuers...)))
}
