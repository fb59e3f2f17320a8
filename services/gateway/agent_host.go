package gateway

import (
	"strings"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/mcpwire"
)

// hostKey identifies a set of agent host kinds (comma-separated), and the upstreams that the caller is limited to
// (newline-separated).
type hostKey struct{ hostKinds, upstreams string }

// identifyHost adds the agent host that the request names to req.principal.Host. That is needed because a host may not set its
// environment variables for MCP servers (Codex does not), and one that connects over HTTP starts no writ process.
func (g *Gateway) identifyHost(req *request) {
	var clientHost string
	switch {
	case req.session != nil:
		clientHost = req.session.hostKind
	case req.Method == mcpwire.Initialize:
		clientHost = parseClientHost(req.params.Get("clientInfo"))
	default:
		clientHost = parseClientHost(req.meta.Get(mcpwire.MetaClient))
	}
	if header := req.getHeader(agenthost.Header); clientHost != "" && clientHost != req.principal.Host || header != "" && header != req.principal.Host {
		principal := *req.principal // The verifier caches the original.
		principal.Host = agenthost.Merge(principal.Host, clientHost, header)
		req.principal = &principal
	}
	if req.principal.Host != "" {
		g.recordHost(req)
	}
}

// parseClientHost returns the kind of the known host that an MCP clientInfo object names, or "".
func parseClientHost(clientInfo []byte) string {
	if !agenthost.MayNameHost(clientInfo) {
		return ""
	}
	return agenthost.FromClientName(mcpwire.Split(clientInfo).GetString("name"))
}

// recordHost records in the log which upstreams the caller's agent hosts use, so that a command run inside such a host cannot pin
// their tools. After a failure, the caller's next request retries.
func (g *Gateway) recordHost(req *request) {
	key := hostKey{req.principal.Host, strings.Join(req.principal.Upstreams, "\n")}
	if g.recordedHosts.Contains(key) {
		return
	}
	if tools, err := g.Ingress.Policy.LoadCatalog(req.r.Context()); err != nil || tools.Format < events.Format2 {
		return
	}
	var connections []events.HostConnection
	for kind := range strings.SplitSeq(key.hostKinds, ",") {
		for upstream := range strings.SplitSeq(key.upstreams, "\n") {
			connections = append(connections, events.HostConnection{Kind: kind, Upstream: upstream})
		}
	}
	if _, err := g.Ingress.Policy.SendSystemCommand(req.r.Context(), events.System{Hosts: connections}); err == nil {
		g.recordedHosts.Add(key, struct{}{})
	}
}
