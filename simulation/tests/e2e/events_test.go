package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// eventReader reads a response of GET /v1/events.
type eventReader struct {
	t     *testing.T
	lines *bufio.Scanner
	// cursor is the last id field.
	cursor string
}

// openEventStream opens a stream, and reads its first message. header holds pairs of a name and a value.
func openEventStream(t *testing.T, w *harness.Writ, token, query string, header ...string) *eventReader {
	t.Helper()
	request := testutil.Must(http.NewRequestWithContext(testutil.NewTimeoutContext(t), http.MethodGet, w.URL+api.EventsPath+"?"+query, nil))
	for pair := range slices.Chunk(append(header, "Authorization", "Bearer "+token), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request) //nolint:bodyclose // The cleanup closes it.
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK || response.Header.Get("Content-Type") != "text/event-stream" {
		t.Fatalf("got status %d and body %s, want an event stream", response.StatusCode, testutil.Must(io.ReadAll(response.Body)))
	}
	r := &eventReader{t: t, lines: bufio.NewScanner(response.Body)}
	r.lines.Scan()
	cursor, hasID := strings.CutPrefix(r.lines.Text(), "id: ")
	if r.cursor = cursor; !hasID || !r.lines.Scan() || r.lines.Text() != "" {
		t.Fatalf("the stream starts with %q and %q, want a message with only an id", cursor, r.lines.Text())
	}
	return r
}

// readEvent returns the next event, or nil if the server has ended the stream.
func (r *eventReader) readEvent() *api.OperationEvent {
	r.t.Helper()
	for r.lines.Scan() {
		if cursor, isID := strings.CutPrefix(r.lines.Text(), "id: "); isID {
			r.cursor = cursor
		} else if data, isData := strings.CutPrefix(r.lines.Text(), "data: "); isData {
			event := harness.DecodeJSON[api.OperationEvent](r.t, data)
			if event.Cursor != r.cursor {
				r.t.Errorf("got id %s, want the event's cursor %s", r.cursor, event.Cursor)
			}
			return &event
		}
	}
	testutil.RequireNoError(r.t, r.lines.Err())
	return nil
}

// requireEvents reads one event for each element of want, which has the form "KEY STATE", and returns them. It skips the state pending.
func (r *eventReader) requireEvents(want ...string) (got []*api.OperationEvent) {
	r.t.Helper()
	for len(got) < len(want) {
		event := r.readEvent()
		if event != nil && event.State == events.Pending {
			continue
		}
		if event == nil || event.Key+" "+string(event.State) != want[len(got)] {
			r.t.Fatalf("event %d is %+v, want %q of %q", len(got), event, want[len(got)], want)
		}
		got = append(got, event)
	}
	return got
}

// formatPaymentIntent returns an intent with key. An amount above 1 awaits approval. members is JSON that starts with a comma, or empty.
func formatPaymentIntent(key string, amount int, members string) string {
	return fmt.Sprintf(`{"tool":"pay","args":{"id":%q,"amount":%d},"key":%q%s}`, key, amount, key, members)
}

func TestEventStreamReportsApprovalsAndOutcomes(t *testing.T) {
	f := startApprovalFixture(t)
	f.submit(f.agentToken, formatPaymentIntent("earlier", 1, ""), events.Committed)
	live := openEventStream(t, f.Writ, f.agentToken, "")
	const inRun = `,"run":"chat","turn":"1","correlation":"ticket-7"`

	paidID := f.submit(f.agentToken, formatPaymentIntent("paid", 20, inRun), events.AwaitingApproval)
	f.MustRun("approve", paidID, "--message", "only\nonce", "--note", "private")
	got := live.requireEvents("paid awaiting_approval", "paid started", "paid committed")
	want := api.OperationEvent{
		Cursor: got[2].Cursor, Time: got[2].Time, Operation: paidID, Tool: "pay", State: events.Committed,
		Key: "paid", Run: "chat", Correlation: "ticket-7", Subject: "dana", Actor: "planner", Message: "only\nonce",
	}
	if *got[2] != want || want.Time == 0 || got[0].Message != "" || got[0].Reason != events.ApprovalRequired {
		t.Errorf("got %+v and %+v, want a request without a message and %+v", got[0], got[2], want)
	}

	f.MustRun("deny", f.submit(f.agentToken, formatPaymentIntent("denied", 20, `,"correlation":"ticket-8"`), events.AwaitingApproval), "--message", "too much")
	if denial := live.requireEvents("denied awaiting_approval", "denied not_started")[1]; denial.Reason != events.ApprovalDenied || denial.Message != "too much" {
		t.Errorf("got %+v, want a denial with its message", denial)
	}

	f.SendHTTP(f.agentToken, "POST", "/v1/operations/"+paidID+"/compensate?wait=0s", `{"key":"undo"}`)
	f.MustRun("approve", live.requireEvents("undo awaiting_approval")[0].Operation)
	live.requireEvents("undo started", "undo committed", "paid compensated")

	editedID := f.submit(f.agentToken, formatPaymentIntent("edited", 20, ""), events.AwaitingApproval)
	edit := f.SendHTTP(f.MintUserToken("dana"), "POST", "/v1/operations/"+editedID+"/approve", `{"args":{"id":"edited","amount":5},"message":"less"}`)
	event := live.readEvent()
	for event.Reason != events.ApprovalEdited {
		event = live.readEvent()
	}
	if event.Operation != editedID || event.Message != "less" || event.Successor != harness.DecodeJSON[api.Operation](t, edit.Body).ID {
		t.Errorf("got %+v, want the message and the successor of %s", event, edit)
	}

	openEventStream(t, f.Writ, f.agentToken, "after=0").requireEvents("earlier started", "earlier committed", "paid awaiting_approval")
	openEventStream(t, f.Writ, f.agentToken, "after=0&correlation=ticket-8").requireEvents("denied awaiting_approval", "denied not_started")
	openEventStream(t, f.Writ, f.agentToken, "after=0&run=chat").requireEvents("paid awaiting_approval", "paid started", "paid committed")
	openEventStream(t, f.Writ, f.agentToken, "after=0", "Last-Event-ID", got[1].Cursor).requireEvents("paid committed")

	f.MustRun("erase", "--subject", "dana")
	want.Run, want.Message = "", ""
	if erased := openEventStream(t, f.Writ, f.agentToken, "after="+got[1].Cursor).readEvent(); *erased != want {
		t.Errorf("after the erasure got %+v, want %+v", erased, want)
	}
}

func TestEventStreamShowsOnlyOwnOperations(t *testing.T) {
	t.Parallel()
	bank := ledger.Start(t)
	f := &approvalFixture{Writ: harness.Start(t, formatApprovalConfig(bank)+`act_for: [{workload: runtime, subjects: ["*"]}, {workload: rival, subjects: ["*"]}]`), t: t}
	mintWorkloadToken := func(name string, flags ...string) string {
		return f.MintAgentToken(name, "main", append(flags, "--workload", name)...)
	}
	delegate := func(token string, flags ...string) string {
		return requireSuccess(t, f.RunAs(token, append([]string{"delegate", "--actor", "support"}, flags...)...))
	}
	forAlice, forBob := delegate(mintWorkloadToken("runtime"), "--subject", "alice"), delegate(mintWorkloadToken("runtime"), "--subject", "bob")
	aliceOwn := f.MintAgentToken("alice", "assistant", "--workload", "runtime")
	f.submit(delegate(mintWorkloadToken("runtime", "--tenant", "acme"), "--subject", "alice"), formatPaymentIntent("other-tenant", 1, ""), events.NotStarted)
	for _, call := range [][2]string{
		{"rival", delegate(mintWorkloadToken("rival"), "--subject", "carol")},
		{"own-token", delegate(aliceOwn)}, {"bob", delegate(forBob)}, {"alice", forAlice},
	} {
		f.submit(call[1], formatPaymentIntent(call[0], 20, ""), events.AwaitingApproval)
	}
	// A renewed token of the workload sees what ran under the grants of its earlier tokens.
	openEventStream(t, f.Writ, mintWorkloadToken("runtime"), "after=0").requireEvents("bob awaiting_approval", "alice awaiting_approval")
	openEventStream(t, f.Writ, aliceOwn, "after=0").requireEvents("own-token awaiting_approval", "alice awaiting_approval")
	bobEvents := openEventStream(t, f.Writ, forBob, "after=0")
	bobID := bobEvents.requireEvents("bob awaiting_approval")[0].Operation

	// The message may quote the arguments, so an agent that could not make the call does not get it.
	narrowEvents := openEventStream(t, f.Writ, delegate(forBob, "--tools", "get"), "")
	f.MustRun("deny", bobID, "--message", "not 20")
	if got := narrowEvents.requireEvents("bob not_started")[0].Message; got != "" {
		t.Errorf("an agent without access to the tool got the message %q", got)
	}
	if got := bobEvents.requireEvents("bob not_started")[0].Message; got != "not 20" {
		t.Errorf("got the message %q, want the approver's", got)
	}
	if got := f.SendHTTP(f.MintUserToken("alice", "--role", "auditor"), "GET", api.EventsPath, ""); got.Status != http.StatusForbidden {
		t.Errorf("an auditor got %s, want status 403", got)
	}
}

func TestEventStreamEndsWithItsToken(t *testing.T) {
	f := startApprovalFixture(t)
	token := requireSuccess(t, f.RunAs(f.agentToken, "delegate", "--actor", "helper"))
	revoked := openEventStream(t, f.Writ, token, "")
	f.SendHTTP(token, "POST", "/v1/grants/self/revoke", "")
	f.submit(f.agentToken, formatPaymentIntent("later", 1, ""), events.Committed)
	if event := revoked.readEvent(); event != nil {
		t.Errorf("got %+v after the revocation, want the end of the stream", event)
	}
	if got := f.SendHTTP(token, "GET", api.EventsPath, ""); got.Status != http.StatusUnauthorized {
		t.Errorf("a revoked token got %s, want status 401", got)
	}
	// The request returns when the stream has ended. On a slow machine the token may already have expired.
	expiring := f.SendHTTP(f.MintAgentToken("dana", "planner", "--ttl", "2s"), "GET", api.EventsPath, "")
	if expiring.Status != http.StatusUnauthorized && !strings.HasPrefix(string(expiring.Body), "id: ") {
		t.Errorf("got %s, want a stream that ends", expiring)
	}
}

func TestEventsSurviveRestartsWithoutLossOrDuplicate(t *testing.T) {
	f := startApprovalFixture(t)
	c, ctx := f.ConnectBus(f.agentToken), testutil.NewTimeoutContext(t)
	cursor := testutil.Must(c.EventCursor(ctx))
	// The calls fill several chunks of the log, and the first one spans all of them.
	const callCount = 140
	received := make(chan []*api.OperationEvent, 1)
	go func() {
		var got []*api.OperationEvent
		defer func() { received <- got }()
		for event, err := range c.Events(ctx, api.EventQuery{After: cursor}) {
			if err != nil || event.Key == "end" {
				return
			}
			got = append(got, event)
		}
	}()
	heldID := f.submit(f.agentToken, formatPaymentIntent("held", 20, `,"run":"chat","turn":"1"`), events.AwaitingApproval)
	want := []string{"held awaiting_approval"}
	for i := range callCount {
		if i == callCount/2 {
			f.Restart()
		}
		key := fmt.Sprint("k", i)
		testutil.Must(c.Do(ctx, api.Intent{Tool: "pay", Args: fmt.Appendf(nil, `{"id":%q,"amount":1}`, key), Key: key}))
		want = append(want, key+" started", key+" committed")
	}
	f.MustRun("deny", heldID, "--message", "no")
	want = append(want, "held not_started")
	f.submit(f.agentToken, formatPaymentIntent("end", 1, ""), events.Committed)
	live := slices.DeleteFunc(<-received, func(e *api.OperationEvent) bool { return e.State == events.Pending })

	f.Restart()
	replayed := openEventStream(t, f.Writ, f.agentToken, "after=0").requireEvents(want...)
	if !slices.EqualFunc(live, replayed, func(a, b *api.OperationEvent) bool { return *a == *b }) {
		t.Errorf("the %d live events on the bus differ from the %d replayed over HTTP", len(live), len(replayed))
	}
	if last := replayed[len(replayed)-1]; last.Run != "chat" || last.Message != "no" {
		t.Errorf("got %+v, want the run and the message", last)
	}
}

func TestInvalidEventCursorsAreRefused(t *testing.T) {
	b := startOnceKeyBank(t)
	assertRefused := func(cursor, wantText string) {
		t.Helper()
		got := b.SendHTTP(b.MintAgentToken("dana", "planner"), "GET", api.EventsPath+"?after="+cursor, "")
		if got.Status != http.StatusBadRequest || !strings.Contains(string(got.Body), wantText) {
			t.Errorf("after=%s: got %s, want status 400 with %q", cursor, got, wantText)
		}
	}
	for _, cursor := range []string{"x", "1", "0-0-0-0", "1-4096-0-0", "0-4096-0-7", "0-4096-0--7", "0-4096-0-0x", "0-99999999999-0-0", "0-18446744073709551615-0-0"} {
		assertRefused(cursor, "is not a cursor")
	}
	b.MustRun("backup", b.getSiblingPath("backup"))
	oldCursor := openEventStream(t, b.Writ, b.MintAgentToken("dana", "planner"), "").cursor
	b.Kill()
	b.MustRun("restore", "--replace", b.getSiblingPath("backup"))
	b.startWithNewToken()
	assertRefused(oldCursor, "restored from a backup at 20")
	token := b.MintAgentToken("dana", "planner")
	openEventStream(t, b.Writ, token, "after="+openEventStream(t, b.Writ, token, "").cursor)
}

func TestEventSourceResumesAfterRestart(t *testing.T) {
	script := testutil.RequireNodePath(t, "read-events.mjs")
	testutil.RequireNodePath(t, "node_modules", "eventsource")
	f := startApprovalFixture(t)
	cmd := exec.CommandContext(testutil.NewTimeoutContext(t), "node", script, f.URL+api.EventsPath+"?after=0", f.agentToken, "2")
	output := bufio.NewScanner(testutil.Must(cmd.StdoutPipe()))
	testutil.RequireNoError(t, cmd.Start())
	requireLine := func(want string) {
		t.Helper()
		if output.Scan(); output.Text() != want {
			t.Fatalf("the EventSource printed %q, want %q", output.Text(), want)
		}
	}
	f.submit(f.agentToken, formatPaymentIntent("before", 20, ""), events.AwaitingApproval)
	requireLine("before awaiting_approval true")
	f.Restart()
	f.submit(f.agentToken, formatPaymentIntent("after", 20, ""), events.AwaitingApproval)
	requireLine("after awaiting_approval true")
	testutil.RequireNoError(t, cmd.Wait())
}
