package e2e

import (
	"bytes"
	"encoding/json/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// writeReceipt returns the path of a new receipt for opID.
func (a *auditFixture) writeReceipt(opID string) string {
	path := filepath.Join(a.t.TempDir(), "op.receipt")
	a.MustRun("audit", "receipt", opID, path)
	return path
}

// verifyReceipt writes the receipt of opID, and verifies it without a data directory.
func (a *auditFixture) verifyReceipt(opID string, expectedTexts ...string) (path string) {
	a.t.Helper()
	path = a.writeReceipt(opID)
	assertExit(a.t, a.runWithoutDataDir("audit", "verify", path, "--key", a.MustRun("audit", "key")), 0, append(expectedTexts, "verified: operation "+opID)...)
	return path
}

// assertReceiptOmits fails if the receipt at path, or any of its decoded records or leaves, contains one of texts.
func assertReceiptOmits(t *testing.T, path string, texts ...string) {
	t.Helper()
	content := readFile(t, path)
	var body struct {
		Records []struct{ Data []byte }
		Rule    struct{ Leaf []byte }
	}
	testutil.RequireNoError(t, json.Unmarshal(bytes.Split(content, []byte("\n"))[1], &body, json.MatchCaseInsensitiveNames(true)))
	for _, record := range body.Records {
		content = append(content, record.Data...)
	}
	for _, text := range texts {
		if bytes.Contains(append(content, body.Rule.Leaf...), []byte(text)) {
			t.Errorf("the receipt contains %q", text)
		}
	}
}

func (a *auditFixture) waitForCommit(opID string) {
	testutil.WaitUntil(a.t, "the commit of "+opID, func() bool { return len(a.queryRecords("--op", opID, "--state", "committed")) == 1 })
}

func TestReceiptProvesOneOperation(t *testing.T) {
	a := startAuditFixture(t)
	path := a.verifyReceipt(a.largeOpID, "9007199254740993", "args.amount > 50", "approved by  dana", "outcome      committed", "not established: that others see the same log")
	assertReceiptOmits(t, path, a.smallOpID, a.acmeOpID, "zed", "args.amount <= 50", a.bank.URL)
	if size := len(readFile(t, path)); size >= 32<<10 {
		t.Errorf("got a receipt of %d bytes, want less than 32 KiB", size)
	}
	assertExit(t, a.Run("audit", "log", "--subject", "dana"), 0, "payloads disclosed by", "operation "+a.largeOpID+": request receipt")
	key := a.MustRun("audit", "key")
	result := harness.DecodeJSON[auditapi.ReceiptResult](t, a.runWithoutDataDir("audit", "verify", path, "--key", key, "--json").Stdout)
	if result.Operation.State != events.Committed || string(result.Arguments.Value) != `{"id":"big","amount":9007199254740993}` || result.Result == nil {
		t.Errorf("got %+v, want a committed operation with its arguments and result", result)
	}
	if got := verifyReceiptIndependently(t, readFile(t, path), strings.TrimSpace(key)); got.arguments != string(result.Arguments.Value) || got.rule != string(result.Rule.Definition) || got.state != "committed" {
		t.Errorf("the independent verifier got %+v, want the same as %+v", got, result)
	}
	assertExit(t, a.runWithoutDataDir("audit", "verify", path), 1, "no trusted key")
	assertExit(t, a.runWithoutDataDir("audit", "verify", a.WriteFile("changed", strings.Replace(string(readFile(t, path)), "committed", "cancelled", 1)), "--key", key), 1, "the receipt is invalid")
	assertExit(t, a.Run("audit", "receipt", a.largeOpID, path), 1, "already exists")
	assertExit(t, a.Run("audit", "receipt", "nothing", path+"2"), 1, "not_found")

	for _, token := range []string{a.danaToken, a.MintUserToken("dana"), a.MintUserToken("ada", "--role", "auditor")} {
		if response := a.SendHTTP(token, http.MethodGet, "/v1/audit/operations/"+a.largeOpID+"/receipt", ""); response.Status != http.StatusForbidden {
			t.Errorf("got %s, want status 403", response)
		}
	}
	a.MustRun("erase", "--subject", "dana")
	a.verifyReceipt(a.largeOpID, "arguments    (sealed)", "not established: the content of the sealed payloads")
	a.Stop()
	a.verifyReceipt(a.acmeOpID, "zeds-own", "in tenant acme")
}

func TestReceiptHasGrantsAndPriorApprovals(t *testing.T) {
	a := startAuditFixture(t)
	dana := a.MintUserToken("dana")
	delegate := func(token, actor string) string {
		return requireSuccess(t, a.RunAs(token, "delegate", "--actor", actor, "--tools", "pay"))
	}
	rootToken := a.MintAgentToken("dana", "lead")
	delegate(rootToken, "sibling")
	longID := strings.Repeat("stored outside the log ", 100)
	delegatedOpID := a.CallTool(delegate(delegate(rootToken, "manager"), "clerk"), "pay", `{"id":"`+longID+`","amount":1}`).ID
	assertReceiptOmits(t, a.verifyReceipt(delegatedOpID, "lead > manager > clerk", "lead delegated pay to manager", "manager delegated pay to clerk", longID[:100], "truncated"), "sibling")

	planBody := `{"key":"plan","plan":{"approve":true,"steps":[{"name":"first","tool":"pay","args":{"id":"p1","amount":60}},{"name":"other_step","tool":"pay","args":{"id":"p2","amount":70}}]}}`
	planID := harness.DecodeJSON[api.Operation](t, a.SendHTTP(a.danaToken, http.MethodPost, "/v1/intents", planBody).Body).ID
	assertExit(t, a.RunAs(dana, "approve", planID), 0)
	a.waitForCommit(planID)
	stepID := a.queryRecords("--object", "payment:p1")[0].ID
	assertReceiptOmits(t, a.verifyReceipt(stepID, "plan "+planID+": dana approved", "approved by  dana", `"p1"`), "other_step")
	a.verifyReceipt(planID, "other_step")

	editedID := a.CallTool(a.danaToken, "pay", `{"id":"edited","amount":90}`).ID
	assertExit(t, a.RunAs(dana, "approve", editedID, "--args", `{"id":"edited","amount":80}`), 0)
	replacementID := a.queryRecords("--op", editedID, "--state", "not_started")[0].RelatedOpID
	a.waitForCommit(replacementID)
	assertReceiptOmits(t, a.verifyReceipt(editedID, `"amount":90`, "not established: that the operation is now not_started"), replacementID)
	a.verifyReceipt(replacementID, `"amount":80`, "approved by  dana")

	assertExit(t, a.RunAs(dana, "approve", "--tools", "pay", "--for", "1h", "--uses", "3"), 0)
	coveredID := a.CallTool(a.danaToken, "pay", `{"id":"covered","amount":60}`).ID
	assertReceiptOmits(t, a.verifyReceipt(coveredID, "dana approved up to 3 calls of pay", "approved by  dana", "args.amount > 50"), a.smallOpID, a.largeOpID)
}

func TestOldKeyVerifiesAfterRotation(t *testing.T) {
	a := startAuditFixture(t)
	oldKey, export := a.MustRun("audit", "key"), filepath.Join(t.TempDir(), "log.writ")
	a.MustRun("keys", "rotate")
	checkpoints := a.WriteFile("intermediate", a.MustRun("audit", "checkpoint"))
	a.MustRun("keys", "rotate")
	newKey, _, _ := strings.Cut(a.MustRun("audit", "key"), "\n")
	a.MustRun("audit", "export", export)
	assertExit(t, a.runWithoutDataDir("audit", "verify", export, "--key", oldKey, "--checkpoint", checkpoints), 0, "a trusted key vouches for "+newKey, "saved checkpoints: 1")
	assertExit(t, a.runWithoutDataDir("audit", "verify", a.writeReceipt(a.largeOpID), "--key", oldKey), 0, "a trusted key vouches for "+newKey)
	assertExit(t, a.Run("audit", "prove", "--checkpoint", checkpoints, "--key", oldKey), 0)
}
