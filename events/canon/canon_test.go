package canon_test

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"math"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"writ/events/canon"
)

func TestCanonicalize(t *testing.T) {
	for input, want := range map[string]string{
		` { "b" : [1.0, 1e0, 10e-1, -0.0], "a" : "\u0041\/" } `: `{"a":"A/","b":[1,1,1,0]}`,
		`[9007199254740993, 9007199254740992]`:                  `[9007199254740993,9007199254740992]`,
		`[1e999999, 10E+999998, 0e99999999999999999999]`:        `[1e+999999,1e+999999,0]`,
		`[0.10000000000000000001, 1e21, 1e20, 1e-7, 0.000001]`:  `[0.10000000000000000001,1e+21,100000000000000000000,1e-7,0.000001]`,
		`{"http_proxy":1,"HTTP_PROXY":2}`:                       `{"HTTP_PROXY":2,"http_proxy":1}`,
		`{"\ufb33":1,"\ud83d\ude00":{"z":1,"y":2}}`:             "{\"\U0001f600\":{\"y\":2,\"z\":1},\"\ufb33\":1}",
	} {
		if got, err := canon.Canonicalize([]byte(input)); err != nil || string(got) != want {
			t.Errorf("%s: got %s, %v; want %s", input, got, err, want)
		}
	}
}

func TestCanonicalizeErrorsStateCauseAndLocation(t *testing.T) {
	buildNestedArray := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }
	buildLongString := func(n int) string { return `"` + strings.Repeat("x", n-2) + `"` }
	for _, c := range [][2]string{
		{`{"a":{"b":1,"\u0062":2}}`, "duplicate key at /a/b"},
		{"{\"a\":\"\xff\"}", "at /a (byte 6): invalid UTF-8"},
		{`{"a":["\ud800"]}`, "surrogate"},
		{`{"a":1} {}`, "more data"},
		{`{"a":1,}`, "malformed"},
		{`{"a":[`, "malformed"},
		{` `, "empty"},
		{`{"n":1e99999999999}`, "out of range at /n"},
		{buildNestedArray(canon.MaxDepth + 1), "deeper than 100"},
		{buildNestedArray(1_000_000), "deeper than 100"},
		{buildLongString(canon.MaxBytes + 1), "the limit is"},
	} {
		if _, err := canon.Canonicalize([]byte(c[0])); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.40s: got %v, want %q", c[0], err, c[1])
		}
	}
	for _, atLimit := range []string{buildNestedArray(canon.MaxDepth), buildLongString(canon.MaxBytes)} {
		if _, err := canon.Canonicalize([]byte(atLimit)); err != nil {
			t.Error(err)
		}
	}
}

// checkAgainstRFC8785 compares Canonicalize(raw) with jsontext's RFC 8785 implementation, which rounds numbers.
func checkAgainstRFC8785(t *testing.T, raw []byte) {
	t.Helper()
	got, err := canon.Canonicalize(raw)
	want := jsontext.Value(bytes.Clone(raw))
	if wantErr := want.Canonicalize(); wantErr != nil || err != nil {
		exceedsLimit := err != nil && (strings.Contains(err.Error(), "deeper") || strings.Contains(err.Error(), "out of range"))
		if (err == nil) != (wantErr == nil) && !exceedsLimit {
			t.Fatalf("%q: got error %v, want the same result as jsontext's error %v", raw, err, wantErr)
		}
		return
	}
	if recanonicalized, err := canon.Canonicalize(got); err != nil || !bytes.Equal(recanonicalized, got) {
		t.Fatalf("%q: canonicalizing %s again returned %s, %v; want no change", raw, got, recanonicalized, err)
	}
	if rounded := jsontext.Value(got); rounded.Canonicalize() != nil || !bytes.Equal(rounded, want) {
		t.Fatalf("%q: got %s, want %s", raw, rounded, want)
	}
}

func TestPublishedVectors(t *testing.T) {
	const dataDir = "../../../shared/data"
	inputs, _ := filepath.Glob(dataDir + "/jcs/input/*.json")
	acceptedInputs, _ := filepath.Glob(dataDir + "/json-accept/*.json")
	if len(inputs) == 0 {
		t.Skip("the published JSON test vectors are not installed")
	}
	for _, name := range append(inputs, acceptedInputs...) {
		raw, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		got, err := canon.Canonicalize(raw)
		if (err != nil) != strings.Contains(name, "duplicated_key") {
			t.Errorf("%s: %v", name, err)
		}
		checkAgainstRFC8785(t, raw)
		if want, err := os.ReadFile(filepath.Join(filepath.Dir(name), "../output", filepath.Base(name))); err == nil {
			// Canonicalize preserves the digits of the one number in the vectors that a float64 cannot represent.
			want = bytes.Replace(want, []byte("333333333.3333333,"), []byte("333333333.33333329,"), 1)
			if !bytes.Equal(got, bytes.TrimSpace(want)) {
				t.Errorf("%s: got %s, want %s", name, got, want)
			}
		}
	}
}

func TestCanonicalizePreservesNumericValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		literal := rapid.StringMatching(`-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,25})?([eE][-+]?[0-9]{1,2})?`).Draw(t, "literal")
		got, err := canon.Canonicalize([]byte(literal))
		inputValue, _ := new(big.Rat).SetString(literal)
		if outputValue, ok := new(big.Rat).SetString(string(got)); err != nil || !ok || inputValue.Cmp(outputValue) != 0 {
			t.Fatalf("Canonicalize(%s) = %s, %v; want the same numeric value", literal, got, err)
		}
		if fromDecimal, _ := canon.Canonicalize([]byte(inputValue.FloatString(130))); !bytes.Equal(fromDecimal, got) {
			t.Fatalf("equal numbers have the canonical forms %s and %s, want one form", got, fromDecimal)
		}
		f := rapid.Float64Range(math.SmallestNonzeroFloat64, math.MaxFloat64).Draw(t, "double")
		if got, _ := canon.Canonicalize(strconv.AppendFloat(nil, f, 'e', -1, 64)); !bytes.Equal(got, jsontext.AppendFloat(nil, f, 64)) {
			t.Fatalf("Canonicalize(%v) = %s, want the ECMAScript form", f, got)
		}
	})
}

func FuzzCanonical(f *testing.F) {
	f.Add([]byte(`{"b":[1.50,{"\u00e9":null,"e":true}],"a":"x\n"}`))
	f.Fuzz(checkAgainstRFC8785)
}

func TestListDifferences(t *testing.T) {
	for _, c := range []struct {
		a, b string
		want []string
	}{
		{`{"a":1,"b":2}`, `{"b":2.0,"a":1}`, nil},
		{`{"to":"a","id":9007199254740993,"x":null}`, `{"to":"b","id":9007199254740992,"a/b":1}`, []string{"/a~1b", "/id", "/to", "/x"}},
		{`{"l":[1,{"k":1}],"m":[1]}`, `{"l":[1,{"k":2}],"m":[1,2]}`, []string{"/l/1/k", "/m"}},
		{`{`, `{}`, []string{""}},
	} {
		if got := canon.ListDifferences([]byte(c.a), []byte(c.b)); !slices.Equal(got, c.want) {
			t.Errorf("%s and %s: got %q, want %q", c.a, c.b, got, c.want)
		}
	}
	buildArray := func(item string) []byte { return []byte("[" + strings.Repeat(item+",", 99) + item + "]") }
	if got := canon.ListDifferences(buildArray("1"), buildArray("2")); len(got) != canon.MaxDifferences {
		t.Errorf("got %d differences, want %d", len(got), canon.MaxDifferences)
	}
}

func TestEscapeInvisible(t *testing.T) {
	input := "é 日本\x1b[2J\n\u202e\u200b\u00a0\u3164\ufe0f\U000e0041\xff"
	if got, want := canon.EscapeInvisible(input), `é 日本\u001b[2J\n\u202e\u200b\u00a0\u3164\ufe0f\udb40\udc41\xff`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.String().Draw(t, "s")
		quoted, _ := jsontext.AppendQuote(nil, s)
		var decoded string
		if err := json.Unmarshal([]byte(canon.EscapeInvisible(string(quoted))), &decoded); err != nil || decoded != s {
			t.Fatalf("escaped JSON decodes to %q, %v; want %q", decoded, err, s)
		}
	})
}

func BenchmarkCanonicalize(b *testing.B) {
	raw := []byte(`{"order_id":"#W2378156","item_ids":["1151293680","4983901480"],"new_item_ids":["7706410293","7747408585"],"payment_method_id":"credit_card_9513926","amount":49.5,"reason":"no longer needed","n":12}`)
	for b.Loop() {
		if _, err := canon.Canonicalize(raw); err != nil {
			b.Fatal(err)
		}
	}
}
