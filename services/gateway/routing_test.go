package gateway

import (
	"testing"

	"writ/events/mcpwire"
)

func TestNameIndexRanksMatches(t *testing.T) {
	index := &nameIndex{names: map[string]bool{}, schemes: map[string]bool{}}
	index.addItem(methodListResources, mcpwire.NewObject("uri", mcpwire.Quote("file:///readme")))
	index.addItem(methodListTemplates, mcpwire.NewObject("uriTemplate", mcpwire.Quote("db://orders/{id}")))
	for uri, want := range map[string]int{"file:///readme": exactMatch, "db://orders/17": templateMatch, "file:///other": schemeMatch, "s3://bucket": noMatch} {
		if got := index.rankMatch(uri); got != want {
			t.Errorf("rankMatch(%q) = %d, want %d", uri, got, want)
		}
	}
}
