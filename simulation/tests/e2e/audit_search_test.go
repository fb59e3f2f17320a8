package e2e

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"writ/events/api"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
)

func TestAuditFindsRefundsAndApprovals(t *testing.T) {
	t.Parallel()
	b := startBank(t, "tenants: [default, acme], tools: {refund: {once: [args.id], object: {type: order, id: args.to}}, pay: {once: [args.id, args.amount]}}",
		"rules: [{tools: [pay], then: allow}]")
	const person = "=cmd|' /C calc'!A0"
	approver, agent := b.MintUserToken(person, "--tenant", "acme"), b.ConnectBus(b.MintAgentToken(person, "clerk", "--tenant", "acme"))
	requestRefund := func(want, id string) string {
		return b.assertState(want)(agent.Call(b.ctx, api.Intent{
			Tool: "refund", Args: fmt.Appendf(nil, `{"id":"pay_%s","to":"order_%[1]s"}`, id), Key: "key_" + id, Correlation: "ticket_" + id, Run: "run_" + id, Turn: "1",
		})).ID
	}
	approvedID, deniedID := requestRefund("awaiting_approval", "1"), requestRefund("awaiting_approval", "2")
	requireSuccess(t, b.RunAs(approver, "approve", approvedID, "--wait", "80s"))
	requireSuccess(t, b.RunAs(approver, "deny", deniedID))
	requireSuccess(t, b.RunAs(approver, "approve", "--for", "1h", "--tools", "refund", "--actor", "clerk"))
	standingID := requestRefund("committed", "3")
	paid := b.call("committed", newIntent("pay", `{"id":"pay_4","amount":12}`, "key_4"))

	for filter, want := range map[[2]string]string{
		{"--once", "pay_1"}: approvedID, {"--once", "pay_3 "}: standingID, {"--once", `["pay_4", 12]`}: paid.ID, {"--once", "pay_2"}: "", {"--once", "key_1"}: "",
		{"--object", "order:order_1"}: approvedID, {"--object", "order_3"}: standingID, {"--idempotency-key", "key_1 "}: approvedID,
		{"--correlation", " ticket_3"}: standingID, {"--run", "run_1"}: approvedID, {"--tenant", "default "}: paid.ID,
		{"--find", "pay_1"}: approvedID, {"--find", "run_3"}: standingID, {"--find", "key_4"}: paid.ID, {"--find", paid.ID + " "}: paid.ID, {"--find", "pay_5"}: "",
	} {
		var ids []string
		for _, r := range b.searchAudit("--state", "committed", filter[0], filter[1]) {
			ids = append(ids, r.ID)
		}
		if got := strings.Join(ids, " "); got != want {
			t.Errorf("%q: got operations %q, want %q", filter, got, want)
		}
	}
	if otherTenant := requireSuccess(t, b.RunAs(b.MintUserToken("ada", "--role", "auditor"), "audit", "log", "--find", "pay_1")); otherTenant != "" {
		t.Errorf("the auditor of another tenant found %s", otherTenant)
	}

	var approvals []string
	for _, row := range harness.DecodeJSONSequence[auditapi.Approval](t, b.MustRun("audit", "approvals", "--json", "--by", person+" ", "--since", "1h")) {
		approvals = append(approvals, string(row.Kind)+" "+row.OpID)
	}
	if want := []string{"approved " + approvedID, "standing_issued ", "standing_used " + standingID}; !slices.Equal(approvals, want) {
		t.Errorf("got approvals %q, want %q", approvals, want)
	}
	if rows := testutil.Must(csv.NewReader(strings.NewReader(b.MustRun("audit", "approvals", "--csv"))).ReadAll()); len(rows) != 4 || rows[1][0] != "'"+person {
		t.Errorf("got CSV %q, want a header and three rows with an escaped person", rows)
	}
	assertExit(t, b.Run("audit", "approvals"), 0, "CALLS UNDER STANDING", standingID)
	if earlier := b.MustRun("audit", "approvals", "--json", "--until", "1h"); earlier != "" {
		t.Errorf("got approvals before the period: %s", earlier)
	}

	t.Run("console", func(t *testing.T) {
		tab := browser.Start(t)
		tab.Navigate(b.MustRun("console"), ".current-user")
		tab.Navigate(b.URL+"/audit", ".records")
		tab.FillField(`[name="find"]`, "pay_1 ")
		tab.Click(".audit-search button")
		tab.WaitUntil(`location.search.includes("find=pay_1") && !!document.querySelector(".records")`)
		if text := tab.ReadText(".records"); !strings.Contains(text, approvedID) || !strings.Contains(text, "acme") || strings.Contains(text, standingID) {
			t.Errorf("want only operation %s, with its tenant, got %s", approvedID, text)
		}
		saveScreenshots(tab, "audit-find")
		day := b.searchAudit("--op", standingID)[0].Time.Time()
		tab.Navigate(b.URL+"/audit?approvals=true&actor=clerk&from="+day.Format(time.DateOnly)+"&to="+day.Format(time.DateOnly), ".records")
		assertContains(t, tab.ReadText(".records"), standingID)
		saveScreenshots(tab, "audit-approvals")
		tab.Navigate(b.URL+"/audit?from="+day.AddDate(0, 0, 2).Format(time.DateOnly), ".empty")
	})
}
