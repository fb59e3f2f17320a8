package decide

import "writ/events"

// OpOwner identifies the credential under which an operation was created.
type OpOwner struct {
	Tenant, Subject, GrantID string
	// Workload and Issuer are those of the root grant.
	Workload, Issuer string
}

// CheckEventAccess returns why principal may not open a stream of operation events, or nil. The validity of its credential is a
// separate check.
func CheckEventAccess(principal *events.Principal) *events.Refusal {
	if principal.HasRole(events.RoleAuditor) {
		return newAuditorRefusal(events.InsufficientScope)
	}
	return nil
}

// CanSeeEvents reports whether principal, which has passed CheckEventAccess, receives the events of an operation of owner. A caller
// receives those of its own subject, whose state it could fetch. A workload's own token also receives those under the grants that
// the same workload issued. root is the root of owner.GrantID, and may be nil unless NeedsRootGrant is true.
func CanSeeEvents(principal *events.Principal, owner *OpOwner, root *events.Grant) bool {
	return isOwnOperation(principal, owner) || NeedsRootGrant(principal, owner) && root != nil && isWorkloadGrant(root)
}

// NeedsRootGrant reports whether CanSeeEvents depends on its argument root. A user's token also names a workload, so owner alone
// does not show who issued the grant.
func NeedsRootGrant(principal *events.Principal, owner *OpOwner) bool {
	return !principal.IsUser && !principal.Delegated && !isOwnOperation(principal, owner) &&
		principal.Tenant == owner.Tenant && principal.Issuer == owner.Issuer && principal.Workload == owner.Workload &&
		isWorkloadGrant(buildRootGrant(principal))
}

func isOwnOperation(principal *events.Principal, owner *OpOwner) bool {
	return principal.Tenant == owner.Tenant && principal.Subject == owner.Subject && (principal.Subject != "" || principal.GrantID == owner.GrantID)
}

// NeedsMessageCheck reports whether principal, for which CanSeeEvents is true, gets an approver's message only if it may reuse the
// operation's arguments, which the message may quote. That applies to the subject's other agents.
func NeedsMessageCheck(principal *events.Principal, owner *OpOwner) bool {
	return !principal.IsUser && principal.Subject == owner.Subject && principal.GrantID != owner.GrantID
}

// queryOpWithRoot responds to one of writ's own services with the operation opID and the root of its grant, if that is recorded.
func (d *decisionBuilder) queryOpWithRoot(result *events.QueryResult, opID string) {
	op := d.State.FindOp(opID)
	if op == nil || !d.cmd.Principal.IsOperator() {
		d.Response.Refusal = newOpNotFoundRefusal()
		return
	}
	chain := d.State.ListGrantChain(op.GrantID)
	result.Ops, result.Grants = []*events.Op{op}, chain[max(0, len(chain)-1):]
}
