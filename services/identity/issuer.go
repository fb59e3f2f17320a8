// Package identity authenticates tokens and maps them to principals, issues writ's own tokens, and obtains the credentials that
// writ sends to tool servers.
package identity

import (
	"crypto"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"writ/events"
	"writ/events/credential"
	"writ/events/keyring"
)

const (
	// callerTokenType is the typ header of the embedded issuer's tokens.
	callerTokenType = "writ+jwt"
	// maxTokenBytes is the maximum length of a token that is minted or verified.
	maxTokenBytes = 16 << 10
)

// Issuer is the embedded token issuer. Its tokens contain no URL, so they remain valid when writ's address changes.
//
// Caller tokens and upstream credentials are signed with different keys, and only the keys for upstream credentials are published,
// so no verifier can accept one kind as the other.
type Issuer struct {
	signers atomic.Pointer[signerSet]
}

type signerSet struct{ loadCallerSigner, loadUpstreamSigner, loadSignInSigner, loadHostSigner lazySigner }

// NewIssuer returns an Issuer that signs with the newest token key in keys and accepts signatures by any of them.
func NewIssuer(keys *keyring.Keyring) *Issuer {
	i := new(Issuer)
	i.SetKeyring(keys)
	return i
}

// SetKeyring replaces the issuer's keys, for use after a key rotation.
func (i *Issuer) SetKeyring(keys *keyring.Keyring) {
	newLazySigner := func(typ string) lazySigner {
		return sync.OnceValues(func() (*signer, error) { return newSigner(keys.ListSigningKeys(typ), typ) })
	}
	i.signers.Store(&signerSet{
		loadCallerSigner: newLazySigner(callerTokenType), loadUpstreamSigner: newLazySigner(credential.Type),
		loadSignInSigner: newLazySigner(pendingSignInType), loadHostSigner: newLazySigner(hostDataType),
	})
}

func (i *Issuer) loadCallerSigner() (*signer, error)   { return i.signers.Load().loadCallerSigner() }
func (i *Issuer) loadUpstreamSigner() (*signer, error) { return i.signers.Load().loadUpstreamSigner() }
func (i *Issuer) loadSignInSigner() (*signer, error)   { return i.signers.Load().loadSignInSigner() }

// callerClaims is the payload of a token from the embedded issuer.
type callerClaims struct {
	Principal events.Principal `json:"writ"`
	// Expires duplicates Principal.Expires as the standard exp claim, which clients read to schedule renewal.
	Expires int64 `json:"exp"`
}

// Mint returns a token for p that expires after ttl, or at p.Expires if that is set and earlier. If p.Grant is empty, the token is
// the root of a new grant tree.
func (i *Issuer) Mint(p events.Principal, ttl time.Duration) (string, error) {
	if ttl <= 0 {
		return "", fmt.Errorf("a token's lifetime must be positive, got %s", ttl)
	}
	if expires := events.Now().Add(ttl); p.Expires == 0 || expires < p.Expires {
		p.Expires = expires
	}
	if p.Tenant == "" {
		p.Tenant = events.DefaultTenant
	}
	if p.GrantID == "" && !p.Delegated {
		p.GrantID, p.IssuedAt = events.NewID(), events.Now()
	}
	if err := checkPrincipal(&p); err != nil {
		return "", err
	}
	return signClaims(i.loadCallerSigner, &callerClaims{p, p.Expires.Time().Unix()})
}

func (i *Issuer) verifyToken(token *jose.JSONWebSignature) (*events.Principal, error) {
	var claims callerClaims
	if verifyClaims(i.loadCallerSigner, token, &claims) != nil {
		return nil, newInvalidTokenError("the token was not issued by this writ installation; get one with `writ token`")
	}
	return &claims.Principal, nil
}

// signer signs one type of token, with keys that are derived for that type only.
type signer struct {
	joseSigner jose.Signer
	publicKeys jose.JSONWebKeySet
}

// lazySigner derives its keys on first use, to reduce the startup time of commands.
type lazySigner func() (*signer, error)

func newSigner(privateKeys []ed25519.PrivateKey, typ string) (*signer, error) {
	if len(privateKeys) == 0 {
		return nil, errors.New("the keyring contains no token key")
	}
	s := new(signer)
	for n, privateKey := range privateKeys {
		key := jose.JSONWebKey{Key: privateKey, Algorithm: string(jose.EdDSA), Use: "sig"}
		thumbprint, err := key.Thumbprint(crypto.SHA256)
		if err != nil {
			return nil, err
		}
		key.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint[:9])
		s.publicKeys.Keys = append(s.publicKeys.Keys, key.Public())
		if n == 0 {
			options := new(jose.SignerOptions).WithType(jose.ContentType(typ))
			if s.joseSigner, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, options); err != nil {
				return nil, err
			}
		}
	}
	return s, nil
}

func signClaims[T any](loadSigner lazySigner, claims *T) (string, error) {
	s, err := loadSigner()
	if err != nil {
		return "", err
	}
	payload, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	signed, err := s.joseSigner.Sign(payload)
	if err != nil {
		return "", err
	}
	token, err := signed.CompactSerialize()
	if len(token) > maxTokenBytes {
		return "", fmt.Errorf("the token would be %d bytes long, and the maximum is %d: use fewer or shorter names", len(token), maxTokenBytes)
	}
	return token, err
}

// verifyClaims verifies token against the keys of loadSigner and decodes its payload into claims.
func verifyClaims[T any](loadSigner lazySigner, token *jose.JSONWebSignature, claims *T) error {
	s, err := loadSigner()
	if err != nil {
		return err
	}
	payload, err := token.Verify(s.publicKeys)
	if err != nil {
		return err
	}
	return json.Unmarshal(payload, claims)
}

// parseTypeHeader returns the typ header of token in lower case and without the "application/" prefix (RFC 7515, section 4.1.9).
func parseTypeHeader(token *jose.JSONWebSignature) string {
	typ, _ := token.Signatures[0].Header.ExtraHeaders[jose.HeaderType].(string)
	return strings.TrimPrefix(strings.ToLower(typ), "application/")
}
