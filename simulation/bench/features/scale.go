package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"writ/bus/client"
	"writ/events"
)

// setupCallerCount is the number of concurrent callers that create a scenario's state.
const setupCallerCount = 64

func (f *fixture) delegateGrant(busClient *client.Client) *events.Token {
	token, err := busClient.Delegate(f.ctx, events.Delegation{Actor: "helper", Tools: []string{"pay"}})
	f.requireNoError(err)
	return token
}

// newRevokeFunc returns a row function that delegates a grant and revokes it.
func (f *fixture) newRevokeFunc(busClient *client.Client) func(int) {
	return func(int) { f.requestAPI(f.delegateGrant(busClient).AccessToken, "POST /v1/grants/self/revoke", nil) }
}

func measurePendingApprovals(f *fixture) {
	f.startDefault()
	busClient, dana := f.connectBus(f.mintAgentToken("dana")), f.mintUserToken("dana")
	caller, loadPage, previousSize := f.newBusCaller(busClient), f.signInToConsole(dana), 0
	requestApproval := func(n int) string {
		return f.sendExpecting(events.AwaitingApproval, caller, newIntent("ask", n, buildArguments(n))).ID
	}
	for _, size := range []int{1000, 10_000} {
		for _, r := range []row{
			{name: "ask bus", callerCount: setupCallerCount, runCount: size - previousSize, isPrerequisite: true, run: func(n int) { requestApproval(n) }},
			{name: "effect bus", run: f.newCallFunc(caller, "pay"), runDirect: f.newDirectFunc("pay")},
			{name: "ask and approve api", run: func(n int) { f.requestAPI(dana, "POST /v1/operations/"+requestApproval(n)+"/approve", nil) }},
			{name: "delegate and revoke api", run: f.newRevokeFunc(busClient)},
			{name: "first page api", run: func(int) { f.requestAPI(dana, "GET /v1/approvals", nil) }},
			{name: "inbox page", run: func(int) { loadPage("/") }},
			{name: "status cli", maxLatency: maxCommandLatency, run: func(int) { f.runWrit("", "status") }},
		} {
			r.stateSize = size
			f.measureRow(r)
		}
		f.measureRow(row{name: "approvals cli", inputSize: size, runCount: 1, run: func(int) { f.runWrit(dana, "approvals --json") }})
		previousSize = size
	}
	f.measureIdle("idle with 10000", 2*time.Second, false)
}

func measureGrants(f *fixture) {
	f.startDefault()
	busClient, dana, otherUser := f.connectBus(f.mintAgentToken("dana")), f.mintUserToken("dana"), f.mintUserToken("eve")
	delegateCaller, loadPage, previousSize := f.newBusCaller(f.connectBus(f.delegateGrant(busClient).AccessToken)), f.signInToConsole(dana), 0
	for _, size := range []int{10_000, 100_000} {
		for _, r := range []row{
			{name: "delegate bus", callerCount: setupCallerCount, runCount: size - previousSize, isPrerequisite: true, run: func(int) { f.delegateGrant(busClient) }},
			{name: "delegated effect bus", run: f.newCallFunc(delegateCaller, "pay"), runDirect: f.newDirectFunc("pay")},
			{name: "delegate and revoke api", run: f.newRevokeFunc(busClient)},
			{name: "first page api", run: func(int) { f.requestAPI(dana, "GET /v1/grants", nil) }},
			{name: "first page of another subject api", run: func(int) { f.requestAPI(otherUser, "GET /v1/grants", nil) }},
			{name: "grants page", run: func(int) { loadPage("/grants") }},
		} {
			r.stateSize = size
			f.measureRow(r)
		}
		f.measureRow(row{name: "grants cli", inputSize: size, runCount: 1, run: func(int) { f.runWrit(dana, "grants") }})
		previousSize = size
	}
	f.measureRow(row{name: "revoke the root of all bus", runCount: 1, run: func(int) {
		_, err := busClient.Revoke(f.ctx, "")
		f.requireNoError(err)
	}})
}

func measureTenants(f *fixture) {
	f.startDefault()
	var callers []caller
	for _, size := range []int{100, 1000} {
		previousSize := len(callers)
		for len(callers) < size {
			callers = append(callers, f.newAPICaller(f.mintToken(events.Principal{Tenant: fmt.Sprint("t", len(callers)), Subject: "dana", Actor: "agent"})))
		}
		newRoundRobinFunc := func(callers []caller, tool string) func(int) {
			return func(n int) { f.newCallFunc(callers[n%len(callers)], tool)(n) }
		}
		for _, r := range []row{
			{name: "first effect api", callerCount: 8, runCount: size - previousSize, isPrerequisite: true, run: newRoundRobinFunc(callers[previousSize:], "pay")},
			{name: "effect api", callerCount: setupCallerCount, runCount: 2000, run: newRoundRobinFunc(callers, "pay")},
			{name: "all queued for one upstream api", callerCount: size, runCount: 3000, run: newRoundRobinFunc(callers, "narrow_pay")},
		} {
			r.stateSize, r.runDirect = size, f.newDirectFunc("pay")
			f.measureRow(r)
		}
	}
}

func measureHotObject(f *fixture) {
	f.startDefault()
	agent := f.mintAgentToken("dana")
	for _, caller := range []caller{f.newBusCaller(f.connectBus(agent)), f.newHTTPMCPCaller(agent)} {
		for _, tool := range []struct{ name, tool string }{{"effect", "put"}, {"lookup", "change"}} {
			for _, callerCount := range []int{16, 400} {
				f.measureRow(row{name: tool.name + " " + caller.name + ", callers", stateSize: callerCount, callerCount: callerCount, runCount: 800, runDirect: f.newDirectFunc(tool.tool), run: func(n int) {
					f.commitIntent(caller, newIntent(tool.tool, n, fmt.Appendf(nil, `{"id":"hot","amount":%d}`, n)))
				}})
			}
		}
	}
}

func measureHistory(f *fixture) {
	f.startDefault()
	agent, auditor := f.mintAgentToken("dana"), f.mintUserToken("ada", events.RoleAuditor)
	caller, previousSize := f.newBusCaller(f.connectBus(agent)), 0
	oldestIntent := newIntent("ruled", 0, buildArguments(0))
	f.commitIntent(caller, oldestIntent)
	opID := f.commitIntent(caller, newIntent("ruled", -1, buildArguments(0))).ID // Not the oldest operation, whose history grows with every replay.
	config, err := os.ReadFile(f.ConfigPath)
	f.requireNoError(err)
	f.requireNoError(os.WriteFile(filepath.Join(f.Dir, "other.yaml"), append(config, "  - {when: args.amount > 1000, then: approve}\n"...), 0o600))
	for _, size := range []int{4000, 40_000} {
		loadPage := f.signInToConsole(auditor)
		for _, r := range []row{
			{name: "effect bus", callerCount: setupCallerCount, runCount: size - previousSize, isPrerequisite: true, run: f.newCallFunc(caller, "ruled")},
			{name: "replay of the oldest bus", run: func(int) { f.sendExpecting(events.Committed, caller, oldestIntent) }},
			{name: "explain api", run: func(int) { f.requestAPI(auditor, "GET /v1/audit/operations/"+opID, nil) }},
			{name: "search in vain api", run: func(int) { f.requestAPI(auditor, "GET /v1/audit/records?tool=refund", nil) }},
			{name: "audit page", run: func(int) { loadPage("/audit") }},
			{name: "overview page", run: func(int) { loadPage("/overview") }},
		} {
			r.stateSize = size
			f.measureRow(r)
		}
		for _, commandLine := range []string{"verify", "export SIZE.writ", "verify SIZE.writ", "what-if --config other.yaml", "replay", "log --json"} {
			f.measureRow(row{name: "cli " + commandLine, inputSize: size, runCount: 1, isPrerequisite: commandLine == "export SIZE.writ", run: func(int) {
				f.runWrit("", "audit "+strings.ReplaceAll(commandLine, "SIZE", fmt.Sprint(size)))
			}})
		}
		f.stopNode()
		f.measureRow(row{name: "start", stateSize: size, runCount: 1, isPrerequisite: true, maxLatency: maxStartLatency, run: func(int) { f.startNode() }})
		previousSize = size
	}
	f.measureIdle("idle with 40000", 75*time.Second, true) // An idle server releases memory after one minute.
}
