package console

import (
	"context"

	"writ/events"
	"writ/events/api"
)

func (c *Console) registerWorkerAPI() {
	registerJSON(c, "POST "+api.WorkerRegisterPath, "registerWorker", "Start a session in which a worker serves an upstream's tools.", newWorkerHandler(c.Ingress.RegisterWorker))
	registerJSON(c, "POST "+api.WorkerPollPath, "pollWorkerJobs", "Send a worker's heartbeat, and wait for jobs and cancellations for at most 1 s.", newWorkerHandler(c.Ingress.PollWorkerJobs))
	registerJSON(c, "POST "+api.WorkerCompletePath, "completeWorkerJobs", "Deliver a worker's results. Responds when their outcomes are recorded.", newWorkerHandler(c.Ingress.CompleteWorkerJobs))
	registerJSON(c, "POST "+api.WorkerUnregisterPath, "unregisterWorker", "End a worker's session.", newWorkerHandler(c.Ingress.UnregisterWorker))
}

// newWorkerHandler adapts a method of ingress.Service to registerJSON.
func newWorkerHandler[In, Out any](serve func(context.Context, *events.Principal, In) (*Out, error)) func(*request, *In) (*Out, error) {
	return func(req *request, input *In) (*Out, error) { return serve(req.Context(), req.principal, *input) }
}
