package slow

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// prepareNotesCluster returns three members that are not started, and a harness for the commands and requests of each. They send
// their index to the upstream in the header X-Node.
func prepareNotesCluster(t *testing.T, config string) (clusterFixture, []*harness.Writ) {
	c := newClusterFixture(t, "identity: {url: 'http://127.0.0.1:7420'}\nrules: [{then: allow}]\n"+config)
	peers := []string{c.AllocateAddress(), c.AllocateAddress(), c.AllocateAddress()}
	var nodes []*harness.Writ
	for i, address := range peers {
		member, err := c.AddMember(fmt.Sprint("member", i), address, peers)
		testutil.RequireNoError(t, err)
		node := harness.New(t, "")
		member.Env = []string{fmt.Sprint("NODE_INDEX=", i)}
		node.DataDir, node.URL, node.Env = member.Dir, "http://"+member.Address, member.Env
		nodes = append(nodes, node)
	}
	return c, nodes
}

// callConcurrently calls whoami through every node at once, until several executors have renewed the token of account many times.
func (s *notesServer) callConcurrently(nodes []*harness.Writ, agentToken, account string) {
	s.t.Helper()
	s.mu.Lock()
	s.nodes = nil
	s.mu.Unlock()
	initialCount := s.countIssuerEvents("refresh_token")
	testutil.WaitUntil(s.t, "5 renewals and calls by two executors", func() bool {
		var callers sync.WaitGroup
		for i := range 6 {
			callers.Go(func() {
				response, err := nodes[i%len(nodes)].TryCallTool(agentToken, "whoami", fmt.Sprintf(`{"n":%d}`, i))
				if err != nil || response.Reason == events.LoginRequired || response.State == events.Committed && response.Text != account {
					s.t.Errorf("got %s and the error %v, want the account %s", response.HTTPResponse, err, account)
				}
			})
		}
		callers.Wait()
		return s.t.Failed() || s.countNodes() >= 2 && s.countIssuerEvents("refresh_token") >= initialCount+5
	})
	if got := s.countIssuerEvents("revocation"); got != 0 {
		s.t.Fatalf("the issuer revoked %d grants for a reused refresh token, want 0", got)
	}
}

// assertNoTokenStored checks that no file below dir contains a token that the server has received.
func (s *notesServer) assertNoTokenStored(dir string) {
	s.t.Helper()
	tokens := s.listTokens()
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // A running node deletes files.
		for _, token := range tokens {
			if bytes.Contains(content, []byte(token)) {
				s.t.Errorf("%s contains an access token in plaintext, want none", path)
			}
		}
		return nil
	})
}

func TestClusterUsesEachSubjectsOwnAccount(t *testing.T) {
	t.Parallel()
	notes := startNotesServer(t)
	c, nodes := prepareNotesCluster(t, fmt.Sprintf(`upstreams: {notes: {url: %s/opaque, auth: {mode: per_subject}, headers: {X-Node: "${NODE_INDEX}"}}}`, notes.url))
	c.startProcesses(c.Nodes...)
	first, second := nodes[0], nodes[1]
	userTokens, agentTokens := map[string]string{}, map[string]string{}
	for subject, account := range map[string]string{"root": "lister", "ann": "ann-at-notes", "bob": "bob-at-notes", "cy": "short-lived"} {
		userTokens[subject], agentTokens[subject] = first.MintUserToken(subject, "--role", map[bool]string{true: "operator", false: "staff"}[subject == "root"]), first.MintAgentToken(subject, "agent")
		requireStatus(t, finishConnection(second, userTokens[subject], notes.beginConnection(first, userTokens[subject], account)), http.StatusOK)
	}
	if got := notes.countIssuerEvents("registration"); got != 1 {
		t.Errorf("the cluster registered %d clients, want 1", got)
	}
	for _, node := range nodes[:2] {
		waitForAccount(t, node, agentTokens["ann"], "ann-at-notes")
		waitForAccount(t, node, agentTokens["bob"], "bob-at-notes")
	}
	notes.callConcurrently(nodes, agentTokens["cy"], "short-lived")
	notes.assertNoTokenStored(c.Dir)

	first.MustRun("revoke", "--subject", "ann")
	second.MustRun("erase", "--subject", "bob")
	for _, subject := range []string{"ann", "bob"} {
		testutil.WaitUntil(t, "a new token of "+subject+" to need a login", func() bool {
			return nodes[2].CallTool(first.MintAgentToken(subject, "agent"), "whoami", "{}").Reason == events.LoginRequired
		})
	}
	testutil.WaitUntil(t, "both grants to be revoked at the issuer", func() bool { return notes.countIssuerEvents("revocation") == 2 })
	for _, token := range notes.listTokens() {
		if account := notes.findAccount(t.Context(), token); strings.HasSuffix(account, "-at-notes") {
			t.Errorf("a token of %s is still active at the issuer", account)
		}
	}
	waitForAccount(t, second, agentTokens["cy"], "short-lived")
}

func TestClusterMigratesAndSharesLogins(t *testing.T) {
	t.Parallel()
	oldBinary, notes := findFormat1Binary(t), startNotesServer(t)
	c, nodes := prepareNotesCluster(t, fmt.Sprintf(`upstreams: {notes: {url: %s/opaque, headers: {X-Shared: "true", X-Node: "${NODE_INDEX}"}}}`, notes.url))
	listLoginFiles := func() []string { return testutil.Must(filepath.Glob(filepath.Join(c.Dir, "*", "logins", "*.json"))) }
	waitForMove := func() {
		t.Helper()
		testutil.WaitUntil(t, "the login files to be moved", func() bool { return len(listLoginFiles()) == 0 })
	}
	oldRelease := nodes[0].WithTest(t)
	oldRelease.Program = oldBinary
	notes.logInAs(oldRelease, "short-lived", "--config", c.ConfigPath)
	oldPath := listLoginFiles()[0]
	oldFile := testutil.Must(os.ReadFile(oldPath))

	c.startProcesses(c.Nodes...)
	waitForMove()
	token := nodes[0].MintAgentToken("ann", "agent")
	waitForAccount(t, nodes[1], token, "short-lived")
	notes.callConcurrently(nodes, token, "short-lived")

	// A copy of the old file has a used refresh token, so it must not replace the cluster's login.
	testutil.RequireNoError(t, os.WriteFile(oldPath+".new", oldFile, 0o600))
	testutil.RequireNoError(t, os.Rename(oldPath+".new", oldPath))
	waitForMove()
	notes.callConcurrently(nodes, token, "short-lived")

	notes.logInAs(nodes[1], "team", "--config", c.ConfigPath)
	waitForMove()
	waitForAccount(t, nodes[2], token, "team")
	notes.assertNoTokenStored(c.Dir)
	testutil.WaitUntil(t, "writ config check to list the tools with the cluster's login", func() bool {
		return strings.Contains(nodes[2].Run("config", "check", "--config", c.ConfigPath).String(), "5 tools")
	})

	nodes[2].MustRun("login", "notes", "--forget", "--config", c.ConfigPath)
	testutil.WaitUntil(t, "the login to be forgotten", func() bool { return nodes[0].CallTool(token, "whoami", "{}").State == events.NotStarted })
}
