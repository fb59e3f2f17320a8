package config

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
)

// Format1ObjectType is the default object type of format 1, which all upstreams shared.
const Format1ObjectType = "object"

// ListNames returns the names under which the protections of the upstream called name are stored. New protections use the first
// name.
func (p *UpstreamPolicy) ListNames(name string) []string {
	return prependUnique(cmp.Or(p.Identity, name), p.RenamedFrom)
}

// ListNames returns name followed by the tool's former names.
func (t *Tool) ListNames(name string) []string { return prependUnique(name, t.RenamedFrom) }

// ListTypes returns the object's type followed by its former types. upstreamNames is the result of UpstreamPolicy.ListNames.
func (o *Object) ListTypes(upstreamNames []string) []string {
	if o.Type != "" {
		return prependUnique(o.Type, o.RenamedFrom)
	}
	var types []string
	for _, name := range upstreamNames {
		types = append(types, FormatDefaultObjectType(name))
	}
	return prependUnique(types[0], append(types[1:], o.RenamedFrom...))
}

// FormatDefaultObjectType returns the type of an upstream's objects that declare none.
func FormatDefaultObjectType(upstreamName string) string {
	return upstreamName + "/" + Format1ObjectType
}

func prependUnique(first string, rest []string) []string {
	names := []string{first}
	for _, name := range rest {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// FindFormat2Key returns the path of a key that the policy sets and that requires log format 2, or "".
func (p *Policy) FindFormat2Key() string {
	if key := p.findPasskeyOrIssuerKey(); key != "" {
		return key
	}
	if len(p.Quotas) > 0 {
		return "quotas"
	}
	if i := slices.IndexFunc(p.Rules, func(r Rule) bool { return len(r.Upstreams) > 0 }); i >= 0 {
		return "rules[" + strconv.Itoa(i) + "].upstreams"
	}
	if len(p.DiscardState) > 0 {
		return "discard_state"
	}
	if hold := p.Approvals.LongPollTimeout; hold != nil && *hold == 0 {
		return "approvals.hold"
	}
	for _, name := range slices.Sorted(maps.Keys(p.UpstreamPolicies)) {
		upstreamPolicy := p.UpstreamPolicies[name]
		if upstreamPolicy.Profile != "" {
			return "upstreams." + name + ".profile"
		}
		if len(upstreamPolicy.RenamedFrom) > 0 {
			return "upstreams." + name + ".renamed_from"
		}
		if upstreamPolicy.PerSubject {
			return "upstreams." + name + ".auth.mode"
		}
		if upstreamPolicy.NewTools != "" {
			return "upstreams." + name + ".new_tools"
		}
		if upstreamPolicy.CleanError != "" {
			return "upstreams." + name + ".clean_error"
		}
		for _, toolName := range slices.Sorted(maps.Keys(upstreamPolicy.Tools)) {
			if tool := upstreamPolicy.Tools[toolName]; len(tool.RenamedFrom) > 0 {
				return "upstreams." + name + ".tools." + toolName + ".renamed_from"
			} else if tool.Object != nil && len(tool.Object.RenamedFrom) > 0 {
				return "upstreams." + name + ".tools." + toolName + ".object.renamed_from"
			} else if tool.CleanError != "" {
				return "upstreams." + name + ".tools." + toolName + ".clean_error"
			} else if tool.Schema != "" {
				return "upstreams." + name + ".tools." + toolName + ".schema"
			}
		}
	}
	return ""
}

// BuildFormat1Target returns the UpstreamPolicy.Target of an imported server whose launch settings have not changed since format 1
// named it upstreamName.
func BuildFormat1Target(upstreamName string) string { return "format1:" + upstreamName }
