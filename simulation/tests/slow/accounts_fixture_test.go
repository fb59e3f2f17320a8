package slow

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// notesServer is a tool server with sessions and cookies, which needs a token from its own oidc-provider for every request. It
// serves opaque tokens at /opaque, and JWTs at /jwt.
type notesServer struct {
	t           *testing.T
	url, issuer string
	verifier    *oidc.IDTokenVerifier

	mu                   sync.Mutex
	tokens, nodes        []string
	accountsBySession    map[string]string
	postCountsByAccount  map[string]int
	crossAccountRequests []string
}

func startUpstreamIssuer(t *testing.T) string {
	cmd := exec.CommandContext(t.Context(), testutil.RequireProgram(t, "node"), testutil.RequireNodePath(t, "upstream-issuer.mjs"))
	_, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	testutil.RequireNoError(t, cmp.Or(stdinErr, stdoutErr, cmd.Start()))
	t.Cleanup(func() { _ = cmd.Wait() })
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if address, ok := strings.CutPrefix(lines.Text(), "issuer "); ok {
			go func() { _, _ = io.Copy(io.Discard, stdout) }()
			return address
		}
	}
	t.Fatal("the issuer exited without printing its URL")
	return ""
}

func startNotesServer(t *testing.T) *notesServer {
	s := &notesServer{t: t, issuer: startUpstreamIssuer(t), accountsBySession: map[string]string{}, postCountsByAccount: map[string]int{}}
	s.verifier = oidc.NewVerifier(s.issuer, oidc.NewRemoteKeySet(context.Background(), s.issuer+"/jwks"), &oidc.Config{SkipClientIDCheck: true})
	tools := mcp.NewServer(&mcp.Implementation{Name: "notes"}, nil)
	addTool := func(name string, isRead bool, respond func(account string) string) {
		tool := &mcp.Tool{Name: name, InputSchema: map[string]any{"type": "object"}, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: isRead}}
		tools.AddTool(tool, func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if node := r.Extra.Header.Get("X-Node"); !slices.Contains(s.nodes, node) {
				s.nodes = append(s.nodes, node)
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: respond(r.Extra.Header.Get("X-Account"))}}}, nil
		})
	}
	addTool("whoami", true, func(account string) string { return account })
	addTool("list_tokens", true, func(string) string { return "received " + strings.Join(s.tokens, " and ") })
	addTool("find_post", true, func(account string) string { return fmt.Sprintf(`{"found":%t}`, s.postCountsByAccount[account] > 0) })
	for _, name := range []string{"post", "publish"} {
		addTool(name, false, func(account string) string { s.postCountsByAccount[account]++; return account })
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/.well-known/oauth-protected-resource/{path}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"resource":"http://%s/%s","authorization_servers":[%q],"scopes_supported":["notes"]}`, r.Host, r.PathValue("path"), s.issuer)
	})
	mux.Handle("/{path}", s.requireToken(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil)))
	server := httptest.NewServer(mux)
	s.url = server.URL
	t.Cleanup(func() {
		server.CloseClientConnections()
		if server.Close(); len(s.crossAccountRequests) > 0 {
			t.Errorf("got requests with another account's session or cookie: %q", s.crossAccountRequests)
		}
	})
	return s
}

// requireToken passes the token's account to next in the header X-Account. It drops the response to a call with the argument
// drop_response.
func (s *notesServer) requireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		account := s.findAccount(r.Context(), token)
		if account == "" {
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		s.recordRequest(r, token, account)
		http.SetCookie(w, &http.Cookie{Name: "account", Value: account})
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		if r.Header.Set("X-Account", account); strings.Contains(string(body), "drop_response") {
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
}

func (s *notesServer) recordRequest(r *http.Request, token, account string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.tokens, token) {
		s.tokens = append(s.tokens, token)
	}
	if session := r.Header.Get("Mcp-Session-Id"); session != "" {
		if s.accountsBySession[session] = cmp.Or(s.accountsBySession[session], account); s.accountsBySession[session] != account && r.Header.Get("X-Shared") == "" {
			s.crossAccountRequests = append(s.crossAccountRequests, account+" in a session of "+s.accountsBySession[session])
		}
	}
	if cookie, err := r.Cookie("account"); err == nil && cookie.Value != account && r.Header.Get("X-Shared") == "" {
		s.crossAccountRequests = append(s.crossAccountRequests, account+" with a cookie of "+cookie.Value)
	}
}

// findAccount returns the account of an active token, or "".
func (s *notesServer) findAccount(ctx context.Context, token string) string {
	if verified, err := s.verifier.Verify(ctx, token); err == nil {
		return verified.Subject
	}
	response, err := http.PostForm(s.issuer+"/token/introspection", url.Values{"token": {token}, "client_id": {"notes"}, "client_secret": {"notes-secret"}})
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	var claims struct {
		Subject string `json:"sub"`
	}
	_ = json.UnmarshalRead(response.Body, &claims) // An inactive token has no subject.
	return claims.Subject
}

func (s *notesServer) listTokens() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.tokens)
}

func (s *notesServer) countNodes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.nodes)
}

func (s *notesServer) countPosts(account string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.postCountsByAccount[account]
}

// countIssuerEvents returns how often the issuer has had the event registration, refresh_token or revocation.
func (s *notesServer) countIssuerEvents(name string) int {
	response := testutil.Must(http.Get(s.issuer + "/events")) //nolint:bodyclose // It is closed below.
	defer func() { _ = response.Body.Close() }()
	return harness.DecodeJSON[map[string]int](s.t, testutil.Must(io.ReadAll(response.Body)))[name]
}

// authorizeAs signs in to the issuer as account, and returns the URL to which it redirects.
func (s *notesServer) authorizeAs(account, authorizationURL string) *url.URL {
	s.t.Helper()
	client := &http.Client{Jar: testutil.Must(cookiejar.New(nil)), CheckRedirect: func(r *http.Request, _ []*http.Request) error {
		if "http://"+r.URL.Host != s.issuer {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	request := testutil.Must(http.NewRequest(http.MethodGet, authorizationURL, nil))
	request.Header.Set("X-Account", account)
	response, err := client.Do(request)
	testutil.RequireNoError(s.t, err)
	defer func() { _ = response.Body.Close() }()
	location, err := response.Location()
	if err != nil {
		s.t.Fatalf("the issuer responded with %s, want a redirect: %s", response.Status, testutil.Must(io.ReadAll(response.Body)))
	}
	return location
}

// logInAs runs the writ login command of w as account.
func (s *notesServer) logInAs(w *harness.Writ, account string, args ...string) {
	s.t.Helper()
	cmd := w.NewCommand(append([]string{"login", "notes"}, args...)...)
	stderr, err := cmd.StderrPipe()
	testutil.RequireNoError(s.t, cmp.Or(err, cmd.Start()))
	var output strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(stderr, &output)); lines.Scan(); {
		if page := strings.TrimSpace(lines.Text()); strings.HasPrefix(page, s.issuer) {
			_ = testutil.Must(http.Get(s.authorizeAs(account, page).String())).Body.Close() //nolint:bodyclose // It is closed here.
		}
	}
	if err := cmd.Wait(); err != nil {
		s.t.Fatalf("writ login: %v\n%s", err, &output)
	}
}

// beginConnection returns the issuer's response to the flow that userToken begins at w, after a sign-in as account.
func (s *notesServer) beginConnection(w *harness.Writ, userToken, account string) (callbackBody string) {
	s.t.Helper()
	response := w.SendHTTP(userToken, http.MethodPost, "/v1/accounts/notes/connect", "{}")
	requireStatus(s.t, response, http.StatusOK)
	return fmt.Sprintf(`{"query":%q}`, s.authorizeAs(account, harness.DecodeJSON[api.AccountAuthorization](s.t, response.Body).URL).RawQuery)
}

func finishConnection(w *harness.Writ, userToken, callbackBody string) harness.HTTPResponse {
	return w.SendHTTP(userToken, http.MethodPost, "/v1/accounts/notes/finish", callbackBody)
}

func (s *notesServer) connectAccount(w *harness.Writ, userToken, account string) {
	s.t.Helper()
	requireStatus(s.t, finishConnection(w, userToken, s.beginConnection(w, userToken, account)), http.StatusOK)
}

func requireStatus(t *testing.T, response harness.HTTPResponse, want int) {
	t.Helper()
	if response.Status != want {
		t.Fatalf("got %s, want status %d", response, want)
	}
}

func requireOutcome(t *testing.T, response harness.MCPResponse, state events.State, reason events.Reason) {
	t.Helper()
	if response.State != state || response.Reason != reason {
		t.Fatalf("got %s, want %s with the reason %q", response.HTTPResponse, state, reason)
	}
}

// waitForAccount waits until a call with agentToken runs with account.
func waitForAccount(t *testing.T, w *harness.Writ, agentToken, account string) {
	t.Helper()
	testutil.WaitUntil(t, "a call as "+account, func() bool { return w.CallTool(agentToken, "whoami", "{}").Text == account })
}

func waitForReason(t *testing.T, w *harness.Writ, agentToken string, reason events.Reason) {
	t.Helper()
	testutil.WaitUntil(t, "the reason "+string(reason), func() bool { return w.CallTool(agentToken, "whoami", "{}").Reason == reason })
}
