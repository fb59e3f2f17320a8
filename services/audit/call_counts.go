package audit

import (
	"maps"
	"math/bits"
	"slices"
	"time"
	"unique"

	"writ/events"
	"writ/events/auditapi"
)

// latencyPrecisionBits is the number of significant bits in a bucket of a latency histogram.
const latencyPrecisionBits = 6

// toolName identifies a tool in the statistics. It is zero for a tool that does not exist, because callers can invent any number
// of names.
type toolName struct {
	Upstream string `msgpack:"u,omitempty"`
	Tool     string `msgpack:"t,omitempty"`
}

// newToolName copies its arguments, which may alias an encoded record.
func newToolName(upstream, tool string) toolName {
	return toolName{unique.Make(upstream).Value(), unique.Make(tool).Value()}
}

// callProgress is the state of an operation that the statistics need for its next event.
type callProgress struct {
	Tool toolName `msgpack:"n"`
	// LatencyStart is when the call was accepted or approved. It is zero while the call awaits approval.
	LatencyStart events.Time `msgpack:"l,omitempty"`
	// QueuedAt is zero unless the call is queued now.
	QueuedAt   events.Time `msgpack:"q,omitempty"`
	WasQueued  bool        `msgpack:"w,omitempty"`
	WasHeld    bool        `msgpack:"h,omitempty"`
	WasStarted bool        `msgpack:"s,omitempty"`
}

// callCounts holds the statistics of a set of calls.
type callCounts struct {
	CallCount             int64         `msgpack:"c,omitempty"`
	ReplayedCount         int64         `msgpack:"p,omitempty"`
	AwaitingApprovalCount int64         `msgpack:"h,omitempty"`
	QueuedCount           int64         `msgpack:"q,omitempty"`
	CommittedCount        int64         `msgpack:"o,omitempty"`
	RefusedCount          int64         `msgpack:"r,omitempty"`
	OverloadedCount       int64         `msgpack:"v,omitempty"`
	FailedCount           int64         `msgpack:"f,omitempty"`
	UnknownCount          int64         `msgpack:"u,omitempty"`
	TimedOutCount         int64         `msgpack:"d,omitempty"`
	MaxQueueTime          time.Duration `msgpack:"w,omitempty"`
	MaxLatency            time.Duration `msgpack:"m,omitempty"`
	// LatencyHistogram counts calls by their latency in microseconds, rounded up to latencyPrecisionBits significant bits.
	LatencyHistogram map[int64]int64 `msgpack:"t,omitempty"`
}

// addEvent counts the event e, which has the time now, of an operation that has no outcome yet.
func (c *callCounts) addEvent(e *events.Event, now events.Time, call *callProgress) {
	switch e.Kind {
	case events.CallAccepted:
		c.CallCount++
		call.LatencyStart = now
	case events.ApprovalRequested:
		if !call.WasHeld {
			c.AwaitingApprovalCount++
		}
		c.endQueueWait(now, call)
		call.WasHeld, call.LatencyStart = true, 0
	case events.OpQueued, events.OpDeferred:
		if e.Reason == events.ApprovalRequired || call.QueuedAt != 0 { // An approved call that awaits its caller is in no queue.
			return
		}
		if !call.WasQueued {
			c.QueuedCount++
		}
		call.WasQueued, call.QueuedAt = true, now
		call.resumeLatency(now)
	case events.OpStarted:
		c.endQueueWait(now, call)
		call.WasStarted = true
		call.resumeLatency(now)
	case events.OpSettled:
		c.endQueueWait(now, call)
		c.addOutcome(e)
		if call.LatencyStart != 0 && (call.WasStarted || call.WasQueued) {
			c.addLatency(max(now.Sub(call.LatencyStart), 0))
		}
	}
}

func (p *callProgress) resumeLatency(now events.Time) {
	if p.LatencyStart == 0 {
		p.LatencyStart = now
	}
}

func (c *callCounts) endQueueWait(now events.Time, call *callProgress) {
	if call.QueuedAt != 0 {
		c.MaxQueueTime, call.QueuedAt = max(c.MaxQueueTime, now.Sub(call.QueuedAt)), 0
	}
}

func (c *callCounts) addOutcome(e *events.Event) {
	switch {
	case e.State.HasTakenEffect():
		c.CommittedCount++
	case e.State == events.OutcomeUnknown:
		c.UnknownCount++
	case e.Reason == events.Overloaded:
		c.OverloadedCount++
	case e.State == events.NotStarted:
		c.RefusedCount++
	default:
		c.FailedCount++
	}
	if e.Reason == events.DeadlinePassed {
		c.TimedOutCount++
	}
}

func (c *callCounts) addLatency(latency time.Duration) {
	micros := latency.Microseconds()
	bucketMask := int64(1)<<max(bits.Len64(uint64(micros))-latencyPrecisionBits, 0) - 1
	c.addToBucket(micros|bucketMask, 1)
	c.MaxLatency = max(c.MaxLatency, latency)
}

func (c *callCounts) addToBucket(micros, count int64) {
	if c.LatencyHistogram == nil {
		c.LatencyHistogram = map[int64]int64{}
	}
	c.LatencyHistogram[micros] += count
}

func (c *callCounts) merge(other *callCounts) {
	c.CallCount += other.CallCount
	c.ReplayedCount += other.ReplayedCount
	c.AwaitingApprovalCount += other.AwaitingApprovalCount
	c.QueuedCount += other.QueuedCount
	c.CommittedCount += other.CommittedCount
	c.RefusedCount += other.RefusedCount
	c.OverloadedCount += other.OverloadedCount
	c.FailedCount += other.FailedCount
	c.UnknownCount += other.UnknownCount
	c.TimedOutCount += other.TimedOutCount
	c.MaxQueueTime, c.MaxLatency = max(c.MaxQueueTime, other.MaxQueueTime), max(c.MaxLatency, other.MaxLatency)
	for micros, count := range other.LatencyHistogram {
		c.addToBucket(micros, count)
	}
}

// computePercentile returns an upper bound of the latency at percentile, in milliseconds.
func (c *callCounts) computePercentile(percentile int64) float64 {
	var total, cumulative int64
	for _, count := range c.LatencyHistogram {
		total += count
	}
	for _, micros := range slices.Sorted(maps.Keys(c.LatencyHistogram)) {
		if cumulative += c.LatencyHistogram[micros]; cumulative*100 >= total*percentile {
			return toMillis(min(time.Duration(micros)*time.Microsecond, c.MaxLatency))
		}
	}
	return 0
}

func (c *callCounts) buildCounts() auditapi.Counts {
	return auditapi.Counts{
		CallCount: c.CallCount, ReplayedCount: c.ReplayedCount, AwaitingApprovalCount: c.AwaitingApprovalCount, QueuedCount: c.QueuedCount,
		CommittedCount: c.CommittedCount, RefusedCount: c.RefusedCount, OverloadedCount: c.OverloadedCount, FailedCount: c.FailedCount,
		UnknownCount: c.UnknownCount, TimedOutCount: c.TimedOutCount,
		P50Millis: c.computePercentile(50), P99Millis: c.computePercentile(99), MaxMillis: toMillis(c.MaxLatency), MaxQueueMillis: toMillis(c.MaxQueueTime),
	}
}
