package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
	"writ/events/credential"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

func formatIssuerConfig(issuer string) string {
	return fmt.Sprintf("identity: {issuers: {corp: {url: %q, claims: {subject: claims.customer, roles: claims.groups}}}}\n", issuer)
}

func TestHostDiscoversIssuerAndRequestsMissingScope(t *testing.T) {
	t.Parallel()
	issuer, orders := startOIDCProvider(t, 3600), startShop(t)
	w := harness.Start(t, formatIssuerConfig(issuer)+allowAllRules+orders.config)
	out := harness.RunCommand(t, exec.Command("node", testutil.RequireNodePath(t, "authorize.mjs"), w.URL+"/mcp"))
	if out.ExitCode != 0 {
		t.Fatal(out)
	}
	got := harness.DecodeJSON[struct {
		Read   jsontext.Value `json:"read"`
		Cancel jsontext.Value `json:"cancel"`
		Tokens []string       `json:"tokens"`
	}](t, out.Stdout)
	for _, result := range []jsontext.Value{got.Read, got.Cancel} {
		if a, err := harness.ParseToolResult(result); err != nil || a.State != events.Committed {
			t.Errorf("got %s", result)
		}
	}
	if len(got.Tokens) != 2 {
		t.Fatalf("the host needed %d tokens, want one and one more for the scope", len(got.Tokens))
	}
	orders.assertEffectCount(t, 1)

	// The host's token has a person as its subject, but is an agent token. The issuer's group "operator" grants no role.
	token := got.Tokens[1]
	me := harness.DecodeJSON[events.Principal](t, w.SendHTTP(token, "GET", "/v1/me", "").Body)
	if me.Subject != "alice" || me.IsUser || me.Actor == "" || !slices.Equal(me.Roles, []string{"finance"}) {
		t.Errorf("the host is %+v", me)
	}
	for protocol, call := range newProtocolCallers(t, w) {
		if got := call(token, "get_order", `{"order_id":"2"}`); got != "committed" {
			t.Errorf("%s: %s", protocol, got)
		}
	}
}

func TestWrongAudienceIsRefusedOnAllProtocols(t *testing.T) {
	t.Parallel()
	issuer, l := startOIDCProvider(t, 3600), ledger.Start(t)
	upstreams := "upstreams: {bank: {url: " + l.URL + "}}\n"
	w := harness.Start(t, formatIssuerConfig(issuer)+upstreams)
	other, own := fetchWorkloadToken(t, issuer, "https://other.example/mcp"), fetchWorkloadToken(t, issuer, w.URL+"/mcp")

	a := w.CallTool(other, "echo", `{}`)
	if want := `resource_metadata="` + w.URL + `/.well-known/oauth-protected-resource/mcp"`; a.Status != 401 || !strings.Contains(a.Header.Get("WWW-Authenticate"), want) {
		t.Errorf("MCP: %v", a.HTTPResponse)
	}
	if r := w.SendHTTP(other, "POST", "/v1/intents", `{"tool":"echo"}`); r.Status != 401 {
		t.Errorf("HTTP: %v", r)
	}
	if _, err := client.Connect(t.Context(), w.URL, other); !errors.Is(err, client.ErrUnauthorized) {
		t.Errorf("bus: %v", err)
	}
	if out := w.RunAs(other, "delegate", "--actor", "x"); out.ExitCode != 1 || len(l.ListCalls()) > 0 {
		t.Errorf("delegate: %v, and %d calls arrived", out, len(l.ListCalls()))
	}

	open := w.ConnectBus(own)
	if op, err := open.Do(t.Context(), api.Intent{Tool: "echo"}); err != nil || op.State != events.Committed || w.CallTool(own, "echo", `{}`).State != events.Committed {
		t.Errorf("a token for writ: %+v, %v", op, err)
	}
	w.WriteConfig(upstreams)
	w.MustRun("reload")
	if a := w.CallTool(own, "echo", `{}`); a.Status != 401 {
		t.Errorf("after its issuer was removed: %v", a.HTTPResponse)
	}
	testutil.WaitUntil(t, "the open connection to be refused too", func() bool {
		op, err := open.Do(t.Context(), api.Intent{Tool: "echo"})
		return err != nil || op.State != events.Committed
	})
}

func TestExpiryAndRevocationApplyToOpenConnections(t *testing.T) {
	t.Parallel()
	l := ledger.Start(t)
	w := harness.Start(t, "upstreams: {bank: {url: "+l.URL+"}}")
	for cause, ttl := range map[string]string{"revoked": "1h", "expired": "8s"} {
		token := w.MintAgentToken("alice", "agent", "--ttl", ttl)
		bus, session := w.ConnectBus(token), w.ConnectMCP(token, harness.MCP2025)
		countWorkingConnections := func() (n int) {
			if op, err := bus.Do(t.Context(), api.Intent{Tool: "echo"}); err == nil && op.State == events.Committed {
				n++
			}
			if result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "echo"}); err == nil && !result.IsError {
				n++
			}
			return n
		}
		expires := harness.DecodeJSON[events.Principal](t, w.SendHTTP(token, "GET", "/v1/me", "").Body).Expires
		if n := countWorkingConnections(); n != 2 && events.Now() < expires {
			t.Fatalf("before it was %s, %d of 2 connections worked", cause, n)
		}
		if cause == "revoked" {
			requireSuccess(t, w.RunAs(token, "revoke"))
		} else {
			testutil.WaitUntil(t, "the expiry", func() bool { return events.Now() >= expires })
		}
		if before, n := len(l.ListCalls()), countWorkingConnections(); n != 0 || len(l.ListCalls()) != before {
			t.Errorf("once it was %s, %d connections worked", cause, n)
		}
	}
}

func TestCredentialsDoNotLeak(t *testing.T) {
	t.Parallel()
	issuer := startOIDCProvider(t, 3600)
	remote, local := ledger.Start(t), ledger.NewStdio(t, testutil.MustBuildProgram(t, "simulation/cmd/ledger"))
	orders, listTokens := startOIDCShop(t, issuer)
	w := harness.New(t, formatIssuerConfig(issuer)+allowAllRules+fmt.Sprintf(`upstreams:
  remote: {url: %s, auth: {mode: writ}}
  local: {command: %s, prefix: local_, auth: {mode: writ}}
  shop: {url: %s, prefix: shop_, auth: {mode: client_credentials, token_url: %s/token, client_id: runtime, client_secret: runtime-secret}}
`, remote.URL, local.Command, orders, issuer))
	inherited := w.MintAgentToken("alice", "shell")
	w.Env = append(w.Env, "WRIT_TOKEN="+inherited)
	w.Start()
	w.Env = w.Env[:len(w.Env)-1]

	root := fetchWorkloadToken(t, issuer, w.URL+"/mcp")
	child := requireSuccess(t, w.RunAs(root, "delegate", "--actor", "worker"))
	callers := []string{root, child, inherited}
	var responses []byte
	for _, tool := range []string{"pay", "local_pay", "shop_get_order"} {
		args := map[bool]string{false: `{"id":"a"}`, true: `{"order_id":"1"}`}[tool == "shop_get_order"]
		a := w.CallTool(child, tool, args)
		if a.State != events.Committed {
			t.Fatalf("%s: %v", tool, a.HTTPResponse)
		}
		responses = append(responses, a.Body...)
	}
	responses = append(responses, w.CallTool(root+"x", "pay", `{}`).Body...)

	overHTTP := strings.TrimPrefix(remote.ListCalls()[0].Header.Get("Authorization"), "Bearer ")
	overStdio := strings.TrimPrefix(harness.DecodeJSON[string](t, local.ListCalls()[0].Meta[credential.MetaKey]), "Bearer ")
	keys := oidc.NewRemoteKeySet(t.Context(), w.URL+credential.KeysPath)
	for audience, token := range map[string]string{remote.URL: overHTTP, "writ:upstream:local": overStdio} {
		body, err := keys.VerifySignature(t.Context(), token)
		if err != nil {
			t.Fatalf("%s: %v", audience, err)
		}
		p := harness.DecodeJSON[credential.Payload](t, body)
		if actor, delegators := p.Act.Flatten(); p.Audience != audience || p.Subject != "runtime" || p.Tool != "pay" || actor != "worker" || !slices.Equal(delegators, []string{"runtime"}) {
			t.Errorf("%s got %s", audience, body)
		}
		if a := w.CallTool(token, "echo", `{}`); a.Status != http.StatusUnauthorized {
			t.Errorf("the credential of %s works as a token: %v", audience, a.HTTPResponse)
		}
	}
	if a := w.CallTool(child, "local_echo", `{}`, `"writ/credential":"mine"`); a.Reason != events.InvalidRequest {
		t.Error("a caller chose the credential in _meta")
	}
	received, err := json.Marshal(append(remote.ListCalls(), local.ListCalls()...))
	if err != nil {
		t.Fatal(err)
	}
	assertNoSecrets(t, "what the upstreams received", received, callers)

	secrets := slices.Concat(callers, listTokens(), []string{overHTTP, overStdio, "runtime-secret"})
	assertNoSecrets(t, "the answers", responses, secrets)
	assertNoSecrets(t, "the audit", []byte(w.MustRun("audit", "log", "--disclose", "--json")), secrets)
	w.Stop()
	assertNoSecrets(t, "the server's log", []byte(w.ReadLog()), secrets)
	err = filepath.WalkDir(w.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		assertNoSecrets(t, path, content, secrets)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// assertNoSecrets checks that content has none of secrets. For a JWT, it searches for the signature.
func assertNoSecrets(t *testing.T, location string, content []byte, secrets []string) {
	t.Helper()
	for n, secret := range secrets {
		if bytes.Contains(content, []byte(secret[strings.LastIndex(secret, ".")+1:])) {
			t.Errorf("%s holds secret %d", location, n)
		}
	}
}

func TestToolListOmitsOnlyUnusableTools(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, `upstreams: {bank: {url: `+ledger.Start(t).URL+`, tools: {refund: {scope: refunds}}}}
rules:
  - {tools: [pay], when: args.amount > 50, then: deny}
  - {tools: [put], then: deny}`)
	token := requireSuccess(t, w.RunAs(w.MintAgentToken("alice", "planner"), "delegate", "--actor", "worker", "--tools", "pay,put,refund"))
	list := string(w.SendMCP(token, "tools/list").Result)
	for tool, want := range map[string]bool{"pay": true, "refund": true, "put": false, "echo": false} {
		if strings.Contains(list, `"name":"`+tool+`"`) != want {
			t.Errorf("%s: want listed %t in %s", tool, want, list)
		}
	}
}

func TestRunningServerLoadsNewLogin(t *testing.T) {
	t.Parallel()
	address, _ := startOIDCShop(t, startOIDCProvider(t, 3600))
	w := harness.Start(t, "upstreams: {shop: {url: "+address+"}}")
	if !strings.Contains(w.ReadLog(), "writ login") {
		t.Errorf("the log does not suggest writ login:\n%s", w.ReadLog())
	}
	login := w.NewCommand("login", "shop", "--config", w.ConfigPath)
	stderr, err := login.StderrPipe()
	if err = cmp.Or(err, login.Start()); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if page := strings.TrimSpace(lines.Text()); strings.HasPrefix(page, "http://127.0.0.1:") {
			followRedirects(t, page, "")
		}
	}
	if err := login.Wait(); err != nil {
		t.Fatal(err)
	}
	token := w.MintAgentToken("alice", "agent")
	canCallTool := func() bool { return w.CallTool(token, "get_order", `{"order_id":"1"}`).State == events.Committed }
	testutil.WaitUntil(t, "the shop's tools", canCallTool)
	w.MustRun("login", "shop", "--config", w.ConfigPath, "--forget")
	testutil.WaitUntil(t, "the login to be forgotten", func() bool { return !canCallTool() })
}

func TestDemoCompletesAndCleansUp(t *testing.T) {
	t.Parallel()
	w, temp := harness.New(t, ""), t.TempDir()
	w.Env = append(w.Env, "TMPDIR="+temp)
	out := w.RunAs("a token of the shell's", "demo")
	if left, _ := os.ReadDir(temp); out.ExitCode != 0 || !strings.Contains(out.Stdout, "$ writ audit verify") || len(left) > 0 {
		t.Errorf("%v\nleft behind: %v", out, left)
	}
}

func TestOIDCSessionCanApprove(t *testing.T) {
	t.Parallel()
	w, l := startPaymentServer(t, fmt.Sprintf(`identity: {issuers: {corp: {url: %q, claims: {subject: claims.customer, roles: claims.groups}, sign_in: {client_id: console}}}}
rules: [{tools: [pay], then: approve, approvers: {role: finance}}]`, startOIDCProvider(t, 3600)))
	awaiting := submitIntent(t, w, w.MintAgentToken("bob", "agent"), "pay", `{"id":"a","amount":5}`, events.AwaitingApproval)

	visit := harness.DecodeJSON[map[string]string](t, w.SendHTTP("", "POST", "/session/begin", `{"issuer":"corp"}`).Body)
	callback := fmt.Sprintf(`{"pending":%q,"query":%q}`, visit["pending"], followRedirects(t, visit["page"], w.URL).RawQuery)
	session := w.SendHTTP("", "POST", "/session/finish", callback)
	cookie, _, _ := strings.Cut(session.Header.Get("Set-Cookie"), ";")
	key := harness.DecodeJSON[map[string]string](t, session.Body)["key"]
	if r := w.SendHTTP("", "POST", "/v1/operations/"+awaiting+"/approve", `{}`, "Cookie", cookie, "Writ-Session-Key", key); r.Status != 200 {
		t.Fatalf("signed in with %v, and got %v", session, r)
	}
	waitForOutcome(t, w, awaiting, "committed")
	if r := w.SendHTTP("", "POST", "/v1/reload", `{}`, "Cookie", cookie, "Writ-Session-Key", key); r.Status != 403 || len(l.ListEffects()) != 1 {
		t.Errorf("the issuer made an operator: %v", r)
	}
	if r := w.SendHTTP("", "POST", "/session/finish", callback); r.Status == 200 {
		t.Error("one sign-in was used twice")
	}
}

func TestRejectedUpstreamTokenIsRefetched(t *testing.T) {
	t.Parallel()
	var generation atomic.Int64
	current := func() string { return fmt.Sprint("token-of-generation-", generation.Load()) }
	l := ledger.Start(t)
	target, err := url.Parse(l.URL)
	testutil.RequireNoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token":
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, current())
		case r.Header.Get("Authorization") != "Bearer "+current():
			w.WriteHeader(http.StatusUnauthorized)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	b := startBankWithConfig(t, l, fmt.Sprintf("upstreams: {bank: {url: %q, auth: {mode: client_credentials, token_url: %q, client_id: writ, client_secret: sesame-1234}}}\n%s",
		server.URL+target.Path, server.URL+"/token", allowAllRules))
	b.call("committed", newIntentForID("pay", "a"))
	generation.Add(1)
	_, err = b.agent.Call(b.ctx, newIntentForID("pay", "b"))
	testutil.RequireNoError(t, err)
	b.call("committed", newIntentForID("pay", "c"))
}
