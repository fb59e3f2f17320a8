package identity

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"writ/events"
	"writ/events/api"
	"writ/events/credential"
)

// Paths of the identity endpoints, relative to writ's base URL.
const (
	// TokenPath is the path of the token exchange endpoint.
	TokenPath = api.TokenPath

	mcpPath              = "/mcp"
	resourceMetadataPath = "/.well-known/oauth-protected-resource"
	serverMetadataPath   = "/.well-known/oauth-authorization-server"
)

// oauthError is an api.OAuthError that implements error.
type oauthError api.OAuthError

func (e *oauthError) Error() string { return e.Description }

// Authenticate returns the principal of r's bearer token. If it returns false, it has already written the response: 401 with an
// RFC 9728 challenge, or 503 if the token's issuer is unreachable.
func (v *Verifier) Authenticate(w http.ResponseWriter, r *http.Request) (*events.Principal, bool) {
	token := parseBearerToken(r)
	if token == "" {
		v.setChallengeHeader(w, r, "")
		writeJSON(w, http.StatusUnauthorized, oauthError{"invalid_request", "the request needs exactly one header Authorization: Bearer TOKEN; `writ token` prints a token", events.IdentityRequired})
		return nil, false
	}
	p, err := v.Verify(r.Context(), token)
	switch {
	case errors.Is(err, ErrInvalid):
		v.ChallengeToken(w, r, events.IdentityRequired, err.Error())
	case err != nil:
		writeUnavailable(w, err)
	}
	return p, err == nil
}

// ChallengeToken responds with 401 and a challenge for a new token.
func (v *Verifier) ChallengeToken(w http.ResponseWriter, r *http.Request, reason events.Reason, description string) {
	v.setChallengeHeader(w, r, `error="invalid_token", `)
	writeJSON(w, http.StatusUnauthorized, oauthError{"invalid_token", description, reason})
}

func parseBearerToken(r *http.Request) string {
	values := r.Header["Authorization"]
	if len(values) != 1 {
		return ""
	}
	scheme, token, _ := strings.Cut(values[0], " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// writeUnavailable responds with 503. It logs cause and omits it from the response, because it may describe the operator's
// network.
func writeUnavailable(w http.ResponseWriter, cause error) {
	slog.Warn("identity request failed with a transient error", "cause", cause)
	w.Header().Set("Retry-After", "5")
	writeJSON(w, http.StatusServiceUnavailable, oauthError{Code: "temporarily_unavailable", Description: "writ or the token's issuer is not available; try again"})
}

func (v *Verifier) setChallengeHeader(w http.ResponseWriter, r *http.Request, parameters string) {
	metadataURL := v.URL() + resourceMetadataPath
	if strings.HasPrefix(r.URL.Path, mcpPath) {
		metadataURL += mcpPath
	}
	w.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer %sresource_metadata=%q", parameters, metadataURL))
}

// ChallengeScope responds with 403 and a challenge for scope in addition to the scopes of p. After maxStepUps different tokens
// without scope, the challenge is omitted, which ends the client's reauthorization loop.
func (v *Verifier) ChallengeScope(w http.ResponseWriter, r *http.Request, p *events.Principal, scope string) {
	description := fmt.Sprintf("this request requires a token with the scope %s", scope)
	if len(v.state.Load().issuers) == 0 || v.stepUps.allowChallenge(p, scope) {
		scopes := slices.DeleteFunc(append(slices.Clone(p.Scopes), scope), isInvalidScope)
		v.setChallengeHeader(w, r, fmt.Sprintf(`error="insufficient_scope", scope=%q, `, strings.Join(scopes, " ")))
	} else {
		description += "; the issuer has not granted that scope, so contact the issuer's administrator"
	}
	writeJSON(w, http.StatusForbidden, oauthError{"insufficient_scope", description, events.InsufficientScope})
}

// isInvalidScope reports whether s violates the scope grammar of RFC 6749, section 3.3.
func isInvalidScope(s string) bool {
	return s == "" || strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' })
}

const (
	maxStepUps   = 3
	stepUpWindow = 5 * time.Minute
)

// stepUpLimiter limits how many distinct tokens of one caller are challenged for one scope within stepUpWindow.
type stepUpLimiter struct {
	mu              sync.Mutex
	historyByCaller *simplelru.LRU[[4]string, *stepUpHistory]
}

type stepUpHistory struct {
	windowStart time.Time
	grantIDs    []string
}

func newStepUpLimiter() *stepUpLimiter {
	historyByCaller, _ := simplelru.NewLRU[[4]string, *stepUpHistory](4096, nil) // NewLRU fails only for a capacity below 1
	return &stepUpLimiter{historyByCaller: historyByCaller}
}

// allowChallenge records the token of p and reports whether it is among the first maxStepUps that lacked scope in the current
// window.
func (s *stepUpLimiter) allowChallenge(p *events.Principal, scope string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := [4]string{p.Tenant, p.Subject, p.Actor, scope}
	history, ok := s.historyByCaller.Get(key)
	if !ok || time.Since(history.windowStart) > stepUpWindow {
		history = &stepUpHistory{windowStart: time.Now()}
		s.historyByCaller.Add(key, history)
	}
	if len(history.grantIDs) < maxStepUps && !slices.Contains(history.grantIDs, p.GrantID) {
		history.grantIDs = append(history.grantIDs, p.GrantID)
	}
	return slices.Contains(history.grantIDs, p.GrantID)
}

// RegisterRoutes adds the handlers for the public metadata to mux.
func (v *Verifier) RegisterRoutes(mux *http.ServeMux) {
	for path, handler := range map[string]http.HandlerFunc{
		resourceMetadataPath:           v.serveResourceMetadata,
		resourceMetadataPath + mcpPath: v.serveResourceMetadata,
		serverMetadataPath:             v.serveServerMetadata,
		clientDocumentPath:             v.serveClientDocument,
		credential.KeysPath:            v.serveJWKS,
	} {
		mux.HandleFunc("GET "+path, handler)
	}
}

func (v *Verifier) serveResourceMetadata(w http.ResponseWriter, r *http.Request) {
	s := v.state.Load()
	var servers []string
	scopes := s.identityConfig.Scopes
	for _, name := range s.identityConfig.ListAdvertisedIssuers() {
		servers = append(servers, s.identityConfig.Issuers[name].URL)
	}
	if servers == nil {
		servers = []string{s.baseURL}
	} else if scopes == nil {
		scopes = []string{oidc.ScopeOpenID} // issuers reject an authorization request without a scope
	}
	writeJSON(w, http.StatusOK, struct {
		Resource string   `json:"resource"`
		Name     string   `json:"resource_name"`
		Servers  []string `json:"authorization_servers"`
		Scopes   []string `json:"scopes_supported,omitempty"`
		Methods  []string `json:"bearer_methods_supported"`
	}{s.baseURL + strings.TrimPrefix(r.URL.Path, resourceMetadataPath), "writ", servers, scopes, []string{"header"}})
}

// serverMetadata is the authorization server metadata of RFC 8414.
type serverMetadata struct {
	Issuer                  string   `json:"issuer"`
	AuthorizationEndpoint   string   `json:"authorization_endpoint,omitempty"`
	TokenEndpoint           string   `json:"token_endpoint"`
	RegistrationEndpoint    string   `json:"registration_endpoint,omitempty"`
	RevocationEndpoint      string   `json:"revocation_endpoint,omitempty"`
	JWKSURI                 string   `json:"jwks_uri"`
	GrantTypes              []string `json:"grant_types_supported"`
	ResponseTypes           []string `json:"response_types_supported"`
	ResponseModes           []string `json:"response_modes_supported,omitempty"`
	TokenAuthMethods        []string `json:"token_endpoint_auth_methods_supported"`
	RevocationAuthMethods   []string `json:"revocation_endpoint_auth_methods_supported,omitempty"`
	CodeChallengeMethods    []string `json:"code_challenge_methods_supported,omitempty"`
	SendsIssParameter       bool     `json:"authorization_response_iss_parameter_supported,omitzero"`
	SupportsClientDocuments bool     `json:"client_id_metadata_document_supported,omitzero"`
}

// serveServerMetadata lists only token exchange if hosts sign in at an external issuer.
func (v *Verifier) serveServerMetadata(w http.ResponseWriter, _ *http.Request) {
	s := v.state.Load()
	m := serverMetadata{
		Issuer: s.baseURL, TokenEndpoint: s.baseURL + TokenPath, JWKSURI: s.baseURL + credential.KeysPath,
		GrantTypes: []string{api.GrantTypeExchange}, TokenAuthMethods: []string{"none"},
	}
	if len(s.identityConfig.ListAdvertisedIssuers()) == 0 {
		m.AuthorizationEndpoint, m.RegistrationEndpoint, m.RevocationEndpoint = s.baseURL+api.AuthorizationPath, s.baseURL+api.RegistrationPath, s.baseURL+api.RevocationPath
		m.GrantTypes = append(m.GrantTypes, "authorization_code", "refresh_token")
		m.ResponseTypes, m.ResponseModes, m.CodeChallengeMethods = []string{"code"}, []string{"query"}, []string{"S256"}
		m.RevocationAuthMethods, m.SendsIssParameter, m.SupportsClientDocuments = m.TokenAuthMethods, true, true
	}
	writeJSON(w, http.StatusOK, m)
}

// IsOwnResource reports whether the RFC 8707 resource indicator resource names writ.
func (v *Verifier) IsOwnResource(resource string) bool {
	resource = strings.TrimSuffix(resource, "/")
	return resource == v.URL() || resource == v.URL()+mcpPath
}

func (v *Verifier) serveJWKS(w http.ResponseWriter, _ *http.Request) {
	s, err := v.issuer.loadUpstreamSigner()
	if err != nil {
		writeUnavailable(w, err)
		return
	}
	writeJSON(w, http.StatusOK, s.publicKeys)
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body) // fails only if the client has disconnected
}
