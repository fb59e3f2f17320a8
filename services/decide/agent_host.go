package decide

import (
	"fmt"
	"slices"

	"writ/events"
	"writ/events/agenthost"
)

// maxHostConnections bounds Meta.Hosts for the kinds that package agenthost does not recognize, which any caller can invent.
const maxHostConnections = 1024

func newHostRefusal(kind, action string) *events.Refusal {
	return newRefusal(events.NotPermitted, fmt.Sprintf("this command runs inside %s, or its token or console link was created there, so it cannot %s. "+
		"A person must do that from a terminal outside %[1]s", kind, action))
}

// FindSharedHost returns the kind of agent host inside which both user and caller run, or "". Such a user cannot approve or resolve
// caller's calls.
func FindSharedHost(user, caller *events.Principal) string {
	return agenthost.FindCommonKind(user.ChannelHost, caller.Host)
}

// checkOutsideCallerHost refuses a sender that runs inside the kind of agent host that made the call of op. verb is the requested
// action.
func (d *decisionBuilder) checkOutsideCallerHost(op *events.Op, verb events.Verb) *events.Refusal {
	if d.cmd.Principal.ChannelHost == "" {
		return nil
	}
	if kind := FindSharedHost(d.cmd.Principal, d.readRecord(op.CallRef).Command.ResolveCaller()); kind != "" {
		return newHostRefusal(kind, fmt.Sprintf("%s a call from %s", verb, kind))
	}
	return nil
}

// checkOutsideUpstreamHosts refuses a sender that runs inside a kind of agent host that has connected to upstream.
func (d *decisionBuilder) checkOutsideUpstreamHosts(upstream string) *events.Refusal {
	isImported := d.tools.Policy.UpstreamPolicies[upstream].Isolated
	for _, connection := range d.State.Meta().Hosts {
		if (connection.Upstream == upstream || connection.Upstream == "" && !isImported) && agenthost.FindCommonKind(d.cmd.Principal.ChannelHost, connection.Kind) != "" {
			return newHostRefusal(connection.Kind, fmt.Sprintf("pin the tools of %s, which %s uses", upstream, connection.Kind))
		}
	}
	return nil
}

// isFromCallerHost reports whether vote was cast from inside the kind of agent host that makes the call.
func (c *callEvaluation) isFromCallerHost(vote events.Vote) bool {
	return agenthost.FindCommonKind(vote.ChannelHost, c.principal.Host) != ""
}

// recordHostConnections records connections, unless the log already has all of them.
func (d *decisionBuilder) recordHostConnections(connections []events.HostConnection) {
	recorded := d.State.Meta().Hosts
	if d.tools.Format >= events.Format2 && slices.ContainsFunc(connections, func(connection events.HostConnection) bool {
		return !slices.Contains(recorded, connection) && (len(recorded) < maxHostConnections || agenthost.FromClientName(connection.Kind) != "")
	}) {
		d.emitEvent(events.Event{Kind: events.HostConnected})
	}
}
