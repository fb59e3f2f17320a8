package console

import (
	"writ/events/api"
	"writ/services/console/render"
)

type toolsQuery struct {
	// Upstream and Name select a tool whose contract is displayed in full.
	Upstream string `json:"upstream,omitempty"`
	Name     string `json:"name,omitempty"`
}

type toolsView struct {
	// Cards are the tools that need the operator's review, or the selected tool.
	Cards []contractCard
	Tools []api.Tool
}

type contractCard struct {
	api.Tool
	Changes          []render.Change
	PinnedDefinition render.Document
}

func (c *Console) buildToolsView(req *request, params *toolsQuery) (*toolsView, error) {
	toolList, err := c.listTools(req, nil)
	if err != nil {
		return nil, err
	}
	view := new(toolsView)
	for _, t := range toolList.Tools {
		card := contractCard{Tool: t}
		if t.ListedDefinition != nil {
			card.Changes = render.DiffDocuments(t.Definition, t.ListedDefinition, render.NoLimits)
		}
		if t.Name == params.Name && t.Upstream == params.Upstream {
			card.PinnedDefinition = render.FlattenJSON(t.Definition, render.NoLimits)
			return &toolsView{Cards: []contractCard{card}}, nil
		}
		if t.Status.NeedsPin() || t.Fault != "" || len(t.Hidden) > 0 {
			view.Cards = append(view.Cards, card)
		}
	}
	view.Tools = toolList.Tools
	return view, nil
}
