package identity

import (
	"cmp"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/events/keyring"
	"writ/services/config"
	"writ/simulation/testutil"
)

func TestLoginAcceptsCommonDeviations(t *testing.T) {
	const pkce, registration = `,"code_challenge_methods_supported":["S256"]`, `,"registration_endpoint":"ORIGIN/issuer/register"`
	const documents, documentURL = `,"client_id_metadata_document_supported":true`, "https://writ.example.com/oauth/client.json"
	for name, c := range map[string]struct {
		path, resource, issuer, metadata string
		auth                             config.Auth
		wantError                        string
	}{
		"query":                   {path: "/mcp?team=7", resource: "ORIGIN/mcp", metadata: pkce + registration},
		"trailing slash":          {path: "/mcp/", resource: "ORIGIN/mcp", metadata: pkce + registration},
		"parent resource":         {path: "/v1/mcp", resource: "ORIGIN/", metadata: pkce + registration},
		"unrelated resource":      {path: "/mcp2", resource: "ORIGIN/mcp", metadata: pkce + registration, wantError: "describes the resource"},
		"only documents":          {metadata: pkce + documents, wantError: "client ID metadata documents"},
		"document":                {metadata: pkce + documents, auth: config.Auth{ClientID: documentURL}},
		"no PKCE":                 {metadata: registration, wantError: "auth.assume_pkce"},
		"assumed PKCE":            {metadata: registration, auth: config.Auth{AssumePKCE: true}},
		"other issuer":            {issuer: "https://other.example", metadata: pkce + registration, wantError: "auth.metadata_issuer"},
		"accepted issuer":         {issuer: "https://other.example", metadata: pkce + registration, auth: config.Auth{MetadataIssuer: "https://other.example"}},
		"third issuer":            {issuer: "https://third.example", metadata: pkce + registration, auth: config.Auth{MetadataIssuer: "https://other.example"}, wantError: "does not match"},
		"issuer override no PKCE": {issuer: "https://other.example", metadata: registration, auth: config.Auth{MetadataIssuer: "https://other.example"}, wantError: "auth.assume_pkce"},
	} {
		t.Run(name, func(t *testing.T) {
			var server *httptest.Server
			expand := func(text string) string { return strings.ReplaceAll(text, "ORIGIN", server.URL) }
			resource, issuer := cmp.Or(c.resource, "ORIGIN/mcp"), cmp.Or(c.issuer, "ORIGIN/issuer")
			server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				var body string
				switch r.URL.Path {
				case "/resource-metadata":
					body = `{"resource":"` + resource + `","authorization_servers":["ORIGIN/issuer"]}`
				case "/.well-known/oauth-authorization-server/issuer":
					body = `{"issuer":"` + issuer + `","authorization_endpoint":"ORIGIN/issuer/authorize","token_endpoint":"ORIGIN/issuer/token"` + c.metadata + `}`
				case "/issuer/register":
					body = `{"client_id":"registered","token_endpoint_auth_method":"none"}`
				case "/issuer/token":
					// The first token expires at once, and has a refresh token only with access_type=offline.
					switch body = `{"access_token":"first","token_type":"Bearer","expires_in":1`; {
					case r.FormValue("refresh_token") == "refresh" && r.FormValue("resource") == expand(resource):
						body = `{"access_token":"refreshed","token_type":"Bearer"`
					case r.FormValue("code") == "offline" && r.FormValue("code_verifier") != "":
						body += `,"refresh_token":"refresh"`
					}
					body += "}"
				default:
					w.Header().Set("WWW-Authenticate", expand(`Bearer resource_metadata="ORIGIN/resource-metadata"`))
					w.WriteHeader(http.StatusUnauthorized)
				}
				_, _ = fmt.Fprint(w, expand(body))
			}))
			defer server.Close()
			dataDir := t.TempDir()
			upstream := config.Upstream{URL: server.URL + cmp.Or(c.path, "/mcp"), Auth: c.auth, CAFile: filepath.Join(dataDir, "ca.pem")}
			testutil.RequireNoError(t, os.WriteFile(upstream.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
			err := Login(t.Context(), dataDir, "shop", upstream, func(authURL string) {
				query := testutil.Must(url.Parse(authURL)).Query()
				if got, want := query.Get("client_id"), cmp.Or(c.auth.ClientID, "registered"); got != want {
					t.Errorf("got the client ID %q, want %q", got, want)
				}
				response := url.Values{"state": {query.Get("state")}, "code": {query.Get("access_type")}, "iss": {expand(issuer)}}
				go func() {
					if resp, err := http.Get(query.Get("redirect_uri") + "?" + response.Encode()); err == nil {
						_ = resp.Body.Close()
					}
				}()
			})
			if c.wantError != "" {
				if err == nil || !strings.Contains(err.Error(), c.wantError) {
					t.Errorf("got %v, want an error with %q", err, c.wantError)
				}
				return
			}
			testutil.RequireNoError(t, err)
			credentials := NewCredentials(NewIssuer(keyring.New()), "", dataDir, &config.File{Upstreams: map[string]config.Upstream{"shop": upstream}})
			if got, err := credentials.GetAuthorization(t.Context(), "shop", Claims{}); got != "Bearer refreshed" {
				t.Errorf("got %q and the error %v, want a refreshed token", got, err)
			}
		})
	}
}
