package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"writ/bus/transport"
	"writ/cmd/writ/node"
	"writ/events"
	"writ/events/api"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/decide"
	"writ/services/executor"
	"writ/services/executor/upstream"
	"writ/services/planner"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

// killAndRestart kills the server and starts it again. If deleteState is true, it first deletes the projections.
func (b *bankFixture) killAndRestart(deleteState bool) {
	b.t.Helper()
	b.Kill()
	if deleteState {
		if err := os.RemoveAll(filepath.Join(b.DataDir, "state")); err != nil {
			b.t.Fatal(err)
		}
	}
	b.Start()
}

func TestOperationsSurviveCrash(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", "rules: [{tools: [pay], then: allow}]")
	done, awaiting := b.call("committed", newIntentForID("pay", "done")), b.call("awaiting_approval", newIntentForID("use", "held"))
	b.ledger.InjectFaults("pay", "flying", fault.StallAfter)
	inFlight := b.assertState("started")(b.agent.Submit(b.ctx, newIntentForID("pay", "flying")))
	b.waitForToolCall("pay", "flying")
	b.killAndRestart(true)

	if again := b.call("committed", newIntentForID("pay", "done")); again.ID != done.ID || string(again.Result) != string(done.Result) {
		t.Fatalf("got %+v, want %+v", again, done)
	}
	b.call("outcome_unknown executor_lost", newIntentForID("pay", "flying"))
	b.MustRun("resolve", inFlight.ID, "--as", "committed")
	b.MustRun("approve", awaiting.ID)
	b.waitForSettled("committed", awaiting.ID)
	b.killAndRestart(true)
	b.call("committed resolved", newIntentForID("pay", "flying"))
	b.assertEffects("pay:done pay:flying use:held")
	b.MustRun("audit", "verify")
}

// Concurrent callers on two protocols must also leave one valid hash chain.
func TestRandomKillsCauseNoDuplicateEffect(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	var callers sync.WaitGroup
	var stop atomic.Bool
	var answered atomic.Int64
	reported := make([]map[string]events.State, 8)
	for i := range reported {
		reported[i] = map[string]events.State{}
		view := b.WithTest(t)
		callers.Go(func() {
			for n := 0; !stop.Load() && b.ctx.Err() == nil; {
				id := fmt.Sprint(i, "-", n)
				op, err := tryPay(b, view, i%4 == 0, id)
				if err != nil || op.State == "" || op.State.IsRunning() {
					time.Sleep(20 * time.Millisecond)
					if !stop.Load() {
						continue
					}
					op = &api.Operation{}
				}
				reported[i][id] = op.State
				n++
				answered.Add(1)
			}
		})
	}
	random := rand.New(rand.NewPCG(9, 9))
	for round := range 6 {
		targetCount := answered.Load() + 20 + random.Int64N(100)
		testutil.WaitUntil(t, "calls to be answered", func() bool { return answered.Load() >= targetCount })
		b.killAndRestart(round%2 == 1)
	}
	stop.Store(true)
	callers.Wait()
	states := map[events.State]int{}
	for _, responses := range reported {
		for id, earlierState := range responses {
			op, err := b.agent.Do(b.ctx, newIntentForID("pay", id))
			if err != nil {
				t.Fatal(err)
			}
			states[op.State]++
			receivedCount := b.ledger.CountReceived("pay", id)
			if earlierState != "" && earlierState != op.State || receivedCount > 1 || op.State == events.Committed && receivedCount != 1 || op.State == events.NotStarted && receivedCount != 0 {
				t.Errorf("%s: was %s, is %s, and reached the ledger %d times", id, earlierState, op.State, receivedCount)
			}
		}
	}
	if t.Log(states); states[events.Committed] == 0 || states[events.OutcomeUnknown] == 0 {
		t.Error("no kill interrupted a call in flight, or no call committed")
	}
	b.MustRun("audit", "verify")
}

func tryPay(b *bankFixture, view *harness.Writ, overMCP bool, id string) (*api.Operation, error) {
	in := newIntentForID("pay", id)
	if !overMCP {
		return b.agent.Do(b.ctx, in)
	}
	a, err := view.TryCallTool(b.token, in.Tool, string(in.Args), fmt.Sprintf(`"writ/key":%q`, in.Key))
	return &api.Operation{State: a.State}, err
}

func TestSlowCallIsSentOnce(t *testing.T) {
	t.Parallel()
	b := startBank(t, "", allowAllRules)
	b.ledger.InjectFaults("pay", "a", fault.StallBefore)
	// The call takes longer than both the long-poll timeout and the start window.
	defer time.AfterFunc(transport.LongPollTimeout+decide.StartTimeout, func() { b.ledger.ReleaseStalls("pay", "a") }).Stop()
	b.call("committed", newIntentForID("pay", "a"))
	if n := b.ledger.CountReceived("pay", "a"); n != 1 {
		t.Fatalf("it was sent %d times", n)
	}
}

// pausedUpstream blocks after each response until wake is closed, ignoring its deadline, like a suspended process.
type pausedUpstream struct {
	executor.Upstream
	wake <-chan struct{}
}

func (p pausedUpstream) Do(ctx context.Context, r upstream.Request) upstream.Response {
	response := p.Upstream.Do(ctx, r)
	<-p.wake
	return response
}

// startInProcessBank runs the node in the test process, so that the test can access individual services. Tool responses block
// until wake is closed.
func startInProcessBank(t *testing.T, toolSettings, extraConfig string, wake <-chan struct{}) (*bankFixture, *node.Node) {
	l := ledger.Start(t)
	w := harness.New(t, fmt.Sprintf("upstreams: {bank: {url: %q, %s}}\n%s", l.URL, toolSettings, extraConfig))
	n, err := node.Start(t.Context(), node.Options{
		Dir: w.DataDir, ListenAddress: "127.0.0.1:0", Author: "test", Logger: slog.New(slog.DiscardHandler),
		LoadConfig: func() (*config.File, error) { return configfile.Load(w.ConfigPath) },
		NewUpstream: func(name string, cfg config.Upstream, opts upstream.Options) executor.Upstream {
			return pausedUpstream{upstream.New(name, cfg, opts), wake}
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Abort() })
	w.URL = n.URL
	return &bankFixture{Writ: w, t: t, ctx: testutil.NewTimeoutContext(t), ledger: l, userToken: w.MintUserToken("ann"), agent: w.ConnectBus(w.MintAgentToken("ann", "clerk"))}, n
}

func TestPlanFailoverFencesOldPlanner(t *testing.T) {
	t.Parallel()
	awake := make(chan struct{})
	close(awake)
	b, n := startInProcessBank(t, "", "", awake)
	// This planner accepts a plan and then stops sending heartbeats, until the leader reassigns the plan.
	workerCtx, stall := context.WithCancel(b.ctx)
	defer stall()
	jobs := make(chan *transport.Job, 2)
	_, err := transport.StartWorker(workerCtx, n.Transport, n.Logs, events.Worker{Upstreams: []string{events.PlanUpstream}}, func(job *transport.Job) { jobs <- job })
	testutil.RequireNoError(t, err)
	for _, name := range []string{"a", "b"} { // Each plan is assigned to the planner with the fewest plans.
		b.assertState("started")(b.agent.Submit(b.ctx, b.newPlanIntent(name, formatPaymentSteps(name, name+"2"))))
	}
	testutil.WaitUntil(t, "a plan to be assigned", func() bool { return len(jobs) > 0 })
	job := <-jobs
	stall()
	cmd, err := job.ReadRequest(b.ctx)
	testutil.RequireNoError(t, err)
	run, err := planner.OpenAssignedPlan(n.Ingress, job.OpID, cmd, job.ID)
	testutil.RequireNoError(t, err)
	name := run.Steps[0].Name
	b.waitForSteps(job.OpID, name+"=awaiting_approval "+name+"2=pending")

	request, err := run.BuildStepRequest(b.ctx, 1, nil)
	testutil.RequireNoError(t, err)
	_, err = n.Ingress.RunCall(b.ctx, run.Caller, request)
	assertRefusal(t, err, events.ExecutorLost, "another planner")
}

func TestLateExecutorReportSettlesOutcome(t *testing.T) {
	t.Parallel()
	wake := make(chan struct{})
	resume := sync.OnceFunc(func() { close(wake) })
	defer resume()
	b, _ := startInProcessBank(t, "timeout: 1s", allowAllRules, wake)
	misresolved := b.assertState("started")(b.agent.Submit(b.ctx, newIntentForID("pay", "b")))
	op := b.call("outcome_unknown no_answer", newIntentForID("pay", "a"))
	b.call("outcome_unknown", newIntent("pay", `{"id":"a"}`, "another key"))
	b.assertState("outcome_unknown")(b.agent.Wait(b.ctx, misresolved.ID))
	b.sendAction("resolve", misresolved.ID, `{"as":"not_started"}`)
	resume()
	assertContains(t, b.waitForSettled("committed", op.ID).Result, `"count":1`)
	testutil.WaitUntil(t, "the alarm over the wrong verdict", func() bool {
		now, err := b.agent.Status(b.ctx, misresolved.ID)
		return err == nil && now.Alarm && now.State == events.Committed
	})
	b.assertCommitCount("pay", "a", 1)
	b.assertCommitCount("pay", "b", 1)
}

// kill -9 cannot detect a missing fsync, because the page cache survives it. This test uses strace to delay each fsync of the log
// instead.
func TestEffectStartsAfterFsync(t *testing.T) {
	t.Parallel()
	strace := testutil.RequireProgram(t, "strace")
	b := startBank(t, "", allowAllRules)
	b.call("committed", newIntentForID("pay", "first")) // This call creates the subject's sealing key, which needs its own fsync.
	const delay = time.Second
	args := []string{"-f", "-p", fmt.Sprint(b.PID), "-o", os.DevNull, "-e", "trace=fsync,fdatasync", "-e", fmt.Sprintf("inject=fsync,fdatasync:delay_enter=%d", delay.Microseconds())}
	if err := filepath.WalkDir(filepath.Join(b.DataDir, "log"), func(path string, _ fs.DirEntry, err error) error {
		if strings.Contains(path, "WRIT_LOG") && strings.HasSuffix(path, ".blk") {
			args = append(args, "-P", path)
		}
		return err
	}); err != nil || !strings.HasSuffix(args[len(args)-1], ".blk") {
		t.Fatalf("the log's files were not found: %v", err)
	}
	tracer := exec.CommandContext(t.Context(), strace, args...)
	stderr, err := tracer.StderrPipe()
	if err != nil || tracer.Start() != nil {
		t.Fatal("strace did not start", err)
	}
	defer func() { _ = tracer.Process.Kill(); _ = tracer.Wait() }()
	if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.Contains(line, "attached") {
		testutil.SkipMissingDependency(t, "strace may not attach here: "+line)
	}
	startTime, answered := time.Now(), make(chan time.Duration, 1)
	go func() {
		_, _ = b.agent.Do(b.ctx, newIntentForID("pay", "second")) // Its state is checked below.
		answered <- time.Since(startTime)
	}()
	b.waitForToolCall("pay", "second")
	if sent, ended := time.Since(startTime), <-answered; sent < delay || ended < 2*delay {
		t.Fatalf("with each fsync taking %s, the tool was called after %s and the caller answered after %s", delay, sent, ended)
	}
	b.assertState("committed")(b.agent.Find(b.ctx, "pay second"))
}
