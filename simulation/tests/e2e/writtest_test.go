package e2e

import (
	"testing"

	"writ/bus/client"
	"writ/bus/client/writtest"
	"writ/events"
	"writ/simulation/testutil"
)

func TestWrittestStartsServerWithWorker(t *testing.T) {
	t.Setenv("WRIT_BIN", testutil.RequireWritBinary(t))
	server := writtest.Start(t, workerConfig)
	server.StartWorker("app", "billing", client.NewTool("refund", "", returnOrder))
	op, err := server.ConnectAgent("alice", "support").Do(testutil.NewTimeoutContext(t), newRefundIntent("17"))
	if err != nil || op.State != events.Committed {
		t.Fatalf("the refund = %+v, %v; want committed", op, err)
	}
}
