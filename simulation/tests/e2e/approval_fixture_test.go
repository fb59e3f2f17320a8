package e2e

import (
	"encoding/json/jsontext"
	"fmt"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// hostileText contains script tags, a terminal escape sequence and a bidirectional override, all of which must be escaped.
const hostileText = `</dd><script>window.owned=1</script><img src=x onerror=window.owned=1> \u001b[2J \u202eexe.txt\u200b`

// approvalFixture is a writ server with a ledger as its upstream, and an agent token for the subject dana.
type approvalFixture struct {
	*harness.Writ
	t          *testing.T
	ledger     *ledger.Ledger
	agentToken string
}

func formatApprovalConfig(bank *ledger.Ledger) string {
	return `
approvals: {ttl: 45m}
upstreams:
  bank:
    url: ` + bank.URL + `
    tools:
      pay: {cost: {usd: args.amount}, compensate: {tool: refund, args: {id: args.id, amount: args.amount}}}
      put: {object: {type: record, id: args.id, lookup: {tool: get, args: {id: args.id}}, owner: object.owner}}
rules:
  - {name: small, tools: [pay, refund], when: args.amount <= 1, then: allow}
  - {name: large-refunds, tools: [refund], when: args.amount > 500, then: approve, approvers: {role: finance, count: 2}}
  - {name: never, tools: [pay], when: args.amount > 100000, then: deny}
`
}

func startApprovalFixture(t *testing.T) *approvalFixture {
	t.Parallel()
	bank := ledger.Start(t)
	w := harness.Start(t, formatApprovalConfig(bank))
	return &approvalFixture{w, t, bank, w.MintAgentToken("dana", "planner")}
}

// submit sends the intent body over HTTP, requires its state to be want, and returns the operation id.
func (f *approvalFixture) submit(token, body string, want events.State) string {
	f.t.Helper()
	response := f.SendHTTP(token, "POST", "/v1/intents", body)
	op := harness.DecodeJSON[api.Operation](f.t, response.Body)
	if op.State != want {
		f.t.Fatalf("want %s, got %s", want, response)
	}
	return op.ID
}

func formatIntentJSON(tool, args string) string {
	return fmt.Sprintf(`{"tool":%q,"args":%s,"key":%q}`, tool, args, events.NewID())
}

// submitForApproval makes a call that must await approval, and returns its id.
func (f *approvalFixture) submitForApproval(tool, args string) string {
	f.t.Helper()
	return f.submit(f.agentToken, formatIntentJSON(tool, args), events.AwaitingApproval)
}

func (f *approvalFixture) submitPaymentForApproval(id string) string {
	f.t.Helper()
	return f.submitForApproval("pay", `{"id":"`+id+`","amount":20}`)
}

// submitUnknownPayment makes a payment that ends as outcome_unknown, and returns its operation id.
func (f *approvalFixture) submitUnknownPayment(id string) string {
	f.t.Helper()
	f.ledger.InjectFaults("pay", id, fault.InternalAfter)
	return f.submit(f.agentToken, formatIntentJSON("pay", `{"id":"`+id+`","amount":1}`), events.OutcomeUnknown)
}

// waitForState waits until operation id has ended, and requires its state to be want.
func (f *approvalFixture) waitForState(id string, want events.State) api.Inspection {
	f.t.Helper()
	op := harness.DecodeJSON[api.Inspection](f.t, f.MustRun("op", id, "--json", "--wait", "80s"))
	if op.State != want {
		f.t.Fatalf("%s is %s (%s: %s), want %s", id, op.State, op.Reason, op.Detail, want)
	}
	return op
}

func (f *approvalFixture) assertAwaitingApproval(id string) {
	f.t.Helper()
	if op := harness.DecodeJSON[api.Inspection](f.t, f.MustRun("op", id, "--json")); op.State != events.AwaitingApproval {
		f.t.Fatalf("%s is %s, want awaiting_approval", id, op.State)
	}
}

func (f *approvalFixture) getLastArguments() jsontext.Value {
	effects := f.ledger.ListEffects()
	return effects[len(effects)-1].Args
}
