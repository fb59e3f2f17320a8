package decide_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"writ/events"
	"writ/events/logentry"
	"writ/services/decide"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
	"writ/services/decide/policytest"
)

const quotaBaseConfig = "tenants: ['*']\nrules: [{then: allow}]\n"

// callPay calls pay with args as an agent of tenant, and returns the operation.
func callPay(t testing.TB, p *policytest.Partition, tenant, args string) *events.Op {
	t.Helper()
	agent := &events.Principal{Tenant: tenant, Subject: "alice", Actor: "clerk", GrantID: tenant}
	call, _, err := p.PrepareCall(agent, "pay", "", []byte(args), strconv.Itoa(len(p.Records)))
	if err != nil {
		t.Fatal(err)
	}
	response, err := p.ExecuteCommand(&events.Command{Principal: agent, Call: call})
	if err != nil {
		t.Fatal(err)
	}
	return response.Op
}

func TestQuotaEditsPreserveOrRefuseLiveCharges(t *testing.T) {
	const activeQuota = "quotas: [{name: a, tools: [pay], key: args.id, max: 1, window: 1h}]"
	for _, c := range []struct {
		name, config string
		delay        time.Duration
		// want is "refused" if the edit is refused, and otherwise the state of another call for the same key.
		want string
	}{
		{"a longer window", "quotas: [{name: a, tools: [pay], key: args.id, max: 1, window: 2h}]", time.Minute, "not_started"},
		{"a longer window after expiry", "quotas: [{name: a, tools: [pay], key: args.id, max: 1, window: 2h}]", time.Hour, "started"},
		{"a shorter window", "quotas: [{name: a, tools: [pay], key: args.id, max: 1, window: 1m}]", time.Minute, "started"},
		{"a greater max", "quotas: [{name: a, tools: [pay], key: args.id, max: 2, window: 1h}]", 0, "started"},
		{"a new name", "quotas: [{name: b, tools: [pay], key: args.id, max: 1, window: 1h}]", 0, "refused"},
		{"a new name after expiry", "quotas: [{name: b, tools: [pay], key: args.id, max: 1, window: 1h}]", time.Hour, "started"},
		{"a declared new name", "quotas: [{name: b, renamed_from: [a], tools: [pay], key: args.id, max: 1, window: 1h}]", 0, "not_started"},
		{"a new key", "quotas: [{name: a, tools: [pay], max: 1, window: 1h}]", 0, "refused"},
		{"a declared new key", "quotas: [{name: a, renamed_from: [a], tools: [pay], key: 'args[\"id\"]', max: 1, window: 1h}]", 0, "not_started"},
		{"a discarded key", "discard_state: [quotas/a]\nquotas: [{name: a, tools: [pay], key: subject, max: 1, window: 1h}]", 0, "started"},
		{"a removal", "", 0, "refused"},
		{"a declared removal", "discard_state: [quotas/a]", 0, "started"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := openTestPartition(t, quotaBaseConfig+activeQuota).Partition
			callPay(t, p, "north", `{"id":"alice"}`)
			source, err := buildBankSource(quotaBaseConfig + c.config)
			if err != nil {
				t.Fatal(err)
			}
			p.Now = p.Now.Add(c.delay)
			got := "refused"
			if _, err = p.ExecuteCommand(&events.Command{System: &events.System{Configure: &events.Configure{Policy: source.Policy}}}); err == nil {
				got = string(callPay(t, p, "north", `{"id":"alice","n":2}`).State)
			}
			if got != c.want || err != nil && !strings.Contains(err.Error(), "add quotas/a to discard_state") {
				t.Errorf("got %s with error %v, want %s", got, err, c.want)
			}
		})
	}
}

func TestQuotaRetryTimeIsExactForEachTenant(t *testing.T) {
	p := openTestPartition(t, quotaBaseConfig+"quotas: [{name: hourly, max: 1, window: 1h}, {name: daily, max: 1, window: 1d}]").Partition
	callPay(t, p, "north", `{"n":1}`)
	if op := callPay(t, p, "south", `{"n":1}`); op.State != events.Started {
		t.Errorf("another tenant's call: got %s, want started", op.State)
	}
	retryAt := decide.FindQuotaRetryTime(callPay(t, p, "north", `{"n":2}`))
	if want := startTime.Add(24 * time.Hour); retryAt != want {
		t.Fatalf("got the retry time %s, want %s", retryAt, want)
	}
	for _, c := range []struct {
		now  events.Time
		want events.State
	}{{retryAt - 1, events.NotStarted}, {retryAt, events.Started}} {
		p.Now = c.now
		if got := callPay(t, p, "north", `{"n":2}`).State; got != c.want {
			t.Errorf("at %d: got %s, want %s", c.now, got, c.want)
		}
	}
}

func TestQuotaChargesCallThatWaitedInRestoredBackup(t *testing.T) {
	p := openTestPartition(t, "tenants: ['*']\nquotas: [{name: a, tools: [pay], max: 1, window: 1h}]").Partition
	op := callPay(t, p, "north", `{"n":1}`)
	p.Now = p.Now.Add(time.Second)
	if _, err := p.ExecuteCommand(&events.Command{System: &events.System{Restore: new(events.Restore)}}); err != nil {
		t.Fatal(err)
	}
	charge := op.Details.Quotas[0]
	if p.State.MeasureQuotaCharge(&charge, p.Now); op.State != events.OutcomeUnknown || charge.Used != "1" {
		t.Errorf("got %s with the usage %q, want outcome_unknown with 1", op.State, charge.Used)
	}
}

func TestQuotaConfigurationErrorsAndWarningsNameTheirKey(t *testing.T) {
	const facts = "tools: {pay: {facts: {day: {tool: get}}%s}}\nrules: [{tools: [pay], when: %q, then: deny}]\n"
	for config, want := range map[string]string{
		"tools: {}\nquotas: [{name: a, max: -1, window: 1h}]":                                 "quotas[0].max: expected a decimal",
		"tools: {}\nquotas: [{name: a, max: 1}]":                                              "window",
		"tools: {}\nquotas: [{name: a, max: 1, window: 1h, then: allow}]":                     "quotas[0].then",
		"tools: {}\nquotas: [{name: a, max: 1, window: 1h, approvers: {role: r}}]":            "quotas[0].approvers",
		"tools: {}\nquotas: [{name: a, max: 1, window: 1h}, {name: a, max: 2, window: 1h}]":   "quotas[1].name",
		"tools: {}\nquotas: [{name: a, tools: [pey], max: 1, window: 1h}]":                    `quotas[0].tools[0]: "pey" matches no tool`,
		"tools: {}\nquotas: [{name: a, tools: [cancel], amount: args.m, max: 1, window: 1h}]": "quotas[0].amount",
		"tools: {}\nquotas: [{name: a, key: actor, max: 1, window: 1h}]":                      "warning: quotas[0].key",
		fmt.Sprintf(facts, "", "facts.day.total + args.n > 500"):                              "warning: rules[0].when: the rule limits an amount by facts",
		fmt.Sprintf(facts, "", "size(facts.day.items.filter(x, x.paid)) >= 3"):                "warning: rules[0].when",
		fmt.Sprintf(facts, "", "facts.day.closed && args.n > 0"):                              "valid",
		fmt.Sprintf(facts, ", object: {id: args.id}", "facts.day.total + args.n > 500"):       "valid",
	} {
		got := "valid"
		if source, err := buildBankSource(config); err != nil {
			got = err.Error()
		} else if compiled := catalog.Compile(source); len(compiled.Warnings) > 0 {
			got = "warning: " + compiled.Warnings.Error()
		}
		if !strings.Contains(got, want) || want == "valid" && got != want {
			t.Errorf("%s\ngot %q, want %q", config, got, want)
		}
	}
}

// BenchmarkDecideQuota measures the leader's work for one call: deciding and applying its start and its outcome, and saving the
// state. Each quota window holds 100,000 charges.
func BenchmarkDecideQuota(b *testing.B) {
	const quotaFormat = "quotas: [{name: a, tools: [pay], key: %s, amount: args.amount, max: 1000000000, window: 100s}]"
	for _, c := range [][2]string{{"plain", ""}, {"one key", fmt.Sprintf(quotaFormat, "args.account")}, {"unique keys", fmt.Sprintf(quotaFormat, "args.n")}} {
		b.Run(c[0], func(b *testing.B) {
			source, err := buildBankSource(quotaBaseConfig + c[1])
			if err != nil {
				b.Fatal(err)
			}
			p, err := policytest.NewPartition(source, startTime)
			if err != nil {
				b.Fatal(err)
			}
			ref := events.NewRef(uint64(len(p.Records)+1), 0)
			applyCommand := func(cmd *events.Command) {
				decision, err := p.Decide(cmd, p.Now)
				if err != nil || decision.Refused {
					b.Fatalf("got the decision %+v and error %v, want no refusal", decision, err)
				}
				ref++
				p.State.Apply(ref, decision.BuildRecord(cmd, p.Now))
			}
			agent := &events.Principal{Tenant: "north", Subject: "alice", Actor: "clerk", GrantID: "agent"}
			b.ReportAllocs()
			for n := 0; b.Loop(); n++ {
				p.Now = p.Now.Add(time.Millisecond)
				id, args := fmt.Sprintf("op%09d", n), fmt.Appendf(nil, `{"account":"a","amount":12.25,"n":%d}`, n)
				call, _, err := p.PrepareCall(agent, "pay", "", args, id)
				if n%1000 == 0 && err == nil {
					err = p.State.Save(logentry.Head{})
				}
				if err != nil {
					b.Fatal(err)
				}
				call.ParsedArgs = expr.NewDoc(args)
				applyCommand(&events.Command{ID: id, Principal: agent, Call: call})
				applyCommand(&events.Command{Report: &events.Report{OpID: id, WorkID: ref, Outcome: events.Succeeded}})
			}
		})
	}
}
