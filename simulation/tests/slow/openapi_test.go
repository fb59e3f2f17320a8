package slow

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// startEchoAPI returns the URL of an API that responds with each request's method and path.
func startEchoAPI(t *testing.T) string {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, r.Method, " ", r.URL.Path) }))
	t.Cleanup(api.Close)
	return api.URL
}

// buildDescription returns a description with the operations op0, op1 and so on, whose definitions have about 2 KiB each.
func buildDescription(pathPrefix string, operationCount int) string {
	var text strings.Builder
	text.WriteString("openapi: 3.1.0\npaths:\n")
	for i := range operationCount {
		fmt.Fprintf(&text, "  %s/%d: {post: {operationId: op%[2]d, description: %s}}\n", pathPrefix, i, strings.Repeat("Text. ", 300))
	}
	return text.String()
}

// waitForCommit calls tool until it commits with wantText as its result.
func waitForCommit(t *testing.T, w *harness.Writ, token, tool, wantText string) {
	t.Helper()
	testutil.WaitUntil(t, tool+" to return "+wantText, func() bool {
		response := w.CallTool(token, tool, `{}`)
		return response.State == events.Committed && response.Text == wantText
	})
}

func TestOnlyExecutorsNeedTheOpenAPIDescription(t *testing.T) {
	t.Parallel()
	s := newClusterFixture(t, fmt.Sprintf(`
upstreams: {api: {url: %q, openapi: "${DESCRIPTION}", operations: [op0], repeat: run}}
rules: [{then: allow}]`, startEchoAPI(t)))
	testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), nil))
	path := filepath.Join(t.TempDir(), "api.yaml")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(buildDescription("/v1", 1)), 0o600))
	front, executor := s.addNode("front", "gateway,policy,console"), s.addNode("executor", "executor")
	executor.Env = []string{"DESCRIPTION=" + path}
	s.startProcesses(front, executor)
	gateway, token := s.newHTTPClient(front.Address), s.mintToken()
	waitForCommit(t, gateway, token, "op0", "POST /v1/0")

	testutil.RequireNoError(t, os.WriteFile(path, []byte(buildDescription("/v2", 1)), 0o600))
	executor.Signal(syscall.SIGHUP)
	testutil.WaitUntil(t, "op0 to be withheld", func() bool { return gateway.CallTool(token, "op0", `{}`).Reason == events.ContractChanged })
	for _, args := range [][]string{{"reload"}, {"tools", "pin", "op0"}} {
		testutil.WaitUntil(t, "writ "+args[0]+" to succeed", func() bool {
			_, err := s.RunCommand(t.Context(), front.Dir, args...)
			return err == nil
		})
	}
	waitForCommit(t, gateway, token, "op0", "POST /v2/0")
}

func TestLargeListingsExceedOneRecordTogether(t *testing.T) {
	t.Parallel()
	w := harness.New(t, fmt.Sprintf(`
upstreams: {a: {url: %q, openapi: api.yaml, prefix: a_}, b: {url: %[1]q, openapi: api.yaml, prefix: b_}}
rules: [{then: allow}]`, startEchoAPI(t)))
	w.WriteFile("api.yaml", buildDescription("/v1", 850))
	w.Start()
	for _, tool := range []string{"a_op849", "b_op849"} {
		waitForCommit(t, w, w.MintAgentToken("alice", "support"), tool, "POST /v1/849")
	}
}

func TestLargeListingReachesEveryPartition(t *testing.T) {
	t.Parallel()
	w := harness.New(t, fmt.Sprintf(`{upstreams: {api: {url: %q, openapi: api.yaml, tenants: ["*"]}}, rules: [{then: allow}]}`, startEchoAPI(t)))
	w.WriteFile("api.yaml", buildDescription("/v1", 850))
	w.Start()
	w.MustRun("cluster", "partitions", "2")
	for _, tenant := range []string{"first", "second", "third"} {
		waitForCommit(t, w, w.MintAgentToken("alice", "support", "--tenant", tenant), "op849", "POST /v1/849")
	}
}
