package expr_test

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"writ/services/decide/expr"
)

func newDoc(s string) *expr.Doc { return expr.NewDoc([]byte(s)) }

func evaluate(src, args string) (string, error) {
	p, err := expr.CompileUnscoped(src)
	if err != nil {
		return "", err
	}
	out, err := p.EvalJSON(&expr.Vars{Args: newDoc(args), Subject: "dana", Roles: []string{"finance"}, Now: time.Unix(86400, 0)})
	return string(out), err
}

func TestEvaluateValuesAndErrors(t *testing.T) {
	const args = `{"whole":50,"half":49.5,"also":5e1,"id":9007199254740993,"huge":123456789012345678901234567890,
		"over":50.000000000000000001,"vast":1e999999,"price":"19.99","path":"/work/../etc/x","nothing":null,
		"items":[{"n":2,"p":0.1},{"n":1,"p":0.2}],"o":{"z":1.50,"a":9007199254740993}}`
	for src, want := range map[string]string{
		`[args.whole * 2, args.half * 2, args.whole / 4, args.half % 2, -args.half, 7 % 4]`:                                           `[100,99,12.5,1.5,-49.5,3]`,
		`[args.whole <= 50, args.half <= 50, args.over <= 50, 50 >= args.over]`:                                                       `[true,true,false,false]`,
		`[args.also == 50, args.whole == 50.0, args.over == 50, args.whole in [50.0]]`:                                                `[true,true,false,true]`,
		`[args.id == 9007199254740992, args.id > 9007199254740992.0, args.id in [9007199254740992.0], args.id == 9007199254740993.0]`: `[false,true,false,true]`,
		`[args.id, args.huge + 1, args.vast, 9223372036854775807 + 1, 18446744073709551615u]`:                                         `[9007199254740993,1.23456789012345678901234567891e+29,1e+999999,9223372036854775808,18446744073709551615]`,
		`["é", 0.1 + 0.2 == 0.3, 1 / 3 * 3, 1 / 3, -0.5, 2 - .5, - 1.5e0, args.over == 50.000000000000000001]`:                        `["é",true,1,0.3333333333333333333333333333333334,-0.5,1.5,-1.5,true]`,
		`[double(args.price) * 3, int(args.half), string(args.id), string(1.0), int("007")]`:                                          `[59.97,49,"9007199254740993","1",7]`,
		`args.items.map(i, i.n * i.p).sum()`:                                                                                          `0.4`,
		`args.items.filter(i, i.n > 1).size() * 1.5`:                                                                                  `1.5`,
		`[args.o, args.o.map(k, k), {"b": 1, "a": 2, "c": 3}.map(k, k)]`:                                                              `[{"z":1.50,"a":9007199254740993},["a","z"],["a","b","c"]]`,
		`[args.o == {"a": args.id, "z": 1.5}, {"a": args.id}.a, args.items[1].n]`:                                                     `[true,9007199254740993,1]`,
		`[has(args.x), has(object.x), object == null, args.nothing == null]`:                                                          `[false,false,true,true]`,
		`[args.?x.orValue(7), args.?whole.orValue(7), "o" in args]`:                                                                   `[7,50,true]`,
		`args.?x`: `null`,
		`[args.path.cleanPath(), " Aé ".trim().lowerAscii(), "a-b".split("-").join("+"), "#1".replace("#", "")]`:  `["/etc/x","aé","a+b","1"]`,
		`[args.path.matches("^/w.*x$"), "finance" in roles, subject + "!", now + duration("1h"), now.getHours()]`: `[true,true,"dana!","1970-01-02T01:00:00Z",0]`,
	} {
		if got, err := evaluate(src, args); err != nil || got != want {
			t.Errorf("%s:\n got %s, %v\nwant %s", src, got, err, want)
		}
	}
	for src, want := range map[string]string{
		`args.vast <= 50`:                         "more than 400 digits",
		`args.price <= 50`:                        "<= does not apply to a string and a number",
		`args.nothing <= 50`:                      "null",
		`args.absent > 1`:                         "no such key: absent",
		`args.whole / 0`:                          "division by zero",
		`double("NaN") > 1.0`:                     "not a decimal number",
		`arg.whole`:                               `did you mean "args"?`,
		`args.whole >`:                            "at character",
		`args.path.matches(tenant)`:               "quoted string",
		`args.path.matches("(")`:                  "missing closing",
		`args.Whole`:                              "differs only in case",
		`args.items.all(i, !has(i.N))`:            "differs only in case",
		strings.Repeat("(", 500) + "1":            "recursion",
		strings.Repeat("1+", expr.MaxSourceBytes): "bytes",
	} {
		if got, err := evaluate(src, args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %s, %v; want %q", src, got, err, want)
		}
	}
}

func TestEvaluationIsBounded(t *testing.T) {
	args := fmt.Sprintf(`{"l":[%s1],"s":%q}`, strings.Repeat("1,", 2000), strings.Repeat("a", 1<<20))
	for _, src := range []string{
		`args.l.all(a, args.l.all(b, args.l.all(c, true))) || true`,
		`args.s.replace("", args.s)`,
		`args.l.map(x, "").join(args.s)`,
		`args.l.map(x, args.s + args.s)`,
		`args.s.matches("(a|b){900}c")`,
		`[[1]]` + strings.Repeat(`.map(a, dyn([a, a]))`, 40) + ` == []`,
		`[args.s]` + strings.Repeat(`.map(a, a + a)`, 40),
		`[dyn(3)]` + strings.Repeat(`.map(a, a * a)`, 40),
	} {
		p, err := expr.CompileUnscoped(src)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := p.EvalJSON(&expr.Vars{Args: newDoc(args)}); err == nil || !strings.Contains(err.Error(), "too many steps") && !strings.Contains(err.Error(), " than ") {
			t.Errorf("%.60s: got error %v, want a cost or size limit error", src, err)
		}
	}
	if got, err := evaluate(`!args.s.contains("b") && args.s.matches("^a+$") && args.l.map(x, x * 0.5).sum() == 1000.5`, args); got != "true" {
		t.Errorf("linear expression on large arguments = %s, %v; want true", got, err)
	}
}

func TestArithmeticAgreesWithRationals(t *testing.T) {
	number := rapid.OneOf(
		rapid.StringMatching(`-?(0|[1-9][0-9]{0,22})(\.[0-9]{1,22})?(e-?[0-9])?`),
		rapid.StringMatching(`900719925474099[0-5](\.[05])?`),
		rapid.StringMatching(`-?922337203685477580[6-9]`),
		rapid.StringMatching(`(0\.1|50\.0)(0{14,17}[01])?`))
	rapid.Check(t, func(t *rapid.T) {
		a, b := number.Draw(t, "a"), number.Draw(t, "b")
		x, _ := new(big.Rat).SetString(a)
		y, _ := new(big.Rat).SetString(b)
		args := fmt.Sprintf(`{"a":%s,"b":%s}`, a, b)
		c := x.Cmp(y)
		got, err := evaluate(`[args.a < args.b, args.a == args.b, args.a >= args.b, args.a in [args.b], args.a + args.b - args.b == args.a]`, args)
		if want := fmt.Sprintf("[%t,%t,%t,%t,true]", c < 0, c == 0, c >= 0, c == 0); got != want {
			t.Fatalf("got %s, %v; want %s", got, err, want)
		}
		got, err = evaluate(`args.a * args.b`, args)
		if product, ok := new(big.Rat).SetString(got); !ok || product.Cmp(x.Mul(x, y)) != 0 {
			t.Fatalf("args.a * args.b = %s, %v; want the exact product", got, err)
		}
	})
}

func TestCompileChecksAgainstSchema(t *testing.T) {
	scope := expr.Scope{"subject": nil, "args": expr.NewShape(newDoc(`{"type":"object","properties":{
		"amount":{"type":"number"},"status":{"enum":["pending","sent"]},"note":{"type":["string","null"]},
		"env":{"type":"object","additionalProperties":{"type":"string"}},
		"items":{"type":"array","items":{"$ref":"#/$defs/item"}}},
		"$defs":{"item":{"oneOf":[{"properties":{"sku":{}},"additionalProperties":false},{"$ref":"#/$defs/item"}]}}}`))}
	for src, want := range map[string]string{
		`args.amount * 2 <= 49.5 && args.status in ["sent"] && args.note != null`: "",
		`has(args.note) && args.env.PATH == "x" && args["extra"] == 1`:            "",
		`args.items.exists(args, args.sku == subject)`:                            "",
		`args.amout > 1`:                        `did you mean "amount"?`,
		`has(args.amout)`:                       `did you mean "amount"?`,
		`args.?amout.orValue(0) > 1`:            `did you mean "amount"?`,
		`args.colour == 1`:                      "its fields are amount, env, items, note, status",
		`args.items.all(i, i.skew == 1)`:        `has no field "skew"`,
		`args.items.filter(i, true)[0].sk == 1`: `did you mean "sku"?`,
		`args.items[0]["other"] == 1`:           `has no field "other"`,
		`args.amount.cents == 1`:                `has no field "cents"`,
		`args.status != "pendng"`:               `did you mean "pending"?`,
		`args.status in ["sent", "Pending"]`:    `did you mean "pending"?`,
		`args.amount == "50"`:                   "never a string",
		`args.note > 5`:                         "never a number",
		`object.id == 1`:                        "the variable object is not available",
		`args.amount`:                           "not a condition",
		`subject`:                               "not a condition",
	} {
		if _, err := expr.CompileCondition(src, scope); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", src, err, want)
		}
	}
}

func TestEvalResultTypes(t *testing.T) {
	vars := &expr.Vars{Args: newDoc(`{"id":9007199254740993.0,"empty":"","null":null,"list":["a",1],"price":"0.10"}`)}
	mustCompile := func(src string) *expr.Program {
		p, err := expr.CompileUnscoped(src)
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	if id, err := mustCompile("args.id").EvalID(vars); id != "9007199254740993" {
		t.Errorf("EvalID() = %s, %v; want 9007199254740993", id, err)
	}
	for _, src := range []string{"args.empty", `args["null"]`, "args.list", "args.none"} {
		if id, err := mustCompile(src).EvalID(vars); err == nil {
			t.Errorf("EvalID(%s) = %q, want an error", src, id)
		}
		if d, err := mustCompile(src).EvalDecimal(vars); err == nil {
			t.Errorf("EvalDecimal(%s) = %s, want an error", src, d)
		}
		if ok, err := mustCompile(src).EvalBool(vars); ok || err == nil {
			t.Errorf("EvalBool(%s) succeeded, want an error", src)
		}
	}
	if texts, err := mustCompile("args.list").EvalIDs(vars); !slices.Equal(texts, []string{"a", "1"}) {
		t.Errorf("EvalIDs() = %q, %v; want [a 1]", texts, err)
	}
	if d, err := mustCompile("args.price").EvalDecimal(vars); err != nil || d.Text('f') != "0.1" {
		t.Errorf("EvalDecimal() = %s, %v; want 0.1", d, err)
	}
	if got := mustCompile(`args.b + args["a"].c + [1].map(args, dyn(args).hidden)[0]`).ListFields("args"); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("ListFields() = %q, want [a b]", got)
	}
}

func TestDocumentParsing(t *testing.T) {
	for result, want := range map[string]string{
		`{"content":[{"type":"text","text":"no"}],"structuredContent":{"id":9007199254740993}}`: `{"id":9007199254740993}`,
		`{"content":[{"type":"text","text":" {\"a\":1}\n"}],"structuredContent":null}`:          `{"a":1}`,
		`{"content":[{"type":"text","text":"a"},{"type":"image"},{"type":"text","text":"b"}]}`:  `"a\nb"`,
		`{"content":[]}`:           `""`,
		`{"contents":[{"uri":1}]}`: `{"contents":[{"uri":1}]}`,
	} {
		if got := expr.NewResultDoc([]byte(result)).JSON(); string(got) != want {
			t.Errorf("%s: got %s, want %s", result, got, want)
		}
	}
	if d := newDoc(`{"a":{"b":2}}`); d.FindField("x") != nil || d.FindField("x").FindField("y") != nil || string(d.FindField("a").FindField("b").JSON()) != "2" {
		t.Error("FindField returned the wrong members, want nil for x and 2 for a.b")
	}
	if got, err := newDoc(`{ "\u0061" : "x\"\n" , "b" : "é" }`).FindField("a").FormatID(); got != "x\"\n" || err != nil {
		t.Errorf("escaped string = %q, %v; want its unescaped value", got, err)
	}
	for _, invalidJSON := range []string{``, `{"a":1,"a":2}`, `{"a":1,"\u0061":2}`, `{1:2}`, `{"b":"\ud800"}`, "{\"b\":\"\xff\"}", `{"b"`, `{} 1`, `[1,`, "[" + strings.Repeat("0,", expr.MaxValues) + "0]"} {
		if got, err := evaluate(`!has(args.a)`, invalidJSON); err == nil {
			t.Errorf("invalid JSON %.20s evaluated to %s, want an error", invalidJSON, got)
		}
	}
}

func FuzzExpression(f *testing.F) {
	f.Add(`args.l.map(x, {"a": x / 3.0}).size() > 1e0`, `{"l":[1,2.5]}`)
	f.Fuzz(func(t *testing.T, src, args string) {
		first, err := evaluate(src, args)
		if err != nil && strings.Contains(err.Error(), "internal error") && !strings.Contains(src, "internal error") {
			t.Fatal(err)
		}
		if second, _ := evaluate(src, args); second != first || err == nil && newDoc(first).Err() != nil && len(first) < 200 {
			t.Fatalf("two evaluations returned %s and %s, want equal valid JSON", first, second)
		}
	})
}

func BenchmarkRule(b *testing.B) {
	p, _ := expr.Compile(`args.amount <= 50 && subject != "mallory"`, expr.Scope{"args": nil, "subject": nil})
	vars := &expr.Vars{Args: newDoc(`{"amount":49.5,"payment_id":"p1"}`), Subject: "dana"}
	for b.Loop() {
		if ok, err := p.EvalBool(vars); !ok {
			b.Fatal(err)
		}
	}
}
