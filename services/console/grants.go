package console

import (
	"cmp"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/api"
	"writ/services/decide"
	"writ/services/ingress"
)

// maxGrantScans limits the queries for one page of grants, most of which may be filtered out as expired.
const maxGrantScans = 20

func (c *Console) listStandingApprovals(req *request, _ *emptyBody) (*api.StandingApprovalList, error) {
	response, err := c.Ingress.Policy.Query(req.Context(), req.principal, events.Query{Topic: events.TopicStandingApprovals})
	if err != nil {
		return nil, err
	}
	return &api.StandingApprovalList{StandingApprovals: c.buildStandingApprovalInfos(req, response.QueryResult.StandingApprovals)}, nil
}

func (c *Console) buildStandingApprovalInfos(req *request, approvals []events.StandingApproval) (infos []api.StandingApprovalInfo) {
	for _, s := range approvals {
		infos = append(infos, api.StandingApprovalInfo{StandingApproval: s, ObjectNames: c.Ingress.ReadStandingApprovalObjects(req.Context(), &s)})
	}
	return infos
}

func (c *Console) handleCreateStandingApproval(req *request, input *api.StandingApprovalRequest) (*api.StandingApprovalInfo, error) {
	return c.createStandingApproval(req, input, "")
}

// buildStandingApproval validates input, and returns the standing approval that it requests, without its objects and waiting calls.
func buildStandingApproval(req *request, input *api.StandingApprovalRequest) (s events.StandingApproval, err error) {
	ttl, err := events.ParseDuration(input.Duration)
	switch {
	case err != nil || ttl <= 0:
		return s, newRefusal(events.InvalidRequest, fmt.Sprintf("for must be a positive duration with a unit, such as 8h, but is %.80q", input.Duration))
	case input.MaxUses != nil && *input.MaxUses < 1:
		return s, newRefusal(events.InvalidRequest, fmt.Sprintf("uses must be at least 1, but is %d", *input.MaxUses))
	case input.Objects != nil && len(input.Objects) == 0:
		return s, newRefusal(events.InvalidRequest, "objects must not be empty: list at least one object, or omit the field")
	case slices.Contains(input.Tools, ""):
		return s, newRefusal(events.InvalidRequest, fmt.Sprintf("tools must not contain an empty name, but tools[%d] is empty", slices.Index(input.Tools, "")))
	}
	s = events.StandingApproval{
		Tenant: input.Tenant, Subject: input.Subject, Actors: input.Actors, Tools: input.Tools, Condition: input.Condition, Expires: events.Now().Add(ttl),
	}
	if input.MaxUses != nil {
		s.MaxUses = *input.MaxUses
	}
	if input.Passkey != nil {
		s.Expires = input.Passkey.Expires
	}
	return decide.ApplyStandingDefaults(s, req.principal), nil
}

// createStandingApproval creates the standing approval that input describes. originOpID is the operation from which the approver
// creates it, or "".
func (c *Console) createStandingApproval(req *request, input *api.StandingApprovalRequest, originOpID string) (*api.StandingApprovalInfo, error) {
	s, err := buildStandingApproval(req, input)
	if err != nil {
		return nil, err
	}
	assertion, err := c.Ingress.BuildAssertion(req.Context(), req.principal, input.Passkey, c.getPasskeyOrigin())
	if err != nil {
		return nil, err
	}
	if s.OriginOpID = originOpID; assertion != nil {
		s.Approver.PasskeyID = assertion.PasskeyID // The preview of the released calls depends on it.
	}
	released, err := c.applyWaitingScope(req, &s, input)
	if err != nil {
		return nil, err
	}
	if s, err = c.Ingress.CreateStandingApproval(req.Context(), req.principal, s, input.Objects, assertion); err != nil {
		return nil, c.addPasskeyAdvice(err, originOpID)
	}
	return &api.StandingApprovalInfo{StandingApproval: s, ObjectNames: input.Objects, ReleasedOperations: released}, nil
}

func (c *Console) revokeStandingApproval(req *request, _ *emptyBody) (*emptyBody, error) {
	_, err := c.Ingress.Policy.SendAction(req.Context(), req.principal, events.Action{Verb: events.RevokeStandingApproval, Target: req.PathValue("id")})
	return &emptyBody{}, err
}

type grantsQuery struct {
	After string `json:"after,omitempty"`
	Limit int    `json:"limit,omitzero"`
	// Subject restricts the list to that subject in Tenant, which defaults to the caller's.
	Subject string `json:"subject,omitempty"`
	Tenant  string `json:"tenant,omitempty"`
	// IncludesAll adds expired grants and the grants of operator tokens.
	IncludesAll bool `json:"all,omitzero"`
}

func (c *Console) listGrants(req *request, input *grantsQuery) (*api.GrantList, error) {
	page, now, limit := &api.GrantList{Next: input.After}, events.Now(), cmp.Or(max(input.Limit, 0), defaultPageSize)
	for range maxGrantScans {
		response, err := c.Ingress.Policy.Query(req.Context(), req.principal, events.Query{Topic: events.TopicGrants, After: page.Next, Subject: input.Subject, Tenant: input.Tenant})
		if err != nil {
			return nil, err
		}
		for _, g := range response.QueryResult.Grants {
			isUnused := g.Expires != 0 && g.Expires <= now && !slices.Contains(response.QueryResult.InUseGrantIDs, g.ID)
			if !input.IncludesAll && (isUnused || g.Actor == "" && api.IsOperator(g.Subject)) {
				continue
			}
			if len(page.Grants) == min(limit, ingress.MaxListLength) {
				page.Next = page.Grants[len(page.Grants)-1].ID
				return page, nil
			}
			page.Grants = append(page.Grants, c.buildGrantInfo(req, g, response.QueryResult))
		}
		if page.Next = response.QueryResult.NextCursor; page.Next == "" {
			break
		}
	}
	return page, nil
}

// buildGrantInfo describes grant, which listing contains.
func (c *Console) buildGrantInfo(req *request, grant *events.Grant, listing *events.QueryResult) api.Grant {
	return api.Grant{Grant: *grant, GrantStatus: listing.GrantStatuses[grant.ID], ObjectNames: c.Ingress.ReadGrantObjects(req.Context(), grant)}
}

func (c *Console) revokeGrant(req *request, _ *emptyBody) (*api.Revocation, error) {
	id := req.PathValue("id")
	if id == "self" {
		id = ""
	}
	return c.Ingress.RevokeGrant(req.Context(), req.principal, id)
}
