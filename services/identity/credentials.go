package identity

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"writ/events/api"
	"writ/events/credential"
	"writ/services/config"
	"writ/services/keyset"
)

// credentialTTL allows for network delay and clock skew. A tool server checks the expiry when the request arrives.
const credentialTTL = 2 * time.Minute

// Claims identifies the caller and the call for which a credential is requested.
type Claims = credential.Claims

// Credentials obtains the credentials that writ sends to tool servers. It never receives a caller's token.
type Credentials struct {
	// FetchClusterToken, if set, is called for a shared login that is not in the data directory. It returns the access token that a
	// running node has for loginID, or "".
	FetchClusterToken func(ctx context.Context, loginID string) string

	issuer         *Issuer
	listenURL      string
	rejectedTokens rejectedTokenSet
	state          atomic.Pointer[credentialConfig]
	sharedLogins   sharedLoginStore
	// node is the zero value in a command that runs without a node.
	node     NodeServices
	renewals singleflight.Group
}

type credentialConfig struct {
	baseURL           string
	sourcesByUpstream map[string]*credentialSource
	upstreams         map[string]config.Upstream
}

// tokenFunc returns the access token for a call, or "" if there is none to send.
type tokenFunc func(context.Context, Claims) (string, error)

// credentialSource obtains the credentials of one upstream.
type credentialSource struct {
	auth     upstreamAuth
	cache    *tokenCache
	getToken tokenFunc
	// sharedLogin is nil unless the upstream can have one.
	sharedLogin *sharedLogin
}

// upstreamAuth is an upstream's auth configuration with defaults applied.
type upstreamAuth struct {
	config.Auth
	name, url string
}

// NewCredentials returns the Credentials for the upstreams in file, which must have passed Check. listenURL is writ's base URL
// unless file sets identity.url.
func NewCredentials(issuer *Issuer, listenURL, dataDir string, file *config.File) *Credentials {
	c := &Credentials{issuer: issuer, listenURL: listenURL, rejectedTokens: newRejectedTokenSet()}
	c.sharedLogins.files = newLoginFiles(dataDir)
	c.state.Store(&credentialConfig{})
	c.Reload(file)
	return c
}

// Reload applies file. An upstream whose auth configuration is unchanged retains its cached tokens.
func (c *Credentials) Reload(file *config.File) {
	previous, next := c.state.Load(), &credentialConfig{resolveBaseURL(file.Identity, c.listenURL), map[string]*credentialSource{}, file.Upstreams}
	for name, upstream := range file.Upstreams {
		a := resolveUpstreamAuth(name, upstream)
		s := previous.sourcesByUpstream[name]
		if s == nil || !reflect.DeepEqual(s.auth, a) {
			s = c.newSource(a)
		}
		next.sourcesByUpstream[name] = s
	}
	c.state.Store(next)
}

// BaseURL returns writ's external base URL.
func (c *Credentials) BaseURL() string { return c.state.Load().baseURL }

// GetAuthorization returns the Authorization header value for a call to upstream, or "" if writ has no credential for it. Errors
// contain no secrets.
func (c *Credentials) GetAuthorization(ctx context.Context, upstream string, call Claims) (authorization string, err error) {
	s := c.state.Load().sourcesByUpstream[upstream]
	if s == nil || s.getToken == nil {
		return "", nil
	}
	token, err := s.getToken(ctx, call)
	if err != nil {
		return "", fmt.Errorf("get a credential for %s: %w", upstream, err)
	}
	if token == "" {
		return "", nil
	}
	return "Bearer " + token, nil
}

// MarkRejected records that a tool server rejected authorization, a value from GetAuthorization, so that the next call obtains a
// new token.
func (c *Credentials) MarkRejected(authorization string) {
	c.rejectedTokens.Add(strings.TrimPrefix(authorization, "Bearer "), struct{}{})
}

// ListSecrets returns the upstreams' client secrets, the tokens fetched for them, and the secrets of the shared logins.
func (c *Credentials) ListSecrets() (secrets []string) {
	for _, s := range c.state.Load().sourcesByUpstream {
		secrets = append(secrets, s.auth.ClientSecret)
		for _, token := range s.cache.tokens.Values() {
			secrets = append(secrets, token.AccessToken, token.RefreshToken)
		}
		if s.sharedLogin != nil {
			secrets = append(secrets, s.sharedLogin.cached.Load().listSecrets()...)
		}
	}
	for _, loginID := range c.sharedLogins.files.listLoginIDs() {
		login, _ := c.sharedLogins.files.readFile(loginID) // an unreadable file has no usable secret
		secrets = append(secrets, login.listSecrets()...)
	}
	return secrets
}

// newSource returns the source for a's mode. Its getToken is nil if the upstream uses no credential from writ.
func (c *Credentials) newSource(a upstreamAuth) *credentialSource {
	s := &credentialSource{auth: a, cache: newTokenCache(c.rejectedTokens)}
	switch {
	case a.Mode == config.AuthWrit:
		s.getToken = func(_ context.Context, call Claims) (string, error) { return c.mintCredential(a.Audience, call) }
	case a.Mode == config.AuthClientCredentials:
		s.getToken = newClientCredentialsFunc(a, s.cache)
	case a.Mode == config.AuthTokenExchange:
		s.getToken = newTokenExchangeFunc(a, s.cache, c.mintCredential)
	case a.Mode == config.AuthPerSubject:
		s.sharedLogin = &sharedLogin{credentials: c, auth: a}
		s.getToken = func(ctx context.Context, call Claims) (string, error) {
			return c.getListingToken(ctx, s.sharedLogin, call)
		}
	case a.url != "":
		s.sharedLogin = &sharedLogin{credentials: c, auth: a}
		s.getToken = s.sharedLogin.getToken
	}
	return s
}

// mintCredential signs a credential for audience that is bound to call.
func (c *Credentials) mintCredential(audience string, call Claims) (string, error) {
	now := time.Now()
	payload := credential.Payload{
		Claims: call, Issuer: c.state.Load().baseURL, Audience: audience, ClientID: "writ", ID: rand.Text(),
		IssuedAt: now.Unix(), Expires: now.Add(credentialTTL).Unix(), Act: credential.BuildActClaim(call.Actor, call.Delegators),
	}
	if call.Tool != "" {
		var err error
		if payload.ArgumentsHash, err = credential.HashArguments(call.Arguments); err != nil {
			return "", err
		}
	}
	if payload.Subject == "" {
		// RFC 9068 requires a subject. The empty tenant distinguishes this one from every caller.
		payload.Subject, payload.Tenant = payload.Issuer, ""
	}
	return signClaims(c.issuer.loadUpstreamSigner, &payload)
}

func resolveUpstreamAuth(name string, u config.Upstream) upstreamAuth {
	a := upstreamAuth{Auth: u.Auth, name: name, url: u.URL}
	if a.Mode == "" && u.OwnerKit {
		a.Mode = config.AuthWrit
	}
	if hasAuthorizationHeader(u) {
		a.url = "" // a configured Authorization header disables the stored login
	}
	a.Audience = cmp.Or(a.Audience, u.URL, "writ:upstream:"+name)
	return a
}

func hasAuthorizationHeader(u config.Upstream) bool {
	for header := range u.Headers {
		if strings.EqualFold(header, "Authorization") {
			return true
		}
	}
	return false
}

func checkUpstreamAuth(name string, u config.Upstream) error {
	a := resolveUpstreamAuth(name, u)
	switch {
	case a.Mode != "" && hasAuthorizationHeader(u):
		return fmt.Errorf("mode %s sets the Authorization header: remove Authorization from headers", a.Mode)
	case u.OwnerKit && a.Mode != config.AuthWrit:
		return fmt.Errorf("owner_kit requires mode writ, got %q", a.Mode)
	}
	switch a.Mode {
	case config.AuthWrit:
		return nil
	case config.AuthClientCredentials, config.AuthTokenExchange:
		if a.ClientID == "" {
			return fmt.Errorf("mode %s requires client_id", a.Mode)
		}
		if err := keyset.CheckURL(a.TokenURL); err != nil {
			return fmt.Errorf("token_url: %w", err)
		}
		return nil
	case config.AuthPerSubject:
		if u.URL == "" {
			return errors.New("mode per_subject requires url, and the upstream has none")
		}
		if err := keyset.CheckURL(config.RemoveURLSecrets(u.URL)); err != nil {
			return fmt.Errorf("mode per_subject sends people's tokens to url: %w", err)
		}
		if u.Instance == "shared" {
			return errors.New("mode per_subject gives each subject its own session: instance is shared, expected subject or client")
		}
		fallthrough
	case "", config.AuthLogin:
		if a.TokenURL != "" {
			return fmt.Errorf("token_url requires mode client_credentials or token_exchange, got %q", a.Mode)
		}
		if u.URL == "" && !reflect.DeepEqual(u.Auth, config.Auth{}) {
			return fmt.Errorf("mode login requires url; for an upstream with a command, set mode to writ, client_credentials or token_exchange (auth is set, and its mode is %q)", u.Auth.Mode)
		}
		if a.ClientSecret != "" && a.Issuer == "" {
			return errors.New("client_secret requires issuer, the URL of the authorization server that issued the secret; otherwise the tool server could choose where the secret is sent")
		}
		if r, err := url.Parse(a.RedirectURL); a.RedirectURL != "" && (err != nil || r.Scheme != "http" || !api.IsLoopback(r.Hostname()) || r.Port() == "") {
			return fmt.Errorf("redirect_url: must be an http URL with a loopback host and a port, such as http://127.0.0.1:7421/callback, got %.80q", a.RedirectURL)
		}
		return nil
	}
	return fmt.Errorf("mode: got %q, expected writ, client_credentials, token_exchange, login or per_subject", a.Mode)
}
