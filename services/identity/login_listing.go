package identity

import (
	"context"
	"errors"
	"fmt"
)

// listingAccount is the record that names the operator's login with which an upstream's tools are listed.
type listingAccount struct {
	LoginKey string `json:"login_key"`
}

func (c *Credentials) buildListingKey(upstream string) string {
	return "listing." + ComputeLoginID(upstream, c.state.Load().upstreams[upstream])
}

// getListingToken returns the token for writ's own requests to an upstream with the auth mode per_subject: that of its shared login,
// or else that of an operator's account, or else "". No other subject's account is used, because every caller sees the listing, and
// its first version is pinned.
func (c *Credentials) getListingToken(ctx context.Context, shared *sharedLogin, call Claims) (string, error) {
	if call.Subject != "" {
		return "", fmt.Errorf("upstream %s has the auth mode per_subject, and the call is bound to no account", shared.auth.name)
	}
	token, sharedErr := shared.getToken(ctx, call)
	if token != "" || c.getRecords() == nil {
		return token, sharedErr
	}
	ref, login, err := c.findListingLogin(ctx, shared.auth.name)
	if login.hasToken() {
		login, err = c.ensureFreshLogin(ctx, ref, login)
	}
	if !login.hasToken() {
		return "", errors.Join(sharedErr, err)
	}
	return login.Token.AccessToken, nil
}

func (c *Credentials) findListingLogin(ctx context.Context, upstream string) (loginRef, *storedLogin, error) {
	listing, _, err := loadRecord[listingAccount](ctx, c.getRecords(), c.buildListingKey(upstream))
	if listing == nil {
		return loginRef{}, nil, err
	}
	ref := loginRef{c.getRecords(), listing.LoginKey, upstream}
	login, err := c.loadAccountLogin(ctx, ref)
	return ref, login, err
}

// offerListingLogin makes the operator's login at ref the one that lists the tools, unless another operator's login is usable.
func (c *Credentials) offerListingLogin(ctx context.Context, ref loginRef) error {
	if _, current, err := c.findListingLogin(ctx, ref.upstream); err != nil || current.isUsable() {
		return err
	}
	return updateRecord(ctx, c.getRecords(), c.buildListingKey(ref.upstream), 0, func(*listingAccount) *listingAccount { return &listingAccount{ref.key} })
}
