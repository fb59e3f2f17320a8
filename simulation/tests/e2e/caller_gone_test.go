package e2e

import (
	"fmt"
	"testing"

	"writ/events/api"
	"writ/services/console/render"
	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

func TestCardShowsThatCallerHasGone(t *testing.T) {
	t.Parallel()
	fixture, project := importHostConfig(t, fmt.Sprintf(`"bank": {"url": %q}`, ledger.Start(t).URL), ""), t.TempDir()
	session := fixture.openSession("bank", project)
	operationID := session.callForApproval("pay", `{"id":"a","amount":1}`)
	watch := fixture.StartTerminal("approvals", "--watch")
	watch.WaitForText(project)
	testutil.RequireNoError(t, session.Close())
	watch.WaitForText(render.CallerGoneNotice)
	assertContains(t, fixture.MustRun("op", operationID), render.CallerGoneNotice)
	if !harness.DecodeJSON[api.Inspection](t, fixture.MustRun("approvals", "--json")).CallerGone {
		t.Error("caller_gone is false, expected true")
	}
	tab := browser.Start(t)
	tab.Navigate(fixture.MustRun("console"), ".current-user")
	tab.WaitForText("[data-caller-gone]", render.CallerGoneNotice)
}
