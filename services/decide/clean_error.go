package decide

import (
	"writ/events"
	"writ/services/decide/expr"
)

// cleanErrorAdvice ends the detail of an outcome that is unknown because of a JSON-RPC error.
const cleanErrorAdvice = "; if that error means that nothing happened, the operator can declare it in clean_error, or set kind: read for a tool without side effects"

// applyCleanError returns r as a rejection if it reports a JSON-RPC error that satisfies the tool's clean_error condition, and
// otherwise r unchanged. An evaluation error leaves the outcome unknown.
func (d *decisionBuilder) applyCleanError(op *events.Op, r *events.Report) *events.Report {
	if r.Outcome != events.Indeterminate || !r.IsRPCError || r.Result.IsZero() {
		return r
	}
	if tool := d.tools.FindToolInNamespace(op.Upstream, op.Tool); tool == nil || tool.CleanError == nil {
		return r
	}
	c := d.loadRecordedCall(op)
	if c.tool == nil || c.tool.CleanError == nil {
		return r
	}
	if c.vars.Error = expr.NewDoc(c.openPayload(r.Result)); !c.satisfiesCondition(c.tool.CleanError) {
		return r
	}
	rejection := *r
	rejection.Outcome, rejection.Reason = events.Rejected, events.UpstreamRefused
	return &rejection
}
