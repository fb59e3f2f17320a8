package identity

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"writ/services/config"
)

const (
	// sharedLoginCacheTTL is how long a shared login is used before it is read again, so that a running server observes logins and
	// logouts.
	sharedLoginCacheTTL = time.Second
	// A read from the cluster's store takes at most sharedLoginReadTimeout. A call waits sharedLoginWaitTimeout for it, and then uses
	// the result of the previous one, so that an outage of the store does not stop calls. Only the first read is awaited in full.
	sharedLoginReadTimeout = 3 * time.Second
	sharedLoginWaitTimeout = 100 * time.Millisecond
)

// sharedLogin provides the access token of the login that `writ login` has stored for one upstream.
type sharedLogin struct {
	credentials *Credentials
	auth        upstreamAuth
	// cached is the last login that was read, or nil.
	cached atomic.Pointer[storedLogin]

	mu         sync.Mutex
	nextReadAt time.Time
	token      string
	err        error
}

// getToken returns the current access token, or "" if there is no login and none is required.
func (s *sharedLogin) getToken(ctx context.Context, _ Claims) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.nextReadAt) {
		return s.token, s.err
	}
	ctx = context.WithoutCancel(ctx) // Other callers get the same result.
	if s.token, s.err = "", s.awaitReload(ctx); s.err == nil {
		s.token, s.err = s.resolveToken(ctx)
	}
	if s.err != nil {
		s.err = fmt.Errorf("%w; the operator can run `writ login %s`", s.err, s.auth.name)
	}
	s.nextReadAt = time.Now().Add(sharedLoginCacheTTL)
	return s.token, s.err
}

// awaitReload updates s.cached. In a cluster it may return before that, and never returns an error.
func (s *sharedLogin) awaitReload(ctx context.Context) error {
	if !s.credentials.sharedLogins.isClustered() {
		return s.reloadLogin(ctx)
	}
	waitTimeout := sharedLoginWaitTimeout
	if s.nextReadAt.IsZero() {
		waitTimeout = sharedLoginReadTimeout
	}
	errs := make(chan error, 1)
	go func() { errs <- s.reloadLogin(ctx) }()
	select {
	case <-errs: //nolint:errcheck // After an error, the previous result is used.
	case <-time.After(waitTimeout):
	}
	return nil
}

func (s *sharedLogin) reloadLogin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sharedLoginReadTimeout)
	defer cancel()
	login, err := s.credentials.sharedLogins.loadLogin(ctx, s.auth.computeLoginID())
	if err == nil {
		s.cached.Store(login)
	}
	return err
}

func (s *sharedLogin) resolveToken(ctx context.Context) (token string, err error) {
	c, login := s.credentials, s.cached.Load()
	if login.hasToken() {
		fresh, err := c.ensureFreshLogin(ctx, loginRef{&c.sharedLogins, s.auth.computeLoginID(), s.auth.name}, login)
		if err != nil {
			return "", err
		}
		s.cached.CompareAndSwap(login, fresh)
		return fresh.Token.AccessToken, nil
	}
	if c.FetchClusterToken != nil {
		token = c.FetchClusterToken(ctx, s.auth.computeLoginID())
	}
	if token == "" && s.auth.Mode == config.AuthLogin {
		return "", fmt.Errorf("no login is stored for upstream %s", s.auth.name)
	}
	return token, nil
}

// GetLoginToken returns the access token with which this node lists the tools of the upstream that has loginID, or "" if that
// upstream has no login.
func (c *Credentials) GetLoginToken(ctx context.Context, loginID string) (string, error) {
	for _, s := range c.state.Load().sourcesByUpstream {
		if s.sharedLogin != nil && s.auth.computeLoginID() == loginID {
			return s.getToken(ctx, Claims{})
		}
	}
	return "", nil
}
