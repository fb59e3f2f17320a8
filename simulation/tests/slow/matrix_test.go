package slow

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	_ "modernc.org/sqlite"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
	"writ/services/owner"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/fault"
	"writ/simulation/toolservers/ledger"
)

const (
	// toolTimeout is longer than the setup of any fault case. outageDuration is longer than the heartbeat timeout of an executor.
	toolTimeout    = 25 * time.Second
	outageDuration = 7 * time.Second
)

// callPhase is the progress of a call at the time of the fault.
type phase string

const (
	// beforeSend is recorded as started, but the executor has not received the entry.
	beforeSend phase = "before the send"
	// duringSend has reached the tool, which has not committed it.
	duringSend  phase = "during the send"
	afterCommit phase = "after the commit"
	// beforeRecord has a result, but the leader has not received the executor's report.
	beforeRecord phase = "before the record"
)

// matrixFixture is a cluster with one process for each service, and a controllable proxy link in each connection.
type matrixFixture struct {
	clusterFixture
	linksByName map[string]*cluster.Link
	nodesByName map[string]*cluster.Process
	// plainLedger cannot be reconciled; ownerKitLedger uses the owner kit.
	plainLedger, ownerKitLedger *ledger.Ledger
	db                          *sql.DB
	token                       string
	mcpGateway                  *harness.Writ
	// caller connects through a link, and observer connects directly.
	caller, observer *client.Client
}

// routeThroughLink returns the comma-separated URLs that reach urls through the link name.
func (m *matrixFixture) routeThroughLink(name string, urls ...string) string {
	if m.linksByName[name] == nil {
		m.linksByName[name] = new(cluster.Link)
		m.t.Cleanup(m.linksByName[name].Close)
	}
	var proxied []string
	for _, address := range urls {
		u, err := url.Parse(address)
		testutil.RequireNoError(m.t, err)
		u.Host, err = m.linksByName[name].AddTarget(u.Host)
		testutil.RequireNoError(m.t, err)
		proxied = append(proxied, u.String())
	}
	return strings.Join(proxied, ",")
}

func newMatrixFixture(t *testing.T) *matrixFixture {
	m := &matrixFixture{clusterFixture: newClusterFixture(t, ""), linksByName: map[string]*cluster.Link{}, nodesByName: map[string]*cluster.Process{}, plainLedger: ledger.Start(t), ownerKitLedger: ledger.New(t)}
	ctx := testutil.NewTimeoutContext(t)
	testutil.RequireNoError(t, m.StartNATS(ctx, nil))
	for _, services := range []string{"gateway", "planner", "policy", "executor", "console,audit"} {
		name, _, _ := strings.Cut(services, ",")
		p := m.addNode(name, services)
		p.Args[slices.Index(p.Args, "--nats")+1], m.nodesByName[name] = m.routeThroughLink(name+"-nats", m.NATSURLs...), p
	}

	var err error
	m.db, err = sql.Open("sqlite", filepath.Join(t.TempDir(), "kit.db")+"?_pragma=busy_timeout(60000)")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = m.db.Close() })
	kitAddress := m.AllocateAddress()
	kitURL := m.routeThroughLink("executor-tool", "http://"+kitAddress+"/mcp")
	tools, err := m.ownerKitLedger.NewOwnerKitServer(ctx, owner.Options{DB: m.db, Writ: "http://" + m.nodesByName["console"].Address, Audience: kitURL})
	testutil.RequireNoError(t, err)
	m.ownerKitLedger.Serve(t, tools, kitAddress)
	m.writeConfig(`
upstreams:
  plain: {url: %q, prefix: plain_, timeout: %s}
  kit: {url: %q, prefix: kit_, timeout: %[2]s, owner_kit: true}
rules: [{then: allow}]`, m.routeThroughLink("executor-tool", m.plainLedger.URL), toolTimeout, kitURL)
	m.startProcesses(m.Nodes...)

	m.token = m.mintToken()
	m.mcpGateway = m.newHTTPClient(strings.TrimPrefix(m.routeThroughLink("caller-gateway", "http://"+m.nodesByName["gateway"].Address), "http://"))
	m.caller, err = client.Connect(ctx, m.routeThroughLink("caller-nats", m.NATSURLs...), m.token, nats.RootCAs(m.CertPath))
	testutil.RequireNoError(t, err)
	t.Cleanup(m.caller.Close)
	m.observer, err = m.Connect(ctx, m.token)
	testutil.RequireNoError(t, err)
	t.Cleanup(m.observer.Close)
	return m
}

// matrixPayment is one payment of the matrix. Its id is also its idempotency key.
type matrixPayment struct {
	id                    string
	phase                 phase
	usesOwnerKit, usesMCP bool
	// reportedState is the first outcome that its caller received.
	reportedState events.State
}

func (p *matrixPayment) getToolName() string {
	return map[bool]string{false: "plain_pay", true: "kit_pay"}[p.usesOwnerKit]
}

func (m *matrixFixture) getLedger(c *matrixPayment) *ledger.Ledger {
	return map[bool]*ledger.Ledger{false: m.plainLedger, true: m.ownerKitLedger}[c.usesOwnerKit]
}

func (m *matrixFixture) countPayments(c *matrixPayment) (n int) {
	if !c.usesOwnerKit {
		return m.plainLedger.CountCommitted("pay", c.id)
	}
	testutil.RequireNoError(m.t, m.db.QueryRow(`SELECT COUNT(*) FROM payments WHERE id = $1`, c.id).Scan(&n))
	return n
}

// payUntilOutcome retries the payment with the same key until it has an outcome.
func (m *matrixFixture) payUntilOutcome(ctx context.Context, c *matrixPayment) {
	args := fmt.Sprintf(`{"id":%q}`, c.id)
	for ; ctx.Err() == nil && (c.reportedState == "" || c.reportedState.IsRunning()); time.Sleep(50 * time.Millisecond) {
		if c.usesMCP {
			if a, _ := m.mcpGateway.TryCallTool(m.token, c.getToolName(), args, fmt.Sprintf(`"writ/key":%q`, c.id)); a.ID != "" {
				c.reportedState = a.State
			}
		} else if op, err := m.caller.Do(ctx, api.Intent{Tool: c.getToolName(), Args: []byte(args), Key: c.id}); err == nil {
			c.reportedState = op.State
		}
	}
}

func (m *matrixFixture) waitForOperation(c *matrixPayment, description string, done func(*api.Operation) bool) (op *api.Operation) {
	m.t.Helper()
	testutil.WaitUntil(m.t, c.id+" "+description, func() bool {
		var err error
		op, err = m.observer.Find(testutil.NewTimeoutContext(m.t), c.id)
		return err == nil && done(op)
	})
	return op
}

// faultCase is one fault. inject causes it, and then calls release, which unblocks the tools.
type faultCase struct {
	name   string
	inject func(m *matrixFixture, release func())
	// unknownPhases are the phases in which the outcome may stay unknown without the owner kit.
	unknownPhases []phase
}

// preparePayments brings one payment for each protocol and tool to each phase.
func (m *matrixFixture) preparePayments(ctx context.Context, name string, callers *sync.WaitGroup) (payments []*matrixPayment) {
	add := func(at phase, f fault.Fault) []*matrixPayment {
		for n := range 4 {
			c := &matrixPayment{phase: at, usesOwnerKit: n&1 != 0, usesMCP: n&2 != 0}
			c.id = fmt.Sprintf("%s/%s/kit=%t/mcp=%t", name, at, c.usesOwnerKit, c.usesMCP)
			m.getLedger(c).InjectFaults("pay", c.id, f)
			callers.Go(func() { m.payUntilOutcome(ctx, c) })
			payments = append(payments, c)
		}
		return payments[len(payments)-4:]
	}
	add(duringSend, fault.StallBefore)
	add(afterCommit, fault.StallAfter)
	answered := add(beforeRecord, fault.StallAfter)
	for _, c := range payments {
		testutil.WaitUntil(m.t, c.id+" to reach its tool", func() bool {
			return m.getLedger(c).CountReceived("pay", c.id) > 0 && (c.phase == duringSend || m.countPayments(c) > 0)
		})
	}
	m.linksByName["executor-nats"].SetState(cluster.LinkStalled)
	for _, c := range answered {
		m.getLedger(c).ReleaseStalls("pay", c.id)
	}
	for _, c := range add(beforeSend, "") {
		m.waitForOperation(c, "to start", func(op *api.Operation) bool { return op.State != events.Pending })
	}
	time.Sleep(200 * time.Millisecond) // The executor's receipt of the results is not observable.
	return payments
}

func (m *matrixFixture) runCase(r faultCase) {
	ctx, cancel := context.WithTimeout(m.t.Context(), 2*testutil.WaitTimeout)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer cancel()
	payments := m.preparePayments(ctx, r.name, &callers)
	r.inject(m, func() {
		for _, c := range payments {
			m.getLedger(c).ReleaseStalls("pay", c.id)
		}
	})
	for _, link := range m.linksByName {
		link.SetState(cluster.LinkOpen)
	}
	m.startProcesses(slices.Concat(m.NATSServers, m.Nodes)...)
	callers.Wait()
	outcomes := map[events.State]int{}
	for _, c := range payments {
		knowable := c.usesOwnerKit || !slices.Contains(r.unknownPhases, c.phase)
		op := m.waitForOperation(c, "to settle", func(op *api.Operation) bool {
			return !op.State.IsRunning() && (op.State != events.OutcomeUnknown || !knowable)
		})
		outcomes[op.State]++
		switch paid, received := m.countPayments(c), m.getLedger(c).CountReceived("pay", c.id); {
		case received > 1 || paid > 1:
			m.t.Errorf("%s reached its tool %d times, and was paid %d times", c.id, received, paid)
		case op.State == events.OutcomeUnknown:
		case op.State == events.Committed && (paid != 1 || op.Result == nil), op.State == events.NotStarted && paid != 0,
			op.State != events.Committed && op.State != events.NotStarted:
			m.t.Errorf("%s is %s with the result %s, and was paid %d times", c.id, op.State, op.Result, paid)
		}
		if c.reportedState != op.State && c.reportedState != events.OutcomeUnknown {
			m.t.Errorf("%s is %s, and its caller was told %q", c.id, op.State, c.reportedState)
		}
	}
	m.t.Logf("%s: %v", r.name, outcomes)
}

func newKillCase(service string, unknownPhases ...phase) faultCase {
	return faultCase{"kill " + service, func(m *matrixFixture, release func()) {
		m.nodesByName[service].Kill()
		if service == "executor" { // Discard the reports that the killed executor had sent.
			m.linksByName["executor-nats"].SetState(cluster.LinkDisconnected)
		}
		m.linksByName["executor-nats"].SetState(cluster.LinkOpen)
		release()
		time.Sleep(time.Second)
	}, unknownPhases}
}

var linkStateNames = map[cluster.LinkState]string{cluster.LinkDisconnected: "cut ", cluster.LinkStalled: "stall "}

func newLinkCase(link string, state cluster.LinkState, duration time.Duration, unknownPhases ...phase) faultCase {
	return faultCase{linkStateNames[state] + link, func(m *matrixFixture, release func()) {
		if m.linksByName[link].SetState(state); link != "executor-nats" {
			m.linksByName["executor-nats"].SetState(cluster.LinkOpen)
		}
		release()
		time.Sleep(duration)
	}, unknownPhases}
}

// newStreamLeaderCase applies inject to the NATS server that leads the log, for outageDuration.
func newStreamLeaderCase(name string, inject func(m *matrixFixture, server int)) faultCase {
	return faultCase{name, func(m *matrixFixture, release func()) {
		server, err := m.WaitForStreamLeader(testutil.NewTimeoutContext(m.t), 0)
		testutil.RequireNoError(m.t, err)
		inject(m, server)
		m.linksByName["executor-nats"].SetState(cluster.LinkOpen)
		release()
		time.Sleep(outageDuration)
		m.SetLinkState(server, cluster.LinkOpen)
	}, nil}
}

func TestFaultMatrix(t *testing.T) {
	t.Parallel()
	allPhases := []phase{beforeSend, duringSend, afterCommit, beforeRecord}
	groups := map[string][]faultCase{"kill": {
		newKillCase("gateway"), newKillCase("planner"), newKillCase("policy"), newKillCase("console"), newKillCase("executor", allPhases...),
		newStreamLeaderCase("kill nats", func(m *matrixFixture, server int) { m.NATSServers[server].Kill() }),
	}}
	for state, verb := range linkStateNames {
		duration := map[cluster.LinkState]time.Duration{cluster.LinkDisconnected: time.Second, cluster.LinkStalled: outageDuration}[state]
		rows := []faultCase{newStreamLeaderCase(verb+"nats-nats", func(m *matrixFixture, server int) { m.SetLinkState(server, state) })}
		for _, link := range []string{"caller-gateway", "caller-nats", "gateway-nats", "planner-nats", "policy-nats", "executor-nats"} {
			rows = append(rows, newLinkCase(link, state, duration))
		}
		groups[strings.TrimSpace(verb)] = rows
	}
	groups["kill"] = append(groups["kill"], newLinkCase("executor-tool", cluster.LinkStalled, toolTimeout+time.Second, allPhases...))
	groups["cut"] = append(groups["cut"], newLinkCase("executor-tool", cluster.LinkDisconnected, time.Second, allPhases...))
	for name, rows := range groups {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMatrixFixture(t)
			for _, r := range rows {
				m.runCase(r)
			}
		})
	}
}
