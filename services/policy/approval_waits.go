package policy

import (
	"slices"

	"writ/events"
)

// ApprovalWait is a period in which an operation awaited approval.
type ApprovalWait struct {
	OpID, Tenant, Tool string
	// CallRef is the record that created the operation.
	CallRef            events.Ref
	StartedAt, EndedAt events.Time
	// State and Reason are those of the operation at EndedAt.
	State  events.State
	Reason events.Reason
}

// listOpenWaits returns the waits of the operations that record refers to. It must be called before record is applied. It returns
// nil unless c.ReportsApprovalWaits is set.
func (c *Core) listOpenWaits(record *events.Record) (waits []ApprovalWait) {
	if !c.ReportsApprovalWaits {
		return nil
	}
	for i := range record.Events {
		op := c.state.FindOp(record.Events[i].OpID)
		if op != nil && op.State == events.AwaitingApproval && !slices.ContainsFunc(waits, func(w ApprovalWait) bool { return w.OpID == op.ID }) {
			waits = append(waits, ApprovalWait{OpID: op.ID, Tenant: op.Tenant, Tool: op.Tool, CallRef: op.CallRef, StartedAt: op.Details.ApprovalRequestedAt})
		}
	}
	return waits
}

// addEndedWaits adds to b those of waits that the record applied at now has ended.
func (c *Core) addEndedWaits(b *Batch, waits []ApprovalWait, now events.Time) {
	for _, wait := range waits {
		if op := c.state.FindOp(wait.OpID); op.State != events.AwaitingApproval {
			wait.EndedAt, wait.State, wait.Reason = now, op.State, op.Reason
			b.endedWaits = append(b.endedWaits, wait)
		}
	}
}
