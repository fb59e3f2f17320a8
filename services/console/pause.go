package console

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/services/config"
	"writ/services/decide/catalog"
)

// callerScanTimeout bounds the search for a pause's actor and tenant, which must not delay an emergency stop.
const callerScanTimeout = 2 * time.Second

// pauseCalls records a pause. It refuses one that is evidently a mistake, unless Force is set. A pause for an actor or tenant that
// has made no call yet is recorded with a warning.
func (c *Console) pauseCalls(req *request, input *api.PauseRequest) (*api.PauseResponse, error) {
	response := &api.PauseResponse{Pause: input.Pause}
	if req.principal.IsOperator() { // the leader refuses all other principals
		tools, err := c.Ingress.Policy.LoadCatalog(req.Context())
		if err != nil {
			return nil, err
		}
		if input.Subject != "" && tools.Format < events.Format2 { // An older leader would ignore the subject, and pause everybody.
			return nil, newRefusal(events.InvalidState, "pausing a subject requires log format 2: upgrade every node first")
		}
		mismatch := findToolMismatch(tools.Catalog, input.Pause)
		isMistake := mismatch != ""
		if !isMistake {
			mismatch, isMistake = c.findCallerMismatch(req, input.Pause)
		}
		if mismatch == "" && input.Subject != "" {
			mismatch, isMistake = c.findSubjectMismatch(req, input.Pause)
		}
		if isMistake && !input.Force {
			return nil, newRefusal(events.InvalidRequest, "nothing was paused: "+mismatch+" (force records the pause anyway)")
		}
		if mismatch != "" {
			response.Warning = "nothing matches this pause yet: " + mismatch
		}
	}
	_, err := c.Ingress.Policy.SendAction(req.Context(), req.principal, events.Action{Verb: events.PauseCalls, Pause: &input.Pause})
	return response, err
}

func (c *Console) resumeCalls(req *request, p *events.Pause) (*events.Pause, error) {
	_, err := c.Ingress.Policy.SendAction(req.Context(), req.principal, events.Action{Verb: events.ResumeCalls, Pause: p})
	return p, err
}

// findToolMismatch returns the reason why p cannot match any call under the current configuration, or "".
func findToolMismatch(tools *catalog.Catalog, p events.Pause) string {
	matches := func(name string) bool { return p.Tool == "" || config.Match([]string{p.Tool}, name) }
	var tenants []string
	for upstreamPolicy := range maps.Values(tools.Policy.UpstreamPolicies) {
		if tenants = append(tenants, upstreamPolicy.Tenants...); len(upstreamPolicy.Tenants) == 0 {
			tenants = append(tenants, events.DefaultTenant)
		}
	}
	if p.Tenant != "" && p.Tenant != events.DefaultTenant && !config.Match(tenants, p.Tenant) {
		return fmt.Sprintf("%q matches no tenant that an upstream serves; %s", p.Tenant, config.SuggestName(p.Tenant, tenants, "see tenants in the configuration"))
	}
	if matches(events.PlanTool) {
		return ""
	}
	names := tools.ListMethodNames()
	hasMatch := slices.ContainsFunc(names, matches)
	isServed, hasEffect := hasMatch, false
	for _, t := range tools.Tools() {
		if names = append(names, t.Name); matches(t.Name) {
			hasMatch = true
			if p.Tenant == "" || t.ServesTenant(p.Tenant) {
				isServed, hasEffect = true, hasEffect || t.IsEffect
			}
		}
	}
	switch {
	case !hasMatch:
		return fmt.Sprintf("%q matches no tool; %s", p.Tool, config.SuggestName(p.Tool, names, "writ tools lists them"))
	case !isServed:
		return fmt.Sprintf("%q matches no tool of the tenant %q", p.Tool, p.Tenant)
	case p.EffectsOnly && !hasEffect:
		return fmt.Sprintf("%q matches no effect, only reads; pause all of its calls instead", p.Tool)
	}
	return ""
}

// findCallerMismatch returns the reason why no recorded grant has the actor and tenant of p. It returns "" if one does, or if the
// search did not complete. isMistake is set if a name has leading or trailing spaces, or differs from a known name only in case.
func (c *Console) findCallerMismatch(req *request, p events.Pause) (mismatch string, isMistake bool) {
	if p.Actor == "" && (p.Tenant == "" || p.Tenant == events.DefaultTenant) {
		return "", false
	}
	ctx, cancel := context.WithTimeout(req.Context(), callerScanTimeout)
	defer cancel()
	actors, tenants, isComplete := map[string]bool{}, map[string]bool{events.DefaultTenant: true}, false
	for after := ""; !isComplete; isComplete = after == "" {
		grantsResponse, err := c.Ingress.Policy.Query(ctx, req.principal, events.Query{Topic: events.TopicGrants, After: after})
		if err != nil {
			break
		}
		for _, g := range grantsResponse.QueryResult.Grants {
			if tenants[g.Tenant] = true; cmp.Or(p.Tenant, g.Tenant) == g.Tenant {
				if cmp.Or(p.Actor, g.Actor) == g.Actor {
					return "", false
				}
				actors[g.Actor] = true
			}
		}
		after = grantsResponse.QueryResult.NextCursor
	}
	kind, name, knownNames := "agent", p.Actor, slices.Sorted(maps.Keys(actors))
	if p.Tenant != "" && !tenants[p.Tenant] {
		kind, name, knownNames = "tenant", p.Tenant, slices.Sorted(maps.Keys(tenants))
	}
	trimmed := strings.TrimSpace(name)
	switch variantIndex := slices.IndexFunc(knownNames, func(other string) bool { return other != "" && strings.EqualFold(other, trimmed) }); {
	case !isComplete && trimmed == name:
		return "", false
	case variantIndex >= 0:
		return fmt.Sprintf("%q matches no %s; did you mean %q?", name, kind, knownNames[variantIndex]), true
	case trimmed != name:
		return fmt.Sprintf("%q matches no %s, and begins or ends with a space", name, kind), true
	}
	return fmt.Sprintf("%q matches no %s that has made a call; %s", name, kind, config.SuggestName(name, knownNames, "writ grants lists them")), false
}

// findSubjectMismatch is like findCallerMismatch, for the subject of p. Without a tenant, it searches only the default one.
func (c *Console) findSubjectMismatch(req *request, p events.Pause) (mismatch string, isMistake bool) {
	response, err := c.Ingress.Policy.Query(req.Context(), req.principal, events.Query{Topic: events.TopicGrants, Tenant: p.Tenant, Subject: p.Subject, Limit: 1})
	if err != nil || len(response.QueryResult.Grants) > 0 {
		return "", false
	}
	mismatch = fmt.Sprintf("%q matches no subject that has made a call in the tenant %q", p.Subject, cmp.Or(p.Tenant, events.DefaultTenant))
	if strings.TrimSpace(p.Subject) != p.Subject {
		return mismatch + ", and begins or ends with a space", true
	}
	return mismatch, false
}
