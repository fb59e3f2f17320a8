// Package ingresstest runs an ingress.Service against the real decision core and a simulated executor, all in memory.
// It is for the tests of ingress and of the services that use it.
//
// The upstream has the effects pay and refund, and the read echo. Each takes a string id and an optional
// integer amount, and returns its arguments as structured content. refund compensates pay.
// A call of pay with an amount above 100 awaits approval.
package ingresstest

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus/inflight"
	"writ/bus/vault"
	"writ/events"
	"writ/events/codec"
	"writ/events/mcpwire"
	"writ/events/sealing"
	"writ/services/config"
	"writ/services/decide/policytest"
	"writ/services/ingress"
	"writ/services/policyclient"
)

// The values of the id argument that select another behaviour than success.
const (
	// FailingID makes the tool report an error.
	FailingID = "failing"
	// HangingID makes the tool never respond.
	HangingID = "hanging"
)

const configYAML = `
upstreams:
  bank:
    url: http://bank.invalid
    tools:
      pay: {compensate: {tool: refund, args: {id: args.id}}}
      echo: {kind: read}
rules:
  - {name: large, tools: [pay], when: has(args.amount) && args.amount > 100, then: approve}
  - {name: rest, tools: ["*"], then: allow}
`

const inputSchema = `"inputSchema":{"type":"object","properties":{"id":{"type":"string"},"amount":{"type":"integer"}},"required":["id"]}`

// NewAgent returns the principal of an agent token for subject.
func NewAgent(subject string) *events.Principal {
	return &events.Principal{Tenant: events.DefaultTenant, Subject: subject, Actor: "clerk", GrantID: "agent-" + subject}
}

// NewUser returns the principal of subject's user token.
func NewUser(subject string) *events.Principal {
	return &events.Principal{Tenant: events.DefaultTenant, Subject: subject, IsUser: true, GrantID: "user-" + subject}
}

// Fixture is an ingress.Service with one in-memory partition.
type Fixture struct {
	*ingress.Service
	leader *leader
}

// Start returns a Fixture that works until the test ends.
func Start(t testing.TB) *Fixture {
	t.Helper()
	f, err := newFixture(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func newFixture(ctx context.Context, spillDir string) (*Fixture, error) {
	file, err := config.Parse("writ.yaml", []byte(configYAML))
	if err != nil {
		return nil, err
	}
	var definitions []jsontext.Value
	for _, name := range []string{"echo", "pay", "refund"} {
		definitions = append(definitions, jsontext.Value(`{"name":"`+name+`",`+inputSchema+`}`))
	}
	source, err := policytest.Tools{"bank": definitions}.BuildCatalogSource(file)
	if err != nil {
		return nil, err
	}
	partition, err := policytest.NewPartition(source, events.Now())
	if err != nil {
		return nil, err
	}
	l := &leader{partition: partition, changed: make(chan struct{})}
	policy, err := policyclient.New(ctx, l)
	if err != nil {
		return nil, err
	}
	if _, err := policy.SendSystemCommand(ctx, events.System{Worker: &events.Worker{ID: "planner", Upstreams: []string{events.PlanUpstream}}}); err != nil {
		return nil, err
	}
	service := ingress.New(ctx, ingress.Options{
		Policy: policy, Vault: memoryVault{partition.Vault.(*sealing.MemoryVault)}, Bus: HealthyBus{}, MemoryBudget: inflight.New(inflight.Options{Dir: spillDir}),
	})
	return &Fixture{Service: service, leader: l}, nil
}

// AssertToolCalls fails the test unless want lists the calls that the executor has made, in order, as tool:id separated by spaces.
func (f *Fixture) AssertToolCalls(t testing.TB, want string) {
	t.Helper()
	f.leader.mu.Lock()
	defer f.leader.mu.Unlock()
	if got := strings.Join(f.leader.toolCalls, " "); got != want {
		t.Errorf("got tool calls %q, want %q", got, want)
	}
}

// HealthyBus is an ingress.Bus that always has capacity and delivers no message.
type HealthyBus struct{}

// HasCapacity returns true.
func (HealthyBus) HasCapacity() bool { return true }

// CheckStorage returns nil.
func (HealthyBus) CheckStorage() error { return nil }

// IsTransient returns false.
func (HealthyBus) IsTransient(error) bool { return false }

// Subscribe does nothing.
func (HealthyBus) Subscribe(context.Context, string, nats.MsgHandler) error { return nil }

// memoryVault adapts sealing.MemoryVault to ingress.Vault.
type memoryVault struct{ *sealing.MemoryVault }

func (memoryVault) InlineLimit() int { return vault.MaxInlinePayload }

func (v memoryVault) SealInline(tenant, subject, operationID string, plaintext []byte) (events.Sealed, error) {
	return v.Seal(tenant, subject, operationID, plaintext)
}

func (v memoryVault) CheckKey(sealed events.Sealed) error {
	_, err := v.Open(sealed)
	return err
}

// leader is the connector, sender and record reader of the only partition. It runs each tool call before it responds.
type leader struct {
	mu        sync.Mutex
	partition *policytest.Partition
	toolCalls []string
	// changed is closed and replaced whenever the log grows.
	changed chan struct{}
}

func (l *leader) OpenPartition(_, _ context.Context, _ int, _ func()) (policyclient.Sender, policyclient.RecordReader, error) {
	return l, l, nil
}

func (*leader) SubscribeCatalog(context.Context, func()) error { return nil }

func (*leader) SetFormat(int) {}

func (l *leader) Get(_ context.Context, ref events.Ref) (*events.Record, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.partition.ReadRecord(ref)
}

func (l *leader) Send(cmd *events.Command, _ time.Time, done func(*events.Response, error)) {
	response, _, err := l.handleCommand(*cmd)
	done(response, err)
}

// SendAndWait delays the response to a long poll until its operation has changed.
func (l *leader) SendAndWait(ctx context.Context, cmd *events.Command) (*events.Response, error) {
	for {
		response, changed, err := l.handleCommand(*cmd)
		if err != nil || !cmd.Wait || cmd.Fetch == nil || response.Op == nil || response.Op.LastRef != cmd.Fetch.LastSeenRef {
			return response, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// handleCommand decides cmd, and runs the tool calls that it starts. changed is closed when the log next grows.
func (l *leader) handleCommand(cmd events.Command) (response *events.Response, changed <-chan struct{}, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.partition.Now = max(l.partition.Now, events.Now())
	recordCount := len(l.partition.Records)
	if response, err = l.decideCommand(&cmd); err != nil {
		return nil, nil, err
	}
	if err := l.runToolCalls(); err != nil {
		return nil, nil, err
	}
	if op := response.Op; cmd.Call != nil && cmd.Wait && op != nil && op.State.IsRunning() {
		fetch := &events.Fetch{OpID: op.ID, IsOriginalCall: !response.Replayed}
		if response, err = l.decideCommand(&events.Command{ID: op.ID, Principal: cmd.ResolveCaller(), Fetch: fetch}); err != nil {
			return nil, nil, err
		}
	}
	if len(l.partition.Records) > recordCount {
		close(l.changed)
		l.changed = make(chan struct{})
	}
	return response, l.changed, nil
}

// decideCommand returns a copy of the response to cmd, which later commands do not modify. A refusal is part of the response, not an error.
func (l *leader) decideCommand(cmd *events.Command) (*events.Response, error) {
	response, err := l.partition.ExecuteCommand(cmd)
	if response == nil {
		return nil, err
	}
	return codec.Decode[events.Response](codec.Encode(response))
}

// runToolCalls reports the outcome of every started call, other than a plan or a call with HangingID.
func (l *leader) runToolCalls() error {
	for _, op := range l.partition.State.ListLiveOps(func(op *events.Op) bool { return op.State == events.Started && op.Upstream != events.PlanUpstream }) {
		record, err := l.partition.ReadRecord(op.CallRef)
		if err != nil {
			return err
		}
		args, err := l.partition.Vault.Open(record.Command.Call.Args)
		if err != nil {
			return err
		}
		id, outcome, result := mcpwire.Split(args).GetString("id"), events.Succeeded, `{"content":[],"structuredContent":`+string(args)+`}`
		switch id {
		case HangingID:
			continue
		case FailingID:
			outcome, result = events.Errored, `{"content":[],"isError":true}`
		}
		l.toolCalls = append(l.toolCalls, op.Tool+":"+id)
		if err := l.partition.ReportOutcome(op, op.Work.ID, outcome, []byte(result)); err != nil {
			return err
		}
	}
	return nil
}

// AssertRefusal fails the test unless err is a refusal with the given code, whose detail contains detailFragment.
func AssertRefusal(t testing.TB, err error, code events.Reason, detailFragment string) {
	t.Helper()
	if refusal, ok := errors.AsType[*events.Refusal](err); !ok || refusal.Code != code || !strings.Contains(refusal.Detail, detailFragment) {
		t.Errorf("got error %v, want a %s refusal that contains %q", err, code, detailFragment)
	}
}
