// Package inflight bounds the memory that large arguments and results use in one process.
//
// The Budget is divided among the stages of a call. A holder of a reservation waits only for a later stage, and never for more of
// the same stage, so holders cannot deadlock. Bytes that arrive from a peer go into a Spool, which overflows to disk, so a slow
// sender holds no reservation that others wait for. Payloads of up to MaxUnreservedBytes bypass the budget.
package inflight

import (
	"context"
	"math"
	"runtime/debug"
	"sync/atomic"

	"writ/events"
)

const (
	// MaxUnreservedBytes is the size up to which a payload needs no reservation.
	MaxUnreservedBytes = 64 << 10
	// DefaultBytes is the size of the budget when GOMEMLIMIT is not set.
	DefaultBytes = 512 << 20
)

// Stage is a phase of a call that has its own share of the budget.
type Stage int

// The stages, in the order in which a holder may wait for them.
const (
	// Buffer covers received bytes that wait for another stage. It is acquired only with TryAcquire.
	Buffer Stage = iota
	// Request covers parsing, validating and sealing a request, until the leader's first response.
	Request
	// Arguments covers an executor's copies of the arguments, until the tool has responded.
	Arguments
	// Result covers filtering and sealing a result.
	Result
	// Response covers opening a result and writing it to a caller.
	Response
	stageCount
)

// stageCosts holds each stage's share of the budget, in 64ths, and the number of copies of a payload that the stage makes.
var stageCosts = [stageCount]struct{ share, copyCount int64 }{
	Buffer: {8, 1}, Request: {14, 4}, Arguments: {20, 2}, Result: {11, 3}, Response: {11, 3},
}

// Owner is the tenant and subject to which a reservation is charged.
type Owner struct{ Tenant, Subject string }

// NewOwner returns the owner for p, or the zero Owner if p is nil.
func NewOwner(p *events.Principal) Owner {
	if p == nil {
		return Owner{}
	}
	return Owner{p.Tenant, p.Subject}
}

// Options configure a Budget.
type Options struct {
	// Bytes is the size of the budget. Zero means half of GOMEMLIMIT, or DefaultBytes if that is not set.
	Bytes int64
	// Dir is the directory of the spill file.
	Dir string
	// HasDiskSpace reports whether the spill file may grow. Nil means always.
	HasDiskSpace func() bool
	// OnBodyRefused, if not nil, is called when ReadBody refuses a request as overloaded.
	OnBodyRefused func(Owner)
}

// Budget is one process's budget for bytes in flight. It is safe for concurrent use.
type Budget struct {
	pools [stageCount]*pool
	// backlog counts the request bodies in spools, in memory or on disk.
	backlog       *pool
	spill         spillFile
	onBodyRefused func(Owner)
	// blockedSpoolCount is the number of spools that wait for memory. lastUnblockedAt is when one last stopped waiting, in Unix
	// nanoseconds.
	blockedSpoolCount, lastUnblockedAt atomic.Int64
}

// startupMemoryLimit is GOMEMLIMIT, read before the process can set a limit of its own.
var startupMemoryLimit = debug.SetMemoryLimit(-1)

// HasMemoryLimit reports whether the process was started with GOMEMLIMIT.
func HasMemoryLimit() bool { return startupMemoryLimit != math.MaxInt64 }

// New returns a budget without reservations.
func New(opts Options) *Budget {
	if opts.Bytes == 0 {
		if opts.Bytes = DefaultBytes; HasMemoryLimit() {
			opts.Bytes = startupMemoryLimit / 2
		}
	}
	b := &Budget{backlog: newPool(max(opts.Bytes, DefaultBytes)), spill: spillFile{dir: opts.Dir, hasDiskSpace: opts.HasDiskSpace}, onBodyRefused: opts.OnBodyRefused}
	for stage, cost := range stageCosts {
		b.pools[stage] = newPool(max(opts.Bytes/64*cost.share, 1))
	}
	return b
}

// Acquire reserves memory for a payload of size bytes, and waits for it until ctx is done. For a payload of up to
// MaxUnreservedBytes it returns a nil Reservation immediately.
func (b *Budget) Acquire(ctx context.Context, stage Stage, owner Owner, size int) (*Reservation, error) {
	if size <= MaxUnreservedBytes {
		return nil, nil
	}
	return b.pools[stage].acquire(ctx, owner, int64(size)*stageCosts[stage].copyCount)
}

// TryAcquire is Acquire without waiting. It reports whether it succeeded.
func (b *Budget) TryAcquire(stage Stage, owner Owner, size int) (*Reservation, bool) {
	if size <= MaxUnreservedBytes {
		return nil, true
	}
	r := b.pools[stage].tryAcquire(owner, int64(size)*stageCosts[stage].copyCount)
	return r, r != nil
}

// SumReservedBytes returns the sum of all reservations of memory.
func (b *Budget) SumReservedBytes() (total int64) {
	for _, p := range b.pools {
		p.mu.Lock()
		total += p.usedBytes
		p.mu.Unlock()
	}
	return total
}

// NewOverloadedError returns the refusal for a request of size bytes that the budget cannot accept now. RetryAfter grows with
// size, because resending a larger request costs more.
func NewOverloadedError(size int) *events.Refusal {
	return &events.Refusal{Code: events.Overloaded, Detail: "too many large requests are in flight", RetryAfter: 250 + size>>12}
}
