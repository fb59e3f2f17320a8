package executor

import (
	"context"
	"strconv"

	"writ/bus/transport"
	"writ/events"
	"writ/events/mcpwire"
)

// Keys in a call's _meta with which a server can enforce deduplication, preconditions and fencing.
const (
	metaKeyOperationID = "writ/operation-id"
	metaKeyExpect      = "writ/expect"
	metaKeyFence       = "writ/fence"
)

// callTool sends the caller's tool call.
func (r *jobRun) callTool() events.Report {
	restoresRedacted, checkArguments := r.call.GetOptions().RestoresRedacted, r.server.filter.CheckArguments
	if restoresRedacted {
		checkArguments = r.server.filter.CheckRestorableArguments
	}
	if err := checkArguments(r.ctx, r.args); err != nil {
		// The error may quote the arguments, so it is sealed like a server's JSON-RPC error.
		return r.buildSealedReport(filteredResponse{
			Outcome: events.Rejected, Reason: events.InvalidArguments, Detail: "the content filter rejected the arguments", IsRPCError: true,
			payload: mcpwire.EncodeError(mcpwire.CodeInvalidParams, err.Error(), nil),
		})
	}
	request := r.newUpstreamRequest(r.tool, r.args)
	if restoresRedacted {
		var refusal events.Report
		if request.Args, refusal = r.restoreArguments(); request.Args == nil {
			return refusal
		}
	}
	if err := r.addCallMetadata(request); err != nil {
		return newNotSentReport(events.UpstreamUnavailable, r.logInternalError("the executor could not build the request", err).Error())
	}
	filtered := r.sendRequest(request)
	return r.sealOriginal(r.buildSealedReport(filtered), filtered.unfiltered)
}

// addCallMetadata adds to request the caller's _meta and capabilities, and the approval, fence, deduplication ID and expected
// ETag.
func (r *jobRun) addCallMetadata(request *upstreamRequest) error {
	opts := r.call.GetOptions()
	meta, err := r.vault.Open(opts.Meta)
	if err != nil {
		return err
	}
	for _, member := range mcpwire.Split(meta) {
		request.setMeta(member.Name, member.Value)
	}
	if request.Capabilities = opts.Capabilities; len(opts.Capabilities) > 0 {
		request.GetInput = r.requestInput
	}
	request.claims.Approval, request.claims.Fence = r.job.ApprovalID, r.job.Fence
	if r.job.Fence != 0 {
		request.setMeta(metaKeyFence, strconv.AppendUint(nil, r.job.Fence, 10))
	}
	request.OperationID, request.IsDeduplicated = r.job.OpID, r.tool.Settings.Deduplicate != nil
	if dedupe := r.tool.Settings.Deduplicate; dedupe != nil {
		id := mcpwire.Quote(r.job.OpID)
		if request.setMeta(metaKeyOperationID, id); dedupe.Argument != "" {
			request.Args = mcpwire.Split(request.Args).With(dedupe.Argument, id).Encode()
		}
	}
	if object := r.tool.Object; object != nil && object.ETag != nil {
		vars, err := r.buildVars()
		if err != nil {
			return err
		}
		if request.claims.Expect, err = object.ETag.EvalID(vars); err != nil {
			return newNoValueError(object.ETag.Source())
		}
		request.ETag = request.claims.Expect
		request.setMeta(metaKeyExpect, mcpwire.Quote(request.claims.Expect))
	}
	return nil
}

// requestInput reports a server's input requests, and waits for the caller's responses to arrive through the log.
func (r *jobRun) requestInput(ctx context.Context, requests []byte) ([]byte, error) {
	r.inputMu.Lock()
	defer r.inputMu.Unlock()
	sealed, err := r.sealPayload(r.server.filter.FilterInputRequests(requests))
	if err != nil {
		return nil, err
	}
	responses := make(chan events.Sealed, 1)
	r.mu.Lock()
	r.inputResponses = responses
	r.inputRound++
	round := r.inputRound
	r.mu.Unlock()
	r.job.Report(events.Report{Outcome: events.NeedsInput, Result: sealed, InputRound: round})
	select {
	case sealed := <-responses:
		inputResponses, err := r.vault.Open(sealed)
		return r.cancelRedactedForms(inputResponses), err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// cancelRedactedForms replaces each form response that contains a redaction marker with a cancellation. This occurs when a user
// accepts a redacted default value.
func (r *jobRun) cancelRedactedForms(inputResponses []byte) []byte {
	for _, m := range mcpwire.Split(inputResponses) {
		if form := mcpwire.Split(m.Value); form.Get("action") != nil && events.HasRedactionMarker(form.Get("content")) {
			r.Logger.Warn("a form response contained a redaction marker, so it is sent to the server as cancelled", "operation", r.job.OpID)
			inputResponses = mcpwire.Split(inputResponses).With(m.Name, []byte(`{"action":"cancel"}`)).Encode()
		}
	}
	return inputResponses
}

// handleControlJob applies a cancellation or input job to this call. The caller holds Executor.mu.
func (r *jobRun) handleControlJob(job *transport.Job) {
	if job.Job == events.JobCancel {
		r.cancelJob()
	} else if r.inputResponses != nil {
		r.inputResponses <- job.Record.Command.Action.Text
		r.inputResponses = nil
	}
}
