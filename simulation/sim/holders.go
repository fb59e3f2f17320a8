package sim

import (
	"fmt"
	"slices"
	"time"

	"writ/events"
	"writ/services/decide"
)

var tenants = []string{"north", "south"}

// holder is the holder of a token, with the limits that were requested when the token was issued.
type holder struct {
	events.Principal
	parent *holder
	limits
	// isIssuerUntrusted is true if the token's issuer is not in the configuration.
	isRevoked, isIssuerUntrusted bool
}

// limits restricts one grant or standing approval. A zero field imposes no limit.
type limits struct {
	tools []string
	// onlyObject is the only object covered, in the form type:id.
	onlyObject                  string
	maxAmount, maxCalls, budget int
	expiresAt                   events.Time
}

func (h *holder) hasSameSubject(other *holder) bool {
	return h.Tenant == other.Tenant && h.Subject == other.Subject
}

func (h *holder) scopeKey(key string) string { return h.Tenant + "/" + h.Subject + "/" + key }

// isWithinGrant reports whether h holds grantID or was delegated from it.
func (h *holder) isWithinGrant(grantID string) bool {
	return h != nil && (h.GrantID == grantID || h.parent.isWithinGrant(grantID))
}

// isInvalidAt reports whether the token of h, or of any of its delegators, is expired, revoked or untrusted at now.
func (h *holder) isInvalidAt(now events.Time) bool {
	return h != nil && (h.isRevoked || h.isIssuerUntrusted || h.expiresAt != 0 && now >= h.expiresAt || h.parent.isInvalidAt(now))
}

// endsAdmittedWorkAt reports whether the grants of h end an admitted call at now. That differs from isInvalidAt only in that the
// expiry of the root token does not count.
func (h *holder) endsAdmittedWorkAt(now events.Time) bool {
	return h.isInvalidAt(0) || h.parent != nil && (h.expiresAt != 0 && now >= h.expiresAt || h.parent.endsAdmittedWorkAt(now))
}

// covers reports whether r satisfies the tools, object and condition of l.
func (l *limits) covers(r *request) bool {
	if l.tools != nil && !r.usesTool(l.tools) || l.maxAmount != 0 && r.amount > l.maxAmount {
		return false
	}
	if r.formatObjectKey() == "" {
		return l.onlyObject == "" || r.usesTool(l.tools)
	}
	return l.onlyObject == "" || r.formatObjectKey() == r.caller.Tenant+"/"+l.onlyObject
}

func (l *limits) formatCondition() string {
	if l.maxAmount == 0 {
		return ""
	}
	return fmt.Sprintf("args.n <= %d", l.maxAmount)
}

func (sim *simulation) hashObjects(tenant string, l *limits) []events.Hash {
	switch l.onlyObject {
	case "order:a1":
		return []events.Hash{decide.HashObject(sim.vault, tenant, "order", "a1")}
	case "page:a1":
		return []events.Hash{decide.HashObject(sim.vault, tenant, "page", "a1")}
	}
	return nil
}

// createRootHolders creates the holders of root tokens. Both tenants use the same subject names.
func (sim *simulation) createRootHolders() {
	addHolder := func(p events.Principal) {
		if p.GrantID = sim.newID("root"); sim.drawBool(0.05) || sim.hasOutages() && !p.IsUser && sim.drawBool(0.3) {
			p.Expires = sim.now().Add(sim.drawDuration(20 * time.Second))
		}
		sim.holders = append(sim.holders, &holder{Principal: p, expiresAt: p.Expires})
	}
	writeScopes, financeRoles := []string{"write"}, []string{"finance"}
	for _, tenant := range tenants {
		addHolder(events.Principal{Tenant: tenant, Subject: "alice", Actor: "clerk", Scopes: writeScopes})
		addHolder(events.Principal{Tenant: tenant, Subject: "alice", Actor: "boss", Issuer: issuerURL, Scopes: writeScopes})
		addHolder(events.Principal{Tenant: tenant, Subject: "alice", Actor: "intern", Roles: financeRoles, Scopes: pickRandom(sim, writeScopes, nil)})
		addHolder(events.Principal{Tenant: tenant, Subject: "bob", Actor: "clerk", Scopes: writeScopes})
		addHolder(events.Principal{Tenant: tenant, Workload: "runtime", Actor: "clerk", Scopes: writeScopes})
		addHolder(events.Principal{Tenant: tenant, Subject: "alice", IsUser: true, Roles: financeRoles, Scopes: writeScopes})
		addHolder(events.Principal{Tenant: tenant, Subject: "bob", IsUser: true})
		addHolder(events.Principal{Tenant: tenant, Subject: "fay", IsUser: true, Roles: financeRoles})
		addHolder(events.Principal{Tenant: tenant, Subject: "finn", Issuer: issuerURL, IsUser: true, Roles: financeRoles})
	}
	addHolder(events.Principal{Tenant: "north", Subject: "alice", IsUser: true, Roles: []string{events.RoleAuditor}})
	sim.holders = append(sim.holders, &holder{
		Tenant: events.DefaultTenant, Subject: "root", IsUser: true, Roles: []string{events.RoleOperator}, GrantID: "operator"})
}

// findPartition returns the partition that receives the commands of h.
func (sim *simulation) findPartition(h *holder) *partition {
	return sim.partitions[max(0, slices.Index(tenants, h.Tenant))%len(sim.partitions)]
}

// pickHolder returns a random holder for which match returns true, or nil.
func (sim *simulation) pickHolder(match func(*holder) bool) *holder {
	var matches []*holder
	for _, h := range sim.holders {
		if match(h) {
			matches = append(matches, h)
		}
	}
	return pickRandom(sim, matches...)
}

func (sim *simulation) findHolder(p *events.Principal) *holder {
	return sim.holders[slices.IndexFunc(sim.holders, func(h *holder) bool { return h.GrantID == p.GrantID })]
}

func (sim *simulation) pickOperator() *holder { return sim.pickHolder((*holder).IsOperator) }

// pickAnyHolder returns a random holder that can send commands to p.
func (p *partition) pickAnyHolder() *holder {
	return p.pickHolder(func(h *holder) bool { return h.IsOperator() || p.findPartition(h) == p })
}

// pickAgent returns an agent of h's subject with high probability, and otherwise any holder.
func (p *partition) pickAgent(h *holder) *holder {
	if other := p.pickHolder(func(o *holder) bool { return o.hasSameSubject(h) && !o.IsUser }); other != nil && p.drawBool(0.9) {
		return other
	}
	return p.pickAnyHolder()
}

// pickApprover returns a user who may approve op with high probability, and otherwise any holder.
func (p *partition) pickApprover(op *operation) *holder {
	needsFinanceRole := op.tool == "pay" && op.amount > 50 || p.variant == variantStrict && op.usesTool(scopedTools) && op.amount > 20
	approver := p.pickHolder(func(h *holder) bool {
		return h.IsUser && h.Tenant == op.caller.Tenant && !h.HasRole(events.RoleAuditor) && (needsFinanceRole && h.HasRole("finance") || !needsFinanceRole && h.Subject == op.caller.Subject)
	})
	if approver == nil || p.drawBool(0.2) {
		return pickRandom(p.simulation, p.pickAnyHolder(), p.pickOperator(), op.caller)
	}
	return approver
}
