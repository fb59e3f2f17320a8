package e2e

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

const workerConfig = `
upstreams:
  app: {worker: {workload: billing}}
rules: [{tools: [refund], then: allow}]
`

type refundInput struct {
	Order string `json:"order"`
}

// workerFixture is a server with the worker upstream app, and an agent that calls it.
type workerFixture struct {
	*harness.Writ
	t           *testing.T
	ctx         context.Context
	agent       *client.Client
	workerToken string
}

func newWorkerFixture(t *testing.T, config string) *workerFixture {
	t.Parallel()
	w := harness.Start(t, config)
	return &workerFixture{w, t, testutil.NewTimeoutContext(t), w.ConnectBus(w.MintAgentToken("alice", "support")), w.MustRun("token", "--workload", "billing", "--actor", "billing")}
}

// startWorker serves refund with function until ctx is done.
func (f *workerFixture) startWorker(ctx context.Context, function client.ToolFunc[refundInput, string]) *client.Worker {
	f.t.Helper()
	worker, err := f.ConnectBus(f.workerToken).StartWorker(ctx, client.WorkerOptions{Upstream: "app"}, client.NewTool("refund", "", function))
	testutil.RequireNoError(f.t, err)
	return worker
}

func returnOrder(_ context.Context, _ *api.WorkerJob, input refundInput) (string, error) {
	return input.Order, nil
}

func newRefundIntent(order string) api.Intent {
	return api.Intent{Tool: "refund", Args: fmt.Appendf(nil, `{"order":%q}`, order), Key: order}
}

func (f *workerFixture) submitRefund(order string) string {
	f.t.Helper()
	op, err := f.agent.Submit(f.ctx, newRefundIntent(order))
	testutil.RequireNoError(f.t, err)
	return op.ID
}

// assertOutcome waits for the operation, and checks its state and that its JSON contains substrings.
func (f *workerFixture) assertOutcome(opID string, want events.State, substrings ...string) {
	f.t.Helper()
	op, err := f.agent.Wait(f.ctx, opID)
	testutil.RequireNoError(f.t, err)
	assertContains(f.t, testutil.Must(json.Marshal(op)), append(substrings, fmt.Sprintf(`"state":%q`, want))...)
}

// startBlockedRefund starts a worker and a refund, and returns once the function runs. The function returns when release is called.
func (f *workerFixture) startBlockedRefund(ctx context.Context) (worker *client.Worker, opID string, release func()) {
	started, released := make(chan struct{}), make(chan struct{})
	worker = f.startWorker(ctx, func(_ context.Context, _ *api.WorkerJob, input refundInput) (string, error) {
		if input.Order == "blocked" {
			close(started) // A second run panics.
			<-released
		}
		return "refunded", nil
	})
	opID = f.submitRefund("blocked")
	<-started
	return worker, opID, func() { close(released) }
}

// postAsWorker sends a request of the worker protocol over HTTP, and requires it to succeed.
func postAsWorker[Response any](f *workerFixture, path string, request any) Response {
	f.t.Helper()
	response := f.SendHTTP(f.workerToken, http.MethodPost, path, string(testutil.Must(json.Marshal(request))))
	if response.Status != http.StatusOK {
		f.t.Fatalf("POST %s: %s", path, response)
	}
	return harness.DecodeJSON[Response](f.t, response.Body)
}

const refundRegistration = `{"upstream":"app","tools":[{"name":"refund","inputSchema":{"type":"object"}}]}`

func (f *workerFixture) registerOverHTTP() string {
	return postAsWorker[api.WorkerSession](f, api.WorkerRegisterPath, harness.DecodeJSON[api.WorkerRegistration](f.t, refundRegistration)).Session
}

// receiveJob polls a new session until it has a job.
func (f *workerFixture) receiveJob(session string) api.WorkerJob {
	var batch api.WorkerBatch
	testutil.WaitUntil(f.t, "a job", func() bool {
		batch = postAsWorker[api.WorkerBatch](f, api.WorkerPollPath, api.WorkerPoll{Session: session})
		return len(batch.Jobs) > 0
	})
	return batch.Jobs[0]
}

func (f *workerFixture) completeOverHTTP(session, jobID, text string) {
	result := fmt.Appendf(nil, `{"content":[{"type":"text","text":%q}]}`, text)
	postAsWorker[api.WorkerAcknowledgement](f, api.WorkerCompletePath, api.WorkerCompletion{Session: session, Results: []api.WorkerResult{{ID: jobID, Result: result}}})
}

func TestWorkerOutcomesMapToStates(t *testing.T) {
	f := newWorkerFixture(t, workerConfig)
	f.startWorker(f.ctx, func(_ context.Context, job *api.WorkerJob, input refundInput) (string, error) {
		switch input.Order {
		case "error":
			return "", errors.New("no such order")
		case "unknown":
			return "", fmt.Errorf("the bank timed out: %w", client.ErrOutcomeUnknown)
		case "panic":
			panic("nil order")
		case "large":
			return strings.Repeat("x", api.MaxWorkerBatchBytes), nil
		case "secret":
			return "token " + f.workerToken, nil
		}
		return job.Operation + " for " + job.Caller.Subject + " by " + job.Caller.Actor, nil
	})
	opID := f.submitRefund("17")
	f.assertOutcome(opID, events.Committed, opID+" for alice by support")
	f.assertOutcome(f.submitRefund("error"), events.Failed, "no such order")
	f.assertOutcome(f.submitRefund("unknown"), events.OutcomeUnknown, "the bank timed out")
	f.assertOutcome(f.submitRefund("panic"), events.OutcomeUnknown, "nil order")
	f.assertOutcome(f.submitRefund("large"), events.Committed, "result_withheld")
	f.assertOutcome(f.submitRefund("secret"), events.Committed, "redacted")
}

func TestWorkersShareCallsAndRunEachOnce(t *testing.T) {
	f := newWorkerFixture(t, workerConfig)
	var callCounts [2]atomic.Int64
	for i := range callCounts {
		f.startWorker(f.ctx, func(context.Context, *api.WorkerJob, refundInput) (string, error) {
			return fmt.Sprint(callCounts[i].Add(1)), nil
		})
	}
	const callCount = 200
	var callers sync.WaitGroup
	for i := range callCount {
		callers.Go(func() {
			if op, err := f.agent.Do(f.ctx, newRefundIntent(fmt.Sprint(i))); err != nil || op.State != events.Committed {
				t.Errorf("refund %d = %+v, %v; want committed", i, op, err)
			}
		})
	}
	callers.Wait()
	if first, second := callCounts[0].Load(), callCounts[1].Load(); first == 0 || second == 0 || first+second != callCount {
		t.Errorf("the workers ran %d and %d calls, want both to share %d", first, second, callCount)
	}
}

func TestWorkerDrainsAndCallWaitsForNextWorker(t *testing.T) {
	f := newWorkerFixture(t, workerConfig)
	assertContains(t, f.MustRun("config", "check", "--config", f.ConfigPath), "the tools of app are checked when its worker registers")
	assertExit(t, f.Run("doctor"), 1, "no worker is connected for app (workload billing)")
	ctx, stop := context.WithCancel(f.ctx)
	worker, opID, release := f.startBlockedRefund(ctx)
	stop()
	testutil.WaitUntil(t, "the worker to drain", func() bool { return strings.Contains(f.MustRun("status"), "no worker is connected for app") })
	waiting, err := f.agent.Submit(f.ctx, newRefundIntent("18"))
	if err != nil || waiting.State != events.Pending || waiting.Reason != events.UpstreamUnavailable {
		t.Fatalf("a call without a worker = %+v, %v; want pending with upstream_unavailable", waiting, err)
	}
	release()
	testutil.RequireNoError(t, worker.Wait())
	f.assertOutcome(opID, events.Committed)
	f.startWorker(f.ctx, returnOrder)
	f.assertOutcome(waiting.ID, events.Committed)
}

func TestKilledWorkerLeavesOutcomeUnknownUntilLateResult(t *testing.T) {
	f := newWorkerFixture(t, workerConfig)
	session := f.registerOverHTTP()
	opID := f.submitRefund("17")
	job := f.receiveJob(session)
	otherSession := f.registerOverHTTP()
	testutil.WaitUntil(t, "the heartbeat timeout", func() bool {
		if batch := postAsWorker[api.WorkerBatch](f, api.WorkerPollPath, api.WorkerPoll{Session: otherSession}); len(batch.Jobs) > 0 {
			t.Fatalf("another worker received %+v", batch.Jobs)
		}
		return testutil.Must(f.agent.Status(f.ctx, opID)).State != events.Started
	})
	f.assertOutcome(opID, events.OutcomeUnknown, "no heartbeat")
	locator, _, _ := strings.Cut(job.ID, ".")
	f.completeOverHTTP(otherSession, locator+".wrong", "refunded")
	f.assertOutcome(opID, events.OutcomeUnknown)
	f.completeOverHTTP(session, job.ID, "refunded with "+f.workerToken)
	f.assertOutcome(opID, events.Committed, "refunded with", "redacted")
	f.completeOverHTTP(session, job.ID, "duplicate")
	f.assertOutcome(opID, events.Committed, "refunded with")
	f.MustRun("audit", "replay")
}

func TestWorkerDeliversResultAfterServerCrash(t *testing.T) {
	f := newWorkerFixture(t, workerConfig)
	_, opID, release := f.startBlockedRefund(f.ctx)
	f.Restart()
	f.assertOutcome(opID, events.OutcomeUnknown)
	release()
	_, err := f.agent.WaitSettled(f.ctx, opID)
	testutil.RequireNoError(t, err)
	f.assertOutcome(opID, events.Committed, "refunded")
	f.assertOutcome(f.submitRefund("18"), events.Committed)
}

func TestWorkerCallSurvivesReloadAndShutdown(t *testing.T) {
	f := newWorkerFixture(t, workerConfig)
	session := f.registerOverHTTP()
	opID := f.submitRefund("17")
	job := f.receiveJob(session)
	f.WriteConfig(strings.Replace(workerConfig, "{worker:", "{results: {max_bytes: 4096}, worker:", 1))
	f.MustRun("reload")
	f.Signal(os.Interrupt)
	testutil.WaitUntil(t, "the server to drain", func() bool { return f.SendHTTP("", http.MethodGet, "/readyz", "").Status != http.StatusOK })
	if repeated := f.receiveJob(session); repeated.ID != job.ID {
		t.Fatalf("got job %s, want the unacknowledged job %s", repeated.ID, job.ID)
	}
	f.completeOverHTTP(session, job.ID, "refunded")
	f.Restart()
	f.assertOutcome(opID, events.Committed, "refunded")
}

func TestWorkerRequiresWorkloadsOwnToken(t *testing.T) {
	f := newWorkerFixture(t, workerConfig+"act_for: [{workload: billing, subjects: ['*']}]")
	delegated, err := f.ConnectBus(f.workerToken).Delegate(f.ctx, events.Delegation{Subject: "billing", Actor: "helper"})
	testutil.RequireNoError(t, err)
	session := f.registerOverHTTP()
	for token, want := range map[string]string{
		f.MustRun("token", "--workload", "reports", "--actor", "billing"):                     `worker is workload \"reports\"`,
		f.MustRun("token", "--workload", "billing", "--actor", "billing", "--tenant", "acme"): `of tenant \"acme\"`,
		f.MintAgentToken("alice", "billing", "--workload", "billing"):                         "has a subject that differs",
		f.MintUserToken("billing", "--workload", "billing"):                                   "is a user token",
		f.MintAgentToken("billing", "billing"):                                                "has no workload",
		delegated.AccessToken:                                                                 "is delegated",
	} {
		assertContains(t, f.SendHTTP(token, http.MethodPost, api.WorkerRegisterPath, refundRegistration).String(), "HTTP 403", want)
		for _, path := range []string{api.WorkerPollPath, api.WorkerCompletePath, api.WorkerUnregisterPath} {
			assertContains(t, f.SendHTTP(token, http.MethodPost, path, fmt.Sprintf(`{"session":%q}`, session)).String(), "HTTP 403", want)
		}
	}
}

func TestWorkerRequestsAreValidated(t *testing.T) {
	f := newWorkerFixture(t, workerConfig)
	session := fmt.Sprintf(`"session":%q`, f.registerOverHTTP())
	for _, test := range []struct{ path, body, want string }{
		{api.WorkerRegisterPath, `{"upstream":"other","tools":[{"name":"a"}]}`, `no upstream \"other\"`},
		{api.WorkerRegisterPath, `{"upstream":"app"}`, "tools is empty"},
		{api.WorkerRegisterPath, `{"upstream":"app","tools":[7]}`, "tools[0] is not a valid tool definition"},
		{api.WorkerRegisterPath, `{"upstream":"app","tools":[{"name":"a"},{"name":"a"}]}`, "tools[1] repeats the name"},
		{api.WorkerPollPath, `{"session":"a.>.b"}`, "not an ID that a registration returned"},
		{api.WorkerPollPath, `{` + session + `,"cursor":9}`, "cursor is 9"},
		{api.WorkerCompletePath, `{` + session + `,"results":[{"id":"a"}]}`, "exactly one of result and error"},
		{api.WorkerCompletePath, `{` + session + `,"results":[{"id":"a","result":"done"}]}`, "not an object"},
	} {
		assertContains(t, f.SendHTTP(f.workerToken, http.MethodPost, test.path, test.body).String(), "HTTP 40", test.want)
	}
	invalidPath := f.WriteFile("invalid.yaml", "upstreams: {app: {worker: {workload: billing}, url: 'http://127.0.0.1:1'}, other: {worker: {}}}")
	assertExit(t, f.Run("config", "check", "--offline", "--config", invalidPath), 1, "url does not apply to a worker", "workload")
}

func TestRevocationStopsWorker(t *testing.T) {
	f := newWorkerFixture(t, workerConfig)
	worker := f.startWorker(f.ctx, func(context.Context, *api.WorkerJob, refundInput) (string, error) {
		t.Error("the revoked worker received a call")
		return "", nil
	})
	_, err := f.ConnectBus(f.workerToken).Revoke(f.ctx, "")
	testutil.RequireNoError(t, err)
	opID := f.submitRefund("17")
	assertRefusal(t, worker.Wait(), events.GrantInvalid, "revoked")
	f.workerToken = f.MustRun("token", "--workload", "billing", "--actor", "replacement")
	f.startWorker(f.ctx, returnOrder)
	f.assertOutcome(opID, events.Committed)
}

func TestWorkerToolWithChangedSchemaIsWithheld(t *testing.T) {
	f := newWorkerFixture(t, workerConfig)
	f.registerOverHTTP()
	if withheld := f.startWorker(f.ctx, returnOrder).Withheld(); fmt.Sprint(withheld) != "[refund]" {
		t.Fatalf("Withheld() = %v, want [refund]", withheld)
	}
	f.assertOutcome(f.submitRefund("17"), events.NotStarted, "contract_changed")
	f.MustRun("tools", "pin", "refund")
	f.assertOutcome(f.submitRefund("17"), events.Committed)
}

func TestWorkerServesLookupAndSeesCancellation(t *testing.T) {
	f := newWorkerFixture(t, `
upstreams:
  app:
    worker: {workload: billing}
    tools: {refund: {object: {id: args.order, lookup: {tool: get_order, args: {order: args.order}}, owner: object.owner}}}
rules: [{tools: [refund], then: allow}]`)
	started, stopped := make(chan struct{}), make(chan error)
	getOrder := client.NewReadTool("get_order", "", func(ctx context.Context, _ *api.WorkerJob, input refundInput) (map[string]string, error) {
		if input.Order == "slow" {
			close(started)
			<-ctx.Done()
			stopped <- ctx.Err()
		}
		return map[string]string{"owner": input.Order}, nil
	})
	_, err := f.ConnectBus(f.workerToken).StartWorker(f.ctx, client.WorkerOptions{Upstream: "app"}, getOrder, client.NewTool("refund", "", returnOrder))
	testutil.RequireNoError(t, err)
	f.assertOutcome(f.submitRefund("alice"), events.Committed)
	f.assertOutcome(f.submitRefund("bob"), events.NotStarted, "object_not_authorized")

	read, err := f.agent.Submit(f.ctx, api.Intent{Tool: "get_order", Args: []byte(`{"order":"slow"}`)})
	testutil.RequireNoError(t, err)
	<-started
	_, err = f.agent.Cancel(f.ctx, read.ID)
	testutil.RequireNoError(t, err)
	if err := <-stopped; !errors.Is(err, context.Canceled) {
		t.Errorf("the function's context ended with %v, want context.Canceled", err)
	}
}
