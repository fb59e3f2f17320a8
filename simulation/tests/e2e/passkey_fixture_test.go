package e2e

import (
	"encoding/json/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/authenticator"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// passkeyFixture is an approvalFixture whose large refunds need two passkeys, and whose large payments need one.
type passkeyFixture struct {
	*approvalFixture
	origin string
}

func formatPasskeyConfig(bank *ledger.Ledger) string {
	return `
upstreams:
  bank:
    url: ` + bank.URL + `
    tools:
      put: {object: {type: record, id: args.id, lookup: {tool: get, args: {id: args.id}}, owner: object.owner}}
rules:
  - {name: small, tools: [pay], when: args.amount <= 1, then: allow}
  - {name: large-refunds, tools: [refund], when: args.amount > 500, then: approve, approvers: {role: finance, count: 2, passkey: true}}
  - {name: large-payments, tools: [pay], when: args.amount > 100, then: approve, approvers: {passkey: true}}
`
}

func startPasskeyFixture(t *testing.T, extraConfig string) *passkeyFixture {
	t.Parallel()
	bank := ledger.Start(t)
	w := harness.Start(t, formatPasskeyConfig(bank)+extraConfig)
	return &passkeyFixture{&approvalFixture{w, t, bank, w.MintAgentToken("dana", "planner")}, strings.Replace(w.URL, "127.0.0.1", "localhost", 1)}
}

// signer is a user who has enrolled the credential of a software authenticator.
type signer struct {
	*authenticator.Authenticator
	token string
	key   events.Passkey
}

func (f *passkeyFixture) postJSON(token, path string, body any) harness.HTTPResponse {
	f.t.Helper()
	return f.SendHTTP(token, "POST", path, string(testutil.Must(json.Marshal(body))))
}

func (f *passkeyFixture) requireOK(response harness.HTTPResponse) harness.HTTPResponse {
	f.t.Helper()
	if response.Status != http.StatusOK {
		f.t.Fatalf("got %s, want HTTP 200", response)
	}
	return response
}

func (f *passkeyFixture) assertRefusal(response harness.HTTPResponse, wantDetail string) {
	f.t.Helper()
	if response.Status == http.StatusOK || !strings.Contains(response.String(), wantDetail) {
		f.t.Errorf("got %s, want a refusal with %q", response, wantDetail)
	}
}

func assertFailsWith(t *testing.T, result harness.CommandResult, wantError string) {
	t.Helper()
	if result.ExitCode == 0 || !strings.Contains(result.Stderr, wantError) {
		t.Errorf("got %s, want a failure with %q", result, wantError)
	}
}

func (f *passkeyFixture) enroll(token string) *signer {
	f.t.Helper()
	s := &signer{Authenticator: authenticator.New(f.origin), token: token}
	s.key = harness.DecodeJSON[events.Passkey](f.t, f.requireOK(f.postJSON(token, "/v1/passkeys", s.BuildEnrollment())).Body)
	return s
}

// sign returns the signature of s for the statement that request selects.
func (f *passkeyFixture) sign(s *signer, request api.StatementRequest) *api.PasskeySignature {
	f.t.Helper()
	return s.SignStatement(harness.DecodeJSON[api.Statement](f.t, f.requireOK(f.postJSON(s.token, "/v1/statements", request)).Body).Fields)
}

func (f *passkeyFixture) signApproval(s *signer, opID string, request api.ApproveRequest) *api.PasskeySignature {
	f.t.Helper()
	return f.sign(s, api.StatementRequest{ID: opID, Approve: &request})
}

// approveSigned sends request with the signature of s for it.
func (f *passkeyFixture) approveSigned(s *signer, opID string, request api.ApproveRequest) harness.HTTPResponse {
	f.t.Helper()
	request.Passkey = f.signApproval(s, opID, request)
	return f.postJSON(s.token, "/v1/operations/"+opID+"/approve", request)
}

// confirm sends the signature of s that vouches for key.
func (f *passkeyFixture) confirm(s *signer, key events.Passkey) harness.HTTPResponse {
	f.t.Helper()
	change := api.PasskeyChange{Subject: key.Subject}
	change.Passkey = f.sign(s, api.StatementRequest{ID: key.ID, Confirm: &change})
	return f.postJSON(s.token, "/v1/passkeys/"+key.ID+"/confirm", change)
}

func (f *passkeyFixture) readApproval(opID string) *events.Approval {
	return harness.DecodeJSON[api.Inspection](f.t, f.MustRun("op", opID, "--json")).Approval
}

func (f *passkeyFixture) waitForVoteCount(opID string, voteCount int) {
	f.t.Helper()
	testutil.WaitUntil(f.t, "the vote is recorded", func() bool { return len(f.readApproval(opID).Votes) == voteCount })
}

// assertVerifies verifies a disclosed export with flags, and requires wantExitCode and each of wantTexts in the output.
func (f *passkeyFixture) assertVerifies(wantExitCode int, flags []string, wantTexts ...string) {
	f.t.Helper()
	path := filepath.Join(f.t.TempDir(), "export")
	f.MustRun("audit", "export", "--disclose", path)
	result := f.Run(append([]string{"audit", "verify", path}, flags...)...)
	for _, text := range wantTexts {
		if result.ExitCode != wantExitCode || !strings.Contains(result.Stdout, text) {
			f.t.Errorf("got %s\nwant exit %d and %q", result, wantExitCode, text)
		}
	}
}
