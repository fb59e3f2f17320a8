package browser

import (
	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"

	"writ/simulation/testutil"
)

// AddAuthenticator gives the tab a virtual WebAuthn authenticator that verifies its user and consents to every request.
func (tab *Tab) AddAuthenticator() {
	tab.t.Helper()
	mustRunAction(tab, chromedp.Navigate("about:blank")) // The first action starts the browser.
	_, err := chromedp.Call(tab.ctx, webauthn.Enable, webauthn.EnableParams{})
	testutil.RequireNoError(tab.t, err)
	_, err = chromedp.Call(tab.ctx, webauthn.AddVirtualAuthenticator, webauthn.AddVirtualAuthenticatorParams{Options: &webauthn.VirtualAuthenticatorOptions{
		Protocol: webauthn.AuthenticatorProtocolCtap2, Transport: webauthn.AuthenticatorTransportInternal,
		HasResidentKey: true, HasUserVerification: true, IsUserVerified: true, AutomaticPresenceSimulation: true,
	}})
	testutil.RequireNoError(tab.t, err)
}
