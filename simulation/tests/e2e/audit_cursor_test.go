package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"writ/simulation/testutil/harness"
)

func TestAuditCursorFromBeforeRestoreIsRefused(t *testing.T) {
	b := startOnceKeyBank(t)
	getPage := func(after string) harness.HTTPResponse {
		return b.SendHTTP(b.MintUserToken("ada", "--role", "auditor"), "GET", "/v1/audit/records?after="+after, "")
	}
	getEndCursor := func() string {
		return harness.DecodeJSON[struct {
			End string `json:"end"`
		}](t, getPage("").Body).End
	}
	b.MustRun("backup", b.getSiblingPath("backup"))
	b.call("committed", newIntentForID("pay", "lost"))
	oldCursor := getEndCursor()
	b.Kill()
	b.MustRun("restore", "--replace", b.getSiblingPath("backup"))
	b.startWithNewToken()
	b.MustRun("resume", "--effects")
	for i := range 3 {
		b.call("committed", newIntentForID("pay", fmt.Sprint(i)))
	}

	if r := getPage(oldCursor); r.Status != http.StatusBadRequest {
		t.Errorf("expected a refusal, got %.300s", r)
	} else {
		assertContains(t, string(r.Body), "restored from a backup at 20")
	}
	newCursor := getEndCursor()
	b.Restart()
	paid := b.call("committed", newIntentForID("pay", "next"))
	assertContains(t, string(getPage(newCursor).Body), paid.ID)
}

func TestVerifyReportsCheckpointFragment(t *testing.T) {
	b := startOnceKeyBank(t)
	checkpoint := b.MustRun("audit", "checkpoint") + "\n"
	checkpointFile := b.WriteFile("kept.txt", checkpoint+checkpoint[:40]+checkpoint)
	assertExit(t, b.Run("audit", "verify", "--checkpoint", checkpointFile), 0, "consistent with the saved checkpoints: 2", "line 6: skipped a fragment")
}
