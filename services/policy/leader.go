package policy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"writ/bus/eventlog"
	"writ/bus/transport"
	"writ/events"
)

// readTimeout is the timeout for the leader's read of a record from the log.
const readTimeout = 2 * time.Second

// term is one period of leadership. One goroutine decides commands, one appends batches and sends responses, and one saves the
// projection.
type term struct {
	*service
	core *Core
	// cancel ends the term with a cause.
	cancel     context.CancelCauseFunc
	deliveries chan commandDelivery
	batches    chan *Batch
	appendDone chan struct{}
	saveDone   chan struct{}
	// lastAttemptedSeq is the sequence of the newest entry that this term has tried to append.
	lastAttemptedSeq atomic.Uint64
	goroutines       sync.WaitGroup
}

type commandDelivery struct {
	transport.Delivery
	isFromExecutorCredential bool
}

// runLeader opens a term and serves it. It returns eventlog.ErrConflict when another instance has become the leader.
func (s *service) runLeader(parent context.Context) error {
	ctx, cancelTerm := context.WithCancelCause(parent)
	s.Leadership.ledPartitions.Store(s.Partition, true)
	defer s.Leadership.ledPartitions.Delete(s.Partition)
	records := eventlog.NewRecordReader(s.log)
	t := &term{
		service: s, cancel: cancelTerm, deliveries: make(chan commandDelivery, 64),
		batches: make(chan *Batch, 1), appendDone: make(chan struct{}, 1), saveDone: make(chan struct{}, 1),
		core: NewCore(s.state, s.head.Seq, s.Vault, func(ref events.Ref) (*events.Record, error) {
			readCtx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			return records.Get(readCtx, ref)
		}),
	}
	t.core.ReportsApprovalWaits = t.OnApprovalWaitsEnded != nil
	t.core.OnError = t.handleDecisionError
	t.core.HandleCommand(events.Now(), &events.Command{System: &events.System{LeaderID: s.Name}}, Address{})
	if revocation := s.Logs.GetKeyRevocation(); revocation.Epoch > 0 { // before any Advance can act on a revoked credential
		t.core.HandleCommand(events.Now(), &events.Command{System: &events.System{KeyRevocation: &revocation}}, Address{})
	}
	t.goroutines.Go(func() { t.runCommitLoop(ctx) })
	t.runDecisionLoop(ctx)
	t.goroutines.Wait()
	return context.Cause(ctx)
}

func (t *term) handleDecisionError(err error) {
	if errors.Is(err, events.ErrArchiveUnavailable) && t.core.Err() == nil {
		return // the record reader has logged err, and the command's retry succeeds once the file is restored
	}
	if _, isCorrupt := errors.AsType[*eventlog.CorruptionError](err); isCorrupt || t.core.Err() != nil {
		t.cancel(err)
		return
	}
	t.Logger.Error("cannot decide a command", "error", err)
}

// subscribeAll subscribes to commands, pings and term announcements, and then announces this term to senders and to any previous
// leader.
func (t *term) subscribeAll(ctx context.Context) error {
	return errors.Join(
		t.Transport.Subscribe(ctx, t.subjects.CommandSubject, func(delivery transport.Delivery) { t.receiveDelivery(ctx, commandDelivery{Delivery: delivery}) }),
		t.Transport.Subscribe(ctx, t.subjects.ExecutorCommandSubject, func(delivery transport.Delivery) { t.receiveDelivery(ctx, commandDelivery{delivery, true}) }),
		t.Bus.Subscribe(ctx, t.subjects.PingSubject, t.handlePing),
		t.Transport.Subscribe(ctx, t.subjects.NewTermSubject, func(delivery transport.Delivery) { t.receiveDelivery(ctx, commandDelivery{Delivery: delivery}) }),
		transport.SendMessages(t.Transport, t.subjects.NewTermSubject, "", t.head.Seq, nil),
	)
}

func (t *term) receiveDelivery(ctx context.Context, delivery commandDelivery) {
	if delivery.MessageBatch == nil {
		t.Logger.Error("the policy service received a message that it cannot decode")
		return
	}
	if delivery.Seq > t.lastAttemptedSeq.Load() {
		t.cancel(eventlog.ErrConflict)
		return
	}
	select {
	case t.deliveries <- delivery:
	case <-ctx.Done():
	}
}

// runDecisionLoop is the only goroutine that uses t.core. It runs until ctx is done.
func (t *term) runDecisionLoop(ctx context.Context) {
	tickTimer, appendTimer := newDeadlineTimer(), newDeadlineTimer()
	defer tickTimer.stop()
	defer appendTimer.stop()
	var appendStartedAt time.Time
	for appending := false; ; {
		now := time.Now()
		isSaturated := t.core.HasFullBatch() || t.core.HasSaveBacklog()
		// Commands that have already arrived join the batch before it is appended.
		if !appending && (len(t.deliveries) == 0 || isSaturated) {
			if earliestAppendAt := appendStartedAt.Add(t.core.ComputeAppendDelay()); !isSaturated && now.Before(earliestAppendAt) {
				appendTimer.scheduleBy(earliestAppendAt)
			} else if b := t.core.TakeBatch(events.FromTime(now)); b != nil {
				t.batches <- b
				appending, appendStartedAt = true, now
			}
		}
		if err := t.core.Err(); err != nil {
			t.cancel(err)
		}
		tickTimer.scheduleBy(now.Add(t.core.ComputeTickDelay(events.FromTime(now))))
		incoming := t.deliveries
		if t.core.HasFullBatch() || t.core.HasSaveBacklog() {
			incoming = nil
		}
		select {
		case delivery := <-incoming:
			now, handleCommand := events.Now(), t.core.HandleCommand
			if delivery.isFromExecutorCredential {
				handleCommand = t.core.HandleExecutorCommand
			}
			for _, message := range delivery.Messages {
				if message.Command != nil {
					handleCommand(now, message.Command, Address{delivery.ReplySubject, message.RequestID})
				}
			}
		case <-t.appendDone:
			appending = false
		case <-t.saveDone:
			t.core.MarkSaved()
		case <-appendTimer.expirySignal:
			appendTimer.clearDeadline()
		case <-tickTimer.expirySignal:
			// While an append is stalled, as during a stream election, missing heartbeats are no evidence about a worker.
			switch tickTimer.clearDeadline(); {
			case appending && time.Since(appendStartedAt) >= transport.HeartbeatInterval:
			case t.Bus.IsInOutage(): // executors may hold outcomes whose results cannot be stored yet, so nothing times out
				t.core.expireWaiters(events.Now())
			default:
				t.core.Tick(events.Now())
			}
		case <-ctx.Done():
			return
		}
	}
}

// runCommitLoop appends each batch, and sends its responses once it is durable.
func (t *term) runCommitLoop(ctx context.Context) {
	for isSubscribed := false; ; isSubscribed = true {
		var b *Batch
		select {
		case b = <-t.batches:
		case <-ctx.Done():
			return
		}
		appendStartedAt := time.Now()
		if err := t.appendBatch(ctx, b); err != nil {
			t.cancel(err)
			return
		}
		duration := time.Since(appendStartedAt)
		t.appendDone <- struct{}{}
		if !isSubscribed {
			if err := t.subscribeAll(ctx); err != nil {
				t.cancel(err)
			}
		}
		t.publishReplies(b)
		if t.OnAppend != nil && len(b.Frames) > 0 {
			t.OnAppend(b.records, duration)
		}
		if len(b.endedWaits) > 0 {
			t.OnApprovalWaitsEnded(b.endedWaits)
		}
		if head := t.head; b.Snapshot != nil {
			t.goroutines.Go(func() {
				if err := b.Snapshot.Write(head); err != nil {
					t.cancel(fmt.Errorf("save the projection at entry %d: %w", head.Seq, err))
					return
				}
				t.saveDone <- struct{}{}
			})
		}
	}
}

func (t *term) appendBatch(ctx context.Context, b *Batch) error {
	if len(b.Frames) == 0 {
		return nil
	}
	t.lastAttemptedSeq.Store(t.head.Seq + 1)
	head, err := t.log.Append(ctx, t.head, b.Frames)
	if err == nil {
		t.setHead(head)
	}
	return err
}

// publishReplies sends a durable batch's responses and change notifications. It ignores errors, because senders retry and
// subscribers poll.
func (t *term) publishReplies(b *Batch) {
	conn := t.Bus.Conn()
	messagesByInbox := map[string][]events.Message{}
	for _, r := range b.Replies {
		messagesByInbox[r.Address.Inbox] = append(messagesByInbox[r.Address.Inbox], events.Message{RequestID: r.Address.RequestID, Response: r.Body})
	}
	for inbox, messages := range messagesByInbox {
		_ = transport.SendMessages(t.Transport, inbox, "", t.head.Seq, messages)
	}
	if b.CatalogChanged {
		_ = conn.Publish(t.subjects.CatalogChangeSubject, nil)
	}
	if b.InboxChanged {
		_ = conn.Publish(t.subjects.InboxChangeSubject, nil)
	}
}
