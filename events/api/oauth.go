package api

import "writ/events"

// TokenPath is the HTTP path of the token exchange endpoint of RFC 8693, which is the HTTP form of VerbDelegate.
const TokenPath = "/oauth/token"

// The HTTP paths of the other endpoints of the authorization server for agent hosts.
const (
	AuthorizationPath = "/oauth/authorize"
	RegistrationPath  = "/oauth/register"
	RevocationPath    = "/oauth/revoke"
)

// Identifiers defined by RFC 8693.
const (
	GrantTypeExchange = "urn:ietf:params:oauth:grant-type:token-exchange"
	TokenTypeAccess   = "urn:ietf:params:oauth:token-type:access_token"
	TokenTypeJWT      = "urn:ietf:params:oauth:token-type:jwt"
)

// TokenResponse is the response to a token exchange.
type TokenResponse struct {
	events.Token `json:",inline"`
	IssuedType   string `json:"issued_token_type"`
	Type         string `json:"token_type"`
	// ExpiresIn is the token's remaining lifetime in seconds.
	ExpiresIn int64 `json:"expires_in"`
}

// OAuthError is an RFC 6749 error response, extended with writ's refusal reason.
type OAuthError struct {
	Code        string        `json:"error"`
	Description string        `json:"error_description"`
	Reason      events.Reason `json:"reason,omitempty"`
}
