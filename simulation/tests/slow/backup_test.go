package slow

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"writ/bus/datadir"
	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/traffic"
)

// assertCommandOutput runs a command on the data directory of p, and requires it to succeed with wantText in its output.
func (f clusterFixture) assertCommandOutput(p *cluster.Process, wantText string, args ...string) {
	f.t.Helper()
	if text, err := f.RunCommand(testutil.NewTimeoutContext(f.t), p.Dir, args...); err != nil || !strings.Contains(text, wantText) {
		f.t.Fatalf("want %q of writ %s, got %s%v", wantText, args[0], text, err)
	}
}

// assertCommandFails runs a command on the data directory of p, and requires it to fail with wantText in its error.
func (f clusterFixture) assertCommandFails(p *cluster.Process, wantText string, args ...string) {
	f.t.Helper()
	if text, err := f.RunCommand(testutil.NewTimeoutContext(f.t), p.Dir, args...); err == nil || !strings.Contains(err.Error(), wantText) {
		f.t.Fatalf("want %q of writ %s, got %s%v", wantText, args[0], text, err)
	}
}

// shareArchive creates a directory, links it as the archive directory of each node, and returns its path.
func (f clusterFixture) shareArchive(nodes ...*cluster.Process) (shared string) {
	shared = f.t.TempDir()
	for _, p := range nodes {
		testutil.RequireNoError(f.t, os.Symlink(shared, filepath.Join(p.Dir, "archive")))
	}
	return shared
}

// getClusterFlags returns the flags of p that connect it to its cluster.
func getClusterFlags(p *cluster.Process) (flags []string) {
	for i, arg := range p.Args {
		if slices.Contains([]string{"--nats", "--nats-ca", "--name", "--peers", "--peer-listen"}, arg) {
			flags = append(flags, arg, p.Args[i+1])
		}
	}
	return flags
}

// assertPayment sends a payment with key in tenant, and requires the state want and a matching payment count at the tool.
func (f clusterFixture) assertPayment(w *traffic.Fixture, tenant, key string, want events.State) {
	f.t.Helper()
	token, err := f.MintAgentToken(tenant)
	testutil.RequireNoError(f.t, err)
	caller, err := f.Connect(testutil.NewTimeoutContext(f.t), token)
	testutil.RequireNoError(f.t, err)
	defer caller.Close()
	op, err := caller.Do(testutil.NewTimeoutContext(f.t), traffic.NewPaymentIntent(key))
	if testutil.RequireNoError(f.t, err); op.State != want || want.HasTakenEffect() != (w.Payments.CountPayments(key) == 1) {
		f.t.Fatalf("%s is %s %s, and was paid %d times", key, op.State, op.Reason, w.Payments.CountPayments(key))
	}
}

// TestClusterRestoresFromBackup follows the documented procedure, for embedded and external NATS.
func TestClusterRestoresFromBackup(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (clusterFixture, *traffic.Fixture){
		"members": func(t *testing.T) (clusterFixture, *traffic.Fixture) { s, w, _ := startMembers(t); return s, w },
		"external": func(t *testing.T) (clusterFixture, *traffic.Fixture) {
			s, w := newTrafficCluster(t)
			testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), nil))
			const all = "gateway,planner,policy,executor,audit,console"
			s.startProcesses(s.addNode("one", all), s.addNode("two", all))
			return s, w
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, w := start(t)
			first, last, backup := s.Nodes[0], s.Nodes[len(s.Nodes)-1], filepath.Join(s.Dir, "backup")
			s.assertCommandOutput(first, "", "cluster", "partitions", "2")
			f := startLoad(t, w)
			s.assertPayment(w, "tenant1", "archived", events.Committed)
			s.assertCommandFails(first, "one shared directory", "archive", "--older-than", "0s")
			testutil.RequireNoError(t, os.RemoveAll(filepath.Join(first.Dir, "archive")))
			s.shareArchive(s.Nodes...)
			s.assertCommandOutput(first, "partition 1: moved", "archive", "--older-than", "0s")
			s.assertPayment(w, "tenant0", "live", events.Committed)
			s.assertCommandOutput(last, "valid backup", "backup", backup)
			f.waitForProgress()
			f.stop()
			s.assertCommandOutput(last, "verified", "audit", "verify")
			s.assertCommandOutput(first, "", "erase", "--tenant", "tenant1", "--subject", "dana")

			for _, p := range slices.Concat(s.Nodes, s.NATSServers) {
				p.Kill()
			}
			restore := append([]string{"restore", backup}, getClusterFlags(last)...)
			for _, p := range s.Nodes {
				testutil.RequireNoError(t, os.Rename(p.Dir, p.Dir+".old"))
				testutil.RequireNoError(t, os.CopyFS(filepath.Join(p.Dir, "keys"), os.DirFS(filepath.Join(p.Dir+".old", "keys"))))
				restore = append(restore, "--erasures", datadir.ErasuresPath(p.Dir+".old"))
			}
			s.shareArchive(s.Nodes...)
			for _, p := range s.NATSServers {
				testutil.RequireNoError(t, os.Rename(p.Dir, p.Dir+".old"))
			}
			if s.startProcesses(s.NATSServers...); s.NATSServers == nil {
				for _, p := range s.Nodes[:2] {
					p.Args = append(p.Args, "--services", "none")
					testutil.RequireNoError(t, p.Start())
				}
			}
			s.assertCommandOutput(last, "1 later erasure applied again", restore...)
			s.assertCommandFails(last, "the cluster already holds a log", append(restore, "--replace")...)
			for _, p := range s.Nodes {
				if p.IsRunning() {
					s.stopProcess(p)
					p.Args = p.Args[:len(p.Args)-2]
				}
			}
			s.startProcesses(s.Nodes...)

			for _, tenant := range []string{"tenant0", "tenant1"} {
				s.assertPayment(w, tenant, "held "+tenant, events.NotStarted)
			}
			s.assertCommandOutput(first, "resumed", "resume", "--effects")
			s.assertPayment(w, "tenant1", "archived", events.Committed)
			s.assertPayment(w, "tenant0", "live", events.Committed)
			s.assertPayment(w, "tenant1", "new", events.Committed)
			s.assertCommandOutput(first, "(erased)", "audit", "log", "--disclose", "--tenant", "tenant1")
			s.assertCommandOutput(first, "verified", "audit", "verify")
			s.assertCommandOutput(first, " 0 different", "audit", "replay")
		})
	}
}

func TestNewNodeStartsFromSharedSnapshot(t *testing.T) {
	s, w := newTrafficCluster(t)
	testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), nil))
	front, old, newNode := s.addNode("front", "planner,executor,audit,console"), s.addNode("old", "policy"), s.addNode("young", "policy")
	shared := s.shareArchive(front, old)
	s.startProcesses(front, old)
	s.assertPayment(w, "default", "early", events.Committed)
	s.assertCommandOutput(front, "partition 0: moved", "archive", "--older-than", "0s")

	s.assertStartFails(newNode, "which all nodes of a cluster must share")
	testutil.RequireNoError(t, os.Symlink(shared, filepath.Join(newNode.Dir, "archive")))
	s.startProcesses(newNode)
	s.stopProcess(old)
	s.assertPayment(w, "default", "early", events.Committed)
	if !strings.Contains(newNode.ReadLog(), "starting from a snapshot") {
		t.Error("the new node read the whole log")
	}
}

func TestClusterRotatesKeysUnderLoad(t *testing.T) {
	s, w, _ := startMembers(t)
	f, first := startLoad(t, w), s.Nodes[0]
	s.assertCommandFails(first, "--prepare", "keys", "rotate")
	for step, args := range [][]string{{"keys", "rotate", "--prepare"}, {"keys", "rotate"}} {
		signs := fmt.Sprint("signs with generation ", step+1)
		s.assertCommandOutput(first, signs, args...)
		keyring, err := os.ReadFile(datadir.KeyringPath(first.Dir))
		testutil.RequireNoError(t, err)
		token, err := s.RunCommand(t.Context(), first.Dir, "token", "--subject", "dana", "--actor", "load")
		testutil.RequireNoError(t, err)
		for _, p := range s.Nodes[1:] {
			if response := s.newHTTPClient(p.Address).SendMCP(strings.TrimSpace(token), "tools/list"); response.Result == nil {
				t.Fatalf("%s refused the first node's token: %s", p.Name, response.HTTPResponse)
			}
			testutil.RequireNoError(t, os.WriteFile(datadir.KeyringPath(p.Dir), keyring, 0o600))
			s.assertCommandOutput(p, signs, "keys", "reload")
		}
	}
	f.assertNoDisruption(s.Nodes[1])
}
