package decide

import (
	"cmp"
	"slices"
	"sync"

	"writ/events"
)

// A token's expiry ends new requests, and is checked through Principal.Expires. It does not end work that was admitted before it.
// That work ends only with its grant chain: at a revocation, at the removal of the issuer, or at a ttl that a delegator set.

// WaiveTokenExpiry returns a copy of principal that is valid after its token has expired. Use it only to continue a call or a plan
// that was admitted with that token.
func WaiveTokenExpiry(principal *events.Principal) *events.Principal {
	admitted := *principal
	admitted.Expires = 0
	return &admitted
}

// getAdmittedExpiry returns the time at which chain[index] ends the work that was admitted under it, or zero if it never does.
// In format 1 every expiry ends that work, because an older node may lead again.
func (d *decisionBuilder) getAdmittedExpiry(chain []*events.Grant, index int) events.Time {
	if d.tools.Format < events.Format2 || index+1 < len(chain) && chain[index].Expires != chain[index+1].Expires {
		return chain[index].Expires
	}
	return 0 // The expiry is that of the root token, or is inherited from the parent grant.
}

// computeAuthorityExpiry returns the earliest time at which the call's grants end it, or zero if they never do.
func (c *callEvaluation) computeAuthorityExpiry() (expires events.Time) {
	if c.tools.Format < events.Format2 {
		expires = c.principal.Expires // The root grant of a token's first call is not in grantChain yet.
	}
	for index := range c.grantChain {
		if grantExpires := c.getAdmittedExpiry(c.grantChain, index); grantExpires != 0 && (expires == 0 || grantExpires < expires) {
			expires = grantExpires
		}
	}
	return expires
}

// isInGrantSubtree reports whether the grant grantID is ancestorID or one of its descendants. The grants that were issued with one
// delegation key count as the same grant.
func (d *decisionBuilder) isInGrantSubtree(grantID, ancestorID string) bool {
	if grantID == ancestorID {
		return true
	}
	ancestor := d.State.FindGrant(ancestorID)
	return ancestor != nil && slices.ContainsFunc(d.State.ListGrantChain(grantID), func(g *events.Grant) bool {
		return cmp.Or(g.OriginID, g.ID) == cmp.Or(ancestor.OriginID, ancestor.ID)
	})
}

// controlsGrant reports whether principal holds the grant grantID or one of its ancestors, or has a root token for the same identity
// as the expired token at the root of that grant. An expired token cannot stop the calls that still wait under it, so its renewal can.
func (d *decisionBuilder) controlsGrant(principal *events.Principal, grantID string) bool {
	if d.isInGrantSubtree(grantID, principal.GrantID) {
		return true
	}
	chain := d.State.ListGrantChain(grantID)
	if principal.Delegated || len(chain) == 0 || d.tools.Format < events.Format2 {
		return false
	}
	root := chain[len(chain)-1]
	return root.Expires != 0 && d.now >= root.Expires && root.Tenant == principal.Tenant && root.Issuer == principal.Issuer &&
		root.Subject == principal.Subject && root.Workload == principal.Workload && root.Actor == principal.Actor && root.Actor != ""
}

// listExpiredGrantsInUse returns the IDs of those of grants that have expired, and whose revocation would still affect an operation.
// That is one that may still be sent under the grant or a descendant, or that has a vote that was cast with the grant.
func (d *decisionBuilder) listExpiredGrantsInUse(grants []*events.Grant) (grantIDs []string) {
	findGrantsInUse := sync.OnceValue(d.findGrantsInUse)
	for _, g := range grants {
		if d.hasGrantExpired(g) && findGrantsInUse()[g.ID] {
			grantIDs = append(grantIDs, g.ID)
		}
	}
	return grantIDs
}

// findGrantsInUse returns the IDs of the grants on which a live operation depends.
func (d *decisionBuilder) findGrantsInUse() map[string]bool {
	isInUse := map[string]bool{}
	markChain := func(grantID string) {
		for grantID != "" && !isInUse[grantID] {
			isInUse[grantID] = true
			grantID = cmp.Or(d.State.FindGrant(grantID), new(events.Grant)).ParentID
		}
	}
	d.State.ListLiveOps(func(op *events.Op) bool {
		if op.State.IsRunning() || op.State == events.OutcomeUnknown && d.mayResend(op) {
			markChain(op.GrantID)
		}
		if approval := op.GetDetails().Approval; approval != nil && op.State.IsRunning() {
			for _, vote := range approval.Votes {
				markChain(vote.GrantID)
			}
		}
		return false
	})
	return isInUse
}
