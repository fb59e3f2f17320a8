package signin

import (
	"net/http"
	"net/url"
	"testing"

	"golang.org/x/oauth2"

	"writ/events/api"
	"writ/simulation/testutil/harness"
)

// RedirectURI is the redirect URI that RegisterClient registers. Nothing listens there.
const RedirectURI = "http://127.0.0.1/callback"

// Client is a public OAuth client. A test may change its fields between requests.
type Client struct {
	t                                  testing.TB
	BaseURL, ID, RedirectURI, Verifier string
}

// TokenResponse is the token endpoint's response, successful or not.
type TokenResponse struct {
	AccessToken  string `json:"access_token"`
	RefreshToken string `json:"refresh_token"`
	Scope        string `json:"scope"`
	Error        string `json:"error"`
	Description  string `json:"error_description"`
}

// NewClient returns a client of the writ at baseURL.
func NewClient(t testing.TB, baseURL, id string) *Client {
	return &Client{t: t, BaseURL: baseURL, ID: id, RedirectURI: RedirectURI, Verifier: oauth2.GenerateVerifier()}
}

// RegisterClient registers a client with RedirectURI and otherURIs.
func RegisterClient(t testing.TB, baseURL, name string, otherURIs ...string) *Client {
	t.Helper()
	response := NewSession(t, baseURL).PostJSON(api.RegistrationPath, map[string]any{"client_name": name, "redirect_uris": append(otherURIs, RedirectURI)})
	return NewClient(t, baseURL, harness.DecodeJSON[map[string]any](t, requireStatus(t, response, http.StatusCreated).Body)["client_id"].(string))
}

func setParameters(parameters url.Values, overrides []string) string {
	for i := 0; i < len(overrides); i += 2 {
		parameters.Set(overrides[i], overrides[i+1])
	}
	return parameters.Encode()
}

// BuildAuthorizationURL returns a valid authorization request, except for overrides, which holds alternating names and values.
func (c *Client) BuildAuthorizationURL(overrides ...string) string {
	return c.BaseURL + api.AuthorizationPath + "?" + setParameters(url.Values{
		"client_id": {c.ID}, "redirect_uri": {c.RedirectURI}, "response_type": {"code"}, "state": {"a&b=c"},
		"code_challenge": {oauth2.S256ChallengeFromVerifier(c.Verifier)}, "code_challenge_method": {"S256"},
	}, overrides)
}

// PostForm sends the client's ID and parameters, which holds alternating names and values, to path.
func (c *Client) PostForm(path string, parameters ...string) harness.HTTPResponse {
	c.t.Helper()
	return NewSession(c.t, c.BaseURL).SendRequest(http.MethodPost, path, setParameters(url.Values{"client_id": {c.ID}}, parameters), "Content-Type", "application/x-www-form-urlencoded")
}

// RedeemCode exchanges code for tokens.
func (c *Client) RedeemCode(code string, overrides ...string) TokenResponse {
	c.t.Helper()
	parameters := append([]string{"grant_type", "authorization_code", "code", code, "redirect_uri", c.RedirectURI, "code_verifier", c.Verifier}, overrides...)
	return harness.DecodeJSON[TokenResponse](c.t, c.PostForm(api.TokenPath, parameters...).Body)
}

// RefreshTokens exchanges refreshToken for tokens.
func (c *Client) RefreshTokens(refreshToken string) TokenResponse {
	c.t.Helper()
	return harness.DecodeJSON[TokenResponse](c.t, c.PostForm(api.TokenPath, "grant_type", "refresh_token", "refresh_token", refreshToken).Body)
}

// ObtainTokens runs the authorization code flow with the consent of the user of session. overrides applies to the authorization request.
func (c *Client) ObtainTokens(session *Session, overrides ...string) TokenResponse {
	c.t.Helper()
	tokens := c.RedeemCode(session.AllowRequest(c.BuildAuthorizationURL(overrides...)).Query().Get("code"))
	if tokens.AccessToken == "" || tokens.RefreshToken == "" {
		c.t.Fatalf("got %+v, want an access token and a refresh token", tokens)
	}
	return tokens
}
