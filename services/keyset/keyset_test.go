package keyset

import (
	"context"
	"crypto/ed25519"
	"encoding/json/v2"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

func TestVerifyHonorsCacheTTL(t *testing.T) {
	publicKey, privateKey, _ := ed25519.GenerateKey(nil)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: privateKey}, nil)
	if err != nil {
		t.Fatal(err)
	}
	signed, _ := signer.Sign([]byte("{}"))
	compact, _ := signed.CompactSerialize()
	token, err := jose.ParseSignedCompact(compact, []jose.SignatureAlgorithm{jose.EdDSA})
	if err != nil {
		t.Fatal(err)
	}
	var published atomic.Pointer[jose.JSONWebKeySet]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if keys := published.Load(); keys == nil || json.MarshalWrite(w, keys) != nil {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer server.Close()

	cachedKeys := []jose.JSONWebKey{{Key: publicKey}}
	for name, c := range map[string]struct {
		cacheAge  time.Duration
		published *jose.JSONWebKeySet
		want      error
	}{
		"fresh cache, key removed":           {0, &jose.JSONWebKeySet{}, nil},
		"expired cache, key removed":         {CacheTTL, &jose.JSONWebKeySet{}, ErrSignature},
		"expired cache, key published":       {CacheTTL, &jose.JSONWebKeySet{Keys: cachedKeys}, nil},
		"expired cache, key for encryption":  {CacheTTL, &jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: publicKey, Use: "enc"}}}, ErrSignature},
		"expired cache, issuer unavailable":  {CacheTTL, nil, nil},
		"past stale TTL, issuer unavailable": {staleTTL + time.Second, nil, ErrUnavailable},
	} {
		published.Store(c.published)
		s := New(func(context.Context) (string, error) { return server.URL, nil })
		s.cache.Store(&cacheState{keys: cachedKeys, fetchedAt: time.Now().Add(-c.cacheAge)})
		if _, err := s.Verify(t.Context(), token); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
