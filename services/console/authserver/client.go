package authserver

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

const (
	maxClientNameBytes  = 200
	maxRedirectURIBytes = 1024
	// actorPrefix separates the actors that hosts name themselves from those that the operator names, which rules may trust.
	actorPrefix = "host:"
)

// clientMetadata is the part of a client's metadata (RFC 7591) that writ uses.
type clientMetadata struct {
	Name         string   `json:"client_name,omitempty"`
	RedirectURIs []string `json:"redirect_uris"`
}

// errRedirectURI is wrapped by every error about a redirect URI.
var errRedirectURI = errors.New("invalid redirect URI")

func (m *clientMetadata) validate() error {
	if len(m.Name) > maxClientNameBytes {
		return fmt.Errorf("client_name is %d bytes long, and the maximum is %d", len(m.Name), maxClientNameBytes)
	}
	if len(m.RedirectURIs) == 0 {
		return fmt.Errorf("%w: redirect_uris must have at least one item", errRedirectURI)
	}
	for _, uri := range m.RedirectURIs {
		if err := checkRedirectURI(uri); err != nil {
			return err
		}
	}
	return nil
}

// browserSchemes lists the schemes that a browser handles itself, and that therefore cannot belong to an application.
var browserSchemes = []string{"about", "blob", "data", "file", "filesystem", "ftp", "javascript", "vbscript", "view-source", "ws", "wss"}

// checkRedirectURI accepts an HTTPS URL, a loopback URL or a URL with an application's own scheme (RFC 8252). It refuses the
// characters with which a browser could read another host than the consent page shows.
func checkRedirectURI(uri string) error {
	var requirement string
	u, err := url.Parse(uri)
	_, isLoopback := op.HTTPLoopbackOrLocalhost(uri)
	switch {
	case len(uri) > maxRedirectURIBytes:
		requirement = fmt.Sprintf("must be at most %d bytes long, but has %d", maxRedirectURIBytes, len(uri))
	case err != nil || u.Scheme == "" || strings.ContainsFunc(uri, func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' }):
		requirement = "must be an absolute URL in printable ASCII, without backslashes"
	case u.User != nil || strings.Contains(uri, "#") || !strings.Contains(uri, u.Host):
		requirement = "must have no user name, fragment or percent-encoded host"
	case slices.Contains(browserSchemes, u.Scheme) || u.Scheme == "http" && !isLoopback || u.Scheme == "https" && u.Hostname() == "":
		requirement = "must use https, http with a loopback host, or an application's own scheme"
	default:
		return nil
	}
	return fmt.Errorf("%w: %.120q %s", errRedirectURI, uri, requirement)
}

// client is a public client. It implements op.Client.
type client struct {
	id       string
	metadata clientMetadata
	// documentURL equals id if metadata was fetched from that URL.
	documentURL string
}

var actorWordPattern = regexp.MustCompile(`[a-z0-9]+(\.[a-z0-9]+)*`)

// buildActor returns the actor of the client's tokens, such as host:claude-code for the name "Claude Code (shop)".
func (c *client) buildActor() string {
	name, _, _ := strings.Cut(strings.ToLower(c.metadata.Name), "(")
	return actorPrefix + cmp.Or(strings.Join(actorWordPattern.FindAllString(name, 4), "-"), "unnamed")
}

// hashIdentifier returns a fixed-length identifier for the sequence parts, none of which may contain a NUL byte except the last.
func hashIdentifier(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}

func (c *client) GetID() string                     { return c.id }
func (c *client) RedirectURIs() []string            { return c.metadata.RedirectURIs }
func (*client) ApplicationType() op.ApplicationType { return op.ApplicationTypeNative }
func (*client) AuthMethod() oidc.AuthMethod         { return oidc.AuthMethodNone }
func (*client) ResponseTypes() []oidc.ResponseType {
	return []oidc.ResponseType{oidc.ResponseTypeCode}
}
func (*client) GrantTypes() []oidc.GrantType {
	return []oidc.GrantType{oidc.GrantTypeCode, oidc.GrantTypeRefreshToken}
}
func (*client) IsScopeAllowed(string) bool { return true } // selectScopes limits the scopes to the user's.
func (*client) DevMode() bool              { return false }

// Package op calls the remaining methods only for ID tokens, logout and its own token formats, none of which writ uses.

func (*client) PostLogoutRedirectURIs() []string                             { return nil }
func (*client) LoginURL(string) string                                       { return "" }
func (*client) AccessTokenType() op.AccessTokenType                          { return op.AccessTokenTypeJWT }
func (*client) IDTokenLifetime() time.Duration                               { return 0 }
func (*client) RestrictAdditionalIdTokenScopes() func([]string) []string     { return slices.Clone } //nolint:revive // op.Client requires the name.
func (*client) RestrictAdditionalAccessTokenScopes() func([]string) []string { return slices.Clone }
func (*client) IDTokenUserinfoClaimsAssertion() bool                         { return false }
func (*client) ClockSkew() time.Duration                                     { return 0 }
