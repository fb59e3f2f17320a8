package projections

import (
	"bytes"
	"maps"
	"slices"

	"writ/events"
)

// OmitListedPins returns source without the definition of each pin that its upstream lists unchanged. That nearly halves a
// SharedConfig, which must fit in one record. Applying the record restores the definitions.
func OmitListedPins(source events.CatalogSource) events.CatalogSource {
	if source.Format < events.Format2 {
		return source
	}
	return mapPinnedDefinitions(source, func(pinned, listed []byte) []byte {
		if bytes.Equal(pinned, listed) {
			return nil
		}
		return pinned
	})
}

// restoreListedPins reverses OmitListedPins.
func restoreListedPins(source events.CatalogSource) events.CatalogSource {
	return mapPinnedDefinitions(source, func(pinned, listed []byte) []byte {
		if len(pinned) == 0 {
			return listed
		}
		return pinned
	})
}

// mapPinnedDefinitions returns a copy of source in which each pin's definition is the result of convert. listed is the definition in
// the upstream's listing with the same revision, or nil.
func mapPinnedDefinitions(source events.CatalogSource, convert func(pinned, listed []byte) []byte) events.CatalogSource {
	source.Upstreams = maps.Clone(source.Upstreams)
	for name, original := range source.Upstreams {
		listedByRevision := map[string][]byte{}
		for _, listed := range original.ToolListing.Tools {
			listedByRevision[listed.Revision] = listed.Definition
		}
		converted := new(*original)
		converted.Pinned = slices.Clone(original.Pinned)
		for i, pin := range converted.Pinned {
			converted.Pinned[i].Definition = convert(pin.Definition, listedByRevision[pin.Revision])
		}
		source.Upstreams[name] = converted
	}
	return source
}
