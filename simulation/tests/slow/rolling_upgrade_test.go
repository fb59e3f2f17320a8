package slow

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
)

// restartWith stops node, and starts it again from the binary at program.
func (f clusterFixture) restartWith(node *cluster.Process, program string) {
	f.t.Helper()
	f.stopProcess(node)
	node.Program = program
	f.startProcesses(node)
}

// waitForStatus waits until the output of writ status on node contains expected.
func (f clusterFixture) waitForStatus(node *cluster.Process, expected string) {
	f.t.Helper()
	testutil.WaitUntil(f.t, fmt.Sprintf("writ status on %s to contain %q", node.Name, expected), func() bool {
		output, _ := f.RunCommand(f.t.Context(), node.Dir, "status") // it fails while a partition has no leader
		return strings.Contains(strings.Join(strings.Fields(output), " "), expected)
	})
}

func (f clusterFixture) assertBackupFormat(node *cluster.Process, expected string) {
	f.t.Helper()
	path := filepath.Join(f.t.TempDir(), "backup")
	_, err := f.RunCommand(f.t.Context(), node.Dir, "backup", "--unencrypted", path)
	if testutil.RequireNoError(f.t, err); readBundleFormat(f.t, path) != expected {
		f.t.Errorf("the backup of %s is a %s, expected %s", node.Name, readBundleFormat(f.t, path), expected)
	}
}

// assertRefusesFormat2Intents checks that node refuses the members of an intent that an older leader would ignore.
func (f clusterFixture) assertRefusesFormat2Intents(node *cluster.Process) {
	f.t.Helper()
	client, token := f.newHTTPClient(node.Address), f.mintToken()
	for _, members := range []string{`"run":"r","turn":"t"`, `"dry_run":true`} {
		response := client.SendHTTP(token, "POST", "/v1/intents", `{"tool":"pay","args":{},"key":"k",`+members+`}`)
		if !strings.Contains(string(response.Body), "requires log format 2") {
			f.t.Errorf("%s: expected a refusal that names format 2, got %s", members, response)
		}
	}
}

func TestMembersUpgradeUnderLoadAndSwitchFormat(t *testing.T) {
	t.Parallel()
	oldBinary, newBinary := findFormat1Binary(t), testutil.RequireWritBinary(t)
	s, fixture := newTrafficCluster(t)
	testutil.RequireNoError(t, s.InitKeys(t.Context(), oldBinary))
	peers := []string{s.AllocateAddress(), s.AllocateAddress(), s.AllocateAddress()}
	for i, listen := range peers {
		member, err := s.AddMember(fmt.Sprint("member", i), listen, peers)
		testutil.RequireNoError(t, err)
		member.Program = oldBinary
	}
	s.startProcesses(s.Nodes...)
	load := startLoad(t, fixture)
	first, last := s.Nodes[0], s.Nodes[2]

	for _, member := range s.Nodes[:2] {
		s.restartWith(member, newBinary)
		s.waitForDoctor(member, true, "in sync on 3 of 3")
		load.waitForProgress()
	}
	s.waitForDoctor(first, true, "1; the switch to 2 waits for the upgrade of member member2")
	s.assertBackupFormat(first, "writ backup 1")
	s.assertRefusesFormat2Intents(first)

	// An offline member blocks the upgrade to format 2, because it may restart with the old binary.
	s.stopProcess(last)
	s.waitForStatus(first, "format 1; the switch to 2 waits for 1 of 3 NATS servers to respond")
	load.waitForProgress()
	s.startProcesses(last)
	s.waitForDoctor(first, true, "in sync on 3 of 3")
	s.waitForStatus(first, "format 1; the switch to 2 waits for the upgrade of member member2")

	s.restartWith(last, newBinary)
	for _, member := range s.Nodes {
		s.waitForStatus(member, "format 2")
	}
	load.assertNoDisruption(first)
	s.waitForDoctor(first, true, "in sync on 3 of 3")
	s.assertBackupFormat(last, "writ backup 2")
	replay, err := s.RunCommand(t.Context(), first.Dir, "audit", "replay", "--json")
	testutil.RequireNoError(t, err)
	assertReplayPasses(t, replay)

	s.stopProcess(last)
	last.Program = oldBinary
	s.assertStartFails(last, "upgrade writ")
}

func TestExternalClusterSwitchesFormatAfterLastOldNode(t *testing.T) {
	t.Parallel()
	oldBinary := findFormat1Binary(t)
	s, _ := newTrafficCluster(t)
	testutil.RequireNoError(t, s.InitKeys(t.Context(), oldBinary))
	testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), nil))
	oldNode, newNode := s.addNode("old", "policy,executor"), s.addNode("new", "policy,executor")
	oldNode.Program = oldBinary
	s.startProcesses(oldNode)
	s.startProcesses(newNode)
	s.waitForStatus(newNode, "format 1; the switch to 2 waits for the upgrade of a node at 127.0.0.1")

	s.stopProcess(oldNode)
	s.waitForStatus(newNode, "in case an older node is only restarting")
	s.startProcesses(oldNode)

	oldNode.Kill()
	s.waitForStatus(newNode, "format 2")
	s.assertStartFails(oldNode, "upgrade writ")
}

func TestNewClusterStartsInNewestFormat(t *testing.T) {
	t.Parallel()
	s, _ := newTrafficCluster(t)
	peers := []string{s.AllocateAddress(), s.AllocateAddress(), s.AllocateAddress()}
	for i, services := range []string{"policy,executor", "policy", "none"} {
		_, err := s.AddMember(fmt.Sprint("member", i), peers[i], peers, "--services", services)
		testutil.RequireNoError(t, err)
	}
	s.startProcesses(s.Nodes...)
	s.assertBackupFormat(s.Nodes[0], "writ backup 2")
	// A member without services does not read the log, and must still detect the switch.
	s.waitForStatus(s.Nodes[2], "format 2")
	s.assertBackupFormat(s.Nodes[2], "writ backup 2")
}
