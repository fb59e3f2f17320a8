package ingress

import (
	"context"
	"errors"

	"writ/bus/workerrpc"
	"writ/events"
	"writ/events/api"
)

// RegisterWorker starts a session for a worker at one of the upstream's executors.
func (s *Service) RegisterWorker(ctx context.Context, principal *events.Principal, registration api.WorkerRegistration) (*api.WorkerSession, error) {
	byteCount := 0
	for _, definition := range registration.Tools {
		byteCount += len(definition)
	}
	switch {
	case registration.Upstream == "" || len(registration.Upstream) > MaxNameBytes:
		return nil, newInvalidRequest("upstream has %d bytes, expected 1 to %d", len(registration.Upstream), MaxNameBytes)
	case len(registration.Tools) == 0:
		return nil, newInvalidRequest("tools is empty, expected at least one tool definition")
	case byteCount > api.MaxWorkerBatchBytes:
		return nil, newInvalidRequest("tools has %d bytes, expected at most %d", byteCount, api.MaxWorkerBatchBytes)
	case registration.Concurrency < 0:
		return nil, newInvalidRequest("concurrency is %d, expected 0 or more", registration.Concurrency)
	}
	response, err := s.sendToAnyPool(ctx, registration.Upstream, &workerrpc.Request{Principal: principal, Registration: &registration})
	return response.Session, err
}

// sendToAnyPool sends request to an arbitrary executor of upstream.
func (s *Service) sendToAnyPool(ctx context.Context, upstream string, request *workerrpc.Request) (workerrpc.Response, error) {
	// An upstream that is not configured has no executor that could refuse the request.
	if err := s.Policy.AuthorizeWorker(ctx, request.Principal, upstream, ""); err != nil {
		return workerrpc.Response{}, err
	}
	return s.Workers.Send(ctx, workerrpc.Address{Upstream: upstream, PoolID: workerrpc.AnyPool}, request)
}

// PollWorkerJobs records a worker's heartbeat, and waits for its jobs.
func (s *Service) PollWorkerJobs(ctx context.Context, principal *events.Principal, poll api.WorkerPoll) (*api.WorkerBatch, error) {
	address, err := workerrpc.ParseSessionID(poll.Session)
	if err != nil {
		return nil, err
	}
	response, err := s.Workers.Send(ctx, address, &workerrpc.Request{Principal: principal, Poll: &poll})
	if errors.Is(err, workerrpc.ErrNoExecutor) {
		err = workerrpc.NewSessionEndedRefusal()
	}
	return response.Batch, err
}

// CompleteWorkerJobs delivers a worker's results, and returns once their outcomes are recorded.
func (s *Service) CompleteWorkerJobs(ctx context.Context, principal *events.Principal, completion api.WorkerCompletion) (*api.WorkerAcknowledgement, error) {
	address, err := workerrpc.ParseSessionID(completion.Session)
	if err == nil {
		err = validateWorkerResults(completion.Results)
	}
	if err != nil {
		return nil, err
	}
	request := &workerrpc.Request{Principal: principal, Completion: &completion}
	if _, err = s.Workers.Send(ctx, address, request); errors.Is(err, workerrpc.ErrNoExecutor) {
		_, err = s.sendToAnyPool(ctx, address.Upstream, request)
	}
	return new(api.WorkerAcknowledgement), err
}

func validateWorkerResults(results []api.WorkerResult) error {
	if len(results) > api.MaxWorkerBatchCount {
		return newInvalidRequest("results has %d elements, expected at most %d", len(results), api.MaxWorkerBatchCount)
	}
	byteCount := 0
	for i, result := range results {
		switch byteCount += len(result.Result) + len(result.Error); {
		case result.ID == "" || len(result.ID) > MaxNameBytes:
			return newInvalidRequest("results[%d].id has %d bytes, expected a job's ID", i, len(result.ID))
		case len(result.Result) == 0 && result.Error == "":
			return newInvalidRequest("results[%d] requires exactly one of result and error, but has neither", i)
		case len(result.Result) != 0 && result.Error != "":
			return newInvalidRequest("results[%d] requires exactly one of result and error, but has both", i)
		case result.Error == "" && result.Result.Kind() != '{':
			return newInvalidRequest("results[%d].result is not an object, expected an MCP tool result", i)
		case byteCount > api.MaxWorkerBatchBytes:
			return newInvalidRequest("results has more than %d bytes: send fewer results, or set too_large", api.MaxWorkerBatchBytes)
		}
	}
	return nil
}

// UnregisterWorker ends a worker's session.
func (s *Service) UnregisterWorker(ctx context.Context, principal *events.Principal, unregistration api.WorkerUnregistration) (*api.WorkerAcknowledgement, error) {
	address, err := workerrpc.ParseSessionID(unregistration.Session)
	if err != nil {
		return nil, err
	}
	if _, err = s.Workers.Send(ctx, address, &workerrpc.Request{Principal: principal, Unregistration: &unregistration}); errors.Is(err, workerrpc.ErrNoExecutor) {
		err = nil
	}
	return new(api.WorkerAcknowledgement), err
}
