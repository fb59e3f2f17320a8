package identity

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"writ/events"
)

// BeginPasskeySignIn is BeginSignIn at the issuer with issuerURL, for an ID token with nonce, which identifies a passkey.
func (v *Verifier) BeginPasskeySignIn(ctx context.Context, issuerURL, redirectURL, nonce string) (authURL, pendingToken string, err error) {
	for _, external := range v.state.Load().issuers {
		if external.URL == issuerURL {
			return v.beginSignIn(ctx, external.name, redirectURL, nonce)
		}
	}
	return "", "", errors.New("only a user who signed in at an external issuer can confirm a passkey by signing in")
}

// FinishPasskeySignIn is FinishSignIn for a sign-in that must have begun with nonce. It also returns the ID token.
func (v *Verifier) FinishPasskeySignIn(ctx context.Context, pendingToken string, query url.Values, nonce string) (*events.Principal, string, error) {
	signIn, err := v.exchangeCode(ctx, pendingToken, query)
	if err != nil {
		return nil, "", err
	}
	principal, err := signIn.issuer.verifyIDToken(ctx, signIn.idToken, nonce)
	if err != nil {
		return nil, "", fmt.Errorf("confirm the passkey: %w", err)
	}
	return principal, signIn.idToken, nil
}
