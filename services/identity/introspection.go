package identity

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"writ/events"
	"writ/services/keyset"
)

const (
	// introspectionTTL is how long an issuer's statement that a token is active is trusted.
	introspectionTTL     = 30 * time.Second
	introspectionTimeout = 5 * time.Second
	// newTokenRate and newTokenBurst limit the requests for unknown tokens, so that invalid ones cannot overload the issuer.
	newTokenRate, newTokenBurst = 100, 1000
)

// introspector verifies one issuer's opaque tokens by RFC 7662.
type introspector struct {
	issuer          *externalIssuer
	newTokenLimiter *rate.Limiter
	requests        singleflight.Group
	discoveredURL   atomic.Pointer[string]
}

func newIntrospector(issuer *externalIssuer) *introspector {
	return &introspector{issuer: issuer, newTokenLimiter: rate.NewLimiter(newTokenRate, newTokenBurst)}
}

// verifyToken returns the principal of token. wasActive exempts a token that the issuer has accepted before from the rate limit.
func (i *introspector) verifyToken(ctx context.Context, token string, wasActive bool) (*verifiedToken, error) {
	response, err, _ := i.requests.Do(token, func() (any, error) {
		if !wasActive && !i.newTokenLimiter.Allow() {
			return nil, fmt.Errorf("more than %d unknown tokens arrived in a second", newTokenRate)
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), introspectionTimeout)
		defer cancel()
		return i.sendRequest(ctx, token)
	})
	if err != nil {
		return nil, fmt.Errorf("%w: introspection: %w", ErrUnavailable, err)
	}
	principal, err := i.issuer.parseIntrospection(*response.(*jsontext.Value), token)
	if err != nil {
		return nil, err
	}
	return &verifiedToken{principal, min(principal.Expires, events.Now().Add(introspectionTTL))}, nil
}

func (i *introspector) resolveURL(ctx context.Context) (string, error) {
	if address := cmp.Or(i.discoveredURL.Load(), &i.issuer.Introspection.URL); *address != "" {
		return *address, nil
	}
	metadata, err := i.issuer.fetchMetadata(ctx)
	if err != nil {
		return "", err
	}
	if err := keyset.CheckURL(metadata.IntrospectionURL); err != nil {
		return "", fmt.Errorf("introspection_endpoint in the issuer's metadata: %w", err)
	}
	i.discoveredURL.Store(&metadata.IntrospectionURL)
	return metadata.IntrospectionURL, nil
}

func (i *introspector) sendRequest(ctx context.Context, token string) (*jsontext.Value, error) {
	address, err := i.resolveURL(ctx)
	if err != nil {
		return nil, err
	}
	form := url.Values{"token": {token}, "token_type_hint": {"access_token"}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.SetBasicAuth(url.QueryEscape(i.issuer.Introspection.ClientID), url.QueryEscape(i.issuer.Introspection.ClientSecret)) // RFC 6749, section 2.3.1
	return keyset.FetchJSON[jsontext.Value](request)
}

// parseIntrospection returns the principal that response, the issuer's description of token, maps to.
func (external *externalIssuer) parseIntrospection(response []byte, token string) (*events.Principal, error) {
	var c struct {
		standardClaims `json:",inline"`
		IsActive       bool   `json:"active"`
		Issuer         string `json:"iss"`
		TokenID        string `json:"jti"`
		TokenType      string `json:"token_type"`
	}
	switch err := json.Unmarshal(response, &c); {
	case err != nil:
		return nil, newInvalidTokenError("a standard member of the issuer's introspection response has the wrong JSON type")
	case !c.IsActive:
		return nil, newInvalidTokenError("the issuer " + external.name + " reports that the token is not active")
	case cmp.Or(c.Issuer, external.URL) != external.URL:
		return nil, newInvalidTokenError("the introspection response names another issuer than " + external.name)
	case !slices.Contains([]string{"", "bearer", "access_token"}, strings.ToLower(c.TokenType)) || !c.isAccessToken(""):
		return nil, newInvalidTokenError("the token is not a bearer access token, according to its issuer")
	}
	c.Subject = cmp.Or(c.Subject, c.ClientID) // A client's own token may have no sub.
	principal, err := external.mapAccessToken(response, &c.standardClaims)
	if err != nil {
		return nil, err
	}
	// A response may differ between requests, so its hash would give a revoked token a new grant.
	principal.GrantID = computeGrantID([]byte(external.URL + " " + cmp.Or(c.TokenID, token)))
	return principal, nil
}

func (external *externalIssuer) checkIntrospectionConfig() error {
	switch introspection := external.Introspection; {
	case introspection == nil:
	case introspection.ClientID == "" || introspection.ClientSecret == "":
		return errors.New("introspection: client_id and client_secret must be set")
	case introspection.URL != "":
		if err := keyset.CheckURL(introspection.URL); err != nil {
			return fmt.Errorf("introspection.url: %w", err)
		}
	}
	return nil
}
