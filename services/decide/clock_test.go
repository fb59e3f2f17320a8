package decide_test

import (
	"testing"
	"time"

	"writ/events"
	"writ/simulation/testutil"
)

func TestClockCorrectionMovesOnlyDeadlinesSetWhileAhead(t *testing.T) {
	p := openTestPartition(t, "tools: {set: {object: {id: args.id}}}\napprovals: {ttl: 4h}\nrules: [{tools: [set], then: allow}]")
	agent := &events.Principal{Tenant: events.DefaultTenant, Subject: "alice", Actor: "clerk", GrantID: "agent"}
	user := &events.Principal{Tenant: events.DefaultTenant, Subject: "alice", IsUser: true, GrantID: "person"}
	submitCall := func(id, tool string, options events.CallOptions) {
		call, _, err := p.PrepareCall(agent, tool, "", []byte(`{"id":"`+id+`"}`), id)
		testutil.RequireNoError(t, err)
		call.Options = &options
		_, err = p.ExecuteCommand(&events.Command{ID: id, Principal: agent, Call: call})
		testutil.RequireNoError(t, err)
	}
	submitCall("before", "pay", events.CallOptions{})

	p.Now = startTime.Add(2 * time.Hour)
	submitCall("ahead", "pay", events.CallOptions{})
	submitCall("leased", "set", events.CallOptions{LeaseSeconds: 60})
	delegate, err := p.Delegate(agent, events.GrantTerms{Actor: "helper", Expires: p.Now.Add(10 * time.Minute)})
	testutil.RequireNoError(t, err)
	_, err = p.ExecuteCommand(&events.Command{Principal: user, Action: &events.Action{Verb: events.CreateStandingApproval, StandingApproval: &events.StandingApproval{Tools: []string{"click"}, Expires: p.Now.Add(time.Hour)}}})
	testutil.RequireNoError(t, err)
	callTimeout := p.State.FindOp("leased").DueAt.Sub(p.Now)

	previousClock := p.Now
	p.Now = startTime.Add(time.Minute)
	_, err = p.ExecuteCommand(&events.Command{System: &events.System{PreviousClock: previousClock}})
	testutil.RequireNoError(t, err)
	for name, test := range map[string]struct {
		deadline events.Time
		expected time.Duration
	}{
		"expiry of the earlier approval": {p.State.FindOp("before").Details.Approval.Expires, 4*time.Hour - time.Minute},
		"expiry of the later approval":   {p.State.FindOp("ahead").Details.Approval.Expires, 4 * time.Hour},
		"due time of the later approval": {p.State.FindOp("ahead").DueAt, 4 * time.Hour},
		"due time of the started call":   {p.State.FindOp("leased").DueAt, callTimeout},
		"lease expiry":                   {p.State.FindObject(p.State.FindOp("leased").Details.Object).LeaseExpires, time.Minute},
		"grant expiry":                   {p.State.FindGrant(delegate.GrantID).Expires, 10 * time.Minute},
		"standing approval expiry":       {p.State.ListStandingApprovals()[0].Expires, time.Hour},
	} {
		if remaining := test.deadline.Sub(p.Now); remaining != test.expected {
			t.Errorf("%s is in %s, expected %s", name, remaining, test.expected)
		}
	}
}
