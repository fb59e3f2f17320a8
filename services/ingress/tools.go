package ingress

import (
	"context"
	"maps"
	"slices"

	"writ/events"
	"writ/services/decide"
	"writ/services/decide/catalog"
	"writ/services/policyclient"
)

// ListTools returns the tools that principal may list.
func (s *Service) ListTools(ctx context.Context, principal *events.Principal) ([]*catalog.Tool, error) {
	return s.filterListable(ctx, principal, func(tools *policyclient.Catalog) []*catalog.Tool { return slices.Clone(tools.Tools()) })
}

// ListMethods returns the catalog entry of an MCP method, such as prompts/list, for each upstream where principal may use it, sorted by upstream.
func (s *Service) ListMethods(ctx context.Context, principal *events.Principal, method string) ([]*catalog.Tool, error) {
	return s.filterListable(ctx, principal, func(tools *policyclient.Catalog) (entries []*catalog.Tool) {
		for _, upstream := range slices.Sorted(maps.Keys(tools.Source.Upstreams)) {
			if entry := tools.FindMethod(upstream, method); entry != nil {
				entries = append(entries, entry)
			}
		}
		return entries
	})
}

// filterListable returns the tools from listCandidates that principal may list. It modifies the slice that listCandidates returns.
func (s *Service) filterListable(ctx context.Context, principal *events.Principal, listCandidates func(*policyclient.Catalog) []*catalog.Tool) ([]*catalog.Tool, error) {
	chain, err := s.Policy.FetchGrantChain(ctx, principal)
	if err != nil {
		return nil, err
	}
	tools, err := s.Policy.LoadCatalog(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(listCandidates(tools), func(tool *catalog.Tool) bool { return !decide.CanListTool(tools.Catalog, tool, principal, chain) }), nil
}
