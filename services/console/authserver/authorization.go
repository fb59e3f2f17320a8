package authserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"

	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
	"github.com/zitadel/schema"

	"writ/events"
)

// authorizationRequest is an authorization request whose client and redirect URI are valid.
type authorizationRequest struct {
	oidc.AuthRequest
	client *client
}

var (
	// challengePattern matches a base64url SHA-256 digest.
	challengePattern     = regexp.MustCompile(`^[\w-]{43}$`)
	parameterNamePattern = regexp.MustCompile(`^[a-z_]+$`)
)

// decodeAuthorizationRequest decodes query, and checks everything that does not depend on the client.
func (s *Server) decodeAuthorizationRequest(query string) (*authorizationRequest, error) {
	if !s.settings.Load().isAdvertised {
		return nil, errors.New(notAdvertisedDetail)
	}
	if len(query) > maxRequestBytes {
		return nil, fmt.Errorf("the query is %d bytes long, and the maximum is %d", len(query), maxRequestBytes)
	}
	parameters, err := url.ParseQuery(query)
	if err != nil {
		return nil, fmt.Errorf("the query is malformed: %w", err)
	}
	// The decoder ignores case, so it could otherwise read a second redirect_uri, and another one on each call.
	maps.DeleteFunc(parameters, func(name string, _ []string) bool { return !parameterNamePattern.MatchString(name) })
	request, decoder := new(authorizationRequest), schema.NewDecoder()
	decoder.IgnoreUnknownKeys(true)
	if err := cmp.Or(checkRepeatedParameters(parameters), decoder.Decode(&request.AuthRequest, parameters)); err != nil {
		return nil, err
	}
	return request, checkRedirectURI(request.RedirectURI)
}

// checkRepeatedParameters refuses a repeated parameter, as RFC 6749 requires. RFC 8707 exempts resource.
func checkRepeatedParameters(parameters url.Values) error {
	for name, values := range parameters {
		if len(values) > 1 && name != "resource" {
			return fmt.Errorf("the parameter %.40q occurs %d times, expected once", name, len(values))
		}
	}
	return nil
}

// resolveClient sets request.client, and checks that it has registered the request's redirect URI.
func (s *Server) resolveClient(ctx context.Context, request *authorizationRequest) (err error) {
	if isDocumentURL(request.ClientID) {
		request.client, err = s.resolveDocumentClient(ctx, request.ClientID, request.RedirectURI)
	} else {
		request.client, err = s.findRegisteredClient(request.ClientID)
	}
	if err == nil && op.ValidateAuthReqRedirectURI(request.client, request.RedirectURI, oidc.ResponseTypeCode) != nil {
		return fmt.Errorf("redirect_uri %.120q is not registered for this client, which has %.120q", request.RedirectURI, request.client.RedirectURIs())
	}
	return err
}

// checkParameters returns the error response for request, or nil.
func (s *Server) checkParameters(request *authorizationRequest) *oidc.Error {
	switch {
	case request.ResponseType != oidc.ResponseTypeCode:
		return &oidc.Error{ErrorType: "unsupported_response_type", Description: "response_type must be code"}
	case request.ResponseMode != "" && request.ResponseMode != oidc.ResponseModeQuery:
		return oidc.ErrInvalidRequest().WithDescription("response_mode must be query")
	case request.CodeChallengeMethod != oidc.CodeChallengeMethodS256 || !challengePattern.MatchString(request.CodeChallenge):
		return oidc.ErrInvalidRequest().WithDescription("PKCE is required: code_challenge_method must be S256, and code_challenge must have 43 base64url characters")
	case request.RequestParam != "":
		return oidc.ErrRequestNotSupported().WithDescription("the request parameter is not supported")
	case slices.Contains(request.Prompt, oidc.PromptNone):
		return oidc.ErrInteractionRequired().WithDescription("prompt must not be none, because every authorization needs consent")
	}
	return s.checkResources(request.Resource)
}

func (s *Server) checkResources(resources []string) *oidc.Error {
	if slices.ContainsFunc(resources, func(resource string) bool { return !s.Verifier.IsOwnResource(resource) }) {
		return oidc.ErrInvalidTarget().WithDescription("resource must be %[1]s/mcp or %[1]s; if writ has another address, set identity.url", s.Verifier.URL())
	}
	return nil
}

// buildResponseURL returns the redirect URI of request with response and the iss parameter of RFC 9207.
func (s *Server) buildResponseURL(request *authorizationRequest, response any) (string, error) {
	return op.AuthResponseURLWithIssuer(request.RedirectURI, oidc.ResponseTypeCode, oidc.ResponseModeQuery, response, oidc.NewEncoder(), s.Verifier.URL())
}

func (s *Server) buildErrorURL(request *authorizationRequest, response *oidc.Error) (string, error) {
	response.State = request.State
	return s.buildResponseURL(request, response)
}

// PrecheckRequest checks the authorization request in query before its user has signed in. It fetches no client ID metadata
// document, so that an anonymous request causes no outgoing one.
//
// It returns the URL of an error response only for a loopback client. Anybody can register any other URL, so a redirect to it
// without consent would be an open redirect.
func (s *Server) PrecheckRequest(ctx context.Context, query string) (errorURL string, err error) {
	request, err := s.decodeAuthorizationRequest(query)
	if err == nil && !isDocumentURL(request.ClientID) {
		err = s.resolveClient(ctx, request)
	}
	if err != nil {
		return "", newRefusal(events.InvalidRequest, err.Error())
	}
	response := s.checkParameters(request)
	if response == nil {
		return "", nil
	}
	if _, isLoopback := op.HTTPLoopbackOrLocalhost(request.RedirectURI); isLoopback && request.client != nil {
		return s.buildErrorURL(request, response)
	}
	return "", newRefusal(events.InvalidRequest, response.Description)
}

// parseAuthorizationRequest returns the valid request in query, or a refusal.
func (s *Server) parseAuthorizationRequest(ctx context.Context, query string) (*authorizationRequest, error) {
	request, err := s.decodeAuthorizationRequest(query)
	if err == nil {
		err = s.resolveClient(ctx, request)
	}
	if err != nil {
		return nil, newRefusal(events.InvalidRequest, err.Error())
	}
	if response := s.checkParameters(request); response != nil {
		return nil, newRefusal(events.InvalidRequest, response.Description)
	}
	return request, nil
}
