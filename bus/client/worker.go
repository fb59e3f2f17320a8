package client

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"writ/events"
	"writ/events/api"
)

const (
	// resultSenderCount is the number of concurrent completions. Results that find no idle sender join the next batch.
	resultSenderCount = 4
	// finalDeliveryTimeout is how long a stopping worker tries to deliver results after its last function has returned.
	finalDeliveryTimeout = 30 * time.Second
)

// WorkerOptions configures a Worker.
type WorkerOptions struct {
	// Upstream is the name of the upstream in writ's configuration.
	Upstream string
	// Concurrency limits the calls that run at a time. If it is 0, only the upstream's concurrency setting applies.
	Concurrency int
	// Logger receives warnings about withheld tools and undelivered results. The default is slog.Default().
	Logger *slog.Logger
}

// Worker serves functions as the tools of an upstream. It registers again after writ restarts.
type Worker struct {
	client       *Client
	logger       *slog.Logger
	registration api.WorkerRegistration
	toolsByName  map[string]*Tool
	// cursor is used only by the goroutine that polls.
	cursor  uint64
	results chan api.WorkerResult
	// runningJobs counts the jobs whose function has not returned, and undeliveredJobs those whose result has not been sent.
	runningJobs, undeliveredJobs sync.WaitGroup
	// stoppedSignal is closed once err is set.
	stoppedSignal chan struct{}
	err           error

	mu             sync.Mutex
	session        *api.WorkerSession
	cancelsByJobID map[string]context.CancelFunc
	deliveryErr    error
}

// Serve serves tools as upstream until ctx is done, and then finishes the calls in flight. It is StartWorker followed by Worker.Wait.
func (c *Client) Serve(ctx context.Context, upstream string, tools ...Tool) error {
	w, err := c.StartWorker(ctx, WorkerOptions{Upstream: upstream}, tools...)
	if err != nil {
		return err
	}
	return w.Wait()
}

// StartWorker registers tools, and returns once they can be called. c must have the own token of the upstream's workload. When ctx
// is done, the worker stops accepting calls, finishes those in flight, and unregisters.
func (c *Client) StartWorker(ctx context.Context, options WorkerOptions, tools ...Tool) (*Worker, error) {
	w := &Worker{
		client: c, logger: cmp.Or(options.Logger, slog.Default()).With("upstream", options.Upstream),
		registration: api.WorkerRegistration{Upstream: options.Upstream, Concurrency: options.Concurrency},
		toolsByName:  map[string]*Tool{}, cancelsByJobID: map[string]context.CancelFunc{}, results: make(chan api.WorkerResult), stoppedSignal: make(chan struct{}),
	}
	for _, tool := range tools {
		definition, err := json.Marshal(tool.definition, json.Deterministic(true))
		if err = cmp.Or(tool.err, err); err != nil {
			return nil, fmt.Errorf("writ: tool %q: %w", tool.definition.Name, err)
		}
		w.registration.Tools, w.toolsByName[tool.definition.Name] = append(w.registration.Tools, definition), &tool
	}
	if err := w.register(ctx); err != nil {
		return nil, err
	}
	go func() {
		defer close(w.stoppedSignal)
		w.err = w.run(ctx)
	}()
	return w, nil
}

// Wait blocks until the worker has stopped and its functions have returned. It returns nil if the context of StartWorker stopped the
// worker and every result was delivered. If the token was revoked, the error is an *events.Refusal.
func (w *Worker) Wait() error {
	<-w.stoppedSignal
	return w.err
}

// Withheld returns the names of the tools that writ withheld from callers when the worker last registered.
func (w *Worker) Withheld() []string { return w.getSession().Withheld }

func (w *Worker) getSession() *api.WorkerSession {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.session
}

func (w *Worker) register(ctx context.Context) error {
	session, err := roundTrip[api.WorkerSession](ctx, w.client, api.VerbWorkerRegister, &w.registration)
	if err != nil {
		return err
	}
	if len(session.Withheld) > 0 {
		w.logger.Warn("writ withholds some of the worker's tools; run writ tools to see why", "tools", session.Withheld)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.session, w.cursor = session, 0
	return nil
}

func (w *Worker) run(ctx context.Context) error {
	deliveryCtx, stopDelivery := context.WithCancel(context.Background())
	defer stopDelivery()
	for range resultSenderCount {
		go w.sendResults(deliveryCtx)
	}
	defer close(w.results)

	err := w.acceptJobs(ctx)
	heartbeatCtx, stopHeartbeats := context.WithCancel(context.Background())
	defer stopHeartbeats()
	if err == nil {
		w.startDraining(heartbeatCtx)
	}
	w.runningJobs.Wait()
	defer time.AfterFunc(finalDeliveryTimeout, stopDelivery).Stop()
	w.undeliveredJobs.Wait()
	if err == nil {
		unregisterCtx, cancel := context.WithTimeout(context.Background(), api.WorkerPollTimeout)
		defer cancel()
		// If the request fails, the session expires instead.
		_, _ = roundTrip[api.WorkerAcknowledgement](unregisterCtx, w.client, api.VerbWorkerUnregister, &api.WorkerUnregistration{Session: w.getSession().Session})
	}
	return cmp.Or(err, w.deliveryErr)
}

// acceptJobs polls for jobs and starts them. It returns nil when ctx is done, or an error that polling again cannot resolve.
func (w *Worker) acceptJobs(ctx context.Context) error {
	for {
		jobs, err := w.pollJobs(ctx, false)
		w.startJobs(jobs)
		if refusal, ok := errors.AsType[*events.Refusal](err); ok && refusal.Code == events.NotFound {
			err = w.register(ctx)
		}
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// startDraining starts the jobs that were sent to an abandoned poll, and then sends heartbeats in the background until ctx is done.
func (w *Worker) startDraining(ctx context.Context) {
	pollCtx, cancel := context.WithTimeout(ctx, api.WorkerRequestTimeout)
	defer cancel()
	jobs, _ := w.pollJobs(pollCtx, true) // After an error, writ records an unknown outcome for any job that it had sent.
	w.startJobs(jobs)
	go func() {
		for err := error(nil); err == nil; {
			_, err = w.pollJobs(ctx, true)
		}
	}()
}

// pollJobs sends one poll, applies its cancellations, and returns its jobs.
func (w *Worker) pollJobs(ctx context.Context, isDraining bool) ([]api.WorkerJob, error) {
	batch, err := roundTrip[api.WorkerBatch](ctx, w.client, api.VerbWorkerPoll, &api.WorkerPoll{Session: w.getSession().Session, Cursor: w.cursor, Draining: isDraining})
	if err != nil {
		return nil, err
	}
	w.cursor = batch.Cursor
	for _, jobID := range batch.Cancel {
		w.cancelJob(jobID)
	}
	return batch.Jobs, nil
}

func (w *Worker) startJobs(jobs []api.WorkerJob) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, job := range jobs {
		ctx, cancel := context.WithDeadline(w.client.ctx, job.Deadline.Time())
		w.cancelsByJobID[job.ID] = cancel
		w.runningJobs.Add(1)
		w.undeliveredJobs.Add(1)
		go func() {
			jobID := job.ID // The function may modify job.
			result := w.toolsByName[job.Tool].runJob(ctx, &job)
			result.ID = jobID
			w.cancelJob(jobID)
			w.runningJobs.Done()
			w.results <- result
		}()
	}
}

// cancelJob cancels the context of the job with jobID, if it is running.
func (w *Worker) cancelJob(jobID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cancel := w.cancelsByJobID[jobID]; cancel != nil {
		cancel()
		delete(w.cancelsByJobID, jobID)
	}
}

// sendResults sends the results in batches until w.results is closed. Once ctx is done, each batch fails immediately.
func (w *Worker) sendResults(ctx context.Context) {
	for result := range w.results {
		var batch []api.WorkerResult
		for byteCount, hasResult := 0, true; hasResult; {
			size := len(result.Result) + len(result.Error)
			if len(batch) == api.MaxWorkerBatchCount || byteCount+size > api.MaxWorkerBatchBytes {
				w.sendBatch(ctx, batch)
				batch, byteCount = nil, 0
			}
			batch, byteCount = append(batch, result), byteCount+size
			select {
			case result, hasResult = <-w.results:
			default:
				hasResult = false
			}
		}
		w.sendBatch(ctx, batch)
	}
}

func (w *Worker) sendBatch(ctx context.Context, results []api.WorkerResult) {
	defer w.undeliveredJobs.Add(-len(results))
	_, err := roundTrip[api.WorkerAcknowledgement](ctx, w.client, api.VerbWorkerComplete, &api.WorkerCompletion{Session: w.getSession().Session, Results: results})
	if err == nil {
		return
	}
	if !errors.Is(err, ErrClosed) {
		w.logger.Warn("could not deliver results to writ", "count", len(results), "error", err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.deliveryErr = fmt.Errorf("writ: deliver the results of %d jobs: %w", len(results), err)
}
