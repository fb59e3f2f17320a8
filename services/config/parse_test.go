package config

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

const samplePath = "testdata/shop.yaml"

func parseSample(data []byte) (*File, error) {
	return ParseWithEnvironment(samplePath, data, Environment{Directory: "/etc/writ", LookupVariable: lookupTestVariable})
}

func lookupTestVariable(name string) (string, bool) {
	value, ok := map[string]string{"SHOP_TOKEN": "hunter2", "STAGE": "test", "WRIT_TEST_A": "${WRIT_TEST_B}", "WRIT_TEST_B": ""}[name]
	return value, ok
}

func loadSample(t testing.TB) (*File, []byte) {
	t.Helper()
	data, errRead := os.ReadFile(samplePath)
	f, err := parseSample(data)
	if err != nil || errRead != nil {
		t.Fatal(err, errRead)
	}
	return f, data
}

func TestParseSampleConfiguration(t *testing.T) {
	f, _ := loadSample(t)
	files, shop := f.Upstreams["files"], f.Upstreams["shop"]
	if !maps.Equal(files.Env, map[string]string{"PORT": "8080", "DEBUG": "true", "VERSION": "1.10", "GREETING": "grüß dich"}) ||
		files.Command[3] != "007" || files.Cwd != "/etc/writ/work" || shop.Headers["Authorization"] != "Bearer hunter2" {
		t.Errorf("upstreams differ from the sample file: got %+v and %+v", files, shop)
	}
	recorded := f.MarshalPolicy()
	if regexp.MustCompile(`hunter2|127\.0|npx|8080`).Match(recorded) {
		t.Errorf("the recorded policy contains an address or a secret: %s", recorded)
	}
	p, err := ParsePolicy(recorded)
	if err != nil {
		t.Fatal(err)
	}
	refund, cancel := p.UpstreamPolicies["shop"].Tools["refund"], p.UpstreamPolicies["shop"].Tools["cancel_order"]
	if refund.Cost["cost"] != "args.amount" || refund.Once[0] != "args.payment_id" || refund.Reconcile.Tool != "find_refund" ||
		cancel.Object.Lookup.Tool != "get_order" || cancel.Object.Precondition != `object.status == "pending"` ||
		p.Rules[1].Condition != "args.amount > 500 && !tainted" || p.Approvals.MaxStandingTTL.OrDefault(0) != 168*time.Hour ||
		!p.UpstreamPolicies["files"].Local || p.UpstreamPolicies["shop"].Local || len(p.UpstreamPolicies["shop"].Tools) != 3 {
		t.Errorf("the recorded policy differs from the sample file: got %s", recorded)
	}
	located := f.Locate(Problems{{Path: "rules[1].when", Message: "b"}, {Path: "upstreams.shop.tools.refund.cost.cost", Message: "a"}})
	if want := samplePath + ":29: upstreams.shop.tools.refund.cost.cost: a\n" + samplePath + ":39: rules[1].when: b"; located.Error() != want {
		t.Errorf("Locate() = %v, want %s", located, want)
	}
}

func TestAddressCoversCommandAndDirectory(t *testing.T) {
	seen := map[string]bool{}
	for _, f := range []*File{NewForCommand([]string{"a", "b"}, "/x"), NewForCommand([]string{"a b"}, "/x"), NewForCommand([]string{"a", "b"}, "/y")} {
		seen[f.UpstreamPolicies["tools"].Address] = true
	}
	if len(seen) != 3 {
		t.Errorf("got the addresses %v, want 3 distinct values", seen)
	}
}

func TestParseAcceptsEquivalentEncodings(t *testing.T) {
	want, data := loadSample(t)
	utf16Data, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(data)
	tree, _ := parseTree(data)
	indentedJSON := jsontext.Value(tree.appendJSON(nil))
	if err := indentedJSON.Indent(); err != nil {
		t.Fatal(err)
	}
	for name, variant := range map[string][]byte{
		"BOM and CRLF": append([]byte("\ufeff"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...),
		"UTF-16":       utf16Data,
		"markers":      slices.Concat([]byte("%YAML 1.2\n---\n"), data, []byte("...\n")),
		"empty second": slices.Concat([]byte("# top\n---\n"), data, []byte("---\n# nothing\n")),
		"JSON":         indentedJSON,
	} {
		got, err := parseSample(variant)
		if err != nil || !bytes.Equal(got.MarshalPolicy(), want.MarshalPolicy()) || !maps.Equal(got.Upstreams["files"].Env, want.Upstreams["files"].Env) {
			t.Errorf("%s: got a different configuration or the error %v, want the sample's configuration", name, err)
		}
	}
	for _, empty := range []string{"{}", "rules:\nupstreams:\n"} {
		if _, err := Parse(samplePath, []byte(empty)); err != nil {
			t.Errorf("%q: %v", empty, err)
		}
	}
}

func TestParseReportsProblems(t *testing.T) {
	const upstreamPrefix = "upstreams:\n  a:\n    url: http://x/\n    "
	aliasBomb := "x-0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		aliasBomb += fmt.Sprintf("x-%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	for _, c := range [][2]string{
		{"rule: []", `w:1: unknown key "rule"; did you mean "rules"?`},
		{"", "w: the file is empty"},
		{"# nothing\n", "w: the file is empty"},
		{"guards: {}", `unknown key "guards"`},
		{upstreamPrefix + "address: x", `w:4: upstreams.a: unknown key "address"`},
		{"observe: true\nobserve: false", `w:2: duplicate key "observe", first set on line 1`},
		{"{\"observe\": true,\n\"observe\": false}", `w:2: duplicate key "observe", first set on line 1`},
		{"observe: maybe", "true or false"},
		{"rules:\n- then: denny", `w:2: rules[0].then: the value must be one of allow, approve, deny; did you mean "deny"?`},
		{"rules:\n- name: x", `w:2: rules[0]: the key "then" is missing`},
		{"rules:\n-\n- then: deny", `the key "then" is missing`},
		{"rules:\n- when:\n  then: allow", "w:2: rules[0].when: the key has no value"},
		{"rules:\n- {when: '', then: allow}", "the value is empty"},
		{"rules:\n- {tools: [], then: allow}", "an empty list"},
		{"rules:\n- when: !tainted\n  then: allow", "w:2: YAML reads a value that starts with !"},
		{"rules:\n- when: ! tainted\n  then: allow", "w:2: YAML reads a value that starts with !"},
		{"rules:\n- {tools: [*_order], then: deny}", "quote a"},
		{"rules:\n- {then: allow, approvers: {role: x}}", "approvers has no effect"},
		{"rules:\n- {then: approve, approvers: {subjects: [a, a], count: 2}}", "approvers.count: count is 2, but the number of possible approvers is 1"},
		{"rules: []\n---\nobserve: true", "w:3: a second document"},
		{"approvals: {ttl: 15}", "with a unit"},
		{upstreamPrefix + "concurrency: 0", "at least 1"},
		{upstreamPrefix + "tenants: a, b", "expected a list"},
		{upstreamPrefix + `tenants: ["${T}"]`, "not allowed in the policy"},
		{upstreamPrefix + "command: [x]", "w:2: upstreams.a: an upstream requires exactly one"},
		{upstreamPrefix + "prefix: a.", "w:4: upstreams.a.prefix"},
		{upstreamPrefix + "tools: {t: {uses: {handle: cart, id: args.x}}}", `unknown handle kind "cart"`},
		{upstreamPrefix + `headers: {A: "SECRET${WRIT_TEST_UNSET}"}`, "environment variable not set: WRIT_TEST_UNSET"},
		{upstreamPrefix + `headers: {A: "${env:SECRET}"}`, "malformed variable reference"},
		{upstreamPrefix + "headers:\n      Authorization:Bearer SECRET: x", "invalid key"},
		{upstreamPrefix + `headers: {A: "SECRET\n"}`, "line break"},
		{upstreamPrefix + "headers: {A: *SECRET}", "undefined anchor"},
		{upstreamPrefix + "headers: {A: \"SECRET}\n", "w:4: invalid YAML"},
		{upstreamPrefix + "headers: {A: null}", "headers.A: the value is null"},
		{upstreamPrefix + "headers:\n      A: #SECRET", "w:5: upstreams.a.headers.A: the value is missing"},
		{upstreamPrefix + "headers: {Accept: a, b}", "w:4: upstreams.a.headers.b: the value is missing"},
		{upstreamPrefix + "headers: SECRET", "expected a map"},
		{"upstreams: {a: {url: 'ftp://u:SECRET@x'}}", "not an HTTP URL"},
		{"upstreams:\n\ta: {}", "w:2: invalid YAML"},
		{"x-a: 1\nx-b: \xff", "w:2: the line is not valid UTF-8"},
		{"x-a: 1\nx-b: c\td", "w:2: the value contains a tab"},
		{"x-a:\n  b:\u00a0c\n  d: 1", "w:2: the line contains a no-break space"},
		{"x-a: &a [*a]", "undefined anchor"},
		{strings.Repeat("a: 1\n", MaxKeys+1), "w:10001: the map has more than"},
		{"x-a:\n" + strings.Repeat("- a: 1\n", MaxKeys+1) + "rule: []", "unknown key"},
		{aliasBomb, "aliases are expanded"},
		{"x-a: " + strings.Repeat("[", 50_000), "deeper than 100"},
		{strings.Repeat("- ", 5000) + "x", "deeper than 100"},
		{strings.Repeat("#", MaxFileBytes+1), "larger than"},
	} {
		_, err := Parse("w", []byte(c[0]))
		if problems := (Problems{}); !errors.As(err, &problems) || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%.80q:\n got %v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestParseReportsEachProblemOnce(t *testing.T) {
	_, err := Parse("w", []byte("obsrve: true\nupstreams:\n  a: {comand: [x]}\n  b: {}\nrules:\n- {then: no}\n"))
	var problems Problems
	var lines []int
	errors.As(err, &problems)
	for _, p := range problems {
		lines = append(lines, p.Line)
	}
	if !slices.Equal(lines, []int{1, 3, 4, 6}) {
		t.Errorf("got %v, want problems on lines 1, 3, 4 and 6", err)
	}
}

func TestExpandVariables(t *testing.T) {
	got, err := expandVariables("$1 ${WRIT_TEST_A} [${WRIT_TEST_B}] ${WRIT_TEST_B:-b} $${HOME}", lookupTestVariable)
	if want := "$1 ${WRIT_TEST_B} [] b ${HOME}"; got != want {
		t.Errorf("expandVariables() = %q, %v; want %q", got, err, want)
	}
}

func TestDecodePreservesDigits(t *testing.T) {
	type step struct {
		Tool  string         `json:"tool"`
		Args  jsontext.Value `json:"args"`
		Count uint64         `json:"count"`
	}
	got, err := Decode[step]("p", []byte("tool: ${X}\ncount: 3\nargs:\n  id: 9007199254740993\n  big: 123456789012345678901234567890\n"+
		"  l: [1.10, 1e3, -2, 007, '5', no, True, ~, 2027-01-05, !!str 6]\n  none: null\n  text: |\n    a\n"))
	want := `{"id":9007199254740993,"big":123456789012345678901234567890,"l":[1.10,1e3,-2,"007","5","no",true,null,"2027-01-05","6"],"none":null,"text":"a\n"}`
	if err != nil || string(got.Args) != want || got.Tool != "${X}" || got.Count != 3 {
		t.Fatalf("Decode() = %+v, %v; want the arguments %s", got, err, want)
	}
	if _, err := Decode[step]("p", []byte("args: {a: 1, a: 2}\ntol: x")); err == nil || strings.Count(err.Error(), "p:") != 2 {
		t.Errorf("got %v, want 2 problems", err)
	}
}

func TestDecodeRejectsOmittedValues(t *testing.T) {
	type step struct {
		Args   jsontext.Value `json:"args"`
		Expect *uint64        `json:"expect"`
	}
	for _, text := range []string{"\nargs: {amount: 19,99}", "args:\n  id: #W17\n  n: 1", "args: {}\nexpect:\n"} {
		if got, err := Decode[step]("p", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), "p:2: ") {
			t.Errorf("Decode(%q) = %+v, %v; want a problem on line 2", text, got, err)
		}
	}
	if got, err := Decode[step]("p", []byte(`{"args": {"id": null}, "expect": null}`)); err != nil || got.Expect != nil {
		t.Errorf("Decode() = %+v, %v; want a nil Expect", got, err)
	}
}

func TestDecodePreservesColonsInLists(t *testing.T) {
	got, err := Decode[jsontext.Value]("p", []byte("{s: [orders:read, 10:30:00, --port=a:1, http://x:80/, k: v]}"))
	if want := `{"s":["orders:read","10:30:00","--port=a:1","http://x:80/",{"k":"v"}]}`; err != nil || string(*got) != want {
		t.Errorf("Decode() = %s, %v; want %s", got, err, want)
	}
}

func TestMatchAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern, name := rapid.StringMatching(`[ab/?*]{0,6}`).Draw(t, "pattern"), rapid.StringMatching(`[ab/?]{0,6}`).Draw(t, "name")
		want := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$").MatchString(name)
		if Match([]string{pattern}, name) != want {
			t.Fatalf("Match(%q, %q) = %t, want %t", pattern, name, !want, want)
		}
	})
}

func TestFindClosestName(t *testing.T) {
	known := []string{"send_email", "send_sms", "url", "timeout"}
	for name, want := range map[string]string{"send_mail": "send_email", "URL": "url", "ulr": "url", "timeout_seconds": "timeout", "refund": ""} {
		if got := FindClosestName(name, known); got != want {
			t.Errorf("FindClosestName(%q) = %q, want %q", name, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	_, data := loadSample(f)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if file, err := Parse("w", data); err == nil {
			policy, err := ParsePolicy(file.MarshalPolicy())
			if roundTripped, _ := json.Marshal(policy, json.Deterministic(true)); err != nil || !bytes.Equal(roundTripped, file.MarshalPolicy()) {
				t.Fatalf("round trip of %s produced %s, %v", file.MarshalPolicy(), roundTripped, err)
			}
		}
	})
}

// FuzzDecode checks that a YAML value decodes to valid JSON, and that decoding that JSON returns the same bytes.
func FuzzDecode(f *testing.F) {
	f.Add([]byte("a: &x [1.10, '2', {b: ~}, k:v]\nc: {<<: {d: *x}}\ne: |\n  text\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if first, err := Decode[jsontext.Value]("p", data); err == nil && len(*first) <= MaxFileBytes {
			if roundTripped, err := Decode[jsontext.Value]("p", *first); err != nil || !first.IsValid() || !bytes.Equal(*roundTripped, *first) {
				t.Fatalf("round trip of %s produced %s, %v", first, roundTripped, err)
			}
		}
	})
}
