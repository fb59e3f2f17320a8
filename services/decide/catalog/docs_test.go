package catalog_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"writ/services/decide/catalog"
)

func TestDocumentedConfigurationsCompile(t *testing.T) {
	definitions := append([]string{`{"name":"find_customer"}`, `{"name":"get_payment","annotations":{"readOnlyHint":true}}`}, shopDefinitions...)
	for _, page := range []string{"policy.md", "configuration.md"} {
		text, err := os.ReadFile("../../../docs/" + page)
		examples := regexp.MustCompile("(?s)```yaml\n((upstreams:)?.*?)```").FindAllStringSubmatch(string(text), -1)
		if err != nil || len(examples) == 0 {
			t.Fatalf("%s has no examples: %v", page, err)
		}
		for _, example := range examples {
			if example[2] == "" {
				example[1] = shopConfigPrefix + example[1]
			}
			example[1] = strings.ReplaceAll(example[1], "${SHOP_TOKEN}", "x")
			if c := catalog.Compile(newSource(t, example[1], map[string][]string{"shop": definitions})); len(c.Problems) > 0 {
				t.Errorf("%s: %v", page, c.Problems)
			}
		}
	}
}
