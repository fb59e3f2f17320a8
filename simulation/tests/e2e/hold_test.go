package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"writ/events/agenthost"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// startHeldPayment sends a payment from a client that waits for an hour, and returns the channel of its response's body.
func startHeldPayment(w *harness.Writ) <-chan string {
	token, responses := w.MintAgentToken("ann", "agent"), make(chan string, 1)
	go func() {
		response, err := w.TrySendHTTP(token, http.MethodPost, "/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay","arguments":{"id":"a","amount":1}}}`,
			agenthost.TimeoutHeader, "3600")
		responses <- fmt.Sprint(string(response.Body), err)
	}()
	return responses
}

func waitForApprovalRequest(t *testing.T, w *harness.Writ) string {
	var waiting []harness.Operation
	testutil.WaitUntil(t, "the approval request", func() bool {
		waiting = harness.DecodeJSONSequence[harness.Operation](t, w.MustRun("approvals", "--json"))
		return len(waiting) > 0
	})
	return waiting[0].ID
}

func TestCallIsHeldUntilClientTimeout(t *testing.T) {
	t.Parallel()
	w, _ := startPaymentServer(t, "")
	responses := startHeldPayment(w)
	opID := waitForApprovalRequest(t, w)
	time.Sleep(7 * time.Second) // The approver takes longer than the hold of a client with an unknown timeout.
	w.MustRun("approve", opID)
	assertContains(t, <-responses, `"state":"committed"`)
}

func TestZeroHoldRespondsWithoutApproval(t *testing.T) {
	t.Parallel()
	w, _ := startPaymentServer(t, "approvals: {hold: 0s}")
	assertContains(t, <-startHeldPayment(w), `"state":"awaiting_approval"`)
}

func TestStopKeepsApprovalRequest(t *testing.T) {
	t.Parallel()
	w, l := startPaymentServer(t, "")
	responses := startHeldPayment(w)
	opID := waitForApprovalRequest(t, w)
	assertExit(t, w.Run("stop"), 0, fmt.Sprintf("Stopped the server (process %d)", w.PID))
	<-responses
	assertExit(t, w.Run("stop"), 0, "not running")
	w.Restart()
	w.MustRun("approve", opID)
	testutil.WaitUntil(t, "the approved payment", func() bool { return l.CountCommitted("pay", "a") == 1 })
}
