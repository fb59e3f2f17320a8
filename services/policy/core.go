// Package policy is the single writer of a partition: it decides commands, appends the resulting records to the log, and then
// sends the responses. It never calls another service.
package policy

import (
	"fmt"
	"slices"
	"time"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/projections"
	"writ/services/decide"
)

const (
	// A batch accepts no more records once it has maxBatchRecords records or maxBatchBytes bytes.
	maxBatchRecords = 512
	maxBatchBytes   = 512 << 10
	// maxRecordBytes is the size limit of one record. It ensures that every batch fits in an entry.
	maxRecordBytes = 3 << 20
	// maxRecentBatches is the number of batches whose decoded records stay in memory after TakeBatch.
	maxRecentBatches = 16
	// With at least batchDelayThreshold calls in flight, appends are delayed by appendDelayPerCall per call, up to maxAppendDelay.
	batchDelayThreshold = 16
	appendDelayPerCall  = 60 * time.Microsecond
	maxAppendDelay      = 3 * time.Millisecond
	// The projection is saved once saveRowThreshold rows have changed, or saveInterval after the previous save.
	saveRowThreshold = 8192
	saveInterval     = time.Second
)

// Address is the destination of a response: the sender's reply subject, and its ID for the request.
type Address struct {
	Inbox     string
	RequestID uint64
}

// Reply is an encoded events.Response and its destination.
type Reply struct {
	Address Address
	Body    []byte
}

// Batch holds the records and responses that were produced while the previous append was in flight.
type Batch struct {
	// Frames is the content of one log entry. It is empty if the batch has only responses.
	Frames []logentry.Frame
	// Replies may be sent once this batch's entry and all earlier entries are durable.
	Replies []Reply
	// Snapshot, if set, may be written under the same condition. Call Core.MarkSaved afterwards.
	Snapshot *projections.Snapshot
	// CatalogChanged reports that the batch changes the CatalogSource, and InboxChanged that it may change the set of operations
	// that need review.
	CatalogChanged, InboxChanged bool

	seq        uint64
	byteCount  int
	records    []*events.Record
	endedWaits []ApprovalWait
}

// Core is the leader's logic without I/O. The service and the simulator both run it.
//
// Core applies each decision to the state before it is durable, so that deciding overlaps with appending. If an append fails, the
// Core and its State must be discarded.
type Core struct {
	decider decide.Decider
	state   *projections.State
	// OnError, if set, is called with the error of each command that could not be decided. The command gets no response, so its
	// sender retries.
	OnError func(error)
	// ReportsApprovalWaits makes each Batch list the waits for approval that it ends.
	ReportsApprovalWaits bool

	// lastSeq is the sequence of the last entry that has records, whether or not it has been appended.
	lastSeq uint64
	// pendingBatches wait to be appended, and the last of them accepts new records. maxRecentBatches holds the records of batches
	// that TakeBatch has returned.
	pendingBatches, recentBatches []*Batch
	isSaving                      bool
	lastSnapshotAt                events.Time

	waitersByOpID map[string][]waiter
	// pollEndTimesByOpID holds the times within the last abandonmentDelay at which a caller's long poll for an approval ended.
	pollEndTimesByOpID map[string]events.Time
	refusalLimiter     refusalLimiter
	scheduler
}

// NewCore returns a Core for state, which must reflect the whole log up to the entry lastSeq. readRecord reads a record from that
// log.
func NewCore(state *projections.State, lastSeq uint64, vault events.Vault, readRecord func(events.Ref) (*events.Record, error)) *Core {
	c := &Core{state: state, lastSeq: lastSeq, waitersByOpID: map[string][]waiter{}, pollEndTimesByOpID: map[string]events.Time{}, lastHeartbeatByWorker: map[string]events.Time{}, reevaluateAll: true}
	c.decider = decide.Decider{State: state, Vault: vault, ReadRecord: func(ref events.Ref) (*events.Record, error) {
		if r := c.findRecordInMemory(ref); r != nil {
			return r, nil
		}
		return readRecord(ref)
	}}
	return c
}

// Err returns the projection's error. After an error, TakeBatch returns no more batches.
func (c *Core) Err() error { return c.state.Err() }

// findRecordInMemory returns the record at ref if it is in a pending or recent batch, and otherwise nil. Every record stays in
// memory until it is durable.
func (c *Core) findRecordInMemory(ref events.Ref) *events.Record {
	for _, pendingBatches := range [2][]*Batch{c.pendingBatches, c.recentBatches} {
		for _, b := range slices.Backward(pendingBatches) {
			if b.seq == ref.Seq() {
				return b.records[ref.Index()]
			}
		}
	}
	return nil
}

// HandleCommand decides cmd, and advances the operations that it affects. If replyTo is not zero, it also queues the response or
// registers a long poll.
func (c *Core) HandleCommand(now events.Time, cmd *events.Command, replyTo Address) {
	now = c.syncClock(now)
	if cmd.System != nil && cmd.System.Worker != nil {
		c.lastHeartbeatByWorker[cmd.System.Worker.ID] = now
	}
	d := c.decideCommand(now, cmd)
	c.processChanged(now)
	if d != nil && cmd.Query != nil && d.Response.QueryResult != nil {
		c.listAbandonedOps(now, d.OpID, d.Response.QueryResult)
	}
	if d != nil && replyTo.Inbox != "" && !c.registerWaiter(now, cmd, d, replyTo) {
		c.enqueueResponse(d, replyTo)
	}
	c.processChanged(now)
}

// decideCommand decides cmd, adds the resulting record to the open batch, and applies it. It returns nil if the decision failed.
func (c *Core) decideCommand(now events.Time, cmd *events.Command) *decide.Decision {
	d, err := c.decider.Decide(cmd, now)
	if err != nil {
		c.advanceFailed = c.advanceFailed || cmd.Advance != nil
		if c.OnError != nil {
			c.OnError(err)
		}
		return nil
	}
	if len(d.Events) == 0 {
		// A refused dry run counts as a refusal, so that dry runs cannot probe the policy faster than calls can.
		if d.Refused && !c.allowRefusal(now, cmd.Principal, 0) {
			return c.newRefusalLimitDecision()
		}
		return d
	}
	record := d.BuildRecord(cmd, now)
	frame := logentry.Frame{WorkerIDs: record.ListWorkerIDs(), Data: codec.Encode(record), Decoded: record}
	if d.Refused && !c.allowRefusal(now, cmd.Principal, len(frame.Data)) {
		return c.newRefusalLimitDecision()
	}
	if len(frame.Data) > maxRecordBytes {
		return newUnrecordedRefusal(events.InvalidRequest, fmt.Sprintf("the request's log record would exceed the limit of %d MiB: the record has %d bytes", maxRecordBytes>>20, len(frame.Data)), 0)
	}

	b, previousSource := c.ensureOpenBatch(), c.state.CatalogSource()
	if len(b.Frames) == 0 {
		c.lastSeq++
		b.seq = c.lastSeq
	}
	ref := events.NewRef(b.seq, len(b.Frames))
	b.Frames, b.records, b.byteCount = append(b.Frames, frame), append(b.records, record), b.byteCount+len(frame.Data)
	openWaits := c.listOpenWaits(record)
	for _, op := range c.state.Apply(ref, record) {
		b.InboxChanged = b.InboxChanged || op.NeedsReview() || op.GetDetails().Approval != nil || op.Reason == events.Resolved || op.Reason == events.Reconciled
		c.changedOpIDs = append(c.changedOpIDs, op.ID)
		c.trackDueTime(op)
	}
	c.addEndedWaits(b, openWaits, now)
	b.CatalogChanged = b.CatalogChanged || previousSource != c.state.CatalogSource()
	c.reevaluateAll, c.queuesChanged = c.reevaluateAll || d.AffectsAllOperations, true
	if d.RevokedGrantID != "" {
		c.revokedGrantIDs = append(c.revokedGrantIDs, d.RevokedGrantID)
	}
	return d
}

// allowRefusal charges a refusal whose record has recordBytes bytes to principal, which may be nil. It returns false if principal
// has exceeded its limit.
func (c *Core) allowRefusal(now events.Time, principal *events.Principal, recordBytes int) bool {
	return principal == nil || c.refusalLimiter.allowRefusal(now, principal, recordBytes, decide.ResolveLimits(c.decider.Catalog().Policy).MaxRefusalsPerSecond)
}

func (c *Core) newRefusalLimitDecision() *decide.Decision {
	limit := decide.ResolveLimits(c.decider.Catalog().Policy).MaxRefusalsPerSecond
	return newUnrecordedRefusal(events.Overloaded, fmt.Sprintf("the subject has exceeded its rate limit for refused requests (refusals_per_second is %d)", limit), time.Second)
}

func newUnrecordedRefusal(reason events.Reason, detail string, retryAfter time.Duration) *decide.Decision {
	return &decide.Decision{Response: events.Response{Refusal: &events.Refusal{Code: reason, Detail: detail, RetryAfter: int(retryAfter.Milliseconds())}}}
}

// ensureOpenBatch returns the batch that accepts the next record, adding one if necessary.
func (c *Core) ensureOpenBatch() *Batch {
	if n := len(c.pendingBatches); n == 0 || c.pendingBatches[n-1].isFull() {
		c.pendingBatches = append(c.pendingBatches, new(Batch))
	}
	return c.pendingBatches[len(c.pendingBatches)-1]
}

func (b *Batch) isFull() bool {
	return len(b.Frames) >= maxBatchRecords || b.byteCount >= maxBatchBytes
}

// HasFullBatch reports whether a full batch is pending. The caller should then stop accepting commands.
func (c *Core) HasFullBatch() bool { return len(c.pendingBatches) > 0 && c.pendingBatches[0].isFull() }

// ComputeAppendDelay returns the minimum time between the starts of the previous append and the next one. An append costs as much
// CPU as many records, so while many calls are in flight, a small batch waits for more records. There is no delay if the previous
// entry had a single record, as with a single caller, or while any operation is queued.
func (c *Core) ComputeAppendDelay() time.Duration {
	assignedCount := c.state.CountAssignedOps()
	if assignedCount < batchDelayThreshold || len(c.pendingBatches) == 0 || len(c.pendingBatches[0].Frames) >= assignedCount/4 || c.state.HasQueuedOps() ||
		len(c.recentBatches) == 0 || len(c.recentBatches[len(c.recentBatches)-1].records) < 2 {
		return 0
	}
	return min(time.Duration(assignedCount)*appendDelayPerCall, maxAppendDelay)
}

// enqueueResponse encodes d's response with the operation's current state, and adds it to the newest batch, so that it is sent
// after all earlier records are durable.
func (c *Core) enqueueResponse(d *decide.Decision, replyTo Address) {
	response := &d.Response
	if response.Op = c.state.FindOp(d.OpID); response.Op != nil && response.Op.ResultRef != 0 && !response.Withheld {
		if record := c.findRecordInMemory(response.Op.ResultRef); record != nil {
			response.Result = response.Op.ExtractResult(record)
		}
	}
	if response.QueryResult != nil && response.QueryResult.Status != nil {
		response.QueryResult.Status.EntryCount = c.lastSeq
	}
	if len(c.pendingBatches) == 0 {
		c.ensureOpenBatch()
	}
	b := c.pendingBatches[len(c.pendingBatches)-1]
	b.Replies = append(b.Replies, Reply{replyTo, codec.Encode(response)})
}

// TakeBatch removes and returns the oldest pending batch, or nil. The caller must append the batches in that order, one at a time.
func (c *Core) TakeBatch(now events.Time) *Batch {
	c.advanceQueues(max(now, c.state.Meta().Clock))
	if len(c.pendingBatches) == 0 || c.Err() != nil {
		return nil
	}
	b := c.pendingBatches[0]
	c.pendingBatches = slices.Delete(c.pendingBatches, 0, 1)
	if len(b.Frames) > 0 {
		if len(c.recentBatches) == maxRecentBatches {
			c.recentBatches = slices.Delete(c.recentBatches, 0, 1)
		}
		c.recentBatches = append(c.recentBatches, &Batch{seq: b.seq, records: b.records})
	}
	// The state is at an entry boundary only if no later batch has records applied to it.
	unsavedCount := c.state.CountUnsavedRows()
	if len(c.pendingBatches) == 0 && !c.isSaving && unsavedCount > 0 && (unsavedCount >= saveRowThreshold || now.Sub(c.lastSnapshotAt).Abs() >= saveInterval) {
		b.Snapshot, c.isSaving, c.lastSnapshotAt = c.state.TakeSnapshot(), true, now
	}
	return b
}

// MarkSaved records that the last Batch.Snapshot has been written.
func (c *Core) MarkSaved() {
	c.state.MarkSaved()
	c.isSaving = false
}

// HasSaveBacklog reports whether the projection has so many unsaved rows that the caller should stop accepting commands until they
// are saved.
func (c *Core) HasSaveBacklog() bool {
	return c.state.CountUnsavedRows() >= 8*saveRowThreshold && (c.isSaving || len(c.pendingBatches) > 0)
}
