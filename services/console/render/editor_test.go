package render

import (
	"encoding/json/jsontext"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestEditorPartsFormTheDocument(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		document := encodeDocument(t, drawDocument(t, 5))
		editor, err := BuildEditor(document)
		if err != nil {
			t.Fatal(err)
		}
		var text strings.Builder
		for _, field := range editor.Fields {
			text.WriteString(field.Prefix + field.JSON)
		}
		if got := compactValue(jsontext.Value(text.String() + editor.Suffix)); !slices.Equal(got, document) {
			t.Fatalf("got %s, want %s", got, document)
		}
	})
}

func TestEditorFieldKinds(t *testing.T) {
	for value, want := range map[string][3]bool{ // IsText, UsesCRLF, HasHiddenCharacters
		`"a\tb\nc"`: {true, false, false}, `"a\r\nb"`: {true, true, false}, `"a\r\nb\nc"`: {}, `"a\rb"`: {false, false, true}, `1`: {},
		`"a\u202eb"`: {true, false, true}, `"a\u200db"`: {true, false, true}, `"\u2764\ufe0f\u200d🔥\u00a0"`: {true, false, false},
	} {
		field := buildEditorField("", "", jsontext.Value(value))
		if got := [3]bool{field.IsText, field.UsesCRLF, field.HasHiddenCharacters}; got != want {
			t.Errorf("%s: got %v, want %v", value, got, want)
		}
	}
}
