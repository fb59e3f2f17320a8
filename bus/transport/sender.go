package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus"
	"writ/bus/internal/wake"
	"writ/events"
	"writ/events/codec"
)

const (
	// LongPollTimeout is the longest that a leader delays its response to a command that waits for an outcome.
	LongPollTimeout = 2 * time.Second
	// resendTimeout is how long a command may go without a response before it is resent.
	resendTimeout = LongPollTimeout + time.Second
	// pendingCheckInterval is how often a Sender runs checkPending while any command is pending.
	pendingCheckInterval = 200 * time.Millisecond
)

// This fails to compile unless a worker resends its reports within the grace period after a server restart.
const _ = uint64(bus.ReportGracePeriod - resendTimeout)

// ErrNoResponse indicates that no leader responded in time. The command may still have been recorded.
var ErrNoResponse = errors.New("the policy service did not respond in time")

// Subjects are the subjects of one partition's leader.
type Subjects struct {
	// CommandSubject receives message batches. PingSubject is answered by any instance that considers itself the leader.
	CommandSubject, PingSubject string
	// NewTermSubject announces a new leader, CatalogChangeSubject a change of tools or rules, and InboxChangeSubject a change in
	// the operations that need review.
	NewTermSubject, CatalogChangeSubject, InboxChangeSubject string
	// ExecutorCommandSubject is where NATS delivers what the holder of an executor credential sends to CommandSubject.
	ExecutorCommandSubject string
}

// BuildSubjects returns a partition's subjects.
func BuildSubjects(partition int) Subjects {
	prefix := fmt.Sprintf("writ.policy.%d.", partition)
	return Subjects{prefix + "commands", prefix + "ping", prefix + "term", prefix + "setup", prefix + "inbox", prefix + "executor"}
}

// Sender sends commands to a partition's leader in batches, and resends each until it receives a response. It is safe for
// concurrent use.
type Sender struct {
	transport    Transport
	subjects     Subjects
	replySubject string
	wakeup       chan struct{}
	checkTimer   *time.Timer

	mu             sync.Mutex
	lastRequestID  uint64
	lastSeq        uint64
	unsentMessages []events.Message
	pendingByID    map[uint64]*pendingCommand
	// needsResend is true if the commands sent so far may have reached no leader.
	needsResend bool
	// isCheckScheduled is true while checkTimer is running. reconnectCount is the transport's count at the last check.
	isCheckScheduled bool
	reconnectCount   uint64
}

type pendingCommand struct {
	command    *events.Command
	sentAt     time.Time
	deadline   time.Time
	onResponse func(*events.Response, error)
}

// NewSender returns a sender to partition's leader. It works until ctx is done.
func NewSender(ctx context.Context, transport Transport, partition int) (*Sender, error) {
	s := &Sender{
		transport: transport, subjects: BuildSubjects(partition), replySubject: nats.NewInbox(),
		wakeup: make(chan struct{}, 1), pendingByID: map[uint64]*pendingCommand{},
	}
	s.checkTimer = time.AfterFunc(pendingCheckInterval, s.checkPending)
	err := errors.Join(
		transport.Subscribe(ctx, s.replySubject, s.handleResponses),
		transport.Subscribe(ctx, s.subjects.NewTermSubject, func(Delivery) { s.requestResend(); s.checkPending() }),
	)
	if err != nil {
		return nil, err
	}
	go s.runSendLoop(ctx)
	return s, nil
}

// Send sends c and calls onResponse once: with the response, or with ErrNoResponse shortly after deadline. A zero deadline means
// none. onResponse must not block, because all responses arrive on one goroutine. A leader in this process retains c itself, so
// neither c nor anything that it references may be modified afterwards.
func (s *Sender) Send(c *events.Command, deadline time.Time, onResponse func(*events.Response, error)) {
	s.addPending(c, deadline, onResponse)
}

func (s *Sender) addPending(c *events.Command, deadline time.Time, onResponse func(*events.Response, error)) uint64 {
	p := &pendingCommand{command: c, sentAt: time.Now(), deadline: deadline, onResponse: onResponse}
	s.mu.Lock()
	if s.pendingByID == nil {
		s.mu.Unlock()
		onResponse(nil, bus.ErrClosed)
		return 0
	}
	s.lastRequestID++
	requestID := s.lastRequestID
	if s.pendingByID[requestID] = p; !s.isCheckScheduled {
		s.isCheckScheduled = true
		s.checkTimer.Reset(pendingCheckInterval)
	}
	s.enqueueMessage(events.Message{RequestID: requestID, Command: p.command})
	s.mu.Unlock()
	return requestID
}

func (s *Sender) enqueueMessage(message events.Message) {
	if s.unsentMessages = append(s.unsentMessages, message); len(s.unsentMessages) == 1 {
		wake.Signal(s.wakeup)
	}
}

// SendAndWait sends a copy of c and waits for the response. After an error, c may still have been recorded.
func (s *Sender) SendAndWait(ctx context.Context, c *events.Command) (*events.Response, error) {
	var response *events.Response
	result := make(chan error, 1)
	commandCopy, err := codec.Decode[events.Command](codec.Encode(c))
	if err != nil {
		return nil, err
	}
	requestID := s.addPending(commandCopy, time.Time{}, func(received *events.Response, err error) { response = received; result <- err })
	select {
	case err := <-result:
		return response, err
	case <-ctx.Done():
		s.removePending(requestID)
		return nil, fmt.Errorf("%w: %w", ErrNoResponse, ctx.Err())
	}
}

// ObserveSeq records that entry seq is durable. A leader that lacks that entry does not respond to this sender.
func (s *Sender) ObserveSeq(seq uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastSeq = max(s.lastSeq, seq)
}

// LastSeq returns the sequence of the newest entry that is known to be durable.
func (s *Sender) LastSeq() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastSeq
}

// CountPending returns the number of commands that await a response.
func (s *Sender) CountPending() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pendingByID)
}

func (s *Sender) removePending(requestID uint64) *pendingCommand {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pendingByID[requestID]
	delete(s.pendingByID, requestID)
	return p
}

func (s *Sender) requestResend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.needsResend = true
}

func (s *Sender) handleResponses(delivery Delivery) {
	if delivery.MessageBatch == nil {
		s.requestResend()
		return
	}
	s.ObserveSeq(delivery.Seq)
	for _, message := range delivery.Messages {
		if p := s.removePending(message.RequestID); p != nil {
			p.onResponse(codec.Decode[events.Response](message.Response))
		}
	}
}

func (s *Sender) runSendLoop(ctx context.Context) {
	context.AfterFunc(ctx, func() { wake.Signal(s.wakeup) })
	for <-s.wakeup; ctx.Err() == nil; <-s.wakeup {
		s.mu.Lock()
		messages, seq := s.unsentMessages, s.lastSeq
		s.unsentMessages = nil
		s.mu.Unlock()
		if SendMessages(s.transport, s.subjects.CommandSubject, s.replySubject, seq, messages) != nil {
			s.requestResend()
		}
	}
	s.mu.Lock()
	pending := s.pendingByID
	s.pendingByID = nil
	s.mu.Unlock()
	for _, p := range pending {
		p.onResponse(nil, bus.ErrClosed)
	}
}

// checkPending resends the commands that may have been lost, and fails those whose deadline has passed.
func (s *Sender) checkPending() {
	var expired []*pendingCommand
	now, reconnectCount := time.Now(), s.transport.CountReconnects()
	s.mu.Lock()
	s.needsResend, s.reconnectCount = s.needsResend || reconnectCount != s.reconnectCount, reconnectCount
	for requestID, p := range s.pendingByID {
		switch {
		case !p.deadline.IsZero() && now.After(p.deadline):
			delete(s.pendingByID, requestID)
			expired = append(expired, p)
		case s.needsResend || now.Sub(p.sentAt) > resendTimeout:
			p.sentAt = now
			s.enqueueMessage(events.Message{RequestID: requestID, Command: p.command})
		}
	}
	if s.needsResend, s.isCheckScheduled = false, len(s.pendingByID) > 0; s.isCheckScheduled {
		s.checkTimer.Reset(pendingCheckInterval)
	}
	s.mu.Unlock()
	for _, p := range expired {
		p.onResponse(nil, ErrNoResponse)
	}
}
