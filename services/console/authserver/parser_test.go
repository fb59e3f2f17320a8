package authserver

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	whatwg "github.com/nlnwa/whatwg-url/url"
	"pgregory.net/rapid"
)

// FuzzRedirectURI checks an accepted URI against a browser's URL parser.
func FuzzRedirectURI(f *testing.F) {
	for _, seed := range []string{
		"http://127.0.0.1:1/cb", "http://[::1]/cb", "https://a.example.com/cb?x=1", "cursor://editor/cb", "com.example.app:/cb", "JavaScript:alert(1)", " javascript:alert(1)",
		`http://a.example.com\@127.0.0.1/`, "http://127.0.0.1.example.com/", "https:a.example.com", "https:///a.example.com", "https://%C3%A0.example.com/",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, uri string) {
		inBrowser, err := whatwg.Parse(uri)
		if checkRedirectURI(uri) != nil || err != nil {
			return
		}
		shown, _ := url.Parse(uri)
		address, _ := netip.ParseAddr(strings.Trim(inBrowser.Hostname(), "[]"))
		switch scheme := inBrowser.Scheme(); {
		case scheme != shown.Scheme || slices.Contains(browserSchemes, scheme):
			t.Errorf("%q has the scheme %q in a browser", uri, scheme)
		case scheme == "http" && inBrowser.Hostname() != "localhost" && !address.IsLoopback(),
			scheme == "https" && !address.IsValid() && !strings.EqualFold(inBrowser.Hostname(), shown.Hostname()):
			t.Errorf("%q has the host %q in a browser", uri, inBrowser.Hostname())
		}
	})
}

func FuzzClientDocument(f *testing.F) {
	const documentURL = "https://a.example.com/client.json"
	f.Add([]byte(`{"client_id":"` + documentURL + `","client_name":"Editor (x)","redirect_uris":["http://localhost/cb"]}`))
	f.Add([]byte(`{"client_id":"` + documentURL + `","client_name":"\u202e\n","redirect_uris":["app://a"],"token_endpoint_auth_method":"none"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		metadata, err := parseClientDocument(documentURL, body)
		if err != nil {
			return
		}
		actor := (&client{metadata: *metadata}).buildActor()
		if name, ok := strings.CutPrefix(actor, actorPrefix); !ok || name == "" || len(actor) > 256 || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789.-") != "" {
			t.Errorf("the name %q yields the actor %q", metadata.Name, actor)
		}
	})
}

func FuzzAuthorizationRequest(f *testing.F) {
	f.Add("client_id=a&redirect_uri=http://127.0.0.1/cb&scope=a+b&max_age=1&ui_locales=en&resource=a&resource=b")
	f.Add("redirect_uri=http://127.0.0.1/cb&Redirect_URI=https://a.example.com")
	s := new(Server)
	s.settings.Store(&settings{isAdvertised: true})
	f.Fuzz(func(t *testing.T, query string) {
		request, err := s.decodeAuthorizationRequest(query)
		if parameters, _ := url.ParseQuery(query); err == nil && request.RedirectURI != parameters.Get("redirect_uri") {
			t.Errorf("got the redirect URI %q, want %q", request.RedirectURI, parameters.Get("redirect_uri"))
		}
	})
}

func TestGrantedScopesAreAmongTheUsers(t *testing.T) {
	scopeLists := rapid.SliceOf(rapid.SampledFrom([]string{"a", "b", "c", "openid", ""}))
	rapid.Check(t, func(t *rapid.T) {
		requested, userScopes := scopeLists.Draw(t, "requested"), scopeLists.Draw(t, "userScopes")
		granted, _ := selectScopes(requested, userScopes)
		namesScope := slices.ContainsFunc(requested, func(scope string) bool { return !slices.Contains(identityScopes, scope) })
		for _, scope := range granted {
			if !slices.Contains(userScopes, scope) || namesScope && !slices.Contains(requested, scope) {
				t.Fatalf("granted %q", scope)
			}
		}
	})
}
