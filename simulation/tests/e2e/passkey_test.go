package e2e

import (
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/authenticator"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
)

const (
	signatureRequiredText = "must be signed with a passkey"
	otherStatementText    = "the signature is for another call, decision or scope"
)

func TestPasskeyRuleHoldsOnEveryRoute(t *testing.T) {
	f := startPasskeyFixture(t, "")
	dana := f.enroll(f.MintUserToken("dana"))
	payment := f.submitForApproval("pay", `{"id":"a","amount":200}`)
	assertFailsWith(t, f.Run("approve", payment), signatureRequiredText)
	for _, flags := range [][]string{nil, {"--args", `{"id":"a","amount":5}`}, {"--for", "1h"}} {
		assertFailsWith(t, f.RunAs(dana.token, append([]string{"approve", payment}, flags...)...), f.origin+"/operations/"+payment)
	}

	// An unsigned standing approval, an unsigned edit of a small call and an unsigned plan release no large call.
	assertExit(t, f.RunAs(dana.token, "approve", "--for", "1h", "--tools", "pay", "--when", "args.amount > 100"), 0)
	f.submitForApproval("pay", `{"id":"b","amount":200}`)
	small := f.submitPaymentForApproval("c")
	assertExit(t, f.RunAs(dana.token, "approve", small, "--args", `{"id":"c","amount":200}`), 0)
	f.assertAwaitingApproval(f.waitForState(small, events.NotStarted).Successor)
	submitPlan := func(id string) string {
		return f.submit(f.agentToken, fmt.Sprintf(`{"key":%q,"plan":{"approve":true,"steps":[{"name":"pay","tool":"pay","args":{"id":%[1]q,"amount":200}}]}}`, id), events.AwaitingApproval)
	}
	unsignedPlan := submitPlan("d")
	assertExit(t, f.RunAs(dana.token, "approve", unsignedPlan), 0)
	testutil.WaitUntil(t, "the step awaits approval", func() bool {
		steps := harness.DecodeJSON[api.Inspection](t, f.MustRun("op", unsignedPlan, "--json")).Steps
		return len(steps) == 1 && steps[0].State == events.AwaitingApproval
	})
	if effects := f.ledger.ListEffects(); len(effects) != 0 {
		t.Fatalf("unsigned decisions released %+v", effects)
	}

	signedPlan := submitPlan("e")
	f.requireOK(f.approveSigned(dana, signedPlan, api.ApproveRequest{}))
	f.waitForState(signedPlan, events.Committed)
	f.ledger.InjectFaults("pay", "a", fault.InternalAfter)
	f.requireOK(f.approveSigned(dana, payment, api.ApproveRequest{}))
	f.waitForState(payment, events.OutcomeUnknown)
	assertFailsWith(t, f.Run("resolve", payment, "--as", "not_started"), signatureRequiredText)
	resolution := api.Resolution{State: events.Committed}
	resolution.Passkey = f.sign(dana, api.StatementRequest{ID: payment, Resolve: &resolution})
	f.assertRefusal(f.postJSON(dana.token, "/v1/operations/"+payment+"/resolve", api.Resolution{State: events.NotStarted, Passkey: resolution.Passkey}), otherStatementText)
	resolution.Passkey = f.sign(dana, api.StatementRequest{ID: payment, Resolve: &resolution})
	f.requireOK(f.postJSON(dana.token, "/v1/operations/"+payment+"/resolve", resolution))

	standing := api.StandingApprovalRequest{Duration: "1h", Tools: []string{"pay"}, SkipWaiting: true}
	standing.Passkey = f.sign(dana, api.StatementRequest{StandingApproval: &standing})
	f.requireOK(f.postJSON(dana.token, "/v1/standings", standing))
	f.submit(f.agentToken, formatIntentJSON("pay", `{"id":"f","amount":200}`), events.Committed)
	f.MustRun("passkeys", "remove", dana.key.ID, "--subject", "dana")
	f.submitForApproval("pay", `{"id":"g","amount":200}`)

	f.assertVerifies(0, nil, "4 valid signatures, 0 of them by kept keys and 3 compared", "removed passkey "+dana.key.ID+" of dana")
	f.MustRun("audit", "replay")
	f.MustRun("erase", "--subject", "dana")
	f.assertVerifies(0, nil, "4 valid signatures, 0 of them by kept keys and 0 compared")
}

func TestSignatureCoversOneDecisionOnce(t *testing.T) {
	f := startPasskeyFixture(t, "")
	bob := f.enroll(f.MintUserToken("bob", "--role", "finance"))
	refund, other := f.submitForApproval("refund", `{"id":"a","amount":640}`), f.submitForApproval("refund", `{"id":"b","amount":9000}`)
	approve := func(token, opID string, request api.ApproveRequest) harness.HTTPResponse {
		return f.postJSON(token, "/v1/operations/"+opID+"/approve", request)
	}
	signRefund := func() *api.PasskeySignature { return f.signApproval(bob, refund, api.ApproveRequest{}) }

	// The operator holds a token in bob's name, and each signature that bob makes.
	minted := f.MintUserToken("bob", "--role", "finance")
	f.assertRefusal(approve(minted, refund, api.ApproveRequest{}), signatureRequiredText)
	f.assertRefusal(approve(minted, other, api.ApproveRequest{Passkey: signRefund()}), otherStatementText)
	f.assertRefusal(approve(minted, refund, api.ApproveRequest{Passkey: signRefund(), Args: jsontext.Value(`{"id":"a","amount":9000}`)}), otherStatementText)
	f.assertRefusal(approve(minted, refund, api.ApproveRequest{Passkey: signRefund(), Args: jsontext.Value(`{"id":"a","amount":640}`)}), otherStatementText)
	asStanding := signRefund()
	asStanding.Expires = events.Now() + 3600e6
	f.assertRefusal(approve(minted, refund, api.ApproveRequest{Passkey: asStanding, StandingApproval: &api.StandingApprovalRequest{Duration: "1h"}}), otherStatementText)
	narrow := api.StandingApprovalRequest{Duration: "1h", Tools: []string{"pay"}, Condition: "args.amount < 5"}
	f.assertRefusal(f.postJSON(minted, "/v1/standings", api.StandingApprovalRequest{
		Duration: "1h", Tools: narrow.Tools, Passkey: f.sign(bob, api.StatementRequest{StandingApproval: &narrow}),
	}), otherStatementText)
	f.assertRefusal(approve(f.MintUserToken("carol", "--role", "finance"), refund, api.ApproveRequest{Passkey: signRefund()}), "not that of a passkey of carol")

	withdrawn := signRefund()
	f.requireOK(approve(bob.token, refund, api.ApproveRequest{Passkey: withdrawn}))
	assertExit(t, f.RunAs(bob.token, "withdraw", refund), 0)
	f.assertRefusal(approve(minted, refund, api.ApproveRequest{Passkey: withdrawn}), "has already been used")

	bob.Flags = authenticator.FlagUserPresent
	f.assertRefusal(f.approveSigned(bob, refund, api.ApproveRequest{}), "did not verify its user")
	bob.Origin = "http://localhost:1"
	f.assertRefusal(f.approveSigned(bob, refund, api.ApproveRequest{}), "expected "+f.origin)
	if votes := f.readApproval(refund).Votes; len(votes) != 0 {
		t.Errorf("votes = %+v, want none", votes)
	}
}

func TestOperatorWhoEnrollsKeysIsNamed(t *testing.T) {
	var mu sync.Mutex
	var notifications strings.Builder
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = io.Copy(&notifications, r.Body)
	}))
	t.Cleanup(receiver.Close)
	f := startPasskeyFixture(t, fmt.Sprintf("notify: {webhooks: [{url: %s, secret: whsec_%s}]}", receiver.URL, strings.Repeat("A", 32)))
	bob := f.enroll(f.MintUserToken("bob", "--role", "finance"))
	keptKeys := []string{"--approver-keys", f.WriteFile("approvers.jsonl", f.MustRun("audit", "passkeys"))}
	refund := f.submitForApproval("refund", `{"id":"a","amount":640}`)

	// A second key signs only after the first has confirmed it, and then inherits the auditor's trust.
	phone := f.enroll(bob.token)
	f.assertRefusal(f.approveSigned(phone, refund, api.ApproveRequest{}), "not from an active passkey")
	f.assertRefusal(f.confirm(phone, phone.key), "cannot confirm itself")
	mallory := f.enroll(f.MintUserToken("mallory", "--role", "finance"))
	f.assertRefusal(f.confirm(mallory, phone.key), "no such passkey")
	f.requireOK(f.confirm(bob, phone.key))
	f.requireOK(f.approveSigned(phone, refund, api.ApproveRequest{}))
	f.assertVerifies(0, keptKeys, "2 valid signatures, 2 of them by kept keys")

	// The operator replaces bob's keys with one of their own, and adds an invented approver.
	for _, key := range []events.Passkey{bob.key, phone.key} {
		f.MustRun("passkeys", "remove", key.ID, "--subject", "bob")
	}
	testutil.WaitUntil(t, "the vote is void", func() bool { return f.readApproval(refund).Votes[0].VoidReason == "the voter's passkey was removed" })
	forged := f.enroll(f.MintUserToken("bob", "--role", "finance"))
	f.requireOK(f.approveSigned(forged, refund, api.ApproveRequest{}))
	f.requireOK(f.approveSigned(mallory, refund, api.ApproveRequest{}))
	f.waitForState(refund, events.Committed)
	assertExit(t, f.RunAs(f.MintUserToken("dana"), "approve", f.submitPaymentForApproval("small")), 0)
	const voucher = ", vouched for only by a token that the operator can create, "
	f.assertVerifies(1, keptKeys, forged.key.ID+" of bob"+voucher+"is not a kept key", mallory.key.ID+" of mallory"+voucher+"is not a kept key",
		"removed passkey "+bob.key.ID+" of bob", "dana made 1 unsigned decisions")
	if output := f.MustRun("audit", "verify"); !strings.Contains(output, forged.key.ID+" of bob"+voucher+"made 1 signatures") {
		t.Errorf("without kept keys, verify printed:\n%s", output)
	}
	testutil.WaitUntil(t, "the webhook has received the enrolment", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return strings.Contains(notifications.String(), `"data":{"id":"`+forged.key.ID) && strings.Contains(notifications.String(), `"passkey.removed"`)
	})
}

func TestAgentCannotEnrollItsOwnPasskey(t *testing.T) {
	f := startPasskeyFixture(t, "approvals: {passkey: true}")
	payment, credential := f.submitPaymentForApproval("a"), authenticator.New(f.origin)
	f.assertRefusal(f.postJSON(f.agentToken, "/v1/passkeys", credential.BuildEnrollment()), "requires a user token")
	mintInHost := f.NewCommand("token", "--subject", "dana", "--person")
	mintInHost.Env = append(mintInHost.Env, "CLAUDECODE=1")
	f.assertRefusal(f.postJSON(strings.TrimSpace(harness.RunCommand(t, mintInHost).Stdout), "/v1/passkeys", credential.BuildEnrollment()), "inside claude-code")
	assertFailsWith(t, f.Run("approve", "--for", "1h", "--tools", "pay"), f.origin+"/passkeys")

	// Once the tenant has had a key, no token vouches for another: not for a new subject, in another tenant, or after a removal.
	owner := f.enroll(f.MintUserToken("owner"))
	newSubject := f.enroll(f.MintUserToken("dana"))
	f.assertRefusal(f.approveSigned(newSubject, payment, api.ApproveRequest{}), "not from an active passkey")
	otherTenant := f.enroll(f.MintUserToken("eve", "--tenant", "other", "--role", "operator"))
	f.assertRefusal(f.approveSigned(otherTenant, payment, api.ApproveRequest{}), "not from an active passkey")
	f.requireOK(f.confirm(owner, newSubject.key))
	f.requireOK(f.approveSigned(newSubject, payment, api.ApproveRequest{}))
	f.waitForState(payment, events.Committed)
	for _, key := range []events.Passkey{owner.key, newSubject.key} {
		f.MustRun("passkeys", "remove", key.ID, "--subject", key.Subject)
	}
	if key := f.enroll(owner.token).key; key.IsActive() {
		t.Errorf("after the removal of every key, a token vouched for %+v", key)
	}
}

func TestOffboardingEndsPasskeys(t *testing.T) {
	f := startPasskeyFixture(t, "")
	dana := f.enroll(f.MintUserToken("dana"))
	f.MustRun("revoke", "--subject", "dana")
	testutil.WaitUntil(t, "a new token is valid", func() bool {
		dana.token = f.MintUserToken("dana")
		return f.SendHTTP(dana.token, "GET", "/v1/passkeys", "").Status == http.StatusOK
	})
	f.agentToken = f.MintAgentToken("dana", "planner")
	f.assertRefusal(f.approveSigned(dana, f.submitForApproval("pay", `{"id":"a","amount":200}`), api.ApproveRequest{}), "not that of a passkey of dana")
	f.assertVerifies(0, nil, "the revocation of its subject ended passkey "+dana.key.ID)
}
