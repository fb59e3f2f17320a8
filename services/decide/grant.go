package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cockroachdb/apd/v3"

	"writ/events"
	"writ/projections"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

// isAllowedBy reports whether allowlist is empty or contains v.
func isAllowedBy[T comparable](allowlist []T, v T) bool {
	return len(allowlist) == 0 || slices.Contains(allowlist, v)
}

// checkGrantChain returns why chain no longer authorizes the work that was admitted under it, or nil.
func (d *decisionBuilder) checkGrantChain(chain []*events.Grant) *events.Refusal {
	if d.isIssuerRemoved(chain) {
		return d.newIssuerRefusal(chain[len(chain)-1].Issuer, chain[len(chain)-1].Tenant)
	}
	for index, g := range chain {
		switch expires := d.getAdmittedExpiry(chain, index); {
		case g.RevokedAt != 0:
			return newRefusal(events.GrantInvalid, fmt.Sprintf("grant %s was revoked at %s", g.ID, g.RevokedAt))
		case expires != 0 && d.now >= expires:
			return newRefusal(events.GrantInvalid, fmt.Sprintf("grant %s expired at %s", g.ID, g.Expires))
		}
	}
	return nil
}

// isGrantRevoked reports whether the grant or an ancestor was revoked, or their issuer was removed.
func (d *decisionBuilder) isGrantRevoked(grantID string) bool {
	chain := d.State.ListGrantChain(grantID)
	return d.isIssuerRemoved(chain) || slices.ContainsFunc(chain, func(g *events.Grant) bool { return g.RevokedAt != 0 })
}

// checkCredential returns why the token of principal is no longer valid, or nil.
func (d *decisionBuilder) checkCredential(principal *events.Principal, chain []*events.Grant) *events.Refusal {
	switch {
	case principal.Expires != 0 && d.now >= principal.Expires:
		return newRefusal(events.GrantInvalid, fmt.Sprintf("the token expired at %s", principal.Expires))
	case principal.Delegated && len(chain) == 0:
		return newRefusal(events.GrantInvalid, "the token's grant is not in the log: "+principal.GrantID)
	case !d.trustsIssuer(principal.Issuer, principal.Tenant):
		return d.newIssuerRefusal(principal.Issuer, principal.Tenant)
	case principal.Delegated && chain[len(chain)-1].Subject != principal.Subject && !d.canActFor(chain[len(chain)-1], principal.Subject):
		return newRefusal(events.GrantInvalid, "act_for no longer lets the token's workload act for its subject, under root grant "+chain[len(chain)-1].ID)
	}
	return cmp.Or(d.checkIssuedAfterRestore(principal), d.checkSubjectRevocation(principal), d.checkGrantChain(chain))
}

// recordRootGrant records the root grant of a token on its first use.
func (d *decisionBuilder) recordRootGrant(principal *events.Principal) {
	if !principal.Delegated && principal.GrantID != "" && d.State.FindGrant(principal.GrantID) == nil {
		root := buildRootGrant(principal)
		if d.checkSubjectRevocation(principal) != nil {
			root.RevokedAt = d.now
		}
		d.emitEvent(events.Event{Kind: events.GrantIssued, Grant: root})
	}
}

func newAuditorRefusal(reason events.Reason) *events.Refusal {
	return newRefusal(reason, "an auditor token can only read the audit log")
}

func buildRootGrant(principal *events.Principal) *events.Grant {
	return &events.Grant{
		ID: principal.GrantID, Tenant: principal.Tenant, Workload: principal.Workload, Issuer: principal.Issuer,
		Actor: principal.Actor, Subject: principal.Subject, Scopes: principal.Scopes, Expires: principal.Expires,
	}
}

// CheckToolAccess returns why principal, with the grants in chain, can never call tool, or nil.
func CheckToolAccess(tool *catalog.Tool, principal *events.Principal, chain []*events.Grant) *events.Refusal {
	if principal.HasRole(events.RoleAuditor) {
		return newAuditorRefusal(events.InsufficientScope)
	}
	for _, g := range chain {
		if len(g.Tools) > 0 && !config.Match(g.Tools, tool.Name) {
			return newRefusal(events.InsufficientScope, fmt.Sprintf("grant %s covers only %s", g.ID, strings.Join(g.Tools, ", ")))
		}
		// A tool that declares no object could act on any object, so a grant that is limited to objects must list the tool by
		// name.
		if len(g.Objects) > 0 && (tool.Object == nil || tool.Object.ID == nil) && !slices.Contains(g.Tools, tool.Name) {
			return newRefusal(events.InsufficientScope, fmt.Sprintf("grant %s covers only certain objects, and %s declares none", g.ID, tool.Name))
		}
	}
	return nil
}

// FindMissingScope returns the scope that tool requires and principal lacks, or "".
func FindMissingScope(tool *catalog.Tool, principal *events.Principal) string {
	if slices.Contains(principal.Scopes, tool.Settings.Scope) {
		return ""
	}
	return tool.Settings.Scope
}

func (c *callEvaluation) checkToolUse(tool *catalog.Tool, name string) *events.Refusal {
	if tool == nil {
		return newRefusal(events.UnknownTool, fmt.Sprintf("there is no tool %q", name))
	}
	if scope := FindMissingScope(tool, c.principal); scope != "" {
		return newRefusal(events.InsufficientScope, fmt.Sprintf("%s needs the scope %s", name, scope))
	}
	return CheckToolAccess(tool, c.principal, c.grantChain)
}

// checkAuthorization checks the token's scope and the restrictions of every grant up to the root.
func (c *callEvaluation) checkAuthorization() *events.Refusal {
	if c.req.GetOptions().ClosesOpID != "" && c.tool != nil {
		return nil
	}
	if r := c.checkCredential(c.principal, c.grantChain); r != nil {
		return r
	}
	if c.isPlan() {
		return c.checkPlanAuthorization()
	}
	if r := c.checkToolUse(c.tool, c.req.Tool); r != nil {
		return r
	}
	for _, g := range c.grantChain {
		var restriction string
		switch {
		case !c.matchesObjects(g.Objects):
			restriction = "objects"
		case !c.matchesCondition(g.Condition):
			restriction = "condition"
		default:
			continue
		}
		if c.req.ValidationError != "" {
			return newRefusal(c.req.ValidationError, invalidArgumentsDetail)
		}
		return newRefusal(events.InsufficientScope, fmt.Sprintf("the call is outside the %s of grant %s", restriction, g.ID))
	}
	return nil
}

// matchesObjects reports whether objects contains the object that the call's arguments identify.
// It is true if objects is empty or the tool declares no object ID.
func (c *callEvaluation) matchesObjects(objects []events.Hash) bool {
	object := c.tool.Object
	if len(objects) == 0 || object == nil || object.ID == nil {
		return true
	}
	id, err := object.ID.EvalID(&c.vars)
	return err == nil && c.isObjectListed(objects, id)
}

// matchesCondition reports whether the caller-supplied condition in source is empty or true for the call.
func (c *callEvaluation) matchesCondition(source string) bool {
	if source == "" {
		return true
	}
	condition, err := expr.CompileUnscoped(source)
	if err != nil || condition.Paths("args").CheckCaseCollisions(c.vars.Args) != nil {
		return false
	}
	isTrue, _ := condition.EvalBool(&c.vars) // An error yields false.
	return isTrue
}

// HashObject returns the keyed hash that identifies an object in the log.
func HashObject(vault events.Vault, tenant, objectType, id string) events.Hash {
	return vault.Hash(tenant, "object", objectType, id)
}

// IsPaused reports whether one of pauses blocks a call of tool by principal.
func IsPaused(pauses []events.Pause, principal *events.Principal, tool string, isEffect bool) bool {
	return slices.ContainsFunc(pauses, func(p events.Pause) bool {
		return (p.Tenant == "" || p.Tenant == principal.Tenant) && (p.Subject == "" || p.Subject == principal.Subject) && (!p.EffectsOnly || isEffect) &&
			(p.Actor == "" || p.Actor == principal.Actor || slices.Contains(principal.Delegators, p.Actor)) &&
			(p.Tool == "" || config.Match([]string{p.Tool}, tool))
	})
}

func (c *callEvaluation) checkPauses() *events.Refusal {
	if IsPaused(c.State.Meta().Pauses, c.principal, c.req.Tool, c.isEffect()) || c.isPausedUnderFormerName() {
		return newRefusal(events.Paused, "the operator has paused calls of this kind: an active pause matches this call to "+c.req.Tool)
	}
	return nil
}

// evaluateRules applies the rules to the call. A grant holder chooses the names of its sub-agents, so the rules are also applied
// as if each delegator had made the call, and the strictest verdict wins.
func (c *callEvaluation) evaluateRules() catalog.Verdict {
	verdict := c.tool.EvaluateRules(&c.vars)
	if !c.tool.ReadsCaller {
		return verdict
	}
	for vars := range c.iterateDelegatorVars {
		switch delegatorVerdict := c.tool.EvaluateRules(vars); {
		case verdict.Decision == config.Deny || delegatorVerdict.Decision == config.Allow:
		case verdict.Decision == config.Approve && delegatorVerdict.Decision == config.Approve:
			verdict.Approvers = slices.Concat(verdict.Approvers, delegatorVerdict.Approvers)
		default:
			verdict = delegatorVerdict
		}
	}
	return verdict
}

// iterateDelegatorVars yields the expression variables as they would be if each delegator had made the call, from the nearest to
// the root.
func (c *callEvaluation) iterateDelegatorVars(yield func(*expr.Vars) bool) {
	if len(c.grantChain) < 2 {
		return
	}
	vars := c.vars
	for i := 1; i < len(c.grantChain) && c.grantChain[i].Actor != "" && len(vars.Delegators) > 0; i++ {
		g := c.grantChain[i]
		vars.Actor, vars.Purpose, vars.Scopes, vars.Delegators = g.Actor, g.Purpose, g.Scopes, vars.Delegators[:len(vars.Delegators)-1]
		if !yield(&vars) {
			return
		}
	}
}

// satisfiesCondition reports whether condition is true for the caller and for every delegator. An evaluation error yields false,
// and is stored in c.EvaluationErr.
func (c *callEvaluation) satisfiesCondition(condition *expr.Program) bool {
	isTrue, err := condition.EvalBool(&c.vars)
	for vars := range c.iterateDelegatorVars {
		if !isTrue {
			break
		}
		isTrue, err = condition.EvalBool(vars)
	}
	c.EvaluationErr = err
	return isTrue
}

// checkBudgets computes the call's cost, and refuses the call if that exceeds the limits of any grant up to the root. It reports
// whether it refused.
func (c *callEvaluation) checkBudgets() bool {
	for _, budget := range listSortedKeys(c.tool.Cost) {
		cost, err := c.tool.Cost[budget].EvalDecimal(&c.vars)
		if err != nil || cost.Sign() < 0 {
			// The value and err are omitted because they may quote the call's arguments.
			return c.refuseCall(events.PolicyDenied, fmt.Sprintf("the call's cost, %s, is not an amount of zero or more (budget %s)", c.tool.Cost[budget].Source(), budget))
		}
		c.claim.Cost = append(c.claim.Cost, events.Amount{Budget: budget, Value: cost.Text('f')})
	}
	for _, g := range c.grantChain {
		if g.MaxCalls > 0 && g.CallCount >= g.MaxCalls {
			return c.refuseCall(events.BudgetExhausted, fmt.Sprintf("grant %s has made all %d of its calls", g.ID, g.MaxCalls))
		}
		for _, limit := range g.Budgets {
			spent := findAmount(g.Spent, limit.Budget)
			total, err := projections.AddDecimals(spent, findAmount(c.claim.Cost, limit.Budget), false)
			if err != nil || exceedsLimit(total, limit.Value) {
				return c.refuseCall(events.BudgetExhausted, fmt.Sprintf("grant %s has spent %s of its %s budget of %s, and the call costs more than the remainder", g.ID, spent, limit.Budget, limit.Value))
			}
		}
	}
	return false
}

func findAmount(amounts []events.Amount, budget string) string {
	for _, a := range amounts {
		if a.Budget == budget {
			return a.Value
		}
	}
	return "0"
}

func exceedsLimit(value *apd.Decimal, limit string) bool {
	bound, _, err := apd.NewFromString(limit)
	return err != nil || value.Cmp(bound) > 0
}
