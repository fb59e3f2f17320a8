package e2e

import (
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

const approvePaymentsRules = "rules: [{tools: [pay], then: approve}]\napprovals: {hold: 1ms}\n"

func assertOmits[S ~string | ~[]byte](t *testing.T, text S, forbidden ...string) {
	t.Helper()
	for _, part := range forbidden {
		if strings.Contains(string(text), part) {
			t.Errorf("got %q in: %s", part, text)
		}
	}
}

// fetchOnAllProtocols returns the responses that the agent gets for the operation id with key: by ID and by key on each protocol.
func (b *bankFixture) fetchOnAllProtocols(id, key string) []string {
	b.t.Helper()
	op, err := b.agent.Status(b.ctx, id)
	if err != nil {
		b.t.Fatal(err)
	}
	return []string{
		op.Next, string(b.SendHTTP(b.token, http.MethodGet, "/v1/operations/"+id, "").Body), string(b.SendHTTP(b.token, http.MethodGet, "/v1/operations?key="+key, "").Body),
		string(b.CallTool(b.token, "writ_wait", fmt.Sprintf(`{"operation":%q}`, id)).Result), b.CallTool(b.token, "writ_wait", fmt.Sprintf(`{"key":%q}`, key)).Text,
	}
}

func TestMessageReachesAgentAndNoteDoesNot(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", approvePaymentsRules)
	longMessage := "Offer a voucher. " + strings.Repeat("x", 3000) // stored outside the log
	denied := b.call("awaiting_approval", newIntent("pay", `{"id":"a"}`, "denied"))
	approved := b.call("awaiting_approval", newIntent("pay", `{"id":"b"}`, "approved"))
	assertExit(t, b.Run("deny", denied.ID, "--message", strings.Repeat("x", 4097)), 1, "message is 4097 bytes long, and the limit is 4096")
	requireSuccess(t, b.RunAs(b.MintUserToken("ann"), "approve", approved.ID, "--message", "Only this once", "--note", "private: a favour", "--wait", "1m"))
	b.MustRun("deny", denied.ID, "--message", longMessage, "--note", "private: suspected fraud")

	assertAgentViews := func() {
		t.Helper()
		for _, response := range b.fetchOnAllProtocols(denied.ID, "denied") {
			assertContains(t, response, longMessage)
			assertOmits(t, response, "private")
		}
		for _, response := range b.fetchOnAllProtocols(approved.ID, "approved")[:4] {
			assertContains(t, response, "Only this once")
			assertOmits(t, response, "private")
		}
		if op := b.call("not_started approval_denied", newIntent("pay", `{"id":"a"}`, "denied")); op.Message != longMessage {
			t.Errorf("a retry got the message %q, expected %q", op.Message, longMessage)
		}
	}
	assertAgentViews()
	assertContains(t, b.callMCP("committed", "pay", `{"id":"b"}`, `"writ/key":"approved"`).Result, `"text":"writ: The approver wrote: \"Only this once\"."`)
	b.killAndRestart(true)
	assertAgentViews()
	assertContains(t, b.SendHTTP(b.MintAgentToken("ann", "clerk"), http.MethodGet, "/v1/operations/"+denied.ID, "").Body, longMessage)
	_, narrowToken := b.delegate(b.agent, events.Delegation{Actor: "reader", Tools: []string{"get"}})
	assertOmits(t, b.SendHTTP(narrowToken.AccessToken, http.MethodGet, "/v1/operations/"+denied.ID, "").Body, "voucher")

	assertContains(t, b.MustRun("op", denied.ID), "Offer a voucher", "private: suspected fraud")
	assertContains(t, b.RunAs(b.userToken, "op", approved.ID).Stdout, "ann: private: a favour")
	assertOmits(t, b.RunAs(b.userToken, "op", denied.ID).Stdout, "private")
	b.MustRun("audit", "replay")

	b.MustRun("erase", "--subject", "ann")
	for _, response := range append(b.fetchOnAllProtocols(denied.ID, "denied"), b.MustRun("op", denied.ID)) {
		assertOmits(t, response, "voucher", "private")
	}
	b.assertState("not_started approval_denied")(b.agent.Status(b.ctx, denied.ID))
}

func TestEditIsEvidentToAgent(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", approvePaymentsRules)
	intent := newIntent("pay", `{"id":"a","amount":90}`, "k")
	intent.Justification = "The parcel was damaged"
	original := b.call("awaiting_approval", intent)
	edit := harness.DecodeJSON[api.Operation](t, b.MustRun("approve", original.ID, "--args", `{"id":"a","amount":40}`, "--message", "Half is enough", "--wait", "1m", "--json"))
	for _, id := range []string{original.ID, edit.ID} {
		op, err := b.agent.Status(b.ctx, id)
		if err != nil || !op.Edited || string(op.EditedArgs) != `{"id":"a","amount":40}` || op.Message != "Half is enough" {
			t.Fatalf("got %+v and error %v, expected the edited arguments and the message", op, err)
		}
		assertContains(t, op.Next, `changed the arguments to {"id":"a","amount":40}`, "Half is enough")
		assertContains(t, b.CallTool(b.token, "writ_wait", fmt.Sprintf(`{"operation":%q}`, id)).Result, `changed the arguments to {\"id\":\"a\",\"amount\":40}`, "Half is enough")
	}
	assertContains(t, b.MustRun("op", edit.ID), "The parcel was damaged")
}

func TestMessageLastsAsLongAsItsVote(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", "rules: [{tools: [pay], then: approve, approvers: {role: finance, count: 3}}]")
	id := b.call("awaiting_approval", newIntentForID("pay", "a")).ID
	first, second := b.MintUserToken("first", "--role", "finance"), b.MintUserToken("second", "--role", "finance")
	for _, step := range []struct {
		token    string
		args     []string
		expected string
	}{
		{first, []string{"approve", id, "--message", "one"}, "one"},
		{second, []string{"approve", id, "--message", "two"}, "one\ntwo"},
		{first, []string{"withdraw", id}, "two"},
		{first, []string{"approve", id, "--message", "three"}, "two\nthree"},
		{second, []string{"revoke"}, "three"},
		{first, []string{"deny", id}, ""},
	} {
		requireSuccess(t, b.RunAs(step.token, step.args...))
		testutil.WaitUntil(t, fmt.Sprintf("the message %q after %v", step.expected, step.args), func() bool {
			return testutil.Must(b.agent.Status(b.ctx, id)).Message == step.expected
		})
	}
}

func TestPlanCarriesJustificationAndStepMessage(t *testing.T) {
	t.Parallel()
	var notification atomic.Value
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			notification.Store(body)
		}
	}))
	t.Cleanup(webhook.Close)
	b := startBank(t, "", approvePaymentsRules+fmt.Sprintf("notify: {webhooks: [{url: %q, format: slack, arguments: true}]}", webhook.URL))
	intent := b.newPlanIntent("k", formatPaymentSteps("a"))
	intent.Justification = "Closing the month"
	plan := b.assertState("started")(b.agent.Submit(b.ctx, intent))
	step := b.waitForSteps(plan.ID, "a=awaiting_approval").Steps[0].Operation
	assertContains(t, b.MustRun("op", step), "Closing the month")
	testutil.WaitUntil(t, "the notification", func() bool { return notification.Load() != nil })
	assertContains(t, notification.Load().([]byte), "unverified: Closing the month")
	b.sendAction("deny", step, `{"message":"Wait until Monday"}`)
	op := b.waitForSettled("failed", plan.ID)
	assertContains(t, op.Steps[0].Message, "Wait until Monday")
	assertContains(t, op.Next, "step a", "Wait until Monday")
}

func TestStepMessageRequiresAccessToTheStep(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", approvePaymentsRules)
	plan := b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("k", formatPaymentSteps("a", "b"))))
	b.sendAction("approve", b.waitForSteps(plan.ID, "a=awaiting_approval b=pending").Steps[0].Operation, `{"message":"Only for account a"}`)
	b.waitForSteps(plan.ID, "a=committed b=awaiting_approval")
	for _, c := range []struct {
		terms    events.Delegation
		expected int
	}{
		{events.Delegation{Actor: "payer"}, 2},
		{events.Delegation{Actor: "reader", Tools: []string{"get"}}, 0},
		{events.Delegation{Actor: "limited", When: `args.id == "c"`}, 0},
	} {
		agent, _ := b.delegate(b.agent, c.terms)
		readNextView, stopFollowing := iter.Pull2(agent.Follow(b.ctx, plan.ID))
		firstView, err, _ := readNextView()
		stopFollowing()
		testutil.RequireNoError(t, err)
		messageCount := 0
		for _, op := range []*api.Operation{testutil.Must(agent.Status(b.ctx, plan.ID)), firstView} {
			if strings.Contains(fmt.Sprint(op.Next, op.Steps), "Only for account a") {
				messageCount++
			}
		}
		if messageCount != c.expected {
			t.Errorf("%s got the step's message in %d of the responses to status and follow, expected %d", c.terms.Actor, messageCount, c.expected)
		}
	}
}

func TestJustificationReachesApproverAsText(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", approvePaymentsRules)
	first := b.callMCP("awaiting_approval", "pay", `{"id":"a"}`, `"writ/key":"k"`, `"writ/run":"chat"`, `"writ/turn":"1"`, `"writ/justification":"`+hostileText+`\nneeds: nobody"`)
	retry := newIntent("pay", `{"id":"a"}`, "k")
	retry.Justification = "other words"
	if op := b.call("awaiting_approval", retry); op.ID != first.ID {
		t.Errorf("a retry with another justification got operation %s, expected %s", op.ID, first.ID)
	}
	b.RunAs(b.token, "call", "pay", `{"id":"b"}`, "--justification", "from the terminal")
	assertExit(t, b.RunAs(b.token, "call", "pay", `{"id":"c"}`, "--justification", strings.Repeat("x", 4097)), 1, "justification is 4097 bytes long, and the limit is 4096")

	assertContains(t, b.MustRun("approvals"), "(unverified) from the terminal")
	listing := b.MustRun("approvals", "--run", "chat")
	assertContains(t, listing, "(unverified) "+hostileText+`\nneeds: nobody`)
	assertOmits(t, listing, "\x1b", "\u202e", "other words", "from the terminal")

	b.MustRun("erase", "--subject", "ann")
	assertOmits(t, b.MustRun("op", first.ID, "--json"), "window.owned")
}
