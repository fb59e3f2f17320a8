package identity

import (
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"writ/events/api"
)

// clientDocumentPath is the path of writ's client ID metadata document. Its URL is a client ID for `writ login`.
const clientDocumentPath = "/oauth/client.json"

// newClientMetadata describes the public client with which writ obtains logins.
func newClientMetadata(redirectURLs ...string) *oauthex.ClientRegistrationMetadata {
	return &oauthex.ClientRegistrationMetadata{
		ClientName: "writ", RedirectURIs: redirectURLs, TokenEndpointAuthMethod: "none",
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
	}
}

// loopbackRedirectURL omits the port, because RFC 8252 allows any port for a loopback address.
const loopbackRedirectURL = "http://127.0.0.1/callback"

func (v *Verifier) serveClientDocument(w http.ResponseWriter, _ *http.Request) {
	writeClientDocument(w, v.state.Load().baseURL+clientDocumentPath, loopbackRedirectURL)
}

// AccountClientPattern is the route of ServeAccountClientDocument.
const AccountClientPattern = "GET " + api.AccountsPagePath + "/{upstream}/client.json"

// ServeAccountClientDocument serves the client ID metadata document for an upstream with the auth mode per_subject. It responds for
// every name, so that it reveals none.
func (c *Credentials) ServeAccountClientDocument(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("upstream")
	writeClientDocument(w, c.buildAccountURL(name, "client.json"), c.buildAccountURL(name, "callback"), loopbackRedirectURL)
}

func writeClientDocument(w http.ResponseWriter, clientID string, redirectURLs ...string) {
	writeJSON(w, http.StatusOK, struct {
		ClientID string `json:"client_id"`
		*oauthex.ClientRegistrationMetadata
	}{clientID, newClientMetadata(redirectURLs...)})
}
