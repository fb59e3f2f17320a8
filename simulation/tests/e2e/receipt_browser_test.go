package e2e

import (
	"os/exec"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
)

func TestConsoleReceiptProvesTwoPasskeyApprovals(t *testing.T) {
	f := startPasskeyFixture(t, "")
	bob, carol := f.enroll(f.MintUserToken("bob", "--role", "finance")), f.enroll(f.MintUserToken("carol", "--role", "finance"))
	keptKeys := f.WriteFile("approvers.jsonl", f.MustRun("audit", "passkeys"))
	refund := f.submitForApproval("refund", `{"id":"order 17","amount":640}`)
	f.requireOK(f.approveSigned(bob, refund, api.ApproveRequest{}))
	f.requireOK(f.approveSigned(carol, refund, api.ApproveRequest{}))
	f.waitForState(refund, events.Committed)

	tab := f.signIn()
	tab.Navigate(f.URL+"/operations/"+refund, "[data-receipt]")
	// The download is intercepted, so that the browser writes no file.
	browser.Evaluate[bool](tab, `(URL.createObjectURL = (blob) => (blob.text().then((text) => (window.receipt = text)), "blob:"),
		HTMLAnchorElement.prototype.click = function () { window.fileName = this.download }, true)`)
	tab.Click("[data-receipt]")
	tab.WaitUntil(`window.receipt && window.fileName === "` + refund + `.receipt"`)
	receipt, key := f.WriteFile("refund.receipt", browser.Evaluate[string](tab, "window.receipt")), f.MustRun("audit", "key")
	verify := func(approverKeys string) harness.CommandResult {
		cmd := exec.Command(testutil.RequireWritBinary(t), "audit", "verify", receipt, "--key", key, "--approver-keys", approverKeys)
		cmd.Dir = t.TempDir()
		cmd.Env = testutil.BuildWritEnv(cmd.Dir)
		return harness.RunCommand(t, cmd)
	}
	assertExit(t, verify(keptKeys), 0, `"amount":640`, "approved by  bob, carol", "2 valid signatures, 2 of them by kept keys and 2 compared")
	assertExit(t, verify(f.WriteFile("none.jsonl", "")), 1, "is not a kept key")
}
