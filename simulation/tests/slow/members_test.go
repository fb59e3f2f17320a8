package slow

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/traffic"
)

// startMembers starts three nodes with all services and embedded NATS servers.
func startMembers(t *testing.T) (s clusterFixture, w *traffic.Fixture, peers []string) {
	s, w = newTrafficCluster(t)
	peers = []string{s.AllocateAddress(), s.AllocateAddress(), s.AllocateAddress()}
	for n, listen := range peers {
		_, err := s.AddMember(fmt.Sprint("member", n), listen, peers)
		testutil.RequireNoError(t, err)
	}
	s.startProcesses(s.Nodes...)
	return s, w, peers
}

func TestClusterToleratesLossOfOneNode(t *testing.T) {
	t.Parallel()
	s, w, _ := startMembers(t)
	f := startLoad(t, w)
	s.waitForDoctor(s.Nodes[0], true, "3 of 3 servers are responding")

	leader, err := s.WaitForLeader(testutil.NewTimeoutContext(t), s.Nodes[0], 0)
	testutil.RequireNoError(t, err)
	others := slices.DeleteFunc(slices.Clone(s.Nodes), func(p *cluster.Process) bool { return p == leader })
	leader.Kill()
	f.waitForProgress()
	s.waitForDoctor(others[0], false, "2 of 3 servers are responding")
	s.waitForMetric(others[0], "writ_nats_servers_missing 1")
	s.waitForMetric(others[0], `writ_partition_copies{partition="0"} 2`)

	// A member must refuse to start as a single node, since its log would diverge.
	args := leader.Args
	leader.Args = args[:slices.Index(args, "--name")]
	s.assertStartFails(leader, "belongs to a member of a cluster")
	leader.Args = args

	// The last node has no majority, and must report that.
	others[1].Kill()
	s.waitForMetric(others[0], `writ_partition_led{partition="0"} 0`)
	s.waitForDoctor(others[0], false, "cannot record anything")
	if status, _ := others[0].SendGet("/readyz"); status == 200 {
		t.Error("a node without a majority is ready")
	}
	if text, err := s.RunCommand(t.Context(), others[0].Dir, "status"); err == nil || !strings.Contains(text, "no leader is responding") {
		t.Errorf("writ status: %s%v", text, err)
	}

	s.startProcesses(s.Nodes...)
	f.waitForProgress()
	f.stop()
	s.waitForDoctor(leader, true, "in sync on 3 of 3")
	v, err := f.Verify(t.Context(), leader)
	if testutil.RequireNoError(t, err); v.UnknownByFinalState[events.OutcomeUnknown] > 0 {
		t.Errorf("unknown outcomes were left: %+v", v)
	}
}

func TestScalingAndRollingRestartCauseNoErrors(t *testing.T) {
	t.Parallel()
	s, w, peers := startMembers(t)
	f := startLoad(t, w)

	listen := s.AllocateAddress()
	fourth, err := s.AddMember("member3", listen, append(peers, listen))
	testutil.RequireNoError(t, err)
	s.startProcesses(fourth)
	s.waitForDoctor(s.Nodes[0], true, "4 of 4 servers are responding")
	_, err = s.RunCommand(t.Context(), fourth.Dir, "cluster", "partitions", "2")
	testutil.RequireNoError(t, err)
	newcomer, err := f.ConnectTenant(t.Context(), "newcomer")
	testutil.RequireNoError(t, err)
	status, err := s.FetchStatus(t.Context(), fourth)
	if testutil.RequireNoError(t, err); len(status.Partitions) != 2 || status.Partitions[1].TenantCount == 0 {
		t.Fatalf("the new partition has no tenant: %+v", status.Partitions)
	}

	for _, p := range s.Nodes {
		s.stopProcess(p)
		s.startProcesses(p)
		s.waitForDoctor(p, true, "in sync on 3 of 3")
		if state, err := f.MakePayment(testutil.NewTimeoutContext(t), newcomer); state != events.Committed {
			t.Fatalf("after the restart of %s, a payment is %s: %v", p.Name, state, err)
		}
	}
	f.assertNoDisruption(fourth)
}
