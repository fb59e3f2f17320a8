package slow

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"writ/bus/datadir"
	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/traffic"
)

// TestClusterRevokesKeyring follows the documented procedure on three members.
func TestClusterRevokesKeyring(t *testing.T) {
	t.Parallel()
	s, w, _ := startMembers(t)
	first := s.Nodes[0]
	s.assertPayment(w, "default", "before", events.Committed)
	oldToken := s.mintToken()

	s.assertCommandOutput(first, "every other node", "keys", "revoke")
	content, err := os.ReadFile(datadir.KeyringPath(first.Dir))
	testutil.RequireNoError(t, err)
	for _, p := range s.Nodes[1:] {
		testutil.RequireNoError(t, os.WriteFile(datadir.KeyringPath(p.Dir), content, 0o600))
		s.assertCommandOutput(p, "restarts with the new keyring", "keys", "reload")
	}
	for _, p := range s.Nodes {
		testutil.WaitUntil(t, p.Name+" to restart", func() bool { return strings.Count(p.ReadLog(), "writ is ready") == 2 })
	}
	s.startProcesses(s.Nodes...)

	for _, token := range []string{oldToken, s.mintToken()} {
		for _, p := range s.Nodes {
			client := s.newHTTPClient(p.Address)
			if mcp, api := client.SendMCP(token, "tools/list"), client.SendHTTP(token, http.MethodGet, "/v1/me", ""); mcp.Status != http.StatusUnauthorized || api.Status != http.StatusUnauthorized {
				t.Errorf("%s responded to an old token with %s and %s, want 401", p.Name, mcp.HTTPResponse, api)
			}
		}
		if caller, err := s.Connect(testutil.NewTimeoutContext(t), token); err == nil {
			caller.Close()
			t.Error("the bus accepted an old token")
		}
	}
	s.Keyring, err = datadir.OpenKeyring(first.Dir, false)
	testutil.RequireNoError(t, err)
	s.assertPayment(w, "default", "before", events.Committed)
	s.assertPayment(w, "default", "afterwards", events.Committed)
	last := s.Nodes[2]
	s.assertCommandOutput(last, "revoked the keyring", "audit", "log")
	s.assertCommandOutput(last, string(traffic.NewPaymentIntent("before").Args), "audit", "log", "--disclose", "--json")
	s.assertCommandOutput(last, "verified", "audit", "verify")
	s.assertCommandOutput(last, " 0 different", "audit", "replay")
}
