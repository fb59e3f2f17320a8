package render

import (
	"writ/events"
	"writ/events/api"
)

// CompensationStatus describes an effect whose compensation was attempted, and has not undone it.
type CompensationStatus struct {
	// AttemptOutcome describes the outcome of the attempt, such as "undo failed", and EffectState the resulting state of the effect.
	AttemptOutcome, EffectState string
	Tone                        Tone
}

func (s *CompensationStatus) String() string { return s.AttemptOutcome + ": " + s.EffectState }

// DescribeCompensation returns the status of an effect in state whose newest
// compensation is attempt. It returns nil if there is no attempt, or the effect is undone.
func DescribeCompensation(state events.State, attempt *api.Progress) *CompensationStatus {
	if attempt == nil || !state.HasTakenEffect() || attempt.State.HasTakenEffect() {
		return nil
	}
	const effectRemains = "the effect remains"
	switch {
	case attempt.State == events.AwaitingApproval:
		return &CompensationStatus{"undo awaits approval", effectRemains, ToneWarning}
	case attempt.State.IsRunning():
		return &CompensationStatus{"undo in progress", effectRemains, ToneWarning}
	case attempt.State == events.OutcomeUnknown:
		return &CompensationStatus{"undo outcome unknown", "the effect may remain", ToneError}
	case attempt.State == events.Failed:
		return &CompensationStatus{"undo failed", effectRemains, ToneError}
	case attempt.Reason == events.ApprovalDenied || attempt.Reason == events.PolicyDenied:
		return &CompensationStatus{"undo denied", effectRemains, ToneError}
	}
	return &CompensationStatus{"undo not done", effectRemains, ToneError}
}

// RestoreNotice explains to an approver how the redaction markers of a call with api.Inspection.RestoresRedacted are handled.
const RestoreNotice = "The REDACTED markers are not written. writ keeps the values that this file has on those lines, and refuses the call if it cannot."
