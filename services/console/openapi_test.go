package console

import (
	"bytes"
	"encoding/json/jsontext"
	"flag"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

var updateDocument = flag.Bool("update", false, "rewrite docs/openapi.json")

func TestOpenAPIDocumentIsCurrent(t *testing.T) {
	const path = "../../docs/openapi.json"
	served := jsontext.Value(sendRequest(newTestConsole(t, nil), "GET /v1/openapi.json", "", nil).Body.Bytes())
	if err := served.Indent(jsontext.WithIndent("  ")); err != nil || !bytes.Contains(served, []byte(`"paths"`)) {
		t.Fatalf("got %.300s (%v), want an OpenAPI document", served, err)
	}
	served = append(bytes.TrimSpace(served), '\n')
	if *updateDocument {
		if err := os.WriteFile(path, served, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if committed, err := os.ReadFile(path); err != nil || !bytes.Equal(committed, served) {
		t.Errorf("docs/openapi.json is out of date (%v): run go test ./services/console -run OpenAPI -update", err)
	}
}

// pathsByPatternSource maps the source text of each pattern that bypasses Console.routes to its path in the OpenAPI document. The
// path is empty for an endpoint that is not part of the API.
var pathsByPatternSource = map[string]string{
	`identity.TokenPath`:     "/oauth/token",
	`"GET "+api.BusPath`:     "/v1/bus",
	`"GET /v1/openapi.json"`: "/v1/openapi.json",
	`"GET "+path`:            "/.well-known/oauth-authorization-server",
	// An upstream's issuer uses these.
	`identity.AccountClientPattern`: "", `"GET "+api.AccountsPagePath+"/{id}/callback"`: "",
	// These have their own specifications.
	`"POST "+api.RegistrationPath`: "", `"POST "+api.RevocationPath`: "", `"GET "+api.AuthorizationPath`: "",
	`"POST "+LogoutPath`: "", `"/scim/{issuer}/v2/"`: "",
	`"/mcp"`: "", `"GET "+metricsPath`: "",
	// Only writ's own pages and commands use these.
	`"POST /session/link"`: "", `"POST /session/begin"`: "", `"POST /session/finish"`: "", `"POST /session/end"`: "",
	`"GET "+signInPath`: "", `"GET /assets/{name}"`: "", `"POST "+AdminPath+name`: "",
	`hostsession.OpenPath`: "", `"POST "+OpenPath`: "", `OpenPath+"/{id}/mcp"`: "",
	// These dispatch to other routes, or respond with 404.
	`"/"`: "", `pattern`: "", `method+" /v1/"`: "",
}

func TestOpenAPIDocumentListsEveryRoute(t *testing.T) {
	c := newTestConsole(t, nil)
	document := decodeResponse[openAPIDocument](t, sendRequest(c, "GET /v1/openapi.json", "", nil))
	for _, r := range c.routes {
		if got := document.Paths[r.Path][strings.ToLower(r.Method)].ID; got != r.Name {
			t.Errorf("%s %s: operationId = %q, want %q", r.Method, r.Path, got, r.Name)
		}
	}
	registration, repository := regexp.MustCompile(`(?:mux\.Handle(?:Func)?\(|registerPublic\(c, )([^,]+),`), os.DirFS("../..")
	for _, glob := range []string{"services/*/*.go", "cmd/writ/node/*.go", "cmd/writ/hostsession/*.go"} {
		files, _ := fs.Glob(repository, glob) // Glob fails only for a malformed pattern.
		for _, file := range files {
			source, err := fs.ReadFile(repository, file)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range registration.FindAllSubmatch(source, -1) {
				path, isKnown := pathsByPatternSource[string(match[1])]
				if !strings.HasSuffix(file, "_test.go") && (!isKnown || path != "" && document.Paths[path] == nil) {
					t.Errorf("%s serves %s: add it to listPublicOperations and pathsByPatternSource", file, match[1])
				}
			}
		}
	}
}
