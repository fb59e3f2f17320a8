// Package ingress is the entry layer that the three protocols share: MCP, the HTTP API and the bus. It turns a
// caller's request into a command, doing the parsing, hashing and sealing ahead of the single writer, and builds
// the caller's view from the leader's response. It holds no authorization rule: those are in package decide.
//
// An error of type *events.Refusal is a response. After any other error, the command may have been recorded.
package ingress

import (
	"context"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"writ/bus/inflight"
	"writ/bus/tracing"
	"writ/bus/workerrpc"
	"writ/events"
	"writ/services/ingress/eventfeed"
	"writ/services/policyclient"
	"writ/services/ratelimit"
)

// Vault seals and opens payloads.
type Vault interface {
	events.Vault
	// SealInline is like Seal, but never writes to the payload store.
	SealInline(tenant, subject, operationID string, plaintext []byte) (events.Sealed, error)
	// InlineLimit returns the size in bytes above which a payload is written to the payload store.
	InlineLimit() int
	// CheckKey returns events.ErrErased if the key of sealed has been destroyed.
	CheckKey(sealed events.Sealed) error
}

// Bus is the part of *bus.Bus that a Service uses.
type Bus interface {
	// HasCapacity reports whether new calls can be stored. CheckStorage returns the cause if it is local to this node.
	HasCapacity() bool
	CheckStorage() error
	// IsTransient reports whether a write that failed with err may succeed when it is retried.
	IsTransient(err error) bool
	Subscribe(ctx context.Context, subject string, handle nats.MsgHandler) error
}

// Options holds the dependencies of a Service. All except Tracer, OnOverloaded and OnSubjectRevoked are required.
type Options struct {
	Policy *policyclient.Client
	Vault  Vault
	Bus    Bus
	// MemoryBudget limits the bytes of large arguments and results in flight on the node.
	MemoryBudget *inflight.Budget
	// Workers carries workers' requests to the executors.
	Workers *workerrpc.Router
	// Events serves the streams of operation events.
	Events   *eventfeed.Service
	Accounts AccountFinder
	// Tracer is nil if tracing is off.
	Tracer *tracing.Tracer
	// OnOverloaded, if not nil, is called for each call that is refused as overloaded without a record. It must not block.
	OnOverloaded func(tenant, upstream, tool string)
	// OnSubjectRevoked is called after this node has recorded a subject's revocation.
	OnSubjectRevoked func(ctx context.Context, tenant, subject string)
}

// Service prepares requests and builds responses for one node. It is safe for concurrent use.
type Service struct {
	Options
	// ctx is the service's lifetime.
	ctx context.Context

	// pendingCallCount counts the calls that await their first response. Long polls
	// of existing operations are not counted, so that they cannot displace new calls.
	pendingCallCount atomic.Int64
	callCounters     callCounters
	// rejectedBytes limits the payload bytes that each subject stores for calls that do not run.
	rejectedBytes ratelimit.Limiter
}

// New returns a Service that works until ctx is done.
func New(ctx context.Context, opts Options) *Service { return &Service{Options: opts, ctx: ctx} }

// SealText seals text, such as a note or input responses, under the key of principal's subject.
// opID is empty if text belongs to no operation. Empty text gives the zero Sealed.
func (s *Service) SealText(principal *events.Principal, opID string, text []byte) (events.Sealed, error) {
	if len(text) == 0 {
		return events.Sealed{}, nil
	}
	return s.Vault.Seal(principal.Tenant, principal.Subject, opID, text)
}
