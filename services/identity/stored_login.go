package identity

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"golang.org/x/oauth2"

	"writ/services/config"
)

// storedLogin is the result of an authorization code flow at an upstream's issuer. The files of release 6807211 have only Client,
// Resource and Token.
type storedLogin struct {
	Client   oauthClient `json:"client"`
	Resource string      `json:"resource"`
	// Token is nil once the login has ended.
	Token         *oauth2.Token `json:"token"`
	Issuer        string        `json:"issuer,omitempty"`
	RevocationURL string        `json:"revocation_url,omitempty"`
	Scopes        []string      `json:"scopes,omitempty"`
	// CreatedAt is the time at which the flow began.
	CreatedAt time.Time `json:"created_at,omitzero"`
	// RenewalCount is the number of completed renewals. RenewalStartedAt is the start of the lease of the one in progress, or zero.
	RenewalCount     int       `json:"renewal_count,omitzero"`
	RenewalStartedAt time.Time `json:"renewal_started_at,omitzero"`
	// Account is nil for a shared login.
	Account *storedAccount `json:"account,omitempty"`
}

// storedAccount holds the fields of a login that belongs to one subject.
type storedAccount struct {
	Tenant   string `json:"tenant"`
	Subject  string `json:"subject"`
	Upstream string `json:"upstream"`
	// ID is events.AccountBinding.AccountID, and Name is api.Account.Name.
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
}

// loginStore holds logins by key.
type loginStore interface {
	// loadLogin returns nil if key has no login.
	loadLogin(ctx context.Context, key string) (*storedLogin, error)
	// updateLogin atomically replaces the login of key with the result of update, unless that is nil. update receives nil if there
	// is no login, and may be called more than once.
	updateLogin(ctx context.Context, key string, update func(*storedLogin) *storedLogin) error
}

// ComputeLoginID returns the name under which the logins of the upstream called name are stored.
func ComputeLoginID(name string, upstream config.Upstream) string {
	return resolveUpstreamAuth(name, upstream).computeLoginID()
}

// computeLoginID hashes the upstream's name and URL, so that no token is sent to another URL after a configuration change.
func (a upstreamAuth) computeLoginID() string {
	sum := sha256.Sum256([]byte(a.name + "\x00" + a.url))
	return hex.EncodeToString(sum[:16])
}

func (l *storedLogin) hasToken() bool { return l != nil && l.Token != nil }

// isUsable reports whether l has a valid access token, or a refresh token.
func (l *storedLogin) isUsable() bool {
	return l.hasToken() && (l.Token.Valid() || l.Token.RefreshToken != "")
}

// hasSameToken reports whether l is other, with no renewal or new login since.
func (l *storedLogin) hasSameToken(other *storedLogin) bool {
	return l.hasToken() && l.CreatedAt.Equal(other.CreatedAt) && l.RenewalCount == other.RenewalCount && l.Token.RefreshToken == other.Token.RefreshToken
}

func (l *storedLogin) listSecrets() []string {
	if !l.hasToken() {
		return nil
	}
	return []string{l.Client.Secret, l.Token.AccessToken, l.Token.RefreshToken}
}
