package render

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestFlattenJSONProducesUnambiguousFields(t *testing.T) {
	got := FlattenJSON([]byte(`{"n":9007199254740993,"s":"5","a.b":1.10,"a":{"b":[{},[],null]},"t":"x\ny"}`), ListLimits).Fields
	want := []Field{
		{Path: "n", Value: "9007199254740993"}, {Path: "s", Value: `"5"`}, {Path: `["a.b"]`, Value: "1.10"},
		{Path: "a.b[0]", Value: "{}"}, {Path: "a.b[1]", Value: "[]"}, {Path: "a.b[2]", Value: "null"}, {Path: "t", Lines: []string{"x", "y"}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestFlattenJSONCountsOmittedBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		texts := rapid.SliceOfN(rapid.StringOf(rapid.SampledFrom([]rune("a\né\"\u202e𝄞"))), 1, 8).Draw(t, "texts")
		limits := DisplayLimits{rapid.IntRange(1, 8).Draw(t, "fields"), rapid.IntRange(4, 30).Draw(t, "bytes"), rapid.IntRange(1, 4).Draw(t, "lines")}
		var quoted []string
		for _, text := range texts {
			quoted = append(quoted, quote(text))
		}
		d := FlattenJSON([]byte("["+strings.Join(quoted, ",")+"]"), limits)
		if len(d.Fields)+d.OmittedFieldCount != len(texts) {
			t.Fatalf("got %d fields and %d omitted, want %d in total", len(d.Fields), d.OmittedFieldCount, len(texts))
		}
		for i, f := range d.Fields {
			shown, _ := unquote([]byte(f.Value))
			shown += strings.Join(f.Lines, "\n")
			if !strings.HasPrefix(texts[i], shown) || len(shown)+f.OmittedBytes != len(texts[i]) || f.OmittedBytes > 0 && !d.IsTruncated() {
				t.Fatalf("%q: got %+v, want a prefix and the count of omitted bytes", texts[i], f)
			}
		}
	})
}

func TestOversizedListingFallsBackToRawText(t *testing.T) {
	raw := fmt.Sprintf(`{%q:[%s1]}`, strings.Repeat("k", 100_000), strings.Repeat("0,", 100_000))
	if d := FlattenJSON([]byte(raw), NoLimits); len(d.Fields) != 1 || d.Fields[0].Value != raw {
		t.Errorf("got %d fields, want 1 with the raw text", len(d.Fields))
	}
	if changes := DiffDocuments([]byte(raw), []byte(strings.Replace(raw, "1]", "2]", 1)), NoLimits); len(changes) != 1 {
		t.Errorf("got %d changes, want 1", len(changes))
	}
}

func TestDiffDocumentsAndPredictChanges(t *testing.T) {
	for _, c := range []struct {
		got  []Change
		want string
	}{
		{DiffDocuments([]byte(`{"a":1,"b":"\u0078","c":true}`), []byte(`{"b":"x","a":"1","d":2}`), ListLimits), `[{a [{- 1} {+ "1"}]} {d [{+ 2}]} {c [{- true}]}]`},
		{PredictChanges([]byte(`{"edits":[{"oldText":"a\nb","newText":"a\nc"}]}`), nil, ListLimits), `[{edits[0].newText [{  a} {- b} {+ c}]}]`},
		{PredictChanges([]byte(`{"id":1,"status":"sent"}`), []byte(`{"id":1,"status":"new","owner":"dana"}`), ListLimits), `[{status [{- "new"} {+ "sent"}]}]`},
		{DiffDocuments([]byte(`"1\n2"`), []byte(`"3\n4"`), DisplayLimits{1, 9, 3}), `[{ [{- 1} {- 2} {+ 3} {… 1 more line not shown}]}]`},
	} {
		if got := fmt.Sprint(c.got); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func FuzzFlatten(f *testing.F) {
	f.Add([]byte(`{"a":[1,{"b":"c\nd"}],"":{}}`))
	f.Add([]byte(`{"a":[`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if FlattenJSON(raw, NoLimits).IsTruncated() || len(DiffDocuments(raw, raw, NoLimits)) > 0 {
			t.Errorf("%q: got a truncated document or a diff against itself, want neither", raw)
		}
	})
}
