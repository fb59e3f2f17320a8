package canon_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"writ/events/canon"
)

func TestOnlyOrderOfSetsIsInsignificant(t *testing.T) {
	isSetByTemplate := map[string]bool{
		`{"inputSchema":{"required":%s}}`:                                   true,
		`{"outputSchema":{"properties":{"default":{"items":{"enum":%s}}}}}`: true,
		`{"inputSchema":{"anyOf":[{"type":%s},{"type":"null"}]}}`:           true,
		`{"inputSchema":{"default":{"required":%s}}}`:                       false,
		`{"inputSchema":{"const":%s}}`:                                      false,
		`{"inputSchema":{"enum":[%s]}}`:                                     false,
		`{"_meta":{"required":%s}}`:                                         false,
	}
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(rapid.StringMatching(`[a-z]{1,3}`), 2, 6, rapid.ID).Draw(t, "names")
		permuted := rapid.Permutation(names).Draw(t, "permuted")
		for template, isSet := range isSetByTemplate {
			format := func(names []string) []byte {
				encoded, _ := json.Marshal(names)
				return fmt.Appendf(nil, template, encoded)
			}
			if got, want := canon.AreToolsEquivalent(format(names), format(permuted)), isSet || fmt.Sprint(names) == fmt.Sprint(permuted); got != want {
				t.Fatalf("%s and %s: got %t, want %t", format(names), format(permuted), got, want)
			}
			if canon.AreToolsEquivalent(format(names), format(names[1:])) {
				t.Fatalf("%s is equivalent to %s", format(names), format(names[1:]))
			}
		}
	})
}
