package decide

import (
	"writ/events"
	"writ/services/decide/expr"
)

// checkOnceKey adds the once key to the call's claim, and queues or refuses the call if another operation holds that key. It
// reports whether it decided the call.
func (c *callEvaluation) checkOnceKey() bool {
	if len(c.tool.Once) == 0 {
		return false
	}
	var parts []string
	for _, program := range c.tool.Once {
		value, err := c.evaluateBusinessKey(program)
		if err != nil {
			// err is omitted because it may quote the call's arguments.
			return c.refuseCall(events.RequestIncomplete, "the once key could not be evaluated: "+program.Source())
		}
		parts = append(parts, value)
	}
	var holder *events.Op
	if c.claim.OnceKey, holder = c.findOnceKey(parts); holder == nil {
		return false
	}
	if holder.State == events.Started {
		return c.waitForOnceKey()
	}
	e := events.Event{Reason: events.AlreadyDone, Detail: "an effect with the same once key has already happened"}
	if holder.IsUnsettled() {
		e = events.Event{Reason: events.OnceHeld, Detail: "an effect with the same once key may have happened, and is not settled"}
	}
	if c.ownsOp(holder) {
		e = e.WithRelatedOpID(holder.ID)
	}
	return c.settleNotStarted(e)
}

// evaluateBusinessKey evaluates a part of a once key, or the key of a quota. A number and its decimal string have the same value.
func (c *callEvaluation) evaluateBusinessKey(program *expr.Program) (string, error) {
	if object := c.tool.Object; object != nil && object.ID != nil && object.ID.Source() == program.Source() {
		return c.tool.ComputeObjectID(&c.vars) // The server may accept several spellings of one ID.
	}
	return program.EvalID(&c.vars)
}

// HashOnceKey returns the once key with the values parts. tool is the upstream's name for the tool.
func HashOnceKey(vault events.Vault, tenant, upstream, tool string, parts []string) events.Hash {
	return vault.Hash(tenant, append([]string{"once", upstream, tool}, parts...)...)
}

// findOnceKey returns the call's once key and its holder. A key that is held under a former name of the tool takes precedence.
func (c *callEvaluation) findOnceKey(parts []string) (key events.Hash, holder *events.Op) {
	for i, scope := range c.tool.Identity.OnceScopes {
		candidate := HashOnceKey(c.Vault, c.principal.Tenant, scope.Upstream, scope.Tool, parts)
		if holder = c.State.FindOnceHolder(candidate); holder != nil {
			return candidate, holder
		}
		if i == 0 {
			key = candidate
		}
	}
	return key, nil
}

func (c *callEvaluation) waitForOnceKey() bool {
	return c.enqueueCall("once "+c.claim.OnceKey.String(), events.OnceHeld, "an effect with the same once key is in flight")
}
