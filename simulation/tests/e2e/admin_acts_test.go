package e2e

import (
	"net/http"
	"strings"
	"testing"

	"writ/events/auditapi"
	"writ/simulation/testutil/harness"
)

func (b *bankFixture) searchAudit(flags ...string) []auditapi.Record {
	b.t.Helper()
	return harness.DecodeJSONSequence[auditapi.Record](b.t, b.MustRun(append([]string{"audit", "log", "--json"}, flags...)...))
}

func TestAdministrativeActsAreRecorded(t *testing.T) {
	b := startOnceKeyBank(t)
	paid := b.call("committed", newIntentForID("pay", "confidential"))
	auditor := b.MintUserToken("ada", "--role", "auditor", "--tenant", "acme")
	assertExit(t, b.RunAs(auditor, "audit", "export", b.getSiblingPath("tenant.writ")), 0)
	b.MustRun("audit", "explain", paid.ID, "--disclose")
	b.MustRun("audit", "log", "--disclose", "--tenant", "acme") // No record of acme has a payload.
	b.MustRun("archive")
	for range 3 {
		if response := b.SendHTTP("not-a-token", http.MethodGet, "/v1/audit/records", ""); response.Status != http.StatusUnauthorized {
			t.Fatalf("want 401, got %s", response)
		}
	}
	b.Stop()
	offlineToken := b.MintUserToken("mallory", "--role", "finance")
	b.MustRun("audit", "export", b.getSiblingPath("all.writ"), "--disclose")
	b.Start()

	var acts []string
	for _, r := range b.searchAudit("--event", "admin_act") {
		author, _, _ := strings.Cut(r.Principal, ":")
		acts = append(acts, strings.Join([]string{string(r.AdminAct.Kind), author, string(r.Channel), r.Tenant, r.Subject}, "/"))
	}
	const want = "token_minted/operator/cli/default/ann token_minted/operator/cli/default/ann token_minted/operator/cli/acme/ada log_exported/ada/cli/acme/ " +
		"payloads_disclosed/operator/cli/default/ann log_archived/operator/cli// token_minted/operator/cli/default/mallory payloads_disclosed/operator/cli//"
	if got := strings.Join(acts, " "); got != want {
		t.Errorf("got acts\n%s\nwant\n%s", got, want)
	}
	log := b.MustRun("audit", "log")
	assertContains(t, log, "for mallory", "roles finance", "3 as identity_required, invalid token")
	if strings.Contains(log, offlineToken) || strings.Contains(log, "confidential") {
		t.Errorf("the log has a token or a payload:\n%s", log)
	}
	if visible := requireSuccess(t, b.RunAs(auditor, "audit", "log")); strings.Contains(visible, "mallory") || !strings.Contains(visible, "log exported by ada") {
		t.Errorf("want only the acts of tenant acme, got\n%s", visible)
	}
	assertExit(t, b.Run("audit", "replay"), 0, " 0 different")
}

func TestLegalHoldBlocksErasure(t *testing.T) {
	b := startOnceKeyBank(t)
	b.MustRun("cluster", "partitions", "2")
	for _, tenant := range []string{"acme", "zenith"} { // At least one is outside partition 0.
		b.assertState("committed")(b.ConnectBus(b.MintAgentToken("ann", "clerk", "--tenant", tenant)).Call(b.ctx, newIntentForID("pay", "evidence-"+tenant)))
	}
	assertExit(t, b.Run("legal-hold", "place", "case 7"), 2, "subject")
	assertExit(t, b.Run("legal-hold", "place", "case 7", "--tenant", "acme", "--subject", "ann"), 0, "case 7")
	assertExit(t, b.Run("legal-hold", "place", "case 8", "--tenant", "zenith"), 0, "(all)")
	assertExit(t, b.Run("legal-hold", "place", "case 9", "--subject", "nan"), 0, "no records of tenant default, subject nan")
	b.MustRun("backup", b.getSiblingPath("backup"))

	auditor := b.MintUserToken("ada", "--role", "auditor", "--tenant", "acme")
	if holds := harness.DecodeJSON[auditapi.LegalHoldList](t, b.SendHTTP(auditor, http.MethodGet, "/v1/audit/holds", "").Body).Holds; len(holds) != 1 || holds[0].Matter != "case 7" {
		t.Errorf("got holds %+v, want only the one of tenant acme", holds)
	}
	assertExit(t, b.RunAs(auditor, "legal-hold", "release", "case 7", "--tenant", "acme", "--subject", "ann"), 1, "only the operator")
	assertExit(t, b.RunAs(b.userToken, "legal-hold", "list"), 1, "auditor role")
	assertExit(t, b.Run("legal-hold", "release", "case 7", "--tenant", "acme"), 1, "not_found")
	b.Restart()
	for tenant, matter := range map[string]string{"acme": "case 7", "zenith": "case 8"} {
		assertExit(t, b.Run("erase", "--tenant", tenant, "--subject", "ann"), 1, `legal hold "`+matter)
	}
	b.MustRun("legal-hold", "release", "case 7", "--tenant", "acme", "--subject", "ann")
	b.MustRun("erase", "--tenant", "acme", "--subject", "ann")
	assertContains(t, b.MustRun("audit", "log"), `placed the legal hold "case 7" on ann`, `released the legal hold "case 7" on ann`, "refused by a legal hold")

	// The backup has the hold that was released since, which must not undo the later erasure.
	b.Stop()
	assertExit(t, b.Run("restore", "--replace", b.getSiblingPath("backup")), 0, "legal-hold list")
	b.Start()
	assertExit(t, b.Run("legal-hold", "list"), 0, "case 8", "restored from a backup")
	assertContains(t, b.MustRun("audit", "log", "--disclose"), "(erased)", `{"id":"evidence-zenith"}`)
	assertExit(t, b.Run("audit", "replay"), 0, " 0 different")
}
