package console

import (
	"encoding/json/v2"
	"maps"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
	"writ/services/config"
	"writ/services/console/render"
	"writ/services/decide/catalog"
)

func (c *Console) listTools(req *request, _ *emptyBody) (*api.ToolStatusList, error) {
	tools, err := c.Ingress.ListTools(req.Context(), req.principal)
	if err != nil {
		return nil, err
	}
	list := new(api.ToolStatusList)
	if !req.principal.IsOperator() {
		for _, t := range tools {
			list.Tools = append(list.Tools, buildToolInfo(t, t.Definition))
		}
		return list, nil
	}
	fullCatalog, err := c.Ingress.Policy.ReloadCatalog(req.Context())
	if err != nil {
		return nil, err
	}
	contractsByUpstream := map[string][2]map[string]events.Contract{}
	for name, u := range fullCatalog.Source.Upstreams {
		contractsByUpstream[name] = [2]map[string]events.Contract{indexByName(u.Pinned), indexByName(u.ToolListing.Tools)}
	}
	for _, t := range fullCatalog.Tools() {
		list.Tools = append(list.Tools, buildContractInfo(t, contractsByUpstream[t.Upstream][0][t.OriginalName], contractsByUpstream[t.Upstream][1][t.OriginalName]))
	}
	for _, name := range slices.Sorted(maps.Keys(fullCatalog.Policy.UpstreamPolicies)) {
		if u := fullCatalog.Source.Upstreams[name]; u != nil && u.Instructions+u.ToolListing.Instructions != "" {
			list.Tools = append(list.Tools, buildInstructionsInfo(name, u))
		}
	}
	return list, nil
}

// buildInstructionsInfo presents a server's instructions as a tool, because they are reviewed and pinned like one.
func buildInstructionsInfo(upstream string, u *events.Upstream) api.Tool {
	buildDefinition := func(text string) []byte {
		return mcpwire.Object{}.With("instructions", mcpwire.Quote(text)).Encode()
	}
	info := api.Tool{
		Name: "instructions", Upstream: upstream, IsInstructions: true, Status: api.ToolPinned, Description: u.Instructions,
		Hidden: render.FindInvisibleText(buildDefinition(u.ToolListing.Instructions)), Revision: events.ComputeInstructionsRevision(u.Instructions), Definition: buildDefinition(u.Instructions),
	}
	if u.ToolListing.Instructions != u.Instructions {
		info.Status, info.ListedDefinition = api.ToolChanged, buildDefinition(u.ToolListing.Instructions)
		info.Pin = api.Pin{Upstream: upstream, Name: events.InstructionsName, Revision: events.ComputeInstructionsRevision(u.ToolListing.Instructions)}
	}
	return info
}

func indexByName(contracts []events.Contract) map[string]events.Contract {
	contractsByName := make(map[string]events.Contract, len(contracts))
	for _, c := range contracts {
		contractsByName[c.Name] = c
	}
	return contractsByName
}

func buildToolInfo(t *catalog.Tool, definition []byte) api.Tool {
	var parsed struct {
		Description string `json:"description"`
	}
	_ = json.Unmarshal(definition, &parsed) // a description that is not a string is ignored
	return api.Tool{
		Name: t.Name, Upstream: t.Upstream, Effect: t.IsEffect, Status: api.ToolPinned, Fault: t.Fault,
		Description: parsed.Description, Hidden: render.FindInvisibleText(definition), Revision: t.Revision, Definition: definition,
		IsSensitive: config.Match(config.FindProfile(t.UpstreamPolicy.Profile).SensitiveTools, t.OriginalName),
	}
}

func buildContractInfo(t *catalog.Tool, pinned, listed events.Contract) api.Tool {
	newest := listed.Definition
	if newest == nil {
		newest = pinned.Definition
	}
	info := buildToolInfo(t, newest)
	info.Revision, info.Definition = pinned.Revision, pinned.Definition
	switch {
	case pinned.Revision == "":
		info.Status = api.ToolNew
	case listed.Revision == "":
		info.Status = api.ToolRemoved
	case listed.Revision != pinned.Revision:
		info.Status = api.ToolChanged
	case t.Fault != "":
		info.Status = api.ToolInvalid
	case t.Unlisted:
		info.Status = api.ToolUnlisted
	}
	if info.Status.NeedsPin() {
		info.ListedDefinition, info.Pin = listed.Definition, api.Pin{Upstream: t.Upstream, Name: t.OriginalName, Revision: listed.Revision}
	}
	return info
}

func (c *Console) pinTool(req *request, input *api.Pin) (*api.Pin, error) {
	reviewed := []events.Contract{{Name: input.Name, Revision: input.Revision}}
	_, err := c.Ingress.Policy.SendAction(req.Context(), req.principal, events.Action{Verb: events.Pin, Target: input.Upstream, Revisions: reviewed})
	return input, err
}
