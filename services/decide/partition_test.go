package decide_test

import (
	"pgregory.net/rapid"

	"writ/events"
	"writ/services/decide/policytest"
)

// testPartition is a policytest.Partition whose helper methods fail the test on an error.
type testPartition struct {
	*policytest.Partition
	t rapid.TB
}

func openTestPartition(t rapid.TB, configYAML string) testPartition {
	t.Helper()
	source, err := buildBankSource(configYAML)
	if err != nil {
		t.Fatal(err)
	}
	partition, err := policytest.NewPartition(source, startTime)
	if err != nil {
		t.Fatal(err)
	}
	return testPartition{partition, t}
}

func (p testPartition) sendCommand(command *events.Command) *events.Response {
	p.t.Helper()
	response, err := p.ExecuteCommand(command)
	if err != nil {
		p.t.Fatal(err)
	}
	return response
}

// callTool makes a call without a key or arguments as an agent of alice.
func (p testPartition) callTool(opID, tool string, options *events.CallOptions) *events.Op {
	p.t.Helper()
	principal := &events.Principal{Tenant: events.DefaultTenant, Subject: "alice", Actor: "clerk", GrantID: "clerk"}
	call, _, err := p.PrepareCall(principal, tool, "", []byte("{}"), "")
	if err != nil {
		p.t.Fatal(err)
	}
	call.Options = options
	return p.sendCommand(&events.Command{ID: opID, Principal: principal, Call: call}).Op
}

func (p testPartition) commitOperation(opID, result string) {
	p.t.Helper()
	op := p.State.FindOp(opID)
	if err := p.ReportOutcome(op, op.Work.ID, events.Succeeded, []byte(result)); err != nil {
		p.t.Fatal(err)
	}
	p.sendCommand(&events.Command{DeliveredOpID: opID})
}
