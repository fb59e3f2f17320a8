package config

import (
	"maps"
	"reflect"
)

// Imported is the settings of a server whose address an agent host supplies through writ connect.
type Imported struct {
	UpstreamPolicy
	Auth    Auth    `json:"auth,omitzero" doc:"How writ obtains its credential for this server."`
	Sandbox string  `json:"sandbox,omitempty" enum:"namespace,landlock,off" doc:"The mechanism that denies the command access to the data directory. Default: the first of namespace, landlock and off that the Linux kernel allows."`
	Results Results `json:"results,omitzero" doc:"The content filter for this server's arguments and results."`
}

// WithUpstreams returns a copy of f that also has the additional upstreams. On a name conflict, the upstream of f wins.
func (f *File) WithUpstreams(additional map[string]Upstream) *File {
	merged := *f
	merged.Upstreams = map[string]Upstream{}
	maps.Copy(merged.Upstreams, additional)
	maps.Copy(merged.Upstreams, f.Upstreams)
	merged.setUpstreamPolicies()
	return &merged
}

// HasOnlyProfile reports whether Profile is the only setting of i.
func (i Imported) HasOnlyProfile() bool {
	return i.Profile != "" && reflect.DeepEqual(i, Imported{UpstreamPolicy: UpstreamPolicy{Profile: i.Profile}})
}
