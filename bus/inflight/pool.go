package inflight

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// pool is a weighted semaphore that reserves part of its capacity for other owners. A tenant without reservations is admitted
// whenever any capacity is free, so a payload of any size can proceed, and capacity is exceeded by at most one reservation.
type pool struct {
	capacity int64

	mu            sync.Mutex
	usedBytes     int64
	bytesByTenant map[string]int64
	bytesByOwner  map[Owner]int64
	// queuesByOwner holds each owner's waiting reservations, oldest first.
	queuesByOwner map[Owner][]*Reservation
	lastSequence  uint64
}

func newPool(capacity int64) *pool {
	return &pool{capacity: capacity, bytesByTenant: map[string]int64{}, bytesByOwner: map[Owner]int64{}, queuesByOwner: map[Owner][]*Reservation{}}
}

// Reservation is a granted share of the budget. A nil Reservation reserves nothing.
type Reservation struct {
	pool        *pool
	owner       Owner
	byteCount   int64
	sequence    uint64
	grantSignal chan struct{}
	// isGranted is guarded by pool.mu.
	isGranted bool
}

// Release returns the reservation to the budget. Further calls do nothing.
func (r *Reservation) Release() {
	if r == nil {
		return
	}
	p := r.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.isGranted {
		r.isGranted = false
		p.addUsage(r.owner, -r.byteCount)
	} else {
		p.dequeueReservation(r)
	}
	p.grantWaiting()
}

func (p *pool) tryAcquire(owner Owner, byteCount int64) *Reservation {
	r := &Reservation{pool: p, owner: owner, byteCount: byteCount, isGranted: true}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queuesByOwner) > 0 || !p.canGrant(r) {
		return nil
	}
	p.addUsage(owner, byteCount)
	return r
}

func (p *pool) acquire(ctx context.Context, owner Owner, byteCount int64) (*Reservation, error) {
	if r := p.tryAcquire(owner, byteCount); r != nil {
		return r, nil
	}
	r := &Reservation{pool: p, owner: owner, byteCount: byteCount, grantSignal: make(chan struct{})}
	p.mu.Lock()
	p.lastSequence++
	r.sequence, p.queuesByOwner[owner] = p.lastSequence, append(p.queuesByOwner[owner], r)
	p.grantWaiting()
	isGranted := r.isGranted
	p.mu.Unlock()
	if isGranted {
		return r, nil
	}
	select {
	case <-r.grantSignal:
		return r, nil
	case <-ctx.Done():
		r.Release()
		return nil, ctx.Err()
	}
}

// priority orders owners. A lower value goes first.
type priority int

const (
	idleTenant priority = iota
	idleSubject
	activeSubject
)

func (p *pool) computePriority(owner Owner) priority {
	switch {
	case p.bytesByTenant[owner.Tenant] == 0:
		return idleTenant
	case p.bytesByOwner[owner] == 0:
		return idleSubject
	}
	return activeSubject
}

// canGrant reports whether r may be granted now. A subject that already has a reservation is limited to 3/4 of the capacity, and
// its tenant to 7/8.
func (p *pool) canGrant(r *Reservation) bool {
	switch p.computePriority(r.owner) {
	case idleTenant:
		return p.usedBytes < p.capacity
	case idleSubject:
		return p.usedBytes+r.byteCount < p.capacity
	}
	return p.usedBytes+r.byteCount < p.capacity &&
		p.bytesByTenant[r.owner.Tenant]+r.byteCount <= p.capacity/8*7 && p.bytesByOwner[r.owner]+r.byteCount <= p.capacity/4*3
}

// grantWaiting grants queued reservations, ordered by priority, then by the owner's reserved bytes, then by age. An owner without
// reservations is never overtaken, so smaller payloads cannot starve a large one.
func (p *pool) grantWaiting() {
	for {
		var next *Reservation
		for owner, queue := range p.queuesByOwner {
			if head := queue[0]; (p.computePriority(owner) != activeSubject || p.canGrant(head)) && (next == nil || p.compareWaiting(head, next) < 0) {
				next = head
			}
		}
		if next == nil || !p.canGrant(next) {
			return
		}
		p.dequeueReservation(next)
		p.addUsage(next.owner, next.byteCount)
		next.isGranted = true
		close(next.grantSignal)
	}
}

func (p *pool) compareWaiting(a, b *Reservation) int {
	return cmp.Or(
		cmp.Compare(p.computePriority(a.owner), p.computePriority(b.owner)),
		cmp.Compare(p.bytesByOwner[a.owner], p.bytesByOwner[b.owner]),
		cmp.Compare(a.sequence, b.sequence),
	)
}

func (p *pool) dequeueReservation(r *Reservation) {
	queue := slices.DeleteFunc(p.queuesByOwner[r.owner], func(other *Reservation) bool { return other == r })
	if p.queuesByOwner[r.owner] = queue; len(queue) == 0 {
		delete(p.queuesByOwner, r.owner)
	}
}

func (p *pool) addUsage(owner Owner, byteCount int64) {
	p.usedBytes += byteCount
	if p.bytesByTenant[owner.Tenant] += byteCount; p.bytesByTenant[owner.Tenant] == 0 {
		delete(p.bytesByTenant, owner.Tenant)
	}
	if p.bytesByOwner[owner] += byteCount; p.bytesByOwner[owner] == 0 {
		delete(p.bytesByOwner, owner)
	}
}
