package workerpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"writ/bus/workerrpc"
	"writ/events"
	"writ/events/api"
)

// poll is one poll request in progress. Pool.mu guards its fields.
type poll struct {
	// calls are the reserved calls, and byteCount is the size of their arguments.
	calls     []*call
	byteCount int
	wakeups   chan struct{}
}

// wake ends the wait of o, which may be nil.
func (p *poll) wake() {
	if p == nil {
		return
	}
	select {
	case p.wakeups <- struct{}{}:
	default:
	}
}

func (p *poll) reserveCall(c *call) {
	p.calls, p.byteCount = append(p.calls, c), p.byteCount+len(c.Args)
	p.wake()
}

// batch is the content of a response that the worker may not have received.
type batch struct {
	calls           []*call
	cancelledJobIDs []string
}

// Poll records a heartbeat, and waits for jobs or cancellations for at most api.WorkerPollTimeout.
func (p *Pool) Poll(ctx context.Context, principal *events.Principal, request *api.WorkerPoll) (*api.WorkerBatch, error) {
	s, err := p.authorizeSession(ctx, principal, request.Session)
	if err != nil {
		return nil, err
	}
	current, err := p.startPoll(s, principal, request)
	if err != nil {
		return nil, err
	}
	timer := time.NewTimer(api.WorkerPollTimeout)
	defer timer.Stop()
	select {
	case <-current.wakeups:
	case <-timer.C:
	case <-ctx.Done():
	}
	p.mu.Lock()
	if s.openPoll == current {
		s.openPoll = nil
	}
	p.mu.Unlock()

	// The check follows the reservations, so a call that starts after a revocation never reaches the revoked token.
	err = p.opts.Authorize(ctx, principal)
	if refusal, ok := errors.AsType[*events.Refusal](err); ok && refusal.RetryAfter == 0 {
		p.EndSession(s.id, "the worker's token is no longer valid for the upstream")
	}
	return p.finishPoll(s, current, request.Cursor, cmp.Or(err, ctx.Err()))
}

// startPoll applies request to s, which may be nil, and supersedes the session's previous poll.
func (p *Pool) startPoll(s *session, principal *events.Principal, request *api.WorkerPoll) (*poll, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case s == nil || s.hasEnded:
		return nil, workerrpc.NewSessionEndedRefusal()
	case request.Cursor > s.cursor:
		return nil, &events.Refusal{Code: events.InvalidRequest, Detail: fmt.Sprintf("cursor is %d, but the session's last batch is %d", request.Cursor, s.cursor)}
	case request.Cursor == s.cursor:
		s.unacknowledged = nil
	}
	s.heartbeatTimer.Reset(api.WorkerHeartbeatTimeout)
	s.openPoll.wake()
	current := &poll{wakeups: make(chan struct{}, 1)}
	s.grantID, s.newestPoll, s.openPoll = principal.GrantID, current, current
	if request.Draining && !s.isDraining {
		s.isDraining = true
		current.wake()
		p.opts.OnChange()
	}
	if s.unacknowledged != nil || len(s.cancelledJobIDs) > 0 {
		current.wake()
	}
	if s.unacknowledged != nil { // The poll only repeats that batch.
		s.openPoll = nil
	}
	p.dispatchQueue()
	return current, nil
}

// finishPoll delivers the calls that current reserved, and returns the response. If err is not nil or the poll is obsolete, it
// returns the calls to the queue instead.
func (p *Pool) finishPoll(s *session, current *poll, cursor uint64, err error) (*api.WorkerBatch, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && s.hasEnded {
		err = workerrpc.NewSessionEndedRefusal()
	}
	if err != nil || s.newestPoll != current {
		p.queue = slices.Insert(p.queue, 0, current.calls...)
		p.dispatchQueue()
		return &api.WorkerBatch{Cursor: cursor}, err
	}
	if s.unacknowledged == nil {
		p.createBatch(s, current.calls)
	}
	response := &api.WorkerBatch{Cursor: s.cursor}
	if s.unacknowledged != nil {
		response.Cancel = s.unacknowledged.cancelledJobIDs
		for _, c := range s.unacknowledged.calls {
			if !c.isFinished {
				response.Jobs = append(response.Jobs, c.WorkerCall.WorkerJob)
			}
		}
	}
	return response, nil
}

// createBatch marks calls as delivered to s, and makes them and the pending cancellations its next batch, unless there are none.
// The caller holds p.mu.
func (p *Pool) createBatch(s *session, calls []*call) {
	now := time.Now()
	for _, c := range calls {
		if now.After(c.WorkerCall.StartDeadline) {
			p.failCall(c, startTimeoutDetail)
		}
		if !c.isFinished {
			c.session, p.deliveredByJobID[c.WorkerCall.ID] = s, c
			s.jobCount++
		}
	}
	if len(calls) > 0 || len(s.cancelledJobIDs) > 0 {
		s.cursor++
		s.unacknowledged, s.cancelledJobIDs = &batch{calls, s.cancelledJobIDs}, nil
	}
}
