package decide

import (
	"cmp"

	"writ/events"
	"writ/projections"
)

// convertToDryRun replaces the decision on a call with a prediction of the call's state. It discards every event, and therefore
// also everything that may be revealed only with a record: results, input requests and objects.
func (d *decisionBuilder) convertToDryRun() {
	response := events.Response{Refusal: d.Response.Refusal, CatalogStale: d.Response.CatalogStale, Withheld: true}
	if d.OpID == d.cmd.ID {
		response.PredictedOp, d.OpID = d.predictOp(), ""
	} else {
		response.Replayed = d.Response.Replayed
	}
	d.Events, d.Response = nil, response
}

// predictOp returns the parts of the new operation that the response to a real call would show. It has no ID.
func (d *decisionBuilder) predictOp() *events.Op {
	op := &events.Op{Tool: d.cmd.Call.Tool, State: events.Pending, Details: new(events.OpDetails)}
	for i := range d.Events {
		switch e := &d.Events[i]; e.Kind {
		case events.CallAccepted:
			op.Upstream, op.IsEffect, op.Details.PredecessorID = e.Upstream, e.IsEffect, e.RelatedOpID()
			if run := d.cmd.Call.Run; run != nil {
				op.Details.Run = projections.BuildRunDetails(d.buildRecordedRun(run), e)
			}
		case events.OpQueued:
			op.Reason, op.Detail = e.Reason, e.Detail
		case events.ApprovalRequested:
			op.State, op.Reason, op.Details.Approval = events.AwaitingApproval, events.ApprovalRequired, &events.Approval{Expires: e.Approval.Expires}
		case events.OpStarted:
			op.State = events.Started
		case events.OpSettled:
			op.State, op.Reason, op.Detail, op.Rule = e.State, e.Reason, e.Detail, e.Rule
			if e.Claim != nil {
				op.Details.Quotas = e.Claim.Quotas // FindQuotaRetryTime reads these.
			}
			op.Details.PredecessorID = cmp.Or(e.RelatedOpID(), op.Details.PredecessorID)
		}
	}
	return op
}
