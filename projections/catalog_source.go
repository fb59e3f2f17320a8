package projections

import (
	"cmp"
	"maps"
	"slices"

	"writ/events"
)

// BuildNextCatalogSource returns the result of applying e, an event of cmd, to previous. It does not modify previous.
func BuildNextCatalogSource(previous *events.CatalogSource, cmd *events.Command, e *events.Event) *events.CatalogSource {
	next := *previous
	next.Version++
	if e.Kind == events.FormatUpgraded {
		next.Format = cmd.System.Format
		if previous.Format < events.Format2 {
			next.Upstreams = recordFormat1Revisions(previous.Upstreams)
		}
		return &next
	}
	if e.Kind == events.Configured {
		next.Policy, next.Author = cmd.System.Configure.Policy, cmd.System.Configure.Author
		next.QuotaBindings = e.QuotaBindings
		next.ConfigNumber, next.ConfigDigest, next.Settings = previous.ConfigNumber+1, cmd.System.Configure.ComputeDigest(), cmp.Or(e.Settings, previous.Settings)
		return &next
	}
	upstream := derefOrZero(previous.Upstreams[e.Upstream])
	if e.Kind == events.ToolsPinned {
		upstream.Pinned = mergePins(upstream, cmd.Action.Revisions)
		upstream.UnreviewedNames = removeFunc(slices.Clone(upstream.UnreviewedNames), func(name string) bool {
			return slices.ContainsFunc(cmd.Action.Revisions, func(reviewed events.Contract) bool { return reviewed.Name == name })
		})
		if slices.ContainsFunc(cmd.Action.Revisions, isInstructions) {
			upstream.Instructions = upstream.ToolListing.Instructions
		}
	} else {
		listings := cmd.System.ToolListings
		upstream.ToolListing = listings[slices.IndexFunc(listings, func(listing events.ToolListing) bool { return listing.Upstream == e.Upstream })]
		upstream.Format1 = recordFormat1Listing(upstream.Format1, &upstream.ToolListing, previous.Format)
		if source := previous.Upstreams[e.PinSourceUpstream]; source != nil {
			upstream.Pinned, upstream.Instructions, upstream.UnreviewedNames = source.Pinned, source.Instructions, source.UnreviewedNames
		} else if e.PinsAll() {
			pinFirstListing(&upstream, previous.Format)
		} else if len(e.PinnedNames) > 0 {
			accepted := make([]events.Contract, len(e.PinnedNames))
			for i, name := range e.PinnedNames {
				accepted[i].Name = name
			}
			if len(upstream.Pinned) > 0 { // A server's first tools are trusted like a first listing.
				upstream.UnreviewedNames = slices.Concat(upstream.UnreviewedNames, e.PinnedNames)
			}
			upstream.Pinned = mergePins(upstream, accepted)
		}
	}
	upstream.Pinned = slices.SortedFunc(slices.Values(upstream.Pinned), func(a, b events.Contract) int { return cmp.Compare(a.Name, b.Name) })
	if previous.Format >= events.Format2 {
		upstream.ToolListing = upstream.ToolListing.AlignWithPins(upstream.Pinned)
	}
	next.Upstreams = map[string]*events.Upstream{}
	maps.Copy(next.Upstreams, previous.Upstreams)
	next.Upstreams[e.Upstream] = &upstream
	return &next
}

// mergePins returns upstream's pinned contracts, with those named in accepted replaced by their listed versions.
func mergePins(upstream events.Upstream, accepted []events.Contract) []events.Contract {
	acceptedNames := map[string]bool{}
	for _, contract := range accepted {
		acceptedNames[contract.Name] = true
	}
	pinned := removeFunc(slices.Clone(upstream.Pinned), func(contract events.Contract) bool { return acceptedNames[contract.Name] })
	for _, contract := range upstream.ToolListing.Tools {
		if acceptedNames[contract.Name] {
			pinned = append(pinned, contract)
		}
	}
	return pinned
}

func isInstructions(contract events.Contract) bool { return contract.Name == events.InstructionsName }

// recordFormat1Listing returns an upstream's format 1 history, updated with listing. It does not modify history.
func recordFormat1Listing(history *events.Format1Upstream, listing *events.ToolListing, format int) *events.Format1Upstream {
	next := derefOrZero(history)
	switch {
	case format < events.Format2:
		otherAddresses := slices.DeleteFunc(slices.Clone(next.Addresses), func(address string) bool { return address == listing.Address })
		next.Addresses = append(otherAddresses, listing.Address)
	case history != nil && history.Target == "" && history.Addresses[len(history.Addresses)-1] == listing.Address:
		next.Target = listing.Target
	default:
		return history
	}
	return &next
}

// recordFormat1Revisions returns a copy of upstreams in which each format 1 history lists the currently pinned revisions.
func recordFormat1Revisions(upstreams map[string]*events.Upstream) map[string]*events.Upstream {
	var next map[string]*events.Upstream // stays nil if empty, to equal the value decoded from the store
	for name, upstream := range upstreams {
		upstream = new(*upstream)
		if upstream.Format1 != nil {
			history := *upstream.Format1
			for _, contract := range upstream.Pinned {
				history.Revisions = append(history.Revisions, contract.Revision)
			}
			slices.Sort(history.Revisions)
			upstream.Format1 = &history
		}
		if next == nil {
			next = map[string]*events.Upstream{}
		}
		next[name] = upstream
	}
	return next
}

// pinFirstListing pins every contract of a server that is new under the upstream's name. In format 2, a server that previously had
// that name gets its previous pins instead.
func pinFirstListing(upstream *events.Upstream, format int) {
	var restoredPins []events.Contract
	if format >= events.Format2 {
		previousPins := slices.Concat(upstream.ReplacedPins, upstream.Pinned)
		upstream.ReplacedPins = nil
		for _, pinned := range previousPins {
			if slices.ContainsFunc(upstream.ToolListing.Tools, func(listed events.Contract) bool { return listed.Name == pinned.Name }) {
				restoredPins = append(restoredPins, pinned)
			} else {
				upstream.ReplacedPins = append(upstream.ReplacedPins, pinned)
			}
		}
	}
	if restoredPins != nil {
		upstream.Pinned = restoredPins
		return
	}
	upstream.Pinned, upstream.Instructions = slices.Clone(upstream.ToolListing.Tools), upstream.ToolListing.Instructions
}
