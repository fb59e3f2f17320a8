package slow

import (
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/trace"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/otlp"
	"writ/simulation/toolservers/ledger"
)

func TestTraceSpansSeparateProcessesAndFailover(t *testing.T) {
	t.Parallel()
	collector := otlp.StartCollector(t)
	s := newClusterFixture(t, fmt.Sprintf("upstreams: {bank: {url: %q}}", ledger.Start(t).URL))
	testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), nil))
	firstLeader, ingressNode, executor := s.addNode("policy0", "policy"), s.addNode("ingress", "planner,console"), s.addNode("executor", "executor")
	secondLeader := s.addNode("policy1", "policy")
	for _, node := range s.Nodes {
		node.Env = collector.BuildEnv()
	}
	s.startProcesses(firstLeader, ingressNode, executor)
	agent := testutil.Must(s.Connect(testutil.NewTimeoutContext(t), s.mintToken()))
	t.Cleanup(agent.Close)

	root := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})
	intent := api.Intent{Tool: "pay", Args: []byte(`{"id":"a"}`), Key: "k", Traceparent: fmt.Sprintf("00-%s-%s-01", root.TraceID(), root.SpanID())}
	op := testutil.Must(agent.Call(testutil.NewTimeoutContext(t), intent))
	if op.State != events.AwaitingApproval {
		t.Fatalf("got %+v, want awaiting_approval", op)
	}
	s.startProcesses(secondLeader)
	s.stopProcess(firstLeader)
	_, err := s.RunCommand(testutil.NewTimeoutContext(t), ingressNode.Dir, "approve", op.ID)
	testutil.RequireNoError(t, err)
	collector.WaitForTree(t, root, "submit pay(await_approval pay, execute_tool pay)")
}
