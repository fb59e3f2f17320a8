package gateway

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/decide/catalog"
)

// serverCapabilities declares everything, whatever the upstreams support now, because a client reads it once and upstreams can be
// added later.
const serverCapabilities = `{"tools":{"listChanged":true},"prompts":{"listChanged":true},` +
	`"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}`

func (g *Gateway) handleDiscover(ctx context.Context, req *request) {
	req.respondWithResult(markUncacheable(g.buildInstructions(ctx, req).With("supportedVersions", encodeStringArray(mcpwire.Revisions)).With("capabilities", g.buildCapabilities(ctx, req))))
}

func (g *Gateway) handleInitialize(ctx context.Context, req *request) {
	revision := req.params.GetString("protocolVersion")
	if !mcpwire.IsLegacy(revision) {
		revision = mcpwire.LegacyRevision
	}
	// A gateway of format 1 would reject a session ID that has interactiveBit.
	isInteractive := g.Formats.Format() >= events.Format2 && isInteractiveHost(req.params.Get("clientInfo"))
	sessionID := newSessionID(req.params.GetObject("capabilities"), isInteractive)
	if host := parseClientHost(req.params.Get("clientInfo")); host != "" && g.Formats.Format() >= events.Format2 {
		sessionID += "." + host
	}
	req.w.Header().Set(mcpwire.HeaderSession, sessionID)
	req.respondWithResult(g.buildInstructions(ctx, req).With("protocolVersion", mcpwire.Quote(revision)).
		With("capabilities", g.buildCapabilities(ctx, req)).With("serverInfo", encodeServerInfo()))
}

// buildInstructions returns a result with the instructions of the upstreams whose tools the caller may list, or nil if there are
// none.
func (g *Gateway) buildInstructions(ctx context.Context, req *request) mcpwire.Object {
	listable, _ := g.Ingress.ListTools(ctx, req.principal) // After an error, the caller gets no instructions.
	tools, err := g.Ingress.Policy.LoadCatalog(ctx)
	if err != nil {
		return nil
	}
	var instructions []string
	seenUpstreams := map[string]bool{}
	for _, tool := range listable {
		if upstream := tools.Source.Upstreams[tool.Upstream]; upstream != nil && !seenUpstreams[tool.Upstream] && upstream.Instructions != "" {
			instructions = append(instructions, upstream.Instructions)
		}
		seenUpstreams[tool.Upstream] = true
	}
	if len(instructions) == 0 {
		return nil
	}
	return mcpwire.NewObject("instructions", mcpwire.Quote(strings.Join(instructions, "\n\n")))
}

func (g *Gateway) handlePing(_ context.Context, req *request) { req.respondWithResult(nil) }

func (g *Gateway) handleSetLevel(_ context.Context, req *request) {
	level := req.params.Get("level")
	switch {
	case rankLogLevel(level) < 0:
		req.rejectParams("level must be one of " + strings.Join(logLevels, ", "))
	case req.session == nil:
		req.rejectParams(sessionRequiredMessage)
	default:
		req.session.setLogLevel(level)
		req.respondWithResult(nil)
	}
}

const sessionRequiredMessage = "this method requires a session: send the Mcp-Session-Id that initialize returned"

func (g *Gateway) handleListTools(ctx context.Context, req *request) {
	if req.params.GetString("cursor") != "" {
		req.rejectParams("tools/list takes no cursor: tools are listed in one page")
		return
	}
	listable, err := g.Ingress.ListTools(ctx, req.principal)
	if err != nil {
		g.respondWithRefusal(req, err)
		return
	}
	definitions := make([][]byte, len(listable))
	for i, tool := range listable {
		definitions[i] = req.buildToolDefinition(tool)
	}
	req.respondWithResult(markUncacheable(mcpwire.NewObject("tools", mcpwire.EncodeArray(slices.Concat(definitions, builtinToolDefinitions)...))))
}

func isNull(member mcpwire.Member) bool { return string(member.Value) == "null" }

// buildToolDefinition returns the pinned definition of tool, without the members that would make a client reject the whole list.
// It also removes legacy task support, which concerns only writ and the upstream.
func (req *request) buildToolDefinition(tool *catalog.Tool) []byte {
	members := slices.DeleteFunc(mcpwire.Split(tool.Definition), isNull)
	for i, member := range members {
		if member.Name != "inputSchema" && member.Name != "outputSchema" && member.Name != "annotations" || !bytes.Contains(member.Value, []byte("null")) {
			continue
		}
		if nested := mcpwire.Split(member.Value); slices.ContainsFunc(nested, isNull) {
			members[i].Value = slices.DeleteFunc(nested, isNull).Encode()
		}
	}
	// The host of an imported server gets the names that it would get without writ.
	if name := tool.UpstreamPolicy.Prefix + tool.OriginalName; tool.UpstreamPolicy.Isolated && name != tool.Name {
		members = members.With("name", mcpwire.Quote(name))
	}
	if taskSupport := members.GetObject("execution").GetString("taskSupport"); taskSupport == "required" || taskSupport == "optional" {
		members = members.Without("execution")
	}
	if inputSchema := members.GetObject("inputSchema"); inputSchema.GetString("type") != "object" {
		members = members.With("inputSchema", inputSchema.With("type", mcpwire.Quote("object")).Encode()) // writ accepts only an object as arguments.
	}
	if !req.isModern && members.GetObject("outputSchema").GetString("type") != "object" {
		members = members.Without("outputSchema")
	}
	return members.Encode()
}
