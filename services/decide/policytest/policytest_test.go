package policytest_test

import (
	"encoding/json/jsontext"
	"strings"
	"testing"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/policytest"
)

const startTime = events.Time(1_800_000_000_000_000)

const shopConfig = `observe: true
upstreams:
  shop:
    url: http://shop.invalid
    tools:
      get_order: {release: result.user_id == subject}
      cancel_order:
        scope: orders
        object: {id: args.id, lookup: {tool: get_order, args: {id: args.id}}, owner: object.user_id, require: object.status == "pending"}
      refund:
        facts: {order: {tool: get_order, args: {id: args.id}}}
rules:
  - {name: cancellations, tools: [cancel_order], then: allow}
  - {name: large, tools: [refund], when: args.amount > facts.order.total, then: approve, approvers: {role: finance}}
  - {name: tainted, tools: [send_email], when: tainted, then: deny}
  - {name: delegated, tools: [send_email], when: '"intern" in delegators', then: deny}
  - {name: old, tools: [send_email], when: 'now < timestamp("2020-01-01T00:00:00Z")', then: deny}
`

var shopTools = policytest.Tools{"shop": {
	jsontext.Value(`{"name":"get_order","annotations":{"readOnlyHint":true}}`),
	jsontext.Value(`{"name":"cancel_order"}`),
	jsontext.Value(`{"name":"refund"}`),
	jsontext.Value(`{"name":"send_email","inputSchema":{"properties":{"to":{"type":"string"}}}}`),
}}

func buildSource(t *testing.T, tools policytest.Tools) (*events.CatalogSource, error) {
	t.Helper()
	file, err := config.Parse("writ.yaml", []byte(shopConfig))
	if err != nil {
		t.Fatal(err)
	}
	return tools.BuildCatalogSource(file)
}

// runCase runs a suite with the single case caseYAML, whose default caller is dana with the scope orders.
func runCase(t *testing.T, caseYAML string) policytest.Result {
	t.Helper()
	source, err := buildSource(t, shopTools)
	if err != nil {
		t.Fatal(err)
	}
	suite, err := policytest.ParseSuite("shop.test.yaml", []byte("caller: {subject: dana, actor: clerk, scopes: [orders]}\ncases:\n- {"+caseYAML+"}"))
	if err != nil {
		t.Fatal(err)
	}
	return suite.Run(source, startTime)[0]
}

func TestRunReportsVerdicts(t *testing.T) {
	const cancel = "tool: cancel_order, args: {id: o1}, "
	const refund = "tool: refund, facts: {order: {total: 10}}, "
	for _, test := range []struct{ name, caseYAML, wantCheck, wantText string }{
		{"default for a read", "tool: get_order, expect: allow", "rules", "no rule restricts it"},
		{"default for an effect", "tool: send_email, expect: approve", "rules", "by default an effect needs approval"},
		{"MCP method", "tool: resources/read, upstream: shop, expect: allow", "rules", "no rule restricts it"},
		{"allow rule", cancel + "object: {user_id: dana, status: pending}, expect: allow, rule: cancellations", "rules", `"cancellations" allows`},
		{"other owner", cancel + "object: {user_id: bob}, expect: deny, reason: object_not_authorized", "ownership", "does not belong to the subject"},
		{"missing object", cancel + "missing: true, expect: deny, reason: object_not_authorized", "ownership", "does not belong to the subject"},
		{"false precondition", cancel + "object: {user_id: dana, status: sent}, expect: deny, reason: invalid_state", "state and version", "object.status"},
		{"empty list overrides default scopes", cancel + "caller: {scopes: []}, expect: deny", "scope and grant", "needs the scope orders"},
		{"rule on facts", refund + "args: {id: o1, amount: 11}, expect: approve, rule: large", "rules", "the role finance"},
		{"evaluation error", refund + "args: {id: o1}, expect: deny, reason: policy_denied", "rules", "no such key: amount"},
		{"tainted subject", "tool: send_email, tainted: true, expect: deny, rule: tainted", "rules", "denies the call"},
		{"delegators", "tool: send_email, caller: {delegators: [intern]}, expect: deny, rule: delegated", "rules", "denies the call"},
		{"explicit time", "tool: send_email, now: '2019-01-01T00:00:00Z', expect: deny, rule: old", "rules", "denies the call"},
		{"released result", "tool: get_order, result: {user_id: dana}, expect: allow", "rules", "passes every check"},
		{"withheld result", "tool: get_order, result: {user_id: bob}, expect: withhold", "release", "withheld"},
		{"invalid arguments", "tool: send_email, args: {to: 1}, expect: deny, reason: invalid_arguments", "contract and schema", "/to: got number"},
		{"misspelled tool", "tool: send_mail, expect: deny, reason: unknown_tool", "scope and grant", `did you mean "send_email"?`},
		{"other tenant", "tool: refund, caller: {tenant: acme}, expect: deny, reason: unknown_tool", "scope and grant", "does not serve the tenant acme"},
		{"MCP method without upstream", "tool: resources/read, expect: deny, reason: unknown_tool", "scope and grant", "requires upstream"},
	} {
		t.Run(test.name, func(t *testing.T) {
			result := runCase(t, test.caseYAML)
			if result.Failure != "" {
				t.Fatalf("Failure = %q, want none", result.Failure)
			}
			if got := result.Verdict; got.Check != test.wantCheck || !strings.Contains(got.String(), test.wantText) {
				t.Errorf("got check %q and verdict %q, want check %q and a verdict that contains %q", got.Check, got, test.wantCheck, test.wantText)
			}
		})
	}
}

func TestRunReportsFailures(t *testing.T) {
	for _, test := range []struct{ name, caseYAML, wantFailure string }{
		{"wrong decision", "tool: send_email, expect: allow", "expected allow, got approve"},
		{"wrong reason", "tool: send_email, tainted: true, expect: deny, reason: paused", "expected the reason paused"},
		{"wrong rule", "tool: send_email, tainted: true, expect: deny, rule: old", `expected the rule "old"`},
		{"implicit unknown tool", "tool: send_mail, expect: deny", "add reason: unknown_tool"},
		{"implicit evaluation error", "tool: refund, facts: {order: {}}, expect: deny", "add reason: policy_denied"},
		{"object required", "tool: cancel_order, args: {id: o1}, expect: allow", "provide it as object"},
		{"fact required", "tool: refund, expect: allow", "provide it under facts, as order"},
		{"unused object", "tool: send_email, object: {}, expect: approve", "send_email has no lookup"},
		{"misspelled fact", "tool: refund, facts: {ordr: {}}, expect: allow", `did you mean "order"?`},
		{"missing with object", "tool: cancel_order, missing: true, object: {}, expect: deny", "missing cannot be combined"},
	} {
		t.Run(test.name, func(t *testing.T) {
			got := runCase(t, test.caseYAML)
			if !strings.Contains(got.Failure, test.wantFailure) || got.File != "shop.test.yaml" || got.Line != 3 {
				t.Errorf("got %q at %s:%d, want %q at shop.test.yaml:3", got.Failure, got.File, got.Line, test.wantFailure)
			}
		})
	}
}

func TestParseSuiteRejectsInvalidFiles(t *testing.T) {
	for _, test := range []struct{ name, content, wantError string }{
		{"no cases", "cases: []", "suite.yaml:1: cases: the suite has no cases"},
		{"no tool", "cases:\n- {expect: allow}", "suite.yaml:2: cases[0]: the case has no tool"},
		{"no decision", "cases:\n- {tool: refund}", "suite.yaml:2: cases[0]: the case has no expected decision"},
		{"unknown decision", "cases:\n- {tool: refund, expect: alow}", `did you mean "allow"?`},
		{"unknown key", "cases:\n- {tool: refund, expct: allow}", `did you mean "expect"?`},
	} {
		t.Run(test.name, func(t *testing.T) {
			if _, err := policytest.ParseSuite("suite.yaml", []byte(test.content)); err == nil || !strings.Contains(err.Error(), test.wantError) {
				t.Errorf("ParseSuite() returned %v, want an error that contains %q", err, test.wantError)
			}
		})
	}
}

func TestBuildCatalogSourceRejectsMismatchedTools(t *testing.T) {
	for _, test := range []struct {
		name      string
		tools     policytest.Tools
		wantError string
	}{
		{"missing upstream", policytest.Tools{}, "lack the upstream shop"},
		{"unnamed tool", policytest.Tools{"shop": {jsontext.Value(`{}`)}}, "invalid tool of upstream shop"},
		{"missing tool", policytest.Tools{"shop": shopTools["shop"][:3]}, `writ.yaml:15: rules[2].tools[0]: "send_email" matches no tool`},
	} {
		t.Run(test.name, func(t *testing.T) {
			if _, err := buildSource(t, test.tools); err == nil || !strings.Contains(err.Error(), test.wantError) {
				t.Errorf("BuildCatalogSource() returned %v, want an error that contains %q", err, test.wantError)
			}
		})
	}
}
