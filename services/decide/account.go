package decide

import (
	"slices"

	"writ/events"
	"writ/services/decide/catalog"
)

// CheckAccountOwner refuses principal unless it may list, connect and disconnect the accounts of its subject. An agent may not,
// because it could redirect its subject's calls to an account of its choice.
func CheckAccountOwner(principal *events.Principal) *events.Refusal {
	switch {
	case !principal.IsUser || principal.Delegated || principal.Subject == "":
		return newRefusal(events.NotPermitted, "managing accounts requires a user token that is not delegated")
	case principal.HasRole(events.RoleAuditor):
		return newRefusal(events.NotPermitted, "a token with the role auditor makes no calls, so it has no accounts")
	case principal.ChannelHost != "":
		return newHostRefusal(principal.ChannelHost, "manage accounts")
	}
	return nil
}

// ListAccountUpstreams returns the upstreams at which call needs an account of principal's subject.
func ListAccountUpstreams(tools *catalog.Catalog, principal *events.Principal, call *events.Call) (upstreams []string) {
	addUpstream := func(tool *catalog.Tool) {
		if tool != nil && tool.UpstreamPolicy.PerSubject && !slices.Contains(upstreams, tool.Upstream) {
			upstreams = append(upstreams, tool.Upstream)
		}
	}
	if plan := call.GetOptions().Plan; plan != nil {
		for _, step := range plan.Steps {
			addUpstream(FindVisibleTool(tools, principal, step.Tool, ""))
		}
	} else {
		addUpstream(FindVisibleTool(tools, principal, call.Tool, call.Upstream))
	}
	return upstreams
}

// ListConnectableUpstreams returns the sorted names of the upstreams at which principal's subject can connect an account.
func ListConnectableUpstreams(tools *catalog.Catalog, principal *events.Principal) (upstreams []string) {
	for name, upstreamPolicy := range tools.Policy.UpstreamPolicies {
		if upstreamPolicy.PerSubject && IsToolVisible(principal, &catalog.Tool{Upstream: name, UpstreamPolicy: new(upstreamPolicy)}) {
			upstreams = append(upstreams, name)
		}
	}
	slices.Sort(upstreams)
	return upstreams
}

// checkAccounts refuses a call that lacks an account which it needs. It also refuses a step, an edit, a compensation or a close call
// that is bound to another account than the operation which it continues. It reports whether it refused.
func (c *callEvaluation) checkAccounts() bool {
	opts := c.req.GetOptions()
	for _, upstream := range ListAccountUpstreams(c.tools, c.principal, c.req) {
		accountID := c.req.FindAccountID(upstream)
		if accountID == "" {
			r := events.NewLoginRequiredRefusal(upstream)
			return c.refuseCall(r.Code, r.Detail)
		}
		for _, originID := range [...]string{opts.PlanID, opts.EditsOpID, opts.CompensatesOpID, opts.ClosesOpID} {
			if origin := c.State.FindOp(originID); origin != nil && c.readRecord(origin.CallRef).Command.Call.FindAccountID(upstream) != accountID {
				r := events.NewAccountChangedRefusal(upstream)
				return c.refuseCall(r.Code, r.Detail)
			}
		}
	}
	return false
}

// findKeyedOp returns the operation that holds the call's key, or nil. An operation that never started for lack of a login does not
// hold it, unless it is a step, because its plan has already acted on the failure.
func (c *callEvaluation) findKeyedOp() *events.Op {
	op := c.State.FindOpByKey(c.req.KeyHash)
	if op != nil && op.State == events.NotStarted && op.Reason == events.LoginRequired && op.GetDetails().PlanID == "" {
		return nil
	}
	return op
}

// isAccountFailure reports whether r says that the executor had no token for the account of its operation.
func isAccountFailure(r *events.Report) bool {
	return r.Outcome == events.NotSent && (r.Reason == events.LoginRequired || r.Reason == events.AccountChanged)
}
