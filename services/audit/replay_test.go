package audit

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"writ/bus/vault"
	"writ/events"
	"writ/events/auditapi"
	"writ/simulation/testutil"
)

func (f *fixture) openExportClient(q auditapi.Query) auditapi.Client {
	path := filepath.Join(f.TempDir(), "export")
	testutil.Must(0, os.WriteFile(path, f.fetchExport(operator, q), 0o600))
	x := testutil.Must(OpenExport(f.Context(), path, *f.newVerifier()))
	f.Cleanup(func() { testutil.Must(0, x.Close()) })
	return x.ServeRequest
}

func runReplay(t *testing.T, c auditapi.Client, req auditapi.Request) (summary *auditapi.ReplaySummary, differences []string) {
	t.Helper()
	req.Topic = auditapi.TopicReplay
	last, err := c.WatchReplay(t.Context(), operator, &req, func(u *auditapi.ReplayUpdate) error {
		if d := u.Difference; d != nil {
			differences = append(differences, d.Record.IdempotencyKey+": "+d.Recorded+" -> "+d.Replayed)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return last.Summary, differences
}

func TestReplayAndWhatIf(t *testing.T) {
	f := newFixture(t)
	f.reportSuccess(f.callRefund(newAgent("acme", "dana"), "forty", 40), emptyResult)
	f.reportSuccess(f.callRefund(newAgent("zeta", "zed"), "ten", 10), emptyResult)
	pendingOpID := f.callRefund(newAgent("acme", "dana"), "big", 200)
	awaitingRecordID := auditapi.RecordID{Ref: f.decider.State.FindOp(pendingOpID).LastRef}
	f.approveAndAdvance(operator, pendingOpID)
	f.reportSuccess(pendingOpID, emptyResult)
	proposedPolicy := []byte(strings.NewReplacer("<= 50", "<= 20", "> 1000", "> 100").Replace(shopPolicy))

	for name, c := range map[string]auditapi.Client{
		"live": f.client(), "export": f.openExportClient(auditapi.Query{Disclose: true}),
		"tenant": f.openExportClient(auditapi.Query{Tenant: "acme", Disclose: true}),
	} {
		if summary, differences := runReplay(t, c, auditapi.Request{}); summary.SameCount != summary.RecordCount || summary.RecordCount < 8 || len(summary.CountsByState) != 1 {
			t.Errorf("%s: got summary %+v and differences %q, want at least 8 decisions, all the same, and one final state", name, summary, differences)
		}
		if summary, _ := runReplay(t, c, auditapi.Request{RecordID: awaitingRecordID}); summary.CountsByState[events.AwaitingApproval] != 1 || len(summary.OpenOps) != 1 || summary.OpenOps[0].ID != pendingOpID {
			t.Errorf("%s, partial replay: got %+v, want one open operation that is awaiting approval", name, summary)
		}
		_, differences := runReplay(t, c, auditapi.Request{Policy: proposedPolicy})
		const want = "forty: runs, by rule small -> awaiting approval\nbig: awaiting approval -> refused: policy_denied, by rule huge"
		if got := strings.Join(differences, "\n"); got != want {
			t.Errorf("%s, what-if replay: got %q, want %q", name, got, want)
		}
	}
	if summary, _ := runReplay(t, f.openExportClient(auditapi.Query{}), auditapi.Request{}); summary.SealedCount < 3 || summary.DifferentCount != 0 {
		t.Errorf("export without payloads: got %+v, want at least 3 sealed and no differences", summary)
	}
	misspelled := auditapi.Request{Topic: auditapi.TopicReplay, Policy: bytes.Replace(proposedPolicy, []byte(`["refund"]`), []byte(`["refnud"]`), 1)}
	if _, err := f.client().WatchReplay(t.Context(), operator, &misspelled, func(*auditapi.ReplayUpdate) error { return nil }); getRefusalReason(err) != events.InvalidRequest {
		t.Errorf("misspelled tool in a rule: got %v, want invalid_request", err)
	}
}

func listPayloads(t *testing.T, c auditapi.Client, op string) (payloads []string) {
	for _, r := range searchAllPages(t, c, operator, auditapi.Query{Op: op, Disclose: true}) {
		for _, p := range r.Payloads {
			payloads = append(payloads, p.MissingReason+string(p.Value))
		}
	}
	return payloads
}

func TestDisclosureIsLimitedToSubject(t *testing.T) {
	f := newFixture(t)
	largeResult := `{"content":[{"type":"text","text":"` + strings.Repeat("x", vault.MaxInlinePayload) + `"}]}`
	dana, bob := f.reportSuccess(f.callRefund(newAgent("acme", "dana"), "a", 5), largeResult), f.reportSuccess(f.callRefund(newAgent("acme", "bob"), "b", 5), emptyResult)
	c := f.openExportClient(auditapi.Query{Tenant: "acme", Subject: "dana", Disclose: true})
	if got := listPayloads(t, c, dana); len(got) != 2 || got[0] != `{"order":"a","amount":5}` || got[1] != largeResult {
		t.Errorf("payloads of dana: got %.200q, want the arguments and the result", got)
	}
	if got := strings.Join(listPayloads(t, c, bob), " "); got != "sealed sealed" {
		t.Errorf("payloads of bob: got %q, want both sealed", got)
	}
	laterOpID := f.callRefund(newAgent("acme", "dana"), "c", 5)
	getKeyID := func(op string) string {
		return f.recordsByRef[f.decider.State.FindOp(op).CallRef].Command.Call.Args.KeyID
	}
	if getKeyID(laterOpID) == getKeyID(dana) {
		t.Error("a later call was sealed with the disclosed key, want a new key")
	}
}

func TestEraseSubject(t *testing.T) {
	f := newFixture(t)
	opIDsBySubject := map[string]string{}
	for _, name := range []string{"dana", "bob", "cy"} {
		opIDsBySubject[name] = f.reportSuccess(f.callRefund(newAgent("acme", name), name, 5), emptyResult)
	}
	isErased := func(name string) bool {
		return strings.Join(listPayloads(t, f.client(), opIDsBySubject[name]), " ") == "erased erased"
	}
	eraseSubject := func(name string) (*auditapi.EraseResult, error) {
		return auditapi.Fetch[auditapi.EraseResult](t.Context(), f.client(), operator,
			&auditapi.Request{Topic: auditapi.TopicErase, Tenant: "acme", Subject: name})
	}
	if first, second := testutil.Must(eraseSubject("dana")), testutil.Must(eraseSubject("dana")); first.DestroyedKeyCount != 1 || second.DestroyedKeyCount != 0 || !isErased("dana") || isErased("bob") {
		t.Errorf("got %+v and then %+v, want 1 and then 0 destroyed keys, and only dana erased", first, second)
	}
	if _, err := eraseSubject("dnaa"); getRefusalReason(err) != events.NotFound {
		t.Errorf("misspelled subject: got %v, want not_found", err)
	}
	if result := testutil.Must(f.newVerifier().Verify(bytes.NewReader(f.fetchExport(operator, auditapi.Query{})))); result.ErasureCount != 2 { // the second has no keys, but is recorded for backups
		t.Errorf("got %+v, want 2 erasures", result)
	}
	for _, c := range []auditapi.Client{f.client(), f.openExportClient(auditapi.Query{Disclose: true})} {
		if summary, differences := runReplay(t, c, auditapi.Request{}); summary.ErasedCount == 0 || summary.SameCount+summary.ErasedCount != summary.RecordCount {
			t.Errorf("got summary %+v and differences %q, want some decisions erased and the rest the same", summary, differences)
		}
	}

	// Simulate a crash after the erasure is recorded and before the keys are destroyed.
	testutil.Must(0, f.service.Close())
	testutil.Must(0, f.service.opts.RecordErasure(t.Context(), &events.Erasure{Tenant: "acme", Subject: "bob", KeyIDs: testutil.Must(f.vault.PrepareErasure(t.Context(), "acme", "bob"))}, 0))
	if f.service = f.openService("audit"); !isErased("bob") {
		t.Error("payloads of bob are readable after the restart, want erased")
	}
}
