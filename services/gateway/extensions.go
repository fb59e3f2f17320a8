package gateway

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/decide/catalog"
)

// supportsMethod reports whether a server with capabilities serves method, which is not tools/call.
func supportsMethod(capabilities mcpwire.Object, method string) bool {
	skills := capabilities.GetObject("extensions").GetObject(mcpwire.SkillsExtension)
	switch method {
	case mcpwire.ListSkills, mcpwire.GetSkill:
		return skills != nil
	case mcpwire.ReadDirectory:
		return skills.IsTrue("directoryRead")
	}
	capability, _, _ := strings.Cut(method, "/")
	return capabilities.Get(capability) != nil
}

// buildCapabilities returns serverCapabilities with the extensions that req's caller can use.
func (g *Gateway) buildCapabilities(ctx context.Context, req *request) []byte {
	extensions := mcpwire.NewObject(mcpwire.AppsExtension, []byte(`{}`))
	if req.isModern {
		extensions = extensions.With(tasksExtension, []byte(`{}`))
	}
	hasSources := func(method string) bool {
		sources, _ := g.listSources(ctx, req.principal, method) // After an error, the extension is not declared.
		return len(sources) > 0
	}
	if hasSources(mcpwire.ReadDirectory) {
		extensions = extensions.With(mcpwire.SkillsExtension, []byte(`{"directoryRead":true}`))
	} else if hasSources(mcpwire.ListSkills) {
		extensions = extensions.With(mcpwire.SkillsExtension, []byte(`{}`))
	}
	return mcpwire.Split([]byte(serverCapabilities)).With("extensions", extensions.Encode()).Encode()
}

// selectAppSources returns those sources that have a tool whose MCP App is the resource uri. A server need not list such a resource.
func (g *Gateway) selectAppSources(ctx context.Context, principal *events.Principal, sources []*catalog.Tool, uri string) []*catalog.Tool {
	tools, _ := g.Ingress.ListTools(ctx, principal) // After an error, the URI is routed by the upstreams' lists.
	isAppUpstream := map[string]bool{}
	for _, tool := range tools {
		meta := mcpwire.Split(tool.Definition).GetObject("_meta")
		if cmp.Or(meta.GetObject("ui").GetString("resourceUri"), meta.GetString("ui/resourceUri")) == uri {
			isAppUpstream[tool.Upstream] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(sources), func(source *catalog.Tool) bool { return !isAppUpstream[source.Upstream] })
}

// servesMethod reports whether upstream supports method, and principal may use it there.
func (g *Gateway) servesMethod(ctx context.Context, principal *events.Principal, upstream, method string) bool {
	sources, _ := g.listSources(ctx, principal, method) // After an error, no upstream serves method.
	return slices.ContainsFunc(sources, func(source *catalog.Tool) bool { return source.Upstream == upstream })
}
