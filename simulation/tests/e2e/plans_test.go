package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"writ/cmd/writ/shop"
	"writ/events"
	"writ/events/api"
	"writ/services/config"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
)

const compensationSettings = `tools: {pay: {compensate: {tool: refund, args: {id: result.id}}}}`

func (b *bankFixture) newPlanIntent(key, yaml string) api.Intent {
	b.t.Helper()
	plan, err := config.Decode[api.Plan]("plan", []byte(yaml))
	if err != nil {
		b.t.Fatal(err)
	}
	return api.Intent{Plan: plan, Key: key}
}

// formatPaymentSteps returns the YAML of one pay step for each name, with the name as its id argument.
func formatPaymentSteps(names ...string) string {
	var steps []string
	for _, name := range names {
		steps = append(steps, fmt.Sprintf("{name: %s, tool: pay, args: {id: %[1]s}}", name))
	}
	return "steps: [" + strings.Join(steps, ", ") + "]\n"
}

func (b *bankFixture) assertSteps(op *api.Operation, want string) {
	b.t.Helper()
	if got := formatSteps(op); got != want {
		b.t.Fatalf("steps: %s\n want: %s\n%+v", got, want, op.Steps)
	}
}

// waitForSteps polls plan id until formatSteps equals want.
func (b *bankFixture) waitForSteps(id, want string) (op *api.Operation) {
	b.t.Helper()
	testutil.WaitUntil(b.t, "the steps "+want, func() bool {
		op = b.assertState("started")(b.agent.Status(b.ctx, id))
		return formatSteps(op) == want
	})
	return op
}

func (b *bankFixture) assertEffects(want string) {
	b.t.Helper()
	var got []string
	for _, effect := range b.ledger.ListEffects() {
		got = append(got, effect.Tool+":"+effect.ID)
	}
	if strings.Join(got, " ") != want {
		b.t.Fatalf("effects: %v\n want: %s", got, want)
	}
}

func TestPlanComputesArgumentsFromResults(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, allowAllRules)
	in := b.newPlanIntent("k", `steps:
- {name: pay, tool: pay, args: {to: bob}, computed: {id: steps.quote.ref + "-1", amount: steps.quote.total + 0.1}}
- {name: quote, tool: echo, args: {ref: inv, total: 9007199254740993}}`)
	in.Correlation = "ticket-9"
	op := b.call("committed", in)
	b.assertSteps(op, "pay=committed quote=committed")
	assertContains(t, b.ledger.ListEffects()[0].Args, `"amount":9007199254740993.1`, `"id":"inv-1"`, `"to":"bob"`)
	assertContains(t, b.assertState("committed")(b.agent.Status(b.ctx, op.Steps[0].Operation)).Result, "9007199254740993.1")

	if again := b.call("committed", in); !again.Replayed || again.ID != op.ID {
		t.Fatalf("the same key ran the plan again: %+v", again)
	}
	in.Plan.Steps[0].Args = []byte(`{"to":"eve"}`)
	assertContains(t, b.call("not_started idempotency_conflict", in).Detail, "/steps/0/args/to")
	b.assertEffects("pay:inv-1")

	_, err := b.ConnectBus(b.MintAgentToken("bob", "clerk")).Status(b.ctx, op.ID)
	assertRefusal(t, err, events.NotFound, "")

	op = b.call("failed step_failed", b.newPlanIntent("missing", `steps:
- {name: quote, tool: echo}
- {name: pay, tool: pay, computed: {id: steps.quote.ref}}`))
	b.assertSteps(op, "quote=committed pay=not_started")
	assertContains(t, op.Steps[1].Detail, "computed.id")
}

func TestInvalidPlanIsRefusedBeforeFirstStep(t *testing.T) {
	t.Parallel()
	b := startBank(t, "tools: {refund: {scope: refunds}}", allowAllRules)
	const first = "steps:\n- {name: a, tool: pay, args: {id: a}}\n- "
	for yaml, want := range map[string][2]string{
		"steps: []": {"invalid_arguments", "0 steps, expected 1 to 4096"},
		first + "{name: b, tool: echo, after: [c]}\n- {name: c, tool: echo, computed: {x: steps.b.x}}": {"invalid_arguments", "b needs c needs b"},
		first + "{name: b, tool: echo, after: [b]}":                                                    {"invalid_arguments", "b needs b"},
		first + "{name: b, tool: echo, computed: {x: steps.aa.id}}":                                    {"invalid_arguments", "no step aa"},
		first + "{name: b, tool: echo, computed: {x: 'steps[subject]'}}":                               {"invalid_arguments", "steps.NAME"},
		first + "{name: b, tool: echo, computed: {x: args.x}}":                                         {"invalid_arguments", "args is not available here"},
		first + "{name: b, tool: echo, computed: {x: '1 +'}}":                                          {"invalid_arguments", "computed.x"},
		first + "{name: b, tool: pay, args: {id: '${steps.a.id}'}}":                                    {"invalid_arguments", "move the argument to computed"},
		first + "{name: b, tool: pay, args: {id: steps.a.id}}":                                         {"invalid_arguments", "move the argument to computed"},
		first + "{name: a, tool: echo}":                                                                {"invalid_arguments", "both named a"},
		first + "{tool: echo}":                                                                         {"invalid_arguments", "step 2 needs a name"},
		first + "{name: b, tool: pay, args: {id: 5}}":                                                  {"invalid_arguments", "step b: /id"},
		first + "{name: b, tool: pay, args: [1], computed: {id: steps.a.id}}":                          {"invalid_arguments", "must be a JSON object"},
		first + "{name: b, tool: pay, args: {to: 5}, computed: {id: steps.a.id}}":                      {"invalid_arguments", "step b: /to"},
		first + "{name: b, tool: pay, computed: {to: steps.a.id}}":                                     {"invalid_arguments", `"id" is missing`},
		first + "{name: b, tool: pay, args: {id: b}, computed: {id: steps.a.id}}":                      {"invalid_arguments", "both literal and computed"},
		first + "{name: b, tool: pay, args: {id: b}, computed: {too: steps.a.id}}":                     {"invalid_arguments", "no argument too"},
		first + "{name: b, tool: echo}\ndeadline: soon":                                                {"invalid_arguments", "deadline"},
		first + "{name: b, tool: echo}\nparallel: 65":                                                  {"invalid_arguments", "parallel"},
		first + "{name: b, tool: pya}":                                                                 {"unknown_tool", "pya"},
		first + "{name: b, tool: writ_plan}":                                                           {"unknown_tool", "writ_plan"},
		first + "{name: b, tool: refund, args: {id: a}}":                                               {"insufficient_scope", "refunds"},
	} {
		op, err := b.agent.Call(b.ctx, b.newPlanIntent("k", yaml))
		if err != nil || formatState(op.State, op.Reason) != "not_started "+want[0] || !strings.Contains(op.Detail, want[1]) {
			t.Errorf("%s\nwant %v, got %+v, %v", yaml, want, op, err)
		}
	}
	b.call("not_started request_incomplete", b.newPlanIntent("", formatPaymentSteps("a")))
	both := b.newPlanIntent("k", formatPaymentSteps("a"))
	both.Tool = "pay"
	_, err := b.agent.Call(b.ctx, both)
	assertRefusal(t, err, events.InvalidRequest, "cannot have its own tool")

	reader, _ := b.delegate(b.agent, events.Delegation{Actor: "reader", Tools: []string{"echo"}})
	b.assertState("not_started insufficient_scope")(reader.Call(b.ctx, b.newPlanIntent("k", first+"{name: b, tool: echo}")))
	if calls := b.ledger.ListCalls(); len(calls) > 0 {
		t.Fatalf("the ledger got %+v", calls)
	}
}

func TestPlanReferencesAreCheckedAgainstOutputSchemas(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(shop.NewInMemory())
	t.Cleanup(server.Close)
	b := startBankWithConfig(t, nil, "upstreams: {shop: {url: "+server.URL+"}}")
	assertContains(t, b.call("not_started invalid_arguments", b.newPlanIntent("k", `steps:
- {name: order, tool: get_order, args: {order_id: "1"}}
- {name: refund, tool: refund, args: {amount: 1}, computed: {payment_id: steps.order.paymentid}}`)).Detail, "paymentid", `"payment_id"`)
}

func TestPlanCompensatesInReverseOrder(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, allowAllRules)
	b.ledger.InjectFaults("pay", "c", fault.FailBefore, fault.FailBefore)
	op := b.call("compensated step_failed", b.newPlanIntent("k", formatPaymentSteps("a", "b", "c", "d")+"compensate: true"))
	b.assertSteps(op, "a=compensated/committed b=compensated/committed c=failed d=not_started")
	b.assertEffects("pay:a pay:b refund:b refund:a")

	b.assertSteps(b.call("failed step_failed", b.newPlanIntent("unasked", formatPaymentSteps("e", "c"))), "e=committed c=failed")
	b.assertCommitCount("refund", "e", 0)

	// A failed compensation prevents the compensation of the steps that it depends on.
	b.ledger.InjectFaults("pay", "i", fault.FailBefore)
	b.ledger.InjectFaults("refund", "g", fault.FailBefore)
	op = b.call("failed step_failed", b.newPlanIntent("stuck", formatPaymentSteps("f", "g", "h", "i")+"compensate: true"))
	b.assertSteps(op, "f=committed g=committed/failed h=compensated/committed i=failed")
	assertContains(t, op.Detail, "step i did not commit", "step g has committed")

	// An effect without a compensation remains, so the plan ends as failed.
	b.ledger.InjectFaults("pay", "l", fault.FailBefore)
	op = b.call("failed step_failed", b.newPlanIntent("mail", `compensate: true
steps: [{name: j, tool: pay, args: {id: j}}, {name: k, tool: use, args: {id: k}}, {name: l, tool: pay, args: {id: l}}]`))
	b.assertSteps(op, "j=compensated/committed k=committed/not_started l=failed")
}

func TestUnknownStepBlocksDependents(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, allowAllRules)
	b.ledger.InjectFaults("pay", "b", fault.DisconnectAfter)
	op := b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("k", `parallel: 2
compensate: true
steps:
- {name: a, tool: pay, args: {id: a}}
- {name: b, tool: pay, args: {id: b}, after: [a]}
- {name: c, tool: pay, args: {id: c}, after: [b]}
- {name: x, tool: pay, args: {id: x}, after: [a]}`)))
	b.waitForSteps(op.ID, "a=committed b=outcome_unknown c=pending x=committed")
	b.assertState("started")(b.agent.Cancel(b.ctx, op.ID))
	b.assertSteps(b.waitForSettled("failed step_unknown", op.ID), "a=committed b=outcome_unknown c=not_started x=compensated/committed")
	b.assertCommitCount("refund", "a", 0)
	b.assertCommitCount("refund", "b", 0)

	// The plan continues after the step is resolved manually.
	b.ledger.InjectFaults("pay", "d", fault.InternalAfter)
	op = b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("resolved", formatPaymentSteps("d", "e"))))
	b.sendAction("resolve", b.waitForSteps(op.ID, "d=outcome_unknown e=pending").Steps[0].Operation, `{"as":"committed"}`)
	b.assertSteps(b.waitForSettled("committed", op.ID), "d=committed e=committed")
	b.assertCommitCount("pay", "d", 1)
}

func TestStepDoesNotAttachToIdenticalOperation(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, allowAllRules)
	b.ledger.InjectFaults("pay", "seat", fault.DisconnectAfter)
	b.ledger.InjectFaults("echo", "later", fault.StallBefore)
	op := b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("twice", `parallel: 2
steps:
- {name: a, tool: pay, args: {id: seat}}
- {name: w, tool: echo, args: {id: later}}
- {name: b, tool: pay, args: {id: seat}, after: [w]}`)))
	unknown := b.waitForSteps(op.ID, "a=outcome_unknown w=started b=pending").Steps[0].Operation
	b.ledger.ReleaseStalls("echo", "later")
	b.waitForSteps(op.ID, "a=outcome_unknown w=committed b=committed")

	other := b.call("failed step_failed", b.newPlanIntent("other", formatPaymentSteps("seat")+"compensate: true"))
	if step := other.Steps[0]; step.Reason != events.OnceHeld || !strings.Contains(step.Detail, unknown) {
		t.Errorf("another plan's step got %+v", step)
	}
	b.sendAction("resolve", unknown, `{"as":"committed"}`)
	b.waitForSettled("committed", op.ID)
	b.assertEffects("pay:seat pay:seat")
	b.assertLogVerifies()
}

func TestPlanWaitsDuringPauseAndStopsOnErasure(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, allowAllRules)
	// runCommandDuringFirstStep runs command while the plan's first step is blocked at the tool.
	runCommandDuringFirstStep := func(first, plan string, command ...string) string {
		b.ledger.InjectFaults("pay", first, fault.StallBefore)
		op := b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent(first, plan)))
		b.waitForToolCall("pay", first)
		b.MustRun(command...)
		b.ledger.ReleaseStalls("pay", first)
		return op.ID
	}
	id := runCommandDuringFirstStep("a", formatPaymentSteps("a", "b"), "pause", "--effects")
	b.waitForSteps(id, "a=committed b=pending")
	b.call("not_started paused", newIntentForID("pay", "alone"))
	b.MustRun("resume", "--effects")
	b.assertSteps(b.waitForSettled("committed", id), "a=committed b=committed")

	id = runCommandDuringFirstStep("c", formatPaymentSteps("c", "d")+"compensate: true", "pause", "--effects")
	b.waitForSteps(id, "c=committed d=pending")
	b.assertState("started")(b.agent.Cancel(b.ctx, id))
	b.MustRun("resume", "--effects")
	b.assertSteps(b.waitForSettled("compensated cancelled", id), "c=compensated/committed d=not_started")

	b.assertSteps(b.waitForSettled("failed step_failed", runCommandDuringFirstStep("e", formatPaymentSteps("e", "f"), "erase", "--subject", "ann")), "e=committed f=not_started")
	b.assertEffects("pay:a pay:b pay:c refund:c pay:e")
}

func TestPlanEnforcesParallelismDeadlineAndCancellation(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, allowAllRules)
	for _, id := range []string{"a", "b", "c", "slow"} {
		b.ledger.InjectFaults("pay", id, fault.StallBefore)
	}
	op := b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("k", formatPaymentSteps("a", "b", "c", "d")+"parallel: 2\ncompensate: true")))
	b.waitForSteps(op.ID, "a=started b=started c=pending d=pending")
	b.ledger.ReleaseStalls("pay", "b")
	b.waitForSteps(op.ID, "a=started b=committed c=started d=pending")
	b.assertState("started")(b.agent.Cancel(b.ctx, op.ID))
	b.ledger.ReleaseStalls("pay", "a")
	b.ledger.ReleaseStalls("pay", "c")
	b.assertSteps(b.waitForSettled("compensated cancelled", op.ID), "a=compensated/committed b=compensated/committed c=compensated/committed d=not_started")

	op = b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("late", formatPaymentSteps("slow", "never")+"deadline: 3s")))
	b.waitForToolCall("pay", "slow")
	seen := events.Now()
	testutil.WaitUntil(t, "the deadline", func() bool { return events.Now().Sub(seen).Seconds() > 3 })
	b.ledger.ReleaseStalls("pay", "slow")
	b.assertSteps(b.waitForSettled("failed deadline_passed", op.ID), "slow=committed never=not_started")
}

func TestPlanApprovalCoversOnlyLiteralSteps(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, "rules: [{tools: [pay], when: 'args.id == \"forbidden\"', then: deny}]")
	op := b.call("awaiting_approval", b.newPlanIntent("k", `approve: true
steps:
- {name: a, tool: pay, args: {id: a, amount: 5}}
- {name: b, tool: pay, args: {id: b}, computed: {amount: steps.a.args.amount * 100}}`))
	assertContains(t, b.SendHTTP(b.userToken, http.MethodGet, "/v1/approvals", "").Body, op.ID, `"amount":5`, "steps.a.args.amount * 100")
	b.assertEffects("")
	b.sendAction("approve", op.ID, "")
	testutil.WaitUntil(t, "the plan to start", func() bool { return b.ledger.CountCommitted("pay", "a") == 1 })
	step := b.waitForSteps(op.ID, "a=committed b=awaiting_approval").Steps[1].Operation
	assertContains(t, b.SendHTTP(b.userToken, http.MethodGet, "/v1/operations/"+step, "").Body, `"amount":500`)
	b.sendAction("approve", step, "")
	b.waitForSettled("committed", op.ID)
	b.assertEffects("pay:a pay:b")

	op = b.call("awaiting_approval", b.newPlanIntent("denied", formatPaymentSteps("forbidden")+"approve: true"))
	b.sendAction("approve", op.ID, "")
	if op = b.waitForSettled("failed step_failed", op.ID); op.Steps[0].Reason != events.PolicyDenied {
		t.Fatalf("an approved plan got past a rule: %+v", op.Steps)
	}

	// A step that awaits approval is cancelled when its plan fails.
	op = b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("siblings", formatPaymentSteps("c", "d")+"parallel: 2")))
	b.sendAction("deny", b.waitForSteps(op.ID, "c=awaiting_approval d=awaiting_approval").Steps[0].Operation, "")
	op = b.waitForSettled("failed step_failed", op.ID)
	b.assertSteps(op, "c=not_started d=not_started")
	assertContains(t, op.Detail, "step c")
}

func TestPlanResumesAfterCrash(t *testing.T) {
	t.Parallel()
	b := startBank(t, `tools: {pay: {compensate: {tool: refund, args: {id: args.id}},
  reconcile: {tool: find, args: {id: args.id}, committed: result.found}},
  refund: {reconcile: {tool: find, args: {id: args.id}, committed: result.refunded}}}`, allowAllRules)
	b.ledger.InjectFaults("pay", "b", fault.StallAfter)
	b.ledger.InjectFaults("pay", "a-d", fault.FailBefore)
	b.ledger.InjectFaults("refund", "b", fault.StallAfter)
	op := b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("k", `compensate: true
steps:
- {name: a, tool: pay, args: {id: a}}
- {name: b, tool: pay, args: {id: b}}
- {name: c, tool: pay, computed: {id: steps.a.id + "-c"}}
- {name: d, tool: pay, computed: {id: steps.a.id + "-d"}}`)))
	for _, tool := range []string{"pay", "refund"} {
		testutil.WaitUntil(t, tool+" b", func() bool { return b.ledger.CountCommitted(tool, "b") == 1 })
		b.Restart()
	}
	b.assertSteps(b.waitForSettled("compensated step_failed", op.ID), "a=compensated/committed b=compensated/response_lost c=compensated/committed d=failed")
	b.assertEffects("pay:a pay:b pay:a-c refund:a-c refund:b refund:a")
}

func TestPlanResumesAfterGracefulStop(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, "")
	op := b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent("k", formatPaymentSteps("a"))))
	step := b.waitForSteps(op.ID, "a=awaiting_approval").Steps[0].Operation
	b.Stop()
	b.Start()
	b.sendAction("approve", step, "")
	b.waitForSettled("committed", op.ID)
}

func TestFollowStreamsLargePlanIncrementally(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, allowAllRules)
	plan := &api.Plan{Parallel: 32}
	for i := range 1000 {
		step := api.Step{Name: fmt.Sprint("s", i), Tool: "echo", Args: []byte(`{"n":0}`)}
		if i >= 20 {
			step.Args, step.Computed = nil, map[string]string{"n": fmt.Sprintf("steps.s%d.n + 1", i-20)}
		}
		plan.Steps = append(plan.Steps, step)
	}
	plan.Steps[0].Args = []byte(`{"n":0,"id":"gate"}`)
	b.ledger.InjectFaults("echo", "gate", fault.StallBefore)
	op := b.assertState("started")(b.agent.Submit(b.ctx, api.Intent{Plan: plan, Key: "k"}))
	partial := 0
	for update, err := range b.agent.Follow(b.ctx, op.ID) {
		if op = update; err != nil {
			t.Fatal(err)
		}
		b.ledger.ReleaseStalls("echo", "gate")
		if n := len(op.Steps); n > 0 && n < 1000 {
			partial++
		}
	}
	if op.State != events.Committed || partial == 0 || len(op.Steps) != 1000 || slices.ContainsFunc(op.Steps, func(s api.StepStatus) bool { return s.State != events.Committed }) {
		t.Fatalf("after %d partial updates the plan is %s: %s", partial, op.State, op.Detail)
	}
	assertContains(t, b.assertState("committed")(b.agent.Status(b.ctx, op.Steps[999].Operation)).Result, `{"n":49}`)
	if n := len(b.ledger.ListCalls()); n != 1000 {
		t.Fatalf("the ledger got %d calls", n)
	}
}

func TestPlanOverHTTP(t *testing.T) {
	t.Parallel()
	b := startBank(t, compensationSettings, allowAllRules)
	r := b.SendHTTP(b.token, http.MethodPost, "/v1/intents", `{"key":"k","plan":{"steps":[{"name":"a","tool":"pay","args":{"id":"a"}}]}}`)
	b.assertSteps(b.assertState("committed")(new(harness.DecodeJSON[api.Operation](t, r.Body)), nil), "a=committed")
}
