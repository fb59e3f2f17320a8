package decide

import (
	"fmt"
	"slices"
	"time"

	"writ/events"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
)

// objectNotAuthorizedDetail is used for both a missing object and another subject's object, so that a caller cannot distinguish
// them.
const objectNotAuthorizedDetail = "the object does not exist, or does not belong to the subject"

// HasLookup reports whether decisions on calls of tool need facts from its server.
func HasLookup(tool *catalog.Tool) bool {
	return tool.Object != nil && tool.Object.Lookup != nil || len(tool.Facts) > 0
}

// ensureFreshFacts assigns a lookup or queues the call if the call needs facts that are missing or older than factsTTL. It reports
// whether it decided the call.
func (c *callEvaluation) ensureFreshFacts() bool {
	details := c.getDetails()
	if !HasLookup(c.tool) && !c.req.GetOptions().RestoresRedacted || details.LookupRef != 0 && c.now < c.op.Updated.Add(factsTTL) {
		return false
	}
	// While another effect holds the object, its facts would be stale before they arrived.
	if c.claim.Object = details.Object; !details.Object.IsZero() && c.waitIfObjectBusy() {
		return true
	}
	if holder := c.State.FindOnceHolder(details.OnceKey); holder != nil && holder.State == events.Started {
		c.claim.OnceKey = details.OnceKey
		return c.waitForOnceKey()
	}
	return c.assignLookup()
}

func (c *callEvaluation) assignLookup() bool {
	workerID, isDecided := c.selectWorkerOrWait()
	if isDecided {
		return true
	}
	e := c.buildAssignment(events.WorkAssigned, events.JobLookup, workerID, min(c.tool.Timeout, lookupTimeout))
	if queue := c.getDetails().Queue; queue == formatObjectQueue(c.claim.Object) {
		e.Queue = queue // The call keeps its queue position, so that the waiting calls do not all look up at once.
	}
	c.emitEvent(e)
	return true
}

// A queue name starts with a prefix for its kind.
const objectQueuePrefix, upstreamQueuePrefix = "object ", "upstream "

func formatObjectQueue(object events.Hash) string { return objectQueuePrefix + object.String() }

// checkOwnership verifies the object's owner and tenant, and adds the object to the call's claim. It reports whether it refused
// the call.
func (c *callEvaluation) checkOwnership() bool {
	object := c.tool.Object
	if object == nil {
		return c.refuseIfObjectRequired()
	}
	evaluatesTo := func(program *expr.Program, expected string) bool {
		if program == nil {
			return true
		}
		actual, err := program.EvalID(&c.vars)
		c.EvaluationErr = err
		return err == nil && actual == expected
	}
	if !evaluatesTo(object.Owner, c.principal.Subject) || !evaluatesTo(object.Tenant, c.principal.Tenant) {
		c.claim = events.Claim{}
		return c.refuseCall(events.ObjectNotAuthorized, objectNotAuthorizedDetail)
	}
	if object.ID == nil {
		return c.refuseIfObjectRequired()
	}
	id, err := c.tool.ComputeObjectID(&c.vars)
	if err != nil {
		// err is omitted because it may quote the call's arguments.
		return c.refuseCall(events.RequestIncomplete, "the object's ID could not be evaluated: "+object.ID.Source())
	}
	c.claim.Object = c.findObjectHash(id)
	return false
}

// refuseIfObjectRequired refuses a call that sets a version, lease or fence although its tool declares no object, and reports
// whether it did.
func (c *callEvaluation) refuseIfObjectRequired() bool {
	if opts := c.req.GetOptions(); opts.ExpectedVersion != nil || opts.LeaseSeconds != 0 || opts.Fence != 0 {
		return c.refuseCall(events.InvalidRequest, c.req.Tool+" declares no object, so the call cannot set an expected version, a lease or a fence")
	}
	return false
}

// waitIfObjectBusy serializes the effects and leases on one object in order of arrival. It reports whether it queued or refused
// the call.
func (c *callEvaluation) waitIfObjectBusy() bool {
	if c.claim.Object.IsZero() || !c.tool.IsEffect && c.req.GetOptions().LeaseSeconds == 0 {
		return false
	}
	queue := formatObjectQueue(c.claim.Object)
	isBusy := c.hasOlderQueuedOp(queue)
	for _, id := range c.State.FindObject(c.claim.Object).HolderOpIDs {
		switch holder := c.State.FindOp(id); {
		case holder == nil || holder.State != events.OutcomeUnknown:
			isBusy = true
		case c.req.GetOptions().RepeatsOpID == "" || !c.isSameRequest(holder):
			// The holder's ID is omitted because the operation may belong to another subject.
			return c.refuseCall(events.ObjectBusy, "an earlier effect on the object has an unknown outcome, which must be settled first")
		}
	}
	return isBusy && c.enqueueCall(queue, events.ObjectBusy, "another effect is using the object")
}

// checkObjectState checks the object's lease, version and precondition, and repeats a stale lookup. It reports whether it decided
// the call.
func (c *callEvaluation) checkObjectState() bool {
	if !c.claim.Object.IsZero() {
		object, opts := c.State.FindObject(c.claim.Object), c.req.GetOptions()
		if HasLookup(c.tool) && c.tool.IsEffect && object.LastRef > c.getDetails().LookupRef {
			return c.assignLookup()
		}
		if c.checkLease() {
			return true
		}
		if opts.ExpectedVersion != nil && *opts.ExpectedVersion != object.Version {
			return c.refuseCall(events.VersionConflict, fmt.Sprintf("the object is at version %d, not %d", object.Version, *opts.ExpectedVersion))
		}
	}
	if object := c.tool.Object; object != nil && object.Precondition != nil && !c.satisfiesCondition(object.Precondition) {
		return c.refuseCall(events.InvalidState, "the object does not meet "+object.Precondition.Source())
	}
	return false
}

// checkLease refuses a call that conflicts with the object's lease, and reports whether it did. Otherwise it adds a requested
// lease to the claim.
func (c *callEvaluation) checkLease() bool {
	object, opts := c.State.FindObject(c.claim.Object), c.req.GetOptions()
	isActive := c.now < object.LeaseExpires && !c.isGrantRevoked(object.LeaseHolderGrantID)
	leaseDuration := time.Duration(opts.LeaseSeconds) * time.Second
	switch {
	case opts.Fence != 0 && (!isActive || opts.Fence != object.Fence):
		// The current fencing number is omitted because the lease may belong to another subject.
		return c.refuseCall(events.LeaseExpired, fmt.Sprintf("the lease with fencing number %d has ended, or was never issued for this object", opts.Fence))
	case isActive && (c.tool.IsEffect || leaseDuration != 0) && !c.isInGrantSubtree(c.principal.GrantID, object.LeaseHolderGrantID):
		return c.refuseCall(events.ObjectLeased, fmt.Sprintf("another agent has leased the object until %s", object.LeaseExpires))
	case opts.LeaseSeconds < 0 || opts.LeaseSeconds > int(MaxLeaseDuration.Seconds()):
		return c.refuseCall(events.InvalidRequest, fmt.Sprintf("the lease duration is %d seconds, expected 0 to %.0f", opts.LeaseSeconds, MaxLeaseDuration.Seconds()))
	case leaseDuration != 0:
		c.claim.LeaseExpires, c.claim.RenewsLease = c.now.Add(leaseDuration), isActive
	}
	return false
}

// hashDisplayedFacts returns the hash of the parts of the object and the facts that an approver is shown.
func (c *callEvaluation) hashDisplayedFacts() events.Hash {
	if c.tool == nil || !HasLookup(c.tool) {
		return events.Hash{}
	}
	texts := slices.Concat([]string{"shown", c.claim.Object.String()}, ListDisplayedFacts(c.tool, &c.vars), c.listUnredactedParts())
	return c.Vault.Hash(c.principal.Tenant, texts...)
}

// releaseLease ends the lease that op acquired.
func (d *decisionBuilder) releaseLease(op *events.Op) *events.Refusal {
	details := op.GetDetails()
	if details.LeaseExpires == 0 {
		return newRefusal(events.InvalidRequest, "operation "+op.ID+" acquired no lease")
	}
	if op.AttemptCount == 0 {
		return newRefusal(events.InvalidRequest, fmt.Sprintf("operation %s has state %s and has not started, so it acquired no lease", op.ID, op.State))
	}
	object := d.State.FindObject(details.Object)
	if principal := d.cmd.Principal; !principal.IsUser && !d.isInGrantSubtree(op.GrantID, principal.GrantID) {
		return newRefusal(events.NotPermitted, "the lease belongs to another agent: operation "+op.ID+" was not made under grant "+principal.GrantID+" or a descendant")
	}
	if object.Fence == details.Fence && d.now < object.LeaseExpires {
		d.emitEvent(events.Event{Kind: events.LeaseReleased, OpID: op.ID})
	}
	return nil
}

// findObjectHash returns the hash under which the state of the call's object is stored. After a type is renamed, an object that
// has state under a former type keeps that hash.
func (c *callEvaluation) findObjectHash(id string) events.Hash {
	types := c.tool.Object.StateTypes
	best := HashObject(c.Vault, c.principal.Tenant, types[0], id)
	for _, formerType := range types[1:] {
		if former := HashObject(c.Vault, c.principal.Tenant, formerType, id); c.rankObject(former) > c.rankObject(best) {
			best = former
		}
	}
	return best
}

// rankObject ranks the candidate hashes of an object by the importance of the state stored under them.
func (c *callEvaluation) rankObject(hash events.Hash) int {
	switch object := c.State.FindObject(hash); {
	case len(object.HolderOpIDs) > 0:
		return 4
	case c.now < object.LeaseExpires:
		return 3
	case object.Version > 0 || object.Fence > 0:
		return 2
	case hash == c.getDetails().Object: // The call's approval is bound to this hash.
		return 1
	}
	return 0
}

// isObjectListed reports whether objects, from a grant or a standing approval, contains the object with this ID of the call's
// tool.
func (c *callEvaluation) isObjectListed(objects []events.Hash, id string) bool {
	return slices.ContainsFunc(c.tool.Object.GrantTypes, func(objectType string) bool {
		return slices.Contains(objects, HashObject(c.Vault, c.principal.Tenant, objectType, id))
	})
}
