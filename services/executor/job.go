package executor

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"writ/bus/inflight"
	"writ/bus/retry"
	"writ/bus/transport"
	"writ/events"
	"writ/events/credential"
	"writ/events/mcpwire"
	"writ/services/decide"
	"writ/services/decide/catalog"
	"writ/services/decide/expr"
	"writ/services/executor/contentfilter"
	"writ/services/executor/upstream"
	"writ/services/policyclient"
)

// jobRun is the state of one executing job.
type jobRun struct {
	*Executor
	job *transport.Job
	ctx *jobContext
	// hasResult is set while a large result waits for resultMemory or occupies it.
	hasResult                     atomic.Bool
	argumentsMemory, resultMemory *inflight.Reservation
	// pendingSealCount is the number of calls of sealWithRetry in progress.
	pendingSealCount atomic.Int32

	// loadJob sets these fields.
	principal *events.Principal
	call      *events.Call
	args      []byte
	tool      *catalog.Tool
	server    *server

	// inputResponses delivers the caller's input to a waiting requestInput. It is guarded by Executor.mu.
	inputResponses chan events.Sealed
	inputRound     int
	// inputMu serializes the server's input requests.
	inputMu sync.Mutex
}

func newNotSentReport(reason events.Reason, detail string) events.Report {
	return events.Report{Outcome: events.NotSent, Reason: reason, Detail: detail}
}

func (r *jobRun) executeJob() events.Report {
	if err := r.loadJob(); errors.Is(err, errNoMemory) {
		return newNotSentReport(events.Overloaded, err.Error())
	} else if errors.Is(err, events.ErrErased) {
		return newNotSentReport(events.Erased, "the call's arguments have been erased")
	} else if err != nil {
		return newNotSentReport(events.UpstreamUnavailable, err.Error())
	}
	weight, isAcquired := r.acquireConcurrency()
	if !isAcquired {
		return newNotSentReport(events.Overloaded, fmt.Sprintf("upstream %q stayed at its concurrency limit (%d) until the start deadline", r.server.name, decide.ResolveConcurrency(r.tool.UpstreamPolicy)))
	}
	defer r.server.concurrencyLimit.Release(weight)
	r.server.inUseMu.RLock()
	defer r.server.inUseMu.RUnlock()
	switch r.job.Job {
	case events.JobCall:
		return r.callTool()
	case events.JobLookup:
		return r.lookUpFacts()
	case events.JobReconcile:
		return r.reconcileEffect()
	case events.JobClose:
		return r.closeHandle()
	}
	return newNotSentReport(events.UpstreamUnavailable, "this executor does not support the job's type")
}

// loadJob loads the job's call, tool, server and arguments. Its errors quote no payload, so they are safe to record in the log.
func (r *jobRun) loadJob() error {
	tools, err := r.loadCall()
	if err != nil {
		return err
	}
	switch {
	case r.tool == nil:
		return fmt.Errorf("the configuration changed before the call was sent: tool %.80q is not in catalog version %d", r.call.Tool, tools.Version)
	case r.tool.Fault != "":
		// Fault is omitted because it could quote a configuration value.
		return fmt.Errorf("the configuration changed before the call was sent: the configuration of tool %s is invalid in catalog version %d", r.tool.Name, tools.Version)
	case tools.Version != r.job.CatalogVersion && r.job.Job == events.JobCall:
		return fmt.Errorf("the configuration changed before the call was sent: the call was authorized under catalog version %d, and the loaded version is %d", r.job.CatalogVersion, tools.Version)
	}
	if r.server = (*r.serversByName.Load())[r.tool.Upstream]; r.server == nil {
		return fmt.Errorf("upstream %s is not in the executor's configuration", r.tool.Upstream)
	}
	if !r.server.matchesPolicy(r.tool.UpstreamPolicy) {
		return fmt.Errorf("the server of upstream %s in the executor's configuration differs from the recorded server", r.tool.Upstream)
	}
	if err := r.reserveArguments(); err != nil {
		return err
	}
	if r.args, err = r.vault.Open(r.call.Args); err != nil && !errors.Is(err, events.ErrErased) {
		return r.logInternalError("the executor could not open the arguments", err)
	}
	return err
}

// loadCall sets r.principal, r.call and r.tool, which is nil if the returned catalog does not have the tool.
func (r *jobRun) loadCall() (*policyclient.Catalog, error) {
	cmd, err := r.job.ReadRequest(r.ctx)
	if err != nil {
		return nil, r.logInternalError("the executor could not read the call", err)
	}
	r.principal, r.call = cmd.ResolveCaller(), cmd.Call
	tools, err := r.Policy.LoadCatalogVersion(r.ctx, r.job.CatalogVersion)
	if err != nil {
		return nil, r.logInternalError("the executor could not read the configuration", err)
	}
	r.tool = decide.FindVisibleTool(tools.Catalog, r.principal, r.call.Tool, r.call.Upstream)
	return tools, nil
}

// logInternalError logs err, and returns an error with only message, which is safe to record in the log.
func (r *jobRun) logInternalError(message string, err error) error {
	r.Logger.Error(message, "operation", r.job.OpID, "error", err)
	return errors.New(message)
}

// buildVars returns the expression variables of the call, including the facts on which it was decided.
func (r *jobRun) buildVars() (*expr.Vars, error) {
	vars := decide.NewVars(r.principal, r.call.Tool, expr.NewDoc(r.args), events.Now())
	facts, err := r.readReportedResult(r.job.FactsRef)
	if facts != nil {
		vars.Object, vars.Facts = decide.SplitLookupResult(expr.NewDoc(facts))
	}
	return &vars, err
}

// readReportedResult returns the result in the report at ref, or nil if ref is zero.
func (r *jobRun) readReportedResult(ref events.Ref) ([]byte, error) {
	if ref == 0 {
		return nil, nil
	}
	cmd, err := r.job.ReadCommand(r.ctx, ref)
	if err != nil {
		return nil, err
	}
	if !cmd.Report.RecoveredResult.IsZero() {
		return r.vault.Open(cmd.Report.RecoveredResult)
	}
	return r.vault.Open(cmd.Report.Result)
}

// filteredResponse is an upstream's response after the content filter.
type filteredResponse struct {
	events.Report
	// payload is the result or the JSON-RPC error, and nil if there is none or it was withheld.
	payload []byte
	// unfiltered is nil if the content filter changed nothing.
	unfiltered *unfilteredResponse
}

// upstreamRequest is a request to an upstream, for a caller or for writ itself.
type upstreamRequest struct {
	upstream.Request
	claims credential.Claims
	// validateOutput checks the result's structured content.
	validateOutput func([]byte) error
	// isInternal is set if only writ reads the result.
	isInternal bool
	// skipsFilter bypasses the content filter. Such a result must not leave the executor.
	skipsFilter bool
}

func (r *jobRun) newUpstreamRequest(tool *catalog.Tool, args []byte) *upstreamRequest {
	request := &upstreamRequest{
		Method: tool.Method, Args: args,
		claims: credential.Claims{Tool: tool.OriginalName, Read: !tool.IsEffect},
	}
	if tool.HasOutputSchema() {
		request.validateOutput = tool.ValidateOutput
	}
	if tool.Method == catalog.MethodCall {
		request.Name, request.Revision, request.Definition = tool.OriginalName, tool.Revision, tool.Definition
	}
	return request
}

func (u *upstreamRequest) setMeta(key string, value []byte) {
	if u.Meta == nil {
		u.Meta = map[string]jsontext.Value{}
	}
	u.Meta[key] = value
}

// sendRequest sends request at most once, and returns the filtered response.
func (r *jobRun) sendRequest(request *upstreamRequest) filteredResponse {
	r.ReleaseResult()
	principal, s, claims := r.principal, r.server, &request.claims
	claims.Tenant, claims.Subject, claims.Workload, claims.Actor, claims.Delegators = principal.Tenant, principal.Subject, principal.Workload, principal.Actor, principal.Delegators
	claims.Operation, claims.Arguments = r.job.OpID+claims.Operation, request.Args
	authorization, err := r.getAuthorization(*claims)
	if err != nil {
		return filteredResponse{Report: newCredentialReport(err)}
	}
	if s.cfg.URL != "" {
		request.Authorization = authorization
	} else if authorization != "" {
		request.setMeta(credential.MetaKey, mcpwire.Quote(authorization))
	}
	request.Loader = r
	request.Scope, request.MaxBytes = upstream.Scope{Tenant: principal.Tenant, Subject: principal.Subject, Client: principal.ClientID}, s.filter.MaxBytes()

	if !request.isInternal && r.relaysNotifications() {
		relay := r.newRelay(s, r.job.OpID, authorization)
		request.OnNotification = func(method string, params []byte) { relay(upstream.Scope{}, method, params) }
	}

	// Check the start deadline as late as possible: if this process was suspended, the leader may already have expired the job.
	startedAt := time.Now()
	if r.job.Job == events.JobCall && events.FromTime(startedAt) > r.job.StartDeadline {
		if r.argumentsMemory != nil {
			return filteredResponse{Report: newNotSentReport(events.Overloaded, errNoMemory.Error())}
		}
		return filteredResponse{Report: newNotSentReport(events.UpstreamUnavailable, "the executor did not send the call before its start deadline")}
	}
	span := r.startRequestSpan(request)
	if s.workers != nil {
		request.WorkerCall = r.buildWorkerCall(request)
	}
	response := r.sendToUpstream(request)
	filtered := r.classifyResponse(request, &response, authorization)
	filtered.retainUnfiltered(&response, authorization)
	filtered.DurationMicros = time.Since(startedAt).Microseconds()
	endRequestSpan(span, &filtered.Report)
	return filtered
}

// classifyResponse maps response to an outcome and reason, and filters its payload.
func (r *jobRun) classifyResponse(request *upstreamRequest, response *upstream.Response, authorization string) filteredResponse {
	filtered := filteredResponse{Detail: response.Detail, MayCompleteLate: response.MayCompleteLate}
	switch response.Outcome {
	case upstream.Completed, upstream.TooLarge:
		if filtered.Outcome = events.Succeeded; isErrorResult(response.Result) {
			filtered.Outcome = events.Errored
		}
		if response.Outcome == upstream.Completed {
			filtered.payload, filtered.Detail = r.filterResult(request, response.Result, authorization)
		}
		if filtered.payload == nil {
			filtered.Reason = events.ResultWithheld
		}
		return filtered
	case upstream.NotSent:
		filtered.Outcome, filtered.Reason = events.NotSent, events.UpstreamUnavailable
		r.server.requestRelist()
	case upstream.Refused:
		if filtered.Outcome, filtered.Reason = events.Rejected, events.UpstreamRefused; response.HasInvalidArguments {
			filtered.Reason = events.InvalidArguments
		}
	case upstream.Unknown:
		if filtered.Outcome, filtered.Reason = events.Indeterminate, events.NoAnswer; response.Error != nil {
			filtered.Reason = events.ToolError
		} else if errors.Is(r.ctx.Err(), context.DeadlineExceeded) {
			filtered.Reason = events.DeadlinePassed
		}
	}
	if response.Error != nil {
		filtered.payload, filtered.IsRPCError = r.server.filter.FilterMessage(response.Error, authorization), true
	}
	return filtered
}

// isErrorResult reports whether result has isError set. Most results do not contain "true" and need no parsing.
func isErrorResult(result []byte) bool {
	return bytes.Contains(result, []byte("true")) && mcpwire.Split(result).IsTrue("isError")
}

// filterResult returns the filtered result, or nil and the reason why it is withheld.
func (r *jobRun) filterResult(request *upstreamRequest, result []byte, authorization string) ([]byte, string) {
	if request.skipsFilter {
		return result, ""
	}
	out := r.server.filter.FilterResult(r.callsCtx, contentfilter.Input{
		Method: request.Method, Result: result, ValidateOutput: request.validateOutput, Credential: authorization, IsLookup: request.isInternal,
	})
	return out.Result, out.WithheldReason
}

// buildSealedReport returns the report of filtered with its payload sealed. The outcome is reported even if the payload cannot be
// stored.
func (r *jobRun) buildSealedReport(filtered filteredResponse) events.Report {
	if filtered.payload == nil {
		return filtered.Report
	}
	var err error
	if filtered.Result, err = r.sealPayload(filtered.payload); err != nil {
		filtered.Detail = r.logInternalError("the executor could not store the result", err).Error()
		if filtered.Reason = events.ResultWithheld; r.job.Job != events.JobCall {
			filtered.Outcome = events.Indeterminate
		}
	}
	return filtered.Report
}

// sealPayload seals payload under the operation's key.
func (r *jobRun) sealPayload(payload []byte) (events.Sealed, error) {
	return r.sealWithRetry(r.job.OpID, payload)
}

// sealRetryPolicy retries at a constant interval.
var sealRetryPolicy = retry.Policy{InitialDelay: 250 * time.Millisecond, MaxDelay: 250 * time.Millisecond}

// sealWithRetry seals payload under the key derived for operationID. It retries
// through a storage outage, until payload is stored or the executor shuts down.
func (r *jobRun) sealWithRetry(operationID string, payload []byte) (sealed events.Sealed, err error) {
	r.pendingSealCount.Add(1)
	defer r.pendingSealCount.Add(-1)
	err = sealRetryPolicy.Do(r.callsCtx, r.IsTransient, func() (err error) {
		sealed, err = r.vault.Seal(r.principal.Tenant, r.principal.Subject, operationID, payload)
		return err
	})
	return sealed, err
}
