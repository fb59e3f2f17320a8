package decide

import (
	"bytes"
	"slices"

	"writ/events"
	"writ/events/canon"
	"writ/services/config"
	"writ/services/decide/catalog"
)

// computeTarget returns the Op.Target of a new call.
func (c *callEvaluation) computeTarget() events.Hash {
	switch {
	case c.tool != nil:
		return c.tool.Target()
	case c.isPlan():
		return c.computePlanTarget(c.req.Options.Plan)
	}
	return events.Hash{}
}

// computePlanTarget returns a hash of the servers and contract revisions of a plan's tools. It is zero in format 1.
func (c *callEvaluation) computePlanTarget(plan *events.Plan) events.Hash {
	if c.tools.Format < events.Format2 {
		return events.Hash{}
	}
	var bindings []string
	seen := map[*catalog.Tool]bool{nil: true}
	for _, step := range plan.Steps {
		if tool := FindVisibleTool(c.tools, c.principal, step.Tool, ""); !seen[tool] {
			seen[tool] = true
			bindings = append(bindings, step.Tool, tool.ComputeBinding(tool.Target()).String())
		}
	}
	return catalog.HashTexts(bindings...)
}

// isPlanUnchanged reports whether the tools of plan still have the servers and revisions with which it was accepted.
func (c *callEvaluation) isPlanUnchanged(plan *events.Op) bool {
	if plan.Target.IsZero() {
		return c.tool.Identity.HasFormat1Revision
	}
	req := c.readRecord(plan.CallRef).Command.Call
	return req.CatalogVersion == c.tools.Version || req.GetOptions().Plan != nil && c.computePlanTarget(req.Options.Plan) == plan.Target
}

// isRedirected reports whether the call's tool name refers to a different tool or server than when the call was made.
func (c *callEvaluation) isRedirected() bool {
	if c.req.CatalogVersion == c.tools.Version {
		return false
	}
	if c.op != nil && !c.op.Target.IsZero() {
		return !slices.Contains(c.tool.Identity.Targets, c.op.Target)
	}
	// Format 1 recorded the address only inside the fingerprint.
	args, err := canon.Canonicalize(c.openPayload(c.req.Args))
	return err != nil || !slices.ContainsFunc(c.tool.Identity.Format1Scopes, func(scope catalog.HashScope) bool {
		return computeScopedFingerprint(c.Vault, c.principal, scope, c.tool.Method, args) == c.req.Fingerprint
	})
}

// checkToolUnchanged refuses to extend an approval of op if its tool's revision or server has changed since op was made.
func (d *decisionBuilder) checkToolUnchanged(op *events.Op) *events.Refusal {
	var change string
	switch c := d.loadRecordedCall(op); {
	case c.tool == nil:
		return nil
	case c.tool.Revision != op.Revision:
		change = "contract"
	case c.isRedirected():
		change = "server"
	default:
		return nil
	}
	return newRefusal(events.ContractChanged, "the "+change+" of "+op.Tool+" has changed since operation "+op.ID+" was made; deny that operation, and approve a new call")
}

func compareHashes(a, b events.Hash) int { return bytes.Compare(a[:], b[:]) }

// bindStandingApproval binds s to the current servers and pinned revisions of the tools that it matches.
func (d *decisionBuilder) bindStandingApproval(s *events.StandingApproval) *events.Refusal {
	origin := d.State.FindOp(s.OriginOpID)
	if s.OriginOpID, s.Bindings, s.HasBindings = "", nil, d.tools.Format >= events.Format2; !s.HasBindings {
		return nil
	}
	if origin != nil && d.canAccessOp(origin) {
		if r := d.checkToolUnchanged(origin); r != nil {
			return r
		}
		s.OriginOpID = origin.ID
	}
	for _, tool := range d.tools.ListPinned() {
		// Launches of one imported entry share an actor, so only the origin operation identifies the launch that the approver
		// meant.
		isOtherLaunch := s.OriginOpID != "" && tool.UpstreamPolicy.Isolated && tool.Upstream != origin.Upstream
		if !isOtherLaunch && tool.ServesTenant(s.Tenant) && config.Match(s.Tools, tool.Name) {
			s.Bindings = append(s.Bindings, tool.ComputeBinding(tool.Target()))
		}
	}
	slices.SortFunc(s.Bindings, compareHashes)
	s.Bindings = slices.Compact(s.Bindings)
	return nil
}

// isBoundTo reports whether s was created for the current server and revision of the call's tool.
func (c *callEvaluation) isBoundTo(s *events.StandingApproval) bool {
	if !s.HasBindings {
		return c.tool.Identity.HasFormat1Revision
	}
	return slices.ContainsFunc(c.tool.Identity.Targets, func(target events.Hash) bool {
		_, found := slices.BinarySearchFunc(s.Bindings, c.tool.ComputeBinding(target), compareHashes)
		return found
	})
}

// listActors returns the call's chain of actors, outermost first, with the names that s uses.
func (c *callEvaluation) listActors(s *events.StandingApproval) []string {
	actors := append(slices.Clone(c.principal.Delegators), c.principal.Actor)
	if former := c.tool.Identity.Format1Scopes; !s.HasBindings && c.tool.UpstreamPolicy.Isolated && len(former) > 0 && actors[0] == c.tool.Identity.FingerprintScopes[0].Upstream {
		actors[0] = former[0].Upstream // In format 1, each launch was a separate actor.
	}
	return actors
}

// isPausedUnderFormerName reports whether a pause matches the call's imported server by a former name or by the name of its
// launch.
func (c *callEvaluation) isPausedUnderFormerName() bool {
	pauses := c.State.Meta().Pauses
	if len(pauses) == 0 || c.tool == nil || !c.tool.UpstreamPolicy.Isolated {
		return false
	}
	principal := *c.principal
	principal.Delegators = append(c.tool.UpstreamPolicy.ListNames(c.tool.Upstream), c.tool.Upstream)
	return IsPaused(pauses, &principal, c.req.Tool, c.isEffect())
}
