package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"testing"

	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
	"writ/simulation/testutil/signin"
)

func TestUserConnectsAndRevokesHostInBrowser(t *testing.T) {
	t.Parallel()
	const clientName = `<img src=x onerror=alert(1)> "Editor"`
	tab := browser.Start(t)
	w := harness.Start(t, signin.FormatIssuerConfig(signin.StartProvider(t, 3600, "REGISTRATION=false")))
	callback := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(rw, `<!doctype html><p id="callback">Done`)
	}))
	t.Cleanup(callback.Close)
	host := signin.RegisterClient(t, w.URL, clientName)
	host.RedirectURI = callback.URL + "/callback"
	checkLayout := func(page string) {
		for _, width := range []int64{390, 1280} {
			tab.SetViewport(width, 800, "light")
			if browser.Evaluate[bool](tab, "document.documentElement.scrollWidth > document.documentElement.clientWidth") {
				t.Errorf("the %s page overflows a width of %d", page, width)
			}
			if dir := os.Getenv("WRIT_SCREENSHOTS"); dir != "" {
				tab.SaveScreenshot(dir, page, fmt.Sprint(width))
			}
		}
	}
	decideRequest := func(subject, button string) url.Values {
		for _, text := range []string{clientName, callback.URL, "agent of " + subject} {
			tab.WaitForText("[data-consent]", text)
		}
		checkLayout("consent")
		tab.Click(button)
		tab.WaitForText("#callback", "Done")
		return testutil.Must(url.Parse(browser.Evaluate[string](tab, "location.href"))).Query()
	}

	tab.Navigate(host.BuildAuthorizationURL(), "[data-issuer]")
	tab.WaitForText("main", "writ console --subject")
	checkLayout("sign-in")
	tab.Click("[data-issuer]")
	if got := decideRequest("alice", "[data-deny]"); got.Get("error") != "access_denied" || got.Has("code") {
		t.Errorf("after Deny, the host got %v", got)
	}
	tab.Navigate(w.URL+"/hosts", "[data-sign-out]")
	tab.Click("[data-sign-out]")
	tab.WaitForText("[data-sign-in]", "")

	// A link that is opened in the same tab returns to the request.
	tab.Navigate(host.BuildAuthorizationURL(), "[data-sign-in]")
	tab.Navigate(w.MustRun("console", "--subject", "bob", "--scope", "orders:cancel"), "[data-consent]")
	tokens := host.RedeemCode(decideRequest("bob", "[data-allow]").Get("code"))

	tab.Navigate(w.MustRun("console"), "[data-sign-out]")
	tab.Navigate(w.URL+"/hosts", "[data-host]")
	tab.FillField(`[name="subject"]`, "bob\r")
	tab.WaitUntil(`location.search.includes("subject=bob")`)
	tab.WaitForText("[data-host]", clientName)
	checkLayout("hosts")
	tab.Click("[data-host] button")
	tab.Click("[data-host] button.confirming")
	tab.WaitForText("main", "No connected hosts")
	assertHostRevoked(t, w, host, tokens)
}
