package retail

import (
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/simulation/testutil"
)

func TestTasksProduceExpectedRecords(t *testing.T) {
	dir := testutil.RequireDataPath(t, "retail")
	shop, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	tasks, err := LoadTasks(dir)
	if err != nil || len(tasks) != 114 {
		t.Fatalf("got %d tasks and error %v, want 114 tasks", len(tasks), err)
	}
	clientTransport, serverTransport := mcp.NewInMemoryTransports()
	if _, err := shop.NewServer().Connect(t.Context(), serverTransport, nil); err != nil {
		t.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), clientTransport, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = session.Close() }()
	for _, task := range tasks {
		for _, call := range task.Calls {
			result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: call.Tool, Arguments: call.Args})
			if err != nil || result.IsError != (call.ExpectedOutcome == "error") {
				t.Errorf("task %s: %s %s: want %s, got %+v, %v", task.ID, call.Tool, call.Args, call.ExpectedOutcome, result, err)
			}
		}
		if got, want := shop.ResetUser("").String(), task.ChangedRecords.String(); got != want {
			t.Errorf("task %s: got changed records\n%s\nwant\n%s", task.ID, got, want)
		}
	}
}

func TestEvaluateExpression(t *testing.T) {
	for expression, want := range map[string]string{
		"2 + 2": "4.0", "7/2": "3.5", "(1.5 - 19.49) * 1": "-17.99", "1 + 2 * 3": "7.0", "010 / 3": "3.33",
		"1/0": "", "1 +": "", "4 // 2": "", "len(1)": "", "": "",
	} {
		if got, err := evaluateExpression(nil, arguments{Expression: expression}); got != want || (err != nil) != (want == "") {
			t.Errorf("%q = %q, %v; want %q", expression, got, err, want)
		}
	}
}
