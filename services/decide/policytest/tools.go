package policytest

import (
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"slices"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
)

// Tools maps each upstream's name to the tool definitions of its tools/list result.
type Tools map[string][]jsontext.Value

// ExtractTools returns the tools that the upstreams of source list.
func ExtractTools(source *events.CatalogSource) Tools {
	tools := Tools{}
	for name, u := range source.Upstreams {
		tools[name] = []jsontext.Value{}
		for _, c := range u.ToolListing.Tools {
			tools[name] = append(tools[name], c.Definition)
		}
	}
	return tools
}

// BuildCatalogSource returns the policy of file with all of t pinned, or the problems that t reveals in file. It disables observe
// mode, which would hide the rules' decisions.
func (t Tools) BuildCatalogSource(file *config.File) (*events.CatalogSource, error) {
	enforced := *file
	enforced.Observe = false
	source := &events.CatalogSource{Format: events.Format2, Policy: enforced.MarshalPolicy(), Upstreams: map[string]*events.Upstream{}}
	for _, name := range slices.Sorted(maps.Keys(file.UpstreamPolicies)) {
		definitions, isSaved := t[name]
		if !isSaved {
			return nil, fmt.Errorf("the saved tools lack the upstream %s; save them again with writ policy tools", name)
		}
		listing := events.ToolListing{Upstream: name, Address: file.UpstreamPolicies[name].Address}
		for _, definition := range definitions {
			contract, err := catalog.ParseContract(definition)
			if err != nil {
				return nil, fmt.Errorf("invalid tool of upstream %s: %w", name, err)
			}
			listing.Tools = append(listing.Tools, contract)
		}
		source.Upstreams[name] = &events.Upstream{ToolListing: listing, Pinned: listing.Tools}
	}
	if problems := catalog.Compile(source).Problems; len(problems) > 0 {
		return nil, file.Locate(problems)
	}
	return source, nil
}
