package decide_test

import (
	"fmt"
	"testing"
	"time"

	"writ/events"
)

// expireHandle creates a handle with the operation "creator", lets it expire, and returns the close job that is assigned.
func (p testPartition) expireHandle() *events.Work {
	p.t.Helper()
	p.callTool("creator", "click", nil)
	p.commitOperation("creator", `{"content":[],"structuredContent":{"id":"tab-1"}}`)
	p.Now = p.Now.Add(2 * time.Hour)
	if err := p.AdvanceAll(); err != nil {
		p.t.Fatal(err)
	}
	work := p.State.FindOp("creator").Work
	if work == nil || work.Job != events.JobClose {
		p.t.Fatalf("the expired handle has work %+v, expected a close job", work)
	}
	return work
}

const handleConfig = `handles: {tab: {close: {tool: put, args: {tab: handle}}}}
  tools: {click: {creates: {handle: tab, id: result.id}}, put: {object: {id: args.id}}}
rules: [{tools: [click], then: allow}]`

func TestHandleClosesIfCloseArgumentsFail(t *testing.T) {
	p := openTestPartition(t, handleConfig)
	report := &events.Report{OpID: "creator", WorkID: p.expireHandle().ID, Outcome: events.NotSent, Reason: events.RequestIncomplete}
	p.sendCommand(&events.Command{Report: report})
	if op := p.State.FindOp("creator"); op.IsLive() {
		t.Errorf("the creating operation is live with details %+v, expected its handle to be closed", op.Details)
	}
}

func TestCloseCallWithoutLoginHasLimitedAttempts(t *testing.T) {
	p := openTestPartition(t, "auth: {mode: per_subject}\n  "+handleConfig)
	p.callTool("creator", "click", &events.CallOptions{Accounts: []events.AccountBinding{{Upstream: "bank", AccountID: "work"}}})
	p.commitOperation("creator", `{"content":[],"structuredContent":{"id":"tab-1"}}`)
	p.Now = p.Now.Add(2 * time.Hour)
	attemptCount := 0
	for ; attemptCount < 100; attemptCount++ {
		p.Now = p.Now.Add(10 * time.Minute)
		if err := p.AdvanceAll(); err != nil {
			t.Fatal(err)
		}
		work := p.State.FindOp("creator").Work
		if work == nil {
			break
		}
		if op := p.callTool(fmt.Sprint("closer", attemptCount), "put", &events.CallOptions{ClosesOpID: "creator"}); op.Reason != events.LoginRequired {
			t.Fatalf("the close call is %s (%s), expected login_required", op.State, op.Reason)
		}
		p.sendCommand(&events.Command{Report: &events.Report{OpID: "creator", WorkID: work.ID, Outcome: events.Succeeded}})
	}
	if isLive := p.State.FindOp("creator").IsLive(); isLive || attemptCount != 16 {
		t.Errorf("got live=%t after %d close calls, expected live=false after 16", isLive, attemptCount)
	}
}

func TestCloseCallStartsWithoutObjectID(t *testing.T) {
	p := openTestPartition(t, handleConfig)
	p.expireHandle()
	if op := p.callTool("closer", "put", &events.CallOptions{ClosesOpID: "creator"}); op.State != events.Started {
		t.Errorf("the close call is %s (%s), expected started", op.State, op.Reason)
	}
}
