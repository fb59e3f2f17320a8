package mcpwire

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"testing"
)

// FuzzSplit checks that SplitUnique returns exactly the members that encoding/json decodes.
func FuzzSplit(f *testing.F) {
	f.Add([]byte(` {"a" : 1.0, "b\u0021":{"c":[1,"}"]}}`))
	f.Add([]byte(`{"a":1,"\u0061":2}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		got, err := SplitUnique(text)
		var want map[string]jsontext.Value
		if json.Unmarshal(text, &want) != nil || want == nil {
			if err == nil && !jsontext.Value(text).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
				t.Fatal("SplitUnique accepted invalid JSON, want an error")
			}
			return
		}
		if err != nil || len(got) != len(want) {
			t.Fatalf("SplitUnique = %v, %v; want %d members", got, err, len(want))
		}
		for name, value := range want {
			if !bytes.Equal(got.Get(name), value) {
				t.Fatalf("member %q = %s, want %s", name, got.Get(name), value)
			}
		}
	})
}
