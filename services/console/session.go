package console

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"net/http"
	"time"

	"writ/events"
	"writ/events/codec"
	"writ/events/keyring"
)

// A session needs two secrets: an HttpOnly cookie, which scripts cannot read, and a key in localStorage, sent in sessionKeyHeader.
// Browsers send a cookie to every port of a host but restrict storage to one origin, so another server on 127.0.0.1 cannot use the
// session. Other sites cannot set the header, so the key also prevents CSRF.
const (
	sessionKeyHeader = "Writ-Session-Key"
	// SessionTTL is the maximum lifetime of a session, and SignInLinkTTL that of an unused sign-in link.
	SessionTTL    = 8 * time.Hour
	SignInLinkTTL = 5 * time.Minute
)

// SessionStore is a key-value store that all nodes share. Get and Take return nil for a name that has no value. Take deletes the
// value, and at most one Take returns it.
type SessionStore interface {
	Put(ctx context.Context, name string, value []byte, ttl time.Duration) error
	Get(ctx context.Context, name string) ([]byte, error)
	Take(ctx context.Context, name string) ([]byte, error)
}

// sessionRecord is the stored state of a sign-in link or a session cookie.
type sessionRecord struct {
	Principal events.Principal
	Key       string
	Expires   events.Time
}

// sessionManager encrypts the records that it stores, so that write access to the store is not enough to sign in.
type sessionManager struct {
	store SessionStore
	aead  cipher.AEAD
}

func newSessionManager(store SessionStore, keys *keyring.Keyring) (*sessionManager, error) {
	block, err := aes.NewCipher(keys.Derive("console sessions"))
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &sessionManager{store: store, aead: aead}, err
}

func buildRecordName(kind, secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return kind + "-" + hex.EncodeToString(sum[:])
}

func (s *sessionManager) createRecord(ctx context.Context, kind string, record *sessionRecord) (secret string, err error) {
	secret = rand.Text()
	name := buildRecordName(kind, secret)
	return secret, s.store.Put(ctx, name, s.aead.Seal(nil, nil, codec.Encode(record), []byte(name)), record.Expires.Sub(events.Now()))
}

// readRecord returns the record for secret, which it fetches with fetch. It returns nil if there is none or it has expired.
func (s *sessionManager) readRecord(ctx context.Context, fetch func(context.Context, string) ([]byte, error), kind, secret string) (*sessionRecord, error) {
	name := buildRecordName(kind, secret)
	sealed, err := fetch(ctx, name)
	if sealed == nil {
		return nil, err
	}
	plain, err := s.aead.Open(nil, nil, sealed, []byte(name))
	if err != nil {
		return nil, nil //nolint:nilerr // The record was sealed with a revoked keyring, so it counts as absent.
	}
	record, err := codec.Decode[sessionRecord](plain)
	if err != nil || events.Now() >= record.Expires {
		return nil, err
	}
	return record, nil
}

func (c *Console) buildCookie(r *http.Request, value string, ttl time.Duration) *http.Cookie {
	// The name includes the installation ID, so that two installations on one host do not overwrite each other's cookies.
	cookie := &http.Cookie{
		Name: "writ-" + c.installationID, Value: value, Path: "/", MaxAge: int(ttl.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: c.isHTTPS(r),
	}
	if cookie.Secure {
		cookie.Name = "__Host-" + cookie.Name
	}
	return cookie
}

// findSessionPrincipal returns the principal of the session that r belongs to, or nil if there is none or it was revoked.
// Without the session key, the cookie
// suffices only for a GET over HTTPS, where no other server can have received it.
func (c *Console) findSessionPrincipal(r *http.Request) (*events.Principal, error) {
	key := r.Header.Get(sessionKeyHeader)
	cookie, _ := r.Cookie(c.buildCookie(r, "", 0).Name)
	if cookie == nil || key == "" && (r.Method != http.MethodGet || !c.isHTTPS(r)) {
		return nil, nil
	}
	record, err := c.sessions.readRecord(r.Context(), c.sessions.store.Get, "session", cookie.Value)
	if record == nil || key != "" && subtle.ConstantTimeCompare([]byte(key), []byte(record.Key)) != 1 {
		return nil, err
	}
	err = c.CheckCredential(r.Context(), &record.Principal)
	if refusal, ok := errors.AsType[*events.Refusal](err); ok && refusal.Code == events.GrantInvalid {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &record.Principal, nil
}

// signInResponse gives the page its session key.
type signInResponse struct {
	Key string `json:"key"`
}

func (c *Console) startSession(req *request, p *events.Principal) (*signInResponse, error) {
	record := &sessionRecord{Principal: *p, Key: rand.Text(), Expires: min(p.Expires, events.Now().Add(SessionTTL))}
	if events.Now() >= record.Expires {
		return nil, newRefusal(events.IdentityRequired, "the credential used for this sign-in expired at "+record.Expires.String())
	}
	if err := c.CheckCredential(req.Context(), p); err != nil {
		return nil, err
	}
	secret, err := c.sessions.createRecord(req.Context(), "session", record)
	if err != nil {
		return nil, err
	}
	http.SetCookie(req.w, c.buildCookie(req.Request, secret, record.Expires.Sub(events.Now())))
	return &signInResponse{Key: record.Key}, nil
}

// signOut deletes the session. It does not revoke the session's grant, which would void the approvals given under it.
func (c *Console) signOut(req *request, _ *emptyBody) (*emptyBody, error) {
	expiredCookie := c.buildCookie(req.Request, "", -time.Second)
	if cookie, _ := req.Cookie(expiredCookie.Name); cookie != nil {
		if _, err := c.sessions.store.Take(req.Context(), buildRecordName("session", cookie.Value)); err != nil {
			return nil, err
		}
	}
	http.SetCookie(req.w, expiredCookie)
	return &emptyBody{}, nil
}
