package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/cockroachdb/apd/v3"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

func listSortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}

// delegateGrant issues a child of the sender's grant.
func (d *decisionBuilder) delegateGrant(requested *events.GrantTerms) *events.Refusal {
	principal := d.cmd.Principal
	grant, previous, r := d.resolveDelegationKey()
	if r != nil {
		return r
	}
	if grant = cmp.Or(grant, d.State.FindGrant(d.cmd.ID)); grant == nil { // The grant exists already if the command is a redelivery.
		chain := d.State.ListGrantChain(principal.GrantID)
		if len(chain) == 0 {
			chain = []*events.Grant{buildRootGrant(principal)}
		}
		terms := inheritTerms(*requested, chain[0])
		if previous != nil && requested.Expires != 0 {
			terms.Expires = previous.Expires // A renewal does not restart the ttl.
		}
		if r := cmp.Or(d.checkDelegator(terms), d.validateTerms(terms), checkNarrowing(terms, chain)); r != nil {
			return r
		}
		grant = &events.Grant{ID: d.cmd.ID, ParentID: principal.GrantID, Tenant: principal.Tenant, Workload: principal.Workload, Issuer: principal.Issuer, GrantTerms: terms}
		if grant.Key = d.cmd.Action.DelegationKey; previous != nil {
			grant.OriginID = cmp.Or(previous.OriginID, previous.ID)
		}
		d.recordRootGrant(principal)
		d.emitEvent(events.Event{Kind: events.GrantIssued, Grant: grant})
	}
	holder := *principal
	holder.Subject, holder.Actor, holder.Scopes, holder.Expires = grant.Subject, grant.Actor, grant.Scopes, grant.Expires
	holder.GrantID, holder.Delegated, holder.IsUser = grant.ID, true, false
	holder.Channel, holder.ChannelHost = "", ""
	if principal.Actor != "" {
		holder.Delegators = append(slices.Clone(principal.Delegators), principal.Actor)
	}
	if grant.Subject != principal.Subject {
		holder.Roles = nil
	}
	d.Response.QueryResult = &events.QueryResult{Grants: []*events.Grant{grant}, Principal: &holder}
	return nil
}

func getMaxDepth(g *events.Grant) int {
	if g.Depth == nil {
		return MaxDelegationDepth
	}
	return *g.Depth
}

// inheritTerms returns terms with its unset fields taken from parent.
func inheritTerms(terms events.GrantTerms, parent *events.Grant) events.GrantTerms {
	terms.SealedObjectNames = events.Sealed{}
	terms.Subject = cmp.Or(terms.Subject, parent.Subject)
	terms.Purpose = cmp.Or(terms.Purpose, parent.Purpose)
	terms.Expires = cmp.Or(terms.Expires, parent.Expires)
	if len(terms.Scopes) == 0 {
		terms.Scopes = parent.Scopes
	}
	if terms.Depth == nil {
		terms.Depth = new(getMaxDepth(parent) - 1)
	}
	return terms
}

// isWorkloadGrant reports whether root is a workload's own token: one with no subject, or whose subject is the workload. A user's
// token also has a workload, which is the client that it was issued to.
func isWorkloadGrant(root *events.Grant) bool {
	return root.Workload != "" && (root.Subject == "" || root.Subject == root.Workload)
}

// canActFor reports whether act_for allows the grant root to be exchanged for a grant of subject.
func (d *decisionBuilder) canActFor(root *events.Grant, subject string) bool {
	return isWorkloadGrant(root) && slices.ContainsFunc(d.tools.Policy.ActFor, func(a config.ActFor) bool {
		return a.Workload == root.Workload && config.Match(a.Subjects, subject)
	})
}

func (d *decisionBuilder) checkDelegator(terms events.GrantTerms) *events.Refusal {
	const workloadTokenRequired = "only a workload's own token can act for another subject, and this token "
	principal := d.cmd.Principal
	switch {
	case principal.HasRole(events.RoleOperator):
		return newRefusal(events.NotPermitted, "an operator token cannot be delegated: create an agent token with writ token, and delegate from that token")
	case terms.Subject == "":
		return newRefusal(events.IdentityRequired, "the token has no subject: name the subject to act for")
	case principal.GrantID == "":
		return newRefusal(events.IdentityRequired, "the token has no grant to delegate from")
	case terms.Subject == principal.Subject:
	case principal.Delegated:
		return newRefusal(events.NotPermitted, workloadTokenRequired+"is delegated, with grant "+principal.GrantID)
	case principal.IsUser:
		return newRefusal(events.NotPermitted, workloadTokenRequired+"is a user token")
	case principal.Workload == "":
		return newRefusal(events.NotPermitted, workloadTokenRequired+"has no workload")
	case !isWorkloadGrant(buildRootGrant(principal)):
		return newRefusal(events.NotPermitted, workloadTokenRequired+"has a subject that differs from its workload")
	case !d.canActFor(buildRootGrant(principal), terms.Subject):
		// The requested subject is omitted because it is caller-supplied text.
		return newRefusal(events.NotPermitted, "act_for does not let this token act for that subject: no entry for the workload "+principal.Workload+" matches the requested subject")
	case d.State.FindSubjectRevocation(principal.Tenant, terms.Subject).IsDisabled:
		return newRefusal(events.NotPermitted, "the requested subject is disabled in the tenant "+principal.Tenant)
	}
	return nil
}

func (d *decisionBuilder) validateTerms(terms events.GrantTerms) *events.Refusal {
	switch {
	case terms.Actor == "":
		return newRefusal(events.InvalidRequest, "a grant needs an actor, but the actor field is empty")
	case terms.MaxCalls < 0:
		return newRefusal(events.InvalidRequest, fmt.Sprintf("the grant's call limit is %d, and must not be negative", terms.MaxCalls))
	case terms.Expires != 0 && terms.Expires <= d.now:
		return newRefusal(events.InvalidRequest, fmt.Sprintf("the grant's expiry, %s, is not in the future: the current time is %s", terms.Expires, d.now))
	}
	if r := checkCondition(terms.Condition, "object", "facts", "result", "actor", "delegators", "purpose", "scopes"); r != nil {
		return r
	}
	for _, limit := range terms.Budgets {
		if v, _, err := apd.NewFromString(limit.Value); err != nil || v.Form != apd.Finite || v.Sign() < 0 {
			return newRefusal(events.InvalidRequest, fmt.Sprintf("the budget %s must be a number of zero or more, such as 49.50", limit.Budget))
		}
		// A misspelled budget name would limit nothing.
		if !slices.ContainsFunc(d.tools.Tools(), func(t *catalog.Tool) bool { return t.Cost[limit.Budget] != nil }) {
			return newRefusal(events.InvalidRequest, fmt.Sprintf("no tool has a cost in a budget named %q: see cost in the configuration", limit.Budget))
		}
	}
	return nil
}

// checkCondition refuses a caller-supplied condition that does not compile or that reads one of forbiddenVariables.
func checkCondition(condition string, forbiddenVariables ...string) *events.Refusal {
	if condition == "" {
		return nil
	}
	program, err := expr.CompileUnscoped(condition)
	if err != nil {
		return newRefusal(events.InvalidRequest, "the condition does not compile: "+err.Error())
	}
	if i := slices.IndexFunc(forbiddenVariables, program.UsesVariable); i >= 0 {
		return newRefusal(events.InvalidRequest, "this condition cannot read "+forbiddenVariables[i])
	}
	return nil
}

// checkNarrowing refuses terms that exceed a grant in chain. This only gives early feedback: every call is checked against every
// ancestor anyway.
func checkNarrowing(terms events.GrantTerms, chain []*events.Grant) *events.Refusal {
	newWideningRefusal := func(format string, g *events.Grant, value string) *events.Refusal {
		return newRefusal(events.InsufficientScope, fmt.Sprintf("a grant can only narrow, and grant %s "+format, g.ID, value))
	}
	switch parent := chain[0]; {
	case *terms.Depth < 0 || *terms.Depth >= getMaxDepth(parent):
		return newWideningRefusal("has a depth of %s", parent, fmt.Sprintf("%d; the requested depth is %d, and must be non-negative and lower", getMaxDepth(parent), *terms.Depth))
	case parent.Expires != 0 && terms.Expires > parent.Expires:
		return newWideningRefusal("expires at %s", parent, parent.Expires.String()+", before the requested expiry "+terms.Expires.String())
	case parent.Purpose != "" && terms.Purpose != parent.Purpose:
		return newWideningRefusal("is for the purpose %q", parent, parent.Purpose)
	}
	for _, scope := range terms.Scopes {
		if !slices.Contains(chain[0].Scopes, scope) {
			return newWideningRefusal("lacks the scope %s", chain[0], scope)
		}
	}
	for _, g := range chain {
		for _, pattern := range terms.Tools {
			if len(g.Tools) > 0 && !config.Match(g.Tools, pattern) {
				return newWideningRefusal("does not cover %s", g, pattern)
			}
		}
		if slices.ContainsFunc(terms.Objects, func(h events.Hash) bool { return !isAllowedBy(g.Objects, h) }) {
			return newWideningRefusal("does not cover %s", g, "all of the requested objects")
		}
		if g.MaxCalls > 0 && terms.MaxCalls > g.MaxCalls {
			return newWideningRefusal("allows %s", g, fmt.Sprintf("%d calls, fewer than the requested %d", g.MaxCalls, terms.MaxCalls))
		}
		for _, limit := range g.Budgets {
			if requestedLimit, _, err := apd.NewFromString(findAmount(terms.Budgets, limit.Budget)); err != nil || exceedsLimit(requestedLimit, limit.Value) {
				return newWideningRefusal("has a budget of %s", g, limit.Value+" "+limit.Budget)
			}
		}
	}
	return nil
}

// canManageGrant reports whether principal may view and revoke g.
func (d *decisionBuilder) canManageGrant(principal *events.Principal, g *events.Grant) bool {
	return principal.IsOperator() || principal.Tenant == g.Tenant && (principal.IsUser && principal.Subject == g.Subject || d.controlsGrant(principal, g.ID))
}

// revokeGrant revokes a grant and its descendants, and responds with their operations that are still in flight. An empty grantID
// selects the sender's grant.
func (d *decisionBuilder) revokeGrant(grantID string) *events.Refusal {
	principal := d.cmd.Principal
	grantID = cmp.Or(grantID, principal.GrantID)
	grant := d.State.FindGrant(grantID)
	if grant == nil && grantID == principal.GrantID && !principal.Delegated {
		grant = buildRootGrant(principal)
		d.recordRootGrant(principal)
	}
	if grant == nil || !d.canManageGrant(principal, grant) {
		// The detail is constant, so that another subject's grant is indistinguishable from a missing one.
		return newRefusal(events.NotFound, "no such grant exists")
	}
	d.Tenant = grant.Tenant
	revoked := *grant
	if grant.RevokedAt == 0 {
		revoked.RevokedAt, d.RevokedGrantID = d.now, grantID
		// A user's grant may have voted on any operation, and revoking a grant with a key revokes all grants with that key.
		d.AffectsAllOperations = grant.Actor == "" || grant.Key != nil
		d.emitEvent(events.Event{Kind: events.GrantRevoked}.WithGrantID(grantID))
	}
	inFlight := newOpPage("", MaxPageSize)
	d.State.ListLiveOpsForGrant(grantID, inFlight.newCollector(func(op *events.Op) bool {
		return isInFlight(op) && d.isInGrantSubtree(op.GrantID, grantID)
	}))
	d.Response.QueryResult = inFlight.buildResult()
	d.Response.QueryResult.Grants = []*events.Grant{&revoked}
	return nil
}
