package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
)

// TestProductPageAnswersApprovals runs the manual's example in a page of another origin.
func TestProductPageAnswersApprovals(t *testing.T) {
	d := startApprovalFixture(t)
	example := regexp.MustCompile("(?s)```js\n(.*?)```").FindSubmatch(testutil.Must(os.ReadFile(testutil.ResolvePath("docs/approvals.md"))))[1]
	token := d.MintUserToken("dana")
	product := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><h1>Product</h1><div id="approvals"></div><pre id="feed"></pre>`)
		if r.URL.Path == "/approvals" {
			_, _ = fmt.Fprintf(w, `<script type="module">const writURL = %q, token = %q; %s</script>`, d.URL, token, example)
		}
	}))
	t.Cleanup(product.Close)
	b := d.signIn() // The browser now sends the console's cookie to every port of the host.
	fetchStatus := func(options string) int {
		return browser.Evaluate[int](b, fmt.Sprintf(`fetch("%s/v1/me", %s).then(response => response.status, () => 0)`, d.URL, options))
	}
	bearerOptions := fmt.Sprintf(`{headers: {Authorization: "Bearer %s"}}`, token)
	b.Navigate(product.URL, "h1")
	if status := fetchStatus(bearerOptions); status != 0 {
		t.Errorf("without cors.origins, the page read the status %d", status)
	}

	d.WriteConfig(formatApprovalConfig(d.ledger) + fmt.Sprintf("cors: {origins: [%q]}\n", product.URL))
	d.MustRun("reload")
	for options, want := range map[string]int{bearerOptions: http.StatusOK, `{}`: http.StatusUnauthorized, `{credentials: "include"}`: 0} {
		if status := fetchStatus(options); status != want {
			t.Errorf("fetch with %.30s: got status %d, want %d", options, status, want)
		}
	}

	b.Navigate(product.URL+"/approvals", "h1")
	b.WaitForText("#feed", "id: ")
	id := d.submit(d.agentToken, `{"tool":"pay","args":{"id":"a","amount":20},"key":"k","justification":"<b>late</b> parcel"}`, events.AwaitingApproval)
	b.WaitForText("#approvals button", "<b>late</b> parcel")
	b.Click("#approvals button")
	if op := d.waitForState(id, events.Committed); op.Message == "" {
		t.Errorf("got %+v, want the example's message", op)
	}
	b.WaitForText("#feed", `"state":"committed"`)
	b.WaitUntil(`!document.querySelector("#approvals button")`)
}
