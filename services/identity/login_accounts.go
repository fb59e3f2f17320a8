package identity

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"

	"writ/bus"
	"writ/events"
	"writ/events/api"
	"writ/events/keyring"
	"writ/events/sealing"
	"writ/services/config"
)

// NodeServices holds what Credentials needs from a node to store logins. All fields are required.
type NodeServices struct {
	Bus    *bus.Bus
	Keys   *keyring.Keyring
	Hasher *sealing.Hasher
	// SharesLogins reports whether the logins of `writ login` belong in the cluster's store, and not in the data directory.
	SharesLogins func() bool
	// GetSubjectRevocationTime returns the time up to which the logins of subject are invalid, or zero.
	GetSubjectRevocationTime func(ctx context.Context, tenant, subject string) (events.Time, error)
	// NewDialer returns a dialer that applies the egress policy of upstream.
	NewDialer func(upstream config.Upstream) (DialFunc, error)
	Logger    *slog.Logger
}

// AttachNode enables the auth mode per_subject, and the cluster's store. It must precede every other use of c.
func (c *Credentials) AttachNode(node NodeServices) (err error) {
	c.node, c.sharedLogins.usesRecords = node, node.SharesLogins
	c.sharedLogins.records, err = newRecordStore(node.Bus, node.Keys)
	return err
}

func (c *Credentials) getRecords() *recordStore { return c.sharedLogins.records }

func buildSubjectKeyPrefix(tenant, subject string) string {
	return "subject." + config.HashParts(tenant, subject)
}

// locateAccount returns the location of subject's login at upstream, which must have the auth mode per_subject.
func (c *Credentials) locateAccount(tenant, subject, upstream string) (loginRef, error) {
	s := c.state.Load().sourcesByUpstream[upstream]
	if s == nil || s.auth.Mode != config.AuthPerSubject || c.getRecords() == nil {
		return loginRef{}, fmt.Errorf("upstream %s does not have the auth mode per_subject in this node's configuration", upstream)
	}
	return loginRef{c.getRecords(), buildSubjectKeyPrefix(tenant, subject) + "." + s.auth.computeLoginID(), upstream}, nil
}

// loadAccountLogin returns the login at ref, or nil if there is none or its subject has been revoked since it was created.
func (c *Credentials) loadAccountLogin(ctx context.Context, ref loginRef) (*storedLogin, error) {
	login, err := ref.store.loadLogin(ctx, ref.key)
	if login == nil {
		return nil, err
	}
	revokedAt, err := c.node.GetSubjectRevocationTime(ctx, login.Account.Tenant, login.Account.Subject)
	if err != nil || revokedAt >= events.FromTime(login.CreatedAt) {
		return nil, err
	}
	return login, nil
}

func (c *Credentials) findAccountLogin(ctx context.Context, tenant, subject, upstream string) (loginRef, *storedLogin, error) {
	ref, err := c.locateAccount(tenant, subject, upstream)
	if err != nil {
		return ref, nil, err
	}
	login, err := c.loadAccountLogin(ctx, ref)
	return ref, login, err
}

// FindAccountID returns the ID of the account that subject has connected at upstream, or "" if there is no usable login. It does not
// contact the issuer.
func (c *Credentials) FindAccountID(ctx context.Context, tenant, subject, upstream string) (string, error) {
	_, login, err := c.findAccountLogin(ctx, tenant, subject, upstream)
	if !login.isUsable() {
		return "", err
	}
	return login.Account.ID, nil
}

// GetAccountAuthorization returns the Authorization header value for the account of subject in binding, and all secrets of its
// login. The error is an *events.Refusal if there is no usable login, or if that is for another account.
func (c *Credentials) GetAccountAuthorization(ctx context.Context, tenant, subject string, binding events.AccountBinding) (authorization string, secrets []string, err error) {
	ref, login, err := c.findAccountLogin(ctx, tenant, subject, binding.Upstream)
	if login.hasToken() && login.Account.ID == binding.AccountID {
		login, err = c.ensureFreshLogin(ctx, ref, login)
	}
	switch {
	case err != nil && !errors.Is(err, errLoginEnded):
		return "", nil, err
	case !login.hasToken():
		return "", nil, events.NewLoginRequiredRefusal(binding.Upstream)
	case login.Account.ID != binding.AccountID:
		return "", nil, events.NewAccountChangedRefusal(binding.Upstream)
	}
	return "Bearer " + login.Token.AccessToken, login.listSecrets(), nil
}

// DescribeAccount returns the state of subject's login at upstream.
func (c *Credentials) DescribeAccount(ctx context.Context, tenant, subject, upstream string) (*api.Account, error) {
	_, login, err := c.findAccountLogin(ctx, tenant, subject, upstream)
	return c.buildAccount(upstream, login), err
}

func (c *Credentials) buildAccount(upstream string, login *storedLogin) *api.Account {
	account := &api.Account{Upstream: upstream, State: api.AccountNotConnected}
	if address, err := url.Parse(c.state.Load().upstreams[upstream].URL); err == nil {
		account.Host = address.Host
	}
	if login != nil {
		account.Name, account.Scopes, account.ConnectedAt = login.Account.Name, login.Scopes, events.FromTime(login.CreatedAt)
		if account.State = api.AccountExpired; login.isUsable() {
			account.State = api.AccountConnected
		}
	}
	return account
}

// DisconnectAccount deletes subject's login at upstream, and then revokes its tokens at their issuer.
func (c *Credentials) DisconnectAccount(ctx context.Context, tenant, subject, upstream string) (*api.Account, error) {
	ref, err := c.locateAccount(tenant, subject, upstream)
	if err != nil {
		return nil, err
	}
	login, err := c.getRecords().takeLogin(ctx, ref.key)
	if err != nil {
		return nil, err
	} else if login == nil {
		return nil, &events.Refusal{Code: events.NotFound, Detail: "you have no account connected at upstream " + upstream}
	}
	account := c.buildAccount(upstream, nil)
	if err := c.revokeLogin(ctx, login); err != nil {
		account.Warning = "the deleted tokens could not be revoked at their issuer, so remove writ's access in your account's settings there: " + err.Error()
	}
	return account, nil
}

// DeleteSubjectLogins deletes every login and unfinished flow of subject, and then revokes the tokens at their issuers. A failed
// revocation is only logged.
func (c *Credentials) DeleteSubjectLogins(ctx context.Context, tenant, subject string) error {
	keys, err := c.getRecords().listKeys(ctx, buildSubjectKeyPrefix(tenant, subject))
	errs := []error{err}
	var revocations sync.WaitGroup
	for _, key := range keys {
		login, err := c.getRecords().takeLogin(ctx, key)
		errs = append(errs, err)
		revocations.Go(func() { _ = c.revokeLogin(ctx, login) })
	}
	revocations.Wait()
	return errors.Join(errs...)
}

var errNoRevocationEndpoint = errors.New("the issuer has no revocation endpoint")

// revokeLogin revokes the tokens of a subject's login, if it has any, and logs a failure.
func (c *Credentials) revokeLogin(ctx context.Context, login *storedLogin) error {
	if !login.hasToken() {
		return nil
	} else if login.RevocationURL == "" {
		return errNoRevocationEndpoint
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), issuerTimeout)
	defer cancel()
	client, httpClient, err := c.resolveLoginClient(login.Account.Upstream, login)
	if err == nil && login.Token.RefreshToken != "" {
		err = client.revokeToken(ctx, httpClient, login.RevocationURL, login.Token.RefreshToken, "refresh_token")
	}
	if err == nil {
		// Many issuers cannot revoke an access token that is a JWT. That matters only if it is the login's only token.
		if accessErr := client.revokeToken(ctx, httpClient, login.RevocationURL, login.Token.AccessToken, "access_token"); login.Token.RefreshToken == "" {
			err = accessErr
		}
	}
	if err != nil {
		c.node.Logger.Warn("could not revoke a deleted login at its issuer", "upstream", login.Account.Upstream, "error", err)
	}
	return err
}

// newAccountClient returns the HTTP client for the issuer of upstream. The server chooses its issuer, so its egress policy applies.
func (c *Credentials) newAccountClient(upstream config.Upstream) (*http.Client, error) {
	dial, err := c.node.NewDialer(upstream)
	if err != nil {
		return nil, err
	}
	return newLoginClient(upstream.CAFile, dial)
}
