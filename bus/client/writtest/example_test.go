package writtest_test

import (
	"context"
	"testing"

	"writ/bus/client"
	"writ/bus/client/writtest"
	"writ/events"
	"writ/events/api"
)

func ExampleStart() {
	var t *testing.T // the parameter of a test function

	server := writtest.Start(t, `upstreams: {app: {worker: {workload: billing}}}`)
	server.StartWorker("app", "billing", client.NewReadTool("get_subject", "Return the caller's subject.",
		func(_ context.Context, job *api.WorkerJob, _ struct{}) (string, error) {
			return job.Caller.Subject, nil
		}))

	op, err := server.ConnectAgent("alice", "support").Do(t.Context(), api.Intent{Tool: "get_subject"})
	if err != nil || op.State != events.Committed {
		t.Fatalf("got %+v, %v; want a committed operation", op, err)
	}
}
