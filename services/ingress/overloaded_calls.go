package ingress

import (
	"errors"

	"writ/events"
	"writ/services/decide"
)

// reportIfOverloaded returns a function that calls done, after it has reported an overloaded refusal of r to OnOverloaded. It
// ignores dry runs, and the steps of a plan, which the planner retries.
func (s *Service) reportIfOverloaded(principal *events.Principal, r *Request, done func(*OperationView, error)) func(*OperationView, error) {
	if s.OnOverloaded == nil || r.DryRun || r.Options != nil && r.Options.PlanID != "" {
		return done
	}
	return func(op *OperationView, err error) {
		if refusal, isRefusal := errors.AsType[*events.Refusal](err); isRefusal && refusal.Code == events.Overloaded {
			upstream, tool := s.findToolName(principal, r)
			s.OnOverloaded(r.resolveTenant(principal), upstream, tool)
		}
		done(op, err)
	}
}

// findToolName returns the upstream and the name of r's tool, or empty strings if principal has no such tool.
func (s *Service) findToolName(principal *events.Principal, r *Request) (upstream, tool string) {
	if r.Plan != nil {
		return events.PlanUpstream, events.PlanTool
	}
	if tools := s.Policy.CachedCatalog(); tools != nil {
		if found := decide.FindVisibleTool(tools.Catalog, principal, r.Tool, r.Upstream); found != nil {
			return found.Upstream, r.Tool
		}
	}
	return "", ""
}

// ReportOverloadedRequest reports a request of principal that was refused as overloaded before it was parsed.
func (s *Service) ReportOverloadedRequest(principal *events.Principal) {
	if s.OnOverloaded != nil {
		s.OnOverloaded(principal.Tenant, "", "")
	}
}
