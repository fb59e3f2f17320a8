package e2e

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
)

// enrollInBrowser signs in with token in a new browser that has a virtual authenticator, and enrols a passkey.
func (f *passkeyFixture) enrollInBrowser(token string) *browser.Tab {
	tab := browser.Start(f.t)
	tab.AddAuthenticator()
	tab.Navigate(harness.DecodeJSON[api.SignInLink](f.t, f.SendHTTP(token, "POST", "/v1/links", "{}").Body).URL, ".current-user")
	f.openAtPasskeyOrigin(tab, "/passkeys", "[data-enroll-passkey]")
	tab.Click("[data-enroll-passkey]")
	tab.WaitForText("[data-passkey] .pill", "active")
	return tab
}

// openAtPasskeyOrigin opens path at 127.0.0.1, and waits until the page has moved to localhost.
func (f *passkeyFixture) openAtPasskeyOrigin(tab *browser.Tab, path, selector string) {
	tab.Navigate(f.URL+path, selector)
	tab.WaitUntil(fmt.Sprintf("location.href === %q && document.querySelector(%q)", f.origin+path, selector))
}

// signInDialog requires the dialog to show each of texts, and signs.
func signInDialog(tab *browser.Tab, texts ...string) {
	for _, text := range texts {
		tab.WaitForText("#statement", text)
	}
	tab.Click("#statement .primary")
	tab.WaitUntil(`!document.querySelector("#statement")`)
}

func TestTwoPeopleApproveRefundByPasskeyInBrowser(t *testing.T) {
	f := startPasskeyFixture(t, "")
	args := `{"id":"order 17 \u202e\"ü😀\\n\nline","amount":640}`
	refund := f.submitForApproval("refund", args)
	bob := f.enrollInBrowser(f.MintUserToken("bob", "--role", "finance"))
	bob.Navigate(f.origin+"/", formatCardSelector(refund))
	bob.Click(formatCardSelector(refund) + `[data-key="a"]`)
	bob.WaitForText(`#statement mark[data-escape="\\u{202e}"]`, "")
	signInDialog(bob, "Approve this call once", refund, `"amount":640`)
	f.waitForVoteCount(refund, 1)
	f.assertAwaitingApproval(refund)

	carol := f.enrollInBrowser(f.MintUserToken("carol", "--role", "finance"))
	f.openAtPasskeyOrigin(carol, "/operations/"+refund, formatCardSelector(refund))
	carol.Click(`[data-key="a"]`)
	// The page signs the text that it displays, so a signature of altered text is for another call.
	carol.WaitForText("#statement", "640")
	browser.Evaluate[bool](carol, `(e => (e.textContent = e.textContent.replace("640", "64"), true))(document.querySelector("#statement .salted"))`)
	signInDialog(carol)
	carol.WaitForText("#toast", "the signature is for another call")
	carol.Click(`[data-key="a"]`)
	signInDialog(carol, refund)
	for _, vote := range f.waitForState(refund, events.Committed).Approval.Votes {
		if vote.PasskeyID == "" {
			t.Errorf("the vote of %s is unsigned", vote.Subject)
		}
	}

	keptKeys := f.WriteFile("approvers.jsonl", f.MustRun("audit", "passkeys"))
	receipt := filepath.Join(t.TempDir(), "refund.receipt")
	f.MustRun("audit", "receipt", refund, receipt)
	result := f.Run("audit", "verify", receipt, "--key", f.MustRun("audit", "key"), "--approver-keys", keptKeys, "--data", t.TempDir())
	assertExit(t, result, 0, "verified: operation "+refund, "2 valid signatures, 2 of them by kept keys and 2 compared")

	// A key that the operator enrols for bob cannot sign, and bob's pages report it.
	f.enroll(f.MintUserToken("bob", "--role", "finance"))
	bob.Navigate(f.origin+"/grants", "#passkey-notice")
	bob.WaitForText("#passkey-notice", "enrolled in your name")
}

func TestLaptopSignsEveryKindOfDecisionInBrowser(t *testing.T) {
	f := startPasskeyFixture(t, "approvals: {passkey: true}")
	edited := f.submitForApproval("put", `{"id":"dana/1","value":1}`)
	assertFailsWith(t, f.Run("approve", edited), "open "+f.origin+"/operations/"+edited)

	tab := browser.Start(t)
	tab.AddAuthenticator()
	tab.Navigate(f.MustRun("console"), ".current-user")
	tab.WaitUntil(fmt.Sprintf(`location.href === %q && document.querySelector(".current-user")`, f.origin+"/"))
	tab.Navigate(f.origin+"/passkeys", "[data-enroll-passkey]")
	tab.Click("[data-enroll-passkey]")
	tab.WaitForText("[data-passkey] .pill", "active")

	tab.Navigate(f.origin+"/", formatCardSelector(edited))
	tab.Click(formatCardSelector(edited) + `[data-open="edit"]`)
	tab.FillField(formatCardSelector(edited)+`[data-json="1"]`, "9007199254740993")
	tab.Click(formatCardSelector(edited) + `[data-panel="edit"] .primary`)
	signInDialog(tab, "with your arguments", "9007199254740993", `"owner":"dana"`)
	f.waitForState(f.waitForState(edited, events.NotStarted).Successor, events.Committed)

	allowed := f.submitPaymentForApproval("allowed")
	tab.Click(formatCardSelector(allowed) + `[data-open="allow"]`)
	tab.FillField(formatCardSelector(allowed)+`[name="when"]`, "args.amount <= 50\r")
	signInDialog(tab, "ALL matching calls", "args.amount <= 50")
	f.waitForState(allowed, events.Committed)
	f.submit(f.agentToken, formatIntentJSON("pay", `{"id":"covered","amount":50}`), events.Committed)

	lost := f.submitUnknownPayment("lost")
	tab.Click(formatCardSelector(lost) + `[data-open="resolve"]`)
	tab.PressKeys("I") // It happened
	tab.FillField(formatCardSelector(lost)+`[name="note"]`, "in the statement\r")
	signInDialog(tab, "Record this outcome", "committed")
	f.waitForState(lost, events.Committed)
	f.assertVerifies(0, nil, "3 valid signatures, 0 of them by kept keys and 2 compared")
}

func TestIDTokenVouchesForPasskeyInBrowser(t *testing.T) {
	f := startPasskeyFixture(t, "")
	issuer := startOIDCProvider(t, 3600)
	f.WriteConfig(strings.Replace(formatPasskeyConfig(f.ledger), "count: 2,", "issuer: company,", 1) + `
identity:
  url: ` + f.origin + `
  issuers:
    company: {url: ` + issuer + `, claims: {roles: claims.groups}, sign_in: {client_id: console}}
`)
	f.Restart()
	f.agentToken = f.MintAgentToken("dana", "planner")
	refund := f.submitForApproval("refund", `{"id":"p","amount":900}`)
	minted := f.MintUserToken("mallory", "--role", "finance")
	f.enroll(minted)
	assertFailsWith(t, f.RunAs(minted, "approve", refund), "not_found")

	tab := browser.Start(t)
	tab.AddAuthenticator()
	tab.Navigate(f.origin+"/passkeys", "[data-issuer]")
	tab.Click("[data-issuer]")
	tab.Click("[data-enroll-passkey]")
	tab.WaitForText("[data-passkey]", "whose ID token is on record")
	tab.Navigate(f.origin+"/", formatCardSelector(refund))
	tab.Click(formatCardSelector(refund) + `[data-key="a"]`)
	signInDialog(tab, refund)
	f.waitForState(refund, events.Committed)

	response, err := http.Get(issuer + "/jwks")
	testutil.RequireNoError(t, err)
	defer response.Body.Close()
	jwks := f.WriteFile("jwks.json", string(testutil.Must(io.ReadAll(response.Body))))
	f.assertVerifies(0, []string{"--issuer-keys", issuer + "=" + jwks}, "1 valid signatures, 1 of them by kept keys")
	otherKeys := f.WriteFile("other.json", `{"keys":[{"kty":"OKP","crv":"Ed25519","x":"`+strings.Repeat("B", 42)+`A"}]}`)
	f.assertVerifies(1, []string{"--issuer-keys", issuer + "=" + otherKeys}, "the ID token does not vouch", "is not a kept key")
}
