package decide

import (
	"slices"

	"writ/events"
	"writ/projections"
	"writ/services/decide/catalog"
)

// ComputeFingerprint returns the hash that identifies a request. It depends on neither the tool's revision nor the server's
// current address, because an upgrade or a move between two attempts must not cause a second effect.
func ComputeFingerprint(vault events.Vault, principal *events.Principal, tool *catalog.Tool, canonicalArgs []byte) events.Hash {
	return computeScopedFingerprint(vault, principal, tool.Identity.FingerprintScopes[0], tool.Method, canonicalArgs)
}

// SetFingerprints sets req.Fingerprint and, if the tool has former names or addresses, req.FormerFingerprints.
func SetFingerprints(req *events.Call, vault events.Vault, principal *events.Principal, tool *catalog.Tool, canonicalArgs []byte) {
	req.Fingerprint = ComputeFingerprint(vault, principal, tool, canonicalArgs)
	if !tool.IsEffect && req.Key == "" {
		return // Repeating a read without a key is harmless.
	}
	for _, scope := range tool.Identity.FingerprintScopes[1:] {
		req.FormerFingerprints = append(req.FormerFingerprints, computeScopedFingerprint(vault, principal, scope, tool.Method, canonicalArgs))
	}
}

func computeScopedFingerprint(vault events.Vault, principal *events.Principal, scope catalog.HashScope, method string, canonicalArgs []byte) events.Hash {
	return vault.Hash(principal.Tenant, "call", principal.Subject, scope.Upstream, scope.Address, scope.Tool, method, string(canonicalArgs))
}

// hasFingerprint reports whether fingerprint is that of a request identical to the call.
func (c *callEvaluation) hasFingerprint(fingerprint events.Hash) bool {
	return fingerprint == c.req.Fingerprint || slices.Contains(c.req.FormerFingerprints, fingerprint)
}

// isSameRequest reports whether op was made by a request identical to the call.
func (c *callEvaluation) isSameRequest(op *events.Op) bool { return c.hasFingerprint(op.Fingerprint) }

// findOpenDuplicates returns the running and unknown operations that are identical to the call, oldest first.
// The caller must not modify the slice.
func (c *callEvaluation) findOpenDuplicates() []*events.Op {
	duplicates := c.State.ListDuplicates(c.req.Fingerprint)
	for _, fingerprint := range c.req.FormerFingerprints {
		if former := c.State.ListDuplicates(fingerprint); len(former) > 0 {
			duplicates = slices.SortedFunc(slices.Values(slices.Concat(duplicates, former)), projections.CompareByArrival)
		}
	}
	if slices.ContainsFunc(duplicates, c.isHarmlessOnOtherServer) {
		duplicates = slices.DeleteFunc(slices.Clone(duplicates), c.isHarmlessOnOtherServer)
	}
	return duplicates
}

// findByFingerprint returns the newest operation that findOp returns for any fingerprint of the call, or nil.
func (c *callEvaluation) findByFingerprint(findOp func(events.Hash) *events.Op) *events.Op {
	newest := findOp(c.req.Fingerprint)
	for _, fingerprint := range c.req.FormerFingerprints {
		if op := findOp(fingerprint); op != nil && (newest == nil || op.LastRef > newest.LastRef) {
			newest = op
		}
	}
	// Launches of an imported server may use different accounts, so the outcome from one launch is never reused for another.
	if newest != nil && (c.isHarmlessOnOtherServer(newest) || c.isForAnotherServer(newest) && c.tool.UpstreamPolicy.Isolated) {
		return nil
	}
	return newest
}

// isHarmlessOnOtherServer reports whether op is for a different server than the call and has had no effect there. In that case the
// call duplicates nothing, and must not receive the approval or result of op.
func (c *callEvaluation) isHarmlessOnOtherServer(op *events.Op) bool {
	return (!op.IsEffect || op.State.IsUnstarted() || op.State == events.NotStarted) && c.isForAnotherServer(op)
}

// isForAnotherServer reports whether op was accepted for a server other than the current server of the call's tool.
func (c *callEvaluation) isForAnotherServer(op *events.Op) bool {
	if c.tool == nil {
		return false
	}
	if op.Target.IsZero() {
		return !slices.ContainsFunc(c.tool.Identity.Format1Scopes, func(s catalog.HashScope) bool { return s.Upstream == op.Upstream })
	}
	return !slices.Contains(c.tool.Identity.Targets, op.Target)
}
