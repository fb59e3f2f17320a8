package slow

import (
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
)

func TestMembersRecoverFromWriteErrors(t *testing.T) {
	t.Parallel()
	s, w, _ := startMembers(t)
	f := startLoad(t, w)
	leader, err := s.WaitForLeader(testutil.NewTimeoutContext(t), s.Nodes[0], 0)
	testutil.RequireNoError(t, err)
	for _, failing := range [][]*cluster.Process{{leader}, s.Nodes} {
		var restores []func()
		for _, node := range failing {
			restores = append(restores, testutil.SetSoftLimit(t, node.PID(), unix.RLIMIT_FSIZE, 0))
		}
		testutil.WaitUntil(t, "a member to report the write error", func() bool {
			for _, node := range failing {
				if status, body := node.SendGet("/readyz"); status == http.StatusServiceUnavailable && strings.Contains(body, "file too large") {
					return true
				}
			}
			return false
		})
		for _, restoreLimit := range restores {
			restoreLimit()
		}
		for _, node := range s.Nodes {
			testutil.WaitUntil(t, "every member to be ready", func() bool {
				status, _ := node.SendGet("/readyz")
				return status == http.StatusOK
			})
		}
		f.waitForProgress()
		s.waitForMetric(leader, `writ_partition_copies{partition="0"} 3`)
	}
	f.stop()
	verdict, err := f.Verify(t.Context(), leader)
	if testutil.RequireNoError(t, err); verdict.UnknownByFinalState[events.OutcomeUnknown] > 0 {
		t.Errorf("unknown outcomes remain: %+v", verdict)
	}
}
