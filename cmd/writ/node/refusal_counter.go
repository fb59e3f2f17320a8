package node

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"writ/events"
)

const (
	// The intervals at which refusals without a record of their own are recorded as counts.
	overloadRecordInterval      = 10 * time.Second
	rejectedTokenRecordInterval = time.Minute
	// maxRefusalKeys bounds a refusalCounter. Above it, a refusal is counted without its tool, and above twice that, without its
	// tenant.
	maxRefusalKeys = 1024
	// refusalFlushTimeout limits a flush that delays a request or a shutdown.
	refusalFlushTimeout = 2 * time.Second
)

// refusalKey is a tenant, and a RefusalCount whose Count is zero.
type refusalKey struct {
	tenant string
	events.RefusalCount
}

// refusalCounter counts refusals in bounded memory, until a flush records them. The zero value is ready to use.
type refusalCounter struct {
	mu          sync.Mutex
	countsByKey map[refusalKey]int64
	firstTime   events.Time

	// flushMu guards unconfirmed, the batches whose record may or may not exist. They are sent again with the same IDs.
	flushMu     sync.Mutex
	unconfirmed []*events.RefusalCounts
}

func (c *refusalCounter) addRefusal(tenant string, refusal events.RefusalCount) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.countsByKey == nil {
		c.countsByKey, c.firstTime = map[refusalKey]int64{}, events.Now()
	}
	key := refusalKey{tenant, refusal}
	if c.countsByKey[key] == 0 && len(c.countsByKey) >= maxRefusalKeys {
		key.Tool, key.Upstream = "", ""
	}
	if c.countsByKey[key] == 0 && len(c.countsByKey) >= 2*maxRefusalKeys {
		key.tenant = ""
	}
	c.countsByKey[key]++
}

// takeBatches returns one batch for each tenant, and resets the counts.
func (c *refusalCounter) takeBatches() (batches []*events.RefusalCounts) {
	c.mu.Lock()
	countsByKey, firstTime := c.countsByKey, c.firstTime
	c.countsByKey = nil
	c.mu.Unlock()
	batchesByTenant := map[string]*events.RefusalCounts{}
	for key, count := range countsByKey {
		batch := batchesByTenant[key.tenant]
		if batch == nil {
			batch = &events.RefusalCounts{ID: events.NewID(), Tenant: key.tenant, Since: firstTime}
			batchesByTenant[key.tenant], batches = batch, append(batches, batch)
		}
		key.Count = count
		batch.Counts = append(batch.Counts, key.RefusalCount)
	}
	for _, batch := range batches {
		slices.SortFunc(batch.Counts, func(a, b events.RefusalCount) int { return cmp.Compare(b.Count, a.Count) })
	}
	return batches
}

// flush passes every count to record. After an error, the next flush continues with the same batch.
func (c *refusalCounter) flush(record func(*events.RefusalCounts) error) error {
	c.flushMu.Lock()
	defer c.flushMu.Unlock()
	for hasTaken := false; len(c.unconfirmed) > 0 || !hasTaken; {
		if len(c.unconfirmed) == 0 {
			c.unconfirmed, hasTaken = c.takeBatches(), true
			continue
		}
		if err := record(c.unconfirmed[0]); err != nil {
			return err
		}
		c.unconfirmed = c.unconfirmed[1:]
	}
	return nil
}

// countOverloadedCall counts a call that was refused as overloaded without a record. tool and upstream are empty if unknown.
func (n *Node) countOverloadedCall(tenant, upstream, tool string) {
	n.overloadedCalls.addRefusal(tenant, events.RefusalCount{Reason: events.Overloaded, Upstream: upstream, Tool: tool})
}

func (n *Node) countRejectedToken(cause string) {
	n.rejectedTokens.addRefusal("", events.RefusalCount{Reason: events.IdentityRequired, Cause: cause})
}

// recordRefusals records the counts of counter. If that fails, or the log has format 1, they stay in counter.
func (n *Node) recordRefusals(ctx context.Context, counter *refusalCounter) {
	ctx, cancel := context.WithTimeout(ctx, refusalFlushTimeout)
	defer cancel()
	if n.Bus.DataDir().Format() < events.Format2 {
		return
	}
	if err := counter.flush(func(counts *events.RefusalCounts) error {
		_, err := n.PolicyClient.SendSystemCommand(ctx, events.System{RefusalCounts: counts})
		return err
	}); err != nil {
		n.Logger.Debug("recording refusal counts failed and will be retried", "error", err)
	}
}

// startRefusalRecording records the counts periodically, and during the drain.
func (n *Node) startRefusalRecording() {
	for counter, interval := range map[*refusalCounter]time.Duration{&n.overloadedCalls: overloadRecordInterval, &n.rejectedTokens: rejectedTokenRecordInterval} {
		n.runService("refusal counts", func(ctx context.Context) error {
			for events.Sleep(ctx, interval) {
				n.recordRefusals(ctx, counter)
			}
			return nil
		})
		n.drains = append(n.drains, func(ctx context.Context) error { n.recordRefusals(ctx, counter); return nil })
	}
}
