package decide

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"writ/events"
	"writ/events/codec"
	"writ/projections"
	"writ/services/config"
	"writ/services/decide/catalog"
)

// recordToolListings records the listings that have changed, and pins the contracts of an upstream on its first listing.
func (d *decisionBuilder) recordToolListings(listings []events.ToolListing, policy *config.Policy) {
	for i := range listings {
		listing := &listings[i]
		upstreamPolicy, ok := policy.UpstreamPolicies[listing.Upstream]
		if !ok || upstreamPolicy.Address != listing.Address || upstreamPolicy.Target != "" && listing.Target != "" && upstreamPolicy.Target != listing.Target {
			continue // The listing is from an executor with a different configuration.
		}
		event := events.Event{Kind: events.ToolsListed, Upstream: listing.Upstream}
		switch recorded := d.State.CatalogSource().Upstreams[listing.Upstream]; {
		case recorded == nil:
			event.PinSourceUpstream = d.findPinSource(listing, policy)
			event = event.WithPinsAll(event.PinSourceUpstream == "")
		case bytes.Equal(codec.Encode(&recorded.ToolListing), codec.Encode(listing)):
			continue
		case d.tools.Format >= events.Format2 && bytes.Equal(codec.Encode(&recorded.ToolListing), codec.Encode(new(listing.AlignWithPins(recorded.Pinned)))):
			continue
		case !upstreamPolicy.Isolated && isReplacementServer(recorded, listing):
			event = event.WithPinsAll(true)
		default:
			event.PinnedNames = d.selectNewPins(recorded, listing, &upstreamPolicy)
		}
		d.emitEvent(event)
	}
}

// selectNewPins returns the tools of listing that are pinned without review, although it is not the upstream's first listing: all
// of them if the server has had no tools, and otherwise those that new_tools covers. A tool whose name is in use is not pinned,
// because the conflict would withhold the other tool.
func (d *decisionBuilder) selectNewPins(recorded *events.Upstream, listing *events.ToolListing, policy *config.UpstreamPolicy) (names []string) {
	if d.tools.Format < events.Format2 {
		return nil
	}
	hasHadNoTools := len(recorded.Pinned)+len(recorded.ReplacedPins)+len(recorded.ToolListing.Tools) == 0
	for _, contract := range listing.Tools {
		if !hasHadNoTools && (!policy.PinsNewTools() || !slices.Contains(listing.AddedNames, contract.Name)) {
			continue
		}
		// A tool that is already in the catalog is pinned, awaits review, or belongs to another upstream.
		name := catalog.SanitizeName(policy.Prefix + contract.Name)
		if d.tools.FindToolInNamespace(listing.Upstream, name) == nil && findRevision(recorded.Pinned, contract.Name) == "" && !strings.HasPrefix(name, catalog.BuiltinPrefix) {
			names = append(names, contract.Name)
		}
	}
	return names
}

// findPinSource returns the upstream whose pins a new upstream inherits, or "". That is a former name of the upstream, another
// launch of its imported entry, or a removed upstream with the same address.
func (d *decisionBuilder) findPinSource(listing *events.ToolListing, policy *config.Policy) string {
	if d.tools.Format < events.Format2 {
		return ""
	}
	recorded, upstreamPolicy := d.State.CatalogSource().Upstreams, policy.UpstreamPolicies[listing.Upstream]
	names := upstreamPolicy.ListNames(listing.Upstream)
	if i := slices.IndexFunc(names, func(name string) bool { return recorded[name] != nil }); i >= 0 {
		return names[i]
	}
	for _, name := range listSortedKeys(recorded) {
		other, isConfigured := policy.UpstreamPolicies[name]
		removed := config.UpstreamPolicy{Address: recorded[name].ToolListing.Address, Target: recorded[name].ToolListing.Target}
		if other.Identity == names[0] || !isConfigured && !upstreamPolicy.Isolated && isSameServer(removed, upstreamPolicy) {
			return name
		}
	}
	return ""
}

// isReplacementServer reports whether the operator has configured an unrelated server under an existing name. A server at a new
// address that lists any pinned tool is an upgrade instead, whose changes need review.
func isReplacementServer(recorded *events.Upstream, listing *events.ToolListing) bool {
	return recorded.ToolListing.Address != listing.Address && !slices.ContainsFunc(listing.Tools, func(c events.Contract) bool {
		return findRevision(recorded.Pinned, c.Name) != ""
	})
}

func findRevision(contracts []events.Contract, name string) string {
	if i := slices.IndexFunc(contracts, func(c events.Contract) bool { return c.Name == name }); i >= 0 {
		return contracts[i].Revision
	}
	return ""
}

// pinContracts pins the contracts in a.Revisions, if the upstream still lists the revisions that the operator reviewed.
func (d *decisionBuilder) pinContracts(a *events.Action) *events.Refusal {
	recorded := d.State.CatalogSource().Upstreams[a.Target]
	if recorded == nil {
		return newRefusal(events.NotFound, "no such upstream exists") // a.Target is omitted because it is caller-supplied text.
	}
	hasChanges := false
	for _, reviewed := range a.Revisions {
		listedRevision, pinnedRevision := findRevision(recorded.ToolListing.Tools, reviewed.Name), findRevision(recorded.Pinned, reviewed.Name)
		if reviewed.Name == events.InstructionsName {
			listedRevision, pinnedRevision = events.ComputeInstructionsRevision(recorded.ToolListing.Instructions), events.ComputeInstructionsRevision(recorded.Instructions)
		}
		if listedRevision != reviewed.Revision {
			return newRefusal(events.ContractChanged, fmt.Sprintf("%s has changed again: review it with writ tools, then pin it (the listed revision is %q, which differs from the reviewed revision)",
				cmp.Or(reviewed.Name, "the instructions text"), listedRevision))
		}
		hasChanges = hasChanges || pinnedRevision != reviewed.Revision
	}
	if d.Tenant = ""; !hasChanges {
		return nil
	}
	event := events.Event{Kind: events.ToolsPinned, Upstream: a.Target}
	if r := d.checkPin(a, catalog.Compile(projections.BuildNextCatalogSource(d.State.CatalogSource(), d.cmd, &event))); r != nil {
		return r
	}
	d.emitEvent(event)
	return nil
}

// checkPin refuses a pin if next, the resulting catalog, withholds a tool that is currently served and is not part of the pin.
func (d *decisionBuilder) checkPin(a *events.Action, next *catalog.Catalog) *events.Refusal {
	var withheld []*catalog.Tool
	for _, tool := range next.Tools() {
		isInPin := tool.Upstream == a.Target && slices.ContainsFunc(a.Revisions, func(c events.Contract) bool { return c.Name == tool.OriginalName })
		if current := d.tools.FindUpstreamTool(tool.Upstream, tool.OriginalName); tool.Fault != "" && !isInPin && current != nil && current.Fault == "" && !current.Changed {
			withheld = append(withheld, tool)
		}
	}
	if len(withheld) == 0 {
		return nil
	}
	cause := withheld[0].Fault
	if i := slices.IndexFunc(next.Problems, func(p config.Problem) bool { return !slices.Contains(d.tools.Problems, p) }); i >= 0 {
		cause = next.Problems[i].Path + ": " + next.Problems[i].Message
		var index int
		if _, err := fmt.Sscanf(cause, "rules[%d]", &index); err == nil && next.Policy.Rules[index].Name != "" {
			cause = fmt.Sprintf("the rule %q, at %s", next.Policy.Rules[index].Name, cause)
		}
	}
	return newRefusal(events.InvalidState, fmt.Sprintf("the pin would withhold other tools (%d, such as %s), because of %s. Change the configuration and reload it, then pin",
		len(withheld), withheld[0].Name, cause))
}
