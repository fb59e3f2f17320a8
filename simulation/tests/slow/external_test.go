package slow

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

func TestServiceReplacementCausesNoErrors(t *testing.T) {
	t.Parallel()
	s, w := newTrafficCluster(t)
	testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), nil))
	services := []string{"executor", "planner", "policy", "audit", "gateway"}
	for _, service := range services {
		s.addNode(service+"-old", service)
	}
	old, console := slices.Clone(s.Nodes), s.addNode("console", "console", "--log-format", "json")
	s.startProcesses(s.Nodes...)
	f := startLoad(t, w)
	for n, service := range services {
		s.startProcesses(s.addNode(service+"-new", service))
		s.stopProcess(old[n])
		f.waitForProgress()
	}
	gateway := s.Nodes[len(s.Nodes)-1]
	if a := s.newHTTPClient(gateway.Address).CallTool(s.mintToken(), "pay", `{"id":"mcp"}`, `"writ/key":"mcp"`); a.State != events.Committed {
		t.Errorf("got %v", a.HTTPResponse)
	}
	for _, server := range s.NATSServers {
		s.stopProcess(server)
		s.startProcesses(server)
		s.waitForDoctor(gateway, true, "in sync on 3 of 3")
	}
	f.assertNoDisruption(console)

	for line := range strings.Lines(console.ReadLog()) {
		if !strings.HasPrefix(line, "--- started") && harness.DecodeJSON[struct {
			Level string `json:"level"`
		}](t, line).Level == "" {
			t.Errorf("a line of the log has no level: %s", line)
		}
	}
}

func TestUnsafeClusterIsRefused(t *testing.T) {
	t.Parallel()
	s, w := newTrafficCluster(t)
	const sync = "sync_interval: always"
	testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), func(config string) string { return strings.Replace(config, sync, "sync_interval: 2m", 1) }))
	p := s.addNode("all", "planner,policy,executor,console,audit")
	s.assertStartFails(p, "a power failure would lose; set "+sync)
	rewrite := func(server *cluster.Process, from, to string) {
		text, err := os.ReadFile(server.Dir + ".conf")
		testutil.RequireNoError(t, err)
		server.Kill()
		testutil.RequireNoError(t, os.WriteFile(server.Dir+".conf", []byte(strings.Replace(string(text), from, to, 1)), 0o600))
	}
	for _, server := range s.NATSServers {
		rewrite(server, "sync_interval: 2m", sync)
	}
	s.startProcesses(s.NATSServers...)

	args := p.Args
	p.Args = args[:slices.Index(args, "--nats-ca")]
	s.assertStartFails(p, "certificate")
	p.Args = args

	foreignNode := s.addNode("stranger", "planner")
	testutil.RequireNoError(t, os.RemoveAll(foreignNode.Dir))
	s.assertStartFails(foreignNode, "has no keyring")
	_, err := s.RunCommand(t.Context(), foreignNode.Dir, "keys", "init")
	testutil.RequireNoError(t, err)
	s.assertStartFails(foreignNode, "must have the accounts that `writ cluster config` prints")

	// A server that restarts with an unsafe setting makes running nodes refuse new calls, until it is corrected.
	s.startProcesses(p)
	f := startLoad(t, w)
	rewrite(s.NATSServers[2], sync, "sync_interval: 2m")
	s.startProcesses(s.NATSServers[2])
	s.waitForDoctor(p, false, "nats2: the server acknowledges writes that a power failure would lose")
	s.waitForMetric(p, "writ_room 0")
	if r := s.newHTTPClient(p.Address).SendHTTP(s.mintToken(), "POST", "/v1/intents", `{"tool":"pay","key":"shed","args":{"id":"shed"}}`); !strings.Contains(string(r.Body), "overloaded") || w.Payments.CountPayments("shed") > 0 {
		t.Errorf("got %v", r)
	}
	rewrite(s.NATSServers[2], "sync_interval: 2m", sync)
	s.startProcesses(s.NATSServers[2])
	f.assertNoDisruption(p)
}

func TestExecutorNeedsOnlyItsOwnSecrets(t *testing.T) {
	t.Parallel()
	banks := map[string]*ledger.Ledger{"east": ledger.Start(t), "west": ledger.Start(t)}
	s := newClusterFixture(t, fmt.Sprintf(`
upstreams:
  east: {url: %q, prefix: east_, headers: {Authorization: "Bearer ${east}"}}
  west: {url: %q, prefix: west_, headers: {Authorization: "Bearer ${west}"}}
rules: [{then: allow}]`, banks["east"].URL, banks["west"].URL))
	testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), nil))
	formatSecret := func(name string) string { return "a-secret-of-the-" + name + "-bank" }
	front, executors := s.addNode("front", "gateway,policy"), map[string]*cluster.Process{}
	for name := range banks {
		executors[name] = s.addNode(name, "executor", "--upstreams", name)
		executors[name].Env = []string{name + "=" + formatSecret(name)}
	}
	s.startProcesses(front, executors["east"])
	s.waitForDoctor(front, false, "no executor serves west")
	s.waitForMetric(front, "writ_upstreams_unserved 1")
	s.startProcesses(executors["west"])

	unrestricted := s.addNode("greedy", "executor")
	unrestricted.Env = executors["east"].Env
	s.assertStartFails(unrestricted, "west")

	gateway, token := s.newHTTPClient(front.Address), s.mintToken()
	for name, bank := range banks {
		testutil.WaitUntil(t, "the tools of "+name, func() bool { return strings.Contains(string(gateway.SendMCP(token, "tools/list").Result), name+"_pay") })
		if a := gateway.CallTool(token, name+"_pay", `{"id":"1"}`); a.State != events.Committed || bank.ListCalls()[0].Header.Get("Authorization") != "Bearer "+formatSecret(name) {
			t.Errorf("%s got %v, and answered %v", name, bank.ListCalls(), a.HTTPResponse)
		}
	}
	// The east executor must not run calls for the west upstream.
	s.stopProcess(executors["west"])
	go func() { _, _ = gateway.TryCallTool(token, "west_pay", `{"id":"2"}`) }() // The outcome is checked at the ledger.
	s.waitForMetric(front, `writ_open_operations{state="pending"} 1`)
	if a := gateway.CallTool(token, "east_pay", `{"id":"2"}`); a.State != events.Committed || banks["west"].CountReceived("pay", "2") > 0 {
		t.Errorf("got %v", a.HTTPResponse)
	}
	s.startProcesses(executors["west"])
	testutil.WaitUntil(t, "the call that waited", func() bool { return banks["west"].CountCommitted("pay", "2") == 1 })

	s.Close()
	testutil.RequireNoError(t, filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		if strings.Contains(string(text), formatSecret("east")) || strings.Contains(string(text), formatSecret("west")) {
			t.Errorf("%s holds a secret", path)
		}
		return err
	}))
}
