package catalog

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"slices"

	"writ/events"
	"writ/services/config"
)

// HashScope is the names by which a hash in the log identifies a tool.
type HashScope struct{ Upstream, Address, Tool string }

// Identity lists the names under which a tool's protections are stored, and the server that its approvals are bound to. In each
// list, new records use the first element and lookups try all elements.
type Identity struct {
	// FingerprintScopes are inputs to fingerprints. Address is fixed for each upstream name: it is the address at the time of the
	// upgrade to format 2, so that format 1 fingerprints remain valid.
	FingerprintScopes []HashScope
	// OnceScopes are inputs to once keys. Their Address is empty.
	OnceScopes []HashScope
	// Targets identify the tool on its current server. The list is empty in format 1.
	Targets []events.Hash
	// Format1Scopes are the scopes under which format 1 identified the tool on its current server.
	Format1Scopes []HashScope
	// HasFormat1Revision is true if Format1Scopes is not empty and the revision has not changed since the upgrade.
	HasFormat1Revision bool
}

// Target returns the Op.Target of the tool's new operations.
func (t *Tool) Target() events.Hash {
	if len(t.Identity.Targets) == 0 {
		return events.Hash{}
	}
	return t.Identity.Targets[0]
}

// ComputeBinding returns the hash that binds an approval to target and to the tool's pinned revision.
func (t *Tool) ComputeBinding(target events.Hash) events.Hash {
	return HashTexts(string(target[:]), t.Revision)
}

// HashTexts returns an unkeyed hash of texts, which must not contain payload data.
func HashTexts(texts ...string) events.Hash {
	sum := sha256.Sum256([]byte(config.HashParts(texts...)))
	return events.Hash(sum[:len(events.Hash{})])
}

// ListPinned returns the tools that have a pinned contract, and the MCP methods, in a fixed order.
func (c *Catalog) ListPinned() []*Tool {
	var tools []*Tool
	for _, name := range slices.Sorted(maps.Keys(c.upstreams)) {
		tools = append(tools, slices.DeleteFunc(c.upstreams[name].listAll(), func(t *Tool) bool { return !t.pinned && t.Method == MethodCall })...)
	}
	return tools
}

// findUpstream returns the upstream whose current or former name is name, or nil.
func (c *Catalog) findUpstream(name string) *upstream {
	return cmp.Or(c.upstreams[name], c.upstreamsByFormerName[name])
}

// assignIdentities gives each tool its Identity and its object types.
func (c *Catalog) assignIdentities(source *events.CatalogSource) {
	c.upstreamsByFormerName = map[string]*upstream{}
	for _, name := range slices.Sorted(maps.Keys(c.upstreams)) {
		u := c.upstreams[name]
		for _, former := range u.policy.RenamedFrom {
			if !u.policy.Isolated {
				c.upstreamsByFormerName[former] = u
			}
		}
		for _, t := range u.listAll() {
			if c.Format < events.Format2 {
				scopes := []HashScope{{name, u.policy.Address, t.OriginalName}}
				t.Identity = Identity{FingerprintScopes: scopes, OnceScopes: []HashScope{{name, "", t.OriginalName}}, Format1Scopes: scopes, HasFormat1Revision: true}
			} else {
				t.Identity = computeIdentity(t, source)
			}
		}
	}
	c.assignObjectTypes(source)
}

func getFormat1History(source *events.CatalogSource, upstreamName string) *events.Format1Upstream {
	if recorded := source.Upstreams[upstreamName]; recorded != nil {
		return recorded.Format1
	}
	return nil
}

func computeIdentity(t *Tool, source *events.CatalogSource) Identity {
	var identity Identity
	for i, name := range t.UpstreamPolicy.ListNames(t.Upstream) {
		history, addresses := getFormat1History(source, name), []string{""}
		if history != nil {
			addresses = slices.Clone(history.Addresses)
			slices.Reverse(addresses)
		}
		for _, toolName := range t.Settings.ListNames(t.OriginalName) {
			identity.OnceScopes = append(identity.OnceScopes, HashScope{name, "", toolName})
			for _, address := range addresses {
				identity.FingerprintScopes = append(identity.FingerprintScopes, HashScope{name, address, toolName})
			}
		}
		if history != nil && isFormat1Server(t.UpstreamPolicy, name, history) {
			identity.Format1Scopes = append(identity.Format1Scopes, HashScope{name, addresses[0], t.OriginalName})
			_, unchanged := slices.BinarySearch(history.Revisions, t.Revision)
			identity.HasFormat1Revision = identity.HasFormat1Revision || unchanged || t.Method != MethodCall
		}
		if i == 0 || !t.UpstreamPolicy.Isolated {
			identity.Targets = append(identity.Targets, HashTexts(name, cmp.Or(t.UpstreamPolicy.Target, t.UpstreamPolicy.Address), t.OriginalName, t.Method))
		}
		// A policy recorded before the upgrade has no Target, so its operations are bound to Address.
		if history != nil && t.UpstreamPolicy.Target != "" && !t.UpstreamPolicy.Isolated && isFormat1Server(t.UpstreamPolicy, name, history) {
			identity.Targets = append(identity.Targets, HashTexts(name, addresses[0], t.OriginalName, t.Method))
		}
	}
	return identity
}

// isFormat1Server reports whether policy identifies the server that the upstream called name used at the upgrade to format 2.
func isFormat1Server(policy *config.UpstreamPolicy, name string, history *events.Format1Upstream) bool {
	switch {
	case policy.Isolated:
		return policy.Target == config.BuildFormat1Target(name)
	case policy.Target != "" && history.Target != "":
		return policy.Target == history.Target
	}
	return policy.Address == history.Addresses[len(history.Addresses)-1]
}

// assignObjectTypes sets the type lists of each tool's Object. In format 2, each upstream has its own default type.
func (c *Catalog) assignObjectTypes(source *events.CatalogSource) {
	var tools []*Tool
	sharingUpstreams := map[string]bool{} // The upstreams whose objects "object:ID" in a grant could refer to.
	for _, u := range c.upstreams {
		for _, t := range u.listAll() {
			if t.Object == nil {
				continue
			}
			if tools = append(tools, t); t.Object.ID != nil && t.Object.Type == config.Format1ObjectType && !t.UpstreamPolicy.Isolated {
				sharingUpstreams[t.Upstream] = true
			}
		}
	}
	for _, t := range tools {
		object, names := t.Object, t.UpstreamPolicy.ListNames(t.Upstream)
		if c.Format < events.Format2 {
			object.StateTypes, object.GrantTypes = []string{object.Type}, []string{object.Type}
			continue
		}
		types := t.Settings.Object.ListTypes(names)
		object.Type, object.StateTypes, object.GrantTypes = types[0], slices.Clip(types), slices.Clip(types)
		if slices.ContainsFunc(names, func(name string) bool {
			return getFormat1History(source, name) != nil && slices.Contains(types, config.FormatDefaultObjectType(name))
		}) {
			object.StateTypes = append(object.StateTypes, config.Format1ObjectType)
		}
		if t.Settings.Object.Type == "" && (t.UpstreamPolicy.Isolated || len(sharingUpstreams) == 1) {
			object.GrantTypes = append(object.GrantTypes, config.Format1ObjectType)
		}
	}
}
