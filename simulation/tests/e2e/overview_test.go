package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/simulation/testutil/browser"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
)

// callerCounts counts, by tool, what a test's callers saw. The key "" has the totals.
type callerCounts map[string]*auditapi.Counts

func (c callerCounts) update(tool string, apply func(*auditapi.Counts)) {
	for _, key := range []string{"", tool} {
		if c[key] == nil {
			c[key] = new(auditapi.Counts)
		}
		apply(c[key])
	}
}

// addOutcome counts a call that ended with op.
func (c callerCounts) addOutcome(tool string, op *api.Operation) {
	c.update(tool, func(counts *auditapi.Counts) {
		counts.CallCount++
		*map[events.State]*int64{
			events.Committed: &counts.CommittedCount, events.Failed: &counts.FailedCount, events.OutcomeUnknown: &counts.UnknownCount, events.NotStarted: &counts.RefusedCount,
		}[op.State]++
		if op.Reason == events.DeadlinePassed {
			counts.TimedOutCount++
		}
	})
}

func TestOverviewEqualsWhatCallersCounted(t *testing.T) {
	t.Parallel()
	b := startBank(t, "concurrency: 1, tools: {refund: {timeout: 2s}}",
		"limits: {upstream_queue: 2}\nrules: [{tools: [pay], when: 'args.id == \"denied\"', then: deny}, {tools: [pay, refund], then: allow}]")
	seen := callerCounts{}
	runCall := func(want, tool, id string) *api.Operation {
		op := b.call(want, newIntentForID(tool, id))
		seen.addOutcome(tool, op)
		return op
	}
	// One call runs, two are queued, and the others are refused without a record.
	b.ledger.InjectFaults("pay", "0", fault.StallBefore)
	var openIDs []string
	for i, state := range []string{"started", "pending", "pending"} {
		openIDs = append(openIDs, b.assertState(state)(b.agent.Submit(b.ctx, newIntentForID("pay", fmt.Sprint(i)))).ID)
	}
	seen.update("pay", func(c *auditapi.Counts) { c.QueuedCount += 2 })
	for i := range 4 {
		response := b.SendHTTP(b.token, http.MethodPost, "/v1/intents", formatIntentJSON("pay", fmt.Sprintf(`{"id":"shed-%d"}`, i)))
		if response.Status != http.StatusTooManyRequests {
			t.Fatalf("want 429, got %s", response)
		}
		seen.update("pay", func(c *auditapi.Counts) { c.CallCount++; c.OverloadedCount++ })
	}
	b.ledger.ReleaseStalls("pay", "0")
	for _, id := range openIDs {
		seen.addOutcome("pay", b.waitForSettled("committed", id))
	}
	runCall("not_started policy_denied", "pay", "denied")
	b.call("committed", newIntentForID("pay", "0"))
	seen.update("pay", func(c *auditapi.Counts) { c.CallCount++; c.ReplayedCount++ })
	b.ledger.InjectFaults("get", "broken", fault.FailBefore)
	runCall("failed", "get", "broken")
	held := b.call("awaiting_approval", newIntent("put", `{"id":"x","value":1}`, "put"))
	seen.update("put", func(c *auditapi.Counts) { c.AwaitingApprovalCount++ })
	b.sendAction("approve", held.ID, "{}")
	seen.addOutcome("put", b.waitForSettled("committed", held.ID))
	b.ledger.InjectFaults("refund", "slow", fault.StallBefore)
	timedOut := runCall("outcome_unknown deadline_passed", "refund", "slow")
	b.MustRun("resolve", timedOut.ID, "--as", "committed") // The caller still saw an unknown outcome.

	stats := harness.DecodeJSON[auditapi.Stats](t, b.MustRun("audit", "stats", "--json"))
	if len(stats.Tools) != len(seen)-1 || len(stats.Upstreams) != 1 {
		t.Fatalf("got tools %+v and upstreams %+v, want %d tools of one upstream", stats.Tools, stats.Upstreams, len(seen)-1)
	}
	for _, row := range append(stats.Tools, stats.Upstreams[0], auditapi.ToolCounts{Upstream: "bank", Counts: stats.Total}) {
		if row.Tool == "refund" && row.P50Millis < 2000 || row.Tool == "pay" && (row.MaxQueueMillis <= 0 || row.MaxMillis < row.MaxQueueMillis) {
			t.Errorf("got %+v, want a latency that includes the timeout and the queue", row)
		}
		row.P50Millis, row.P99Millis, row.MaxMillis, row.MaxQueueMillis = 0, 0, 0, 0
		if row.Upstream != "bank" || row.Counts != *seen[row.Tool] {
			t.Errorf("got %+v, want %+v", row, *seen[row.Tool])
		}
	}

	t.Run("console", func(t *testing.T) {
		tab := browser.Start(t)
		tab.Navigate(b.MustRun("console"), ".current-user")
		tab.Navigate(b.URL+"/overview", "#call-counts")
		rows := browser.Evaluate[[]string](tab, `[...document.querySelectorAll("#call-counts tbody tr")].map((row) => [...row.cells].slice(0, 11).map((cell) => cell.textContent).join(" "))`)
		for name, tool := range map[string]string{"Total": "", "bank": "", "pay": "pay", "get": "get", "put": "put", "refund": "refund"} {
			c := seen[tool]
			want := fmt.Sprintln(name, c.CallCount, c.CommittedCount, c.FailedCount, c.UnknownCount, c.RefusedCount, c.OverloadedCount, c.ReplayedCount, c.AwaitingApprovalCount, c.QueuedCount, c.TimedOutCount)
			if !slices.Contains(rows, strings.TrimSpace(want)) {
				t.Errorf("got rows %q, want %q among them", rows, want)
			}
		}
		saveScreenshots(tab, "overview-counts")
	})
}
