package e2e

import (
	"crypto/ed25519"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// mockIssuer signs access tokens, and serves its public key as a JWKS.
type mockIssuer struct {
	t      *testing.T
	url    string
	signer jose.Signer
}

func startMockIssuer(t *testing.T) *mockIssuer {
	_, private, err := ed25519.GenerateKey(nil)
	testutil.RequireNoError(t, err)
	key := jose.JSONWebKey{Key: private, KeyID: "key", Algorithm: string(jose.EdDSA), Use: "sig"}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.MarshalWrite(w, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})
	}))
	t.Cleanup(server.Close)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, new(jose.SignerOptions).WithType("at+jwt"))
	testutil.RequireNoError(t, err)
	return &mockIssuer{t, server.URL, signer}
}

// formatConfig returns a configuration that trusts the issuer under name. Tokens of the client "console" are user tokens.
func (i *mockIssuer) formatConfig(name string) string {
	return fmt.Sprintf(`identity: {issuers: {%s: {url: %q, jwks_url: %[2]q, audience: writ, claims: {person: 'claims.client_id == "console"'}}}}`+"\n", name, i.url)
}

func (i *mockIssuer) signToken(subject, clientID string) string {
	claims, err := json.Marshal(map[string]any{
		"iss": i.url, "aud": "writ", "sub": subject, "client_id": clientID, "jti": events.NewID(), "exp": time.Now().Add(time.Hour).Unix(),
	})
	testutil.RequireNoError(i.t, err)
	signed, err := i.signer.Sign(claims)
	testutil.RequireNoError(i.t, err)
	token, err := signed.CompactSerialize()
	testutil.RequireNoError(i.t, err)
	return token
}

// callWithKey calls tool, with id as its argument and its key.
func callWithKey(t *testing.T, w *harness.Writ, token, tool, id string) harness.Operation {
	t.Helper()
	arguments := map[string]string{"pay": `{"id":%q}`, "put": `{"id":%q,"value":1}`}[tool]
	response := w.CallTool(token, tool, fmt.Sprintf(arguments, id), fmt.Sprintf(`"writ/key":%q`, id))
	if response.ID == "" {
		t.Fatalf("no operation in %v", response.HTTPResponse)
	}
	return response.Operation
}

func inspectOperation(t *testing.T, w *harness.Writ, id string) api.Inspection {
	t.Helper()
	return harness.DecodeJSON[api.Inspection](t, w.MustRun("op", id, "--json"))
}

func TestActForRequiresWorkloadToken(t *testing.T) {
	t.Parallel()
	issuer := startMockIssuer(t)
	w := harness.Start(t, issuer.formatConfig("corp")+`act_for: [{workload: support, subjects: ["cust-*"]}]`)
	for name, test := range map[string]struct {
		token          string
		expectedStatus int
	}{
		"a user's token":                {issuer.signToken("cust-x", "support"), 400},
		"a user's embedded token":       {w.MintAgentToken("cust-x", "bot", "--workload", "support"), 400},
		"the workload's token":          {issuer.signToken("support", "support"), 200},
		"the workload's embedded token": {strings.TrimSpace(w.MustRun("token", "--workload", "support", "--actor", "bot")), 200},
	} {
		if response := exchangeToken(w, test.token, "actor=bot&subject=cust-y"); response.Status != test.expectedStatus {
			t.Errorf("%s: got status %d, expected %d", name, response.Status, test.expectedStatus)
		}
	}
}

func TestIssuerRemovalRevokesDerivedAuthority(t *testing.T) {
	t.Parallel()
	issuer, bank := startMockIssuer(t), ledger.Start(t)
	policy := "upstreams: {bank: {url: " + bank.URL + `}}
approvals: {hold: 1ms}
rules:
  - {tools: [pay], then: approve, approvers: {subjects: [fay, finn], count: 2}}
  - {tools: [put], then: approve}
`
	w := harness.Start(t, issuer.formatConfig("corp")+policy)
	delegated := requireSuccess(t, w.RunAs(issuer.signToken("fay", "host"), "delegate", "--actor", "helper"))
	fay, embedded := issuer.signToken("fay", "console"), w.MintAgentToken("fay", "clerk")
	waiting, voted := callWithKey(t, w, delegated, "pay", "waiting"), callWithKey(t, w, embedded, "pay", "voted")
	assertExit(t, w.RunAs(fay, "approve", voted.ID), 0)
	assertExit(t, w.RunAs(fay, "approve", callWithKey(t, w, embedded, "put", "first").ID, "--for", "30m"), 0)

	w.WriteConfig(issuer.formatConfig("renamed") + policy)
	w.MustRun("reload")
	if op := callWithKey(t, w, embedded, "put", "covered"); op.State != events.Committed || w.CallTool(delegated, "echo", `{}`).State != events.Committed {
		t.Fatalf("renaming the issuer ended its authority: %+v", op)
	}

	for step, config := range []string{policy, issuer.formatConfig("corp") + policy} { // removed, and then trusted again
		w.WriteConfig(config)
		w.MustRun("reload")
		if response := w.CallTool(delegated, "echo", `{}`); response.State == events.Committed {
			t.Errorf("step %d: the delegated token still works", step)
		}
		if op := inspectOperation(t, w, waiting.ID); op.Reason != events.GrantInvalid {
			t.Errorf("step %d: the waiting call is %s %s", step, op.State, op.Reason)
		}
		if op := callWithKey(t, w, embedded, "put", fmt.Sprint("uncovered", step)); op.State != events.AwaitingApproval {
			t.Errorf("step %d: the standing approval left a call %s", step, op.State)
		}
	}
	assertExit(t, w.RunAs(w.MintUserToken("finn"), "approve", voted.ID), 0)
	if op := inspectOperation(t, w, voted.ID); op.State != events.AwaitingApproval || op.Approval.Votes[0].Issuer != issuer.url || op.Approval.Votes[0].VoidReason == "" {
		t.Fatalf("the removed issuer's vote left the call %s: %+v", op.State, op.Approval.Votes)
	}
	assertExit(t, w.RunAs(issuer.signToken("fay", "console"), "approve", voted.ID), 0)
	testutil.WaitUntil(t, "the call to commit on a new vote", func() bool { return inspectOperation(t, w, voted.ID).State == events.Committed })
	w.MustRun("audit", "replay")
}

func TestVoteOfRevokedCredentialIsVoid(t *testing.T) {
	t.Parallel()
	bank := ledger.Start(t)
	w := harness.Start(t, "upstreams: {bank: {url: "+bank.URL+"}}\napprovals: {hold: 1ms}\nrules: [{tools: [pay], then: approve, approvers: {role: finance, count: 2}}]")
	id := callWithKey(t, w, w.MintAgentToken("alice", "clerk"), "pay", "1").ID
	revoked := w.MintUserToken("rita", "--role", "finance")
	assertExit(t, w.RunAs(revoked, "approve", id), 0)
	w.MustRun("revoke", harness.DecodeJSON[events.Principal](t, w.SendHTTP(revoked, "GET", "/v1/me", "").Body).GrantID)
	for _, name := range []string{"fay", "finn"} {
		assertExit(t, w.RunAs(w.MintUserToken(name, "--role", "finance"), "approve", id), 0)
	}
	records := harness.DecodeJSONSequence[auditapi.Record](t, w.MustRun("audit", "log", "--op", id, "--json"))
	for _, record := range records {
		if record.State == events.Committed && fmt.Sprint(record.Approvers, record.VoidApprovers) != "[fay finn] [rita]" {
			t.Errorf("approvers are %v, and void approvers %v", record.Approvers, record.VoidApprovers)
		}
	}
	assertContains(t, w.MustRun("audit", "explain", id), "approved by fay and finn", "the vote of rita is void")
	card := w.MustRun("op", id)
	if assertContains(t, card, "committed", "fay, finn", "rita (the voter's credential was revoked)"); strings.Contains(card, "rita, fay") {
		t.Errorf("the card counts the void vote:\n%s", card)
	}
}

func TestRefusedActionIsRecordedInTargetTenant(t *testing.T) {
	t.Parallel()
	bank := ledger.Start(t)
	w := harness.Start(t, "upstreams: {bank: {url: "+bank.URL+", tenants: ['*']}}\napprovals: {hold: 1ms}\nrules: [{tools: [pay], then: approve, approvers: {subjects: [gloria]}}]")
	id := callWithKey(t, w, w.MintAgentToken("gus", "clerk", "--tenant", "globex"), "pay", "1").ID
	assertExit(t, w.Run("approve", id), 1)
	assertExit(t, w.Run("resolve", id, "--as", "committed"), 1)
	if response := w.SendHTTP(w.MintUserToken("dana"), "POST", "/v1/operations/"+id+"/cancel", `{}`); response.Status != 404 {
		t.Errorf("another tenant's person got %v", response)
	}
	readLog := func(tenant string) string {
		return requireSuccess(t, w.RunAs(w.MintUserToken("ada", "--role", "auditor", "--tenant", tenant), "audit", "log", "--json"))
	}
	if log := readLog("default"); strings.Contains(log, id) || strings.Contains(log, "gus") || strings.Contains(log, "gloria") {
		t.Errorf("the default tenant's auditor sees globex:\n%s", log)
	}
	assertContains(t, readLog("globex"), "may not approve "+id, "may not resolve "+id)
	w.MustRun("audit", "replay")
}
