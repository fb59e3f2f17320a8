package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/toolservers/retail"
)

// The latency targets for starting the server and for running a command.
const (
	maxStartLatency   = time.Second
	maxCommandLatency = 50 * time.Millisecond
)

func measureStartup(f *fixture) {
	f.writeConfig(startToolServer(), defaultConfig)
	f.addNode()
	f.measureRow(row{name: "first", runCount: 1, isPrerequisite: true, maxLatency: maxStartLatency, run: func(int) { f.startNode() }})
	f.newCallFunc(f.newAPICaller(f.mintAgentToken("dana")), "pay")(0)
	f.measureIdle("idle", 2*time.Second, true)
	f.stopNode()
	f.measureRow(row{name: "again", runCount: 1, maxLatency: maxStartLatency, run: func(int) { f.startNode() }})
}

func measureCommands(f *fixture) {
	f.startDefault()
	agent, dana, auditor := f.mintAgentToken("dana"), f.mintUserToken("dana"), f.mintUserToken("ada", events.RoleAuditor)
	opID := f.commitIntent(f.newAPICaller(agent), newIntent("pay", 0, buildArguments(0))).ID
	for _, commandLine := range []string{
		"--version", "token --subject s --actor a", "config check --config writ.yaml", "status", "tools", "approvals", "inbox", "grants",
		"standing", "op OP", "console", "reload", "audit log --last 20", "audit explain OP", "audit checkpoint",
	} {
		f.measureRow(row{name: "cli " + commandLine, maxLatency: maxCommandLatency, run: func(int) { f.runWrit("", strings.ReplaceAll(commandLine, "OP", opID)) }})
	}
	f.measureRow(row{name: "cli delegate", maxLatency: maxCommandLatency, run: func(int) { f.runWrit(agent, "delegate --actor helper --tools pay") }})
	for _, group := range []struct {
		token, apiPaths, pagePaths string
	}{
		{dana, "tools inbox grants operations/OP", "/ /operations/OP /grants /tools"},
		{auditor, "audit/records audit/operations/OP audit/stats audit/checkpoints", "/audit /overview"},
	} {
		for path := range strings.FieldsSeq(group.apiPaths) {
			f.measureRow(row{name: "api /v1/" + path, run: func(int) { f.requestAPI(group.token, "GET /v1/"+strings.ReplaceAll(path, "OP", opID), nil) }})
		}
		loadPage := f.signInToConsole(group.token)
		for path := range strings.FieldsSeq(group.pagePaths) {
			f.measureRow(row{name: "page " + path, run: func(int) { loadPage(strings.ReplaceAll(path, "OP", opID)) }})
		}
	}
}

func measureCalls(f *fixture) {
	f.startDefault()
	agent, dana := f.mintAgentToken("dana"), f.mintUserToken("dana")
	for _, caller := range f.newCallers(agent) {
		firstIntent := newIntent("pay", int(lastRunNumber.Add(1)), buildArguments(0))
		f.commitIntent(caller, firstIntent)
		for _, r := range []row{
			{name: "effect", run: f.newCallFunc(caller, "pay"), runDirect: f.newDirectFunc("pay")},
			{name: "read", run: f.newCallFunc(caller, "get"), runDirect: f.newDirectFunc("get")},
			{name: "lookup", run: f.newCallFunc(caller, "change"), runDirect: f.newDirectFunc("get", "change")},
			{name: "replay", run: func(int) {
				f.require(f.sendExpecting(events.Committed, caller, firstIntent).Replayed, "a retry was executed, expected a replay")
			}},
			{name: "refusal", runCount: 20, run: func(n int) {
				f.sendExpecting(events.NotStarted, caller, newIntent("ruled", n, []byte(`{"id":"1","amount":101}`)))
			}},
			{name: "approval", runDirect: f.newDirectFunc("ask"), run: func(n int) {
				approvalIntent := newIntent("ask", n, buildArguments(n))
				f.requestAPI(dana, "POST /v1/operations/"+f.sendExpecting(events.AwaitingApproval, caller, approvalIntent).ID+"/approve", nil)
				f.sendExpecting(events.Committed, caller, approvalIntent)
			}},
		} {
			r.name += " " + caller.name
			f.measureRow(r)
		}
	}
	busClient := f.connectBus(agent)
	f.measureRow(row{name: "effect undone bus", runDirect: f.newDirectFunc("pay", "refund"), run: func(n int) {
		op, err := busClient.Compensate(f.ctx, f.commitIntent(f.newBusCaller(busClient), newIntent("pay", n, buildArguments(n))).ID)
		f.require(err == nil && op.State == events.Committed, "compensation: got error %v and operation %+v, expected state committed", err, op)
	}})
	f.measureRow(row{name: "first effect of a subject api", runDirect: f.newDirectFunc("pay"), run: func(n int) { f.newCallFunc(f.newAPICaller(f.mintAgentToken(fmt.Sprint("s", n))), "pay")(n) }})
	f.measureRow(row{name: "connect bus", run: func(int) { f.connectBus(agent).Close() }})
}

func measurePayloads(f *fixture) {
	f.startDefault()
	callers := f.newCallers(f.mintAgentToken("dana"))
	for _, shape := range []struct {
		name, tool, kind string
		isResult         bool
		callers          []caller
	}{
		{"text argument", "pay", "text", false, callers}, {"text result", "pay", "text", true, callers},
		{"rows argument", "pay", "rows", false, callers[:2]}, {"rows result", "pay", "rows", true, callers[:2]},
		{"rows under a rule", "ruled", "rows", false, callers[:1]},
	} {
		for _, caller := range shape.callers {
			for _, size := range []int{200, 64 << 10, 4 << 20} {
				extraMembers, minResultSize := buildPadding(shape.kind, size), 0
				if shape.isResult {
					extraMembers, minResultSize = fmt.Sprintf(`,"want":%q,"size":%d`, shape.kind, size), size
				}
				buildIntent := func(n int) api.Intent {
					return newIntent(shape.tool, n, fmt.Appendf(nil, `{"id":"%d","amount":1%s}`, n, extraMembers))
				}
				f.measureRow(row{
					name: shape.name + " " + caller.name, inputSize: size, runDirect: func(n int) { f.callDirect(buildIntent(n)) },
					run: func(n int) {
						f.require(len(f.commitIntent(caller, buildIntent(n)).Result) > minResultSize, "the result is shorter than the requested size")
					},
				})
			}
		}
	}
}

func measurePlans(f *fixture) {
	f.startDefault()
	agent := f.mintAgentToken("dana")
	callers := []caller{f.newBusCaller(f.connectBus(agent)), f.newAPICaller(agent), {"cli", func(intent api.Intent) *api.Operation {
		text := f.encodeIntent(api.Intent{Plan: intent.Plan})
		f.requireNoError(os.WriteFile(filepath.Join(f.Dir, "plan.json"), text[len(`{"plan":`):len(text)-1], 0o600))
		f.runWrit(agent, "run plan.json --key "+intent.Key) // The command succeeds only if every step committed.
		return &api.Operation{State: events.Committed}
	}}}
	for _, shape := range []struct {
		name             string
		maxParallelSteps int
		isChained        bool
		callers          []caller
	}{{"in turn", 1, false, callers}, {"chained", 1, true, callers[:1]}, {"parallel", 64, false, callers[:1]}} {
		for _, caller := range shape.callers {
			for _, stepCount := range []int{100, 1000} {
				plan := &api.Plan{Parallel: shape.maxParallelSteps}
				for i := range stepCount {
					plan.Steps = append(plan.Steps, api.Step{Name: fmt.Sprint("s", i), Tool: "pay", Args: buildArguments(i)})
					if shape.isChained && i > 0 {
						plan.Steps[i].Computed = map[string]string{"after": fmt.Sprintf("steps.s%d.id", i-1)}
					}
				}
				f.measureRow(row{
					name: shape.name + " " + caller.name, inputSize: stepCount, runCount: 1, runDirect: f.newDirectFunc(slices.Repeat([]string{"pay"}, stepCount)...),
					run: func(n int) { f.commitIntent(caller, api.Intent{Plan: plan, Key: fmt.Sprint(n)}) },
				})
			}
		}
	}
}

// measureRetailTasks runs every retail task with the example configuration. The customer approves each write.
func measureRetailTasks(f *fixture) {
	dir := testutil.ResolveDataPath("retail")
	if _, err := os.Stat(dir); err != nil {
		f.report.addNote("retail: skipped because "+dir+" does not exist", false)
		return
	}
	shop, err := retail.Load(dir)
	f.requireNoError(err)
	tasks, err := retail.LoadTasks(dir)
	f.requireNoError(err)
	example, err := os.ReadFile(testutil.ResolvePath("docs", "examples", "retail.yaml"))
	f.requireNoError(err)
	f.writeConfig(serveMCP(shop.NewServer()), "approvals: {hold: 1ms}\n"+string(example))
	f.addNode()
	f.startNode()
	runAllTasks := func(n int, newSender func(user string) func(api.Intent)) {
		for _, task := range tasks {
			send := newSender(task.UserID)
			for i, call := range task.Calls {
				send(api.Intent{Tool: call.Tool, Args: call.Args, Key: fmt.Sprint(n, "/", task.ID, "/", i)})
			}
			f.require(shop.ResetUser(task.UserID).String() == task.ChangedRecords.String(), "task %s did not produce the expected records", task.ID)
		}
	}
	for _, protocol := range []struct {
		name      string
		newCaller func(token string) caller
	}{{"bus", func(token string) caller { return f.newBusCaller(f.connectBus(token)) }}, {"mcp", f.newHTTPMCPCaller}, {"api", f.newAPICaller}} {
		f.measureRow(row{
			name: "all tasks " + protocol.name, runCount: 1,
			runDirect: func(n int) { runAllTasks(n, func(string) func(api.Intent) { return f.callDirect }) },
			run: func(n int) {
				runAllTasks(n, func(user string) func(api.Intent) {
					caller, userToken := protocol.newCaller(f.mintAgentToken(user, "shop:write")), f.mintUserToken(user)
					return func(intent api.Intent) {
						if op := caller.send(intent); op.State == events.AwaitingApproval {
							f.requestAPI(userToken, "POST /v1/operations/"+op.ID+"/approve", nil)
							caller.send(intent)
						}
					}
				})
			},
		})
	}
}

// measureReplicas measures a cluster of three nodes on three NATS servers.
func measureReplicas(f *fixture) {
	f.writeConfig(startToolServer(), defaultConfig)
	f.requireNoError(f.StartNATS(f.ctx, nil))
	for range 3 {
		f.addNode()
	}
	f.requireNoError(cluster.StartAll(f.ctx, f.Nodes...))
	agent := f.mintAgentToken("dana")
	for _, caller := range []caller{f.newBusCaller(f.connectBus(agent)), f.newHTTPMCPCaller(agent), f.newAPICaller(agent)} {
		f.measureRow(row{name: "effect " + caller.name, run: f.newCallFunc(caller, "pay"), runDirect: f.newDirectFunc("pay")})
		f.measureRow(row{name: "effect, 64 callers " + caller.name, callerCount: 64, runCount: 3000, run: f.newCallFunc(caller, "pay"), runDirect: f.newDirectFunc("pay")})
	}
	f.measureIdle("idle, all six processes' CPU", 2*time.Second, false)
}
