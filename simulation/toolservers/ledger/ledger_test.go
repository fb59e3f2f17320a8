package ledger_test

import (
	"encoding/json/jsontext"
	"os/exec"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

func TestFaultsApplyBeforeOrAfterCommit(t *testing.T) {
	httpLedger, stdioLedger := ledger.Start(t), ledger.NewStdio(t, testutil.MustBuildProgram(t, "simulation/cmd/ledger"))
	argv := harness.DecodeJSON[[]string](t, stdioLedger.Command)
	transports := map[*ledger.Ledger]func() mcp.Transport{
		httpLedger:  func() mcp.Transport { return &mcp.StreamableClientTransport{Endpoint: httpLedger.URL} },
		stdioLedger: func() mcp.Transport { return &mcp.CommandTransport{Command: exec.Command(argv[0], argv[1:]...)} },
	}
	for l, newTransport := range transports {
		for _, testCase := range []struct {
			fault              fault.Fault
			commitCount        int
			hasResult, isError bool
		}{
			{"", 1, true, false},
			{fault.StallBefore, 1, true, false}, {fault.StallAfter, 1, true, false},
			{fault.FailBefore, 0, true, true}, {fault.FailAfter, 1, true, true},
			{fault.InternalBefore, 0, false, false}, {fault.InternalAfter, 1, false, false},
			{fault.DisconnectBefore, 0, false, false}, {fault.DisconnectAfter, 1, false, false},
		} {
			id := string(testCase.fault)
			session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), newTransport(), nil)
			if err != nil {
				t.Fatal(err)
			}
			l.InjectFaults("pay", id, testCase.fault)
			l.ReleaseStalls("pay", id)
			result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "pay", Arguments: jsontext.Value(`{"id":"` + id + `"}`)})
			if (err == nil) != testCase.hasResult || (err == nil && result.IsError != testCase.isError) {
				t.Errorf("%s: got %+v, %v; want result %t with isError %t", id, result, err, testCase.hasResult, testCase.isError)
			}
			if l.CountReceived("pay", id) != 1 || l.CountCommitted("pay", id) != testCase.commitCount {
				t.Errorf("%s: got %d received and %d committed, want 1 and %d", id, l.CountReceived("pay", id), l.CountCommitted("pay", id), testCase.commitCount)
			}
			_ = session.Close()
		}
	}
	if httpLedger.ListCalls()[0].Header.Get("Content-Type") == "" || len(stdioLedger.ListCalls()[0].Env) == 0 {
		t.Error("got no HTTP headers or no stdio environment in the journal, want both")
	}
}
