package audit

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"

	"writ/bus"
	"writ/bus/bustest"
	"writ/bus/datadir"
	"writ/bus/eventlog"
	"writ/bus/vault"
	"writ/events"
	"writ/events/auditapi"
	"writ/events/codec"
	"writ/events/keyring"
	"writ/events/logentry"
	"writ/projections"
	"writ/projections/pebblestore"
	"writ/services/decide"
	"writ/services/decide/catalog"
	"writ/simulation/testutil"
)

const shopPolicy = `{
	"rules": [
		{"name": "small", "tools": ["refund"], "when": "args.amount <= 50", "then": "allow"},
		{"name": "huge", "tools": ["refund"], "when": "args.amount > 1000", "then": "deny"},
		{"tools": ["note", "unnote"], "then": "allow"}],
	"guards": {"shop": {"tenants": ["*"], "concurrency": 100000, "tools": {
		"refund": {"object": {"type": "order", "id": "args.order"}},
		"note": {"compensate": {"tool": "unnote"}}}}}}`

var operator = &events.Principal{Tenant: events.DefaultTenant, Subject: "root", IsUser: true, Roles: []string{events.RoleOperator}, GrantID: "g-root"}

func newAgent(tenant, subject string) *events.Principal {
	return &events.Principal{Tenant: tenant, Subject: subject, Workload: "runtime", Actor: "helper", GrantID: "g-" + tenant + "-" + subject}
}

func newUser(tenant, subject string, roles ...string) *events.Principal {
	return &events.Principal{Tenant: tenant, Subject: subject, IsUser: true, Roles: roles, GrantID: "p-" + tenant + "-" + subject}
}

// fixture is an audit service on a real bus and vault.
type fixture struct {
	testing.TB
	dir     string
	keys    *keyring.Keyring
	bus     *bustest.Storage
	service *Service
	*testWriter
}

// testWriter runs the real decision core and appends its records to one partition.
type testWriter struct {
	testing.TB
	mu            sync.Mutex
	vault         *vault.Vault
	log           *eventlog.Log
	decider       *decide.Decider
	head          logentry.Head
	pendingFrames []logentry.Frame
	recordsByRef  map[events.Ref]*events.Record
	// batchSize is the number of records per appended entry.
	batchSize int
	clock     events.Time
}

func newFixture(t testing.TB) *fixture { return newFixtureWithKeys(t, keyring.New()) }

func newFixtureWithKeys(t testing.TB, keys *keyring.Keyring) *fixture {
	return newFixtureInDir(t, t.TempDir(), keys)
}

func newFixtureInDir(t testing.TB, dir string, keys *keyring.Keyring) *fixture {
	f := &fixture{TB: t, dir: dir, keys: keys}
	f.bus = bustest.StartStorage(t, bus.Options{Dir: f.dir, Keyring: keys, Verify: func(_ context.Context, token string) (*events.Principal, error) {
		return newUser(token, "ada", events.RoleAuditor), nil
	}})
	f.testWriter = f.openPartition(0)
	f.service = f.openService("audit")
	return f
}

func (f *fixture) openService(name string) *Service {
	s := testutil.Must(Open(Options{Bus: f.bus.Bus, Logs: f.bus.Logs, Vault: f.bus.Vault, DataDir: f.bus.DataDir(), Erasures: datadir.NewErasureList(datadir.ErasuresPath(f.dir), f.bus.Keyring), Keys: f.keys, Dir: filepath.Join(f.dir, "state", name), LegalHolds: fixtureHolds{f}, RecordErasure: func(_ context.Context, e *events.Erasure, legalHoldsVersion uint64) error {
		return f.sendSystemCommand(events.System{Erasure: e, LegalHoldsVersion: legalHoldsVersion})
	}}))
	f.Cleanup(func() {
		if s.ctx.Err() == nil {
			_ = s.Close()
		}
	})
	return s
}

// startService runs s until stop is called or the test ends.
func (f *fixture) startService(s *Service) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ready, done := make(chan struct{}), make(chan error)
	go func() { done <- s.Run(ctx, func() { close(ready) }) }()
	<-ready
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			f.Error(err)
		}
	})
	f.Cleanup(stop)
	return stop
}

func (f *fixture) openPartition(number int) *testWriter {
	p := &testWriter{TB: f.TB, vault: f.bus.Vault, log: testutil.Must(f.bus.Logs.Open(f.Context(), number)), recordsByRef: map[events.Ref]*events.Record{}, batchSize: 1}
	store := testutil.Must(pebblestore.Open(f.TempDir(), slog.New(slog.DiscardHandler)))
	f.Cleanup(func() { _ = store.Close() })
	p.decider = &decide.Decider{
		State: testutil.Must(projections.Open(store)), Vault: p.vault,
		ReadRecord: func(ref events.Ref) (*events.Record, error) { return p.recordsByRef[ref], nil },
	}
	listing := events.ToolListing{Upstream: "shop", Server: "shop 1.0"}
	for _, name := range []string{"refund", "note", "unnote"} {
		listing.Tools = append(listing.Tools, testutil.Must(catalog.ParseContract(fmt.Appendf(nil,
			`{"name":%q,"inputSchema":{"type":"object","properties":{"order":{"type":"string"},"amount":{"type":"number"}}}}`, name))))
	}
	d := p.executeCommand(&events.Command{System: &events.System{Configure: &events.Configure{Policy: []byte(shopPolicy), Author: "olga"}, ToolListings: []events.ToolListing{listing}}})
	if d.Refused {
		f.Fatal(d.Response.Refusal)
	}
	p.executeCommand(&events.Command{System: &events.System{Worker: &events.Worker{ID: "w1", Upstreams: []string{"shop"}}}})
	return p
}

func (w *testWriter) executeCommand(c *events.Command) *decide.Decision {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clock = max(w.clock+1, events.Now())
	d := testutil.Must(w.decider.Decide(c, w.clock))
	if len(d.Events) > 0 {
		w.commitRecord(d.BuildRecord(c, w.clock))
	}
	return d
}

func (w *testWriter) commitRecord(r *events.Record) {
	ref := events.NewRef(w.head.Seq+1, len(w.pendingFrames))
	w.recordsByRef[ref] = r
	w.decider.State.Apply(ref, r)
	if w.pendingFrames = append(w.pendingFrames, logentry.Frame{WorkerIDs: r.ListWorkerIDs(), Data: codec.Encode(r)}); len(w.pendingFrames) >= w.batchSize {
		w.flushFrames()
	}
}

func (w *testWriter) flushFrames() {
	if len(w.pendingFrames) > 0 {
		w.head, w.pendingFrames = testutil.Must(w.log.Append(w.Context(), w.head, w.pendingFrames)), nil
	}
}

func deriveTraceID(key string) string { return fmt.Sprintf("%032x", uint64(hashTerm(key))) }

func (w *testWriter) buildCallCommand(principal *events.Principal, tool, key, args string) *events.Command {
	id := events.NewID()
	return &events.Command{ID: id, Principal: principal, Call: &events.Call{
		Tool: tool, CatalogVersion: w.decider.State.CatalogSource().Version, Protocol: events.ProtocolBus,
		Args: testutil.Must(w.vault.Seal(principal.Tenant, principal.Subject, id, []byte(args))), Fingerprint: w.vault.Hash(principal.Tenant, principal.Subject, tool, args),
		Key: key, KeyHash: w.vault.Hash(principal.Tenant, principal.Subject, key),
		Traceparent: "00-" + deriveTraceID(key) + "-00f067aa0ba902b7-01", CorrelationID: "job-" + key,
	}}
}

// callRefund calls the refund tool, with key as both the idempotency key and the order ID, and returns the operation ID.
func (w *testWriter) callRefund(principal *events.Principal, key string, amount int) string {
	return w.executeCommand(w.buildCallCommand(principal, "refund", key, fmt.Sprintf(`{"order":%q,"amount":%d}`, key, amount))).OpID
}

func (w *testWriter) sendAction(principal *events.Principal, action events.Action) *decide.Decision {
	return w.executeCommand(&events.Command{ID: events.NewID(), Principal: principal, Action: &action})
}

func (w *testWriter) approveAndAdvance(principal *events.Principal, op string) {
	w.sendAction(principal, events.Action{Verb: events.Approve, Target: op})
	w.executeCommand(&events.Command{Advance: &events.Advance{OpID: op}})
}

func (w *testWriter) reportSuccess(id, result string) string {
	op := w.decider.State.FindOp(id)
	if op.Work == nil {
		w.Fatalf("operation has no assigned work: got state %s, reason %s, detail %q", op.State, op.Reason, op.Detail)
	}
	w.executeCommand(&events.Command{Report: &events.Report{
		OpID: id, WorkID: op.Work.ID, Outcome: events.Succeeded, DurationMicros: 1500, Result: testutil.Must(w.vault.Seal(op.Tenant, op.Subject, id, []byte(result))),
	}})
	return id
}

// rareSubjectPeriod is the number of operations per operation of the subject "rare", which spreads one page of its records over a
// million operations.
const rareSubjectPeriod = 40_000

const emptyResult = `{"content":[]}`

// commitRefunds commits opCount refunds for subjectCount subjects in two tenants, in entries of 256 records.
func (w *testWriter) commitRefunds(opCount, subjectCount int) (opIDs []string) {
	w.batchSize = 256
	for start := 0; start < opCount; start += 256 {
		for i := start; i < min(start+256, opCount); i++ {
			subject := fmt.Sprint("user", i%subjectCount)
			if i%rareSubjectPeriod == rareSubjectPeriod/2 {
				subject = "rare"
			}
			opIDs = append(opIDs, w.callRefund(newAgent([]string{"acme", "zeta"}[i%2], subject), fmt.Sprint("bulk", i), 5))
		}
		for _, op := range opIDs[start:] {
			delete(w.recordsByRef, w.decider.State.FindOp(w.reportSuccess(op, emptyResult)).CallRef)
			delete(w.recordsByRef, w.decider.State.FindOp(op).LastRef)
		}
		if w.flushFrames(); w.decider.State.CountUnsavedRows() > 1<<16 {
			testutil.Must(0, w.decider.State.Save(w.head))
		}
	}
	w.batchSize = 1
	return opIDs
}

func (f *fixture) client() auditapi.Client { return f.service.ServeRequest }

// searchAllPages returns the records of every page of q.
func searchAllPages(t testing.TB, c auditapi.Client, principal *events.Principal, q auditapi.Query) (found []auditapi.Record) {
	t.Helper()
	for {
		page, err := c.Search(t.Context(), principal, q)
		if err != nil {
			t.Fatal(err)
		}
		if found, q.Cursor = append(found, page.Records...), page.NextCursor; !page.HasMore {
			return found
		}
	}
}

func (f *fixture) fetchExport(principal *events.Principal, q auditapi.Query) []byte {
	var file bytes.Buffer
	testutil.Must(0, f.service.ServeRequest(f.Context(), principal, &auditapi.Request{Topic: auditapi.TopicExport, Query: q}, &file))
	return file.Bytes()
}

func (f *fixture) fetchCheckpoints() []string {
	return *testutil.Must(auditapi.Fetch[[]string](f.Context(), f.client(), operator, &auditapi.Request{Topic: auditapi.TopicCheckpoints}))
}

func (f *fixture) newVerifier(saved ...string) *Verifier {
	return &Verifier{TrustedKeys: testutil.Must(NewTrustedKeys(testutil.Must(ListPublicKeys(f.keys)))), SavedCheckpoints: saved}
}
