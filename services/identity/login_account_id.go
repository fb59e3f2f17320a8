package identity

import (
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/go-jose/go-jose/v4"

	"writ/events/canon"
)

// perTokenClaims differ between two tokens for the same account.
var perTokenClaims = []string{"iat", "exp", "nbf", "jti", "auth_time", "sid", "session_state", "nonce", "acr", "amr", "scope", "scp", "client_id", "azp", "uti", "aio", "rh"}

// parseTokenClaims returns the claims of token, or nil if it is not a JWT. The signature is not verified, because writ has received
// token directly from its issuer.
func parseTokenClaims(token string) (claims map[string]jsontext.Value) {
	if parsed, err := jose.ParseSignedCompact(token, append([]jose.SignatureAlgorithm{jose.HS256}, publicKeyAlgorithms...)); err == nil {
		_ = json.Unmarshal(parsed.UnsafePayloadWithoutVerification(), &claims) // Other content identifies no account.
	}
	return claims
}

// describeAccountIdentity returns a text that is equal for two access tokens only if they are for the same account. It has every
// claim that is not known to vary, because sub alone does not distinguish a user's workspaces. For an opaque token it is random.
func describeAccountIdentity(accessToken string) string {
	claims := parseTokenClaims(accessToken)
	for _, name := range perTokenClaims {
		delete(claims, name)
	}
	identity, err := json.Marshal(claims, json.Deterministic(true))
	if err != nil || claims["sub"] == nil {
		return rand.Text()
	}
	return string(identity)
}

// findAccountName returns the most readable name of the account in the tokens of a new login, or "".
func findAccountName(login *storedLogin) (name string) {
	idToken, _ := login.Token.Extra("id_token").(string)
	claimSets := []map[string]jsontext.Value{parseTokenClaims(idToken), parseTokenClaims(login.Token.AccessToken)}
	for _, claim := range []string{"email", "preferred_username", "sub"} {
		for _, claims := range claimSets {
			if json.Unmarshal(claims[claim], &name) == nil && name != "" {
				return canon.Truncate(name, 200)
			}
		}
	}
	return ""
}
