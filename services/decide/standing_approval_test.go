package decide_test

import (
	"testing"
	"time"

	"writ/events"
)

func TestStandingPreviewOmitsRepeatOfCommittedEffect(t *testing.T) {
	p := openTestPartition(t, "timeout: 1s")
	user := &events.Principal{Tenant: events.DefaultTenant, Subject: "alice", IsUser: true, GrantID: "alice"}
	p.callTool("first", "pay", nil)
	p.sendCommand(&events.Command{Principal: user, Action: &events.Action{Verb: events.Approve, Target: "first"}})
	p.commitOperation("first", `{"content":[]}`)
	p.callTool("repeat", "pay", nil)
	p.callTool("other", "set", nil)

	standingApproval := &events.StandingApproval{Tools: []string{"pay", "set"}, Expires: startTime.Add(time.Hour)}
	covered := p.sendCommand(&events.Command{Principal: user, Query: &events.Query{Topic: events.TopicCovered, StandingApproval: standingApproval}}).QueryResult.Ops
	if len(covered) != 1 || covered[0].ID != "other" {
		t.Errorf("the preview lists %d operations, expected only \"other\"", len(covered))
	}
	p.sendCommand(&events.Command{Principal: user, Action: &events.Action{Verb: events.CreateStandingApproval, StandingApproval: standingApproval}})
	if state := p.State.FindOp("repeat").State; state != events.AwaitingApproval {
		t.Errorf("the repeat is %s, expected awaiting_approval", state)
	}
}
