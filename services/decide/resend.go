package decide

import (
	"cmp"
	"fmt"
	"time"

	"writ/events"
	"writ/services/config"
)

// defaultDeduplicationWindow is the default of deduplicates.window.
const defaultDeduplicationWindow = time.Hour

// computeResendDeadline returns the time until which the tool of op is declared to recognize its ID, or zero if that tool does not
// deduplicate.
func (d *decisionBuilder) computeResendDeadline(op *events.Op) events.Time {
	tool := d.tools.FindToolInNamespace(op.Upstream, op.Tool)
	if tool == nil || tool.Settings.Deduplicate == nil {
		return 0
	}
	return cmp.Or(op.GetDetails().StartedAt, op.Created).Add(tool.Settings.Deduplicate.Window.OrDefault(defaultDeduplicationWindow))
}

// checkDeduplicationWindow refuses another attempt of an effect that its tool may have executed and no longer recognizes.
func (d *decisionBuilder) checkDeduplicationWindow(op *events.Op) *events.Refusal {
	if deadline := d.computeResendDeadline(op); deadline != 0 && d.now >= deadline && d.tools.Format >= events.Format2 && op.IsEffect && mayHaveReachedTool(op, 0) {
		return newRefusal(events.NoAnswer, fmt.Sprintf("an earlier attempt may have run, and deduplicates.window of tool %s ended at %s", op.Tool, deadline))
	}
	return nil
}

// mayResend reports whether the state allows more attempts of op once its outcome is unknown. It reads no record, so each attempt
// needs further checks.
func (d *decisionBuilder) mayResend(op *events.Op) bool {
	details := op.GetDetails()
	if d.tools.Format < events.Format2 || !op.IsEffect || details.Cancelled || op.Created < d.State.Meta().RestoredAt || d.now >= d.computeResendDeadline(op) {
		return false
	}
	if repeat := d.State.FindOp(details.SuccessorID); repeat != nil && repeat.State != events.NotStarted {
		return false // The repeat has another ID, so the tool would execute both.
	}
	if plan := d.State.FindOp(details.PlanID); plan != nil && d.checkPlanActive(plan, details.Compensates) != nil {
		return false
	}
	tool := d.tools.FindToolInNamespace(op.Upstream, op.Tool)
	return tool.Settings.Run != "while_waiting" && d.checkGrantChain(d.State.ListGrantChain(op.GrantID)) == nil
}

// resendCall starts another attempt of an effect with an unknown outcome at a tool that deduplicates, and reports whether it did.
// The state stays outcome_unknown until an attempt has a result. If the tool can also be reconciled, the two alternate.
func (d *decisionBuilder) resendCall(op *events.Op) bool {
	if op.State != events.OutcomeUnknown || !d.mayResend(op) {
		return false
	}
	details := op.GetDetails()
	isReconcileNext := isReconcilable(d.tools.FindToolInNamespace(op.Upstream, op.Tool)) && details.ResendCount > details.ReconcileAttempts
	if (d.now < op.DueAt || isReconcileNext) && !d.hasServerRecovered(op) {
		return false
	}
	c := d.loadRecordedCall(op)
	c.claim = details.Claim
	if findFirstRefusal(c.checkAuthorization, c.checkPauses, c.checkSameContract) != nil || d.checkOriginalCommitted(op) != nil || !c.isStillAllowed() {
		return false
	}
	workerID, _ := c.selectWorker(true)
	if workerID != "" {
		c.assignRetry(workerID)
	}
	return workerID != ""
}

// isStillAllowed reports whether the current rules allow the started call, with the approval that it consumed.
func (c *callEvaluation) isStillAllowed() bool {
	decision := c.evaluateRules().Decision
	isAllowed := c.tools.Policy.Observe || decision == config.Allow || decision == config.Approve && c.getApproval() != nil
	return isAllowed && !c.tool.Unlisted && !c.PayloadErased
}
