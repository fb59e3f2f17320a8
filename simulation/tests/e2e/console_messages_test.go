package e2e

import (
	"net/http"
	"testing"

	"writ/events"
	"writ/simulation/testutil/browser"
)

func TestConsoleDeniesWithMessageAndNote(t *testing.T) {
	d := startApprovalFixture(t)
	other := d.submitPaymentForApproval("other")
	id := d.submit(d.agentToken, `{"tool":"pay","args":{"id":"a","amount":20},"key":"k","run":"chat-7","turn":"1","justification":"`+hostileText+`"}`, events.AwaitingApproval)
	b, card := d.signIn(), formatCardSelector(id)
	b.WaitForText(card+"[data-justification]", "<script>window.owned=1</script>")
	assertContains(t, b.ReadText(card+"[data-justification]"), `\u202e`)
	b.WaitForText(card+".chain", "run chat-7")

	getPosts := recordPosts(b)
	b.Click(card + ".chain")
	b.PressKeys("m")
	b.FillField(card+`[data-panel="deny"] [name="message"]`, "a d ask <b>jack</b>\rand add a day")
	b.FillField(card+`[data-panel="deny"] [name="note"]`, "a dead account")
	if posts := getPosts(); len(posts) > 0 {
		t.Fatalf("typing in the deny form sent %v", posts)
	}
	saveScreenshot(b, "deny")
	b.Click(card + `[data-panel="deny"] button`)
	if op := d.waitForState(id, events.NotStarted); op.Message != "a d ask <b>jack</b>\nand add a day" {
		t.Errorf("got the message %q", op.Message)
	}
	d.assertAwaitingApproval(other)
	assertOmits(t, d.SendHTTP(d.agentToken, http.MethodGet, "/v1/operations/"+id, "").Body, "dead account")

	b.Navigate(d.URL+"/operations/"+id, ".timeline")
	b.WaitForText("[data-message]", "ask <b>jack</b>")
	b.WaitForText("[data-note]", "a dead account")
	b.WaitForText("[data-run]", "chat-7")
	saveScreenshot(b, "denied")
	if browser.Evaluate[bool](b, `"owned" in window`) {
		t.Error("the justification ran as a script")
	}
}
