package console

import (
	"slices"

	"writ/events"
	"writ/services/console/render"
	"writ/services/decide/catalog"
)

// listWithheldTools returns a card for each tool that is withheld until the operator pins it.
func (c *Console) listWithheldTools(req *request) (cards []contractCard, err error) {
	tools, err := c.Ingress.Policy.LoadCatalog(req.Context())
	if err != nil || !slices.ContainsFunc(tools.Tools(), func(t *catalog.Tool) bool { return t.Changed }) && !hasChangedInstructions(tools.Source) {
		return nil, err
	}
	list, err := c.listTools(req, nil)
	if err != nil {
		return nil, err
	}
	for _, t := range list.Tools {
		if t.Status.AwaitsReview() {
			cards = append(cards, contractCard{Tool: t, Changes: render.DiffDocuments(t.Definition, t.ListedDefinition, render.ListLimits)})
		}
	}
	return cards, nil
}

func hasChangedInstructions(source *events.CatalogSource) bool {
	for _, u := range source.Upstreams {
		if u.Instructions != u.ToolListing.Instructions {
			return true
		}
	}
	return false
}
