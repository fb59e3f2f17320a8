package workerpool

import (
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
	"writ/services/decide/catalog"
	"writ/services/executor/upstream"
)

const (
	payDefinition = `{"name":"pay","inputSchema":{"type":"object"}}`
	startTimeout  = 5 * time.Second
)

var workerPrincipal = &events.Principal{GrantID: "worker"}

// fixture is a pool whose Authorize returns authorizeErr. It must be used inside a synctest bubble.
type fixture struct {
	*Pool
	t            *testing.T
	authorizeErr error
}

func runWithPool(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t}
		f.Pool = New(Options{NewSessionID: rand.Text, OnChange: func() {}, Authorize: func(context.Context, *events.Principal) error { return f.authorizeErr }})
		defer f.Close()
		test(t, f)
	})
}

func (f *fixture) registerWorker(definition string, concurrency int) string {
	f.t.Helper()
	sessionID, _, err := f.Register(f.t.Context(), workerPrincipal, &api.WorkerRegistration{Tools: []jsontext.Value{jsontext.Value(definition)}, Concurrency: concurrency})
	if err != nil {
		f.t.Fatal(err)
	}
	return sessionID
}

// startCall starts a call of pay with jobID, and returns the channel of its response.
func (f *fixture) startCall(ctx context.Context, jobID, args string) <-chan upstream.Response {
	contract, _ := catalog.ParseContract([]byte(payDefinition))
	responses := make(chan upstream.Response, 1)
	go func() {
		responses <- f.Do(ctx, upstream.Request{
			Method: mcpwire.CallTool, Name: "pay", Revision: contract.Revision, Args: []byte(args), MaxBytes: 100,
			WorkerCall: &upstream.WorkerCall{ID: jobID, StartDeadline: time.Now().Add(startTimeout)},
		})
	}()
	synctest.Wait()
	return responses
}

// assertPoll sends request, and compares the batch with want, which has the form "CURSOR [JOB…] [CANCELLED…]".
func (f *fixture) assertPoll(request api.WorkerPoll, want string) {
	f.t.Helper()
	batch, err := f.Poll(f.t.Context(), workerPrincipal, &request)
	if err != nil {
		f.t.Fatal(err)
	}
	var jobIDs []string
	for _, job := range batch.Jobs {
		jobIDs = append(jobIDs, job.ID)
	}
	if got := fmt.Sprint(batch.Cursor, jobIDs, batch.Cancel); got != want {
		f.t.Fatalf("poll %+v = %s, want %s", request, got, want)
	}
}

func (f *fixture) completeJob(sessionID, jobID string) (isMatched bool) {
	_, unmatched, err := f.Complete(f.t.Context(), workerPrincipal, &api.WorkerCompletion{Session: sessionID, Results: []api.WorkerResult{{ID: jobID, Result: []byte(`{}`)}}})
	return err == nil && len(unmatched) == 0
}

func assertOutcome(t *testing.T, responses <-chan upstream.Response, want upstream.Outcome) {
	t.Helper()
	if got := <-responses; got.Outcome != want || got.MayCompleteLate != (want == upstream.Unknown) {
		t.Fatalf("got the response %+v, want the outcome %s", got, want)
	}
}

func TestPollRepeatsBatchUntilAcknowledged(t *testing.T) {
	runWithPool(t, func(t *testing.T, f *fixture) {
		sessionID := f.registerWorker(payDefinition, 0)
		first := f.startCall(t.Context(), "a", "")
		f.startCall(t.Context(), "b", "")
		f.assertPoll(api.WorkerPoll{Session: sessionID}, "1 [a b] []")
		f.startCall(t.Context(), "c", "")
		f.assertPoll(api.WorkerPoll{Session: sessionID}, "1 [a b] []")
		f.assertPoll(api.WorkerPoll{Session: sessionID, Cursor: 1}, "2 [c] []")
		f.assertPoll(api.WorkerPoll{Session: sessionID, Cursor: 2}, "2 [] []")
		if !f.completeJob(sessionID, "a") || f.completeJob(sessionID, "a") {
			t.Error("want only the first result of a job to match")
		}
		assertOutcome(t, first, upstream.Completed)
	})
}

func TestPollRespectsConcurrencyAndBatchSize(t *testing.T) {
	runWithPool(t, func(t *testing.T, f *fixture) {
		sessionID, largeArgs := f.registerWorker(payDefinition, 2), strings.Repeat(" ", api.MaxWorkerBatchBytes+1)
		for _, jobID := range []string{"a", "b", "c"} {
			f.startCall(t.Context(), jobID, largeArgs)
		}
		f.assertPoll(api.WorkerPoll{Session: sessionID}, "1 [a] []")
		f.assertPoll(api.WorkerPoll{Session: sessionID, Cursor: 1}, "2 [b] []")
		f.assertPoll(api.WorkerPoll{Session: sessionID, Cursor: 2}, "2 [] []")
		f.completeJob(sessionID, "a")
		f.assertPoll(api.WorkerPoll{Session: sessionID, Cursor: 2}, "3 [c] []")
	})
}

func TestMissedHeartbeatAffectsOnlyDeliveredCalls(t *testing.T) {
	runWithPool(t, func(t *testing.T, f *fixture) {
		sessionID, startedAt := f.registerWorker(payDefinition, 0), time.Now()
		delivered := f.startCall(t.Context(), "a", "")
		f.assertPoll(api.WorkerPoll{Session: sessionID}, "1 [a] []")
		assertOutcome(t, f.startCall(t.Context(), "b", ""), upstream.NotSent)
		assertOutcome(t, delivered, upstream.Unknown)
		if elapsed := time.Since(startedAt); elapsed != api.WorkerHeartbeatTimeout || f.IsAvailable() {
			t.Errorf("the session ended after %s, want %s", elapsed, api.WorkerHeartbeatTimeout)
		}
	})
}

func TestCancelledCallNotifiesWorker(t *testing.T) {
	runWithPool(t, func(t *testing.T, f *fixture) {
		sessionID := f.registerWorker(payDefinition, 0)
		ctx, cancel := context.WithCancel(t.Context())
		delivered := f.startCall(ctx, "a", "")
		f.assertPoll(api.WorkerPoll{Session: sessionID}, "1 [a] []")
		queued := f.startCall(ctx, "b", "")
		cancel()
		assertOutcome(t, delivered, upstream.Unknown)
		assertOutcome(t, queued, upstream.NotSent)
		f.assertPoll(api.WorkerPoll{Session: sessionID, Cursor: 1}, "2 [] [a]")
	})
}

func TestCallReachesOnlyEligibleWorker(t *testing.T) {
	runWithPool(t, func(t *testing.T, f *fixture) {
		changed := f.registerWorker(`{"name":"pay","description":"changed","inputSchema":{"type":"object"}}`, 0)
		assertOutcome(t, f.startCall(t.Context(), "a", ""), upstream.NotSent)
		draining, eligible := f.registerWorker(payDefinition, 0), f.registerWorker(payDefinition, 0)
		f.startCall(t.Context(), "b", "")
		f.assertPoll(api.WorkerPoll{Session: changed}, "0 [] []")
		f.assertPoll(api.WorkerPoll{Session: draining, Draining: true}, "0 [] []")
		f.assertPoll(api.WorkerPoll{Session: eligible}, "1 [b] []")
	})
}

func TestRevokedWorkerReceivesNoJob(t *testing.T) {
	runWithPool(t, func(t *testing.T, f *fixture) {
		sessionID := f.registerWorker(payDefinition, 0)
		responses := f.startCall(t.Context(), "a", "")
		f.authorizeErr = &events.Refusal{Code: events.GrantInvalid}
		if _, err := f.Poll(t.Context(), &events.Principal{GrantID: "other"}, &api.WorkerPoll{Session: sessionID}); err == nil || !f.IsAvailable() {
			t.Fatalf("another token's poll returned %v, want a refusal that leaves the session open", err)
		}
		if _, err := f.Poll(t.Context(), workerPrincipal, &api.WorkerPoll{Session: sessionID}); !errors.Is(err, f.authorizeErr) || f.IsAvailable() {
			t.Fatalf("the poll returned %v, want a refusal that ends the session", err)
		}
		assertOutcome(t, responses, upstream.NotSent)
	})
}

// TestRandomFailuresNeverRepeatOrMisreportCall loses responses, stops workers and cancels calls at random.
func TestRandomFailuresNeverRepeatOrMisreportCall(t *testing.T) {
	for seed := range uint64(100) {
		runWithPool(t, func(t *testing.T, f *fixture) {
			random := mathrand.New(mathrand.NewPCG(seed, 0))
			var polls [3]api.WorkerPoll
			responsesByJobID, runCounts := map[string]<-chan upstream.Response{}, map[string]int{}
			for step := range 100 {
				request := &polls[random.IntN(len(polls))]
				if action := random.IntN(10); request.Session == "" || action == 0 {
					*request = api.WorkerPoll{Session: f.registerWorker(payDefinition, random.IntN(3))}
				} else if action < 5 {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(8000))*time.Millisecond)
					t.Cleanup(cancel)
					responsesByJobID[fmt.Sprint(step)] = f.startCall(ctx, fmt.Sprint(step), "")
				} else if batch, err := f.Poll(t.Context(), workerPrincipal, request); err == nil && action < 8 {
					request.Cursor = batch.Cursor
					for _, job := range batch.Jobs {
						if runCounts[job.ID]++; random.IntN(2) == 0 {
							f.completeJob(request.Session, job.ID)
						}
					}
				}
			}
			for jobID, responses := range responsesByJobID {
				outcome, runCount := (<-responses).Outcome, runCounts[jobID]
				if runCount > 1 || runCount == 1 && outcome == upstream.NotSent || runCount == 0 && outcome == upstream.Completed {
					t.Errorf("seed %d: job %s ran %d times, and its outcome is %s", seed, jobID, runCount, outcome)
				}
			}
		})
	}
}
