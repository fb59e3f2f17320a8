package identity

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"writ/events"
	"writ/events/credential"
	"writ/services/config"
	"writ/services/decide/expr"
	"writ/services/keyset"
)

var publicKeyAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// externalIssuer is a configured OpenID Connect issuer with defaults applied.
type externalIssuer struct {
	config.Issuer
	name      string
	audiences []string
	// reservedPrefixes are other issuers' subject prefixes that extend this issuer's prefix. Subjects and workloads that start
	// with one are rejected.
	reservedPrefixes []string
	keys             *keyset.Set
	// notifySignIn calls Verifier.OnSignIn.
	notifySignIn func(ctx context.Context, account string, principal *events.Principal) error
}

// standardClaims are the claims whose meaning does not depend on the issuer.
type standardClaims struct {
	Subject         string           `json:"sub"`
	Audience        jwt.Audience     `json:"aud"`
	Expires         *jwt.NumericDate `json:"exp"`
	NotBefore       *jwt.NumericDate `json:"nbf"`
	IssuedAt        *jwt.NumericDate `json:"iat"`
	ClientID        string           `json:"client_id"`
	AuthorizedParty string           `json:"azp"`
	// OktaClientID and EntraClientID are what those issuers send instead of client_id.
	OktaClientID  string          `json:"cid"`
	EntraClientID string          `json:"appid"`
	Act           *credential.Act `json:"act"`
	Scope         jsontext.Value  `json:"scope"`
	Scp           jsontext.Value  `json:"scp"`

	// The remaining claims distinguish a bearer access token from other JWTs that an issuer signs.
	Nonce           jsontext.Value `json:"nonce"`
	AccessTokenHash jsontext.Value `json:"at_hash"`
	CodeHash        jsontext.Value `json:"c_hash"`
	Events          jsontext.Value `json:"events"`
	Confirmation    jsontext.Value `json:"cnf"`
	Type            string         `json:"typ"`
	TokenUse        string         `json:"token_use"`
	// Entra ID sends one of these in every access token, in versions 2 and 1.
	PartyAuthentication jsontext.Value `json:"azpacr"`
	AppAuthentication   jsontext.Value `json:"appidacr"`
}

func (external *externalIssuer) verifyAccessToken(ctx context.Context, token *jose.JSONWebSignature) (*events.Principal, error) {
	payload, err := external.verifySignature(ctx, token)
	if err != nil {
		return nil, err
	}
	var c standardClaims
	if err := json.Unmarshal(payload, &c); err != nil {
		return nil, newInvalidTokenError("a standard claim has the wrong JSON type")
	}
	if !c.isAccessToken(parseTypeHeader(token)) || external.mayBeIDToken(&c) {
		return nil, newInvalidTokenError("the token is not an access token, according to its typ header or its claims")
	}
	return external.mapAccessToken(payload, &c)
}

// mayBeIDToken reports whether c is addressed to the console's client, and has none of the claims that only access tokens have. With
// Entra ID, one client ID is commonly the audience of both kinds.
func (external *externalIssuer) mayBeIDToken(c *standardClaims) bool {
	return external.SignIn != nil && slices.Contains(external.audiences, external.SignIn.ClientID) &&
		c.Scope == nil && c.Scp == nil && c.PartyAuthentication == nil && c.AppAuthentication == nil
}

// mapAccessToken checks the authenticated claims c, which were decoded from payload, and returns their principal.
func (external *externalIssuer) mapAccessToken(payload []byte, c *standardClaims) (*events.Principal, error) {
	maxIssueTime := time.Now().Add(external.MaxClockSkew.OrDefault(time.Minute))
	switch {
	case !slices.ContainsFunc(external.audiences, c.Audience.Contains):
		return nil, newInvalidTokenError("the token is for another audience; request one from the issuer for the resource " + external.audiences[0] + ", or set the issuer's audience in writ's configuration")
	case c.Confirmation != nil:
		return nil, newInvalidTokenError("the token is bound to a key (cnf claim), which writ does not support; request a bearer token")
	case c.Expires == nil:
		return nil, newInvalidTokenError("the token has no expiry (exp claim)")
	case c.NotBefore.Time().After(maxIssueTime) || c.IssuedAt.Time().After(maxIssueTime):
		return nil, newInvalidTokenError("the token is not valid yet: nbf or iat is in the future; check the clocks of writ and the issuer")
	}
	evaluator := newClaimsEvaluator(payload)
	if !evaluateSetting(evaluator, "when", external.Condition, (*expr.Program).EvalBool, true) {
		return nil, newInvalidTokenError("the token's claims do not satisfy the when condition of the issuer " + external.name)
	}
	isUser := evaluateSetting(evaluator, "claims.person", external.Claims.IsUser, (*expr.Program).EvalBool, false)
	// A token with an act claim is an agent token, regardless of claims.person.
	return external.buildPrincipal(evaluator, c, isUser && c.Act == nil, events.FromTime(c.Expires.Time()))
}

func (external *externalIssuer) verifySignature(ctx context.Context, token *jose.JSONWebSignature) ([]byte, error) {
	if !slices.Contains(external.Algorithms, token.Signatures[0].Header.Algorithm) {
		return nil, newInvalidTokenError("the signature algorithm is not one of " + strings.Join(external.Algorithms, ", "))
	}
	payload, err := external.keys.Verify(ctx, token)
	if errors.Is(err, keyset.ErrSignature) {
		return nil, newInvalidTokenError(err.Error())
	}
	return payload, err
}

// isAccessToken reports whether c and the typ header describe an access token. Many issuers do not set the typ that RFC 9068
// specifies, so it falls back on the claims.
func (c *standardClaims) isAccessToken(typ string) bool {
	switch {
	case typ == credential.Type:
		return true
	case typ != "" && typ != "jwt":
		return false
	case c.Type != "":
		return strings.EqualFold(c.Type, "bearer")
	case c.TokenUse != "":
		return c.TokenUse == "access"
	}
	return c.Nonce == nil && c.AccessTokenHash == nil && c.CodeHash == nil && c.Events == nil
}
