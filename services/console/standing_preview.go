package console

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/services/console/render"
	"writ/services/ingress"
)

// findCoveredCalls returns up to limit operations that await approval and that s would cover without SkipWaiting.
func (c *Console) findCoveredCalls(req *request, s events.StandingApproval, objects []string, limit int) (*events.QueryResult, error) {
	var err error
	if s.Objects, err = c.Ingress.HashObjects(s.Tenant, objects); err != nil {
		return nil, err
	}
	s.SkipWaiting, s.Include = false, nil
	response, err := c.Ingress.Policy.Query(req.Context(), req.principal, events.Query{Topic: events.TopicCovered, StandingApproval: &s, Limit: limit})
	if err != nil {
		return nil, err
	}
	return response.QueryResult, nil
}

// applyWaitingScope sets which waiting calls s covers, according to input, and returns those calls.
func (c *Console) applyWaitingScope(req *request, s *events.StandingApproval, input *api.StandingApprovalRequest) (released []*api.Operation, err error) {
	if len(input.Include) > ingress.MaxListLength {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("include has %d operation IDs, and may have at most %d", len(input.Include), ingress.MaxListLength))
	}
	if i := slices.IndexFunc(input.Include, func(id string) bool { return len(id) > ingress.MaxNameBytes }); i >= 0 {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("include[%d] has %d bytes, and may have at most %d bytes", i, len(input.Include[i]), ingress.MaxNameBytes))
	}
	// The list is informational. If s is invalid, the subsequent action is refused and recorded.
	covered, previewErr := c.findCoveredCalls(req, *s, input.Objects, 0)
	if previewErr == nil {
		for _, op := range covered.Ops {
			if !input.SkipWaiting || slices.Contains(input.Include, op.ID) {
				released = append(released, &ingress.BuildSummary(op).Operation)
			}
		}
	}
	if !input.SkipWaiting {
		return released, nil
	}
	tools, err := c.Ingress.Policy.LoadCatalog(req.Context())
	if err == nil && tools.Format < events.Format2 {
		tools, err = c.Ingress.Policy.ReloadCatalog(req.Context())
	}
	switch {
	case err != nil:
		return nil, err
	case tools.Format >= events.Format2:
		s.SkipWaiting, s.Include = true, input.Include
	case previewErr != nil:
		return nil, previewErr
	case covered.TotalCount > len(released): // a node of the previous version would ignore SkipWaiting
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("%d other waiting calls match, and cannot be skipped until every node is upgraded: approve or deny those calls first", covered.TotalCount-len(released)))
	}
	return released, nil
}

// listActors returns the chain of agents through which op was requested, outermost first.
func listActors(op *ingress.InspectionView) []string {
	return append(slices.Clone(op.Caller.Delegators), op.Caller.Actor)
}

type coveredQuery struct {
	// Tools are patterns, separated by spaces or commas.
	Tools     string `json:"tools,omitempty"`
	Condition string `json:"when,omitempty"`
}

type coveredView struct {
	Calls []coveredCall
	// OmittedCount is the number of covered calls that are not in Calls.
	OmittedCount int
}

type coveredCall struct {
	ID, Tool  string
	Arguments render.Document
}

// buildCoveredView lists the other waiting calls that a standing approval for the operation in the path would cover.
func (c *Console) buildCoveredView(req *request, input *coveredQuery) (*coveredView, error) {
	op, err := c.Ingress.InspectOperation(req.Context(), req.principal, req.PathValue("id"))
	if err != nil {
		return nil, err
	}
	covered, err := c.findCoveredCalls(req, events.StandingApproval{
		Tenant: op.Caller.Tenant, Subject: op.Caller.Subject, Actors: listActors(op), Condition: input.Condition, Expires: events.Now().Add(time.Minute),
		Tools: strings.Fields(strings.ReplaceAll(input.Tools, ",", " ")),
	}, nil, cardsPerPage)
	if err != nil {
		return nil, err
	}
	view := &coveredView{OmittedCount: covered.TotalCount - len(covered.Ops)}
	for _, other := range covered.Ops {
		if other.ID == op.ID {
			continue
		}
		inspection, err := c.Ingress.BuildInspection(req.Context(), req.principal, other)
		if err != nil {
			return nil, err
		}
		view.Calls = append(view.Calls, coveredCall{other.ID, other.Tool, render.FlattenJSON(inspection.Args, render.ListLimits)})
	}
	return view, nil
}
