package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"writ/events"
)

const (
	// renewalWaitTimeout is how long after the start of a renewal calls wait for it. The renewal itself continues.
	renewalWaitTimeout = 5 * time.Second
	// renewalRequestTimeout bounds the request to the issuer. renewalLeaseTTL exceeds it by an allowance for clock skew.
	renewalRequestTimeout = 20 * time.Second
	renewalLeaseTTL       = 45 * time.Second
	// renewalTimeout also bounds the writes, which are retried through an outage because a rotated token is stored nowhere else.
	renewalTimeout      = 5 * time.Minute
	renewalPollInterval = 50 * time.Millisecond
)

// errLoginEnded means that a login was deleted, or can never be renewed.
var errLoginEnded = errors.New("the login has ended")

// loginRef locates a login of upstream.
type loginRef struct {
	store         loginStore
	key, upstream string
}

// ensureFreshLogin returns login, or its renewal if its access token has expired or was rejected.
func (c *Credentials) ensureFreshLogin(ctx context.Context, ref loginRef, login *storedLogin) (*storedLogin, error) {
	switch token := login.Token; {
	case c.rejectedTokens.isUsable(token):
		return login, nil
	case token.RefreshToken != "":
	case login.Account != nil:
		if err := endLogin(ctx, ref, login); err != nil {
			return nil, err
		}
		c.rejectedTokens.Remove(token.AccessToken) // The issuer may return the same token for a new login.
		return nil, errLoginEnded
	case token.Valid(): // There is no alternative to the rejected token.
		return login, nil
	default:
		return nil, fmt.Errorf("the stored access token of upstream %s has expired (expiry time %s), and there is no refresh token", ref.upstream, token.Expiry.UTC().Format(time.RFC3339))
	}
	waitTimeout := renewalWaitTimeout
	if login.hasRenewalLease() {
		waitTimeout -= max(time.Since(login.RenewalStartedAt), 0)
	}
	results := c.renewals.DoChan(ref.key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewalTimeout)
		defer cancel()
		return c.renewLogin(ctx, ref, login)
	})
	select {
	case result := <-results:
		return result.Val.(*storedLogin), result.Err
	case <-time.After(waitTimeout):
		return nil, fmt.Errorf("the issuer did not renew the login within %s", renewalWaitTimeout)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *storedLogin) hasRenewalLease() bool { return time.Since(l.RenewalStartedAt) < renewalLeaseTTL }

// renewLogin returns the successor of stale. Only the holder of the lease sends the refresh token, because an issuer that rotates
// refresh tokens may revoke the whole login when it receives one twice. Every other process waits for the holder's result.
func (c *Credentials) renewLogin(ctx context.Context, ref loginRef, stale *storedLogin) (*storedLogin, error) {
	for {
		var current *storedLogin
		var isHolder bool
		err := ref.store.updateLogin(ctx, ref.key, func(stored *storedLogin) *storedLogin {
			if current, isHolder = stored, stored.hasSameToken(stale) && !stored.hasRenewalLease(); !isHolder {
				return nil
			}
			stored.RenewalStartedAt = time.Now()
			return stored
		})
		switch {
		case err != nil:
			return nil, err
		case !current.hasToken():
			return nil, errLoginEnded
		case isHolder:
			return c.refreshLogin(ctx, ref, current)
		case !current.hasSameToken(stale):
			return current, nil
		case !events.Sleep(ctx, renewalPollInterval):
			return nil, ctx.Err()
		}
	}
}

// refreshLogin redeems the refresh token of login, whose lease the caller holds, stores the result, and releases the lease.
func (c *Credentials) refreshLogin(ctx context.Context, ref loginRef, login *storedLogin) (*storedLogin, error) {
	next := *login
	client, httpClient, refreshErr := c.resolveLoginClient(ref.upstream, login)
	if refreshErr == nil {
		requestCtx, cancel := context.WithTimeout(ctx, renewalRequestTimeout)
		defer cancel()
		next.Token, refreshErr = client.requestToken(requestCtx, httpClient, nil, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {login.Token.RefreshToken}, "resource": {login.Resource}})
	}
	switch next.RenewalStartedAt = (time.Time{}); {
	case refreshErr == nil:
		next.Token.RefreshToken = cmp.Or(next.Token.RefreshToken, login.Token.RefreshToken)
		next.RenewalCount++
		c.rejectedTokens.Remove(next.Token.AccessToken) // the issuer may return a rejected token again
	case login.Account != nil && c.isPermanentRefusal(ref.upstream, refreshErr):
		next.Token, refreshErr = nil, errLoginEnded
	default:
		next.Token = login.Token
	}
	var isCurrent, isDeleted bool
	err := ref.store.updateLogin(ctx, ref.key, func(stored *storedLogin) *storedLogin {
		if isCurrent, isDeleted = stored.hasSameToken(login), stored == nil; !isCurrent {
			return nil
		}
		return &next
	})
	switch {
	case refreshErr != nil || err != nil:
		return nil, fmt.Errorf("refresh the stored login: %w", cmp.Or(refreshErr, err))
	case isDeleted && login.Account != nil:
		_ = c.revokeLogin(ctx, &next) // The deletion could revoke only the previous tokens. revokeLogin logs a failure.
		return nil, errLoginEnded
	case !isCurrent:
		return nil, errors.New("the login was replaced or deleted during its renewal")
	}
	return &next, nil
}

// isPermanentRefusal reports whether err, from the issuer of upstream, means that a refresh token will never be accepted. The
// operator can correct a configured client, so only a dynamically registered one is lost for good.
func (c *Credentials) isPermanentRefusal(upstream string, err error) bool {
	code := extractErrorCode(err)
	return code == "invalid_grant" || code == "bad_refresh_token" || code == "invalid_client" && c.state.Load().upstreams[upstream].Auth.ClientID == ""
}

// endLogin removes the tokens of login, unless it has been replaced.
func endLogin(ctx context.Context, ref loginRef, login *storedLogin) error {
	return ref.store.updateLogin(ctx, ref.key, func(stored *storedLogin) *storedLogin {
		if !stored.hasSameToken(login) {
			return nil
		}
		stored.Token = nil
		return stored
	})
}

// resolveLoginClient returns the clients with which to contact the issuer of login. The current configuration of upstream takes
// precedence, so that a login survives the rotation of a client secret, and a node uses its own ca_file.
func (c *Credentials) resolveLoginClient(upstream string, login *storedLogin) (oauthClient, *http.Client, error) {
	client, cfg := login.Client, c.state.Load().upstreams[upstream]
	if a := cfg.Auth; a.ClientID == client.ID && a.ClientSecret != "" && isSameIssuer(a.Issuer, login.Issuer) {
		client.Secret = a.ClientSecret
	}
	if login.Account != nil {
		httpClient, err := c.newAccountClient(cfg)
		return client, httpClient, err
	}
	httpClient, err := newLoginClient(cmp.Or(cfg.CAFile, client.CAFile), nil)
	return client, httpClient, err
}
