package identity

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"writ/events/api"
	"writ/events/canon"
	"writ/services/config"
)

// isSameIssuer compares two issuer identifiers, ignoring a trailing slash.
func isSameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }

// resolveClient returns the client that a configures, or else the result of register.
func (s *authorizationServer) resolveClient(a config.Auth, register func() (oauthClient, error)) (oauthClient, error) {
	if a.ClientID == "" {
		return register()
	}
	if a.Issuer != "" && !isSameIssuer(a.Issuer, s.Issuer) {
		return oauthClient{}, fmt.Errorf("the server's issuer %.200q does not match auth.issuer, expected %q", s.Issuer, a.Issuer)
	}
	client := oauthClient{TokenURL: s.TokenEndpoint, ID: a.ClientID, Secret: a.ClientSecret}
	if slices.Contains(s.TokenEndpointAuthMethodsSupported, "client_secret_post") {
		client.Style = oauth2.AuthStyleInParams
	} else if slices.Contains(s.TokenEndpointAuthMethodsSupported, "client_secret_basic") {
		client.Style = oauth2.AuthStyleInHeader
	}
	return client, nil
}

// registerClient registers a new client with redirectURL (RFC 7591).
func (s *authorizationServer) registerClient(ctx context.Context, redirectURL string) (oauthClient, error) {
	if s.RegistrationEndpoint == "" {
		return oauthClient{}, s.explainRegistrationError(errors.New("the authorization server has no registration endpoint"), redirectURL)
	}
	metadata := newClientMetadata(redirectURL)
	if metadata.ApplicationType = "web"; isLoopbackURL(redirectURL) {
		metadata.ApplicationType = "native"
	}
	response, err := oauthex.RegisterClient(ctx, s.RegistrationEndpoint, metadata, s.httpClient)
	if err != nil {
		return oauthClient{}, s.explainRegistrationError(fmt.Errorf("register a client: %s", canon.Truncate(err.Error(), 200)), redirectURL)
	}
	client := oauthClient{TokenURL: s.TokenEndpoint, ID: response.ClientID, Secret: response.ClientSecret, Style: oauth2.AuthStyleInHeader, SecretExpiresAt: response.ClientSecretExpiresAt}
	if method := response.TokenEndpointAuthMethod; method == "none" || method == "client_secret_post" {
		client.Style = oauth2.AuthStyleInParams
	}
	return client, nil
}

func isLoopbackURL(address string) bool {
	u, err := url.Parse(address)
	return err == nil && api.IsLoopback(u.Hostname())
}

// explainRegistrationError adds to err what the operator can configure instead of dynamic registration.
func (s *authorizationServer) explainRegistrationError(err error, redirectURL string) error {
	if s.resource.challengeStatus != http.StatusUnauthorized {
		err = fmt.Errorf("the server did not request a login (status %d, expected 401): %w", s.resource.challengeStatus, err)
	}
	settings, documentURL := "and set auth.client_id and auth.redirect_url", "identity.url followed by "+clientDocumentPath
	if prefix, _ := strings.CutSuffix(redirectURL, "callback"); strings.Contains(prefix, api.AccountsPagePath+"/") {
		settings, documentURL = "with the redirect URL "+redirectURL+", and set auth.client_id", prefix+"client.json"
	}
	return fmt.Errorf("%w; register a client with the server yourself, %s; if the server accepts client ID metadata documents, set auth.client_id to the https URL of one, such as %s", err, settings, documentURL)
}

// revokeToken revokes token at revocationURL (RFC 7009). tokenType is refresh_token or access_token.
func (c oauthClient) revokeToken(ctx context.Context, httpClient *http.Client, revocationURL, token, tokenType string) error {
	form, usesBasicAuth := url.Values{"token": {token}, "token_type_hint": {tokenType}}, c.Secret != "" && c.Style != oauth2.AuthStyleInParams
	if !usesBasicAuth {
		if form.Set("client_id", c.ID); c.Secret != "" {
			form.Set("client_secret", c.Secret)
		}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, revocationURL, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	if req.Header.Set("Content-Type", "application/x-www-form-urlencoded"); usesBasicAuth {
		req.SetBasicAuth(url.QueryEscape(c.ID), url.QueryEscape(c.Secret))
	}
	resp, err := httpClient.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the revocation endpoint returned status %d, expected 200", resp.StatusCode)
	}
	return nil
}
