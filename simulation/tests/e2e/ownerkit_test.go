package e2e

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"writ/cmd/writ/shop"
	"writ/events"
	"writ/events/api"
	"writ/services/owner"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

// refundInterceptor intercepts one refund request between writ and the shop. deliver forwards the request, and returns the shop's
// response.
type refundInterceptor func(deliver func() string)

// startOwnerKitShop starts writ and a shop that uses the owner kit. The next refund passes through the stored interceptor, and its
// response is dropped.
func startOwnerKitShop(t *testing.T) (*harness.Writ, shopFixture, *atomic.Pointer[refundInterceptor]) {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "shop.db")+"?_pragma=busy_timeout(60000)")
	if err != nil {
		t.Fatal(err)
	}
	server, interceptor := httptest.NewUnstartedServer(nil), new(atomic.Pointer[refundInterceptor])
	t.Cleanup(func() { server.Close(); _ = db.Close() })
	address := fmt.Sprintf("http://%s/mcp", server.Listener.Addr())
	w := harness.Start(t, "")
	s, err := shop.NewWithOwnerKit(t.Context(), owner.Options{DB: db, Writ: w.URL, Audience: address})
	if err != nil {
		t.Fatal(err)
	}
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if r.Header.Get("Mcp-Name") == "refund" {
			if intercept := interceptor.Swap(nil); intercept != nil {
				(*intercept)(func() string {
					response := httptest.NewRecorder()
					s.ServeHTTP(response, r.WithContext(context.WithoutCancel(r.Context())))
					return response.Body.String()
				})
				panic(http.ErrAbortHandler)
			}
		}
		s.ServeHTTP(w, r)
	})
	server.Start()
	w.WriteConfig(allowAllRules + "upstreams:\n  shop:\n    owner_kit: true\n    url: " + address + shop.ToolsConfig + "      refund: {once: [args.payment_id]}\n")
	w.Restart()
	return w, shopFixture{Shop: s}, interceptor
}

func TestOwnerKitSettlesUnknownOutcomes(t *testing.T) {
	t.Parallel()
	w, orders, interceptor := startOwnerKitShop(t)
	token := w.MintAgentToken("alice", "agent", "--scope", "orders:cancel")
	bus := w.ConnectBus(token)
	submit := func(key, args string, intercept refundInterceptor) string {
		t.Helper()
		interceptor.Store(&intercept)
		op, err := bus.Submit(t.Context(), api.Intent{Tool: "refund", Args: []byte(args), Key: key})
		if err != nil {
			t.Fatal(err)
		}
		return op.ID
	}
	assertSettled := func(id string, state events.State, result string, effects int) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), testutil.WaitTimeout)
		defer cancel()
		if op, err := bus.WaitSettled(ctx, id); err != nil || op.State != state || !bytes.Contains(op.Result, []byte(result)) {
			t.Fatalf("got %+v, %v; want %s with %s", op, err, state, result)
		}
		orders.assertEffectCount(t, effects)
	}
	dropResponse := func(deliver func() string) { deliver() }

	assertSettled(submit("lost", `{"payment_id":"p1","amount":12.5}`, dropResponse), events.Committed, `"amount":12.5`, 1)
	assertSettled(submit("failed", `{"payment_id":"p2","amount":-1}`, dropResponse), events.Failed, "whole cents", 1)

	// The request is delayed, writ is restarted, and the request arrives after the operation has settled as not_started.
	arrived, resume, answered := make(chan struct{}), make(chan struct{}), make(chan string, 1)
	late := submit("late", `{"payment_id":"p2","amount":5}`, func(deliver func() string) {
		close(arrived)
		select {
		case <-resume:
			answered <- deliver()
		case <-t.Context().Done():
		}
	})
	select {
	case <-arrived:
	case <-time.After(testutil.WaitTimeout):
		t.Fatal("the clean failure did not free its once key")
	}
	w.Restart()
	assertSettled(late, events.NotStarted, "", 1)
	close(resume)
	if response := <-answered; !strings.Contains(response, "can no longer run") {
		t.Errorf("the late request got %s", response)
	}
	submitIntent(t, w, token, "refund", `{"payment_id":"p2","amount":5}`, events.Committed)

	// A lookup has the same operation id as its effect, and must not consume that id.
	submitIntent(t, w, token, "cancel_order", `{"order_id":"1"}`, events.Committed)
	orders.assertEffectCount(t, 3)
	if list := w.SendMCP(token, "tools/list"); bytes.Contains(list.Result, []byte("writ_outcome")) || w.CallTool(token, "writ_outcome", `{"operation":"x"}`).State == events.Committed {
		t.Error("an agent can reach writ_outcome")
	}
}

func TestOwnerKitOverStdio(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, "")
	w.WriteConfig(fmt.Sprintf("upstreams:\n  shop:\n    owner_kit: true\n    command: [%q, -stdio, shop, -writ, %q, -db, %q]%s",
		testutil.MustBuildProgram(t, "simulation/cmd/shop"), w.URL, filepath.Join(t.TempDir(), "shop.db"), shop.ToolsConfig))
	w.Restart()
	token := w.MintAgentToken("alice", "agent", "--scope", "orders:cancel")
	w.MustRun("approve", submitIntent(t, w, token, "cancel_order", `{"order_id":"1"}`, events.AwaitingApproval), "--wait", "1m")
	if a := w.CallTool(token, "get_order", `{"order_id":"1"}`); !strings.Contains(a.Text, "cancelled") {
		t.Errorf("got %v", a.HTTPResponse)
	}
	// No rule applies to this tool, so the failure comes from the shop's own check of the subject.
	if a := w.CallTool(token, "find_refund", `{"payment_id":"p4"}`); a.State != events.Failed {
		t.Errorf("got %v", a.HTTPResponse)
	}
}
