package catalog_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

func TestEvaluateRules(t *testing.T) {
	c := mustCompileShop(t, `rules:
- {name: refunds, tools: refund, when: args.amount <= 1000, then: allow}
- {name: large, tools: refund, when: args.amount > 500, then: approve, approvers: {role: finance}}
- {tools: refund, when: args.amount > 900, then: approve, approvers: {subjects: [cfo]}}
- {name: outside, when: 'has(args.to) && !args.to.endsWith("@example.com")', then: deny}
- {name: careless, tools: "*_order", when: args.full == true && actor != "", then: deny}
- {name: no-resources, tools: resources/*, then: deny}`)
	for _, v := range [][3]string{
		{"refund", `{"amount":49.5}`, "allow refunds 0 false"},
		{"refund", `{"amount":500.000000000000000001}`, "approve large 1 false"},
		{"refund", `{"amount":950}`, "approve large 2 false"},
		{"refund", `{"amount":"5"}`, "deny refunds 0 true"},
		{"send_email", `{"to":"a@example.com"}`, "approve  0 false"},
		{"send_email", `{"to":"a@example.org"}`, "deny outside 0 false"},
		{"get_order", `{"full":false}`, "allow  0 false"},
		{"cancel_order", `{}`, "deny careless 0 true"},
	} {
		got := c.FindTool(v[0]).EvaluateRules(&expr.Vars{Args: newDoc(v[1]), Actor: "bot"})
		if summary := fmt.Sprintf("%s %s %d %t", got.Decision, got.Rule, len(got.Approvers), got.Err != nil); summary != v[2] {
			t.Errorf("%s %s: got %s, want %s", v[0], v[1], summary, v[2])
		}
	}
	if !c.FindMethod("shop", "resources/read").IsAlwaysDenied() || c.FindMethod("shop", "prompts/get").IsAlwaysDenied() || c.FindTool("send_email").IsAlwaysDenied() {
		t.Error("IsAlwaysDenied is wrong: want true only for resources/read, which has an unconditional deny rule")
	}
	if !c.FindTool("cancel_order").ReadsCaller || c.FindTool("refund").ReadsCaller {
		t.Error("ReadsCaller is wrong: want true for cancel_order and false for refund")
	}
}

// Prefixing a condition with "true && " preserves its meaning and excludes the rule from the index.
func TestRuleIndexPreservesVerdicts(t *testing.T) {
	term := rapid.SampledFrom([]string{`subject == "a"`, `"b" == subject`, `args.kind == "a"`, `args.kind == ""`, `args.amount > 5`, `(subject == "a" || tainted)`})
	rapid.Check(t, func(r *rapid.T) {
		indexed, unindexed := "rules:\n", "rules:\n"
		for range rapid.IntRange(1, 6).Draw(r, "rules") {
			when := strings.Join(rapid.SliceOfN(term, 1, 2).Draw(r, "when"), " && ")
			then := rapid.SampledFrom([]string{"allow", "deny", "approve", "approve, approvers: {role: x}"}).Draw(r, "then")
			indexed += fmt.Sprintf("- {when: '%s', then: %s}\n", when, then)
			unindexed += fmt.Sprintf("- {when: 'true && %s', then: %s}\n", when, then)
		}
		vars := &expr.Vars{
			Subject: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(r, "subject"), Tainted: rapid.Bool().Draw(r, "tainted"),
			Args: newDoc(rapid.SampledFrom([]string{`{}`, `{"kind":"a","amount":9}`, `{"kind":"","amount":1}`, `{"kind":1}`, `{"amount":9}`}).Draw(r, "args")),
		}
		got, want := mustCompileShop(t, indexed).FindTool("refund").EvaluateRules(vars), mustCompileShop(t, unindexed).FindTool("refund").EvaluateRules(vars)
		if got.Decision != want.Decision || got.Rule != want.Rule || !reflect.DeepEqual(got.Approvers, want.Approvers) {
			r.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func generateThousandRules() (rules string, definitions []string) {
	rules = "rules:\n- {tools: refund, when: args.amount <= 50, then: allow}\n"
	for i := range 1000 {
		rules += fmt.Sprintf("- {when: 'subject == \"user%d\" && args.amount > %d', then: deny}\n", i, 100+i)
		definitions = append(definitions, fmt.Sprintf(`{"name":"t%d","inputSchema":{"properties":{"amount":{"type":"number"}}}}`, i))
	}
	return rules, definitions
}

func BenchmarkRecompileThousandRules(b *testing.B) {
	rules, definitions := generateThousandRules()
	s := newSource(b, shopConfigPrefix+rules, map[string][]string{"shop": append(definitions, shopDefinitions...)})
	catalog.Compile(s)
	for b.Loop() {
		catalog.Compile(s)
	}
}

func BenchmarkEvaluateThousandRules(b *testing.B) {
	rules, _ := generateThousandRules()
	tool, vars := mustCompileShop(b, rules).FindTool("refund"), &expr.Vars{Subject: "user7", Args: newDoc(`{"amount":49.5}`)}
	for b.Loop() {
		if got := tool.EvaluateRules(vars); got.Decision != config.Allow {
			b.Fatal(got)
		}
	}
}

func BenchmarkValidateArgs(b *testing.B) {
	tool, args := mustCompileShop(b, "").FindTool("refund"), []byte(`{"payment_id":"pay_1234567","amount":49.5,"kind":"full"}`)
	for b.Loop() {
		if err := tool.ValidateArgs(expr.NewDoc(args)); err != nil {
			b.Fatal(err)
		}
	}
}
