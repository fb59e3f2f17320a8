package e2e

import (
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

const recordSettings = `tools: {
  get: {object: {type: record, id: args.id}},
  put: {object: {type: record, id: args.id, lookup: {tool: get, args: {id: args.id}}, owner: object.owner, etag: object.revision}}}`

func newPutIntent(id string, value int) api.Intent {
	return newIntent("put", fmt.Sprintf(`{"id":%q,"value":%d}`, id, value), fmt.Sprint(id, "=", value))
}

func TestVersionConflictReturnsCurrentObject(t *testing.T) {
	t.Parallel()
	b := startBank(t, recordSettings, allowAllRules)
	seen := b.call("committed", newIntent("get", `{"id":"ann/x"}`, "")).Version
	first, second := newPutIntent("ann/x", 1), newPutIntent("ann/x", 2)
	first.Expect, second.Expect = seen, seen
	won, lost := b.call("committed", first), b.call("not_started version_conflict", second)
	if assertContains(t, lost.Object, `"value":1`); *lost.Version != *won.Version || *won.Version <= *seen {
		t.Fatalf("versions: saw %d, made %d, was told %d", *seen, *won.Version, *lost.Version)
	}
	b.callMCP("not_started version_conflict", "put", `{"id":"ann/x","value":3}`, fmt.Sprintf(`"writ/expect":%d`, *seen))
	b.callMCP("committed", "put", `{"id":"ann/x","value":3}`, fmt.Sprintf(`"writ/expect":%d`, *lost.Version))
	b.assertCommitCount("put", "ann/x", 2)
	calls := b.ledger.ListCalls()
	assertContains(t, calls[len(calls)-1].Meta["writ/expect"], `"1"`)
}

func TestEffectsOnOneObjectAreSerialized(t *testing.T) {
	t.Parallel()
	b := startBank(t, "tools: {put: {object: {type: record, id: args.id}}}", allowAllRules+"\nlimits: {object_queue: 2}")
	b.ledger.InjectFaults("put", "x", fault.StallBefore)
	b.assertState("started")(b.agent.Submit(b.ctx, newPutIntent("x", 1)))
	b.waitForToolCall("put", "x")
	b.assertState("pending object_busy")(b.agent.Submit(b.ctx, newPutIntent("x", 2)))
	last := b.assertState("pending object_busy")(b.agent.Submit(b.ctx, newPutIntent("x", 3)))
	assertContains(t, b.connectRawBus(b.token).sendRequest(api.VerbSubmit, `{"tool":"put","args":{"id":"x","value":4},"key":"4"}`), `"overloaded"`, "retry_after_ms")
	b.call("committed", newPutIntent("y", 1))
	if n := b.ledger.CountReceived("put", "x"); n != 1 {
		t.Fatalf("%d effects were in flight", n)
	}
	b.ledger.ReleaseStalls("put", "x")
	b.waitForSettled("committed", last.ID)
	assertContains(t, b.call("committed", newIntentForID("get", "x")).Result, `"value":3,"revision":3`)

	b.ledger.InjectFaults("put", "z", fault.DisconnectAfter)
	unknown := b.call("outcome_unknown", newPutIntent("z", 1))
	b.call("not_started object_busy", newPutIntent("z", 2))
	b.sendAction("resolve", unknown.ID, `{"as":"committed"}`)
	b.call("committed", newPutIntent("z", 2))
}

func TestLeaseExcludesOtherAgents(t *testing.T) {
	t.Parallel()
	b := startBank(t, recordSettings, allowAllRules)
	otherAgent := b.ConnectBus(b.MintAgentToken("ann", "rival"))
	lease := func(c *client.Client, term string) (*api.Operation, error) {
		return c.Call(b.ctx, api.Intent{Tool: "get", Args: []byte(`{"id":"ann/x"}`), Lease: term})
	}
	newFencedPut := func(value int, fence uint64) api.Intent {
		in := newPutIntent("ann/x", value)
		in.Fence = fence
		return in
	}
	firstLease := b.assertState("committed")(lease(b.agent, "1h"))
	b.Restart()
	b.assertState("not_started object_leased")(lease(otherAgent, "1h"))
	b.assertState("not_started object_leased")(otherAgent.Call(b.ctx, newFencedPut(1, firstLease.Fence)))
	b.call("committed", newFencedPut(2, firstLease.Fence))
	calls := b.ledger.ListCalls()
	assertContains(t, calls[len(calls)-1].Meta["writ/fence"], fmt.Sprint(firstLease.Fence))
	if _, err := otherAgent.Release(b.ctx, firstLease.ID); err == nil {
		t.Fatal("another agent released the lease")
	}
	b.assertState("committed")(b.agent.Release(b.ctx, firstLease.ID))

	shortLived := b.assertState("committed")(lease(otherAgent, "1s"))
	b.call("not_started lease_expired", newFencedPut(3, firstLease.Fence))
	var next *api.Operation
	testutil.WaitUntil(t, "the lease to run out", func() bool {
		next, _ = lease(b.agent, "1h")
		return next.State == events.Committed
	})
	b.assertState("not_started lease_expired")(otherAgent.Call(b.ctx, newFencedPut(4, shortLived.Fence)))
	if b.assertCommitCount("put", "ann/x", 1); firstLease.Fence == 0 || firstLease.Fence >= shortLived.Fence || shortLived.Fence >= next.Fence {
		t.Fatalf("fencing numbers %d, %d, %d", firstLease.Fence, shortLived.Fence, next.Fence)
	}
}

const handleSettings = `tenants: [default, acme], handles: {session: {ttl: %s, close: {tool: close, args: {id: handle}}}}, tools: {
  open: {creates: {handle: session, id: result.id}},
  use: {uses: {handle: session, id: args.id, from: [open]}},
  pay: {uses: {handle: session, id: args.id, from: [open], to: paid}},
  close: {uses: {handle: session, id: args.id, closes: true}}}`

func (b *bankFixture) createHandle(c *client.Client, key string) string {
	b.t.Helper()
	response, _ := harness.ParseToolResult(b.assertState("committed")(c.Call(b.ctx, newIntent("open", `{}`, key))).Result)
	return harness.DecodeJSON[struct {
		ID string `json:"id"`
	}](b.t, response.StructuredContent).ID
}

func TestHandleIDGrantsNoAccess(t *testing.T) {
	t.Parallel()
	b := startBank(t, fmt.Sprintf(handleSettings, "1h"), allowAllRules)
	id := b.createHandle(b.agent, "1")
	guessed := b.call("not_started handle_invalid", newIntentForID("use", "guess"))
	otherPurpose, _ := b.delegate(b.agent, events.Delegation{Actor: "sub", Purpose: "something else"})
	for _, otherCaller := range []*client.Client{
		otherPurpose, b.ConnectBus(b.MintAgentToken("bob", "clerk")), b.ConnectBus(b.MintAgentToken("ann", "clerk", "--tenant", "acme")), b.ConnectBus(b.MintAgentToken("ann", "clerk", "--workload", "other")),
	} {
		if op := b.assertState("not_started handle_invalid")(otherCaller.Call(b.ctx, newIntentForID("use", id))); op.Detail != guessed.Detail {
			t.Fatalf("a leaked handle is told from a guessed one: %s", op.Detail)
		}
	}
	b.ledger.InjectFaults("use", id, fault.StallBefore)
	using := b.assertState("started")(b.agent.Submit(b.ctx, newIntentForID("use", id)))
	b.call("not_started object_busy", newIntentForID("pay", id))
	b.ledger.ReleaseStalls("use", id)
	b.waitForSettled("committed", using.ID)
	b.call("committed", newIntentForID("pay", id))
	b.call("not_started invalid_state", newIntent("use", fmt.Sprintf(`{"id":%q}`, id), "after paying"))
	b.call("committed", newIntentForID("close", id))
	b.call("not_started handle_invalid", newIntent("close", fmt.Sprintf(`{"id":%q}`, id), "after closing"))
	b.assertCommitCount("use", id, 1)

	sub, token := b.delegate(b.agent, events.Delegation{Actor: "sub"})
	id = b.createHandle(sub, "2")
	if _, err := b.agent.Revoke(b.ctx, token.Grant); err != nil {
		t.Fatal(err)
	}
	b.call("not_started handle_invalid", newIntentForID("use", id))
	b.waitForToolCall("close", id)
}

func TestExpiredHandleIsClosed(t *testing.T) {
	t.Parallel()
	b := startBank(t, fmt.Sprintf(handleSettings, "1s"), allowAllRules)
	id := b.createHandle(b.agent, "1")
	b.waitForToolCall("close", id)
	b.call("not_started handle_invalid", newIntentForID("use", id))
}

func TestHandleCloseUsesOriginalValue(t *testing.T) {
	t.Parallel()
	b := startBank(t, `handles: {cart: {ttl: 1s, close: {tool: put, args: {id: '"closed"', value: handle}}}},
  tools: {pay: {creates: {handle: cart, id: result.args.amount}}}`, allowAllRules)
	b.call("committed", newIntent("pay", `{"id":"a","amount":9007199254740993}`, "k"))
	testutil.WaitUntil(t, "the close", func() bool { return b.ledger.CountCommitted("put", "closed") == 1 })
	assertContains(t, b.ledger.ListEffects()[1].Args, `"value":9007199254740993`)
}

// raceStep is a read, a write, or a swap: a write that expects the version at which its agent read expectedValue.
type raceStep struct {
	record               string
	kind                 string
	expectedValue, value int
}

type raceResult struct {
	ok    bool
	value int
}

// raceModel is a register. Each value is written at most once, so an expected version is equivalent to an expected value.
var raceModel = porcupine.NondeterministicModel{
	Init: func() []any { return []any{0} },
	Step: func(state, input, output any) []any {
		now, in, out := state.(int), input.(raceStep), output.(raceResult)
		switch {
		case in.kind == "read" && out.value == now, in.kind != "read" && !out.ok:
			return []any{now}
		case in.kind == "write", in.kind == "swap" && in.expectedValue == now:
			return []any{in.value}
		}
		return nil
	},
}

func TestConcurrentAgentsAreLinearizable(t *testing.T) {
	t.Parallel()
	b := startBank(t, `tools: {get: {object: {type: record, id: args.id}}, put: {object: {type: record, id: args.id},
  reconcile: {tool: get, args: {id: args.id}, committed: result.value == args.value, settle_after: 100ms}}}`, allowAllRules)
	const agents, rounds = 8, 40
	records, random := []string{"x", "y", "z"}, rand.New(rand.NewPCG(4, 2))
	for _, record := range records {
		for range agents * rounds {
			b.ledger.InjectFaults("put", record, slices.Concat([]fault.Fault{fault.DisconnectBefore, fault.DisconnectAfter, fault.InternalAfter}, make([]fault.Fault, 21))[random.IntN(24)])
		}
	}
	var mu sync.Mutex
	var racing sync.WaitGroup
	histories, swaps, startTime := map[string][]porcupine.Operation{}, map[bool]int{}, time.Now()
	for agent := range agents {
		c, _ := b.delegate(b.agent, events.Delegation{Actor: fmt.Sprint("agent", agent)})
		do := func(step raceStep, in api.Intent) (version *uint64, response raceResult) {
			called := time.Since(startTime)
			op, err := c.Do(b.ctx, in)
			if err == nil && op.State == events.OutcomeUnknown {
				op, err = c.WaitSettled(b.ctx, op.ID)
			}
			if err != nil || op.State != events.NotStarted && !op.State.HasTakenEffect() {
				t.Errorf("%+v: %+v, %v", step, op, err)
				return nil, response
			}
			var result struct {
				Record struct {
					Value int `json:"value"`
				} `json:"structuredContent"`
			}
			_ = json.Unmarshal(op.Result, &result) // Only a read's result is used, and the model checks its value.
			response = raceResult{op.State.HasTakenEffect(), result.Record.Value}
			mu.Lock()
			defer mu.Unlock()
			histories[step.record] = append(histories[step.record], porcupine.Operation{ClientId: agent, Input: step, Output: response, Call: int64(called), Return: int64(time.Since(startTime))})
			if step.kind == "swap" {
				swaps[response.ok]++
			}
			return op.Version, response
		}
		racing.Go(func() {
			for round := range rounds {
				step := raceStep{record: records[(agent+round/2)%len(records)], kind: "read", value: 1 + agent*rounds + round}
				version, read := do(step, newIntent("get", fmt.Sprintf(`{"id":%q}`, step.record), ""))
				in := newPutIntent(step.record, step.value)
				if step.kind = "write"; round%4 > 0 {
					step.kind, step.expectedValue, in.Expect = "swap", read.value, version
				}
				do(step, in)
			}
		})
	}
	racing.Wait()
	for record, history := range histories {
		if !porcupine.CheckOperations(raceModel.ToModel(), history) {
			t.Errorf("the history of %s is not linearizable: %+v", record, history)
		}
		writeCount := len(slices.DeleteFunc(history, func(op porcupine.Operation) bool {
			return op.Input.(raceStep).kind == "read" || !op.Output.(raceResult).ok
		}))
		if effectCount := len(slices.DeleteFunc(b.ledger.ListEffects(), func(c ledger.Call) bool { return c.ID != record })); effectCount != writeCount {
			t.Errorf("%s: agents were told of %d writes, and the ledger made %d", record, writeCount, effectCount)
		}
	}
	if swaps[true] == 0 || swaps[false] == 0 {
		t.Errorf("there was no race: %v", swaps)
	}
}
