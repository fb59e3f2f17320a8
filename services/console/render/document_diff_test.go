package render

import (
	"encoding/json/v2"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestDiffDocumentsAlignsArrays(t *testing.T) {
	for _, test := range []struct{ before, after, want string }{
		{`{"enum":["a","c","d","e"]}`, `{"enum":["a","b","c","d","e"]}`, `[{enum[1] [{+ "b"}]}]`},
		{`[1,2,3]`, `[2, 3]`, `[{[0] [{- 1}]}]`},
		{`[{"n":"a"},{"n":"b","x":1}]`, `[0,{"n":"a"},{"n":"b","x":2}]`, `[{[0] [{+ 0}]} {[2].x [{- 1} {+ 2}]}]`},
		{`{"a":1}`, `{"a":{"b":[]}}`, `[{a [{- 1}]} {a.b [{+ []}]}]`},
		{``, `{"a":[true]}`, `[{a[0] [{+ true}]}]`},
	} {
		if got := fmt.Sprint(DiffDocuments([]byte(test.before), []byte(test.after), NoLimits)); got != test.want {
			t.Errorf("%s to %s: got %s, want %s", test.before, test.after, got, test.want)
		}
	}
}

// drawDocument returns a small JSON value, in which equal parts are likely.
func drawDocument(t *rapid.T, depth int) any {
	child := rapid.Custom(func(t *rapid.T) any { return drawDocument(t, depth-1) })
	switch kind := rapid.IntRange(0, 2).Draw(t, "kind"); {
	case depth > 0 && kind == 1:
		return rapid.SliceOfN(child, 0, 4).Draw(t, "elements")
	case depth > 0 && kind == 2:
		return rapid.MapOfN(rapid.SampledFrom([]string{"a", "b", "c.d"}), child, 0, 3).Draw(t, "members")
	}
	return rapid.SampledFrom([]any{1, "1", "a\nb", "a\r\nb", "\u202e", true}).Draw(t, "scalar")
}

func encodeDocument(t *rapid.T, document any) []byte {
	encoded, err := json.Marshal(document, json.Deterministic(true))
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestDiffDocumentsReportsEveryDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, after := encodeDocument(t, drawDocument(t, 3)), encodeDocument(t, drawDocument(t, 3))
		if changes := DiffDocuments(before, after, NoLimits); (len(changes) == 0) != slices.Equal(before, after) {
			t.Fatalf("%s to %s: got the changes %v", before, after, changes)
		}
	})
}
