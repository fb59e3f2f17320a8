package inflight

import (
	"context"
	"sync"
	"time"
)

// spillRetryInterval is how often a spool that waits for the Result stage tries the Buffer stage and the spill file again.
// Another spool may hold that stage for as long as its sender stalls.
const spillRetryInterval = time.Second

// Spool collects one payload as it arrives: in memory while the Buffer stage has capacity, and otherwise in the spill file. It is
// not safe for concurrent use, and must be closed.
type Spool struct {
	budget *Budget
	owner  Owner
	chunks []chunk
	// tail is the chunk that is being filled.
	tail []byte
	size int
	// extraSize is added to size in the reservation that Load makes.
	extraSize int
	// reserveAll, if set, waits for memory for the whole payload when a chunk fits neither in memory nor on disk. It returns the
	// reservation, or nil without an error after spillRetryInterval.
	reserveAll  func() (*Reservation, error)
	reservation *Reservation
}

// chunk is chunkSize bytes of a spool: data, or else a slot of the spill file.
type chunk struct {
	data        *[chunkSize]byte
	reservation *Reservation
	slot        int64
}

var chunkBuffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// NewResultSpool returns a spool for a result of at most maxSize bytes. When neither memory nor disk has space, its Write blocks
// on the Result stage until ctx is done, which applies backpressure to the upstream's connection.
func (b *Budget) NewResultSpool(ctx context.Context, owner Owner, maxSize int) *Spool {
	return &Spool{budget: b, owner: owner, reserveAll: func() (*Reservation, error) {
		b.blockedSpoolCount.Add(1)
		defer func() {
			b.lastUnblockedAt.Store(time.Now().UnixNano())
			b.blockedSpoolCount.Add(-1)
		}()
		attemptCtx, cancel := context.WithTimeout(ctx, spillRetryInterval)
		defer cancel()
		if reservation, err := b.Acquire(attemptCtx, Result, owner, maxSize); err == nil {
			return reservation, nil
		}
		return nil, ctx.Err()
	}}
}

// HasBlockedResults reports whether a result spool has been blocked within the last period.
func (b *Budget) HasBlockedResults(period time.Duration) bool {
	return b.blockedSpoolCount.Load() > 0 || time.Since(time.Unix(0, b.lastUnblockedAt.Load())) < period
}

// Write implements io.Writer.
func (s *Spool) Write(p []byte) (written int, err error) {
	for written < len(p) {
		if len(s.tail) == chunkSize {
			if err := s.storeTail(); err != nil {
				return written, err
			}
		}
		if s.tail == nil {
			s.tail = chunkBuffers.Get().(*[chunkSize]byte)[:0]
		}
		n := min(len(p)-written, chunkSize-len(s.tail))
		s.tail = append(s.tail, p[written:written+n]...)
		written, s.size = written+n, s.size+n
	}
	return written, nil
}

func (s *Spool) storeTail() error {
	buffered := s.budget.pools[Buffer].tryAcquire(s.owner, chunkSize)
	for buffered == nil && s.reservation == nil {
		slot, err := s.budget.spill.writeChunk(s.tail)
		if err == nil {
			s.chunks, s.tail = append(s.chunks, chunk{slot: slot}), s.tail[:0]
			return nil
		}
		if s.reserveAll != nil {
			s.reservation, err = s.reserveAll()
		}
		if err != nil {
			return err
		}
		buffered = s.budget.pools[Buffer].tryAcquire(s.owner, chunkSize)
	}
	s.chunks, s.tail = append(s.chunks, chunk{data: (*[chunkSize]byte)(s.tail), reservation: buffered}), nil
	return nil
}

// ReserveExtra makes Load reserve memory as if the payload were byteCount bytes larger, for a caller that expands it.
func (s *Spool) ReserveExtra(byteCount int) { s.extraSize = byteCount }

// Load waits until stage has memory for the payload or ctx is done, and returns the payload with its reservation.
func (s *Spool) Load(ctx context.Context, stage Stage, owner Owner) (payload []byte, r *Reservation, err error) {
	if r, s.reservation = s.reservation, nil; r == nil {
		if r, err = s.budget.Acquire(ctx, stage, owner, s.size+s.extraSize); err != nil {
			return nil, nil, err
		}
	}
	if payload, err = s.ReadAll(); err != nil {
		r.Release()
		return nil, nil, err
	}
	return payload, r, nil
}

// ReadAll returns the payload without reserving memory for it.
func (s *Spool) ReadAll() (payload []byte, err error) {
	payload = make([]byte, 0, s.size)
	for _, c := range s.chunks {
		if c.data != nil {
			payload = append(payload, c.data[:]...)
		} else if payload, err = s.budget.spill.appendChunk(payload, c.slot); err != nil {
			return nil, err
		}
	}
	return append(payload, s.tail...), nil
}

// Close frees the spool's memory and disk. It does nothing to a nil or closed Spool.
func (s *Spool) Close() {
	if s == nil {
		return
	}
	for _, c := range s.chunks {
		if c.data == nil {
			s.budget.spill.freeSlot(c.slot)
			continue
		}
		chunkBuffers.Put(c.data)
		c.reservation.Release()
	}
	if s.tail != nil {
		chunkBuffers.Put((*[chunkSize]byte)(s.tail[:chunkSize]))
	}
	s.reservation.Release()
	*s = Spool{}
}
