package audit

import (
	"bytes"
	"strings"
	"testing"

	"writ/events"
	"writ/events/auditapi"
	"writ/simulation/testutil"
)

func TestReceiptChecksPasskeySignatures(t *testing.T) {
	f := newForgeryFixture(t)
	f.switchToFormat2()
	keyRecords := f.decider.State.ListPasskeys("acme", "dana")[0].Records
	signApproval := func(opID string) *events.Command {
		cmd := f.signApproval(opID)
		cmd.Action.Assertion.KeyRecords = keyRecords
		return cmd
	}
	keptKey := string(testutil.Must(FormatKeptKey(&f.key)))
	verify := func(opID, keptKeys string) (*auditapi.ReceiptResult, error) {
		verifier := f.newVerifier()
		testutil.RequireNoError(t, verifier.Passkeys.AddKeptKeys([]byte(keptKeys+"\n"+`{"id":"unused","tenant":"acme","subject":"bob"}`)))
		return verifier.VerifyReceipt(bytes.NewReader(f.fetchReceipt(opID)))
	}
	f.sendAction(f.dana, events.Action{Verb: events.Deny, Target: f.opID}) // Its arguments were sealed in format 1.
	honestID := f.executeCommand(f.buildCallCommand(newAgent("acme", "dana"), "refund", "honest", shownArgs)).OpID
	honest := signApproval(honestID)
	f.executeCommand(honest)
	f.executeCommand(&events.Command{Advance: &events.Advance{OpID: honestID}})
	result := testutil.Must(verify(f.reportSuccess(honestID, emptyResult), keptKey))
	if report := result.Passkeys; report.KeptCount != 1 || report.ComparedCount != 1 || len(result.Failures) > 0 {
		t.Errorf("got the account\n%s\nwant 1 signature by a kept key, compared with its call", result)
	}
	assertRejected := func(opID, keptKeys, expected string) {
		t.Helper()
		if _, err := verify(opID, keptKeys); getRefusalReason(err) != auditapi.ReasonCorrupt || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, want a corruption error with %q", err, expected)
		}
	}
	assertRejected(honestID, "", "is not a kept key")

	swappedID, reusedID := f.callRefund(newAgent("acme", "dana"), "swapped", 900), f.callRefund(newAgent("acme", "dana"), "reused", 900)
	unapprovedID, unsignedID := f.callRefund(newAgent("acme", "dana"), "unapproved", 900), f.callRefund(newAgent("acme", "dana"), "unsigned", 900)
	f.approveAndAdvance(f.dana, unsignedID)
	f.appendForgery(signApproval(swappedID), events.Event{Kind: events.OpApproved, OpID: swappedID})
	assertRejected(swappedID, keptKey, "arguments differ from those that the approver signed")
	f.appendForgery(honest, events.Event{Kind: events.OpApproved, OpID: reusedID})
	assertRejected(reusedID, keptKey, "differs from the signed decision")
	f.appendForgery(&events.Command{Advance: &events.Advance{OpID: unapprovedID}}, events.Event{Kind: events.OpStarted, OpID: unapprovedID}.WithApprovalID(unapprovedID))
	for opID, expected := range map[string]string{unapprovedID: "FAILED: the call started without the votes that its request needed", unsignedID: "1 decisions without a passkey signature"} {
		if account := testutil.Must(verify(opID, keptKey)).String(); !strings.Contains(account, expected) {
			t.Errorf("got the account\n%s\nwant %q", account, expected)
		}
	}
}
