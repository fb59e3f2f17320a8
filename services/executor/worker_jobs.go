package executor

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"writ/bus/transport"
	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
	"writ/services/decide"
	"writ/services/executor/upstream"
	"writ/services/executor/workerpool"
)

// buildWorkerCall returns the job with which a worker runs request.
func (r *jobRun) buildWorkerCall(request *upstreamRequest) *upstream.WorkerCall {
	claims := &request.claims
	call := &upstream.WorkerCall{
		Operation: claims.Operation, Tool: request.Name, Args: request.Args, Deadline: events.FromTime(r.ctx.expiresAt), Fence: claims.Fence, Expect: claims.Expect,
		Caller:      api.WorkerCaller{Tenant: claims.Tenant, Subject: claims.Subject, Workload: claims.Workload, Actor: claims.Actor, Delegators: claims.Delegators},
		Traceparent: mcpwire.Unquote(request.Meta["traceparent"]), Tracestate: mcpwire.Unquote(request.Meta["tracestate"]), Baggage: mcpwire.Unquote(request.Meta["baggage"]),
	}
	if len(call.Args) == 0 {
		call.Args = []byte(`{}`)
	}
	if request.isInternal || r.job.Job != events.JobCall { // Such a result is useful only while this job runs.
		call.ID, call.StartDeadline = rand.Text(), time.Now().Add(decide.StartTimeout)
		return call
	}
	call.ID, call.StartDeadline, call.Recorded = r.signJobLocator(r.server, r.job.FormatLocator()), r.job.StartDeadline.Time(), r.job.NotifyRecorded()
	return call
}

// signJobLocator returns the job ID for locator. Only a worker of s that received the job knows the ID, and any executor can verify it.
func (e *Executor) signJobLocator(s *server, locator string) string {
	mac := hmac.New(sha256.New, e.Workers.JobKey)
	_, _ = fmt.Fprintf(mac, "%s %s %s", s.address, locator, s.name) // A hash never fails.
	return locator + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16])
}

// completeJobs delivers a worker's results, and waits until their outcomes are recorded.
func (u *workerUpstream) completeJobs(ctx context.Context, principal *events.Principal, completion *api.WorkerCompletion) error {
	recorded, lateResults, err := u.Complete(ctx, principal, completion)
	if err != nil {
		return err
	}
	for _, result := range lateResults {
		s := u.findServer()
		if s == nil {
			return errNotServing
		}
		locator, _, _ := strings.Cut(result.ID, ".")
		if !hmac.Equal([]byte(result.ID), []byte(u.executor.signJobLocator(s, locator))) {
			continue
		}
		job, err := u.executor.worker.RecoverJob(ctx, locator)
		if errors.Is(err, transport.ErrJobNotFound) {
			continue
		} else if err != nil {
			return err
		}
		report, err := u.executor.buildLateReport(ctx, s, job, result)
		if err != nil {
			return err
		}
		recorded = append(recorded, job.NotifyRecorded())
		job.Report(report)
	}
	for _, done := range recorded {
		select {
		case <-done:
		case <-ctx.Done():
			return fmt.Errorf("wait until the results are recorded: %w", ctx.Err())
		}
	}
	return nil
}

// buildLateReport filters and seals a result that no running job awaits, because the job timed out, or its session or executor ended.
func (e *Executor) buildLateReport(ctx context.Context, s *server, job *transport.Job, result api.WorkerResult) (events.Report, error) {
	r := &jobRun{Executor: e, job: job, ctx: &jobContext{Context: ctx}, server: s}
	if _, err := r.loadCall(); err != nil {
		return events.Report{}, err
	}
	response := workerpool.ConvertResult(result, s.filter.MaxBytes())
	if r.tool == nil || r.tool.Upstream != s.name {
		// Without the tool's contract the result cannot be validated, so only the outcome is recorded.
		if response.Error = nil; response.Outcome == upstream.Completed {
			response.Outcome, response.Detail = upstream.TooLarge, "the tool was removed before its result arrived"
		}
		return r.classifyResponse(new(upstreamRequest), &response, "").Report, nil
	}
	filtered := r.classifyResponse(r.newUpstreamRequest(r.tool, nil), &response, "")
	filtered.retainUnfiltered(&response, "")
	return r.sealOriginal(r.buildSealedReport(filtered), filtered.unfiltered), nil
}
