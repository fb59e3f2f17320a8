package catalog_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"
	"pgregory.net/rapid"

	"writ/events"
	"writ/services/decide/catalog"
)

func compileInFormat2(t testing.TB, yaml string, definitions ...string) *catalog.Catalog {
	source := newSource(t, yaml, map[string][]string{"shop": definitions})
	source.Format = events.Format2
	return catalog.Compile(source)
}

func TestPatternsMatchAsInJavaScript(t *testing.T) {
	atoms := rapid.SampledFrom([]string{`\s`, `\S`, `[\s]`, `[^\s]`, `[\S]`, `[^\Sa]`, `[a\s-]`, `[\s\S]`, `[^]`, `\\s`, `\p{L}`, `(?!a)`, `\u00a0`, `[[]`, `a`, `\]`})
	characters := rapid.SampledFrom([]rune("as-[]\\ \t\v\x1c\u0085\u00a0\u1680\u180e\u200a\u200b\u2028\u3000\ufeffé😀"))
	rapid.Check(t, func(rt *rapid.T) {
		pattern := "^" + strings.Join(rapid.SliceOfN(atoms, 1, 2).Draw(rt, "atoms"), "") + "$"
		encodedPattern, _ := json.Marshal(pattern)
		tool := compileInFormat2(t, shopConfigPrefix, fmt.Sprintf(`{"name":"t","inputSchema":{"properties":{"v":{"pattern":%s}}}}`, encodedPattern)).FindTool("t")
		reference := regexp2.MustCompile(pattern, regexp2.ECMAScript|regexp2.Unicode)
		for _, text := range rapid.SliceOfN(rapid.StringOfN(characters, 1, 2, -1), 20, 20).Draw(rt, "texts") {
			args, _ := json.Marshal(map[string]string{"v": text})
			if want, _ := reference.MatchString(text); (tool.ValidateArgs(newDoc(string(args))) == nil) != want {
				rt.Fatalf("%s on %+q: got %v, want a match: %t", pattern, text, tool.ValidateArgs(newDoc(string(args))), want)
			}
		}
	})
}

func TestSchemaIsIgnoredOnlyIfNoExpressionReadsArguments(t *testing.T) {
	const ignored = shopConfigPrefix + "    tools: {refund: {schema: ignore%s}}\n%s"
	for _, c := range []struct{ settings, sections, wantFault string }{
		{"", "rules: [{tools: [refund], when: tainted, then: deny}, {tools: [send_email], when: has(args.to), then: deny}]", ""},
		{"", "rules: [{name: limit, tools: [refund], when: args.amount > 5, then: deny}]", `the rule "limit" reads`},
		{"", "rules: [{when: size(args) > 5, then: deny}]", `the rule "rule 1" reads`},
		{", once: [args.payment_id]", "", "settings or quotas"},
		{"", "quotas: [{name: q, tools: [refund], amount: args.amount, max: 5, window: 1h}]", "settings or quotas"},
	} {
		tool := compileInFormat2(t, fmt.Sprintf(ignored, c.settings, c.sections), shopDefinitions...).FindTool("refund")
		if !strings.Contains(tool.Fault, c.wantFault) || c.wantFault == "" && tool.Fault != "" {
			t.Errorf("%+v: got the fault %q", c, tool.Fault)
		}
		if tool.ValidateArgs(newDoc(`{"amount":"9"}`)) != nil || tool.ValidateArgs(newDoc(`[]`)) == nil {
			t.Errorf("%+v: want any object, and only an object, to be valid", c)
		}
	}
}

func TestFormatIsCheckedOnlyIfExpressionReadsArguments(t *testing.T) {
	const definition = `{"name":"send","inputSchema":{"$schema":"http://json-schema.org/draft-07/schema#","properties":{"to":{"type":"string","format":"email"}}}}`
	const rules = `rules: [{tools: [send], when: 'args.to.endsWith("@corp.example")', then: allow}]`
	twoAddresses := newDoc(`{"to":"eve@other.example,ann@corp.example"}`)
	if err := compileInFormat2(t, shopConfigPrefix, definition).FindTool("send").ValidateArgs(twoAddresses); err != nil {
		t.Errorf("without a rule: got %v, expected no error", err)
	}
	tool := compileInFormat2(t, shopConfigPrefix+rules, definition).FindTool("send")
	assertErrorContains(t, "with a rule", tool.ValidateArgs(twoAddresses), "email")
	if err := tool.ValidateArgs(newDoc(`{"to":"ann@corp.example"}`)); err != nil {
		t.Errorf("one address: got %v, expected no error", err)
	}
}
