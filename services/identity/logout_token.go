package identity

import (
	"context"
	stdjson "encoding/json"

	"github.com/go-jose/go-jose/v4"

	"writ/events"
)

// LogoutToken is a verified OpenID Connect back-channel logout token.
type LogoutToken struct {
	IssuerName, IssuerURL string
	// Account is the sub claim, before any mapping.
	Account string
	ID      string
	Expires events.Time
	// Principal is the mapping of the token's own claims. It is nil if the mapping needs claims that the token lacks.
	Principal *events.Principal
}

// VerifyLogoutToken verifies a logout token that an issuer sent to its sign_in client. Errors wrap ErrInvalid or ErrUnavailable.
func (v *Verifier) VerifyLogoutToken(ctx context.Context, compact string) (*LogoutToken, error) {
	signed, err := jose.ParseSignedCompact(compact, publicKeyAlgorithms)
	if err != nil {
		return nil, newInvalidTokenError(notSignedJWTCause)
	}
	external, err := v.state.Load().findTokenIssuer(signed)
	if err != nil {
		return nil, err
	}
	if external.SignIn == nil {
		return nil, newInvalidTokenError("the issuer " + external.name + " has no sign_in client")
	}
	if _, err := external.verifySignature(ctx, signed); err != nil { // The library's error would not distinguish ErrUnavailable.
		return nil, err
	}
	token, err := external.newIDTokenVerifier().VerifyLogout(ctx, compact)
	if err != nil {
		return nil, newInvalidTokenError(err.Error())
	}
	var payload stdjson.RawMessage
	if err := token.Claims(&payload); err != nil || token.Subject == "" {
		return nil, newInvalidTokenError("the token has no sub claim, and writ cannot end a single session")
	}
	logout := &LogoutToken{IssuerName: external.name, IssuerURL: external.URL, Account: token.Subject, ID: token.TokenID, Expires: events.FromTime(token.Expiry)}
	logout.Principal, _ = external.buildPrincipal(newClaimsEvaluator(payload), &standardClaims{Subject: token.Subject}, true, logout.Expires)
	return logout, nil
}
