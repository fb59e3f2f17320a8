package projections

import (
	"slices"

	"writ/events"
)

// StateChange is the state in which one record leaves an operation.
type StateChange struct {
	OpID   string
	State  events.State
	Reason events.Reason
	// SuccessorID is the operation that replaces this one, if Reason is ApprovalEdited.
	SuccessorID string
	// IsReversal reports that a late outcome contradicted a resolution.
	IsReversal bool
}

// ListStateChanges returns the state that Apply gives each operation of r, without reading a State. It omits a change to pending
// that only a lookup causes, and may repeat an operation's previous state. See also ComputeCompensatedState.
func ListStateChanges(r *events.Record) (changes []StateChange) {
	for i := range r.Events {
		e := &r.Events[i]
		change := StateChange{OpID: e.OpID}
		index := slices.IndexFunc(changes, func(c StateChange) bool { return c.OpID == e.OpID })
		switch {
		case e.Kind == events.CallAccepted, e.Kind == events.OpApproved && e.IsQuorumMet():
			change.State = events.Pending
		case e.Kind == events.OpQueued, e.Kind == events.OpDeferred:
			change.State, change.Reason = events.Pending, e.Reason
		case e.Kind == events.ApprovalRequested, e.Kind == events.ApprovalWithdrawn && !e.IsQuorumMet():
			change.State, change.Reason = events.AwaitingApproval, events.ApprovalRequired
		case e.Kind == events.OpStarted && e.State != events.OutcomeUnknown: // A resend leaves that state unchanged.
			change.State = events.Started
		case e.Kind == events.OpSettled:
			if change.State, change.Reason = e.State, e.Reason; e.Reason == events.ApprovalEdited {
				change.SuccessorID = e.RelatedOpID()
			}
		case e.Kind == events.AlarmRaised && index >= 0:
			change = changes[index]
			change.IsReversal = true
		default:
			continue
		}
		if index >= 0 {
			changes[index] = change
		} else {
			changes = append(changes, change)
		}
	}
	return changes
}

// ComputeCompensatedState returns, for a change of a compensation, the new state of the operation that it compensates. It returns ""
// if that state is unchanged.
func (c StateChange) ComputeCompensatedState() events.State {
	switch {
	case c.State.HasTakenEffect():
		return events.Compensated
	case c.IsReversal:
		return events.Committed
	}
	return ""
}
