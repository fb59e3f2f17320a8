package slow

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/toolservers/ledger"
)

func TestStaleFileDoesNotReplaceConfiguration(t *testing.T) {
	t.Parallel()
	bank, s := ledger.Start(t), newClusterFixture(t, "{}")
	writeFile := func(p *cluster.Process, effect string) {
		path := filepath.Join(s.Dir, p.Name+".yaml")
		p.Args[slices.Index(p.Args, "--config")+1] = path
		testutil.RequireNoError(t, os.WriteFile(path, []byte("upstreams: {bank: {url: "+bank.URL+"}}\nrules: [{tools: [echo], then: "+effect+"}]"), 0o600))
	}
	peers := []string{s.AllocateAddress(), s.AllocateAddress(), s.AllocateAddress()}
	for index, name := range []string{"a", "b", "c"} {
		p, err := s.AddMember(name, peers[index], peers)
		testutil.RequireNoError(t, err)
		writeFile(p, "allow")
	}
	s.startProcesses(s.Nodes...)
	a, c := s.Nodes[0], s.Nodes[2]
	expectState := func(step string, expected events.State) {
		t.Helper()
		if response := s.newHTTPClient(s.Nodes[1].Address).CallTool(s.mintToken(), "echo", `{}`); response.State != expected {
			t.Fatalf("after %s: got %s %s, expected %s", step, response.State, response.Reason, expected)
		}
	}
	reload := func(p *cluster.Process, flags ...string) error {
		_, err := s.RunCommand(t.Context(), p.Dir, append([]string{"reload"}, flags...)...)
		return err
	}

	writeFile(a, "deny")
	testutil.RequireNoError(t, reload(a))
	c.Signal(syscall.SIGHUP)
	testutil.WaitUntil(t, "c to handle SIGHUP", func() bool { return strings.Contains(c.ReadLog(), "reloaded") })
	expectState("SIGHUP with the stale file", events.NotStarted)
	if reload(c) == nil {
		t.Error("writ reload accepted the stale file")
	}
	s.stopProcess(c)
	s.startProcesses(c)
	expectState("a restart with the stale file", events.NotStarted)
	s.waitForDoctor(c, false, "differs from the active configuration; active configuration: number")

	writeFile(a, "allow")
	testutil.RequireNoError(t, reload(a))
	expectState("editing the file back", events.Committed)
	writeFile(c, "deny")
	testutil.RequireNoError(t, reload(c))
	testutil.RequireNoError(t, reload(a, "--rollback"))
	expectState("writ reload --rollback", events.Committed)

	writeFile(c, "deny, name: newer")
	s.stopProcess(c)
	s.startProcesses(c)
	expectState("a restart with a newer file", events.NotStarted)
}
