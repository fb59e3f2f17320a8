// Package keyset verifies JWS signatures against a JSON Web Key Set (JWKS) that it fetches from the issuer and caches.
package keyset

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/singleflight"
)

const (
	// CacheTTL is how long fetched keys are used before they are fetched again.
	CacheTTL = 5 * time.Minute
	// staleTTL is how long cached keys remain usable while every fetch fails.
	staleTTL = 24 * time.Hour
	// minFetchInterval rate-limits fetches, so that invalid tokens cannot overload the issuer.
	minFetchInterval = time.Second
	fetchTimeout     = 5 * time.Second
)

var (
	// ErrUnavailable means that the keys could not be fetched, so the signature's validity is unknown.
	ErrUnavailable = errors.New("the issuer's keys cannot be fetched")
	// ErrSignature means that no published key verifies the signature.
	ErrSignature = errors.New("the signature does not match any key that the issuer publishes")
)

// Set is a cached JWKS. It fetches the keys again when no cached key verifies a token, so a new key is accepted on first use. A
// key that the issuer removes is dropped soon after CacheTTL.
type Set struct {
	resolveURL func(context.Context) (string, error)
	fetchGroup singleflight.Group
	cache      atomic.Pointer[cacheState]
}

type cacheState struct {
	keys                   []jose.JSONWebKey
	fetchedAt, attemptedAt time.Time
	fetchErr               error
}

// New returns a Set for the JWKS at the URL that resolveURL returns. Nothing is fetched until the first call of Verify.
func New(resolveURL func(context.Context) (string, error)) *Set {
	s := &Set{resolveURL: resolveURL}
	s.cache.Store(&cacheState{})
	return s
}

// Verify returns the payload of token if a published key verifies its signature. Otherwise the error wraps ErrSignature or
// ErrUnavailable.
func (s *Set) Verify(ctx context.Context, token *jose.JSONWebSignature) ([]byte, error) {
	cached := s.cache.Load()
	// If the last fetch failed, use the stale keys without waiting for the next fetch.
	if age := time.Since(cached.fetchedAt); age < CacheTTL || cached.fetchErr != nil {
		if payload, ok := cached.verifySignature(token); ok {
			if age >= CacheTTL {
				s.refreshKeys()
			}
			return payload, nil
		}
	}
	select {
	case <-s.refreshKeys():
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	cached = s.cache.Load()
	if payload, ok := cached.verifySignature(token); ok {
		return payload, nil
	}
	if cached.fetchErr != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, cached.fetchErr)
	}
	return nil, ErrSignature
}

func (st *cacheState) verifySignature(token *jose.JSONWebSignature) ([]byte, bool) {
	if time.Since(st.fetchedAt) > staleTTL {
		return nil, false
	}
	header := token.Signatures[0].Header
	for _, key := range st.keys {
		if header.KeyID != "" && key.KeyID != header.KeyID || key.Algorithm != "" && key.Algorithm != header.Algorithm {
			continue
		}
		if payload, err := token.Verify(key); err == nil {
			return payload, true
		}
	}
	return nil, false
}

// refreshKeys starts a fetch, or joins the one in flight. It waits for minFetchInterval to elapse instead of skipping the fetch, so
// that a token signed with a newly published key is never rejected.
func (s *Set) refreshKeys() <-chan singleflight.Result {
	return s.fetchGroup.DoChan("", func() (any, error) {
		next := *s.cache.Load()
		time.Sleep(time.Until(next.attemptedAt.Add(minFetchInterval)))
		keys, err := s.fetchKeys()
		next.attemptedAt, next.fetchErr = time.Now(), err
		if err == nil {
			next.keys, next.fetchedAt = keys, next.attemptedAt
		}
		s.cache.Store(&next)
		return nil, nil
	})
}

func (s *Set) fetchKeys() ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	address, err := s.resolveURL(ctx)
	if err != nil {
		return nil, err
	}
	jwks, err := GetJSON[struct {
		Keys []jsontext.Value `json:"keys"`
	}](ctx, address)
	if err != nil {
		return nil, err
	}
	var keys []jose.JSONWebKey
	for _, raw := range jwks.Keys {
		// RFC 7517, section 5: ignore keys that cannot be parsed.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
