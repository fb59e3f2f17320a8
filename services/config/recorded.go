package config

import (
	"encoding/json/v2"
	"fmt"

	"writ/events"
)

// NewForCommand returns the configuration of `writ serve -- COMMAND`, which has the single upstream CommandUpstream.
func NewForCommand(argv []string, cwd string) *File {
	f := &File{Upstreams: map[string]Upstream{CommandUpstream: {Command: argv, Cwd: cwd}}}
	f.setUpstreamPolicies()
	return f
}

// MarshalPolicy returns the JSON of f.Policy, with an UpstreamPolicy for each upstream, as it is recorded in the log. Equal
// configurations produce equal bytes, which contain no address or secret.
func (f *File) MarshalPolicy() []byte { return f.MarshalPolicyForFormat(events.Format2) }

// MarshalPolicyForFormat is MarshalPolicy for the given log format. For format 1 it omits the derived keys that old nodes reject.
func (f *File) MarshalPolicyForFormat(format int) []byte {
	policy := f.Policy
	policy.UpstreamPolicies, policy.ApproverIssuers = f.buildUpstreamPolicies(), f.buildApproverIssuers()
	if format < events.Format2 {
		for name, upstreamPolicy := range policy.UpstreamPolicies {
			upstreamPolicy.Target = ""
			policy.UpstreamPolicies[name] = upstreamPolicy
		}
	}
	out, err := json.Marshal(policy, json.Deterministic(true))
	if err != nil {
		return []byte("invalid") // Only invalid UTF-8 fails, which Parse rejects. ParsePolicy rejects this value.
	}
	return out
}

// ParsePolicy parses the output of MarshalPolicy. It rejects unknown keys, because they may be restrictions from a newer version
// of writ.
func ParsePolicy(recorded []byte) (*Policy, error) {
	p := new(Policy)
	if len(recorded) == 0 {
		return p, nil
	}
	if err := json.Unmarshal(recorded, p, json.RejectUnknownMembers(true)); err != nil {
		return nil, fmt.Errorf("parse the recorded policy: %w", err)
	}
	return p, nil
}

// setUpstreamPolicies stores the result of buildUpstreamPolicies in f.Policy and in each upstream.
func (f *File) setUpstreamPolicies() {
	f.UpstreamPolicies = f.buildUpstreamPolicies()
	for name, u := range f.Upstreams {
		u.UpstreamPolicy = f.UpstreamPolicies[name]
		f.Upstreams[name] = u
	}
}

func (f *File) buildUpstreamPolicies() map[string]UpstreamPolicy {
	policies := make(map[string]UpstreamPolicy, len(f.Upstreams))
	for name, u := range f.Upstreams {
		address := []string{"url", u.URL}
		if u.Local = len(u.Command) > 0; u.Local {
			address = append([]string{"command", u.Cwd}, u.Command...)
		}
		if u.Address = HashParts(address...); u.Worker != nil {
			u.Address = u.Worker.computeAddress()
		}
		if !u.Isolated { // An imported server's target is computed from its launch settings.
			u.Target = f.computeTarget(name)
		}
		u.PerSubject = u.Auth.Mode == AuthPerSubject
		u.applyProfile()
		policies[name] = u.UpstreamPolicy
	}
	return policies
}
