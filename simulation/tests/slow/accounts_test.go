package slow

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
)

const notesConfig = `upstreams:
  notes:
    url: %s
    auth: {mode: per_subject}
    tools:
      post: {reconcile: {tool: find_post, args: {}, committed: result.found, settle_after: 1ms}}
rules: [{tools: [publish], then: approve}, {tools: [post], then: allow}]
approvals: {hold: 0s}`

// startNotesWrit starts writ in front of the endpoint at path of a new notesServer, whose tools it lists with a shared login.
func startNotesWrit(t *testing.T, path string) (*harness.Writ, *notesServer) {
	notes := startNotesServer(t)
	w := harness.New(t, fmt.Sprintf(notesConfig, notes.url+path))
	notes.logInAs(w, "lister", "--config", w.ConfigPath)
	w.Start()
	token := w.MintAgentToken("nobody", "agent")
	waitForReason(t, w, token, events.LoginRequired)
	return w, notes
}

func waitForOperation(t *testing.T, w *harness.Writ, agentToken, id string, state events.State) (op api.Operation) {
	t.Helper()
	testutil.WaitUntil(t, "the state "+string(state), func() bool {
		op = harness.DecodeJSON[api.Operation](t, w.SendHTTP(agentToken, http.MethodGet, "/v1/operations/"+id, "").Body)
		return op.State == state
	})
	return op
}

func disconnectAccount(t *testing.T, w *harness.Writ, userToken string) {
	t.Helper()
	requireStatus(t, w.SendHTTP(userToken, http.MethodPost, "/v1/accounts/notes/disconnect", "{}"), http.StatusOK)
}

func TestAccountConnectionIsBoundToSignedInUser(t *testing.T) {
	t.Parallel()
	w, notes := startNotesWrit(t, "/opaque")
	ann, bob, annAgent, bobAgent := w.MintUserToken("ann"), w.MintUserToken("bob"), w.MintAgentToken("ann", "agent"), w.MintAgentToken("bob", "agent")
	refused := w.CallTool(annAgent, "publish", "{}", `"writ/key":"first"`)
	if requireOutcome(t, refused, events.NotStarted, events.LoginRequired); !strings.Contains(refused.Text, w.URL+"/accounts?upstream=notes") {
		t.Errorf("got %q, want the link to the accounts page", refused.Text)
	}
	plan := `{"key":"plan","plan":{"approve":true,"steps":[{"name":"a","tool":"whoami"}]}}`
	if op := harness.DecodeJSON[api.Operation](t, w.SendHTTP(annAgent, http.MethodPost, "/v1/intents", plan).Body); op.Reason != events.LoginRequired || op.LoginURL != w.URL+"/accounts" {
		t.Errorf("got the plan %+v, want login_required with the accounts page", op)
	}
	requireStatus(t, w.SendHTTP(annAgent, http.MethodPost, "/v1/accounts/notes/connect", "{}"), http.StatusForbidden)
	requireStatus(t, w.SendHTTP(ann, http.MethodPost, "/v1/accounts/other/connect", "{}"), http.StatusNotFound)

	annCallback, bobCallback := notes.beginConnection(w, ann, "ann-at-notes"), notes.beginConnection(w, bob, "bob-at-notes")
	requireStatus(t, finishConnection(w, ann, bobCallback), http.StatusBadRequest)
	requireStatus(t, finishConnection(w, bob, annCallback), http.StatusBadRequest)
	requireStatus(t, finishConnection(w, w.MintUserToken("ann", "--tenant", "other"), annCallback), http.StatusNotFound)
	requireStatus(t, finishConnection(w, annAgent, annCallback), http.StatusForbidden)
	requireStatus(t, finishConnection(w, ann, strings.Replace(annCallback, "state=", "state=forged", 1)), http.StatusBadRequest)
	requireStatus(t, finishConnection(w, ann, annCallback), http.StatusOK)
	requireStatus(t, finishConnection(w, ann, annCallback), http.StatusBadRequest)
	requireStatus(t, finishConnection(w, ann, `{"query":"code=c"}`), http.StatusBadRequest)
	requireStatus(t, finishConnection(w, bob, strings.Replace(bobCallback, "iss=", "iss=other", 1)), http.StatusConflict)
	requireOutcome(t, w.CallTool(bobAgent, "whoami", "{}"), events.NotStarted, events.LoginRequired)
	notes.connectAccount(w, bob, "bob-at-notes")

	// The refused keys are still usable.
	waiting := w.CallTool(annAgent, "publish", "{}", `"writ/key":"first"`)
	waitingPlan := harness.DecodeJSON[api.Operation](t, w.SendHTTP(annAgent, http.MethodPost, "/v1/intents", plan).Body)
	for _, id := range []string{waiting.ID, waitingPlan.ID} {
		requireStatus(t, w.SendHTTP(ann, http.MethodPost, "/v1/operations/"+id+"/approve", "{}"), http.StatusOK)
		waitForOperation(t, w, annAgent, id, events.Committed)
	}
	if got := notes.countPosts("ann-at-notes"); got != 1 {
		t.Errorf("ann's account has %d posts, want 1", got)
	}

	leak := w.CallTool(bobAgent, "list_tokens", "{}")
	requireOutcome(t, leak, events.Committed, "")
	for _, token := range notes.listTokens() {
		if strings.Contains(leak.String(), token) || strings.Contains(w.ReadLog(), token) {
			t.Errorf("a token of %s is in the log or in %s", notes.findAccount(t.Context(), token), leak.Text)
		}
	}

	// The issuer ends ann's login. Her next calls discover that, and later ones request no approval.
	for _, token := range notes.listTokens() {
		if notes.findAccount(t.Context(), token) == "ann-at-notes" {
			response := testutil.Must(http.Get(notes.issuer + "/end-grant?" + token)) //nolint:bodyclose // It is closed below.
			_ = response.Body.Close()
		}
	}
	waitForReason(t, w, annAgent, events.LoginRequired)
	requireOutcome(t, w.CallTool(annAgent, "publish", `{"n":2}`), events.NotStarted, events.LoginRequired)
	if got := w.SendHTTP(ann, http.MethodGet, "/v1/accounts", ""); !strings.Contains(got.String(), `"state":"expired"`) {
		t.Errorf("got %s, want an expired account", got)
	}
	if replay := w.CallTool(annAgent, "publish", "{}", `"writ/key":"first"`); replay.State != events.Committed || !replay.Replayed {
		t.Errorf("got %s for a retry without a login, want the recorded outcome", replay.HTTPResponse)
	}

	disconnectAccount(t, w, bob)
	requireOutcome(t, w.CallTool(bobAgent, "whoami", "{}"), events.NotStarted, events.LoginRequired)
	testutil.WaitUntil(t, "the acts in the audit log", func() bool {
		log := w.MustRun("audit", "log", "--subject", "bob")
		return strings.Contains(log, "account connected by bob") && strings.Contains(log, "account disconnected by bob")
	})
	if got := w.MustRun("audit", "replay"); !strings.Contains(got, " 0 different") {
		t.Errorf("got %s, want 0 different decisions", got)
	}
}

func TestOperationStaysWithItsAccount(t *testing.T) {
	t.Parallel()
	w, notes := startNotesWrit(t, "/jwt")
	ann, agent := w.MintUserToken("ann"), w.MintAgentToken("ann", "agent")
	approve := func(id string) {
		requireStatus(t, w.SendHTTP(ann, http.MethodPost, "/v1/operations/"+id+"/approve", "{}"), http.StatusOK)
	}
	notes.connectAccount(w, ann, "work")
	first, second := w.CallTool(agent, "publish", `{"n":1}`), w.CallTool(agent, "publish", `{"n":2}`)
	plan := harness.DecodeJSON[api.Operation](t, w.SendHTTP(agent, http.MethodPost, "/v1/intents", `{"key":"plan","plan":{"approve":true,"steps":[{"name":"a","tool":"publish"}]}}`).Body)

	notes.connectAccount(w, ann, "private")
	approve(first.ID)
	if op := waitForOperation(t, w, agent, first.ID, events.NotStarted); op.Reason != events.AccountChanged {
		t.Errorf("got the reason %s for a call approved for another account, want account_changed", op.Reason)
	}
	approve(plan.ID)
	if op := waitForOperation(t, w, agent, plan.ID, events.Failed); op.Steps[0].Reason != events.AccountChanged {
		t.Errorf("got the steps %+v of a plan approved for another account, want account_changed", op.Steps)
	}

	// A new login is known to be for the same account, because its tokens have the same claims.
	disconnectAccount(t, w, ann)
	notes.connectAccount(w, ann, "work")
	approve(second.ID)
	waitForOperation(t, w, agent, second.ID, events.Committed)
	if workCount, privateCount := notes.countPosts("work"), notes.countPosts("private"); workCount != 1 || privateCount != 0 {
		t.Errorf("the accounts have %d and %d posts, want 1 and 0", workCount, privateCount)
	}

	// The reconciliation would not find the post in the other account.
	w.WriteConfig(strings.Replace(fmt.Sprintf(notesConfig, notes.url+"/jwt"), "post: {reconcile", "publish: {reconcile", 1))
	w.MustRun("reload")
	unknown := w.CallTool(agent, "post", `{"drop_response":true}`)
	requireOutcome(t, unknown, events.OutcomeUnknown, events.NoAnswer)
	notes.connectAccount(w, ann, "private")
	w.WriteConfig(fmt.Sprintf(notesConfig, notes.url+"/jwt") + "\ntaint_ttl: 1h")
	w.MustRun("reload")
	testutil.WaitUntil(t, "a reconciliation attempt", func() bool {
		return strings.Contains(w.MustRun("audit", "explain", unknown.ID), "may be for another account")
	})
	waitForOperation(t, w, agent, unknown.ID, events.OutcomeUnknown)
	notes.connectAccount(w, ann, "work")
	waitForOperation(t, w, agent, unknown.ID, events.ResponseLost)
}

func TestFirstCallOffersAccountsPage(t *testing.T) {
	t.Parallel()
	w, notes := startNotesWrit(t, "/jwt")
	for _, revision := range harness.MCPRevisions {
		for _, action := range []string{"accept", "decline"} {
			subject, pages, results := revision+action, make(chan string, 2), make(chan string, 1)
			session := w.ConnectMCP(w.MintAgentToken(subject, "host"), revision, &mcp.ClientOptions{
				Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{URL: &mcp.URLElicitationCapabilities{}}},
				ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
					pages <- r.Params.URL
					return &mcp.ElicitResult{Action: action}, nil
				},
			})
			go func() {
				if result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "whoami"}); err != nil {
					results <- err.Error()
				} else {
					results <- result.Content[0].(*mcp.TextContent).Text
				}
			}()
			testutil.WaitUntil(t, "the elicitation", func() bool { return len(pages) > 0 })
			want := "login_required"
			if action == "accept" {
				want = "own-account"
				notes.connectAccount(w, w.MintUserToken(subject), want)
			}
			if page, got := <-pages, <-results; page != w.URL+"/accounts?upstream=notes" || !strings.Contains(got, want) || len(pages) > 0 {
				t.Errorf("%s: got the page %s and the result %q, want one offer of the accounts page and %q", subject, page, got, want)
			}
		}
	}

	t.Run("browser", func(t *testing.T) {
		w, tab := w.WithTest(t), browser.Start(t)
		agent := w.MintAgentToken("ann", "agent")
		saveScreenshots := func(name string) {
			for _, width := range []int64{390, 1280} {
				if tab.SetViewport(width, 700, "light"); browser.Evaluate[bool](tab, "document.documentElement.scrollWidth > innerWidth") {
					t.Errorf("the page %s scrolls horizontally at %d pixels", name, width)
				}
				if dir := os.Getenv("WRIT_SCREENSHOTS"); dir != "" {
					tab.SaveScreenshot(dir, "accounts", name, fmt.Sprint(width))
				}
			}
		}
		tab.Navigate(harness.DecodeJSON[api.SignInLink](t, w.SendHTTP(w.MintUserToken("ann"), http.MethodPost, "/v1/links", "{}").Body).URL, `nav a[href="/accounts"]`)
		tab.Navigate(w.URL+"/accounts/notes/callback?code=c&state=forged", "#account-error")
		saveScreenshots("forged")
		tab.Navigate(w.URL+"/accounts?upstream=notes", "[data-connect]")
		saveScreenshots("new")
		tab.Click("[data-connect]")
		tab.WaitForText("[data-account]", "the account alice")
		waitForAccount(t, w, agent, "alice")
		saveScreenshots("connected")
		tab.Click("[data-account] .danger")
		tab.Click("[data-account] .confirming")
		tab.WaitForText("[data-account]", "not connected")
		requireOutcome(t, w.CallTool(agent, "whoami", "{}"), events.NotStarted, events.LoginRequired)
	})
}

func TestUnresponsiveIssuerRefusesConnection(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "oauth-authorization-server") {
			<-r.Context().Done()
		}
		w.WriteHeader(http.StatusUnauthorized)
	}))
	t.Cleanup(server.Close)
	w := harness.Start(t, fmt.Sprintf("upstreams: {notes: {url: %s/mcp, auth: {mode: per_subject}}}", server.URL))
	if got := w.SendHTTP(w.MintUserToken("ann"), http.MethodPost, "/v1/accounts/notes/connect", "{}"); got.Status != http.StatusConflict || !strings.Contains(got.String(), "did not respond within") {
		t.Errorf("got %s, want a refusal that names the timeout", got)
	}
}
