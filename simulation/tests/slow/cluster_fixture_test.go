package slow

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/harness"
	"writ/simulation/testutil/traffic"
)

// clusterFixture wraps a cluster with methods that fail the test on an error.
type clusterFixture struct {
	*cluster.Cluster
	t *testing.T
}

func wrapCluster(t *testing.T, c *cluster.Cluster) clusterFixture {
	t.Cleanup(func() {
		c.Close()
		for _, p := range c.Nodes {
			if log := p.ReadLog(); t.Failed() && log != "" {
				t.Logf("the log of %s ends:\n%s", p.Name, log[max(0, len(log)-1500):])
			}
		}
	})
	return clusterFixture{c, t}
}

func newClusterFixture(t *testing.T, config string) clusterFixture {
	t.Helper()
	c, err := cluster.New(t.Context(), t.TempDir(), config)
	testutil.RequireNoError(t, err)
	return wrapCluster(t, c)
}

// newTrafficCluster returns a cluster whose tool takes 200 ms, so that a call is always in flight under load.
func newTrafficCluster(t *testing.T) (clusterFixture, *traffic.Fixture) {
	t.Helper()
	w, err := traffic.NewFixture(t.Context(), 200*time.Millisecond, 64)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { w.Close(new(error)) })
	return wrapCluster(t, w.Cluster), w
}

func (f clusterFixture) writeConfig(format string, args ...any) {
	testutil.RequireNoError(f.t, os.WriteFile(f.ConfigPath, fmt.Appendf(nil, format, args...), 0o600))
}

func (f clusterFixture) addNode(name, services string, args ...string) *cluster.Process {
	f.t.Helper()
	p, err := f.AddNode(name, append(args, "--services", services)...)
	testutil.RequireNoError(f.t, err)
	return p
}

func (f clusterFixture) startProcesses(processes ...*cluster.Process) {
	f.t.Helper()
	testutil.RequireNoError(f.t, cluster.StartAll(testutil.NewTimeoutContext(f.t), processes...))
}

func (f clusterFixture) stopProcess(p *cluster.Process) {
	f.t.Helper()
	testutil.RequireNoError(f.t, p.Stop(testutil.NewTimeoutContext(f.t)))
}

func (f clusterFixture) mintToken() string {
	token, err := f.MintAgentToken("default")
	testutil.RequireNoError(f.t, err)
	return token
}

// assertStartFails starts p, and requires it to exit with wantText in its log.
func (f clusterFixture) assertStartFails(p *cluster.Process, wantText string) {
	f.t.Helper()
	before := len(p.ReadLog())
	testutil.RequireNoError(f.t, p.Start())
	testutil.WaitUntil(f.t, p.Name+" to refuse", func() bool { return !p.IsRunning() })
	if output := p.ReadLog()[before:]; !strings.Contains(output, wantText) {
		f.t.Fatalf("%s: want %q in the log, got:\n%s", p.Name, wantText, output)
	}
}

// waitForDoctor waits until writ doctor on p prints wantText, and succeeds if wantSuccess is true or fails otherwise.
func (f clusterFixture) waitForDoctor(p *cluster.Process, wantSuccess bool, wantText string) {
	f.t.Helper()
	testutil.WaitUntil(f.t, fmt.Sprintf("writ doctor on %s to say %q", p.Name, wantText), func() bool {
		text, err := f.RunCommand(f.t.Context(), p.Dir, "doctor")
		return (err == nil) == wantSuccess && strings.Contains(text, wantText)
	})
}

// waitForMetric waits until the metrics of p contain line.
func (f clusterFixture) waitForMetric(p *cluster.Process, line string) {
	f.t.Helper()
	testutil.WaitUntil(f.t, p.Name+" to report "+line, func() bool {
		_, text := p.SendGet("/metrics")
		return strings.Contains(text, "\n"+line+"\n")
	})
}

// newHTTPClient returns a client of the node at address.
func (f clusterFixture) newHTTPClient(address string) *harness.Writ {
	w := harness.New(f.t, "")
	w.URL = "http://" + address
	return w
}

// backgroundLoad sends payments at a constant rate until stop is called.
type backgroundLoad struct {
	*traffic.Load
	t    *testing.T
	stop func()
}

func startLoad(t *testing.T, w *traffic.Fixture) *backgroundLoad {
	t.Helper()
	l, err := traffic.NewLoad(t.Context(), w, 2)
	testutil.RequireNoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	callers.Go(func() { l.RunPayments(ctx, 8, 30) })
	f := &backgroundLoad{l, t, func() { cancel(); callers.Wait() }}
	t.Cleanup(f.stop)
	return f
}

// waitForProgress waits until a new payment has committed in every tenant.
func (l *backgroundLoad) waitForProgress() {
	l.t.Helper()
	_, err := l.WaitForRecovery(l.t.Context())
	testutil.RequireNoError(l.t, err)
}

// assertNoDisruption stops the load, and checks that every call committed once, without an error or a temporary unknown outcome.
func (l *backgroundLoad) assertNoDisruption(console *cluster.Process) {
	l.t.Helper()
	l.waitForProgress()
	l.stop()
	v, err := l.Verify(l.t.Context(), console)
	testutil.RequireNoError(l.t, err)
	if v.ResponsesByState[events.Committed] != v.OperationCount || v.ErrorCount > 0 || v.UnknownCount > 0 {
		l.t.Fatalf("want only committed responses, got %+v", v)
	}
	l.t.Logf("%+v", v)
}
