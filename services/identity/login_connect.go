package identity

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net/url"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/services/config"
)

const (
	// connectionTTL is the maximum time between BeginConnection and FinishConnection.
	connectionTTL = 10 * time.Minute
	// issuerTimeout bounds all requests that a user's action makes to an upstream and its issuer.
	issuerTimeout = 8 * time.Second
	// pendingKeySuffix follows the key of a login in that of its unfinished flow. A subject therefore has at most one flow for each
	// upstream, and no other subject can reach it.
	pendingKeySuffix = ".pending"
)

// buildAccountURL returns the URL of an endpoint for the upstream called name. Each upstream has its own redirect URL, so that one
// issuer cannot obtain another's authorization code (RFC 9700, section 4.4.2.2).
func (c *Credentials) buildAccountURL(name, endpoint string) string {
	return c.BaseURL() + api.AccountsPagePath + "/" + url.PathEscape(name) + "/" + endpoint
}

// newIssuerRefusal describes err, from a request to upstream or its issuer with the deadline of ctx.
func newIssuerRefusal(ctx context.Context, upstream string, err error) *events.Refusal {
	if ctx.Err() != nil {
		return &events.Refusal{Code: events.UpstreamUnavailable, Detail: fmt.Sprintf("upstream %s or its issuer did not respond within %s; try again later", upstream, issuerTimeout)}
	}
	return &events.Refusal{Code: events.UpstreamRefused, Detail: fmt.Sprintf("could not connect an account at upstream %s: %v", upstream, err)}
}

// BeginConnection starts the flow in which user connects an account at upstream. It replaces their unfinished flow for upstream.
func (c *Credentials) BeginConnection(ctx context.Context, user *events.Principal, upstream string) (*api.AccountAuthorization, error) {
	ref, err := c.locateAccount(user.Tenant, user.Subject, upstream)
	if err != nil {
		return nil, err
	}
	cfg, redirectURL := c.state.Load().upstreams[upstream], c.buildAccountURL(upstream, "callback")
	httpClient, err := c.newAccountClient(cfg)
	if err != nil {
		return nil, err
	}
	issuerCtx, cancel := context.WithTimeout(ctx, issuerTimeout)
	defer cancel()
	var client oauthClient
	server, err := discoverAuthorizationServer(issuerCtx, httpClient, cfg)
	if err == nil {
		client, err = server.resolveClient(cfg.Auth, func() (oauthClient, error) { return c.ensureRegistration(issuerCtx, server, redirectURL) })
	}
	if err != nil {
		return nil, newIssuerRefusal(issuerCtx, upstream, err)
	}
	request, authURL := server.buildAuthorizationRequest(client, cfg.Auth, redirectURL, true)
	err = updateRecord(ctx, c.getRecords(), ref.key+pendingKeySuffix, connectionTTL, func(*authorizationRequest) *authorizationRequest { return request })
	return &api.AccountAuthorization{URL: authURL, Expires: events.FromTime(request.Login.CreatedAt.Add(connectionTTL))}, err
}

// ensureRegistration returns the cluster's client for redirectURL at server. It registers one if there is none that server accepts.
func (c *Credentials) ensureRegistration(ctx context.Context, server *authorizationServer, redirectURL string) (oauthClient, error) {
	key := "client." + config.HashParts(server.Issuer, server.TokenEndpoint, redirectURL)
	previous, _, err := loadRecord[oauthClient](ctx, c.getRecords(), key)
	if err != nil {
		return oauthClient{}, err
	}
	if previous != nil && server.acceptsClient(ctx, *previous, redirectURL) {
		return *previous, nil
	}
	client, err := server.registerClient(ctx, redirectURL)
	if err != nil {
		return client, err
	}
	err = updateRecord(ctx, c.getRecords(), key, 0, func(stored *oauthClient) *oauthClient {
		if stored != nil && (previous == nil || stored.ID != previous.ID) { // Another request has registered first.
			client = *stored
			return nil
		}
		return &client
	})
	return client, err
}

// acceptsClient reports whether s still has the registration of client. An issuer that has lost it would show each user an error page
// and never redirect, so the token endpoint is probed with an invalid code.
func (s *authorizationServer) acceptsClient(ctx context.Context, client oauthClient, redirectURL string) bool {
	if !client.SecretExpiresAt.IsZero() && time.Until(client.SecretExpiresAt) < connectionTTL {
		return false
	}
	_, err := client.requestToken(ctx, s.httpClient, nil, url.Values{"grant_type": {"authorization_code"}, "code": {rand.Text()}, "redirect_uri": {redirectURL}})
	return extractErrorCode(err) != "invalid_client"
}

// FinishConnection completes the flow that user began for upstream. response is the query of the issuer's redirect.
func (c *Credentials) FinishConnection(ctx context.Context, user *events.Principal, upstream string, response url.Values) (*api.Account, error) {
	ref, err := c.locateAccount(user.Tenant, user.Subject, upstream)
	if err != nil {
		return nil, err
	}
	request, err := c.consumeRequest(ctx, ref, response.Get("state"))
	if err != nil {
		return nil, err
	}
	httpClient, err := c.newAccountClient(c.state.Load().upstreams[upstream])
	if err != nil {
		return nil, err
	}
	issuerCtx, cancel := context.WithTimeout(ctx, issuerTimeout)
	defer cancel()
	login, err := request.redeemResponse(issuerCtx, httpClient, response)
	if err != nil {
		return nil, newIssuerRefusal(issuerCtx, upstream, err)
	}
	login.Account = &storedAccount{
		Tenant: user.Tenant, Subject: user.Subject, Upstream: upstream, Name: findAccountName(login),
		ID: c.node.Hasher.Hash(user.Tenant, "account", ref.key, login.Issuer, describeAccountIdentity(login.Token.AccessToken)).String(),
	}
	// A replaced login is not revoked, because an issuer may revoke all tokens of one account and client together.
	err = ref.store.updateLogin(ctx, ref.key, func(*storedLogin) *storedLogin { return login })
	if err == nil && user.IsOperator() {
		err = c.offerListingLogin(ctx, ref)
	}
	return c.buildAccount(upstream, login), err
}

// consumeRequest returns the unfinished flow of the login at ref if it has state, and invalidates it.
func (c *Credentials) consumeRequest(ctx context.Context, ref loginRef, state string) (request *authorizationRequest, err error) {
	err = updateRecord(ctx, c.getRecords(), ref.key+pendingKeySuffix, time.Second, func(stored *authorizationRequest) *authorizationRequest {
		if request = nil; stored == nil || time.Since(stored.Login.CreatedAt) > connectionTTL || subtle.ConstantTimeCompare([]byte(stored.State), []byte(state)) != 1 {
			return nil
		}
		request = stored
		return new(authorizationRequest)
	})
	if err == nil && request == nil {
		// The states are omitted because they are CSRF secrets.
		err = &events.Refusal{Code: events.InvalidRequest, Detail: fmt.Sprintf(
			"the state parameter does not match a connection that you began in the last %.0f minutes and have not completed, so nothing was connected; connect again", connectionTTL.Minutes())}
	}
	return request, err
}
