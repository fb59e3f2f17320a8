// Package authenticator is a software WebAuthn authenticator and client for tests. It computes challenges from docs/passkeys.md, and
// shares no code with package passkey.
package authenticator

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/go-webauthn/webauthn/protocol/webauthncbor"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
)

// The flags of authenticator data.
const (
	FlagUserPresent  = 0x01
	FlagUserVerified = 0x04
	flagAttestedData = 0x40
)

// Authenticator holds one Ed25519 credential.
type Authenticator struct {
	// Origin is the origin of the page that uses the authenticator.
	Origin       string
	Flags        byte
	CredentialID []byte
	privateKey   ed25519.PrivateKey
}

// New returns an authenticator with a new credential for origin.
func New(origin string) *Authenticator {
	seed := sha256.Sum256([]byte(rand.Text()))
	return &Authenticator{Origin: origin, Flags: FlagUserPresent | FlagUserVerified, CredentialID: []byte(rand.Text()), privateKey: ed25519.NewKeyFromSeed(seed[:])}
}

// PublicKey returns the credential's COSE_Key.
func (a *Authenticator) PublicKey() []byte {
	const keyTypeOKP, algorithmEdDSA, curveEd25519 = 1, -8, 6
	return testutil.Must(webauthncbor.Marshal(map[int]any{1: keyTypeOKP, 3: algorithmEdDSA, -1: curveEd25519, -2: []byte(a.privateKey.Public().(ed25519.PublicKey))}))
}

func (a *Authenticator) buildAuthenticatorData(flags byte) []byte {
	relyingPartyHash := sha256.Sum256([]byte(testutil.Must(url.Parse(a.Origin)).Hostname()))
	return append(relyingPartyHash[:], flags, 0, 0, 0, 0)
}

func (a *Authenticator) buildClientData(ceremony string, challenge []byte) []byte {
	return fmt.Appendf(nil, `{"type":%q,"challenge":%q,"origin":%q}`, ceremony, base64.RawURLEncoding.EncodeToString(challenge), a.Origin)
}

// BuildEnrollment returns the request that enrols the credential.
func (a *Authenticator) BuildEnrollment() api.PasskeyEnrollment {
	data := slices.Concat(a.buildAuthenticatorData(a.Flags|flagAttestedData), make([]byte, 16), binary.BigEndian.AppendUint16(nil, uint16(len(a.CredentialID))), a.CredentialID, a.PublicKey())
	return api.PasskeyEnrollment{
		CredentialID: a.CredentialID, ClientDataJSON: a.buildClientData("webauthn.create", []byte("writ passkey registration")),
		AttestationObject: testutil.Must(webauthncbor.Marshal(map[string]any{"fmt": "none", "attStmt": map[string]any{}, "authData": data})),
	}
}

// SignChallenge returns a signature of challenge, without Nonce, Salt and Expires.
func (a *Authenticator) SignChallenge(challenge []byte) *api.PasskeySignature {
	data, clientData := a.buildAuthenticatorData(a.Flags), a.buildClientData("webauthn.get", challenge)
	clientDataHash := sha256.Sum256(clientData)
	return &api.PasskeySignature{CredentialID: a.CredentialID, AuthenticatorData: data, ClientDataJSON: clientData, Signature: ed25519.Sign(a.privateKey, slices.Concat(data, clientDataHash[:]))}
}

// SignStatement returns a signature of fields, with a random nonce and salt.
func (a *Authenticator) SignStatement(fields []api.StatementField) *api.PasskeySignature {
	nonce, salt := rand.Text(), rand.Text()
	parts := []string{"writ statement 1", nonce}
	var expires events.Time
	for _, field := range fields {
		if field.Salted {
			field.Value = hex.EncodeToString(hashNetstrings("writ digest 1", salt, field.Name, field.Value))
		} else if field.Name == "expires" {
			expires = events.FromTime(testutil.Must(time.Parse(time.RFC3339, field.Value)))
		}
		parts = append(parts, field.Name, field.Value)
	}
	signature := a.SignChallenge(hashNetstrings(parts...))
	signature.Nonce, signature.Salt, signature.Expires = nonce, salt, expires
	return signature
}

func hashNetstrings(parts ...string) []byte {
	var encoded []byte
	for _, part := range parts {
		encoded = fmt.Appendf(encoded, "%d:%s,", len(part), part)
	}
	digest := sha256.Sum256(encoded)
	return digest[:]
}
