package audit

import (
	"bytes"
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
)

const financePolicy = `{"rules": [{"name": "large", "tools": ["refund"], "then": "approve", "approvers": {"role": "finance", "count": 2}}],
	"guards": {"shop": {"tenants": ["*"]}}}`

func TestReceiptFailsWithoutProofOfApproval(t *testing.T) {
	f := newForgeryFixture(t)
	f.switchToFormat2()
	if d := f.executeCommand(&events.Command{System: &events.System{Configure: &events.Configure{Policy: []byte(financePolicy), Author: "olga"}}}); d.Refused {
		t.Fatal(d.Response.Refusal)
	}
	keyRecords := f.decider.State.ListPasskeys("acme", "dana")[0].Records
	appendSigned := func(cmd *events.Command, e events.Event) {
		cmd.Action.Assertion.KeyRecords = keyRecords
		f.appendForgery(cmd, e)
	}
	appendAccepted := func(call *events.Command, approval *events.Approval) {
		f.appendForgery(call, events.Event{Kind: events.CallAccepted, OpID: call.ID, Approval: approval})
	}
	appendEvent := func(e events.Event) { f.appendForgery(&events.Command{Advance: &events.Advance{OpID: e.OpID}}, e) }
	appendStart := func(opID, rule, approvalID string) {
		appendEvent(events.Event{Kind: events.OpStarted, OpID: opID, Rule: rule}.WithApprovalID(approvalID))
	}
	appendRequest := func(call *events.Command, approval events.Approval) {
		appendAccepted(call, nil)
		appendEvent(events.Event{Kind: events.ApprovalRequested, OpID: call.ID, Approval: &approval})
	}
	startUnderStanding := func(call *events.Command, tool string, expires events.Time) {
		standing := events.StandingApproval{Tenant: "acme", Subject: "dana", Tools: []string{tool}, MaxUses: 1, Expires: expires}
		cmd := f.signAction(events.Action{Verb: events.CreateStandingApproval, StandingApproval: new(standing)})
		standing.ID, standing.Approver = cmd.ID, cmd.BuildVote(1)
		appendSigned(cmd, events.Event{Kind: events.StandingApprovalIssued, StandingApproval: &standing})
		appendAccepted(call, nil)
		appendStart(call.ID, "", cmd.ID)
	}
	for expected, forge := range map[string]func(call *events.Command){
		"without the votes that its rule requires": func(call *events.Command) {
			appendRequest(call, events.Approval{Quorums: []events.Quorum{{Count: 1}}})
			appendSigned(f.signApproval(call.ID), events.Event{Kind: events.OpApproved, OpID: call.ID})
			appendStart(call.ID, "large", call.ID)
		},
		"without the votes that its request needed": func(call *events.Command) { // The vote follows the start.
			appendRequest(call, events.Approval{Quorums: []events.Quorum{{Count: 1}}})
			appendStart(call.ID, "", call.ID)
			appendSigned(f.signApproval(call.ID), events.Event{Kind: events.OpApproved, OpID: call.ID})
		},
		"no record starts it": func(call *events.Command) {
			appendRequest(call, events.Approval{})
			appendEvent(events.Event{Kind: events.OpSettled, OpID: call.ID, State: events.Committed})
		},
		"the standing approval is for other tools": func(call *events.Command) { startUnderStanding(call, "note", 1<<52) },
		"expected a time before approval":          func(call *events.Command) { startUnderStanding(call, "refund", 1) },
		"salt is erased or withheld": func(call *events.Command) {
			appendRequest(call, events.Approval{})
			cmd := f.signApproval(call.ID)
			cmd.Action.Assertion.Salt = testutil.Must(f.vault.Seal("acme", "dana", "other operation", []byte("salt")))
			appendSigned(cmd, events.Event{Kind: events.OpApproved, OpID: call.ID})
		},
		"expected those of the approval request": func(call *events.Command) {
			appendRequest(call, events.Approval{FactsRef: events.NewRef(1, 0)})
			appendSigned(f.signApproval(call.ID), events.Event{Kind: events.OpApproved, OpID: call.ID})
		},
		`is a call of "writ_plan"`: func(call *events.Command) {
			appendSigned(f.signApproval(f.opID), events.Event{Kind: events.OpApproved, OpID: f.opID})
			call.Call.Options = &events.CallOptions{PlanID: f.opID}
			appendAccepted(call, nil)
			appendStart(call.ID, "", f.opID)
		},
		"invalid signature in the name of dana": func(call *events.Command) { // The record has none of decisionMarkers.
			call.Principal, call.Call.Options = f.dana, &events.CallOptions{EditAssertion: &events.Assertion{PasskeyID: f.key.ID}}
			appendAccepted(call, &events.Approval{Votes: []events.Vote{call.BuildVote(1)}})
		},
	} {
		call := f.buildCallCommand(newAgent("acme", "dana"), "refund", events.NewID(), shownArgs)
		forge(call)
		result, err := f.newVerifier().VerifyReceipt(bytes.NewReader(f.fetchReceipt(call.ID)))
		if err != nil && !strings.Contains(err.Error(), expected) || err == nil && !strings.Contains(strings.Join(result.Failures, "\n"), expected) {
			t.Errorf("got the error %v and the account\n%v\nexpected a failure with %q", err, result, expected)
		}
	}
}
