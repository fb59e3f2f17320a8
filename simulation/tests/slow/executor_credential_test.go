package slow

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/datadir"
	"writ/bus/transport"
	natstransport "writ/bus/transport/nats"
	"writ/events"
	"writ/events/api"
	"writ/events/keyring"
	"writ/services/identity"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/toolservers/ledger"
)

const executorCredentialConfig = `upstreams: {bank: {url: %q, tenants: ["*"],
  handles: {cart: {ttl: 1s, close: {tool: put, args: {id: '"closed"', value: handle}}}},
  tools: {refund: {creates: {handle: cart, id: result.args.amount}}}}}
rules: [{then: allow}]`

// installExecutorCredential replaces the keyring of executor with a credential that source exports.
func (f clusterFixture) installExecutorCredential(source, executor *cluster.Process) *keyring.Keyring {
	f.t.Helper()
	path := datadir.KeyringPath(executor.Dir)
	testutil.RequireNoError(f.t, os.Remove(path))
	f.assertCommandOutput(source, "Wrote", "keys", "export-executor", path)
	credential, err := datadir.OpenCredential(executor.Dir, false)
	testutil.RequireNoError(f.t, err)
	return credential
}

// callWithLargeMemo sends a call with a memo that is too large for a record, and reports whether its result contains the memo.
func (f clusterFixture) callWithLargeMemo(tenant, tool string) bool {
	f.t.Helper()
	token, err := f.MintAgentToken(tenant)
	testutil.RequireNoError(f.t, err)
	ctx, key, memo := testutil.NewTimeoutContext(f.t), events.NewID(), strings.Repeat("long ", 2000)
	caller, err := f.Connect(ctx, token)
	testutil.RequireNoError(f.t, err)
	defer caller.Close()
	op, err := caller.Do(ctx, api.Intent{Tool: tool, Key: key, Args: fmt.Appendf(nil, `{"id":%q,"amount":7,"memo":%q}`, key, memo)})
	testutil.RequireNoError(f.t, err)
	f.t.Logf("%s in %s is %s %s %s", tool, tenant, op.State, op.Reason, op.Detail)
	return bytes.Contains(op.Result, []byte(memo))
}

func (f clusterFixture) assertReturnsMemo(tenant, tool string) {
	f.t.Helper()
	if !f.callWithLargeMemo(tenant, tool) {
		f.t.Fatalf("the result of %s in %s lacks the memo", tool, tenant)
	}
}

func TestExecutorCredentialRunsCallsAndNothingElse(t *testing.T) {
	t.Parallel()
	bank := ledger.Start(t)
	s := newClusterFixture(t, fmt.Sprintf(executorCredentialConfig, bank.URL))
	testutil.RequireNoError(t, s.StartNATS(testutil.NewTimeoutContext(t), nil))
	front, executor := s.addNode("front", "gateway,planner,policy,audit,console"), s.addNode("executor", "executor")
	credential := s.installExecutorCredential(front, executor)
	s.startProcesses(front, executor)
	s.assertCommandOutput(front, "", "cluster", "partitions", "2")
	s.assertReturnsMemo("default", "pay")
	s.assertReturnsMemo("acme", "refund")
	testutil.WaitUntil(t, "the executor to close the handle", func() bool { return bank.CountCommitted("put", "closed") == 1 })
	s.assertCommandOutput(front, "", "erase", "--subject", "dana")
	testutil.WaitUntil(t, "the executor to stop sealing with the erased key", func() bool { return s.callWithLargeMemo("default", "pay") })
	s.assertCommandFails(executor, "is an executor credential", "token", "--subject", "eve", "--person")
	s.waitForDoctor(executor, true, "runs executor")

	token, err := identity.NewIssuer(credential).Mint(events.Principal{Subject: "eve", IsUser: true}, time.Hour)
	testutil.RequireNoError(t, err)
	if response := s.newHTTPClient(front.Address).SendHTTP(token, http.MethodGet, "/v1/me", ""); response.Status != http.StatusUnauthorized {
		t.Errorf("a token from the executor credential got %s, want 401", response)
	}
	t.Run("NATS", func(t *testing.T) {
		assertConfined(t, bustest.StartBus(t, bus.Options{Keyring: credential, Servers: s.NATSURLs, CA: s.CertPath}))
	})

	// The documented revocation for an external cluster ends the credential, and a new one reads the old log.
	for _, p := range slices.Concat([]*cluster.Process{executor, front}, s.NATSServers) {
		s.stopProcess(p)
	}
	s.assertCommandOutput(front, "writ cluster config", "keys", "revoke")
	oldAccounts := bus.BuildAccountsConfig(s.Keyring)
	s.Keyring, err = datadir.OpenKeyring(front.Dir, false)
	testutil.RequireNoError(t, err)
	for _, p := range s.NATSServers {
		path := p.Dir + ".conf"
		config, err := os.ReadFile(path)
		testutil.RequireNoError(t, errors.Join(err, os.WriteFile(path, bytes.Replace(config, []byte(oldAccounts), []byte(bus.BuildAccountsConfig(s.Keyring)), 1), 0o600)))
	}
	s.startProcesses(s.NATSServers...)
	s.startProcesses(front)
	s.assertStartFails(executor, "must have the accounts")
	s.installExecutorCredential(front, executor)
	s.startProcesses(executor)
	s.assertReturnsMemo("acme", "pay")
	s.assertCommandOutput(front, "verified", "audit", "verify")
	s.assertCommandOutput(front, " 0 different", "audit", "replay")
}

// assertConfined checks that executorBus can neither change a stream nor send another service's commands.
func assertConfined(t *testing.T, executorBus *bus.Bus) {
	ctx, js := testutil.NewTimeoutContext(t), executorBus.Streams().JetStream()
	for _, subject := range []string{
		"writ.log.0", "writ.erased.AAAAAAAAAAAAAAAA", "writ.principal.caller", "writ.audit.ask", "writ.policy.0.executor",
		"$JS.API.STREAM.PURGE.WRIT_LOG_0", "$JS.API.STREAM.DELETE.WRIT_LOG_0", "$JS.API.STREAM.UPDATE.WRIT_LOG_0", "$JS.API.CONSUMER.CREATE.WRIT_KEYS",
	} {
		if _, err := js.Conn().RequestWithContext(ctx, subject, []byte("{}")); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("a request to %s returned %v, want no responders", subject, err)
		}
	}

	// A stored message that is requested with the log as its reply subject must stay in the executors' account.
	_, err := js.Publish(ctx, "writ.payload.AAAAAAAAAAAAAAAA.1", []byte("not an entry"))
	testutil.RequireNoError(t, err)
	reflected, err := js.Conn().SubscribeSync("writ.log.0")
	testutil.RequireNoError(t, err)
	testutil.WaitUntil(t, "a replica to return the stored message", func() bool {
		testutil.RequireNoError(t, js.Conn().PublishRequest("$JS.API.DIRECT.GET.WRIT_PAYLOADS.writ.payload.AAAAAAAAAAAAAAAA.1", "writ.log.0", nil))
		message, err := reflected.NextMsg(bus.AttemptTimeout)
		return err == nil && len(message.Data) > 0
	})
	if _, err := executorBus.Streams().Lookup(ctx, "WRIT_MISSING"); !errors.Is(err, jetstream.ErrStreamNotFound) {
		t.Errorf("the lookup of a missing stream returned %v, want ErrStreamNotFound", err)
	}

	sender, err := transport.NewSender(ctx, natstransport.New(executorBus, executorBus.DataDir(), func(*events.MessageBatch) {}), 0)
	testutil.RequireNoError(t, err)
	operator := &events.Principal{Tenant: events.DefaultTenant, Subject: "eve", GrantID: events.NewID(), IsUser: true, Roles: []string{events.RoleOperator}}
	for name, command := range map[string]*events.Command{
		"action":        {ID: events.NewID(), Principal: operator, Action: &events.Action{Verb: events.PauseCalls, Pause: &events.Pause{}}},
		"call":          {ID: events.NewID(), Principal: operator, Call: &events.Call{Tool: "pay", Options: &events.CallOptions{ClosesOpID: events.NewID()}}},
		"query":         {Query: &events.Query{Topic: events.TopicApprovals}},
		"configuration": {System: &events.System{Configure: &events.Configure{Policy: []byte("{}")}}},
		"planner":       {System: &events.System{Worker: &events.Worker{ID: "planner", Upstreams: []string{events.PlanUpstream}}}},
	} {
		if response, err := sender.SendAndWait(ctx, command); err != nil || response.Refusal == nil || response.Refusal.Code != events.NotPermitted {
			t.Errorf("%s: got %+v, %v; want the refusal not_permitted", name, response, err)
		}
	}
}
