package gateway

import (
	"errors"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

// challengeRevokedHost responds with 401 if req was refused for reason because the grant of a connected host has ended, and reports
// whether it did. A host offers to sign in again only after that status.
func (g *Gateway) challengeRevokedHost(req *request, reason events.Reason, detail string) bool {
	if reason != events.GrantInvalid || !g.IsConnectedHost(req.principal) || !req.closeUnwrittenResponse() {
		return false
	}
	g.Auth.ChallengeToken(req.w, req.r, reason, detail+"; sign in again")
	return true
}

// challengeAtHandshake is challengeRevokedHost for the methods with which a host connects, which succeed with any other revoked token.
func (g *Gateway) challengeAtHandshake(req *request) bool {
	if req.Method != mcpwire.Initialize && req.Method != mcpwire.Discover || !g.IsConnectedHost(req.principal) {
		return false
	}
	refusal, isRefusal := errors.AsType[*events.Refusal](g.Ingress.Policy.CheckCredential(req.r.Context(), req.principal))
	return isRefusal && g.challengeRevokedHost(req, refusal.Code, refusal.Detail)
}

// challengeRefusedCall is challengeRevokedHost for a call. A 401 has no state, so it replaces only the refusal of this request's own
// operation, and only if that neither awaited approval nor names an earlier attempt, which may have run.
func (c *call) challengeRefusedCall(op *ingress.OperationView) bool {
	return op.State == events.NotStarted && op.ID == c.opID && op.Earlier == "" && (op.Op == nil || op.Op.GetDetails().Approval == nil) &&
		c.challengeRevokedHost(c.req, op.Reason, op.Detail)
}
