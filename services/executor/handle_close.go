package executor

import (
	"errors"

	"writ/events"
	"writ/events/api"
	"writ/services/decide/expr"
)

// closeHandle submits the call that closes an ended handle, as a separate operation. The leader reassigns this job until that
// operation has run.
func (r *jobRun) closeHandle() events.Report {
	vars, varsErr := r.buildVars()
	result, resultErr := r.readReportedResult(r.job.ResultRef)
	if errors.Join(varsErr, resultErr) != nil || r.tool.CloseHandle == nil || r.Formats.Format() < events.Format2 {
		return newNotSentReport(events.HandleInvalid, "the handle's id or its close tool is not available")
	}
	vars.Result = expr.NewResultDoc(result)
	id, _ := r.tool.CreatedHandleID.EvalJSON(vars) // the expression succeeded when the handle was recorded
	vars.Handle = expr.NewDoc(id)
	args, err := r.tool.CloseHandle.BuildArgs(vars)
	if err != nil {
		return newNotSentReport(events.RequestIncomplete, "the arguments of "+r.tool.CloseHandle.Tool.Name+" have no value")
	}
	intent := api.Intent{Tool: r.tool.CloseHandle.Tool.Name, Args: args, Correlation: r.call.CorrelationID}
	if err := r.SubmitCall(r.principal, intent, r.call.Protocol, &events.CallOptions{ClosesOpID: r.job.OpID}); err != nil {
		return newNotSentReport(events.UpstreamUnavailable, r.logInternalError("the executor could not submit the close call", err).Error())
	}
	return events.Report{Outcome: events.Succeeded}
}
