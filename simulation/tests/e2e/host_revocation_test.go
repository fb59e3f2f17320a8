package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/testutil/signin"
	"writ/simulation/toolservers/ledger"
)

func TestRevokedHostIsChallengedUnlessThatHidesAState(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, formatApprovalConfig(ledger.Start(t)))
	host := signin.RegisterClient(t, w.URL, "Editor")
	token, agentToken := host.ObtainTokens(signInWithLink(t, w, "--subject", "dana")).AccessToken, w.MintAgentToken("dana", "planner")
	const keyMeta, allowedArgs = `"writ/key":"first"`, `{"id":"invoice-1","amount":1}`
	committed := w.CallTool(token, "pay", allowedArgs, keyMeta)
	if committed.State != events.Committed {
		t.Fatalf("before the revocation, got %s", committed.HTTPResponse)
	}
	heldResponses := make(chan harness.HTTPResponse, 1)
	go func() {
		response, _ := w.TrySendHTTP(token, "POST", "/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay","arguments":`+transferArgs+`}}`,
			"Accept", "application/json", "Writ-Timeout", "600") // After an error, the empty response fails the test.
		heldResponses <- response
	}()
	testutil.WaitUntil(t, "the call to await approval", func() bool { return strings.Contains(w.MustRun("approvals"), "awaiting_approval") })
	w.MustRun("revoke", "--subject", "dana")

	initialize := `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{}}}`
	for name, got := range map[string]harness.HTTPResponse{
		"initialize": w.SendHTTP(token, "POST", "/mcp", initialize), "server/discover": w.SendMCP(token, "server/discover").HTTPResponse,
		"tools/list": w.SendMCP(token, "tools/list").HTTPResponse, "tools/call": w.CallTool(token, "echo", `{}`).HTTPResponse,
	} {
		if challenge := got.Header.Get("WWW-Authenticate"); got.Status != http.StatusUnauthorized || !strings.Contains(challenge, `error="invalid_token", resource_metadata=`) {
			t.Errorf("%s: got %s with the challenge %q, expected HTTP 401 with invalid_token", name, got, challenge)
		}
	}
	for name, test := range map[string]struct {
		got      harness.HTTPResponse
		expected string
	}{
		"the held call":   {<-heldResponses, "not_started (grant_invalid)"},
		"a keyed retry":   {w.CallTool(token, "pay", allowedArgs, keyMeta).HTTPResponse, committed.ID},
		"writ_wait":       {w.CallTool(token, "writ_wait", fmt.Sprintf(`{"operation":%q}`, committed.ID)).HTTPResponse, "committed"},
		"an agent's call": {w.CallTool(agentToken, "echo", `{}`).HTTPResponse, "not_started (grant_invalid)"},
	} {
		if test.got.Status != http.StatusOK || !strings.Contains(string(test.got.Body), test.expected) {
			t.Errorf("%s: got %s, expected HTTP 200 with %q", name, test.got, test.expected)
		}
	}
}

func TestHostEndsWithRevocationOfConsentingToken(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, "")
	host, userToken := signin.RegisterClient(t, w.URL, "Editor"), w.MintUserToken("alice")
	session := signin.NewSession(t, w.URL).RedeemLink(w.RunAs(userToken, "console").Stdout)
	tokens := host.RefreshTokens(host.ObtainTokens(session).RefreshToken)
	otherTokens := host.ObtainTokens(signInWithLink(t, w, "--subject", "alice"))
	if got := w.SendHTTP(userToken, "POST", "/v1/grants/"+fetchTokenPrincipal(t, w, userToken).GrantID+"/revoke", "{}"); got.Status != http.StatusOK || tokens.AccessToken == "" {
		t.Fatalf("the refresh got %+v and the revocation %s, expected both to succeed", tokens, got)
	}
	assertOAuthError(t, "a refresh after the revocation", host.RefreshTokens(tokens.RefreshToken), "invalid_grant")
	assertHostRevoked(t, w, host, tokens)
	if got := host.RefreshTokens(otherTokens.RefreshToken); got.AccessToken == "" {
		t.Errorf("the host of another session got %+v, expected new tokens", got)
	}
}
