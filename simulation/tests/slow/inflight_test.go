package slow

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/bulk"
)

// startBulkServer starts a writ with the bulk server as its upstreams. Its budget for bytes in flight is 128 MiB.
func startBulkServer(t *testing.T) *harness.Writ {
	server := httptest.NewServer(http.HandlerFunc(bulk.ServeHTTP))
	t.Cleanup(server.Close)
	w := harness.New(t, bulk.FormatConfig(server.URL, fmt.Sprintf("[%q]", testutil.MustBuildProgram(t, "simulation/cmd/bulk")), "1m")+"approvals: {hold: 50s}")
	w.Env = []string{"GOMEMLIMIT=256MiB"}
	w.Start()
	return w
}

func connectBulk(t *testing.T, w *harness.Writ, subject string, flags ...string) *bulk.Client {
	client, err := bulk.Connect(w.URL, w.NATSURL, w.MintAgentToken(subject, "clerk", flags...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func assertState(t *testing.T, client *bulk.Client, call bulk.Call, expected events.State) {
	t.Helper()
	outcome, err := client.Do(testutil.NewTimeoutContext(t), call)
	if err != nil || outcome.State != expected || expected == events.Committed && outcome.CheckResult(call) != nil {
		t.Errorf("%+v: expected %s, got %+v, %v", call, expected, outcome, err)
	}
}

func TestConcurrentLargeResultsAreAllDelivered(t *testing.T) {
	client := connectBulk(t, startBulkServer(t), "ann")
	calls := bulk.MakeCalls("results", 36, 0, 10_000_000)
	if committed, err := client.DoAll(testutil.NewTimeoutContext(t), calls); err != nil || committed != len(calls) {
		t.Fatalf("%d of %d calls committed: %v", committed, len(calls), err)
	}
}

func TestConcurrentLargeArgumentsCommitOrAreOverloaded(t *testing.T) {
	client := connectBulk(t, startBulkServer(t), "ann")
	if committed, err := client.DoAll(testutil.NewTimeoutContext(t), bulk.MakeCalls("arguments", 40, 10_000_000, 0)); err != nil || committed == 0 {
		t.Fatalf("%d calls committed: %v", committed, err)
	}
	for _, call := range bulk.MakeCalls("afterwards", 6, 1_000_000, 1_000_000) {
		assertState(t, client, call, events.Committed)
	}
}

func TestConcurrentReadersReceiveSharedResult(t *testing.T) {
	client := connectBulk(t, startBulkServer(t), "ann")
	calls := make([]bulk.Call, 1500)
	for i := range calls {
		calls[i] = bulk.Call{Protocol: bulk.Protocols[i%3], Tool: "http_transfer", Key: "shared", ResultSize: 81_000}
	}
	assertState(t, client, calls[0], events.Committed)
	if committed, err := client.DoAll(testutil.NewTimeoutContext(t), calls); err != nil || committed != len(calls) {
		t.Fatalf("%d of %d readers got the result: %.2000v", committed, len(calls), err)
	}
}

func TestCallsAwaitingApprovalHoldNoBudget(t *testing.T) {
	w := startBulkServer(t)
	client, operator := connectBulk(t, w, "ann"), w.MintUserToken("ann")
	// Each of these requests would take more than the whole share for requests, and is held open.
	for i := range 3 {
		go func() {
			_, _ = client.Do(t.Context(), bulk.Call{Protocol: bulk.MCP, Tool: "held_transfer", Key: fmt.Sprint(i), ArgumentSize: 8 << 20})
		}()
	}
	testutil.WaitUntil(t, "three calls to await approval", func() bool {
		return harness.DecodeJSON[struct {
			Total int `json:"total"`
		}](t, w.SendHTTP(operator, http.MethodGet, "/v1/approvals?limit=1", "").Body).Total == 3
	})
	assertState(t, client, bulk.Call{Protocol: bulk.HTTP, Tool: "http_transfer", Key: "allowed", ArgumentSize: 8 << 20}, events.Committed)
}

func TestStalledReadersDelayNoSmallCallAndNoOtherTenant(t *testing.T) {
	w := startBulkServer(t)
	stalled, other := connectBulk(t, w, "ann"), connectBulk(t, w, "bob", "--tenant", "other")
	responded := make(chan struct{}, 8)
	for i := range cap(responded) {
		go func() {
			response, err := stalled.Post(t.Context(), bulk.Call{Protocol: bulk.Protocols[i%2], Tool: "stdio_transfer", Key: fmt.Sprint(i), ResultSize: 7_000_000})
			if responded <- struct{}{}; err == nil {
				<-t.Context().Done()
				_ = response.Body.Close()
			}
		}()
	}
	<-responded
	for _, call := range bulk.MakeCalls("small", 6, 100, 100) {
		assertState(t, stalled, call, events.Committed)
	}
	for _, call := range bulk.MakeCalls("large", 3, 1_000_000, 7_000_000) {
		assertState(t, other, call, events.Committed)
	}
}

func TestStalledRequestBodyTimesOut(t *testing.T) {
	w := startBulkServer(t)
	token := w.MintAgentToken("ann", "clerk")
	var clients sync.WaitGroup
	for _, path := range []string{"/mcp", "/v1/intents", "/session/link", "/healthz"} {
		for _, bearer := range []string{token, "invalid"} {
			clients.Go(func() {
				conn, err := net.Dial("tcp", strings.TrimPrefix(w.URL, "http://"))
				if err != nil {
					t.Error(err)
					return
				}
				defer conn.Close()
				_ = conn.SetDeadline(time.Now().Add(testutil.WaitTimeout))
				fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\nContent-Length: 100\r\n\r\n{", path, bearer)
				if _, err := io.ReadAll(conn); err != nil {
					t.Errorf("%s: the server did not close the connection: %v", path, err)
				}
			})
		}
	}
	// The same timeout must not end a request whose body has arrived, and which waits.
	startTime := time.Now()
	if response := w.SendHTTP(token, http.MethodPost, "/v1/intents?wait=12s", `{"tool":"held_transfer","key":"waits"}`); response.Status != http.StatusOK || time.Since(startTime) < 12*time.Second {
		t.Errorf("a request that waited got %s", response)
	}
	clients.Wait()
}
