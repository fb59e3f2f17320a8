package render

import (
	"strings"

	"writ/events"
	"writ/events/api"
)

// FormatIdentifier returns a state or a reason with spaces in place of its underscores.
func FormatIdentifier[T ~string](identifier T) string {
	return strings.ReplaceAll(string(identifier), "_", " ")
}

// SelectOutcomeTone is SelectTone, except that a refused call is an error. A call that was cancelled or edited is not refused.
func SelectOutcomeTone(state events.State, reason events.Reason) Tone {
	if state == events.NotStarted && reason != "" && reason != events.Cancelled && reason != events.ApprovalEdited && reason != events.Resolved && !isPlanReason(reason) {
		return ToneError
	}
	return SelectTone(state)
}

// isPlanReason reports whether reason describes the end of a whole plan, which the steps that were not reached inherit.
func isPlanReason(reason events.Reason) bool {
	return reason == events.StepFailed || reason == events.StepUnknown || reason == events.DeadlinePassed
}

// DescribeProgress describes the current state of op in a few words.
func DescribeProgress(op *events.Op) string {
	switch approval := op.GetDetails().Approval; {
	case op.State == events.AwaitingApproval && len(ListVoters(approval)) > 0:
		return "needs more approvers"
	case op.State == events.Pending && op.Reason != "":
		return "waiting: " + FormatIdentifier(op.Reason)
	case op.State == events.NotStarted:
		return "not run: " + FormatIdentifier(op.Reason)
	}
	return FormatIdentifier(op.State)
}

// DescribeStep returns the tone of a plan's step, and describes its state in a few words.
func DescribeStep(step api.StepStatus) (Tone, string) {
	tone := SelectOutcomeTone(step.State, step.Reason)
	switch undo := DescribeCompensation(step.State, step.Compensation); {
	case undo != nil:
		return undo.Tone, undo.EffectState
	case step.Operation == "" && tone != ToneError:
		return ToneNeutral, "not reached"
	case step.State == events.NotStarted:
		return tone, "not run: " + FormatIdentifier(step.Reason)
	}
	return tone, FormatIdentifier(step.State)
}
