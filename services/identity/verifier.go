package identity

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"

	"github.com/go-jose/go-jose/v4"
	lru "github.com/hashicorp/golang-lru/v2"

	"writ/events"
	"writ/services/config"
	"writ/services/keyset"
)

// maxCachedTokens is the capacity of the cache of verified tokens.
const maxCachedTokens = 16384

const notSignedJWTCause = "expected a JWT signed with a public-key algorithm"

var (
	// ErrInvalid is wrapped by every error that rejects a token. The error text never quotes the token.
	ErrInvalid = errors.New("the token is not valid")
	// ErrUnavailable means that a token could not be verified because its issuer is unreachable.
	ErrUnavailable = keyset.ErrUnavailable
)

func newInvalidTokenError(cause string) error { return fmt.Errorf("%w: %s", ErrInvalid, cause) }

// Verifier authenticates tokens. It does not check whether a token's grant is revoked; the policy service does that against the
// log.
type Verifier struct {
	// OnRejected, if not nil, is called for each token that Verify rejects, with one of a few fixed causes. Set it before first use.
	OnRejected func(cause string)

	issuer    *Issuer
	listenURL string
	state     atomic.Pointer[verifierState]
	stepUps   *stepUpLimiter
	// OnSignIn, which may be replaced before the first sign-in, receives each one's sub claim and principal. An error fails the sign-in.
	OnSignIn func(ctx context.Context, account string, principal *events.Principal) error
}

// verifierState is one compiled configuration and the cache of tokens that were verified under it.
type verifierState struct {
	identityConfig config.Identity
	baseURL        string
	issuers        []*externalIssuer // sorted by name
	// introspector is nil unless an issuer accepts opaque tokens.
	introspector *introspector
	tokenCache   *lru.Cache[string, *verifiedToken]
}

type verifiedToken struct {
	principal  *events.Principal
	validUntil events.Time
}

// NewVerifier returns a Verifier that accepts tokens from issuer and from the external issuers in cfg. listenURL is writ's base
// URL unless cfg.URL is set. An external issuer is first contacted when one of its tokens is verified.
func NewVerifier(issuer *Issuer, listenURL string, cfg config.Identity) (*Verifier, error) {
	v := &Verifier{issuer: issuer, listenURL: listenURL, stepUps: newStepUpLimiter()}
	v.OnSignIn = func(context.Context, string, *events.Principal) error { return nil }
	return v, v.Reload(cfg)
}

// Reload applies cfg. If cfg has changed, cached tokens are verified again on their next use. On error the previous configuration
// remains in effect.
func (v *Verifier) Reload(cfg config.Identity) error {
	previous := v.state.Load()
	if previous != nil && reflect.DeepEqual(previous.identityConfig, cfg) {
		return nil
	}
	s := &verifierState{identityConfig: cfg, baseURL: resolveBaseURL(cfg, v.listenURL)}
	var err error
	if s.issuers, err = compileIssuers(cfg, s.baseURL); err != nil {
		return err
	}
	for _, external := range s.issuers {
		external.notifySignIn = func(ctx context.Context, account string, principal *events.Principal) error {
			return v.OnSignIn(ctx, account, principal)
		}
		if external.Introspection != nil {
			s.introspector = newIntrospector(external)
		}
	}
	if s.tokenCache, err = lru.New[string, *verifiedToken](maxCachedTokens); err != nil {
		return err
	}
	if previous != nil {
		// Reuse each issuer's cached keys, so that its tokens stay verifiable if it is unreachable during the reload.
		for _, external := range s.issuers {
			if previousIssuer := previous.findIssuer(external.URL); previousIssuer != nil && previousIssuer.JWKSURL == external.JWKSURL {
				external.keys = previousIssuer.keys
			}
		}
	}
	v.state.Store(s)
	return nil
}

// URL returns writ's base URL.
func (v *Verifier) URL() string { return v.state.Load().baseURL }

func resolveBaseURL(cfg config.Identity, listenURL string) string {
	return strings.TrimSuffix(cmp.Or(cfg.URL, listenURL), "/")
}

// Verify returns the principal of token. The caller may modify the principal's fields, but not the elements of its slices. Errors
// wrap ErrInvalid or ErrUnavailable.
func (v *Verifier) Verify(ctx context.Context, token string) (_ *events.Principal, err error) {
	cause := "invalid token"
	defer func() {
		if errors.Is(err, ErrInvalid) && v.OnRejected != nil {
			v.OnRejected(cause)
		}
	}()
	if len(token) > maxTokenBytes {
		return nil, newInvalidTokenError(fmt.Sprintf("the token is %d bytes long, and the maximum is %d", len(token), maxTokenBytes))
	}
	s := v.state.Load()
	cached, ok := s.tokenCache.Get(token)
	if !ok || events.Now() >= cached.validUntil {
		if cached, err = v.verifyUncached(ctx, s, token, ok); err != nil {
			if errors.Is(err, ErrInvalid) {
				s.tokenCache.Remove(token)
			}
			return nil, err
		}
		if events.Now() >= cached.principal.Expires {
			cause = "expired token"
			return nil, newInvalidTokenError("the token expired at " + cached.principal.Expires.String())
		}
		s.tokenCache.Add(strings.Clone(token), cached)
	}
	p := *cached.principal
	return &p, nil
}

// verifyUncached verifies the token compact. wasValid reports that an earlier verification succeeded.
func (v *Verifier) verifyUncached(ctx context.Context, s *verifierState, compact string, wasValid bool) (*verifiedToken, error) {
	token, err := jose.ParseSignedCompact(compact, publicKeyAlgorithms)
	_, hasOtherAlgorithm := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err)
	switch {
	case err == nil:
	case hasOtherAlgorithm || len(s.issuers) == 0:
		return nil, newInvalidTokenError(notSignedJWTCause)
	case s.introspector == nil:
		return nil, newInvalidTokenError(notSignedJWTCause + "; an opaque token requires the issuer's introspection setting, and Auth0 issues one if the request has no audience")
	default:
		return s.introspector.verifyToken(ctx, compact, wasValid)
	}
	if parseTypeHeader(token) == callerTokenType {
		p, err := v.issuer.verifyToken(token)
		if err != nil {
			return nil, err
		}
		return &verifiedToken{p, p.Expires}, nil
	}
	external, err := s.findTokenIssuer(token)
	if err != nil {
		return nil, err
	}
	p, err := external.verifyAccessToken(ctx, token)
	if err != nil {
		return nil, err
	}
	// Periodic verification invalidates tokens whose signing key the issuer has removed.
	return &verifiedToken{p, min(p.Expires, events.Now().Add(keyset.CacheTTL))}, nil
}

// findTokenIssuer returns the issuer that the unverified token names.
func (s *verifierState) findTokenIssuer(token *jose.JSONWebSignature) (*externalIssuer, error) {
	var unverified struct {
		Issuer string `json:"iss"`
	}
	if err := json.Unmarshal(token.UnsafePayloadWithoutVerification(), &unverified); err != nil {
		return nil, newInvalidTokenError("the payload is not a JSON object with a string iss claim")
	}
	external := s.findIssuer(unverified.Issuer)
	if external == nil {
		return nil, newInvalidTokenError("the iss claim matches no url under identity.issuers")
	}
	return external, nil
}

func (s *verifierState) findIssuer(url string) *externalIssuer {
	for _, external := range s.issuers {
		if external.URL == url {
			return external
		}
	}
	return nil
}
