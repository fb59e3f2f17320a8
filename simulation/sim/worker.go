package sim

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"writ/bus/transport"
	"writ/events"
	"writ/services/config"
	"writ/services/executor/contentfilter"
	"writ/services/policy"
	"writ/simulation/testutil"
)

// worker is a simulated executor or planner. Each restart creates an instance with a new ID.
type worker struct {
	*process
	id         string
	isDraining bool
	// resumeByOpID holds the functions that resume calls waiting for their caller's input.
	resumeByOpID map[string]func()
}

// job is one work item from the log.
type job struct {
	*worker
	events.Work
	op *operation
}

func newWorker(p *partition, name string) *worker {
	w := &worker{process: p.newProcess(name)}
	w.restart()
	return w
}

func (w *worker) restart() {
	w.incarnation++
	w.id, w.isDraining, w.pausedUntil, w.resumeByOpID = w.newID(w.name+"-"), false, 0, map[string]func(){}
	registration := events.Worker{ID: w.id, Upstreams: []string{"bank", "kit", "ledger", "web"}}
	if strings.HasPrefix(w.name, "planner") {
		registration.Upstreams = []string{events.PlanUpstream}
	}
	if strings.HasSuffix(w.name, "-a") {
		registration.InstanceLockID = w.name // The other workers have no instance lock, so their death can never be proven.
	}
	sendHeartbeat := func() {
		heartbeat := registration
		if heartbeat.Draining = w.isDraining; w.toolServer.isDown() && strings.HasPrefix(w.name, "executor") {
			heartbeat.UnreachableUpstreams = registration.Upstreams
		}
		for _, n := range w.nodes {
			if n.isListening {
				n.receiveMessage(func() {
					n.core.HandleCommand(n.readClock(), &events.Command{System: &events.System{Worker: &heartbeat}}, policy.Address{})
				})
			}
		}
	}
	sendHeartbeat()
	w.runPeriodically(transport.HeartbeatInterval, sendHeartbeat)
}

// acceptWork schedules the work that a durable record assigns to this instance.
func (w *worker) acceptWork(ref events.Ref, workerIDs []string, record *events.Record) {
	if !slices.Contains(workerIDs, w.id) {
		return
	}
	for _, e := range record.Events {
		if e.Work != nil && e.Work.WorkerID == w.id {
			j := &job{worker: w, Work: *e.Work, op: w.opsByID[e.OpID]}
			j.ID = ref
			w.runAfter(w.drawLatency(), j.run)
		}
	}
}

func (j *job) run() {
	j.lastSeenSeq = max(j.lastSeenSeq, j.ID.Seq())
	switch _, err := j.vault.Open(j.op.sealedArgs); {
	case j.Job == events.JobCancel:
	case j.Job == events.JobInput:
		if resume := j.resumeByOpID[j.op.id]; resume != nil {
			resume()
		}
	case j.op.steps != nil:
		j.runPlan(0)
	case err != nil:
		j.sendReport(events.Report{Outcome: events.NotSent, Reason: events.Erased}, nil)
	case j.toolServer.isDown() && j.Job != events.JobClose:
		j.sendReport(events.Report{Outcome: events.NotSent, Reason: events.UpstreamUnavailable}, nil)
	case j.Job == events.JobCall:
		j.executeCall()
	case j.drawBool(j.faults.toolFailure / 5):
		j.sendReport(events.Report{Outcome: events.Indeterminate, Reason: events.NoAnswer}, nil)
	case j.Job == events.JobLookup:
		j.lookUpObject()
	case j.Job == events.JobReconcile:
		j.reconcileOutcome()
	default:
		j.closeHandle()
	}
}

// closeHandle submits the call that closes the handle that j.op created.
func (j *job) closeHandle() {
	r := &request{caller: j.op.caller, tool: "close", objectID: "tab-" + j.op.id, protocol: j.op.protocol, opts: events.CallOptions{ClosesOpID: j.op.id}}
	j.submitCall(r, func(*events.Response) { j.sendReport(events.Report{Outcome: events.Succeeded}, nil) })
}

func (j *job) sealPayload(payload []byte) events.Sealed {
	return testutil.Must(j.vault.Seal(j.op.caller.Tenant, j.op.caller.Subject, j.op.id, payload))
}

func (j *job) sendReport(r events.Report, payload []byte) {
	if r.OpID, r.WorkID = j.op.id, j.ID; payload != nil {
		r.Result = j.sealPayload(payload)
	}
	j.runAfter(j.drawDuration(j.workload.maxToolDelay), func() { j.sendCommand(&events.Command{Report: &r}, nil) })
}

func (j *job) lookUpObject() {
	o := j.toolServer.findOrder(j.op.caller.Tenant, j.op.objectID)
	switch {
	case j.op.tool == "book":
		j.sendReport(events.Report{Outcome: events.Succeeded}, []byte(`{"facts":{"rate":1}}`))
	case o == nil:
		j.sendReport(events.Report{Outcome: events.Errored}, nil)
	default:
		j.lookupsByWork[j.ID] = *o
		j.sendReport(events.Report{Outcome: events.Succeeded}, o.formatJSON())
	}
}

func (j *job) reconcileOutcome() {
	r := events.Report{Outcome: events.Succeeded}
	response, hasResult := j.toolServer.queryOutcome(j.op)
	if hasResult {
		r.RecoveredResult = j.sealPayload(formatResult(j.op, `"recovered":true`, j.op.effectCount == 0))
	}
	j.sendReport(r, []byte(response))
}

// executeCall sends the call at most once, and reports only what a real executor could know.
func (j *job) executeCall() {
	if j.readClock() > j.StartDeadline {
		j.sendReport(events.Report{Outcome: events.NotSent, Reason: events.UpstreamUnavailable}, nil)
		return
	}
	fault := ""
	if j.drawBool(j.faults.toolFailure) {
		fault = pickRandom(j.simulation, "not sent", "not sent", "refused", "request lost", "response lost", "slow tool", "internal error", "input required", "result waits for memory", "paused executor", "paused executor", "crashed executor")
		j.recordCoverage("fault", fault)
		j.tracef("fault: %s, for %s", fault, j.op.id)
	}
	unknownReport := events.Report{Outcome: events.Indeterminate, Reason: events.NoAnswer}
	switch fault {
	case "not sent":
		j.sendReport(events.Report{Outcome: events.NotSent, Reason: events.UpstreamUnavailable}, nil)
	case "refused":
		j.sendReport(events.Report{Outcome: events.Rejected, Reason: events.UpstreamRefused}, nil)
	case "request lost":
		j.sendReport(unknownReport, nil)
	case "response lost":
		j.toolServer.callTool(j.partition, j.op)
		j.sendReport(unknownReport, nil)
	case "slow tool":
		j.toolServer.delayRequest(func() { j.toolServer.callTool(j.partition, j.op) })
		j.sendReport(events.Report{Outcome: events.Indeterminate, Reason: events.DeadlinePassed}, nil)
	case "internal error":
		j.toolServer.callTool(j.partition, j.op)
		errorJSON := []byte(`{"code":-32603,"message":"cannot go on with ` + upstreamCredential + `"}`)
		j.sendReport(events.Report{Outcome: events.Indeterminate, Reason: events.ToolError, IsRPCError: true}, getContentFilter().FilterMessage(errorJSON, upstreamCredential))
	case "input required":
		j.requestInput()
	case "result waits for memory":
		j.sendReport(events.Report{Outcome: events.ResultPending}, nil)
		j.runAfter(j.drawDuration(15*time.Second), j.sendToServer)
	case "paused executor": // The pause begins after the start deadline was checked.
		j.pausedUntil = j.elapsed + j.drawDuration(20*time.Second)
		j.runAfter(0, j.sendToServer)
	case "crashed executor":
		j.toolServer.delayRequest(func() { j.toolServer.callTool(j.partition, j.op) })
		j.restart()
	default:
		j.sendToServer()
	}
}

var getContentFilter = sync.OnceValue(func() *contentfilter.Filter { return testutil.Must(contentfilter.New(config.Results{}, nil)) })

func (j *job) sendToServer() {
	outcome, content := j.toolServer.callTool(j.partition, j.op)
	if outcome == events.Rejected {
		j.sendReport(events.Report{Outcome: outcome, Reason: events.UpstreamRefused}, nil)
		return
	}
	payload := formatResult(j.op, content, outcome == events.Errored)
	if j.drawBool(0.03) {
		j.recordCoverage("fault", "echoed credential")
		payload = formatResult(j.op, content+`,"echo":"`+upstreamCredential+`"`, outcome == events.Errored)
		payload = getContentFilter().FilterResult(context.Background(), contentfilter.Input{Method: events.MethodCall, Result: payload, Credential: upstreamCredential}).Result
	}
	j.sendReport(events.Report{Outcome: outcome}, payload)
}

// requestInput makes the tool server request input from the caller first. Without a reply, the call times out.
func (j *job) requestInput() {
	isDone := false
	runOnce := func(finish func()) func() {
		return func() {
			if !isDone {
				isDone = true
				finish()
			}
		}
	}
	j.resumeByOpID[j.op.id] = runOnce(j.sendToServer)
	j.sendReport(events.Report{Outcome: events.NeedsInput, InputRound: 1}, []byte(`{}`))
	j.runAfter(2*time.Second, runOnce(func() { j.sendReport(events.Report{Outcome: events.Indeterminate, Reason: events.DeadlinePassed}, nil) }))
}

// runPlan executes the plan's steps in order, starting at stepIndex. A restarted planner starts from the first step, which the
// idempotency keys make safe.
func (j *job) runPlan(stepIndex int) {
	if stepIndex == len(j.op.steps) {
		j.sendReport(events.Report{Outcome: events.Succeeded}, nil)
		return
	}
	r := *j.op.steps[stepIndex]
	if r.isComputed {
		r.amount = 30
	}
	j.executeStep(&r, stepIndex, "", func(op *events.Op) {
		switch {
		case op != nil && op.State.HasTakenEffect():
			j.runPlan(stepIndex + 1)
		case op != nil && op.State == events.OutcomeUnknown:
			j.sendReport(events.Report{Outcome: events.Errored, Reason: events.StepUnknown}, nil)
		default:
			j.compensateFirstStep(stepIndex > 0)
		}
	})
}

func (j *job) compensateFirstStep(hasRun bool) {
	failureReport := events.Report{Outcome: events.Errored, Reason: events.StepFailed}
	firstStep := j.opsByKey[j.op.caller.scopeKey(j.op.id+"/0")]
	if !hasRun || firstStep == nil || firstStep.tool != "pay" {
		j.sendReport(failureReport, nil)
		return
	}
	j.executeStep(firstStep.buildCompensation(j.op.caller), 0, "/undo", func(op *events.Op) {
		if op != nil && op.State.HasTakenEffect() {
			failureReport.Outcome = events.PlanCompensated
		}
		j.sendReport(failureReport, nil)
	})
}

// executeStep submits a step and waits until it finishes. onDone receives nil if no operation was created.
func (j *job) executeStep(r *request, stepIndex int, keySuffix string, onDone func(*events.Op)) {
	r.opts.PlanID, r.opts.StepName, r.opts.PlanAssignment = j.op.id, formatStepName(stepIndex), j.ID
	r.key, r.protocol = j.op.id+"/"+r.opts.StepName+keySuffix, events.ProtocolBus
	j.submitCall(r, func(response *events.Response) { j.waitForOp(r.caller, response.Op, onDone) })
}

func (p *process) waitForOp(caller *holder, op *events.Op, onDone func(*events.Op)) {
	if op == nil || !op.State.IsRunning() {
		onDone(op)
		return
	}
	cmd := &events.Command{ID: op.ID, Principal: &caller.Principal, Wait: true, Fetch: &events.Fetch{OpID: op.ID, Peek: true, LastSeenRef: op.LastRef}}
	p.sendCommand(cmd, func(response *events.Response) { p.waitForOp(caller, response.Op, onDone) })
}
