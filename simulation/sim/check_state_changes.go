package sim

import (
	"slices"

	"writ/events"
	"writ/projections"
)

// applyAndCheckStateChanges applies record to state, and checks that the event stream, which reads only the record, would report
// the same states.
func (p *partition) applyAndCheckStateChanges(state *projections.State, ref events.Ref, record *events.Record) {
	previousStatesByID := map[string]events.State{}
	for i := range record.Events {
		if op := state.FindOp(record.Events[i].OpID); op != nil {
			previousStatesByID[op.ID] = op.State
			if predecessor := state.FindOp(op.GetDetails().PredecessorID); predecessor != nil {
				previousStatesByID[predecessor.ID] = predecessor.State
			}
		}
	}
	changedOps := state.Apply(ref, record)
	changes := projections.ListStateChanges(record)
	for _, c := range changes {
		if details := state.FindOp(c.OpID).GetDetails(); details.Compensates && c.ComputeCompensatedState() != "" {
			changes = append(changes, projections.StateChange{OpID: details.PredecessorID, State: c.ComputeCompensatedState()})
		}
	}
	for _, c := range changes {
		if actual := state.FindOp(c.OpID).State; actual != c.State {
			p.reportViolation(DeterministicReplay, "record %s leaves %s in state %s, but its event has state %s:\n  %s", ref, c.OpID, actual, c.State, p.formatRecord(record))
		}
	}
	for _, op := range changedOps {
		previousState, isKnown := previousStatesByID[op.ID]
		isReported := slices.ContainsFunc(changes, func(c projections.StateChange) bool { return c.OpID == op.ID })
		if isKnown && op.State != previousState && op.State != events.Pending && !isReported {
			p.reportViolation(DeterministicReplay, "record %s changes %s from %s to %s without an event:\n  %s", ref, op.ID, previousState, op.State, p.formatRecord(record))
		}
	}
}
