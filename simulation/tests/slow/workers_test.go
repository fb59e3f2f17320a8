package slow

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

func TestWorkersServeThroughSeparateProcesses(t *testing.T) {
	t.Parallel()
	ctx := testutil.NewTimeoutContext(t)
	s := newClusterFixture(t, `
upstreams: {app: {worker: {workload: billing}}, web: {worker: {workload: billing}}}
rules: [{tools: [refund, notify], then: allow}]`)
	testutil.RequireNoError(t, s.StartNATS(ctx, nil))
	console := s.addNode("console", "policy,console")
	s.addNode("planner", "planner")
	firstExecutor := s.addNode("executor0", "executor")
	s.startProcesses(s.Nodes...)
	workerToken, err := s.RunCommand(ctx, console.Dir, "token", "--workload", "billing", "--actor", "billing")
	testutil.RequireNoError(t, err)
	workerToken = strings.TrimSpace(workerToken)
	agent, workerClient := testutil.Must(s.Connect(ctx, s.mintToken())), testutil.Must(s.Connect(ctx, workerToken))
	t.Cleanup(agent.Close)
	t.Cleanup(workerClient.Close)
	submitCall := func(tool, key string) string {
		return testutil.Must(agent.Submit(ctx, api.Intent{Tool: tool, Args: fmt.Appendf(nil, `{"key":%q}`, key), Key: key})).ID
	}
	waitForState := func(opID string, want events.State) {
		t.Helper()
		testutil.WaitUntil(t, fmt.Sprint("operation ", opID, " to be ", want), func() bool { return testutil.Must(agent.Status(ctx, opID)).State == want })
	}

	// An HTTP worker reaches the executor through the console's node.
	postAsWorker := func(path, body string) []byte {
		t.Helper()
		response := s.newHTTPClient(console.Address).SendHTTP(workerToken, http.MethodPost, path, body)
		if response.Status != http.StatusOK {
			t.Fatalf("POST %s: %s", path, response)
		}
		return response.Body
	}
	session := harness.DecodeJSON[api.WorkerSession](t, postAsWorker(api.WorkerRegisterPath, `{"upstream":"web","tools":[{"name":"notify","inputSchema":{"type":"object"}}]}`)).Session
	opID := submitCall("notify", "http")
	var batch api.WorkerBatch
	testutil.WaitUntil(t, "a job", func() bool {
		batch = harness.DecodeJSON[api.WorkerBatch](t, postAsWorker(api.WorkerPollPath, fmt.Sprintf(`{"session":%q}`, session)))
		return len(batch.Jobs) > 0
	})
	postAsWorker(api.WorkerCompletePath, fmt.Sprintf(`{"session":%q,"results":[{"id":%q,"result":{"content":[]}}]}`, session, batch.Jobs[0].ID))
	waitForState(opID, events.Committed)

	// A bus worker reaches it through the planner's node.
	started, released := make(chan struct{}), make(chan struct{})
	refund := client.NewTool("refund", "", func(ctx context.Context, _ *api.WorkerJob, input map[string]string) (string, error) {
		if input["key"] != "plain" {
			started <- struct{}{}
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return "refunded", nil
	})
	_, err = workerClient.StartWorker(ctx, client.WorkerOptions{Upstream: "app"}, refund)
	testutil.RequireNoError(t, err)
	waitForState(submitCall("refund", "plain"), events.Committed)

	// Another executor accepts the result of a call whose executor was killed.
	opID = submitCall("refund", "executor killed")
	<-started
	s.startProcesses(s.addNode("executor1", "executor"))
	firstExecutor.Kill()
	waitForState(opID, events.OutcomeUnknown)
	released <- struct{}{}
	waitForState(opID, events.Committed)

	// The worker has moved to that executor, which detects that its connection is gone.
	opID = submitCall("refund", "worker killed")
	<-started
	workerClient.Close()
	waitForState(opID, events.OutcomeUnknown)
}
