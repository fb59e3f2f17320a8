package identity

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"

	"writ/events/api"
	"writ/events/canon"
	"writ/services/keyset"
)

// oauthClient is writ's registration with an authorization server.
type oauthClient struct {
	TokenURL string           `json:"token_url"`
	ID       string           `json:"client_id"`
	Secret   string           `json:"client_secret,omitempty"`
	Style    oauth2.AuthStyle `json:"auth_style,omitzero"`
	// CAFile names additional certificate authorities for TokenURL.
	CAFile string `json:"ca_file,omitempty"`
	// SecretExpiresAt is zero unless a dynamic registration has set it.
	SecretExpiresAt time.Time `json:"secret_expires_at,omitzero"`
}

// requestToken requests a token from the token endpoint, with the client credentials grant unless form sets grant_type.
func (c oauthClient) requestToken(ctx context.Context, httpClient *http.Client, scopes []string, form url.Values) (*oauth2.Token, error) {
	cfg := clientcredentials.Config{TokenURL: c.TokenURL, ClientID: c.ID, ClientSecret: c.Secret, AuthStyle: c.Style, Scopes: scopes, EndpointParams: form}
	if c.Secret == "" {
		cfg.AuthStyle = oauth2.AuthStyleInParams
	}
	token, err := cfg.Token(context.WithValue(ctx, oauth2.HTTPClient, httpClient))
	return token, redactResponseBody(err)
}

// tokenError is a token endpoint's error response, without its body.
type tokenError struct {
	status int
	code   string
}

func (e *tokenError) Error() string {
	return fmt.Sprintf("the token endpoint returned status %d with error %q", e.status, e.code)
}

// extractErrorCode returns the OAuth error code of the tokenError in err, or "".
func extractErrorCode(err error) string {
	if tokenErr, ok := errors.AsType[*tokenError](err); ok {
		return tokenErr.code
	}
	return ""
}

// redactResponseBody replaces a token endpoint's error with its status and error code, because the response body may echo the
// secrets in the request.
func redactResponseBody(err error) error {
	if retrieveErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return &tokenError{retrieveErr.Response.StatusCode, canon.Truncate(retrieveErr.ErrorCode, 32)}
	}
	return err
}

// maxUpstreamTokens is the capacity of each upstream's token cache.
const maxUpstreamTokens = 4096

// tokenCache caches tokens from an authorization server until they expire or are rejected.
type tokenCache struct {
	tokens         *lru.Cache[string, *oauth2.Token]
	rejectedTokens rejectedTokenSet
	fetchGroup     singleflight.Group
}

func newTokenCache(rejectedTokens rejectedTokenSet) *tokenCache {
	tokens, _ := lru.New[string, *oauth2.Token](maxUpstreamTokens) // New fails only for a capacity below 1
	return &tokenCache{tokens: tokens, rejectedTokens: rejectedTokens}
}

// getOrFetch returns the cached access token for key, or calls fetch. Concurrent calls for the same key share one fetch.
func (c *tokenCache) getOrFetch(ctx context.Context, key string, fetch func(context.Context) (*oauth2.Token, error)) (string, error) {
	if token, _ := c.tokens.Get(key); c.rejectedTokens.isUsable(token) {
		return token.AccessToken, nil
	}
	results := c.fetchGroup.DoChan(key, func() (any, error) {
		token, err := fetch(context.WithoutCancel(ctx)) // other callers may be waiting for the same token
		if err != nil {
			return "", err
		}
		if token.Expiry.IsZero() {
			token.Expiry = time.Now().Add(time.Minute)
		}
		c.rejectedTokens.Remove(token.AccessToken) // the issuer may return a rejected token again
		c.tokens.Add(key, token)
		return token.AccessToken, nil
	})
	select {
	case r := <-results:
		return r.Val.(string), r.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (a upstreamAuth) newOAuthClient() oauthClient {
	return oauthClient{TokenURL: a.TokenURL, ID: a.ClientID, Secret: a.ClientSecret}
}

// buildAudienceParams encodes a.Audience as the resource parameter (RFC 8707) if it is an absolute URI, and otherwise as the
// audience parameter (RFC 8693).
func (a upstreamAuth) buildAudienceParams() url.Values {
	if u, err := url.Parse(a.Audience); err == nil && u.IsAbs() {
		return url.Values{"resource": {a.Audience}}
	}
	return url.Values{"audience": {a.Audience}}
}

func newClientCredentialsFunc(a upstreamAuth, cache *tokenCache) tokenFunc {
	return func(ctx context.Context, _ Claims) (string, error) {
		return cache.getOrFetch(ctx, "", func(ctx context.Context) (*oauth2.Token, error) {
			return a.newOAuthClient().requestToken(ctx, keyset.Client, a.Scopes, a.buildAudienceParams())
		})
	}
}

// newTokenExchangeFunc returns a tokenFunc that mints a token for the caller, with the token endpoint as its audience, and
// exchanges it for a token that the upstream accepts.
func newTokenExchangeFunc(a upstreamAuth, cache *tokenCache, mint func(string, Claims) (string, error)) tokenFunc {
	return func(ctx context.Context, call Claims) (string, error) {
		caller := Claims{Tenant: call.Tenant, Subject: call.Subject, Workload: call.Workload, Actor: call.Actor, Delegators: call.Delegators}
		key := fmt.Sprintf("%q %q %q %q %q", caller.Tenant, caller.Subject, caller.Workload, caller.Actor, caller.Delegators)
		return cache.getOrFetch(ctx, key, func(ctx context.Context) (*oauth2.Token, error) {
			subjectToken, err := mint(a.TokenURL, caller)
			if err != nil {
				return nil, err
			}
			form := a.buildAudienceParams()
			form.Set("grant_type", api.GrantTypeExchange)
			form.Set("subject_token", subjectToken)
			form.Set("subject_token_type", api.TokenTypeJWT)
			return a.newOAuthClient().requestToken(ctx, keyset.Client, a.Scopes, form)
		})
	}
}

// rejectedTokenSet holds the access tokens for which a tool server returned 401, typically because the issuer revoked them.
type rejectedTokenSet struct{ *lru.Cache[string, struct{}] }

func newRejectedTokenSet() rejectedTokenSet {
	tokens, _ := lru.New[string, struct{}](maxUpstreamTokens) // New fails only for a capacity below 1
	return rejectedTokenSet{tokens}
}

func (r rejectedTokenSet) isUsable(token *oauth2.Token) bool {
	return token.Valid() && !r.Contains(token.AccessToken)
}
