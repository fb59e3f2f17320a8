package executor

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"writ/bus/inflight"
	"writ/bus/transport"
	"writ/events"
	"writ/events/credential"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/executor/contentfilter"
	"writ/services/executor/upstream"
)

const (
	testCredential = "Bearer per-call-credential"
	testTimeout    = time.Minute
	emptyResult    = `{"content":[]}`
)

var errTransient, errPermanent = errors.New("transient error"), errors.New("permanent error")

// fakeUpstream returns responses in order, and repeats the last one. With no responses, it blocks until the request's context is done.
type fakeUpstream struct {
	Upstream
	responses    []upstream.Response
	requestCount int
}

func (f *fakeUpstream) Do(ctx context.Context, _ upstream.Request) upstream.Response {
	if f.requestCount++; len(f.responses) == 0 {
		<-ctx.Done()
		return upstream.Response{Outcome: upstream.Unknown}
	}
	return f.responses[min(f.requestCount, len(f.responses))-1]
}

// fakeVault fails one Seal call with each of sealErrs, and then succeeds.
type fakeVault struct {
	events.Vault
	sealErrs []error
}

func (f *fakeVault) Seal(_, _, _ string, plain []byte) (events.Sealed, error) {
	if len(f.sealErrs) == 0 {
		return events.Sealed{Size: len(plain)}, nil
	}
	err := f.sealErrs[0]
	f.sealErrs = f.sealErrs[1:]
	return events.Sealed{}, err
}

// newTestRun returns a loaded job of the given kind, whose upstream is fake.
func newTestRun(t *testing.T, kind events.Job, fake *fakeUpstream) *jobRun {
	t.Helper()
	filter, err := contentfilter.New(config.Results{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	e := newExecutor(t.Context(), Options{
		Logger:        slog.New(slog.DiscardHandler),
		IsTransient:   func(err error) bool { return errors.Is(err, errTransient) },
		GetCredential: func(context.Context, string, credential.Claims) (string, error) { return testCredential, nil },
	})
	e.budget = inflight.New(inflight.Options{})
	startDeadline := events.Now().Add(time.Second)
	r := &jobRun{
		Executor: e, principal: &events.Principal{}, call: &events.Call{}, tool: &catalog.Tool{},
		job:    &transport.Job{OpID: "op", Job: kind, StartDeadline: startDeadline, EndDeadline: startDeadline.Add(testTimeout)},
		server: &server{Upstream: fake, filter: filter, relistRequests: make(chan struct{}, 1)},
	}
	r.startTimeout()
	t.Cleanup(r.cancelJob)
	return r
}

func newCompletedResponse(result string) upstream.Response {
	return upstream.Response{Outcome: upstream.Completed, Result: []byte(result)}
}

func TestSendRequestClassifiesResponse(t *testing.T) {
	const rpcError = `{"code":-1,"message":"m"}`
	for _, test := range []struct {
		name           string
		response       upstream.Response
		wantOutcome    events.Outcome
		wantReason     events.Reason
		wantPayload    string
		wantUnfiltered bool
	}{
		{"result", newCompletedResponse(emptyResult), events.Succeeded, "", emptyResult, false},
		{"error result", newCompletedResponse(`{"isError":true}`), events.Errored, "", `{"isError":true}`, false},
		{"nested isError", newCompletedResponse(`{"a":{"isError":true}}`), events.Succeeded, "", `{"a":{"isError":true}}`, false},
		{"echoed credential", newCompletedResponse(`{"a":"per-call-credential"}`), events.Succeeded, "", `{"a":"[REDACTED by writ: upstream-credential]"}`, true},
		{"withheld result", newCompletedResponse(`{"a":1,"a":2}`), events.Succeeded, events.ResultWithheld, "", true},
		{"oversized error result", upstream.Response{Outcome: upstream.TooLarge, Result: []byte(`{"isError":true}`)}, events.Errored, events.ResultWithheld, "", true},
		{"not sent", upstream.Response{Outcome: upstream.NotSent}, events.NotSent, events.UpstreamUnavailable, "", false},
		{"refused", upstream.Response{Outcome: upstream.Refused, Error: []byte(rpcError)}, events.Rejected, events.UpstreamRefused, rpcError, false},
		{"handler error", upstream.Response{Outcome: upstream.Unknown, Error: []byte(rpcError)}, events.Indeterminate, events.ToolError, rpcError, false},
		{"lost connection", upstream.Response{Outcome: upstream.Unknown}, events.Indeterminate, events.NoAnswer, "", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newTestRun(t, events.JobCall, &fakeUpstream{responses: []upstream.Response{test.response}})
				got := r.sendRequest(&upstreamRequest{})
				if got.Outcome != test.wantOutcome || got.Reason != test.wantReason || string(got.payload) != test.wantPayload {
					t.Errorf("got %v, %q, %s; want %v, %q, %s", got.Outcome, got.Reason, got.payload, test.wantOutcome, test.wantReason, test.wantPayload)
				}
				if want := test.response.Error != nil; got.IsRPCError != want {
					t.Errorf("IsRPCError = %t, want %t", got.IsRPCError, want)
				}
				if got := got.unfiltered != nil; got != test.wantUnfiltered {
					t.Errorf("retained the unfiltered response: %t, want %t", got, test.wantUnfiltered)
				}
				if got, want := len(r.server.relistRequests) == 1, test.wantOutcome == events.NotSent; got != want {
					t.Errorf("requested a tool listing: %t, want %t", got, want)
				}
			})
		})
	}
}

func TestSendRequestReportsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		got := newTestRun(t, events.JobCall, &fakeUpstream{}).sendRequest(&upstreamRequest{})
		if elapsed := time.Since(start); got.Outcome != events.Indeterminate || got.Reason != events.DeadlinePassed || elapsed != testTimeout {
			t.Errorf("got %v, %q after %v; want %v, %q after %v", got.Outcome, got.Reason, elapsed, events.Indeterminate, events.DeadlinePassed, testTimeout)
		}
	})
}

func TestSendRequestSkipsCallAfterStartDeadline(t *testing.T) {
	fake := &fakeUpstream{responses: []upstream.Response{newCompletedResponse(emptyResult)}}
	r := newTestRun(t, events.JobCall, fake)
	r.job.StartDeadline = events.Now().Add(-time.Second)
	if got := r.sendRequest(&upstreamRequest{}); got.Outcome != events.NotSent || fake.requestCount != 0 {
		t.Errorf("got %v after %d requests, want %v after 0", got.Outcome, fake.requestCount, events.NotSent)
	}
}

func TestSendInternalRequestRetriesOnlyWhenSafe(t *testing.T) {
	notSent, unknown, completed := upstream.Response{Outcome: upstream.NotSent}, upstream.Response{Outcome: upstream.Unknown}, newCompletedResponse(emptyResult)
	for _, test := range []struct {
		name             string
		isRead           bool
		responses        []upstream.Response
		wantOutcome      events.Outcome
		wantRequestCount int
	}{
		{"unsent effect", false, []upstream.Response{notSent, completed}, events.Succeeded, 2},
		{"effect with unknown outcome", false, []upstream.Response{unknown, completed}, events.Indeterminate, 1},
		{"read with unknown outcome", true, []upstream.Response{unknown, completed}, events.Succeeded, 2},
		{"attempt limit", true, []upstream.Response{notSent}, events.NotSent, maxInternalAttempts},
		{"withheld result", true, []upstream.Response{{Outcome: upstream.TooLarge}, completed}, events.Indeterminate, 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake := &fakeUpstream{responses: test.responses}
				got := newTestRun(t, events.JobLookup, fake).sendInternalRequest(&upstreamRequest{claims: credential.Claims{Read: test.isRead}})
				if got.Outcome != test.wantOutcome || fake.requestCount != test.wantRequestCount {
					t.Errorf("got %v after %d requests, want %v after %d", got.Outcome, fake.requestCount, test.wantOutcome, test.wantRequestCount)
				}
			})
		})
	}
}

func TestBuildSealedReportHandlesVaultErrors(t *testing.T) {
	for _, test := range []struct {
		name        string
		kind        events.Job
		sealErrs    []error
		wantOutcome events.Outcome
		wantReason  events.Reason
		wantSize    int
	}{
		{"no error", events.JobCall, nil, events.Succeeded, "", len(emptyResult)},
		{"transient errors", events.JobCall, []error{errTransient, errTransient}, events.Succeeded, "", len(emptyResult)},
		{"permanent error in a call", events.JobCall, []error{errPermanent}, events.Succeeded, events.ResultWithheld, 0},
		{"permanent error in a lookup", events.JobLookup, []error{errPermanent}, events.Indeterminate, events.ResultWithheld, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newTestRun(t, test.kind, nil)
				r.vault = &fakeVault{sealErrs: test.sealErrs}
				got := r.buildSealedReport(filteredResponse{Outcome: events.Succeeded, payload: []byte(emptyResult)})
				if got.Outcome != test.wantOutcome || got.Reason != test.wantReason || got.Result.Size != test.wantSize {
					t.Errorf("got %v, %q, %d bytes; want %v, %q, %d bytes", got.Outcome, got.Reason, got.Result.Size, test.wantOutcome, test.wantReason, test.wantSize)
				}
				if strings.Contains(got.Detail, errPermanent.Error()) {
					t.Errorf("Detail = %q, want no text from the vault's error", got.Detail)
				}
			})
		})
	}
}
