// Package signin performs the HTTP requests of a user's browser and of an OAuth client at writ's authorization server.
package signin

import (
	"encoding/json/v2"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// Session is a browser with a console session. It follows no redirect by itself.
type Session struct {
	t       testing.TB
	baseURL string
	client  *http.Client
	key     string
}

// NewSession returns a browser that has not signed in to the writ at baseURL.
func NewSession(t testing.TB, baseURL string) *Session {
	return &Session{t: t, baseURL: baseURL, client: &http.Client{
		Jar: testutil.Must(cookiejar.New(nil)), Timeout: testutil.WaitTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// SendRequest sends a request to target, which is a URL or a path at writ. header holds alternating names and values.
func (s *Session) SendRequest(method, target, body string, header ...string) harness.HTTPResponse {
	s.t.Helper()
	if strings.HasPrefix(target, "/") {
		target = s.baseURL + target
	}
	request := testutil.Must(http.NewRequest(method, target, strings.NewReader(body)))
	if s.key != "" {
		request.Header.Set("Writ-Session-Key", s.key)
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := s.client.Do(request)
	testutil.RequireNoError(s.t, err)
	defer response.Body.Close()
	return harness.HTTPResponse{Status: response.StatusCode, Header: response.Header, Body: testutil.Must(io.ReadAll(response.Body))}
}

// PostJSON sends body to path as JSON.
func (s *Session) PostJSON(path string, body any) harness.HTTPResponse {
	s.t.Helper()
	return s.SendRequest(http.MethodPost, path, string(testutil.Must(json.Marshal(body))), "Content-Type", "application/json")
}

func requireStatus(t testing.TB, response harness.HTTPResponse, status int) harness.HTTPResponse {
	t.Helper()
	if response.Status != status {
		t.Fatalf("got %s, want HTTP %d", response, status)
	}
	return response
}

func (s *Session) mustPost(path string, body any) map[string]string {
	s.t.Helper()
	return harness.DecodeJSON[map[string]string](s.t, requireStatus(s.t, s.PostJSON(path, body), http.StatusOK).Body)
}

// RedeemLink signs in with the output of writ console, and returns s.
func (s *Session) RedeemLink(link string) *Session {
	s.t.Helper()
	_, secret, _ := strings.Cut(strings.TrimSpace(link), "#")
	s.key = s.mustPost("/session/link", map[string]string{"link": secret})["key"]
	return s
}

// VisitIssuer begins a sign-in at the named issuer, which must not prompt. It returns the console's state and the issuer's response.
func (s *Session) VisitIssuer(name string) (pending string, response url.Values) {
	s.t.Helper()
	begun := s.mustPost("/session/begin", map[string]string{"issuer": name})
	location := testutil.Must(url.Parse(begun["page"]))
	for location.Path != "/sign-in" {
		redirect := requireStatus(s.t, s.SendRequest(http.MethodGet, location.String(), ""), http.StatusSeeOther)
		location = testutil.Must(location.Parse(redirect.Header.Get("Location")))
	}
	return begun["pending"], location.Query()
}

// SignInAtIssuer signs in through the named issuer, and returns s.
func (s *Session) SignInAtIssuer(name string) *Session {
	s.t.Helper()
	pending, response := s.VisitIssuer(name)
	s.key = s.mustPost("/session/finish", map[string]string{"pending": pending, "query": response.Encode()})["key"]
	return s
}

// OpenConsentPage opens authorizationURL, and returns the page to which it redirects and the request that this page would submit.
func (s *Session) OpenConsentPage(authorizationURL string) (page harness.HTTPResponse, request string) {
	s.t.Helper()
	location := requireStatus(s.t, s.SendRequest(http.MethodGet, authorizationURL, ""), http.StatusFound).Header.Get("Location")
	return s.SendRequest(http.MethodGet, location, ""), testutil.Must(url.Parse(location)).Query().Get("request")
}

// AllowRequest consents to authorizationURL, and returns the URL of the authorization response.
func (s *Session) AllowRequest(authorizationURL string) *url.URL {
	s.t.Helper()
	page, request := s.OpenConsentPage(authorizationURL)
	requireStatus(s.t, page, http.StatusOK)
	return testutil.Must(url.Parse(s.mustPost("/v1/hosts/consent", api.ConsentRequest{Request: request, Allow: true})["redirect_to"]))
}

// ListHosts returns the first page of connected hosts.
func (s *Session) ListHosts() []api.ConnectedHost {
	s.t.Helper()
	return harness.DecodeJSON[api.ConnectedHostList](s.t, requireStatus(s.t, s.SendRequest(http.MethodGet, "/v1/hosts", ""), http.StatusOK).Body).Hosts
}
