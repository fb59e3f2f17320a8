package authserver

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	"writ/bus"
	"writ/events"
	"writ/events/api"
)

// maxFormBytes limits the body of a request to the token endpoint, which also serves token exchange.
const maxFormBytes = 256 << 10

// protocolServer implements the methods of op.Server for the token and revocation endpoints.
type protocolServer struct {
	op.UnimplementedServer
	*Server
}

func (s *Server) newProtocolHandler() http.Handler {
	endpoints := op.Endpoints{Token: op.NewEndpoint(api.TokenPath), Revocation: op.NewEndpoint(api.RevocationPath)}
	return op.RegisterServer(protocolServer{Server: s}, endpoints, op.WithServerCORSOptions(nil))
}

// parseForm sets r.PostForm. It leaves it empty for a body that is too long or partly malformed.
func parseForm(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if r.ParseForm() != nil {
		r.PostForm = url.Values{}
	}
}

// NewTokenHandler returns the token endpoint. It passes a request to exchange, with its form parsed, unless the grant type is
// authorization_code or refresh_token.
func (s *Server) NewTokenHandler(exchange http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		parseForm(w, r)
		if grantType := oidc.GrantType(r.PostForm.Get("grant_type")); grantType == oidc.GrantTypeCode || grantType == oidc.GrantTypeRefreshToken {
			s.serveForm(w, r)
		} else {
			exchange.ServeHTTP(w, r)
		}
	})
}

// ServeRevocation serves token revocation (RFC 7009). Either token of a host revokes its whole connection.
func (s *Server) ServeRevocation(w http.ResponseWriter, r *http.Request) {
	parseForm(w, r)
	s.serveForm(w, r)
}

func (s *Server) serveForm(w http.ResponseWriter, r *http.Request) {
	err := checkRepeatedParameters(r.PostForm)
	if r.Method != http.MethodPost || r.URL.RawQuery != "" || len(r.PostForm) == 0 {
		err = errors.New("POST the parameters in the body, as application/x-www-form-urlencoded")
	}
	if err != nil {
		writeJSON(w, http.StatusBadRequest, api.OAuthError{Code: "invalid_request", Description: err.Error()})
		return
	}
	s.getProtocolHandler().ServeHTTP(w, r)
}

// VerifyClient fetches no metadata document, because each code and refresh token is bound to the client ID that the user allowed.
func (s protocolServer) VerifyClient(_ context.Context, r *op.Request[op.ClientCredentials]) (op.Client, error) {
	if isDocumentURL(r.Data.ClientID) {
		return &client{id: r.Data.ClientID}, nil
	}
	c, err := s.findRegisteredClient(r.Data.ClientID)
	if err != nil {
		return nil, oidc.ErrInvalidClient().WithDescription("%s", err)
	}
	return c, nil
}

// CodeExchange checks the code's bindings before its generation, so that somebody who has only seen the code cannot revoke the host.
func (s protocolServer) CodeExchange(ctx context.Context, r *op.ClientRequest[oidc.AccessTokenRequest]) (*op.Response, error) {
	c, generation, err := s.resolveCredential(ctx, kindCode, r.Data.Code, r.Client, r.Data.Resource)
	if err != nil {
		return nil, s.convertError(err)
	}
	if err := op.AuthorizeCodeChallenge(r.Data.CodeVerifier, &oidc.CodeChallenge{Challenge: c.CodeChallenge, Method: oidc.CodeChallengeMethodS256}); err != nil {
		return nil, err
	}
	if r.Data.RedirectURI != c.RedirectURI {
		return nil, oidc.ErrInvalidGrant().WithDescription("redirect_uri differs from that of the authorization request")
	}
	if expires := c.Created.Add(codeTTL); c.Generation == 0 && events.Now() >= expires {
		return nil, oidc.ErrInvalidGrant().WithDescription("the code expired at %s", expires)
	}
	response, err := s.redeemCredential(ctx, c, generation)
	if err == nil {
		s.recordAct(ctx, actHostConnected, c, c.Author, "")
	}
	return response, s.convertError(err)
}

// RefreshToken ignores the scope parameter, as RFC 6749 allows. The response lists the token's scopes.
func (s protocolServer) RefreshToken(ctx context.Context, r *op.ClientRequest[oidc.RefreshTokenRequest]) (*op.Response, error) {
	c, generation, err := s.resolveCredential(ctx, kindRefreshToken, r.Data.RefreshToken, r.Client, r.Data.Resource)
	if err != nil {
		return nil, s.convertError(err)
	}
	response, err := s.redeemCredential(ctx, c, generation)
	return response, s.convertError(err)
}

// Revocation also succeeds for a token that is invalid or that belongs to another client.
func (s protocolServer) Revocation(ctx context.Context, r *op.ClientRequest[oidc.RevocationRequest]) (*op.Response, error) {
	c, err := s.findTokenConnection(ctx, r.Data.Token)
	if err == nil && c != nil && c.ClientIDHash == hashIdentifier(r.Client.GetID()) {
		err = s.revokeForHost(ctx, c, "the host signed out")
	}
	return op.NewResponse(nil), s.convertError(err)
}

// findTokenConnection returns the connection of token, which is a refresh token or an access token, or nil.
func (s *Server) findTokenConnection(ctx context.Context, token string) (*connection, error) {
	if refreshToken := verifyValue[credential](s.Issuer, kindRefreshToken, token); refreshToken != nil {
		return s.findConnection(ctx, refreshToken.Key)
	}
	agent, _ := s.Verifier.Verify(ctx, token) // An invalid token has no connection.
	if agent == nil {
		return nil, nil
	}
	connections, err := s.listSubjectConnections(ctx, agent.Tenant, agent.Subject)
	for _, c := range connections {
		if c.GrantID == agent.GrantID {
			return c, nil
		}
	}
	return nil, err
}

// resolveCredential returns the connection and the generation of compact, a code or refresh token that sender presents for resources.
func (s *Server) resolveCredential(ctx context.Context, kind, compact string, sender op.Client, resources []string) (*connection, int, error) {
	if response := s.checkResources(resources); response != nil {
		return nil, 0, response
	}
	presented := verifyValue[credential](s.Issuer, kind, compact)
	if presented == nil {
		return nil, 0, oidc.ErrInvalidGrant().WithDescription("the code or refresh token was not issued by this writ installation")
	}
	switch c, err := s.findConnection(ctx, presented.Key); {
	case err != nil:
		return nil, 0, err
	case c == nil:
		return nil, 0, oidc.ErrInvalidGrant().WithDescription("the authorization has expired or was revoked: sign in again")
	case c.ClientIDHash != hashIdentifier(sender.GetID()):
		return nil, 0, oidc.ErrInvalidGrant().WithDescription("the code or refresh token was issued to another client")
	default:
		return c, presented.Generation, nil
	}
}

// redeemCredential consumes the credential of c with generation, and returns new tokens. If that credential has been used, or is
// being used concurrently, either user may have stolen it, so c is revoked.
func (s *Server) redeemCredential(ctx context.Context, c *connection, generation int) (*op.Response, error) {
	if generation == c.Generation {
		response, err := s.issueTokens(ctx, c)
		if !errors.Is(err, bus.ErrVersionConflict) {
			return response, err
		}
	}
	if err := s.revokeForHost(ctx, c, "a code or refresh token was reused"); err != nil {
		return nil, err
	}
	return nil, oidc.ErrInvalidGrant().WithDescription("the code or refresh token has already been used, so all tokens of this sign-in are revoked: sign in again")
}

func (s *Server) revokeForHost(ctx context.Context, c *connection, cause string) error {
	_, err := s.revokeConnection(ctx, c, &c.Root, events.NewAuthor(c.buildAgent()), cause)
	if findInvalidGrantRefusal(err) != nil { // The grant has already ended.
		return s.Store.Delete(ctx, c.buildKey())
	}
	return err
}

// checkConsentCredential revokes c, and returns a refusal, if the credential that consented to it has been revoked. Otherwise the hosts that
// were connected with a stolen user token would outlast its revocation. The expiry of that credential has no effect.
func (s *Server) checkConsentCredential(ctx context.Context, c *connection) error {
	user := c.Root
	user.GrantID = c.ConsentGrantID
	err := s.Ingress.Policy.CheckCredential(ctx, &user)
	if findInvalidGrantRefusal(err) != nil {
		return cmp.Or(s.revokeForHost(ctx, c, "the credential that consented is no longer valid"), err)
	}
	return err
}

// issueTokens advances c to its next generation. It saves c last, so that a failure does not consume the credential.
func (s *Server) issueTokens(ctx context.Context, c *connection) (*op.Response, error) {
	if err := s.checkConsentCredential(ctx, c); err != nil {
		return nil, err
	}
	if c.GrantID == "" {
		agent, err := s.Ingress.CreateGrant(ctx, &c.Root, events.GrantTerms{Actor: c.Actor}, events.Delegation{})
		if err != nil {
			return nil, err
		}
		c.GrantID = agent.GrantID
	} else if err := s.Ingress.Policy.CheckCredential(ctx, c.buildAgent()); err != nil {
		return nil, err
	}
	c.Generation, c.Refreshed = c.Generation+1, events.Now()
	remaining := max(c.Root.Expires.Sub(c.Refreshed), time.Second)
	tokenTTL := min(s.settings.Load().tokenTTL, remaining)
	accessToken, errAccess := s.Issuer.Mint(*c.buildAgent(), tokenTTL)
	refreshToken, errRefresh := signValue(s.Issuer, kindRefreshToken, &credential{c.buildKey(), c.Generation})
	if err := errors.Join(errAccess, errRefresh); err != nil {
		return nil, err
	}
	if err := s.saveConnection(ctx, c, remaining); err != nil {
		return nil, err
	}
	return op.NewResponse(&oidc.AccessTokenResponse{
		AccessToken: accessToken, TokenType: oidc.BearerToken, ExpiresIn: uint64(tokenTTL.Seconds()), RefreshToken: refreshToken, Scope: c.Root.Scopes,
	}), nil
}

// convertError returns the OAuth error response for err, or nil if err is nil. A transient failure gets 503, so that the host keeps
// its refresh token.
func (s *Server) convertError(err error) error {
	if _, isOAuthError := errors.AsType[*oidc.Error](err); err == nil || isOAuthError {
		return err
	}
	if refusal := findInvalidGrantRefusal(err); refusal != nil {
		return oidc.ErrInvalidGrant().WithDescription("%s: sign in again", refusal.Detail)
	}
	s.Logger.Warn("a host's token request failed with a transient error", "cause", err)
	return op.NewStatusError(&oidc.Error{ErrorType: "temporarily_unavailable", Description: "writ is not available; try again"}, http.StatusServiceUnavailable)
}
